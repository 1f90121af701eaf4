//! Plans aggregations that call a behaviour function.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, config_err};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::{ExecutionPlanProperties, InputOrderMode};

use super::day::speed_up_casts;
use super::element::speed_up_elements;
use super::flatten::FlattenExec;
use super::fold::fold;
use super::join_last::join_last;
use super::narrow::InputExprs;
use super::operator::BucketedAggregateExec;
use super::prepared::PreparedAggregation;
use super::scan::tune_input;
use super::settings::BehaviorSettings;
use super::shape::is_text_dictionary;
use super::sorted::sorted_key;
use super::util::{PlanRef, is_volatile, source_of, with_child};
use crate::functions::aggregate::Udaf;

/// Adds [`BehaviorAggregates`] at its place among the physical optimizer's rules, and the default
/// [`BehaviorSettings`] unless the configuration has some. Calling it again changes nothing.
///
/// Call it after `with_config` and `with_physical_optimizer_rules`, which replace what it adds.
///
/// # Errors
///
/// If the builder lacks DataFusion's rule `EnsureRequirements`, without which our plans would be wrong.
pub fn install(builder: &mut SessionStateBuilder) -> Result<()> {
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    let Some(position) = rules.iter().position(|rule| rule.name() == "EnsureRequirements") else {
        return config_err!(
            "the behaviour optimizer must run before DataFusion's physical rule EnsureRequirements, \
             which this session lacks: add that rule, or register only the functions"
        );
    };
    if !rules.iter().any(|rule| rule.name() == BehaviorAggregates.name()) {
        rules.insert(position, Arc::new(BehaviorAggregates));
    }
    super::logical::install(builder);
    let extensions = &mut builder.config().get_or_insert_default().options_mut().extensions;
    if extensions.get::<BehaviorSettings>().is_none() {
        extensions.insert(BehaviorSettings::default());
    }
    Ok(())
}

/// The physical rule that plans a GROUP BY with one of our functions as a [`BucketedAggregateExec`],
/// and speeds up the scan below it. It does the same for a DISTINCT of text in Parquet files,
/// for a GROUP BY of the unnested results of our functions, and for any GROUP BY of the user over a
/// table that is sorted by user.
///
/// That operator promises no order and no partitioning. So the rule must run before
/// `EnsureRequirements`, which adds what the operators above it need; `with_behavior_optimizer` puts it there.
#[derive(Clone, Copy, Debug, Default)]
pub struct BehaviorAggregates;

impl PhysicalOptimizerRule for BehaviorAggregates {
    fn name(&self) -> &str {
        "BehaviorAggregates"
    }

    fn optimize(&self, plan: PlanRef, config: &ConfigOptions) -> Result<PlanRef> {
        if !BehaviorSettings::of(config).optimize {
            return Ok(plan);
        }
        let plan = super::window::plan_windows(plan)?;
        plan.transform_up(|plan| {
            let faster = match replan(&plan, config)? {
                None => speed_up_elements(&plan)?.or_else(|| FlattenExec::of_results(&plan)),
                replanned => replanned,
            };
            Ok(faster.map_or(Transformed::no(plan), Transformed::yes))
        })
        .data()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The first and the last stage of an aggregation that our operator could stand for.
fn stages(plan: &PlanRef) -> Option<(&AggregateExec, &AggregateExec)> {
    let last = plan.downcast_ref::<AggregateExec>()?;
    let first = match last.mode() {
        AggregateMode::Single | AggregateMode::SinglePartitioned => Some(last),
        AggregateMode::Final | AggregateMode::FinalPartitioned => last
            .input()
            .downcast_ref::<AggregateExec>()
            .filter(|first| *first.mode() == AggregateMode::Partial),
        _ => None,
    };
    Some((first.filter(|first| is_repeatable(first))?, last))
}

fn replan(plan: &PlanRef, config: &ConfigOptions) -> Result<Option<PlanRef>> {
    if let Some(operator) = streamed(plan, config.execution.target_partitions)? {
        return Ok(Some(operator));
    }
    let Some((first, last)) = stages(plan).filter(|(first, _)| gains_from_buckets(first)) else {
        return Ok(None);
    };
    if let Some(plan) = join_last(first, &plan.schema(), |part| replan(part, config))? {
        return Ok(Some(plan));
    }
    let input = tune_input(first.input(), config)?;
    if let Some(operator) = bucketed(first, plan.schema(), input.clone(), config)? {
        return Ok(Some(operator));
    }
    if first.aggr_expr().is_empty() {
        return Ok(None);
    }
    let tune = |call: &Arc<AggregateFunctionExpr>| {
        let exprs = call.expressions();
        let exprs = exprs.iter().map(|expr| speed_up_casts(expr, &input.schema()));
        let tuned = call.with_new_expressions(exprs.collect::<Result<_>>()?, Vec::new());
        Ok(tuned.map_or(call.clone(), Arc::new))
    };
    let calls = first.aggr_expr().iter().map(tune).collect::<Result<Vec<_>>>()?;
    let tuned = with_child(Arc::new(first.with_new_aggr_exprs(calls)), input)?;
    Ok(Some(if std::ptr::eq(first, last) { tuned } else { with_child(plan.clone(), tuned)? }))
}

/// The operator's input, and what it evaluates and keeps of that.
fn prepare(
    first: &AggregateExec,
    results: SchemaRef,
    input: PlanRef,
) -> Result<(PlanRef, InputExprs, PreparedAggregation)> {
    let (prepared, exprs) = PreparedAggregation::new(first, results)?;
    let (input, exprs) = fold(input, InputExprs { exprs, filter: None })?;
    let exprs = exprs.try_map(|expr| speed_up_casts(expr, &input.schema()))?;
    Ok((input, exprs, prepared))
}

/// Our operator in place of any aggregation by user of files that are sorted by user.
pub(super) fn streamed(plan: &PlanRef, partitions: usize) -> Result<Option<PlanRef>> {
    let Some((first, _)) = stages(plan) else { return Ok(None) };
    let keys = first.group_expr();
    let key = sorted_key(&keys.input_exprs(), first.input());
    let Some(key) = key.filter(|_| !keys.has_grouping_set()) else { return Ok(None) };
    let (input, exprs, prepared) = prepare(first, plan.schema(), first.input().clone())?;
    let operator =
        BucketedAggregateExec::streaming(&input, exprs, Arc::new(prepared), key, partitions);
    Ok(operator.map(|operator| Arc::new(operator) as _))
}

/// Our operator in place of an aggregation's `first` stage and its last, where that is faster.
fn bucketed(
    first: &AggregateExec,
    results: SchemaRef,
    input: PlanRef,
    config: &ConfigOptions,
) -> Result<Option<PlanRef>> {
    let (has_keys, calls) = (!first.group_expr().expr().is_empty(), first.aggr_expr());
    let is_ours = |call: &Arc<AggregateFunctionExpr>| Udaf::of(call.fun()).is_some();
    if !has_keys && (first.group_expr().has_grouping_set() || !calls.iter().all(is_ours)) {
        return Ok(None);
    }
    let (input, exprs, prepared) = prepare(first, results, input)?;
    let schema = input.schema();
    // One group needs no buckets, and a DISTINCT no state. They gain only from a scan's dictionaries,
    // or from the way that its rows are filtered.
    let is_scan = input.is::<DataSourceExec>();
    let has_dictionaries =
        is_scan && schema.fields().iter().any(|field| is_text_dictionary(field.data_type()));
    let gains = match calls {
        [] => has_dictionaries && prepared.is_coded,
        _ => has_dictionaries || has_keys || is_scan && exprs.filter.is_some(),
    };
    let partitions = if has_keys { config.execution.target_partitions } else { 1 };
    Ok(gains.then(|| {
        Arc::new(BucketedAggregateExec::new(input, exprs, Arc::new(prepared), partitions)) as _
    }))
}

/// Whether the aggregation gives the same for its rows in any order and in any pieces.
fn is_repeatable(aggregation: &AggregateExec) -> bool {
    aggregation.aggr_expr().iter().all(|call| call.order_bys().is_empty())
        && aggregation.limit_options().is_none()
        && !is_volatile(aggregation)
        && !aggregation.input().boundedness().is_unbounded()
}

fn gains_from_buckets(aggregation: &AggregateExec) -> bool {
    let calls = aggregation.aggr_expr();
    if calls.iter().any(|call| super::window::collects_rows(call)) {
        return true;
    }
    let ours = calls.iter().find_map(|call| Udaf::of(call.fun()));
    // DataFusion streams sorted input, and keeps the totals of grouping sets small. But it builds
    // the results of thousands of groups at once, which only our operator can fit to a limit.
    let suits_datafusion = aggregation.group_expr().has_grouping_set()
        || (!aggregation.group_expr().is_empty()
            && *aggregation.input_order_mode() == InputOrderMode::Sorted);
    let is_distinct_or_report =
        !aggregation.group_expr().is_empty() && (calls.is_empty() || sums_up_report(aggregation));
    (ours.is_some() || is_distinct_or_report)
        && (!suits_datafusion || ours.is_some_and(|ours| ours.allowance.bytes().is_some()))
}

/// The elements of our lists are many and mostly of few groups, which our tables number faster. But a
/// group whose state grows must fit a smaller share of the memory there.
fn sums_up_report(aggregation: &AggregateExec) -> bool {
    let has_fixed_size = |call: &Arc<AggregateFunctionExpr>| {
        call.state_fields().is_ok_and(|all| all.iter().all(|part| !part.data_type().is_nested()))
    };
    source_of(aggregation.input()).is::<FlattenExec>()
        && aggregation.aggr_expr().iter().all(has_fixed_size)
}
