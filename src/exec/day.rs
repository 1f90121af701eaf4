//! `CAST(timestamp AS DATE)` as one division. Arrow builds a calendar date for each row.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Date32Type, FieldRef, Schema, TimeUnit};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};

use crate::call::to_ticks;

/// Some 200,000 years. Further out the cast may fail, and is left to say so.
const MOST_DAYS: i64 = 73_000_000;

pub fn speed_up_casts(expr: &PhysicalExprRef, input: &Schema) -> Result<PhysicalExprRef> {
    let wrap = |expr: PhysicalExprRef| {
        let Some(cast) = expr.downcast_ref::<CastExpr>() else { return Ok(Transformed::no(expr)) };
        let is_utc =
            |zone: Option<Arc<str>>| zone.is_none_or(|zone| matches!(&*zone, "UTC" | "+00:00"));
        Ok(match (cast.expr().data_type(input), cast.cast_type()) {
            (Ok(DataType::Timestamp(_, zone)), DataType::Date32) if is_utc(zone.clone()) => {
                Transformed::yes(Arc::new(UtcDay(cast.clone())) as PhysicalExprRef)
            }
            _ => Transformed::no(expr),
        })
    };
    expr.clone().transform_up(wrap).data()
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct UtcDay(pub CastExpr);

impl fmt::Display for UtcDay {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "utc_day({})", self.0.expr())
    }
}

/// The divisor is a constant, so that the compiler turns the division into a multiplication.
fn days<const TICKS_PER_SECOND: i64>(ticks: &[i64]) -> Option<Vec<i32>> {
    let mut in_range = true;
    let day = |ticks: &i64| {
        let day = ticks.div_euclid(86_400 * TICKS_PER_SECOND);
        in_range &= day.abs() <= MOST_DAYS;
        day as i32
    };
    let days = ticks.iter().map(day).collect();
    in_range.then_some(days)
}

impl PhysicalExpr for UtcDay {
    fn return_field(&self, input: &Schema) -> Result<FieldRef> {
        self.0.return_field(input)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let times = self.0.expr().evaluate(batch)?.into_array(batch.num_rows())?;
        let ticks = to_ticks(&times)?;
        let days = match times.data_type() {
            DataType::Timestamp(TimeUnit::Second, _) => days::<1>(ticks.values()),
            DataType::Timestamp(TimeUnit::Millisecond, _) => days::<1_000>(ticks.values()),
            DataType::Timestamp(TimeUnit::Microsecond, _) => days::<1_000_000>(ticks.values()),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => days::<1_000_000_000>(ticks.values()),
            _ => None,
        };
        let Some(days) = days else { return self.0.evaluate(batch) };
        let days = datafusion::arrow::array::PrimitiveArray::<Date32Type>::new(
            days.into(),
            times.nulls().cloned(),
        );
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
