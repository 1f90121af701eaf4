//! Window frames that count days, in a zone with daylight saving.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{Expr, LogicalPlan, Window, WindowFrameBound};

use super::walk::zone_with_dst;
use crate::call::{Parameter, Syntax, TimeScale, to_ticks};
use crate::functions::scalar::{ScalarCall, ScalarSpec};
use crate::kernel::calendar::{Clock, Days};

/// An instant's wall clock, except that it never runs back: see [`Days::steady_clock`].
pub static STEADY_CLOCK: ScalarSpec = ScalarSpec {
    syntax: Syntax { name: "steady_clock", forms: &[&[Parameter::TIME]] },
    returns: |types| steady_type(&types[0]),
    invoke: steady_clock,
};

/// Fine enough to keep two seconds apart at half speed.
fn steady_type(time: &DataType) -> DataType {
    let is_nanos = matches!(time, DataType::Timestamp(TimeUnit::Nanosecond, _));
    DataType::Timestamp(if is_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond }, None)
}

fn steady_clock(call: &ScalarCall) -> Result<ArrayRef> {
    let times = call.column(0)?;
    let DataType::Timestamp(_, Some(zone)) = times.data_type() else {
        return Err(call.fail("time needs a zone"));
    };
    let steady = steady_type(times.data_type());
    let ticks_per_second = TimeScale::of(&steady).ticks_per_unit();
    let mut days = Days::new(Clock { zone: zone.parse::<Tz>()?, ticks_per_second });
    let ticks = to_ticks(&cast(&times, &steady)?)?;
    let ticks: Int64Array = ticks.iter().map(|tick| days.steady_clock(tick?)).collect();
    Ok(cast(&ticks, &steady)?)
}

/// Orders frames like `RANGE INTERVAL '1 day' PRECEDING` by the wall clock. Where such a frame starts
/// at a local time that DST skips or repeats, DataFusion would take all earlier rows.
pub fn frame_by_wall_clock(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = &plan else { return Ok(Transformed::no(plan)) };
    let (mut by_wall_clock, mut others) = (Vec::new(), Vec::new());
    for call in &window.window_expr {
        let reordered =
            call.clone().transform_up(|expr| order_by_wall_clock(expr, window.input.schema()))?;
        match reordered.transformed {
            true => {
                by_wall_clock.push(reordered.data.alias_if_changed(call.schema_name().to_string())?)
            }
            false => others.push(reordered.data),
        }
    }
    if by_wall_clock.is_empty() {
        return Ok(Transformed::no(plan));
    }
    // The calls of one node must share their order.
    let mut input = window.input.clone();
    for calls in [others, by_wall_clock].into_iter().filter(|calls| !calls.is_empty()) {
        input = Arc::new(LogicalPlan::Window(Window::try_new(calls, input)?));
    }
    Ok(Transformed::yes(Arc::unwrap_or_clone(input)))
}

fn order_by_wall_clock(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let counts_days = |bound: &WindowFrameBound| {
        use WindowFrameBound::{Following, Preceding};
        matches!(bound, Preceding(ScalarValue::IntervalMonthDayNano(Some(offset)))
            | Following(ScalarValue::IntervalMonthDayNano(Some(offset))) if (offset.months, offset.days) != (0, 0))
    };
    if let Expr::WindowFunction(call) = &mut expr
        && let WindowFunctionParams { order_by, window_frame: frame, .. } = &mut call.params
        && (counts_days(&frame.start_bound) || counts_days(&frame.end_bound))
        && let [key] = &mut order_by[..]
        && zone_with_dst(&key.expr, schema).is_some()
    {
        key.expr = STEADY_CLOCK.udf().call(vec![key.expr.clone()]);
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}
