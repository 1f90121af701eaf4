//! What operators, subscripts and fields mean.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, DFSchema, Result, TableReference};
use datafusion::functions::expr_fn::{nullif, trunc};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr,
};
use datafusion::logical_expr::{Expr, GetFieldAccess, Operator, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::decimals::{has_written_fraction, make_exact, written_digits};
use super::functions::{add_time, member, plan_typed_call, scale_interval, to_json, type_of};

#[derive(Debug)]
pub struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        RawBinaryExpr { op, mut left, mut right }: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        let planned = |expr| Ok(PlannerResult::Planned(expr));
        if let Custom(name) = &op
            && let Some(expr) = plan_typed_call(name, &mut left, schema)
        {
            return planned(expr?);
        }
        let computes = matches!(op, Plus | Minus | Multiply | Divide | Modulo | MyIntegerDivide);
        if !computes && !matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | Arrow | LongArrow | Xor)
        {
            return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }));
        }
        // Asking for the type of a long sum at each of its terms would take quadratic time.
        let is_sum = |side: &Expr| matches!(side, Expr::BinaryExpr(sum) if matches!(sum.op, Operator::Plus | Operator::Minus));
        let right_type = type_of(&right, schema);
        let is_plain_sum = is_sum(&left)
            && matches!(op, Plus | Minus)
            && right_type.is_numeric()
            && right_type != DataType::UInt64
            && written_digits(&right).is_none();
        let mut types =
            [if is_plain_sum { DataType::Null } else { type_of(&left, schema) }, right_type];
        // As in MySQL, true is 1, and text in arithmetic with a number is a DOUBLE.
        let has_number = types.iter().any(DataType::is_numeric);
        for (side, data_type) in [&mut left, &mut right].into_iter().zip(&mut types) {
            *data_type = match &*data_type {
                DataType::Boolean if computes || has_number => DataType::Int64,
                text if text.is_string() && computes && has_number => DataType::Float64,
                _ => continue,
            };
            *side = cast(std::mem::take(side), data_type.clone());
        }
        if would_wrap(&op, &types) {
            (left, right) = (cast(left, DataType::Int64), cast(right, DataType::Int64));
        }
        make_exact(&mut left, &op, &types[1]);
        make_exact(&mut right, &op, &types[0]);
        let are_numbers = types.iter().all(|side| side.is_numeric() || side.is_null());
        let is_day_or_text = |time: &DataType| *time == DataType::Date32 || time.is_string();
        match (&op, &types) {
            (Divide, _) if are_numbers => planned(quotient(left, right, &types)),
            (MyIntegerDivide, _) if types.iter().all(DataType::is_integer) => {
                planned(left / unless_zero(right))
            }
            (MyIntegerDivide, _) => {
                planned(cast(trunc(vec![quotient(left, right, &types)]), DataType::Int64))
            }
            (Modulo, _) if are_numbers => planned(left % unless_zero(right)),
            (Xor, _) => {
                planned(cast(left, DataType::Boolean).not_eq(cast(right, DataType::Boolean)))
            }
            (Multiply, [DataType::Interval(_), factor]) if factor.is_numeric() => {
                planned(scale_interval(left, right))
            }
            (Multiply, [factor, DataType::Interval(_)]) if factor.is_numeric() => {
                planned(scale_interval(right, left))
            }
            (Plus, [time, DataType::Interval(_)]) if is_day_or_text(time) => {
                planned(add_time(left, Operator::Plus, right, schema))
            }
            (Minus, [time, DataType::Interval(_)]) if is_day_or_text(time) => {
                planned(add_time(left, Operator::Minus, right, schema))
            }
            (Arrow | LongArrow, [document, _])
                if matches!(document, DataType::Struct(_) | DataType::List(_)) =>
            {
                let left =
                    to_json(left, document, right.as_literal().and_then(|path| path.try_as_str()?));
                Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }))
            }
            _ => Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
        }
    }

    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let positions = match &mut access.field_access {
            GetFieldAccess::NamedStructField { name } => {
                let (data_type, name) = (type_of(&access.expr, schema), name.to_string());
                return Ok(PlannerResult::Planned(member(access.expr, &data_type, &name)));
            }
            GetFieldAccess::ListIndex { key } => vec![key],
            GetFieldAccess::ListRange { start, stop, .. } => vec![start, stop],
        };
        // Some of DataFusion's functions give positions of a type that it then refuses.
        for position in positions.into_iter().filter(|at| type_of(at, schema) == DataType::UInt64) {
            **position = cast(std::mem::take(position), DataType::Int64);
        }
        Ok(PlannerResult::Original(access))
    }

    fn plan_compound_identifier(
        &self,
        field: &Field,
        table: Option<&TableReference>,
        names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let schema = DFSchema::new_with_metadata(
            vec![(table.cloned(), field.clone().into())],
            Default::default(),
        )?;
        let column = Expr::from(Column::from((table, field)));
        Ok(PlannerResult::Planned(names.iter().fold(column, |value, name| {
            let data_type = type_of(&value, &schema);
            member(value, &data_type, name)
        })))
    }
}

/// Whether integers must be widened, since DataFusion computes in their own type. Ranks are unsigned.
fn would_wrap(op: &BinaryOperator, types: &[DataType; 2]) -> bool {
    use BinaryOperator::{Minus, Multiply, Plus};
    let is_narrow = |side: &DataType| side.is_integer() && side.primitive_width() < Some(8);
    (matches!(op, Plus | Minus | Multiply) && types.iter().all(is_narrow))
        || (*op == Minus && types.iter().all(DataType::is_unsigned_integer))
}

/// A fraction, which stays exact beside a decimal. That has few digits, and `100.0 * a / b` asks for all.
fn quotient(dividend: Expr, divisor: Expr, types: &[DataType; 2]) -> Expr {
    let is_exact = types.iter().any(DataType::is_decimal)
        && ![&dividend, &divisor].into_iter().any(has_written_fraction);
    let widen = |side: Expr| if is_exact { side } else { cast(side, DataType::Float64) };
    match is_never_zero(&divisor) {
        true => widen(dividend) / widen(divisor),
        false => widen(dividend) / unless_zero(widen(divisor)),
    }
}

fn is_never_zero(divisor: &Expr) -> bool {
    divisor
        .as_literal()
        .is_some_and(|value| value.to_string().parse::<f64>().is_ok_and(|n| n != 0.0))
}

/// A divisor of zero gives NULL.
fn unless_zero(divisor: Expr) -> Expr {
    if is_never_zero(&divisor) { divisor } else { nullif(divisor, lit(0)) }
}
