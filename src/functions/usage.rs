//! Tells each call of an aggregate whether it has OVER, which DataFusion does not tell an accumulator.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{
    AggregateUDF, Expr, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};

use super::aggregate::Udaf;
use crate::state::WindowResults;
use crate::state::accumulator::Usage;

#[derive(Debug)]
pub struct NoteUsage;

impl FunctionRewrite for NoteUsage {
    fn name(&self) -> &str {
        "behavior_note_usage"
    }

    fn rewrite(
        &self,
        mut expr: Expr,
        _: &DFSchema,
        config: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let changed = match &mut expr {
            Expr::AggregateFunction(call) => note(&mut call.func, |_| Usage::Aggregate),
            Expr::WindowFunction(call) => {
                let call = &mut **call;
                match &mut call.fun {
                    WindowFunctionDefinition::AggregateUDF(function) => {
                        note(function, |udaf| over(udaf, &call.params, config))
                    }
                    WindowFunctionDefinition::WindowUDF(_) => false,
                }
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, changed))
    }
}

/// False if the function is not ours.
fn note(function: &mut Arc<AggregateUDF>, usage: impl FnOnce(&Udaf) -> Usage) -> bool {
    let Some(mut udaf) = Udaf::of(function).cloned() else { return false };
    udaf.usage = usage(&udaf);
    *function = Arc::new(udaf.into());
    true
}

fn over(udaf: &Udaf, window: &WindowFunctionParams, config: &ConfigOptions) -> Usage {
    let frame = &window.window_frame;
    let all_are_peers = frame.units == WindowFrameUnits::Range && window.order_by.is_empty();
    let is_at_edge = |bound: &WindowFrameBound| {
        bound.is_unbounded() || (all_are_peers && *bound == WindowFrameBound::CurrentRow)
    };
    let is_repeated = is_at_edge(&frame.start_bound) && is_at_edge(&frame.end_bound);
    // A frame that reaches the partition's end makes DataFusion compute all rows in one batch.
    let batch = (!frame.end_bound.is_unbounded()).then(|| config.execution.batch_size.into());
    let (name, limit) = (udaf.spec.syntax.name, udaf.allowance.bytes());
    Usage::Window(WindowResults::new(name, limit, is_repeated, batch))
}
