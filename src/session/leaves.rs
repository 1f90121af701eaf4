//! Keeps DataFusion from losing a computed column while it moves fields and JSON members towards the scan.
//!
//! It drops a projection whose columns have the same names as those below it. So `n + 1 AS n` would
//! give `n`, and a time would lose the session's zone.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::extract_leaf_expressions::PushDownLeafProjections;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

pub fn guard(rules: &mut [Arc<dyn OptimizerRule + Send + Sync>]) {
    let stock = PushDownLeafProjections::new();
    for rule in rules.iter_mut().filter(|rule| rule.name() == stock.name()) {
        *rule = Arc::new(PushDownLeavesSafely);
    }
}

#[derive(Debug)]
struct PushDownLeavesSafely;

impl OptimizerRule for PushDownLeavesSafely {
    fn name(&self) -> &str {
        "push_down_leaves_safely"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if redefines_a_column(&plan)? {
            return Ok(Transformed::no(plan));
        }
        plan.transform_down_with_subqueries(|node| {
            PushDownLeafProjections::new().rewrite(node, config)
        })
    }
}

/// Whether a projection computes a column under a name that is in use below it.
fn redefines_a_column(plan: &LogicalPlan) -> Result<bool> {
    let mut is_found = false;
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Projection(projection) = node {
            let mut below = HashSet::new();
            names_in(&projection.input, &mut below);
            is_found |=
                projection.expr.iter().filter_map(new_name).any(|name| below.contains(name));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_found)
}

fn new_name(column: &Expr) -> Option<&str> {
    let Expr::Alias(alias) = column else { return None };
    let is_passed_on = alias.expr.try_as_col().is_some_and(|same| same.name == alias.name);
    (!is_passed_on).then_some(&alias.name)
}

/// The columns that a pushed projection may bring up from `plan`. None passes an aggregate.
fn names_in<'a>(plan: &'a LogicalPlan, names: &mut HashSet<&'a str>) {
    names.extend(plan.schema().fields().iter().map(|field| field.name().as_str()));
    if !matches!(plan, LogicalPlan::Aggregate(_)) {
        plan.inputs().into_iter().for_each(|input| names_in(input, names));
    }
}
