//! Tells an optimizer rule whether a call would answer the same if its rows came several times.

use std::collections::HashSet;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Literal};
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};

use super::aggregate::AggregateSpec;
use crate::kernel::funnel::Mode;

/// False where in doubt.
pub fn ignores_repeats(call: &AggregateFunctionExpr, input: &Schema) -> Result<bool> {
    let Some(spec) = AggregateSpec::of(call.fun()) else { return Ok(false) };
    if spec.syntax.name != "window_funnel" {
        return Ok(matches!(spec.syntax.name, "retention" | "cohort"));
    }
    let exprs = call.expressions();
    let types = exprs.iter().map(|expr| expr.data_type(input)).collect::<Result<Vec<_>>>()?;
    let (arguments, _) = spec.bind_physical(&exprs, &types, call.is_distinct())?;
    let steps = Vec::from_iter(arguments.layout().conditions.iter().map(|&index| &exprs[index]));
    // The copies of a row that meets two steps could take one each.
    Ok(!arguments.parse("mode", Mode::parse)?.forbids_rows() && exclude_each_other(&steps))
}

/// Whether each condition wants another constant for the same expression.
fn exclude_each_other(conditions: &[&PhysicalExprRef]) -> bool {
    let wanted = |condition| {
        split_conjunction(condition).into_iter().filter_map(|term| {
            let term =
                term.downcast_ref::<BinaryExpr>().filter(|term| *term.op() == Operator::Eq)?;
            let constant = term.right().downcast_ref::<Literal>()?.value();
            (!constant.data_type().is_floating()).then_some((term.left(), constant))
        })
    };
    conditions.iter().take(1).flat_map(|&first| wanted(first)).any(|(tested, _)| {
        let constant = |&condition| Some(wanted(condition).find(|term| term.0 == tested)?.1);
        HashSet::<_>::from_iter(conditions.iter().filter_map(constant)).len() == conditions.len()
    })
}
