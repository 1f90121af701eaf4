//! `WHERE to_date(ts) = day` as a range of `ts`, which a file's statistics can rule out.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, disjunction, split_binary};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::call::TimeScale;
use crate::exec::settings::BehaviorSettings;
use crate::kernel::calendar::{Clock, Days};

/// More ranges than these cost more than computing each row's day.
const MOST_RANGES: usize = 16;

/// The optimizer rule that turns a filter on the day of a time into one on the time itself, in any
/// zone. It must come before `push_down_filter`.
#[derive(Clone, Copy, Debug, Default)]
pub struct DayRanges;

impl OptimizerRule for DayRanges {
    fn name(&self) -> &str {
        "behavior_day_ranges"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
        if !BehaviorSettings::of(&config.options()).optimize {
            return Ok(Transformed::no(plan));
        }
        let schema = filter.input.schema().clone();
        let rewrite = |condition: Expr| {
            Ok(match as_range(&condition, &schema) {
                Some(range) => Transformed::new(range, true, TreeNodeRecursion::Jump),
                None => Transformed::no(condition),
            })
        };
        plan.map_expressions(|predicate| predicate.transform_down(rewrite))
    }
}

pub fn reads_epoch(function: &str) -> bool {
    matches!(
        function,
        "from_unixtime" | "to_timestamp_seconds" | "to_timestamp_millis" | "to_timestamp_micros"
    )
}

fn as_range(condition: &Expr, schema: &DFSchema) -> Option<Expr> {
    if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition
        && let Some(day) = day_of(right)
    {
        let days = match op {
            Operator::Eq => day..=day,
            Operator::Lt => i64::MIN..=day - 1,
            Operator::LtEq => i64::MIN..=day,
            Operator::Gt => day + 1..=i64::MAX,
            Operator::GtEq => day..=i64::MAX,
            _ => return None,
        };
        return within(left, &days, schema);
    }
    // Listed days that follow one another make one range.
    let (date, days) = listed_days(condition)?;
    let days = Vec::from_iter(days);
    let runs =
        Vec::from_iter(days.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..=run[run.len() - 1]));
    let ranges = runs.iter().map(|days| within(date, days, schema));
    disjunction(ranges.collect::<Option<Vec<_>>>().filter(|ranges| ranges.len() <= MOST_RANGES)?)
}

fn day_of(expr: &Expr) -> Option<i64> {
    if let ScalarValue::Date32(day) = expr.as_literal()? { day.map(i64::from) } else { None }
}

/// The date and the days of `date IN (...)` or `date = .. OR date = ..`.
fn listed_days(condition: &Expr) -> Option<(&Expr, BTreeSet<i64>)> {
    let (mut date, mut days) = (None, BTreeSet::new());
    for alternative in split_binary(condition, Operator::Or) {
        let (tested, listed) = match alternative {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                (left, std::slice::from_ref(right.as_ref()))
            }
            Expr::InList(list) if !list.negated => (&list.expr, &list.list[..]),
            _ => return None,
        };
        if *date.get_or_insert(tested.as_ref()) != tested.as_ref() {
            return None;
        }
        days.extend(listed.iter().map(day_of).collect::<Option<Vec<_>>>()?);
    }
    date.zip(Some(days))
}

/// The condition that `date`, if it is the day of a time, is one of the `days`.
fn within(date: &Expr, days: &RangeInclusive<i64>, schema: &DFSchema) -> Option<Expr> {
    let time = match date {
        Expr::Cast(Cast { expr, field }) if *field.data_type() == DataType::Date32 => expr.as_ref(),
        Expr::ScalarFunction(call) if call.name() == "to_date" && call.args.len() == 1 => {
            &call.args[0]
        }
        _ => return None,
    };
    let shown = time.get_type(schema).ok().filter(|_| !time.is_volatile())?;
    let DataType::Timestamp(_, zone) = &shown else { return None };
    let time = instant_of(time, schema);
    let time_type = time.get_type(schema).ok()?;
    let ticks_per_second = TimeScale::of(&time_type).ticks_per_unit();
    let mut calendar = Days::new(Clock {
        zone: zone.as_deref().unwrap_or("+00:00").parse::<Tz>().ok()?,
        ticks_per_second,
    });

    // An epoch number is compared as it is stored.
    let (column, column_type) = match time {
        Expr::ScalarFunction(call)
            if reads_epoch(call.name())
                && call.args[0].get_type(schema).ok()? == DataType::Int64 =>
        {
            (&call.args[0], DataType::Int64)
        }
        _ => (time, time_type),
    };
    let mut start =
        |day: i64| ScalarValue::from(calendar.start_of(day)?).cast_to(&column_type).ok().map(lit);
    let mut bounds = Vec::new();
    if *days.start() > i64::MIN {
        bounds.push(column.clone().gt_eq(start(*days.start())?));
    }
    if *days.end() < i64::MAX {
        bounds.push(column.clone().lt(start(*days.end() + 1)?));
    }
    conjunction(bounds)
}

/// `time` without the casts that only show the same instant in another zone or a finer unit.
pub fn instant_of<'a>(time: &'a Expr, schema: &DFSchema) -> &'a Expr {
    if let Expr::Cast(Cast { expr, field }) = time
        && let DataType::Timestamp(to, Some(_)) = field.data_type()
        && let Ok(DataType::Timestamp(from, Some(_))) = expr.get_type(schema)
        && from <= *to
    {
        return instant_of(expr, schema);
    }
    time
}
