//! Finds the steps of a funnel that no row meets, which is nearly always a typo.
#![cfg_attr(not(feature = "lake"), allow(dead_code))]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::ExecutionPlan;

use super::BucketedAggregateExec;
use super::prepared::{CallInputs, PreparedCall};
use crate::functions::aggregate::AggregateSpec;

const FUNNELS: [&str; 5] =
    ["window_funnel", "funnel", "sequence_match", "sequence_count", "sequence_match_events"];

#[derive(Debug)]
pub struct StepWatch {
    steps: Vec<WatchedStep>,
    has_ended: AtomicBool,
}

#[derive(Debug)]
struct WatchedStep {
    /// The column of its mask, and its place in that.
    bit: (usize, usize),
    notice: String,
    is_met: AtomicBool,
}

impl StepWatch {
    pub fn new(
        calls: &[Arc<AggregateFunctionExpr>],
        prepared: &[PreparedCall],
        input: &Schema,
    ) -> Result<Self> {
        let mut steps = Vec::new();
        for (call, prepared) in calls.iter().zip(prepared) {
            let name = call.fun().name();
            let (Some(spec), CallInputs::Behavior { masks, .. }) =
                (AggregateSpec::of(call.fun()), &prepared.inputs)
            else {
                continue;
            };
            let Some(&mask) = masks.first().filter(|_| FUNNELS.contains(&name)) else { continue };
            let exprs = call.expressions();
            let types =
                exprs.iter().map(|expr| expr.data_type(input)).collect::<Result<Vec<_>>>()?;
            let conditions = spec.bind_physical(&exprs, &types, false)?.0.layout().conditions;
            steps.extend(conditions.into_iter().enumerate().map(|(step, argument)| {
                let condition = as_sql(&exprs[argument]);
                // The planner may have moved a part of it into a column of its own.
                let shown = condition.filter(|text| !text.contains("__"));
                let shown = shown.map_or_else(String::new, |condition| format!(": {condition}"));
                let notice = format!("no row meets step {} of {name}{shown}", step + 1);
                WatchedStep { bit: (mask, step), notice, is_met: false.into() }
            }));
        }
        Ok(Self { steps, has_ended: false.into() })
    }

    /// Takes a batch of the masks in a `column`, in `parts` of eight conditions.
    pub fn note(&self, column: usize, parts: &[Vec<u8>]) {
        for step in
            self.steps.iter().filter(|step| step.bit.0 == column && !step.is_met.load(Relaxed))
        {
            let met = parts[step.bit.1 / 8].iter().fold(0, |met, mask| met | mask);
            step.is_met.fetch_or(met >> (step.bit.1 % 8) & 1 != 0, Relaxed);
        }
    }

    /// All rows have been seen.
    pub fn end(&self) {
        self.has_ended.store(true, Relaxed);
    }
}

/// With quotes around text, which DataFusion leaves out: the typo may be a blank.
fn as_sql(condition: &Arc<dyn PhysicalExpr>) -> Option<String> {
    let quoted = condition.clone().transform_up(|expr| {
        Ok(
            match expr.downcast_ref::<Literal>().and_then(|literal| literal.value().try_as_str()?) {
                Some(text) => Transformed::yes(Arc::new(Column::new(&format!("'{text}'"), 0)) as _),
                None => Transformed::no(expr),
            },
        )
    });
    Some(fmt_sql(quoted.ok()?.data.as_ref()).to_string())
}

/// A notice for each such step in a `plan` that has run.
pub fn unmatched_steps(plan: &dyn ExecutionPlan) -> Vec<String> {
    let watch =
        plan.downcast_ref::<BucketedAggregateExec>().map(|operator| &operator.prepared.steps);
    let steps = watch
        .into_iter()
        .filter(|watch| watch.has_ended.load(Relaxed))
        .flat_map(|watch| &watch.steps);
    let own = steps.filter(|step| !step.is_met.load(Relaxed)).map(|step| step.notice.clone());
    own.chain(plan.children().into_iter().flat_map(|child| unmatched_steps(child.as_ref())))
        .collect()
}
