//! Puts the filter that an aggregation's conditions imply below it, where that changes no result.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, NullHandling, Result, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Projection, cast, lit,
    scalar_subquery, when,
};
use datafusion::optimizer::AnalyzerRule;

use super::cheap::cheap_part;
use super::discards::{Discard, DroppedRow, Total};
use crate::exec::settings::BehaviorSettings;
use crate::functions::RowFilter;

/// Each call has two answers for a dropped group, and every combination is tried.
const MOST_CALLS: usize = 6;

/// The analyzer rule that filters the input of our functions by their conditions.
///
/// Such a filter also drops the users who meet no condition. So it is added only where they would
/// not count anyway: under `WHERE depth > 0`, under `unnest` of a report, under sums to which they
/// add 0, and without GROUP BY where no rows give the same answer. It must follow type coercion.
#[derive(Clone, Copy, Debug, Default)]
pub struct ImpliedFilters;

impl AnalyzerRule for ImpliedFilters {
    fn name(&self) -> &str {
        "behavior_implied_filters"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if !BehaviorSettings::of(config).optimize {
            return Ok(plan);
        }
        Descent { config, zeros: None }.visit(plan, Vec::new()).data()
    }
}

struct Descent<'a> {
    config: &'a ConfigOptions,
    /// Set for the nearest aggregation above, once groups have been dropped that add 0 to its sums.
    zeros: Option<DroppedZeros>,
}

/// Without any group a sum is NULL, where dropped groups would have made it 0.
struct DroppedZeros {
    /// By position among the calls.
    sums: Vec<usize>,
    /// Has a row if there would have been such a group.
    witness: LogicalPlan,
}

impl Descent<'_> {
    fn visit(
        &mut self,
        plan: LogicalPlan,
        above: Vec<Discard>,
    ) -> Result<Transformed<LogicalPlan>> {
        let plan = plan.map_subqueries(|subquery| {
            Descent { zeros: None, ..*self }.visit(subquery, Vec::new())
        })?;
        plan.transform_data(|plan| match plan {
            LogicalPlan::Aggregate(aggregate) => self.visit_aggregate(aggregate, &above),
            plan => {
                let below = discards_below(&plan, above)?;
                plan.map_children(|input| {
                    // Below an alias, one side of a join can have the other side's column names.
                    let own = below.iter().filter(|discard| discard.reads_only(input.schema()));
                    let own = own.cloned().collect();
                    self.visit(input, own)
                })
            }
        })
    }

    fn visit_aggregate(
        &mut self,
        mut aggregate: Aggregate,
        above: &[Discard],
    ) -> Result<Transformed<LogicalPlan>> {
        let filter = self.implied_filter(&aggregate, above)?;
        let totals: Option<Vec<_>> = aggregate.aggr_expr.iter().map(Total::of).collect();
        let below = totals.filter(|_| aggregate.group_expr.is_empty()).map(Discard::IfIgnored);
        let mut inner = Descent { zeros: None, ..*self };
        let input =
            inner.visit(Arc::unwrap_or_clone(aggregate.input), below.into_iter().collect())?;
        let changed = input.transformed || filter.is_some();
        aggregate.input = Arc::new(input.data);
        if let Some(filter) = filter {
            aggregate.input =
                Arc::new(LogicalPlan::Filter(Filter::try_new(filter, aggregate.input)?));
        }
        let plan = LogicalPlan::Aggregate(aggregate);
        let plan = if let Some(zeros) = inner.zeros { zeros.restore(plan)? } else { plan };
        Ok(Transformed::new_transformed(plan, changed))
    }

    fn implied_filter(&mut self, aggregate: &Aggregate, above: &[Discard]) -> Result<Option<Expr>> {
        let Some(calls) = row_filters(aggregate, self.config) else { return Ok(None) };
        let Some(filter) = cheap_filter(&calls, aggregate.input.schema()) else { return Ok(None) };
        if aggregate.group_expr.is_empty() {
            return Ok(calls
                .iter()
                .all(|call| call.unmatched == call.without_rows)
                .then_some(filter));
        }
        let rows = dropped_rows(aggregate, &calls);
        for discard in above {
            let is_valid = match discard {
                Discard::UnlessTrue(condition) => rows.iter().all(|row| row.fails(condition)),
                Discard::IfEmpty(list) => rows.iter().all(|row| row.is_empty(list)),
                Discard::IfIgnored(totals) => self.are_ignored(totals, &rows, &calls, aggregate)?,
            };
            if is_valid {
                return Ok(Some(filter));
            }
        }
        Ok(None)
    }

    /// Whether the dropped `rows` give each of the `totals` nothing, or a sum 0.
    fn are_ignored(
        &mut self,
        totals: &[Total],
        rows: &[DroppedRow],
        calls: &[RowFilter<Expr>],
        aggregate: &Aggregate,
    ) -> Result<bool> {
        let (mut sums, mut witnesses) = (Vec::new(), Vec::new());
        for (position, total) in totals.iter().enumerate() {
            let Some(given) =
                rows.iter().map(|row| row.contribution(total)).collect::<Option<Vec<_>>>()
            else {
                return Ok(false);
            };
            if given.iter().all(ScalarValue::is_null) {
                continue;
            }
            let is_zero = |value: &ScalarValue| {
                ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value)
            };
            let witness = match (&given[..], calls) {
                _ if given.iter().all(is_zero) => lit(true),
                ([unmatched, without_rows], [call])
                    if is_zero(unmatched) && without_rows.is_null() =>
                {
                    call.usable.clone()
                }
                _ => return Ok(false),
            };
            // Only then does a sum of NULL show that no group is left.
            if !total.is_sum
                || total.filter != lit(true)
                || calls.len() > 1
                || !is_never_null(&total.value, aggregate, &rows[0])?
            {
                return Ok(false);
            }
            sums.push(position);
            witnesses.push(witness);
        }
        if let Some(witness) = witnesses.first() {
            if witnesses.iter().any(|other| other != witness) {
                return Ok(false);
            }
            let rows = LogicalPlanBuilder::from(aggregate.input.clone()).filter(witness.clone())?;
            self.zeros = Some(DroppedZeros {
                sums,
                witness: rows.limit(0, Some(1))?.project([lit(true).alias("any")])?.build()?,
            });
        }
        Ok(true)
    }
}

impl DroppedZeros {
    fn restore(self, totals: LogicalPlan) -> Result<LogicalPlan> {
        let (schema, witness) = (totals.schema().clone(), scalar_subquery(Arc::new(self.witness)));
        let mut columns: Vec<_> = schema.iter().map(Expr::from).collect();
        for position in self.sums {
            let ((table, field), sum) =
                (schema.qualified_field(position), columns[position].clone());
            let zero = lit(ScalarValue::new_zero(field.data_type())?);
            let restored = when(sum.clone().is_null().and(witness.clone()), zero).otherwise(sum)?;
            columns[position] = restored.alias_qualified(table.cloned(), field.name());
        }
        Projection::try_new(columns, Arc::new(totals)).map(LogicalPlan::Projection)
    }
}

/// What is known about the rows of the inputs of `plan`, given what is known about its own.
fn discards_below(plan: &LogicalPlan, mut above: Vec<Discard>) -> Result<Vec<Discard>> {
    let through = |sources: Vec<Expr>| {
        let sources: HashMap<_, _> = plan.schema().columns().into_iter().zip(sources).collect();
        above.iter().map(|discard| discard.below(&sources)).collect::<Result<Vec<_>>>()
    };
    // A sum's witness knows nothing of the filters on the way.
    let is_test = |discard: &Discard| !matches!(discard, Discard::IfIgnored(_));
    let conjuncts =
        |condition| split_conjunction(condition).into_iter().cloned().map(Discard::UnlessTrue);
    Ok(match plan {
        LogicalPlan::Projection(projection) => through(
            projection.expr.iter().map(|expr| expr.clone().unalias_nested().data).collect(),
        )?,
        LogicalPlan::SubqueryAlias(alias) => {
            through(alias.input.schema().iter().map(Expr::from).collect())?
        }
        LogicalPlan::Filter(filter) => {
            above.into_iter().filter(is_test).chain(conjuncts(&filter.predicate)).collect()
        }
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
            above.retain(is_test);
            above.into_iter().chain(join.filter.iter().flat_map(conjuncts)).collect()
        }
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => above,
        LogicalPlan::Unnest(unnest)
            if unnest.options.null_handling != NullHandling::PreserveAndExpandEmpty =>
        {
            match &unnest.list_type_columns[..] {
                [(list, _)] => {
                    vec![Discard::IfEmpty(unnest.input.schema().qualified_field(*list).into())]
                }
                _ => Vec::new(),
            }
        }
        _ => Vec::new(),
    })
}

/// `None` unless every call is one of ours that can do without some rows.
fn row_filters(aggregate: &Aggregate, config: &ConfigOptions) -> Option<Vec<RowFilter<Expr>>> {
    let is_plain = |expr: &Expr| !matches!(expr, Expr::GroupingSet(_)) && !expr.is_volatile();
    let row_filter = |call: &Expr| match call.clone().unalias() {
        // A call that does not bind is reported elsewhere.
        Expr::AggregateFunction(call) => {
            RowFilter::of_logical(&call, aggregate.input.schema(), config).ok()?
        }
        _ => None,
    };
    let suits = (1..=MOST_CALLS).contains(&aggregate.aggr_expr.len())
        && aggregate.group_expr.iter().chain(&aggregate.aggr_expr).all(is_plain);
    suits.then(|| aggregate.aggr_expr.iter().map(row_filter).collect())?
}

/// A cheap condition that holds for every row that some call needs.
fn cheap_filter(calls: &[RowFilter<Expr>], schema: &DFSchema) -> Option<Expr> {
    let of_call = |call: &RowFilter<Expr>| {
        // That a row has a time rules out too few rows to be worth a test.
        let is_idle = |part: &Expr| {
            matches!(part, Expr::IsNotNull(_)) && split_conjunction(&call.usable).contains(&part)
        };
        let parts = split_conjunction(&call.needed).into_iter().filter(|part| !is_idle(part));
        conjunction(parts.filter_map(|part| cheap_part(part, schema)))
    };
    disjunction(calls.iter().map(of_call).collect::<Option<Vec<_>>>()?)
        .filter(Expr::any_column_refs)
}

/// The rows that a group without a needed row can have. The first has every call's `unmatched`.
fn dropped_rows(aggregate: &Aggregate, calls: &[RowFilter<Expr>]) -> Vec<DroppedRow> {
    let columns =
        aggregate.schema.columns().split_off(aggregate.schema.fields().len() - calls.len());
    let row = |choice: usize| {
        let answer = |(index, call): (usize, &RowFilter<Expr>)| {
            lit(if choice >> index & 1 == 0 { &call.unmatched } else { &call.without_rows }.clone())
        };
        let answers: HashMap<Column, _> =
            columns.iter().cloned().zip(calls.iter().enumerate().map(answer)).collect();
        DroppedRow { answers, schema: aggregate.schema.clone() }
    };
    (0..1 << calls.len()).map(row).collect()
}

/// Whether `value` is never NULL for a group with a needed row. The one call's answer is not, and
/// `retention` has the same elements for every group, as for the `unmatched` one.
fn is_never_null(value: &Expr, aggregate: &Aggregate, unmatched: &DroppedRow) -> Result<bool> {
    let Some(answer) = unmatched.answers.keys().next().cloned().map(Expr::from) else {
        return Ok(false);
    };
    let is_retention = matches!(aggregate.aggr_expr[0].clone().unalias(), Expr::AggregateFunction(call) if call.func.name() == "retention");
    let is_known = |expr: &Expr| match expr {
        Expr::ScalarFunction(call) if is_retention && call.name() == "array_element" => {
            call.args[0] == answer
                && !call.args[1].any_column_refs()
                && unmatched.value(expr).is_some_and(|element| !element.is_null())
        }
        other => *other == answer,
    };
    let replace = |expr: Expr| match is_known(&expr) {
        // Stands for any value but NULL.
        true => Ok(Transformed::new(
            cast(answer.clone().is_null(), expr.get_type(&aggregate.schema)?),
            true,
            TreeNodeRecursion::Jump,
        )),
        false => Ok(Transformed::no(expr)),
    };
    Ok(!value.clone().transform_down(replace)?.data.nullable(&aggregate.schema)?)
}
