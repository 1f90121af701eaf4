//! `retention`: which conditions a user met, given the first.

use std::sync::Arc;

use datafusion::arrow::array::Int8Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};

use super::aggregate::AggregateSpec;
use super::list::{list, list_type};
use crate::call::{Arguments, Parameter, Syntax};
use crate::kernel::event::{MAX_CONDITIONS, bits};
use crate::state::{BoundCall, Flags};

pub static RETENTION: AggregateSpec = AggregateSpec::new(
    Syntax { name: "retention", forms: &[&[Parameter::conditions(1024)]] },
    |_| list_type(DataType::Int8),
    bind,
);

fn bind(arguments: &Arguments) -> Result<BoundCall> {
    let conditions = arguments.conditions();
    let unmatched = list([0, conditions], Arc::new(Int8Array::from(vec![0; conditions])), None)?;
    let call = Flags::bind(conditions, move |users, nulls, budget| {
        budget.spend(users.len() * (conditions + size_of::<i32>()))?;
        let offsets = (0..=users.len()).map(|user| user * conditions);
        let mut retained = vec![0; users.len() * conditions];
        let entrants =
            users.zip(retained.chunks_mut(conditions)).filter(|(met, _)| met[0] & 1 == 1);
        for (met, retained) in entrants {
            for (&word, retained) in met.iter().zip(retained.chunks_mut(MAX_CONDITIONS)) {
                bits(word).for_each(|condition| retained[condition] = 1);
            }
        }
        list(offsets, Arc::new(Int8Array::from(retained)), nulls)
    });
    Ok(call.with_unmatched(ScalarValue::try_from_array(&unmatched, 0)?))
}
