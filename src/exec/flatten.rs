//! UNNEST of the lists that our functions give. Their elements lie side by side already, but
//! DataFusion's operator would copy each of them.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{NullHandling, Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};

use super::operator::BucketedAggregateExec;
use super::util::{PlanRef, with_child};

#[derive(Debug)]
pub struct FlattenExec {
    /// The `UnnestExec` that this stands for.
    pub stock: PlanRef,
    column: usize,
    keeps_nulls: bool,
    metrics: ExecutionPlanMetricsSet,
}

impl FlattenExec {
    /// The operator in place of `plan`, if that unnests one level of one list.
    pub fn of(plan: &PlanRef) -> Option<PlanRef> {
        let unnest = plan.downcast_ref::<UnnestExec>()?;
        let &[ListUnnest { index_in_input_schema: column, depth: 1 }] =
            unnest.list_column_indices()
        else {
            return None;
        };
        let keeps_nulls = match unnest.options().null_handling {
            NullHandling::Drop => false,
            NullHandling::Preserve => true,
            NullHandling::PreserveAndExpandEmpty => return None,
        };
        let is_list =
            matches!(unnest.input().schema().field(column).data_type(), DataType::List(_));
        let operator =
            Self { stock: plan.clone(), column, keeps_nulls, metrics: Default::default() };
        (is_list && unnest.struct_column_indices().is_empty()).then(|| Arc::new(operator) as _)
    }

    /// The same, but only for the results of our aggregation.
    pub fn of_results(plan: &PlanRef) -> Option<PlanRef> {
        let (operator, mut input) = (Self::of(plan)?, plan.children()[0]);
        while let Some(projection) = input.downcast_ref::<ProjectionExec>() {
            input = projection.input();
        }
        input.is::<BucketedAggregateExec>().then_some(operator)
    }
}

/// The rows for a `batch`, at `most` so many at a time.
fn flatten(
    batch: RecordBatch,
    (column, keeps_nulls): (usize, bool),
    schema: SchemaRef,
    most: usize,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let lists = batch.column(column).as_list::<i32>().clone();
    let (mut row, mut done) = (0, 0);
    std::iter::from_fn(move || {
        // The elements, as stretches or single NULLs, and the row of each if other columns need it.
        let (mut stretches, mut rows, mut count) = (Vec::new(), Vec::new(), 0);
        while row < lists.len() && count < most {
            let (start, length) = match lists.is_valid(row) {
                true => {
                    (Some(lists.value_offsets()[row] as usize), lists.value_length(row) as usize)
                }
                false => (None, usize::from(keeps_nulls)),
            };
            let taken = (length - done).min(most - count);
            count += taken;
            if batch.num_columns() > 1 {
                rows.resize(count, row as u32);
            }
            match (stretches.last_mut(), start.map(|start| start + done)) {
                _ if taken == 0 => {}
                (Some((Some(first), length)), Some(next)) if *first + *length == next => {
                    *length += taken
                }
                (_, next) => stretches.push((next, taken)),
            }
            (row, done) = if done + taken == length { (row + 1, 0) } else { (row, done + taken) };
        }
        let rows = UInt32Array::from(rows);
        let values = |(index, values): (usize, &ArrayRef)| match index == column {
            true => elements(lists.values(), &stretches),
            false => Ok(take(values, &rows, None)?),
        };
        (count > 0).then(|| {
            let columns = batch.columns().iter().enumerate().map(values).collect::<Result<_>>()?;
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        })
    })
}

/// Each stretch has its first place among `all`, or `None` for a NULL, and its length.
fn elements(all: &ArrayRef, stretches: &[(Option<usize>, usize)]) -> Result<ArrayRef> {
    if let &[(Some(first), count)] = stretches {
        return Ok(all.slice(first, count));
    }
    let places = |&(first, count): &(Option<usize>, usize)| {
        (0..count).map(move |later| first.map(|first| (first + later) as u32))
    };
    Ok(take(all, &UInt32Array::from_iter(stretches.iter().flat_map(places)), None)?)
}

impl DisplayAs for FlattenExec {
    fn fmt_as(&self, format: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => formatter.write_str(self.name()),
        }
    }
}

impl ExecutionPlan for FlattenExec {
    fn name(&self) -> &str {
        "FlattenExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock.properties()
    }

    fn children(&self) -> Vec<&PlanRef> {
        self.stock.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<PlanRef>) -> Result<PlanRef> {
        Self::of(&with_child(self.stock.clone(), children[0].clone())?)
            .ok_or_else(|| internal_datafusion_err!("the input of UNNEST has changed its type"))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (list, schema) = ((self.column, self.keeps_nulls), self.schema());
        let most = context.session_config().batch_size();
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = (self.children()[0].execute(partition, context)?)
            .map_ok(move |batch| stream::iter(flatten(batch, list, schema.clone(), most)))
            .try_flatten()
            .map_ok(move |batch| batch.record_output(&metrics));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
