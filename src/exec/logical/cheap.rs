//! The part of a condition that is worth evaluating twice: once to drop rows, and again in the call.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator};

/// A condition that holds wherever `condition` does, and only compares columns with constants. It
/// cannot fail on any row. `None` if there is no such part.
pub fn cheap_part(condition: &Expr, schema: &DFSchema) -> Option<Expr> {
    let is_plain = |operand: &Expr| is_constant(operand) || is_column(operand, schema);
    let is_cheap = match condition {
        Expr::Alias(alias) => return cheap_part(&alias.expr, schema),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            return [left, right]
                .into_iter()
                .filter_map(|side| cheap_part(side, schema))
                .reduce(Expr::and);
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            return Some(cheap_part(left, schema)?.or(cheap_part(right, schema)?));
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
            matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq) && is_plain(left) && is_plain(right)
        }
        Expr::Between(range) => {
            [&range.expr, &range.low, &range.high].iter().all(|side| is_plain(side))
        }
        Expr::InList(list) => is_plain(&list.expr) && list.list.iter().all(is_constant),
        Expr::IsNull(operand) | Expr::IsNotNull(operand) => is_plain(operand),
        other => is_plain(other),
    };
    is_cheap.then(|| condition.clone())
}

fn is_constant(expr: &Expr) -> bool {
    !expr.any_column_refs()
        && !expr.contains_outer()
        && !expr.contains_scalar_subquery()
        && !matches!(expr, Expr::Exists(_) | Expr::InSubquery(_))
}

/// A column, perhaps widened or in another zone, or the day of a time.
fn is_column(expr: &Expr, schema: &DFSchema) -> bool {
    let (inner, to) = match super::day_ranges::instant_of(expr, schema) {
        Expr::Column(_) => return true,
        Expr::Cast(Cast { expr, field }) => (expr.as_ref(), field.data_type()),
        Expr::ScalarFunction(call)
            if !call.args.is_empty() && call.args[1..].iter().all(is_constant) =>
        {
            let takes =
                if call.name() == "to_date" { DataType::is_temporal } else { DataType::is_integer };
            return (call.name() == "to_date" || super::day_ranges::reads_epoch(call.name()))
                && call.args[0].get_type(schema).is_ok_and(|given| takes(&given))
                && is_column(&call.args[0], schema);
        }
        _ => return false,
    };
    let never_fails = |from: DataType| match (from, to) {
        (DataType::Dictionary(..), _) | (_, DataType::Dictionary(..)) => {
            !to.is_numeric() && !to.is_temporal()
        }
        (from, _) if from.is_string() => to.is_string(),
        (from, DataType::Int64) => {
            from.is_signed_integer()
                || matches!(from, DataType::UInt8 | DataType::UInt16 | DataType::UInt32)
        }
        (from, DataType::Float64) => from.is_numeric(),
        (DataType::Timestamp(..), DataType::Date32) => true,
        _ => false,
    };
    inner.get_type(schema).is_ok_and(never_fails) && is_column(inner, schema)
}
