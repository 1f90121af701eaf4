//! `date_trunc` to a day or more, evaluated for one row of each day. DataFusion's goes through the
//! calendar for every row.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{take, take_record_batch};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef, ScalarFunctionExpr};

use super::util::is_builtin;
use crate::call::{TimeScale, to_ticks};
use crate::kernel::calendar::{Clock, Days};

const UNITS: [&str; 5] = ["day", "week", "month", "quarter", "year"];

/// It is made while a plan runs, and so is never serialized.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PerDay {
    call: [PhysicalExprRef; 1],
}

impl PerDay {
    /// `expr` itself, unless it is such a call.
    pub fn wrap(expr: PhysicalExprRef) -> PhysicalExprRef {
        let unit = || {
            let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
            let [unit, _] = call.args() else { return None };
            let unit = unit.downcast_ref::<Literal>()?.value().try_as_str()??;
            is_builtin(call, "DateTruncFunc").then_some(unit)
        };
        match unit().is_some_and(|unit| UNITS.contains(&unit.to_lowercase().as_str())) {
            true => Arc::new(Self { call: [expr] }),
            false => expr,
        }
    }
}

impl fmt::Display for PerDay {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.call[0])
    }
}

impl PhysicalExpr for PerDay {
    fn return_field(&self, input: &Schema) -> Result<FieldRef> {
        self.call[0].return_field(input)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let [call] = &self.call;
        let times = call.children()[1].evaluate(batch)?.into_array(batch.num_rows())?;
        let DataType::Timestamp(_, zone) = times.data_type() else { return call.evaluate(batch) };
        let zone: Tz = zone.as_deref().unwrap_or("+00:00").parse()?;
        let ticks_per_second = TimeScale::of(times.data_type()).ticks_per_unit();
        let mut days = Days::new(Clock { zone, ticks_per_second });

        let (mut known, mut firsts, mut latest) = (HashMap::new(), Vec::new(), None);
        let mut places = Vec::with_capacity(times.len());
        for (row, time) in to_ticks(&times)?.iter().enumerate() {
            // Of two midnights, DataFusion takes the one that has the time's own offset.
            let day = time.map(|time| days.with_offset(time));
            let place = match latest {
                Some((latest_day, place)) if latest_day == day => place,
                _ => *known.entry(day).or_insert_with(|| {
                    firsts.push(row as u32);
                    firsts.len() as u32 - 1
                }),
            };
            latest = Some((day, place));
            places.push(place);
        }
        let firsts = take_record_batch(batch, &UInt32Array::from(firsts))?;
        let results = call.evaluate(&firsts)?.into_array(firsts.num_rows())?;
        Ok(ColumnarValue::Array(take(&results, &UInt32Array::from(places), None)?))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.call.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(Self::wrap(children[0].clone()))
    }

    fn fmt_sql(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.call[0].fmt_sql(formatter)
    }
}
