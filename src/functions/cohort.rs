//! `cohort`: a user's line of a retention triangle.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Date32Array, Int64Array, StringViewArray, UInt8Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};

use super::Aggregate;
use super::report::{Lists, MOST_ELEMENTS, report, report_type};
use crate::kernel::calendar::{Clock, Days};
use crate::kernel::choose;
use crate::kernel::cohort::{Cell, Period, Triangle};
use crate::kernel::event::Event;
use crate::state::{Arguments, GroupState, Kind, Parameter, Signature, TimeScale, events};

const UNIT: Parameter = Parameter::constant("unit");
const MODE: Parameter = Parameter::constant("mode");
const UNTIL: Parameter = Parameter::constant("until");
const START: Parameter = Parameter::new("is_start", Kind::Condition);
const RETURN: Parameter = Parameter::new("is_return", Kind::Condition);
const PERIODS: Parameter = Parameter::constant("periods");
const OPTIONS: Parameter =
    Parameter::new("options", Kind::Options(&[Parameter::constant("zone"), PERIODS]));

/// A cell, and half of its 42 bytes in the result, whose columns do not grow.
const ELEMENT_BYTES: usize = size_of::<Cell>() + 21;
const DEFAULT_PERIODS_OF_EVERY: i64 = 31;
/// In the order of [`State`](crate::kernel::cohort::State).
const STATES: [&str; 5] = ["new", "retained", "resurrected", "dormant", "inactive"];

pub static COHORT: Aggregate = report(
    Signature {
        name: "cohort",
        forms: &[
            &[UNIT, MODE, UNTIL, Parameter::TIME, START, RETURN],
            &[UNIT, MODE, UNTIL, Parameter::TIME, START, RETURN, OPTIONS],
        ],
    },
    |_| {
        use DataType::*;
        report_type([
            ("cohort", Date32),
            ("period", Date32),
            ("n", Int64),
            ("active", Int64),
            ("later", Int64),
            ("state", Utf8View),
        ])
    },
    bind,
);

fn bind(arguments: &Arguments) -> Result<Box<dyn GroupState>> {
    let period = arguments.parse(UNIT.name, Period::parse)?;
    let every =
        arguments.parse(MODE.name, |name| choose(name, &[("first", false), ("every", true)]))?;
    let most = match arguments.has(PERIODS.name) {
        true => arguments.integer(PERIODS.name, 0..=MOST_ELEMENTS)? as i64,
        false if every => DEFAULT_PERIODS_OF_EVERY,
        false => i64::MAX,
    };
    let triangle = Triangle { last: period.of(arguments.date(UNTIL.name)?) - 1, most };
    let TimeScale::PerSecond(ticks_per_second) = arguments.time_scale() else {
        return Err(arguments.refuse("time", "is an integer of unknown unit: convert it with to_timestamp_millis or to_timestamp_seconds"));
    };
    let mut days = Days::new(Clock { zone: arguments.zone()?, ticks_per_second });

    Ok(events(2, false, move |mut users, budget| {
        let (mut lists, mut cells, mut starts, mut returns) =
            (Lists::new("cohort", ELEMENT_BYTES), Vec::new(), Vec::new(), Vec::new());
        let add = |events: &[Event]| {
            let mut latest = (i64::MIN, 0);
            for event in events {
                let day = days.of(event.time);
                latest = if day == latest.0 { latest } else { (day, period.of(day)) };
                for (condition, periods) in [(1, &mut starts), (2, &mut returns)] {
                    if event.mask & condition != 0 && periods.last() != Some(&latest.1) {
                        periods.push(latest.1);
                    }
                }
            }
            // A clock that is set back can return to the day before.
            for periods in [&mut starts, &mut returns] {
                periods.sort_unstable();
                periods.dedup();
            }
            starts.truncate(if every { usize::MAX } else { 1 });
            let outcome = lists.begin(
                starts.iter().map(|&start| triangle.len(start)).fold(0, u64::saturating_add),
                budget,
            );
            starts
                .drain(..)
                .filter(|_| outcome.is_ok())
                .for_each(|start| cells.extend(triangle.cells(start, &returns)));
            returns.clear();
            outcome
        };
        users.map(|_| None, add).into_iter().collect::<Result<()>>()?;
        finish(lists, &cells, period)
    }))
}

fn finish(lists: Lists, cells: &[Cell], period: Period) -> Result<ArrayRef> {
    if let Some(earliest) = cells.iter().map(|cell| cell.cohort).min() {
        i32::try_from(period.first_day(earliest))
            .map_err(|_| exec_datafusion_err!("cohort: a time is too early for a DATE"))?;
    }
    let dates = |of: fn(&Cell) -> i64| {
        Arc::new(Date32Array::from_iter_values(
            cells.iter().map(|cell| period.first_day(of(cell)) as i32),
        )) as ArrayRef
    };
    let numbers = |of: fn(&Cell) -> i64| {
        Arc::new(Int64Array::from_iter_values(cells.iter().map(of))) as ArrayRef
    };
    let states = UInt8Array::from_iter_values(cells.iter().map(|cell| cell.state as u8));
    lists.of_structs([
        ("cohort", dates(|cell| cell.cohort)),
        ("period", dates(|cell| cell.cohort + cell.n)),
        ("n", numbers(|cell| cell.n)),
        ("active", numbers(|cell| cell.active.into())),
        ("later", numbers(|cell| cell.later.into())),
        ("state", take(&StringViewArray::from_iter_values(STATES), &states, None)?),
    ])
}
