//! `event_sequence` and `event_interval`: a group's times in order, and the gaps between them.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};

use super::aggregate::AggregateSpec;
use super::list::{list, list_type};
use crate::call::{Arguments, Parameter, Syntax, TimeScale, from_ticks};
use crate::kernel::calendar::{Clock, Unit};
use crate::state::{BoundCall, Earliest};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1_000;

const DESC: Parameter = Parameter::constant("desc");
const LIMIT: Parameter = Parameter::constant("limit");
const TIME: Parameter = Parameter::TIME;
const ZONE: Parameter = Parameter::constant("zone");
const UNIT: Parameter = Parameter::constant("unit");

pub static EVENT_SEQUENCE: AggregateSpec = AggregateSpec::new(
    Syntax { name: "event_sequence", forms: &[&[TIME], &[DESC, LIMIT, TIME]] },
    |types| list_type(types[types.len() - 1].clone()),
    bind_sequence,
);

pub static EVENT_INTERVAL: AggregateSpec = AggregateSpec::new(
    Syntax {
        name: "event_interval",
        forms: &[
            &[TIME, UNIT],
            &[TIME, ZONE, UNIT],
            &[DESC, LIMIT, TIME, UNIT],
            &[DESC, LIMIT, TIME, ZONE, UNIT],
        ],
    },
    |_| list_type(DataType::Int64),
    bind_interval,
);

fn order_and_limit(arguments: &Arguments) -> Result<(bool, usize)> {
    if !arguments.has(DESC.name) {
        return Ok((false, DEFAULT_LIMIT));
    }
    Ok((arguments.boolean(DESC.name)?, arguments.integer(LIMIT.name, 1..=MAX_LIMIT)?))
}

fn bind_sequence(arguments: &Arguments) -> Result<BoundCall> {
    let (descending, limit) = order_and_limit(arguments)?;
    let time_type = arguments.data_type(TIME.name).clone();
    Ok(Earliest::bind(descending, limit, move |groups| {
        list(groups.offsets, from_ticks(groups.records.into(), &time_type)?, groups.nulls)
    }))
}

fn bind_interval(arguments: &Arguments) -> Result<BoundCall> {
    let (descending, limit) = order_and_limit(arguments)?;
    let unit = arguments.parse(UNIT.name, Unit::parse)?;
    let ticks_per_second = match arguments.time_scale() {
        TimeScale::PerSecond(ticks) => ticks,
        TimeScale::Unknown => 1_000,
    };
    let clock = Clock { zone: arguments.zone()?, ticks_per_second };
    Ok(Earliest::bind(descending, limit + 1, move |mut groups| {
        let mut overflowed = false;
        groups.shorten(|times| {
            for next in 1..times.len() {
                let interval = clock.between(unit, times[next - 1], times[next]);
                overflowed |= interval.is_none();
                times[next - 1] = interval.unwrap_or_default();
            }
            times.len().saturating_sub(1)
        });
        if overflowed {
            return exec_err!(
                "event_interval: an interval does not fit a BIGINT: use a larger unit"
            );
        }
        list(groups.offsets, Arc::new(Int64Array::from(groups.records)), groups.nulls)
    }))
}
