//! Before type coercion: makes the sides of a comparison agree on what kind of time they are.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, cast};

use super::intervals::compares;
use super::walk::type_of;

/// Casts dates, text and wall clocks to the type of the timestamp that they meet.
///
/// DataFusion would cast the timestamp instead: to nanoseconds, which end in 2262, and beside a
/// date to a wall clock, after which no file's statistics can be used.
pub fn align_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (operands, subtracts): (Vec<&mut Expr>, _) = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if *op == Operator::Minus || compares(*op) =>
        {
            (vec![left, right], *op == Operator::Minus)
        }
        Expr::Between(between) => {
            (vec![&mut between.expr, &mut between.low, &mut between.high], false)
        }
        Expr::InList(list) => {
            ([list.expr.as_mut()].into_iter().chain(&mut list.list).collect(), false)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    // Asking for the type of a long sum at each of its terms would take quadratic time.
    let is_number = |operand: &&mut Expr| {
        matches!(operand, Expr::Column(_) | Expr::Literal(..))
            && type_of(operand, schema).is_numeric()
    };
    if operands.iter().any(is_number) {
        return Ok(Transformed::no(expr));
    }
    let types: Vec<_> = operands.iter().map(|operand| type_of(operand, schema)).collect();
    let timestamps = types.iter().filter_map(|data_type| match data_type {
        DataType::Timestamp(unit, zone) => Some((*unit, zone.clone())),
        _ => None,
    });
    // DataFusion would cut such text down to its day.
    let meets_clock = !subtracts
        && types.contains(&DataType::Date32)
        && operands.iter().any(|operand| is_past_midnight(operand) && fits_microseconds(operand));
    let common = timestamps.max_by_key(|(_, zone)| zone.is_some());
    let Some((unit, zone)) = common.or(meets_clock.then_some((TimeUnit::Microsecond, None))) else {
        return Ok(Transformed::no(expr));
    };
    let mut changed = false;
    for (operand, given) in operands.into_iter().zip(&types) {
        let unit = match given {
            DataType::Timestamp(own, None) if zone.is_some() => *own,
            DataType::Date32 if !subtracts => unit,
            _ if !subtracts && fits_microseconds(operand) => unit.max(TimeUnit::Microsecond),
            _ => continue,
        };
        *operand = cast(std::mem::take(operand), DataType::Timestamp(unit, zone.clone()));
        changed = true;
    }
    Ok(Transformed::new_transformed(expr, changed))
}

/// Whether this is text, written out, with an offset or a time of day other than 00:00:00.
fn is_past_midnight(operand: &Expr) -> bool {
    let text = operand.as_literal().and_then(ScalarValue::try_as_str).flatten();
    let clock = text.and_then(|text| text.split_once([' ', 'T'])).map_or("", |(_, clock)| clock);
    !clock.trim_matches(['0', ':', '.', ' ']).is_empty()
}

/// Whether this is text, written out, with at most six digits after a decimal point.
fn fits_microseconds(operand: &Expr) -> bool {
    let text = operand.as_literal().and_then(ScalarValue::try_as_str).flatten();
    text.is_some_and(|text| {
        let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
        fraction.bytes().take_while(u8::is_ascii_digit).count() <= 6
    })
}
