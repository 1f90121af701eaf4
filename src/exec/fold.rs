//! Folds the filters and projections under the operator into its own expressions.
//!
//! A row is then copied once, and only if it passes. A costly function that the planner has moved
//! towards the scan returns to its condition, where the cheap terms spare it most rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, Column};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::narrow::InputExprs;
use super::shape::{self, column, contains, has_lambda};
use super::util::{PlanRef, intern, is_volatile};

/// The operator's new input, and what `exprs` are over it.
pub fn fold(mut plan: PlanRef, mut exprs: InputExprs) -> Result<(PlanRef, InputExprs)> {
    if exprs.iter().any(has_lambda) {
        return Ok((plan, exprs));
    }
    while let Some((outputs, predicate)) = foldable(&plan, &exprs) {
        exprs = exprs.try_map(|expr| {
            shape::replace(
                expr,
                |part| part.is::<Column>(),
                |part| {
                    Ok(part
                        .downcast_ref::<Column>()
                        .map_or(&part, |column| &outputs[column.index()])
                        .clone())
                },
            )
        })?;
        let filters = predicate.into_iter().chain(exprs.filter);
        exprs.filter =
            filters.reduce(|first, then| Arc::new(BinaryExpr::new(first, Operator::And, then)));
        plan = plan.children()[0].clone();
    }

    let (schema, mut leaves) = (plan.schema(), Vec::new());
    let over_leaves = exprs.try_map(|expr| {
        shape::replace(
            expr,
            |part| is_leaf(part, &schema),
            |leaf| {
                let name = name_of(&leaf);
                Ok(Arc::new(Column::new(&name, intern(&mut leaves, leaf))))
            },
        )
    })?;
    if leaves.iter().all(|leaf| leaf.is::<Column>()) {
        return read_dictionaries(plan, exprs);
    }
    let outputs = leaves.into_iter().map(|leaf| ProjectionExpr::new(leaf.clone(), name_of(&leaf)));
    let projection = ProjectionExec::try_new(Vec::from_iter(outputs), plan.clone())?;
    let swapped =
        plan.children().is_empty().then(|| plan.try_swapping_with_projection(&projection));
    let plan = swapped.transpose()?.flatten().unwrap_or_else(|| Arc::new(projection));
    read_dictionaries(plan, over_leaves)
}

#[cfg(feature = "parquet")]
use super::dictionary::read_dictionaries;

#[cfg(not(feature = "parquet"))]
fn read_dictionaries(plan: PlanRef, exprs: InputExprs) -> Result<(PlanRef, InputExprs)> {
    Ok((plan, exprs))
}

/// What a filter or a projection gives, over its input; and the filter's predicate.
fn foldable(
    plan: &PlanRef,
    above: &InputExprs,
) -> Option<(Vec<PhysicalExprRef>, Option<PhysicalExprRef>)> {
    let (outputs, predicate): (Vec<_>, _) = if let Some(filter) = plan.downcast_ref::<FilterExec>()
    {
        let input = filter.input().schema();
        let source = |output| filter.projection().as_ref().map_or(output, |kept| kept[output]);
        let outputs =
            (0..filter.schema().fields().len()).map(|output| column(&input, source(output)));
        (outputs.collect(), Some(filter.predicate().clone()))
    } else {
        let outputs = plan.downcast_ref::<ProjectionExec>()?.expr().iter();
        (outputs.map(|output| output.expr.clone()).collect(), None)
    };
    // The codec could not decode a subquery inside the operator.
    let must_stay = |expr: &PhysicalExprRef| {
        has_lambda(expr) || contains(expr, |node| node.is::<ScalarSubqueryExpr>())
    };
    let stays = plan.fetch().is_some()
        || is_volatile(plan.as_ref())
        || outputs.iter().chain(&predicate).any(must_stay)
        || above.iter().any(|expr| would_repeat(expr, &outputs));
    (!stays).then_some((outputs, predicate))
}

/// Whether a CASE in `expr` reads a computed output twice. Nothing is shared inside a CASE.
fn would_repeat(expr: &PhysicalExprRef, outputs: &[PhysicalExprRef]) -> bool {
    fn reads(expr: &PhysicalExprRef, output: usize) -> usize {
        match expr.downcast_ref::<Column>() {
            Some(column) => usize::from(column.index() == output),
            None => expr.children().into_iter().map(|child| reads(child, output)).sum(),
        }
    }
    let computed = || (0..outputs.len()).filter(|&output| !outputs[output].is::<Column>());
    contains(expr, |node| node.is::<CaseExpr>() && computed().any(|output| reads(node, output) > 1))
}

/// A column, or a call that a scan answers by itself, such as for one field of a struct. Functions of
/// JSON text ask to be there too, but a scan would parse every row for them.
fn is_leaf(expr: &PhysicalExprRef, input: &Schema) -> bool {
    let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() else { return expr.is::<Column>() };
    let is_nested = |argument: &PhysicalExprRef| {
        is_leaf(argument, input) && argument.data_type(input).is_ok_and(|found| found.is_nested())
    };
    expr.placement().should_push_to_leaves() && call.args().first().is_none_or(is_nested)
}

fn name_of(leaf: &PhysicalExprRef) -> String {
    leaf.downcast_ref::<Column>().map_or_else(|| leaf.to_string(), |column| column.name().into())
}
