//! After type coercion: replaces the casts and sums in which Arrow takes a wall clock for UTC, or
//! fails on a local time that DST skips or repeats.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator, TryCast};

use super::convert::{ADD_INTERVAL, convert_time};
use super::is_utc;
use super::walk::{type_of, zone_with_dst};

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
