//! `funnel`: every step of a user's winning attempts.

mod columns;
mod rules;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};

use super::aggregate::AggregateSpec;
use super::report::report;
use crate::call::{Arguments, Parameter, Role, Syntax, option_column};
use crate::kernel::event::MAX_CONDITIONS;
use crate::kernel::funnel::{Attempts, FunnelRow, PlainAttempts};
use crate::state::{BoundCall, InputRows, Labeled, LabeledEvents, NeededRows, Payload, events};
use columns::{FunnelReport, returns};
use rules::{one_for_each_move, read_rules};

const WINDOW: Parameter = Parameter::constant("window");
const MODE: Parameter = Parameter::constant("mode");
const STEPS: Parameter = Parameter::conditions(MAX_CONDITIONS);

const HOLD: Parameter = Parameter::new("hold", Role::Label);
const PER: Parameter = Parameter::new("per", Role::Label);
const UNLESS: Parameter = Parameter::new("unless", Role::Conditions);
const CARRY: Parameter = Parameter::new("carry", Role::Label);
const WITHIN: Parameter = Parameter::constant("within");
const OPTIONAL: Parameter = Parameter::constant("optional");
const COUNT: Parameter = Parameter::constant("count");
const UNTIL: Parameter = Parameter::new("until", Role::Moment);

const OPTIONS: Parameter =
    Parameter::options(&[HOLD, PER, UNLESS, CARRY, WITHIN, OPTIONAL, COUNT, UNTIL]);
const ROW_OPTIONS: Parameter = Parameter::options(&[HOLD, PER, UNLESS, CARRY]);
const SETTINGS: Parameter = Parameter::options(&[WITHIN, OPTIONAL, COUNT, UNTIL]);
const LABELS: [&str; 3] = [HOLD.name, PER.name, CARRY.name];

pub static FUNNEL: AggregateSpec = report(
    Syntax {
        name: "funnel",
        forms: &[
            &[WINDOW, MODE, Parameter::TIME, STEPS],
            &[WINDOW, MODE, Parameter::TIME, STEPS, OPTIONS],
            &[WINDOW, MODE, Parameter::TIME, STEPS, ROW_OPTIONS, SETTINGS],
        ],
    },
    returns,
    bind,
);

fn bind(arguments: &Arguments) -> Result<BoundCall> {
    let rules = read_rules(arguments)?;
    let (steps, funnel) = (rules.steps, FunnelReport::new(arguments, rules.clone()));
    let mut attempts = Attempts::new(rules);
    if arguments.layout().columns.len() == 1 {
        let mut attempts = PlainAttempts::from(attempts);
        return Ok(events(steps, NeededRows::WithCondition, move |mut users, budget| {
            let mut output = funnel.output();
            users.run(&mut attempts, budget, |winners, budget| {
                funnel.add(winners, &mut output, budget)
            })?;
            funnel.finish(output, None, budget)
        }));
    }
    // A row that meets no step may still block a move.
    let needs =
        arguments.option(UNLESS.name).map_or(NeededRows::WithCondition, |_| NeededRows::All);
    let types = LABELS.map(|name| arguments.option(name).unwrap_or(&DataType::Null));
    LabeledEvents::bind(
        types,
        needs,
        move |rows| payload(rows, steps),
        move |users, budget| {
            let mut output = funnel.output();
            users.run(row, &mut attempts, budget, |winners, budget| {
                funnel.add(winners, &mut output, budget)
            })?;
            funnel.finish(output, Some(users), budget)
        },
    )
}

fn row(Labeled { event, word, labels: [hold, per, carry] }: Labeled<'_, 3>) -> FunnelRow<'_> {
    FunnelRow { event, blocks: word, hold, per, carry }
}

fn payload(rows: &InputRows, steps: usize) -> Result<Payload<3>> {
    let option = |name| option_column(&rows.columns[1], name).cloned();
    let words = option(UNLESS.name).map(|unless| blockers(&unless, steps)).transpose()?;
    let steps_or_blocks = words.as_ref().map(|blocks| {
        let masks = rows.masks[0].wide();
        NullBuffer::new(BooleanBuffer::collect_bool(blocks.len(), |row| {
            masks[row] | blocks[row] != 0
        }))
    });
    let held = option(HOLD.name).and_then(|hold| hold.logical_nulls());
    Ok(Payload {
        labels: LABELS.map(option),
        words: words.map(Into::into),
        wanted: NullBuffer::union(steps_or_blocks.as_ref(), held.as_ref()),
    })
}

fn blockers(unless: &ArrayRef, steps: usize) -> Result<Vec<u64>> {
    let lists =
        datafusion::arrow::compute::cast(unless, &DataType::new_list(DataType::Boolean, true))?;
    let (lists, met) = (lists.as_list::<i32>(), lists.as_list::<i32>().values().as_boolean());
    let mask = |(row, bounds): (usize, &[i32])| match (bounds[0] as usize, bounds[1] as usize) {
        _ if lists.is_null(row) => Ok(0),
        (start, end) if end - start == steps - 1 => Ok((start..end).rfold(0, |mask, index| {
            mask << 1 | u64::from(met.is_valid(index) && met.value(index))
        })),
        _ => exec_err!("funnel: unless {}", one_for_each_move(steps, "conditions")),
    };
    lists.value_offsets().windows(2).enumerate().map(mask).collect()
}
