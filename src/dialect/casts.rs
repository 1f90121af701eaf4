//! Casts of times as in Doris and MySQL: the number 19970101 is the first of January 1997, so is the
//! written '1997/1/1', and a timestamp's text has a blank in the middle.

use std::borrow::Cow;
use std::sync::Arc;

use chrono::{NaiveDate, NaiveDateTime, TimeDelta};
use datafusion::arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, LogicalPlan, TryCast, cast as cast_to, lit,
};
use datafusion::optimizer::AnalyzerRule;

use super::floats;
use super::functions::{TIME_TEXT, tidy};
use crate::calendar::{Rewrite, type_of};
use crate::call::{Parameter, Syntax};
use crate::functions::scalar::{ScalarCall, ScalarSpec};

const DATETIME: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub static DIGITS_TO_TIME: ScalarSpec = ScalarSpec {
    syntax: Syntax {
        name: "digits_to_time",
        forms: &[&[
            Parameter::constant("number"),
            // A NULL of the wanted type.
            Parameter::constant("like"),
            Parameter::constant("lenient"),
        ]],
    },
    returns: |types| types[1].clone(),
    invoke: digits_to_time,
};

/// Rewrites those of times and of [`floats`]. Runs after type coercion, to see the casts that it has added.
#[derive(Debug)]
pub struct Casts;

impl AnalyzerRule for Casts {
    fn name(&self) -> &str {
        "behavior_casts"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let both = |expr, schema: &DFSchema| {
            rewrite(expr, schema)?.transform_data(|expr| floats::rewrite(expr, schema))
        };
        Rewrite { expr: &both, node: &|plan| Ok(Transformed::no(plan)) }.apply(plan)
    }
}

fn rewrite(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (value, to) = match &expr {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            (expr.as_ref(), field.data_type())
        }
        Expr::ScalarFunction(call) if call.name() == "to_date" && call.args.len() == 1 => {
            (&call.args[0], &DataType::Date32)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    if to.is_string() && matches!(type_of(value, schema), DataType::Timestamp(..)) {
        // Doris's are text already, on the session's wall clock.
        let is_epoch =
            matches!(value, Expr::ScalarFunction(call) if call.name() == "from_unixtime");
        let time = if is_epoch { cast_to(value.clone(), DATETIME) } else { value.clone() };
        return Ok(Transformed::yes(cast_to(TIME_TEXT.udf().call(vec![time]), to.clone())));
    }
    if let Some(written) = value.as_literal()
        && matches!(to, DataType::Timestamp(..) | DataType::Date32)
        && written.cast_to(to).is_err()
        && let Some(Cow::Owned(text)) = written.try_as_str().flatten().map(tidy)
    {
        return expr.map_children(|_| Ok(Transformed::yes(lit(&text))));
    }
    if ![DataType::Date32, DATETIME].contains(to) || !type_of(value, schema).is_numeric() {
        return Ok(Transformed::no(expr));
    }
    let (like, is_lenient) = (ScalarValue::try_new_null(to)?, matches!(expr, Expr::TryCast(_)));
    Ok(Transformed::yes(DIGITS_TO_TIME.udf().call(vec![value.clone(), lit(like), lit(is_lenient)])))
}

fn digits_to_time(call: &ScalarCall) -> Result<ArrayRef> {
    let to = call.argument(1).data_type();
    let is_lenient =
        matches!(call.argument(2), ColumnarValue::Scalar(ScalarValue::Boolean(Some(true))));
    let convert = |number: i64| match read(number, &to) {
        None if !is_lenient => Err(exec_datafusion_err!(
            "{number} is not a time like 20240501 or 20240501103000: from_unixtime reads epoch seconds"
        )),
        time => Ok(time.map(|time| time.and_utc().timestamp_micros())),
    };
    let numbers = cast(&call.column(0)?, &DataType::Int64)?;
    let times =
        numbers.as_primitive::<Int64Type>().iter().map(|number| number.map_or(Ok(None), convert));
    let times: ArrayRef = Arc::new(times.collect::<Result<TimestampMicrosecondArray>>()?);
    Ok(cast(&times, &to)?)
}

fn read(number: i64, to: &DataType) -> Option<NaiveDateTime> {
    let epoch = chrono::DateTime::UNIX_EPOCH.naive_utc();
    let (date, time) = match number.unsigned_abs().checked_ilog10().unwrap_or(0) + 1 {
        // Too short and too long to be written dates, these keep their meaning in DataFusion.
        ..=5 if *to == DataType::Date32 => {
            return epoch.checked_add_signed(TimeDelta::days(number));
        }
        15.. if *to == DATETIME => {
            return epoch.checked_add_signed(TimeDelta::microseconds(number));
        }
        6 | 8 => (number, 0),
        12 | 14 => (number / 1_000_000, number % 1_000_000),
        _ => return None,
    };
    let (date, time) = (u32::try_from(date).ok()?, u32::try_from(time).ok()?);
    let year = match date / 10_000 {
        short @ ..70 => 2000 + short,
        short @ 70..100 => 1900 + short,
        year => year,
    };
    let date = NaiveDate::from_ymd_opt(year as i32, date / 100 % 100, date % 100)?;
    date.and_hms_opt(time / 10_000, time / 100 % 100, time % 100)
}
