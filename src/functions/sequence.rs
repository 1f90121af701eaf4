//! `sequence_match`, `sequence_count` and `sequence_match_events`: patterns over a user's events.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::{Aggregate, list, list_type};
use crate::kernel::event::MAX_CONDITIONS;
use crate::kernel::pattern::Pattern;
use crate::state::{Arguments, Budget, Histories, Parameter, Signature, events, from_ticks};

const FORMS: &[&[Parameter]] =
    &[&[Parameter::constant("pattern"), Parameter::TIME, Parameter::conditions(MAX_CONDITIONS)]];

pub static SEQUENCE_MATCH: Aggregate = Aggregate::new(
    Signature { name: "sequence_match", forms: FORMS },
    |_| DataType::Boolean,
    |arguments| {
        let mut pattern = pattern(arguments)?;
        Ok(events(arguments.conditions(), false, move |mut users, budget| {
            let matched =
                counts(&mut users, &mut pattern, budget)?.into_iter().map(|count| count > 0);
            Ok(Arc::new(BooleanArray::new(matched.collect(), users.nulls)))
        }))
    },
);

pub static SEQUENCE_COUNT: Aggregate =
    Aggregate::counting(Signature { name: "sequence_count", forms: FORMS }, |arguments| {
        let mut pattern = pattern(arguments)?;
        Ok(events(arguments.conditions(), false, move |mut users, budget| {
            Ok(Arc::new(Int64Array::from(counts(&mut users, &mut pattern, budget)?)))
        }))
    });

pub static SEQUENCE_MATCH_EVENTS: Aggregate = Aggregate::new(
    Signature { name: "sequence_match_events", forms: FORMS },
    |types| list_type(types[1].clone()),
    |arguments| {
        let (mut pattern, time_type) =
            (pattern(arguments)?, arguments.data_type(Parameter::TIME.name).clone());
        Ok(events(arguments.conditions(), false, move |mut users, budget| {
            budget.scratch(pattern.earliest_scratch_bytes(users.longest))?;
            let mut times = Vec::new();
            let add = |events: &[_]| {
                let earliest = pattern.earliest(events);
                budget.spend(2 * size_of_val(&earliest[..]))?;
                times.extend(earliest);
                Ok(times.len())
            };
            let ends = users.map(|_| None, add).into_iter().collect::<Result<Vec<_>>>()?;
            list([0].into_iter().chain(ends), from_ticks(times.into(), &time_type)?, users.nulls)
        }))
    },
);

fn counts(users: &mut Histories, pattern: &mut Pattern, budget: &mut Budget) -> Result<Vec<i64>> {
    budget.scratch(Pattern::scratch_bytes(users.longest))?;
    let needed = pattern.conditions();
    Ok(users
        .map(|met| (met & needed != needed).then_some(0), |events| pattern.count(events) as i64))
}

fn pattern(arguments: &Arguments) -> Result<Pattern> {
    let ticks_per_unit = arguments.time_scale().ticks_per_unit();
    arguments.parse("pattern", |text| Pattern::parse(text, arguments.conditions(), ticks_per_unit))
}
