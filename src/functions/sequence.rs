//! `sequence_match`, `sequence_count` and `sequence_match_events`: patterns over a user's events.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::aggregate::AggregateSpec;
use super::list::{list, list_type, no_elements};
use crate::call::{Arguments, Parameter, Syntax, from_ticks};
use crate::kernel::event::MAX_CONDITIONS;
use crate::kernel::pattern::{EarliestMatch, Pattern};
use crate::state::{NeededRows, events};

const FORMS: &[&[Parameter]] =
    &[&[Parameter::constant("pattern"), Parameter::TIME, Parameter::conditions(MAX_CONDITIONS)]];

pub static SEQUENCE_MATCH: AggregateSpec = AggregateSpec::new(
    Syntax { name: "sequence_match", forms: FORMS },
    |_| DataType::Boolean,
    |arguments| {
        let mut pattern = pattern(arguments)?;
        Ok(events(arguments.conditions(), NeededRows::WithCondition, move |mut users, budget| {
            let matched = users.values(&mut pattern, budget, |count| count > 0)?;
            Ok(Arc::new(BooleanArray::new(matched.into(), users.nulls)))
        })
        .with_unmatched(false))
    },
);

pub static SEQUENCE_COUNT: AggregateSpec =
    AggregateSpec::counting(Syntax { name: "sequence_count", forms: FORMS }, |arguments| {
        let mut pattern = pattern(arguments)?;
        Ok(events(arguments.conditions(), NeededRows::WithCondition, move |mut users, budget| {
            Ok(Arc::new(Int64Array::from(users.values(&mut pattern, budget, |count| count)?)))
        }))
    });

pub static SEQUENCE_MATCH_EVENTS: AggregateSpec = AggregateSpec::new(
    Syntax { name: "sequence_match_events", forms: FORMS },
    |types| list_type(types[1].clone()),
    |arguments| {
        let mut earliest = EarliestMatch(pattern(arguments)?);
        let time_type = arguments.data_type(Parameter::TIME.name).clone();
        let unmatched = no_elements(&list_type(time_type.clone()))?;
        let call =
            events(arguments.conditions(), NeededRows::WithCondition, move |mut users, budget| {
                let (mut times, mut ends) = (Vec::new(), vec![0]);
                users.run(&mut earliest, budget, |matched, budget| {
                    budget.spend(2 * size_of_val(&matched[..]))?;
                    times.extend(matched);
                    ends.push(times.len());
                    Ok(())
                })?;
                list(ends, from_ticks(times.into(), &time_type)?, users.nulls)
            });
        Ok(call.with_unmatched(unmatched))
    },
);

fn pattern(arguments: &Arguments) -> Result<Pattern> {
    let ticks_per_unit = arguments.time_scale().ticks_per_unit();
    arguments.parse("pattern", |text| Pattern::parse(text, arguments.conditions(), ticks_per_unit))
}
