//! `sequence_match` and `sequence_count`: patterns over a user's events.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::Aggregate;
use crate::kernel::event::MAX_CONDITIONS;
use crate::kernel::pattern::Pattern;
use crate::state::{Arguments, Events, Parameter, Signature};

const FORMS: &[&[Parameter]] =
    &[&[Parameter::constant("pattern"), Parameter::TIME, Parameter::conditions(MAX_CONDITIONS)]];

pub static SEQUENCE_MATCH: Aggregate = Aggregate::new(
    Signature { name: "sequence_match", forms: FORMS },
    |_| DataType::Boolean,
    |arguments| {
        let mut pattern = pattern(arguments)?;
        Ok(Events::boxed(false, move |users| {
            let matched = users.map(|events| pattern.count(events) > 0);
            Ok(Arc::new(BooleanArray::new(matched.into(), users.nulls.take())))
        }))
    },
);

pub static SEQUENCE_COUNT: Aggregate =
    Aggregate::counting(Signature { name: "sequence_count", forms: FORMS }, |arguments| {
        let mut pattern = pattern(arguments)?;
        Ok(Events::boxed(false, move |users| {
            Ok(Arc::new(Int64Array::from(users.map(|events| pattern.count(events) as i64))))
        }))
    });

fn pattern(arguments: &Arguments) -> Result<Pattern> {
    let ticks_per_unit = arguments.time_scale().ticks_per_unit();
    arguments.parse("pattern", |text| Pattern::parse(text, arguments.conditions(), ticks_per_unit))
}
