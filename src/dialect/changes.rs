//! Guards DELETE and UPDATE. DataFusion hands a table only the plain filters that it finds in the
//! optimized plan, and does so while planning. So a subquery, a LIMIT, a condition that is never true
//! and even EXPLAIN would each change every row.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DmlStatement, LogicalPlan, LogicalPlanBuilder, WriteOp};

fn is_change(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Dml(DmlStatement { op: WriteOp::Delete | WriteOp::Update, .. }))
}

pub fn guard(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    if !plan.exists(|plan| Ok(is_change(plan)))? {
        return Ok(plan);
    }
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
    let reads_table =
        state.optimize(&plan)?.exists(|plan| Ok(matches!(plan, LogicalPlan::TableScan(_))))?;
    if reads_table { Ok(plan) } else { LogicalPlanBuilder::empty(false).build() }
}
