//! `attribution`: which touches a user's goals are owed to.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Builder};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;

use super::aggregate::AggregateSpec;
use super::report::{Lists, report, report_type};
use crate::call::{Arguments, Parameter, Role, Syntax, TimeScale, from_ticks};
use crate::kernel::attribution::{Attribution, Model, TouchOrGoal};
use crate::kernel::event::LabelBytes;
use crate::state::{
    BoundCall, Budget, InputRows, Labeled, LabeledEvents, LabeledGroups, NeededRows, Payload,
};

const FORM: &[Parameter] = &[
    Parameter::constant("window"),
    Parameter::constant("model"),
    Parameter::TIME,
    Parameter::new("touch", Role::Label),
    Parameter::new("goal_value", Role::Number),
];

/// Two times, a label and a credit.
const ELEMENT_BYTES: usize = size_of::<(i64, i64, LabelBytes, f64)>();

pub static ATTRIBUTION: AggregateSpec = report(
    Syntax { name: "attribution", forms: &[FORM] },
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

fn bind(arguments: &Arguments) -> Result<BoundCall> {
    let (window, scale) = (arguments.duration("window")?, arguments.time_scale());
    let model = arguments.parse("model", |text| {
        Model::parse(text, scale.ticks_per_unit(), scale != TimeScale::Unknown)
    })?;
    let time_type = arguments.data_type(Parameter::TIME.name).clone();
    let types = [arguments.data_type("touch"), &DataType::Float64];
    LabeledEvents::bind(types, NeededRows::WithValue, payload, move |users, budget| {
        finish(users, Attribution { model, window }, &time_type, budget)
    })
}

/// The goal's label tells whether there is one, and orders tied goals. The word is its value.
fn payload(rows: &InputRows) -> Result<Payload<2>> {
    let (touches, goals) = (&rows.columns[1], &rows.columns[2]);
    let words = goals.as_primitive::<Float64Type>().values().inner().clone().into();
    Ok(Payload {
        labels: [Some(touches.clone()), Some(goals.clone())],
        words: Some(words),
        wanted: None,
    })
}

fn row(Labeled { event, word, labels: [touch, goal] }: Labeled<'_, 2>) -> TouchOrGoal<'_> {
    TouchOrGoal { time: event.time, touch, goal, value: f64::from_bits(word) }
}

fn finish(
    users: &LabeledGroups<2>,
    mut attribution: Attribution,
    time_type: &DataType,
    budget: &mut Budget,
) -> Result<ArrayRef> {
    let (mut lists, mut goal_ts, mut touch_ts) = (
        Lists::new("attribution", ELEMENT_BYTES),
        Int64Builder::with_capacity(0),
        Int64Builder::with_capacity(0),
    );
    let (mut labels, mut credits) = (Vec::new(), Vec::new());
    users.run(row, &mut attribution, budget, |user, budget| {
        lists.begin(user.count(), budget)?;
        user.for_each(|goal, time, label, credit| {
            goal_ts.append_value(goal);
            touch_ts.append_option(time);
            labels.push(label);
            credits.push(credit);
        });
        Ok(())
    })?;
    lists.of_structs([
        ("goal_ts", from_ticks(goal_ts.finish(), time_type)?),
        ("touch_ts", from_ticks(touch_ts.finish(), time_type)?),
        ("touch", users.values(0, &labels, budget)?),
        ("credit", Arc::new(Float64Array::from(credits))),
    ])
}
