//! As in Doris, `count(DISTINCT bitmap)` counts the ids in the bitmaps.
//!
//! No type tells a bitmap from other bytes, least of all in a file. So both counts are made, and a
//! group whose values are all bitmaps gets that of the ids.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::bool_and_or::bool_and_udaf;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Expr, LogicalPlan, Projection, Window, WindowFunctionDefinition, cast,
    when,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::prelude::ident;

use crate::calendar::type_of;
use crate::call::{Parameter, Role, Syntax};
use crate::functions::scalar::ScalarSpec;
use crate::kernel::bitmap::decode;

pub static IS_BITMAP: ScalarSpec = ScalarSpec {
    syntax: Syntax { name: "is_bitmap", forms: &[&[Parameter::new("bytes", Role::Bitmap)]] },
    returns: |_| DataType::Boolean,
    invoke: |call| {
        let values = call.column(0)?;
        Ok(Arc::new(BooleanArray::from_unary(values.as_binary::<i64>(), |bytes| {
            decode(bytes).is_ok()
        })))
    },
};

/// Runs after type coercion, and so gives its calls the types that they take.
#[derive(Debug)]
pub struct CountIdsInBitmaps;

impl AnalyzerRule for CountIdsInBitmaps {
    fn name(&self) -> &str {
        "behavior_count_ids_in_bitmaps"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

fn rewrite(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (input, calls) = match &plan {
        LogicalPlan::Aggregate(node) => (&node.input, &node.aggr_expr),
        LogicalPlan::Window(node) => (&node.input, &node.window_expr),
        _ => return Ok(Transformed::no(plan)),
    };
    let mut columns: Vec<_> = plan.schema().columns().into_iter().map(Expr::from).collect();
    let (first_call, mut helpers) = (columns.len() - calls.len(), Vec::new());
    for (column, call) in columns[first_call..].iter_mut().zip(calls) {
        let Some(bytes) = counted_bytes(call, input.schema()) else { continue };
        let name = call.schema_name().to_string();
        let (ids, all_bitmaps) = (format!("ids in {name}"), format!("only bitmaps in {name}"));
        // A plan may be analysed twice.
        if plan.schema().has_column_with_unqualified_name(&ids) {
            continue;
        }
        let bytes = cast(bytes.clone(), DataType::LargeBinary);
        let is_bitmap = IS_BITMAP.udf().call(vec![bytes.clone()]);
        let union_count =
            crate::all_aggregates().into_iter().find(|f| f.name() == "bitmap_union_count");
        let Some(union_count) = union_count else { continue };
        helpers.push(calling(call, union_count, when(is_bitmap.clone(), bytes).end()?).alias(&ids));
        helpers.push(calling(call, bool_and_udaf(), is_bitmap).alias(&all_bitmaps));
        *column = when(ident(all_bitmaps), ident(ids)).otherwise(column.clone())?.alias(name);
    }
    if helpers.is_empty() {
        return Ok(Transformed::no(plan));
    }
    let (input, calls) = (input.clone(), calls.iter().cloned().chain(helpers).collect());
    let wider = match plan {
        LogicalPlan::Aggregate(node) => {
            LogicalPlan::Aggregate(Aggregate::try_new(input, node.group_expr, calls)?)
        }
        _ => LogicalPlan::Window(Window::try_new(calls, input)?),
    };
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(wider))?)))
}

/// The argument of `count(DISTINCT bytes)`.
fn counted_bytes<'a>(call: &'a Expr, schema: &DFSchema) -> Option<&'a Expr> {
    let (name, distinct, arguments) = match call {
        Expr::Alias(alias) => return counted_bytes(&alias.expr, schema),
        Expr::AggregateFunction(call) => {
            (call.func.name(), call.params.distinct, &call.params.args)
        }
        Expr::WindowFunction(call) => (call.fun.name(), call.params.distinct, &call.params.args),
        _ => return None,
    };
    let [bytes] = &arguments[..] else { return None };
    let is_bytes = || {
        matches!(
            type_of(bytes, schema),
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView
        )
    };
    (name == "count" && distinct && is_bytes()).then_some(bytes)
}

/// A call of `function` with the FILTER and OVER clauses of `model`.
fn calling(model: &Expr, function: Arc<AggregateUDF>, argument: Expr) -> Expr {
    let mut call = model.clone().unalias();
    match &mut call {
        Expr::AggregateFunction(call) => {
            (call.func, call.params.args, call.params.distinct) = (function, vec![argument], false);
        }
        Expr::WindowFunction(call) => {
            call.fun = WindowFunctionDefinition::AggregateUDF(function);
            (call.params.args, call.params.distinct) = (vec![argument], false);
        }
        _ => {}
    }
    call
}
