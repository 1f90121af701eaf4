//! After type coercion: rounds a constant time that is finer than the column it is compared with.
//!
//! DataFusion takes the cast off such a column and cuts the constant, whatever the comparison. A
//! second would then equal 1.5 seconds.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    Between, BinaryExpr, Cast, Expr, Operator, TryCast, binary_expr, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::intervals::compares;
use super::walk::type_of;
use crate::call::TimeScale;

pub fn round_constants(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let rounded = match &expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if compares(*op) => {
            comparison(left, *op, right, schema)
                .or_else(|| comparison(right, op.swap()?, left, schema))
        }
        Expr::Between(Between { expr: time, negated, low, high })
            if [low, high].iter().any(|bound| neighbours(time, bound, schema).is_some()) =>
        {
            let bounds = [time.clone().gt_eq(*low.clone()), time.clone().lt_eq(*high.clone())];
            let [from, until] = bounds.map(|bound| round_constants(bound, schema).data);
            Some(if *negated { !from.and(until) } else { from.and(until) })
        }
        Expr::InList(list) => membership(list, schema),
        _ => None,
    };
    rounded.map_or_else(|| Transformed::no(expr), Transformed::yes)
}

fn comparison(time: &Expr, op: Operator, constant: &Expr, schema: &DFSchema) -> Option<Expr> {
    let [before, after] = neighbours(time, constant, schema)?;
    // Nothing lies in a range that ends before it starts, and NULL stays NULL.
    Some(match op {
        Operator::Gt | Operator::LtEq => binary_expr(time.clone(), op, before),
        Operator::Lt | Operator::GtEq => binary_expr(time.clone(), op, after),
        Operator::Eq => time.clone().between(after, before),
        Operator::NotEq => time.clone().not_between(after, before),
        _ => lit(op == Operator::IsDistinctFrom),
    })
}

fn membership(InList { expr: time, list, negated }: &InList, schema: &DFSchema) -> Option<Expr> {
    let (possible, finer): (Vec<_>, Vec<_>) =
        list.iter().partition(|item| neighbours(time, item, schema).is_none());
    let op = if *negated { Operator::NotEq } else { Operator::Eq };
    let one_of_finer = comparison(time, op, finer.first()?, schema)?;
    Some(match possible.is_empty() {
        true => one_of_finer,
        false => time.clone().in_list(possible.into_iter().cloned().collect(), *negated),
    })
}

/// The two values of a widened `time` between which the `constant` lies, if it equals none.
fn neighbours(time: &Expr, constant: &Expr, schema: &DFSchema) -> Option<[Expr; 2]> {
    let (Expr::Cast(Cast { expr: own, field }) | Expr::TryCast(TryCast { expr: own, field })) =
        time
    else {
        return None;
    };
    let step = ticks_per_second(field.data_type())? / ticks_per_second(&type_of(own, schema))?;
    if step <= 1 || constant.any_column_refs() {
        return None;
    }
    let value = ExprSimplifier::new(SimplifyContext::default()).simplify(constant.clone()).ok()?;
    let ScalarValue::Int64(Some(ticks)) = value.as_literal()?.cast_to(&DataType::Int64).ok()?
    else {
        return None;
    };
    let before = ticks.checked_sub(ticks.rem_euclid(step)).filter(|&before| before != ticks)?;
    let at = |ticks: i64| ScalarValue::from(ticks).cast_to(field.data_type()).ok().map(lit);
    Some([at(before)?, at(before.checked_add(step)?)?])
}

fn ticks_per_second(time: &DataType) -> Option<i64> {
    matches!(time, DataType::Timestamp(..)).then(|| TimeScale::of(time).ticks_per_unit() as i64)
}
