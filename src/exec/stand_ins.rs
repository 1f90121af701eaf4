//! Operators that travel as the plan of DataFusion's that they stand for, over an empty input.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::empty::EmptyExec;

use super::flatten::FlattenExec;
use super::util::{PlanRef, with_child};
use super::window::{BucketedWindowExec, WindowSteps};

/// `None` unless `node` is such an operator.
pub fn stock_plan(node: &PlanRef) -> Result<Option<PlanRef>> {
    if let Some(window) = node.downcast_ref::<BucketedWindowExec>() {
        let input = EmptyExec::new(window.steps.window.input.clone());
        return window.steps.over(Arc::new(input)).map(Some);
    }
    let Some(flatten) = node.downcast_ref::<FlattenExec>() else { return Ok(None) };
    let input = EmptyExec::new(node.children()[0].schema());
    with_child(flatten.stock.clone(), Arc::new(input)).map(Some)
}

/// The inverse, over the operator's real `input`.
pub fn stand_in(stock: &PlanRef, input: PlanRef) -> Result<Option<PlanRef>> {
    if let Some(flatten) = FlattenExec::of(stock) {
        return with_child(flatten, input).map(Some);
    }
    let steps = WindowSteps::new(stock)?;
    Ok(steps.map(|steps| Arc::new(BucketedWindowExec::new(input, Arc::new(steps))) as _))
}
