//! `attribution`: which touches a user's goals are owed to.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Builder};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::is_not_null;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;

use super::Aggregate;
use super::report::{Lists, report, report_type};
use crate::kernel::attribution::Model;
use crate::kernel::event::Label;
use crate::state::{
    Arguments, Budget, GroupState, Kind, LabeledEvents, LabeledGroups, Parameter, Payload, Rows,
    Signature, TimeScale, from_ticks,
};

const FORM: &[Parameter] = &[
    Parameter::constant("window"),
    Parameter::constant("model"),
    Parameter::TIME,
    Parameter::new("touch", Kind::Label),
    Parameter::new("goal_value", Kind::Number),
];

/// A row as a touch and as a goal, in vectors that double, and its time.
const ROW_BYTES: usize = 2 * (size_of::<(i64, Label)>() + size_of::<(i64, Label, u64)>()) + 8;
/// Two times, a label and a credit.
const ELEMENT_BYTES: usize = size_of::<(i64, i64, Label, f64)>();

pub static ATTRIBUTION: Aggregate = report(
    Signature { name: "attribution", forms: &[FORM] },
    |types| {
        report_type([
            ("goal_ts", types[2].clone()),
            ("touch_ts", types[2].clone()),
            ("touch", types[3].clone()),
            ("credit", DataType::Float64),
        ])
    },
    bind,
);

fn bind(arguments: &Arguments) -> Result<Box<dyn GroupState>> {
    let (window, scale) = (arguments.duration("window")?, arguments.time_scale());
    let model = arguments.parse("model", |text| {
        Model::parse(text, scale.ticks_per_unit(), scale != TimeScale::Unknown)
    })?;
    let time_type = arguments.data_type(Parameter::TIME.name).clone();
    let types = [arguments.data_type("touch"), &DataType::Float64];
    LabeledEvents::boxed(types, payload, move |users, budget| {
        finish(users, model, window, &time_type, budget)
    })
}

/// The goal's label tells whether there is one, and orders tied goals. The word is its value.
fn payload(rows: &Rows) -> Result<Payload<2>> {
    let (touches, goals) = (&rows.columns[1], &rows.columns[2]);
    let wanted = NullBuffer::new(is_not_null(touches)?.values() | is_not_null(goals)?.values());
    let words = goals.as_primitive::<Float64Type>().values().inner().clone().into();
    Ok(Payload {
        labels: [Some(touches.clone()), Some(goals.clone())],
        words: Some(words),
        wanted: Some(wanted),
    })
}

fn finish(
    users: &LabeledGroups<2>,
    model: Model,
    window: u64,
    time_type: &DataType,
    budget: &mut Budget,
) -> Result<ArrayRef> {
    budget.scratch(users.longest() * ROW_BYTES)?;
    let (mut lists, mut goal_ts, mut touch_ts) = (
        Lists::new("attribution", ELEMENT_BYTES),
        Int64Builder::with_capacity(0),
        Int64Builder::with_capacity(0),
    );
    let (mut labels, mut credits) = (Vec::new(), Vec::new());
    for user in users.iter() {
        let (mut touches, mut goals) = (Vec::new(), Vec::new());
        for row in user {
            let [touch, goal] = row.labels;
            touches.extend((touch != Label::NULL).then_some((row.event.time, touch)));
            goals.extend((goal != Label::NULL).then_some((row.event.time, goal, row.word)));
        }
        touches.sort_unstable();
        goals.sort_unstable();
        let times: Vec<_> = touches.iter().map(|&(time, _)| time).collect();
        lists.begin(
            goals
                .iter()
                .map(|&(goal, ..)| model.credited(&times, goal, window).len().max(1) as u64)
                .sum(),
            budget,
        )?;
        for (goal, _, value) in goals {
            let credited = model.credited(&times, goal, window);
            let shares =
                touches[credited.clone()].iter().zip(model.shares(&times[credited.clone()]));
            let untouched = credited.is_empty().then_some((None, Label::NULL, 1.0));
            for (time, label, share) in
                shares.map(|(&(time, label), share)| (Some(time), label, share)).chain(untouched)
            {
                goal_ts.append_value(goal);
                touch_ts.append_option(time);
                labels.push(label);
                credits.push(share * f64::from_bits(value));
            }
        }
    }
    lists.of_structs([
        ("goal_ts", from_ticks(goal_ts.finish(), time_type)?),
        ("touch_ts", from_ticks(touch_ts.finish(), time_type)?),
        ("touch", users.values(0, &labels, budget)?),
        ("credit", Arc::new(Float64Array::from(credits))),
    ])
}
