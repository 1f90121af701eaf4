//! Rounds a constant time that is finer than the column it is compared with.
//!
//! DataFusion's simplifier takes the cast off such a column and cuts the constant, whatever the
//! comparison. A second would then equal 1.5 seconds. This rule runs before it in every pass, and so
//! also sees the conditions that the pass before has moved into a subquery.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Between, BinaryExpr, Cast, Expr, LogicalPlan, Operator, TryCast, binary_expr, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::intervals::compares;
use super::walk::type_of;
use crate::call::TimeScale;

#[derive(Debug)]
pub struct RoundConstants;

impl OptimizerRule for RoundConstants {
    fn name(&self) -> &str {
        "behavior_round_constants"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let mut casts_time = false;
        plan.apply_expressions(|expr| {
            casts_time |= expr.exists(|part| Ok(cast_to_time(part).is_some()))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !casts_time {
            return Ok(Transformed::no(plan));
        }
        let schema = match &plan {
            LogicalPlan::TableScan(scan) => {
                DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?
            }
            other => merge_schema(&other.inputs()),
        };
        let context = SimplifyContext::builder()
            .with_config_options(config.options())
            .with_query_execution_start_time(config.query_execution_start_time());
        let rounding = Rounding { schema, constants: ExprSimplifier::new(context.build()) };
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            let expr = expr.transform_up(|part| {
                Ok(rounding.of(&part).map_or(Transformed::no(part), Transformed::yes))
            })?;
            Ok(expr.update_data(|expr| name.restore(expr)))
        })
    }
}

struct Rounding {
    schema: DFSchema,
    constants: ExprSimplifier,
}

impl Rounding {
    fn of(&self, expr: &Expr) -> Option<Expr> {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if compares(*op) => self
                .comparison(left, *op, right)
                .or_else(|| self.comparison(right, op.swap()?, left)),
            Expr::Between(range) => self.range(range),
            Expr::InList(list) => self.membership(list),
            _ => None,
        }
    }

    fn comparison(&self, time: &Expr, op: Operator, constant: &Expr) -> Option<Expr> {
        let [before, after] = self.neighbours(time, constant)?;
        // Nothing lies in a range that ends before it starts, and NULL stays NULL.
        Some(match op {
            Operator::Gt | Operator::LtEq => binary_expr(time.clone(), op, before),
            Operator::Lt | Operator::GtEq => binary_expr(time.clone(), op, after),
            Operator::Eq => time.clone().between(after, before),
            Operator::NotEq => time.clone().not_between(after, before),
            _ => lit(op == Operator::IsDistinctFrom),
        })
    }

    fn range(&self, range: &Between) -> Option<Expr> {
        let low = self.neighbours(&range.expr, &range.low).map(|[_, after]| after.into());
        let high = self.neighbours(&range.expr, &range.high).map(|[before, _]| before.into());
        (low.is_some() || high.is_some()).then(|| {
            let (low, high) =
                (low.unwrap_or(range.low.clone()), high.unwrap_or(range.high.clone()));
            Expr::Between(Between::new(range.expr.clone(), range.negated, low, high))
        })
    }

    fn membership(&self, InList { expr: time, list, negated }: &InList) -> Option<Expr> {
        let (possible, finer): (Vec<_>, Vec<_>) =
            list.iter().partition(|item| self.neighbours(time, item).is_none());
        let op = if *negated { Operator::NotEq } else { Operator::Eq };
        let one_of_finer = self.comparison(time, op, finer.first()?)?;
        Some(match possible.is_empty() {
            true => one_of_finer,
            false => time.clone().in_list(possible.into_iter().cloned().collect(), *negated),
        })
    }

    /// The two values of a widened `time` between which the `constant` lies, if it equals none.
    fn neighbours(&self, time: &Expr, constant: &Expr) -> Option<[Expr; 2]> {
        let (own, wide) = cast_to_time(time)?;
        let step = ticks_per_second(wide)? / ticks_per_second(&type_of(own, &self.schema))?;
        if step <= 1 || constant.any_column_refs() {
            return None;
        }
        let value = self.constants.simplify(constant.clone()).ok()?;
        let ticks = i64::try_from(value.as_literal()?.cast_to(&DataType::Int64).ok()?).ok()?;
        let before = ticks.checked_sub(ticks.rem_euclid(step)).filter(|&before| before != ticks)?;
        let at = |ticks: i64| ScalarValue::from(ticks).cast_to(wide).ok().map(lit);
        Some([at(before)?, at(before.checked_add(step)?)?])
    }
}

/// What `expr` casts to a timestamp, and to which.
fn cast_to_time(expr: &Expr) -> Option<(&Expr, &DataType)> {
    match expr {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })
            if matches!(field.data_type(), DataType::Timestamp(..)) =>
        {
            Some((expr, field.data_type()))
        }
        _ => None,
    }
}

fn ticks_per_second(time: &DataType) -> Option<i64> {
    matches!(time, DataType::Timestamp(..)).then(|| TimeScale::of(time).ticks_per_unit() as i64)
}
