//! `current_timezone`: the session's zone.

use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::DataType;

use super::scalar::ScalarSpec;
use crate::call::Syntax;

pub static CURRENT_TIMEZONE: ScalarSpec = ScalarSpec {
    syntax: Syntax { name: "current_timezone", forms: &[&[]] },
    returns: |_| DataType::Utf8,
    invoke: |call| {
        let zone = call.config.execution.time_zone.as_deref().unwrap_or("UTC");
        Ok(Arc::new(StringArray::from(vec![zone])))
    },
};
