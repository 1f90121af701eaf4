//! `window_funnel`: how far a user got.

use std::sync::Arc;

use datafusion::arrow::array::Int32Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::Aggregate;
use crate::kernel::event::MAX_CONDITIONS;
use crate::kernel::funnel::{Funnel, Mode};
use crate::state::{Arguments, GroupState, Parameter, Signature, events};

const FORM: &[Parameter] = &[
    Parameter::constant("window"),
    Parameter::constant("mode"),
    Parameter::TIME,
    Parameter::conditions(MAX_CONDITIONS),
];

pub static WINDOW_FUNNEL: Aggregate =
    Aggregate::new(Signature { name: "window_funnel", forms: &[FORM] }, |_| DataType::Int32, bind);

fn bind(arguments: &Arguments) -> Result<Box<dyn GroupState>> {
    let window = arguments.duration("window")?;
    let mode = arguments.parse("mode", Mode::parse)?;
    let mut funnel = Funnel::new(window, mode, arguments.conditions());
    Ok(events(arguments.conditions(), mode.sees_foreign_rows(), move |mut users, _| {
        let depths = users.map(
            |met| (met & 0b11 != 0b11).then_some(met as i32 & 1),
            |events| funnel.depth(events) as i32,
        );
        Ok(Arc::new(Int32Array::new(depths.into(), users.nulls)))
    }))
}
