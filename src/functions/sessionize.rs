//! `sessionize`: the number of each row's session.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    self, Documentation, PartitionEvaluator, Volatility, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;

use super::reference;
use crate::kernel::session::Sessions;
use crate::state::{Arguments, Kind, Parameter, Signature, tick_at};

const GAP: Parameter = Parameter::constant("gap");
pub static SIGNATURE: Signature = Signature {
    name: "sessionize",
    forms: &[
        &[Parameter::TIME, GAP],
        &[Parameter::TIME, GAP, Parameter::new("starts_new", Kind::Condition)],
    ],
};

pub fn udwf() -> Arc<WindowUDF> {
    Arc::new(Sessionize(logical_expr::Signature::user_defined(Volatility::Immutable)).into())
}

pub fn is(function: &WindowUDF) -> bool {
    function.inner().downcast_ref::<Sessionize>().is_some()
}

pub fn bind(arguments: &Arguments) -> Result<Sessions> {
    Ok(Sessions::new(arguments.duration(GAP.name)?))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Sessionize(logical_expr::Signature);

fn types(fields: &[FieldRef]) -> Vec<DataType> {
    fields.iter().map(|field| field.data_type().clone()).collect()
}

impl WindowUDFImpl for Sessionize {
    fn name(&self) -> &str {
        SIGNATURE.name
    }

    fn signature(&self) -> &logical_expr::Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(SIGNATURE.coerce_or_keep(types))
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        SIGNATURE.resolve(&types(args.input_fields()))?;
        Ok(Arc::new(Field::new(args.name(), DataType::Int64, true)))
    }

    fn partition_evaluator(
        &self,
        args: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        type Bound = (Arc<dyn PhysicalExpr>, DataType, Sessions);
        // DataFusion asks anew for every user, and binding costs more than most users' rows.
        thread_local!(static LAST: RefCell<Option<Bound>> = const { RefCell::new(None) });
        let (exprs, fields) = (args.input_exprs(), args.input_fields());
        let is_same = |(gap, time, _): &&Bound| {
            exprs.get(1).is_some_and(|expr| Arc::ptr_eq(gap, expr)) && time == fields[0].data_type()
        };
        let sessions = match LAST
            .with_borrow(|last| last.as_ref().filter(is_same).map(|bound| bound.2))
        {
            Some(sessions) => sessions,
            None => {
                let sessions = bind(&Arguments::from_physical(&SIGNATURE, exprs, &types(fields))?)?;
                LAST.set(Some((exprs[1].clone(), fields[0].data_type().clone(), sessions)));
                sessions
            }
        };
        Ok(Box::new(Evaluator { sessions, looks_ahead: exprs.len() > 2 }))
    }

    fn documentation(&self) -> Option<&Documentation> {
        reference::documentation(self.name())
    }
}

#[derive(Debug)]
struct Evaluator {
    sessions: Sessions,
    /// `starts_new` on a later row of the same time counts too, so such a call waits for the user's last row.
    looks_ahead: bool,
}

impl PartitionEvaluator for Evaluator {
    fn supports_bounded_execution(&self) -> bool {
        true
    }

    fn is_causal(&self) -> bool {
        !self.looks_ahead
    }

    fn get_range(&self, row: usize, rows: usize) -> Result<Range<usize>> {
        Ok(row..if self.looks_ahead { rows } else { row + 1 })
    }

    fn evaluate(&mut self, values: &[ArrayRef], rows: &Range<usize>) -> Result<ScalarValue> {
        let Some(time) = tick_at(&values[0], rows.start) else {
            return Ok(ScalarValue::Int64(None));
        };
        let starts_new = || {
            let Some(marks) = values.get(2).map(AsArray::as_boolean) else { return false };
            let timed = rows.clone().filter_map(|row| Some((row, tick_at(&values[0], row)?)));
            timed
                .take_while(|&(_, other)| other == time)
                .any(|(row, _)| marks.is_valid(row) && marks.value(row))
        };
        match self.sessions.number(time, starts_new) {
            Some(number) => Ok(number.into()),
            None => exec_err!(
                "sessionize: time must not fall: write OVER (PARTITION BY user ORDER BY time)"
            ),
        }
    }
}
