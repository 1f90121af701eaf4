//! `sessionize`: the number of each row's session.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    self, Documentation, PartitionEvaluator, Volatility, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::expressions::Literal;

use super::reference;
use crate::call::{Arguments, Parameter, Role, Syntax, TimeScale, duration_ticks, tick_at};
use crate::kernel::session::Sessions;

const GAP: Parameter = Parameter::constant("gap");
pub static SYNTAX: Syntax = Syntax {
    name: "sessionize",
    forms: &[
        &[Parameter::TIME, GAP],
        &[Parameter::TIME, GAP, Parameter::new("starts_new", Role::Condition)],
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
        SYNTAX.name
    }

    fn signature(&self) -> &logical_expr::Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(SYNTAX.coerce_or_keep(types))
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        SYNTAX.resolve(&types(args.input_fields()))?;
        Ok(Arc::new(Field::new(args.name(), DataType::Int64, true)))
    }

    fn partition_evaluator(
        &self,
        args: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        let (exprs, fields) = (args.input_exprs(), args.input_fields());
        // DataFusion asks anew for every user, and binding all arguments costs more than most users'
        // rows. In an optimized plan the gap is a literal, which is quick to read.
        let literal = exprs.get(1).and_then(|gap| gap.downcast_ref::<Literal>());
        let gap = literal
            .and_then(|gap| duration_ticks(gap.value(), TimeScale::of(fields[0].data_type())));
        let sessions = match gap {
            Some(Ok(gap)) => Sessions::new(gap),
            _ => bind(&Arguments::from_physical(&SYNTAX, exprs, &types(fields))?)?,
        };
        Ok(Box::new(SessionNumbers { sessions, looks_ahead: exprs.len() > 2 }))
    }

    fn documentation(&self) -> Option<&Documentation> {
        reference::documentation(self.name())
    }
}

#[derive(Debug)]
struct SessionNumbers {
    sessions: Sessions,
    /// `starts_new` on a later row of the same time counts too, so such a call waits for the user's last row.
    looks_ahead: bool,
}

impl PartitionEvaluator for SessionNumbers {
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
