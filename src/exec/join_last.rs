//! Aggregates a log before its join to a table of users, so that the join sees a row for each user.
//!
//! ```text
//! GROUP BY plan, user                 JOIN ON user
//!   JOIN ON user            -->         DISTINCT user, plan    of users
//!     users                             GROUP BY user          of events
//!     events
//! ```
//!
//! A user who is listed twice would repeat each event, so only calls that ignore repeats can move.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{Column, is_not_null};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::day::speed_up_casts;
use super::shape::{column, is_cheap, replace};
use super::util::{PlanRef, intern};
use crate::functions::aggregate::Udaf;
use crate::functions::repeats::ignores_repeats;

/// The results of each partition of the log that may wait for the join.
const BUFFERED_BYTES: usize = 32 << 20;
/// One core hashes so many in about a tenth of a second, while the others read the log.
const FEW_USERS: usize = 2 << 20;

/// The input of an aggregation, if that is an inner join on one key.
struct SimpleJoin<'a> {
    join: &'a HashJoinExec,
    /// Those above the join, from the top.
    projections: Vec<&'a ProjectionExec>,
}

impl<'a> SimpleJoin<'a> {
    fn of(input: &'a PlanRef) -> Option<Self> {
        let (mut plan, mut projections) = (input, Vec::new());
        while let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            projections.push(projection);
            plan = projection.input();
        }
        let join = plan.downcast_ref::<HashJoinExec>()?;
        let is_simple = *join.join_type() == JoinType::Inner
            && join.on().len() == 1
            && join.filter().is_none()
            && join.fetch().is_none()
            && join.null_equality() == NullEquality::NullEqualsNothing
            && !input.boundedness().is_unbounded();
        is_simple.then_some(Self { join, projections })
    }

    fn side(&self, side: usize) -> (&PlanRef, &PhysicalExprRef) {
        let (left, right) = &self.join.on()[0];
        [(self.join.left(), left), (self.join.right(), right)][side]
    }

    /// `expr` over one side, if it reads only that. It will see the rows without a partner too, so it
    /// must not be able to fail.
    fn over(&self, side: usize, expr: &PhysicalExprRef) -> Option<PhysicalExprRef> {
        let expr = self.projections.iter().try_fold(expr.clone(), |expr, projection| {
            projection.projection_expr().unproject_expr(&expr).ok()
        })?;
        let (schema, start) =
            (self.side(side).0.schema(), side * self.join.left().schema().fields().len());
        let position = |output: &Column| {
            let index =
                self.join.projection.as_ref().map_or(output.index(), |kept| kept[output.index()]);
            index.checked_sub(start).filter(|&index| index < schema.fields().len())
        };
        collect_columns(&expr).iter().try_for_each(|output| position(output).map(drop))?;
        let moved = replace(
            &expr,
            |part| part.is::<Column>(),
            |part| {
                Ok(part
                    .downcast_ref()
                    .and_then(position)
                    .map_or(part, |index| column(&schema, index)))
            },
        );
        let moved = speed_up_casts(&moved.ok()?, &schema).ok()?;
        is_cheap(&moved, &schema).then_some(moved)
    }

    /// The side that all `calls` read, and the calls over it.
    fn log(
        &self,
        calls: &[Arc<AggregateFunctionExpr>],
    ) -> Option<(usize, Vec<Arc<AggregateFunctionExpr>>)> {
        [1, 0].into_iter().find_map(|side| {
            let moved = |call: &Arc<AggregateFunctionExpr>| {
                let exprs = call
                    .expressions()
                    .iter()
                    .map(|expr| self.over(side, expr))
                    .collect::<Option<_>>()?;
                call.with_new_expressions(exprs, Vec::new()).map(Arc::new)
            };
            Some((side, calls.iter().map(moved).collect::<Option<_>>()?))
        })
    }
}

/// A plan with the `results` of the aggregation that starts with `first`. `replan` may replace each of
/// the two aggregations in it.
pub fn join_last(
    first: &AggregateExec,
    results: &SchemaRef,
    replan: impl Fn(&PlanRef) -> Result<Option<PlanRef>>,
) -> Result<Option<PlanRef>> {
    let Some(join) = SimpleJoin::of(first.input()) else { return Ok(None) };
    for (call, filter) in first.aggr_expr().iter().zip(first.filter_expr()) {
        // The join may be what drops a bot whose rows would not fit a memory limit.
        let has_limit = Udaf::of(call.fun()).is_some_and(|call| call.allowance.bytes().is_some());
        if has_limit || filter.is_some() || !ignores_repeats(call, &first.input().schema())? {
            return Ok(None);
        }
    }
    let Some((log, calls)) = join.log(first.aggr_expr()) else { return Ok(None) };

    // The keys of either side start with the join's.
    let (mut keys, mut places) = ([0, 1].map(|side| vec![join.side(side).1.clone()]), Vec::new());
    for (key, _) in first.group_expr().expr() {
        let Some((side, key)) = (0..2).find_map(|side| Some((side, join.over(side, key)?))) else {
            return Ok(None);
        };
        places.push((side, intern(&mut keys[side], key)));
    }
    let user = keys[0][0].data_type(&join.side(0).0.schema())?;
    if calls.is_empty()
        || first.group_expr().has_grouping_set()
        || !places.iter().any(|&(_, key)| key == 0)
        || !(user.is_string() || user.is_integer())
    {
        return Ok(None);
    }
    places.extend((0..calls.len()).map(|call| (log, keys[log].len() + call)));

    let aggregate = |side: usize, calls: Vec<_>| {
        let (input, user) = join.side(side);
        let input = Arc::new(FilterExec::try_new(is_not_null(user.clone())?, input.clone())?);
        let keys =
            keys[side].iter().enumerate().map(|(index, key)| (key.clone(), format!("key_{index}")));
        let (keys, filters) =
            (PhysicalGroupBy::new_single(keys.collect()), vec![None; calls.len()]);
        let (mode, schema) = (AggregateMode::SinglePartitioned, input.schema());
        let plan: PlanRef =
            Arc::new(AggregateExec::try_new(mode, keys, calls, filters, input, schema)?);
        Result::<_>::Ok(replan(&plan)?.unwrap_or(plan))
    };
    let (users, events) = (aggregate(1 - log, Vec::new())?, aggregate(log, calls)?);
    // The join reads the users first, and one core may have all of those.
    let events: PlanRef = Arc::new(BufferExec::new(events, BUFFERED_BYTES));
    let on = vec![(column(&users.schema(), 0), column(&events.schema(), 0))];
    let start = |side| if side == log { users.schema().fields().len() } else { 0 };
    // One table of all users spares both sides a shuffle.
    let rows = StatisticsContext::new().compute(users.as_ref(), &StatisticsArgs::new())?.num_rows;
    let are_few = rows.get_value().is_some_and(|&rows| rows <= FEW_USERS);
    let mode = if are_few { PartitionMode::CollectLeft } else { PartitionMode::Partitioned };
    let joined = HashJoinExecBuilder::new(users.clone(), events, on, JoinType::Inner)
        .with_partition_mode(mode)
        .build_exec()?;
    let outputs = places.iter().zip(results.fields()).map(|(&(side, index), field)| {
        (column(&joined.schema(), start(side) + index), field.name().clone())
    });
    let plan = ProjectionExec::try_new(Vec::from_iter(outputs), joined)?;
    Ok((plan.schema() == *results).then(|| Arc::new(plan) as PlanRef))
}
