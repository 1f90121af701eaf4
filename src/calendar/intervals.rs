//! Comparisons of intervals. Arrow compares their months, then their days, then the rest, so a
//! difference of 1,440 hours is less than 1 day. Here whole days move out of the rest first.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Operator, SortExpr, Subquery,
    lit,
};

use super::walk::type_of;
use crate::call::{Parameter, Syntax, TimeScale};
use crate::functions::scalar::{ScalarCall, ScalarSpec};

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const NANOS_PER_DAY: i128 = 86_400_000_000_000;
const MONTHS_VARY: &str = "a length of time cannot be compared with months or years, whose length varies: use days, \
     or add the interval to the earlier time, as in b <= a + INTERVAL '1 month'";

/// What the intervals of one comparison may have. Months do not compare with days.
const ANYTHING: &str = "anything";
const ONLY_MONTHS: &str = "only months";
const NO_MONTHS: &str = "no months";

pub static JUSTIFY_INTERVAL: ScalarSpec = ScalarSpec {
    syntax: Syntax {
        name: "justify_interval",
        forms: &[&[Parameter::constant("interval"), Parameter::constant("parts")]],
    },
    returns: |_| INTERVAL,
    invoke: justify,
};

pub fn compares(op: Operator) -> bool {
    orders(op)
        || matches!(
            op,
            Operator::Eq | Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom
        )
}

fn orders(op: Operator) -> bool {
    matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
}

pub fn justify_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (mut operands, subquery, is_ordering): (Vec<&mut Expr>, _, _) = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if compares(*op) => {
            (vec![left, right], None, orders(*op))
        }
        Expr::Between(range) => {
            (vec![&mut range.expr, &mut range.low, &mut range.high], None, true)
        }
        Expr::InList(list) => {
            ([list.expr.as_mut()].into_iter().chain(&mut list.list).collect(), None, false)
        }
        Expr::Case(case) if case.expr.is_some() => {
            let whens = case.when_then_expr.iter_mut().map(|(when, _)| when);
            (case.expr.iter_mut().chain(whens).map(Box::as_mut).collect(), None, false)
        }
        Expr::InSubquery(test) => (vec![&mut test.expr], Some(&mut test.subquery), false),
        Expr::SetComparison(test) => {
            (vec![&mut test.expr], Some(&mut test.subquery), orders(test.op))
        }
        Expr::ScalarFunction(call) if matches!(call.name(), "greatest" | "least" | "nullif") => {
            let is_ordering = call.name() != "nullif";
            (call.args.iter_mut().collect(), None, is_ordering)
        }
        Expr::AggregateFunction(call) => {
            let changed = justify_keys(
                call.func.name(),
                &mut call.params.args,
                &mut call.params.order_by,
                schema,
            );
            return Ok(Transformed::new_transformed(expr, changed));
        }
        Expr::WindowFunction(call) => {
            let changed = justify_keys(
                call.fun.name(),
                &mut call.params.args,
                &mut call.params.order_by,
                schema,
            );
            return Ok(Transformed::new_transformed(expr, changed));
        }
        _ => return Ok(Transformed::no(expr)),
    };
    if operands.last().is_none_or(|last| type_of(last, schema) != INTERVAL) {
        return Ok(Transformed::no(expr));
    }
    // Coercion has cast each difference of times to an interval, which can overflow.
    let mut has_difference = false;
    for operand in &mut operands {
        if let Expr::Cast(to) = operand
            && matches!(type_of(&to.expr, schema), DataType::Duration(_))
        {
            **operand = std::mem::take(to.expr.as_mut());
            has_difference = true;
        }
    }
    let written: Vec<_> = operands.iter().map(|operand| written_interval(operand)).collect();
    let with_months =
        Vec::from_iter(written.iter().flatten().filter(|interval| interval.months != 0));
    let is_only_months =
        |interval: &IntervalMonthDayNano| (interval.days, interval.nanoseconds) == (0, 0);
    let parts = match () {
        _ if !has_difference && !is_ordering => ANYTHING,
        _ if with_months.is_empty() => NO_MONTHS,
        _ if !has_difference && written.iter().flatten().all(is_only_months) => ONLY_MONTHS,
        _ => return plan_err!("{MONTHS_VARY}"),
    };
    for operand in operands {
        *operand = justified(std::mem::take(operand), parts);
    }
    if let Some(Subquery { subquery: plan, .. }) = subquery {
        let columns = plan.schema().columns().into_iter().map(|c| justified(c.into(), parts));
        *plan = Arc::new(LogicalPlanBuilder::from(plan.clone()).project(columns)?.build()?);
    }
    Ok(Transformed::yes(expr))
}

pub fn justify_order(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Sort(mut sort) = plan else { return Ok(Transformed::no(plan)) };
    let changed = justify_keys("", &mut [], &mut sort.expr, sort.input.schema());
    Ok(Transformed::new_transformed(LogicalPlan::Sort(sort), changed))
}

/// Justifies what a call of `function` sorts by. True if that is an interval.
fn justify_keys(
    function: &str,
    arguments: &mut [Expr],
    order: &mut [SortExpr],
    schema: &DFSchema,
) -> bool {
    let arguments = arguments.iter_mut().filter(|_| matches!(function, "min" | "max"));
    let keys = arguments.chain(order.iter_mut().map(|key| &mut key.expr));
    let mut changed = false;
    for key in keys.filter(|key| type_of(key, schema) == INTERVAL) {
        (*key, changed) = (justified(std::mem::take(key), ANYTHING), true);
    }
    changed
}

fn written_interval(expr: &Expr) -> Option<IntervalMonthDayNano> {
    match expr.as_literal()? {
        ScalarValue::IntervalMonthDayNano(interval) => *interval,
        _ => None,
    }
}

fn justified(interval: Expr, parts: &str) -> Expr {
    JUSTIFY_INTERVAL.udf().call(vec![interval, lit(parts)])
}

fn justify(call: &ScalarCall) -> Result<ArrayRef> {
    let parts = match call.argument(1) {
        ColumnarValue::Scalar(parts) => parts.try_as_str().flatten(),
        ColumnarValue::Array(_) => None,
    };
    // Both parts get the sign of the whole, so that comparing them in turn is right.
    let split = |months: i32, nanos: i128| match i32::try_from(nanos / NANOS_PER_DAY) {
        Ok(_)
            if (months != 0 && parts == Some(NO_MONTHS))
                || (nanos != 0 && parts == Some(ONLY_MONTHS)) =>
        {
            Err(exec_datafusion_err!("{MONTHS_VARY}"))
        }
        Ok(days) => Ok(IntervalMonthDayNano::new(months, days, (nanos % NANOS_PER_DAY) as i64)),
        Err(_) => Err(call.fail("an interval has more than 2^31 days")),
    };
    let values = call.column(0)?;
    let intervals: IntervalMonthDayNanoArray = match values.data_type() {
        DataType::Duration(unit) => {
            let ticks_per_second =
                TimeScale::of(&DataType::Timestamp(*unit, None)).ticks_per_unit();
            let nanos_per_tick = 1_000_000_000 / i128::from(ticks_per_second);
            let ticks = cast(&values, &DataType::Int64)?;
            ticks
                .as_primitive::<Int64Type>()
                .try_unary(|ticks| split(0, i128::from(ticks) * nanos_per_tick))?
        }
        _ => cast(&values, &INTERVAL)?.as_primitive::<IntervalMonthDayNanoType>().try_unary(
            |interval| {
                let nanos =
                    i128::from(interval.days) * NANOS_PER_DAY + i128::from(interval.nanoseconds);
                split(interval.months, nanos)
            },
        )?,
    };
    Ok(Arc::new(intervals))
}
