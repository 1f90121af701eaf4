//! The nodes of DataFusion's plan that the operator stands for.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::projection::ProjectionExec;

use super::prepared::PreparedWindow;
use super::totals::Totals;
use crate::exec::util::{PlanRef, with_child};
use crate::state::Budget;

/// A window; and perhaps projections, and a GROUP BY in one stage.
#[derive(Debug)]
pub struct WindowSteps {
    /// From the window up.
    pub nodes: Vec<PlanRef>,
    pub window: Arc<PreparedWindow>,
    pub totals: Option<Totals>,
}

impl WindowSteps {
    /// `None` unless the operator can stand for all nodes from `top` down to a window.
    pub fn new(top: &PlanRef) -> Result<Option<Self>> {
        let aggregate = top
            .downcast_ref::<AggregateExec>()
            .filter(|aggregate| *aggregate.mode() == AggregateMode::Single);
        let (mut nodes, mut projections) = (vec![top.clone()], Vec::new());
        let mut below = aggregate.map(AggregateExec::input);
        while let Some(node) = below {
            let projection = node.downcast_ref::<ProjectionExec>();
            nodes.insert(0, node.clone());
            projections.extend(projection);
            below = projection.map(ProjectionExec::input);
        }
        projections.reverse();
        let Some(window) = PreparedWindow::new(&nodes[0])?.map(Arc::new) else { return Ok(None) };
        let Some(aggregate) = aggregate else {
            return Ok(Some(Self { nodes, window, totals: None }));
        };
        let totals = Totals::new(aggregate, &projections, &window)?;
        Ok(totals.map(|totals| Self { nodes, window, totals: Some(totals) }))
    }

    pub fn schema(&self) -> SchemaRef {
        self.nodes[self.nodes.len() - 1].schema()
    }

    /// DataFusion's own plan over another `input`.
    pub fn over(&self, input: PlanRef) -> Result<PlanRef> {
        self.nodes.iter().try_fold(input, |input, node| with_child(node.clone(), input))
    }

    /// The results for a batch of keys and collected rows.
    pub fn evaluate(&self, users: &RecordBatch, budget: &mut Budget) -> Result<RecordBatch> {
        let windowed = self.window.evaluate(users)?;
        match &self.totals {
            Some(totals) => totals.evaluate(windowed, budget),
            None => Ok(windowed.rows),
        }
    }

    /// The window's calls and the aggregation's, for EXPLAIN.
    pub fn describe(&self, separator: &str) -> String {
        let calls = Vec::from_iter(self.window.calls.iter().map(|call| call.expr.name()));
        let mut parts = vec![format!("wdw=[{}]", calls.join(", "))];
        if let Some(aggregate) =
            self.nodes.last().and_then(|top| top.downcast_ref::<AggregateExec>())
        {
            let keys = aggregate.group_expr().expr().iter().map(|(_, name)| name.as_str());
            let calls = aggregate.aggr_expr().iter().map(|call| call.name());
            parts.push(format!("gby=[{}]", Vec::from_iter(keys).join(", ")));
            parts.push(format!("aggr=[{}]", Vec::from_iter(calls).join(", ")));
        }
        parts.join(separator)
    }
}
