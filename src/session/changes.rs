//! Guards DELETE and UPDATE. DataFusion hands a table only the plain filters that it finds in the
//! optimized plan, and does so while planning. So a subquery, a LIMIT, a condition that is never true
//! and even EXPLAIN would each change every row.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{DmlStatement, LogicalPlan, LogicalPlanBuilder, WriteOp};
use datafusion::optimizer::OptimizerRule;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::prelude::DataFrame;

fn is_change(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Dml(DmlStatement { op: WriteOp::Delete | WriteOp::Update, .. }))
}

pub fn changes_rows(plan: &LogicalPlan) -> Result<bool> {
    plan.exists(|plan| Ok(is_change(plan)))
}

/// The statement, with a state whose optimizer leaves its filters fit for a table.
pub fn guard(plan: LogicalPlan, state: SessionState) -> Result<DataFrame> {
    let is_plain = |plan: &LogicalPlan| {
        use LogicalPlan::*;
        is_change(plan)
            || matches!(plan, Filter(_) | Projection(_) | SubqueryAlias(_) | TableScan(_))
    };
    let mut is_safe = is_change(&plan);
    plan.apply_with_subqueries(|plan| {
        is_safe &= is_plain(plan);
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !is_safe {
        return plan_err!(
            "DELETE and UPDATE take a plain WHERE only: no subquery, join, LIMIT, PREPARE or EXPLAIN"
        );
    }
    // This rule moves an expression that stands twice into a column that the table does not have.
    let mut rules = state.optimizers().to_vec();
    rules.retain(|rule| rule.name() != CommonSubexprEliminate::new().name());
    let state = SessionStateBuilder::from(state).with_optimizer_rules(rules).build();
    let reads_table =
        state.optimize(&plan)?.exists(|plan| Ok(matches!(plan, LogicalPlan::TableScan(_))))?;
    let plan = if reads_table { plan } else { LogicalPlanBuilder::empty(false).build()? };
    Ok(DataFrame::new(state, plan))
}
