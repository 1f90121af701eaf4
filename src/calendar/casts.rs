//! After type coercion: replaces the casts and sums in which Arrow takes a wall clock for UTC, or
//! fails on a local time that DST skips or repeats.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, LogicalPlan, Operator, TryCast, Window, WindowFrameBound,
};

use super::convert::{ADD_INTERVAL, convert_time};
use super::is_utc;
use super::walk::type_of;

pub fn replace(expr: Expr, schema: &DFSchema, session: Option<&str>) -> Result<Transformed<Expr>> {
    let replacement = match &expr {
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })
            if field.data_type().is_temporal() =>
        {
            let (from, to) = (type_of(value, schema), field.data_type());
            let is_lenient = matches!(expr, Expr::TryCast(_));
            zone_of_cast(&from, to, session)
                .map(|zone| convert_time(*value.clone(), to, zone, is_lenient, &[]))
        }
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus),
            right,
        }) => {
            let is_interval = |side: &Expr| matches!(type_of(side, schema), DataType::Interval(_));
            let has_dst = |side: &Expr| zone_with_dst(side, schema).is_some();
            let add = |time: &Expr, interval| ADD_INTERVAL.udf().call(vec![time.clone(), interval]);
            match op {
                Operator::Plus if is_interval(right) && has_dst(left) => {
                    Some(add(left, *right.clone()))
                }
                Operator::Minus if is_interval(right) && has_dst(left) => {
                    Some(add(left, -*right.clone()))
                }
                Operator::Plus if has_dst(right) && is_interval(left) => {
                    Some(add(right, *left.clone()))
                }
                _ => None,
            }
        }
        _ => None,
    };
    Ok(replacement.map_or_else(|| Transformed::no(expr), Transformed::yes))
}

/// The zone whose wall clock a cast reads or sets, unless Arrow's own cast is right.
fn zone_of_cast<'a>(
    from: &'a DataType,
    to: &'a DataType,
    session: Option<&'a str>,
) -> Option<&'a str> {
    use DataType::{Date32, Date64, Timestamp};
    let zone = match (from, to) {
        (Timestamp(_, Some(zone)), Timestamp(_, None) | Date64) => zone,
        (Timestamp(_, None) | Date32 | Date64, Timestamp(_, Some(zone))) => zone,
        (_, Timestamp(_, Some(zone))) if from.is_string() => zone,
        (_, Timestamp(_, None) | Date32 | Date64) if from.is_string() => session?,
        (_, Timestamp(_, None)) if from.is_numeric() => session?,
        _ => return None,
    };
    Some(zone).filter(|zone| !is_utc(zone))
}

/// The unit and the zone of a timestamp whose clock may be set forward or back.
fn zone_with_dst(time: &Expr, schema: &DFSchema) -> Option<(TimeUnit, Arc<str>)> {
    match type_of(time, schema) {
        DataType::Timestamp(unit, Some(zone))
            if !is_utc(&zone) && !zone.starts_with(['+', '-']) =>
        {
            Some((unit, zone))
        }
        _ => None,
    }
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
        && let Some((unit, zone)) = zone_with_dst(&key.expr, schema)
    {
        key.expr =
            convert_time(key.expr.clone(), &DataType::Timestamp(unit, None), &zone, false, &[]);
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}
