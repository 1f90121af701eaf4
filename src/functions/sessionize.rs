//! `sessionize`: the number of each row's session.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    self, Documentation, PartitionEvaluator, Volatility, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Literal;

use super::reference;
use crate::call::{
    Arguments, Parameter, Role, Syntax, TimeScale, duration_ticks, tick_at, to_ticks,
};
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
        let (time_at, marks) = (|row| tick_at(&values[0], row), values.get(2));
        let Some(time) = time_at(rows.start) else { return Ok(ScalarValue::Int64(None)) };
        let starts_new = || is_marked(marks.map(AsArray::as_boolean), rows.clone(), time_at);
        self.sessions.number(time, starts_new).map_or_else(time_falls, |number| Ok(number.into()))
    }
}

/// A call that numbers the rows of many users at once.
#[derive(Debug)]
pub struct SessionCall {
    blank: Sessions,
    time: PhysicalExprRef,
    starts_new: Option<PhysicalExprRef>,
}

impl SessionCall {
    pub fn new(exprs: &[PhysicalExprRef], input: &Schema) -> Result<Self> {
        let types = exprs.iter().map(|expr| expr.data_type(input)).collect::<Result<Vec<_>>>()?;
        let blank = bind(&Arguments::from_physical(&SYNTAX, exprs, &types)?)?;
        Ok(Self { blank, time: exprs[0].clone(), starts_new: exprs.get(2).cloned() })
    }

    /// The session of each of the `rows`, which the `users` divide among them.
    pub fn evaluate(&self, rows: &RecordBatch, users: &[Range<usize>]) -> Result<ArrayRef> {
        let evaluate = |expr: &PhysicalExprRef| expr.evaluate(rows)?.into_array(rows.num_rows());
        let (_, times, nulls) = to_ticks(&evaluate(&self.time)?)?.into_parts();
        let marks = self.starts_new.as_ref().map(evaluate).transpose()?;
        let marks = marks.as_ref().map(AsArray::as_boolean);
        let time_at =
            |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| times[row]);
        let mut numbers = vec![0; times.len()];
        for user in users {
            let mut sessions = self.blank;
            for row in user.clone() {
                let Some(time) = time_at(row) else { continue };
                match sessions.number(time, || is_marked(marks, row..user.end, time_at)) {
                    Some(number) => numbers[row] = number,
                    None => return time_falls(),
                }
            }
        }
        Ok(Arc::new(Int64Array::new(numbers.into(), nulls)))
    }
}

/// Whether `starts_new` holds on the first of the `rows`, or on a later one of the same time.
#[inline]
fn is_marked(
    marks: Option<&BooleanArray>,
    rows: Range<usize>,
    time_at: impl Fn(usize) -> Option<i64>,
) -> bool {
    let Some(marks) = marks else { return false };
    let time = time_at(rows.start);
    rows.filter(|&row| time_at(row).is_some())
        .take_while(|&row| time_at(row) == time)
        .any(|row| marks.is_valid(row) && marks.value(row))
}

fn time_falls<T>() -> Result<T> {
    exec_err!("sessionize: time must not fall: write OVER (PARTITION BY user ORDER BY time)")
}
