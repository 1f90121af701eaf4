//! What the shape of an expression tells about how it may be evaluated.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LambdaExpr, LikeExpr,
    Literal, NegativeExpr, NotExpr, TryCastExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::day::Day;

pub fn contains(expr: &PhysicalExprRef, test: impl Fn(&PhysicalExprRef) -> bool) -> bool {
    expr.exists(|expr| Ok(test(expr))).unwrap_or(true)
}

/// A lambda finds its variables by their position after the input's columns, so those must not change.
pub fn has_lambda(expr: &PhysicalExprRef) -> bool {
    contains(expr, |expr| expr.is::<LambdaExpr>())
}

pub fn is_text_dictionary(data_type: &DataType) -> bool {
    has_text_entries(data_type, &DataType::Int32)
}

fn has_text_entries(data_type: &DataType, codes: &DataType) -> bool {
    matches!(data_type, DataType::Dictionary(own, texts) if **own == *codes && texts.is_string())
}

/// Whether equal keys are the same value, unlike 0.0 and -0.0, so that one can stand for all.
pub fn is_exact(key: &DataType) -> bool {
    match key {
        DataType::Dictionary(_, values) => is_exact(values),
        _ => !key.is_floating() && !key.is_nested(),
    }
}

/// The dictionary that `expr` turns into plain text, if that is all it does.
pub fn decoded<'a>(expr: &'a PhysicalExprRef, input: &Schema) -> Option<&'a PhysicalExprRef> {
    decoded_from(expr, input, &DataType::Int32)
}

/// The same for a dictionary with such `codes`.
pub fn decoded_from<'a>(
    expr: &'a PhysicalExprRef,
    input: &Schema,
    codes: &DataType,
) -> Option<&'a PhysicalExprRef> {
    let cast = expr.downcast_ref::<CastExpr>().filter(|cast| cast.cast_type().is_string())?;
    let column = cast.expr().downcast_ref::<Column>()?;
    has_text_entries(input.fields().get(column.index())?.data_type(), codes).then(|| cast.expr())
}

/// The [`decoded`] dictionary that `expr` is a function of, if it reads nothing else.
pub fn sole_text(expr: &PhysicalExprRef, input: &Schema) -> Option<PhysicalExprRef> {
    if collect_columns(expr).len() != 1 || has_lambda(expr) {
        return None;
    }
    let mut leaves = Vec::new();
    let is_leaf = |expr: &PhysicalExprRef| expr.is::<Column>() || decoded(expr, input).is_some();
    replace(expr, is_leaf, |leaf| {
        leaves.push(leaf.clone());
        Ok(leaf)
    })
    .ok()?;
    leaves.dedup();
    leaves.pop().filter(|leaf| leaves.is_empty() && !leaf.is::<Column>())
}

/// Whether the node itself takes about a nanosecond for a row, and needs no other condition to guard it.
pub fn is_cheap_node(expr: &PhysicalExprRef, input: &Schema) -> bool {
    use Operator::*;
    match expr.downcast_ref::<BinaryExpr>() {
        Some(binary) => matches!(
            binary.op(),
            And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
        ),
        None => {
            expr.is::<Column>()
                || expr.is::<Literal>()
                || expr.is::<InListExpr>()
                || expr.is::<NotExpr>()
                || expr.is::<IsNullExpr>()
                || expr.is::<IsNotNullExpr>()
                || expr.is::<Day>()
                || decoded(expr, input).is_some()
        }
    }
}

pub fn is_cheap(expr: &PhysicalExprRef, input: &Schema) -> bool {
    !contains(expr, |node| !is_cheap_node(node, input))
}

/// Whether the node evaluates all its children on all rows, as CASE and AND do not.
pub fn is_strict(expr: &PhysicalExprRef) -> bool {
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        return !binary.op().is_logic_operator();
    }
    if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
        return !call.fun().short_circuits();
    }
    expr.is::<CastExpr>()
        || expr.is::<TryCastExpr>()
        || expr.is::<Day>()
        || expr.is::<InListExpr>()
        || expr.is::<LikeExpr>()
        || expr.is::<NotExpr>()
        || expr.is::<NegativeExpr>()
        || expr.is::<IsNullExpr>()
        || expr.is::<IsNotNullExpr>()
}

/// Replaces the outermost parts of `expr` that `is_part` accepts.
pub fn replace(
    expr: &PhysicalExprRef,
    is_part: impl Fn(&PhysicalExprRef) -> bool,
    mut replacement: impl FnMut(PhysicalExprRef) -> Result<PhysicalExprRef>,
) -> Result<PhysicalExprRef> {
    let visit = |expr: PhysicalExprRef| match is_part(&expr) {
        true => Ok(Transformed::new(replacement(expr)?, true, TreeNodeRecursion::Jump)),
        false => Ok(Transformed::no(expr)),
    };
    expr.clone().transform_down(visit).data()
}

pub fn column(schema: &Schema, index: usize) -> PhysicalExprRef {
    Arc::new(Column::new(schema.field(index).name(), index))
}
