//! DataFusion reads a written 1.1 as a DOUBLE. Beside a decimal it should be exact, as in `price * 1.1`.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// The precision and scale of a written fraction. 1.0 has none, since `x * 1.0` asks for a float.
pub fn written_digits(number: &Expr) -> Option<(u8, i8)> {
    let &ScalarValue::Float64(Some(number)) = number.as_literal()? else { return None };
    let text = (number.is_finite() && number != 1.0).then(|| number.to_string())?;
    let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let precision = text.bytes().filter(u8::is_ascii_digit).count();
    precision.try_into().ok().zip(scale.try_into().ok())
}

/// Makes a written fraction a decimal, where its sum or product with the `other` side is sure to fit one.
pub fn make_exact(number: &mut Expr, op: &BinaryOperator, other: &DataType) {
    let (Some((precision, scale)), &DataType::Decimal128(others_precision, others_scale @ 1..)) =
        (written_digits(number), other)
    else {
        return;
    };
    let has_room = precision.saturating_add(others_precision) < DECIMAL128_MAX_PRECISION;
    let is_finer = scale > others_scale || precision > others_precision;
    let fits = match op {
        BinaryOperator::Multiply => has_room,
        BinaryOperator::Plus | BinaryOperator::Minus => has_room || !is_finer,
        _ => false,
    };
    if fits {
        *number = cast(std::mem::take(number), DataType::Decimal128(precision, scale));
    }
}

/// Whether [`make_exact`] has changed a part of it.
pub fn has_written_fraction(expr: &Expr) -> bool {
    let is_one = |part: &Expr| {
        let Expr::Cast(exact) = part else { return Ok(false) };
        let own_type =
            written_digits(&exact.expr).map(|(all, scale)| DataType::Decimal128(all, scale));
        Ok(own_type.as_ref() == Some(exact.field.data_type()))
    };
    expr.exists(is_one).unwrap_or(false)
}
