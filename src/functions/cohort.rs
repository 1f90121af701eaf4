//! `cohort`: a user's line of a retention triangle.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayRef, Date32Array, Int64Array, StringViewArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};

use super::aggregate::AggregateSpec;
use super::report::{Lists, MOST_ELEMENTS, report, report_type};
use crate::call::{Arguments, Parameter, Role, Syntax, TimeScale};
use crate::kernel::calendar::Clock;
use crate::kernel::choose;
use crate::kernel::cohort::{ActivePeriods, CohortLines, CohortUnit, Triangle};
use crate::state::{BoundCall, NeededRows, events};
use crate::vectors::mapped;

const UNIT: Parameter = Parameter::constant("unit");
const MODE: Parameter = Parameter::constant("mode");
const UNTIL: Parameter = Parameter::constant("until");
const START: Parameter = Parameter::new("is_start", Role::Condition);
const RETURN: Parameter = Parameter::new("is_return", Role::Condition);
const PERIODS: Parameter = Parameter::constant("periods");
const BRACKETS: Parameter = Parameter::constant("brackets");
const OPTIONS: Parameter = Parameter::options(&[Parameter::constant("zone"), PERIODS, BRACKETS]);

/// A cell takes 48 bytes in the result, and at most 36 on its way there. `Lists` doubles this figure.
const ELEMENT_BYTES: usize = 42;
const DEFAULT_PERIODS_OF_EVERY: u64 = 31;
/// In the order of [`CohortState`](crate::kernel::cohort::CohortState).
const STATES: [&str; 5] = ["inactive", "resurrected", "dormant", "retained", "new"];

pub static COHORT: AggregateSpec = report(
    Syntax {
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

fn bind(arguments: &Arguments) -> Result<BoundCall> {
    let unit = arguments.parse(UNIT.name, CohortUnit::parse)?;
    let every =
        arguments.parse(MODE.name, |name| choose(name, &[("first", false), ("every", true)]))?;
    let most = match arguments.has(PERIODS.name) {
        true => arguments.integer(PERIODS.name, 0..=MOST_ELEMENTS)? as u64,
        false if every => DEFAULT_PERIODS_OF_EVERY,
        false => u64::MAX,
    };
    let until = arguments.date(UNTIL.name)?;
    let TimeScale::PerSecond(ticks_per_second) = arguments.time_scale() else {
        return Err(arguments.refuse("time", "is an integer of unknown unit: convert it with to_timestamp_millis or to_timestamp_seconds"));
    };
    let clock = Clock { zone: arguments.zone()?, ticks_per_second };
    let mut periods = ActivePeriods::new(clock, unit, every);
    let triangle = periods.triangle(until, most, brackets(arguments)?);

    Ok(events(2, NeededRows::WithCondition, move |mut users, budget| {
        let (mut lists, mut lines) = (Lists::new("cohort", ELEMENT_BYTES), CohortLines::default());
        users.run(&mut periods, budget, |(starts, returns), budget| {
            let lengths = starts.iter().map(|&start| triangle.len(start));
            lists.begin(lengths.fold(0, u64::saturating_add), budget)?;
            starts.iter().for_each(|&start| triangle.add_line(start, &returns, &mut lines));
            Ok(())
        })?;
        finish(lists, &lines, &triangle, &mut periods)
    }))
}

fn brackets(arguments: &Arguments) -> Result<Vec<u64>> {
    if !arguments.has(BRACKETS.name) {
        return Ok(Vec::new());
    }
    let ends = arguments.integers(BRACKETS.name, 1..=MOST_ELEMENTS)?;
    if ends.is_empty() || !ends.is_sorted_by(|a, b| a < b) {
        let problem = "must list the last period of each bracket in rising order, as in [1, 7, 30]";
        return Err(arguments.refuse(BRACKETS.name, problem));
    }
    Ok(ends.into_iter().map(|end| end as u64).collect())
}

fn finish(
    lists: Lists,
    lines: &CohortLines,
    triangle: &Triangle,
    periods: &mut ActivePeriods<Tz>,
) -> Result<ArrayRef> {
    if let Some(earliest) = lines.cohorts.iter().map(|&(cohort, _)| cohort).min() {
        i32::try_from(periods.first_day(earliest, 0))
            .map_err(|_| exec_datafusion_err!("cohort: a time is too early for a DATE"))?;
    }
    let step = periods.steady_days().filter(|_| !triangle.has_brackets());
    let mut day = |cohort, n| periods.first_day(cohort, triangle.first_period(n)) as i32;
    let count = lines.active.len();
    let (mut cohorts, mut days) = (Vec::with_capacity(count), Vec::with_capacity(count));
    let mut numbers = Vec::with_capacity(count);
    for &(cohort, cells) in &lines.cohorts {
        let first = day(cohort, 0);
        cohorts.extend(std::iter::repeat_n(first, cells));
        match step {
            Some(step) => days.extend((0..cells as i32).map(|n| first + n * step as i32)),
            None => days.extend((0..cells as u64).map(|n| day(cohort, n))),
        }
        numbers.extend(0..cells as i64);
    }
    let flags = |flags: &[bool]| Int64Array::from(mapped(flags, i64::from));
    let names = StringViewArray::from_iter_values(STATES);
    let states = UInt32Array::from(mapped(&lines.states(), |state| state as u32));
    lists.of_structs([
        ("cohort", Arc::new(Date32Array::from(cohorts)) as ArrayRef),
        ("period", Arc::new(Date32Array::from(days))),
        ("n", Arc::new(Int64Array::from(numbers))),
        ("active", Arc::new(flags(&lines.active))),
        ("later", Arc::new(flags(&lines.later()))),
        ("state", take(&names, &states, None)?),
    ])
}
