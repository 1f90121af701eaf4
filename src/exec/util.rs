//! Small helpers for plans and arrays.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

pub type PlanRef = Arc<dyn ExecutionPlan>;

/// The position of `item`, which is added if it is new.
pub fn intern<T: PartialEq>(known: &mut Vec<T>, item: T) -> usize {
    known.iter().position(|other| *other == item).unwrap_or_else(|| {
        known.push(item);
        known.len() - 1
    })
}

/// `array` as the type that was stored or planned.
pub fn conform(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if array.data_type() == data_type {
        return Ok(array.clone());
    }
    Ok(cast_with_options(array, data_type, &CastOptions { safe: false, ..Default::default() })?)
}

/// `values` without the bytes of other rows, which views keep alive.
pub fn compact(values: &ArrayRef) -> ArrayRef {
    match (values.as_string_view_opt(), values.as_binary_view_opt()) {
        (Some(texts), _) if !texts.data_buffers().is_empty() => Arc::new(texts.gc()),
        (_, Some(bytes)) if !bytes.data_buffers().is_empty() => Arc::new(bytes.gc()),
        _ => values.clone(),
    }
}

/// Whether two arrays lie in the same memory, as the entries of one dictionary do from batch to batch.
pub fn is_same(a: &ArrayRef, b: &ArrayRef) -> bool {
    Arc::ptr_eq(a, b) || a.to_data().ptr_eq(&b.to_data())
}

/// A batch of one column or more, whatever their types.
pub fn batch_of(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
    Ok(RecordBatch::try_new(Arc::new(Schema::new(Vec::from_iter(fields))), columns)?)
}

/// Whether the node calls the likes of `random()`, which may be neither shared nor repeated.
pub fn is_volatile(node: &dyn ExecutionPlan) -> bool {
    let mut visit = |expr: &PhysicalExprRef| {
        Ok(if physical_expr::is_volatile(expr) {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    !matches!(node.apply_expressions(&mut visit), Ok(TreeNodeRecursion::Continue))
}

/// What the rows of `plan` come from, before any filters and projections.
pub fn source_of(mut plan: &PlanRef) -> &PlanRef {
    while plan.is::<ProjectionExec>() || plan.is::<FilterExec>() {
        plan = plan.children()[0];
    }
    plan
}

pub fn with_child(plan: PlanRef, child: PlanRef) -> Result<PlanRef> {
    plan.map_children(|_| Ok(Transformed::yes(child.clone()))).data()
}

/// DataFusion's own function, and not a host's of the same name. Its type exists only with a feature.
pub fn is_builtin(call: &ScalarFunctionExpr, type_name: &str) -> bool {
    format!("{:?}", call.fun().inner()).starts_with(type_name)
}

pub fn in_batches(
    results: RecordBatch,
    batch_size: usize,
) -> BoxStream<'static, Result<RecordBatch>> {
    let rows = results.num_rows();
    let batch = move |start| Ok(results.slice(start, batch_size.min(rows - start)));
    stream::iter((0..rows).step_by(batch_size).map(batch)).boxed()
}
