//! The date of a timestamp by arithmetic. Arrow builds a calendar date for each row.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Date32Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef, ScalarFunctionExpr};

use super::util::is_builtin;
use crate::call::to_ticks;
use crate::kernel::calendar::{Clock, Days};
use crate::vectors::extremes;

/// Some 200,000 years. Further out the cast may fail, and is left to say so.
const MOST_DAYS: i64 = 73_000_000;

/// Replaces each `CAST(timestamp AS DATE)` and `to_date(timestamp)`.
pub fn speed_up_casts(expr: &PhysicalExprRef, input: &Schema) -> Result<PhysicalExprRef> {
    let wrap = |expr: PhysicalExprRef| {
        let call =
            expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| is_builtin(call, "ToDateFunc"));
        let cast = match call.map(ScalarFunctionExpr::args) {
            Some([time]) => {
                Some(CastExpr::new_with_target_field(time.clone(), expr.return_field(input)?, None))
            }
            _ => expr.downcast_ref::<CastExpr>().cloned(),
        };
        let is_day = |cast: &CastExpr| {
            *cast.cast_type() == DataType::Date32
                && matches!(cast.expr().data_type(input), Ok(DataType::Timestamp(..)))
        };
        Ok(match cast.filter(is_day) {
            Some(cast) => Transformed::yes(Arc::new(Day(cast)) as PhysicalExprRef),
            None => Transformed::no(expr),
        })
    };
    expr.clone().transform_up(wrap).data()
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Day(pub CastExpr);

impl fmt::Display for Day {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "day({})", self.0.expr())
    }
}

/// The divisor is a constant, so that the compiler turns the division into a multiplication.
fn days<const TICKS_PER_SECOND: i64>(ticks: &[i64], zone: Option<Tz>) -> Option<Vec<i32>> {
    let mut in_range = true;
    let mut narrow = |day: i64| {
        in_range &= day.abs() <= MOST_DAYS;
        day as i32
    };
    let days = match zone {
        // Most batches of a log that is in order of time.
        None if let Some(day) = sole_day(ticks, 86_400 * TICKS_PER_SECOND) => {
            vec![narrow(day); ticks.len()]
        }
        None => {
            ticks.iter().map(|ticks| narrow(ticks.div_euclid(86_400 * TICKS_PER_SECOND))).collect()
        }
        Some(zone) => {
            let mut days = Days::new(Clock { zone, ticks_per_second: TICKS_PER_SECOND as u64 });
            ticks
                .iter()
                .map(|ticks| narrow(days.of_second(ticks.div_euclid(TICKS_PER_SECOND))))
                .collect()
        }
    };
    in_range.then_some(days)
}

/// The day of all `ticks`, if they have the same one.
fn sole_day(ticks: &[i64], ticks_per_day: i64) -> Option<i64> {
    let day = |ticks: i64| ticks.div_euclid(ticks_per_day);
    let (least, most) =
        (day(*ticks.first()?) == day(*ticks.last()?)).then(|| extremes(ticks))??;
    (day(least) == day(most)).then(|| day(least))
}

impl PhysicalExpr for Day {
    fn return_field(&self, input: &Schema) -> Result<FieldRef> {
        self.0.return_field(input)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let times = self.0.expr().evaluate(batch)?.into_array(batch.num_rows())?;
        let ticks = to_ticks(&times)?;
        let DataType::Timestamp(unit, zone) = times.data_type() else {
            return self.0.evaluate(batch);
        };
        let zone = zone.as_deref().filter(|zone| !matches!(*zone, "UTC" | "+00:00"));
        let (ticks, zone) = (ticks.values(), zone.map(str::parse).transpose()?);
        let days = match unit {
            TimeUnit::Second => days::<1>(ticks, zone),
            TimeUnit::Millisecond => days::<1_000>(ticks, zone),
            TimeUnit::Microsecond => days::<1_000_000>(ticks, zone),
            TimeUnit::Nanosecond => days::<1_000_000_000>(ticks, zone),
        };
        let Some(days) = days else { return self.0.evaluate(batch) };
        let days = Date32Array::new(days.into(), times.nulls().cloned());
        Ok(ColumnarValue::Array(Arc::new(days)))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![self.0.expr()]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        let cast = Arc::new(self.0.clone()).with_new_children(children)?;
        Ok(cast
            .downcast_ref::<CastExpr>()
            .map_or(cast.clone(), |cast| Arc::new(Self(cast.clone()))))
    }

    fn fmt_sql(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_sql(formatter)
    }
}
