//! The window over collected rows as a node of a plan.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, RecordOutput, Time,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::overflow::{self, Overflow, UserPieces};
use super::prepared::lists;
use super::steps::WindowSteps;
use crate::exec::util::{PlanRef, in_batches};
use crate::state::Budget;

/// Sorts each user's collected rows and runs a window on them, and perhaps the
/// GROUP BY above it. Its output has no order.
#[derive(Debug)]
pub struct BucketedWindowExec {
    input: PlanRef,
    pub steps: Arc<WindowSteps>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// Weak, so that a cancelled query leaves no file.
    overflow: Mutex<Weak<Overflow>>,
}

impl BucketedWindowExec {
    pub fn new(input: PlanRef, steps: Arc<WindowSteps>) -> Self {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(steps.schema()),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        ));
        let (metrics, overflow) = Default::default();
        Self { input, steps, properties, metrics, overflow }
    }

    fn overflow(&self) -> Arc<Overflow> {
        let mut shared = self.overflow.lock().unwrap_or_else(PoisonError::into_inner);
        let overflow = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&overflow);
        overflow
    }

    /// Keeps a little for the groups from the start, or a sort above would take all the memory.
    fn budget(&self, context: &TaskContext) -> Budget {
        let reservation = MemoryConsumer::new(self.name()).register(context.memory_pool());
        if let MemoryLimit::Finite(limit) = context.memory_pool().memory_limit()
            && self.steps.totals.is_some()
        {
            reservation.try_grow(limit / 16 / self.properties.partitioning.partition_count()).ok();
        }
        Budget::new("GROUP BY", Some(reservation))
    }
}

impl DisplayAs for BucketedWindowExec {
    fn fmt_as(&self, format: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => write!(formatter, "{}", self.steps.describe("\n")),
            _ => write!(formatter, "{}: {}", self.name(), self.steps.describe(", ")),
        }
    }
}

impl ExecutionPlan for BucketedWindowExec {
    fn name(&self) -> &str {
        "BucketedWindowExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&PlanRef> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<PlanRef>) -> Result<PlanRef> {
        Ok(Arc::new(Self::new(children[0].clone(), self.steps.clone())))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.steps.nodes.iter().try_fold(TreeNodeRecursion::Continue, |so_far, node| {
            so_far.visit_sibling(|| node.apply_expressions(visit))
        })
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (overflow, metrics) = (self.overflow(), BaselineMetrics::new(&self.metrics, partition));
        let finisher = Finisher {
            input: self.input.execute(partition, Arc::new(overflow.enter(&context)))?,
            steps: self.steps.clone(),
            budget: self.budget(&context),
            timer: metrics.elapsed_compute().clone(),
            external_sorts: MetricBuilder::new(&self.metrics).counter("external_sorts", partition),
            waiting: None,
            most_rows: 0,
            overflow,
            context,
        };
        let results = stream::try_unfold(Some(finisher), async |finisher| match finisher {
            Some(finisher) => finisher.next().await,
            None => Ok(None),
        });
        let batches = results.try_flatten().map_ok(move |batch| batch.record_output(&metrics));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }
}

type Results = BoxStream<'static, Result<RecordBatch>>;

/// One partition, which finishes about a batch of rows at a time, within the cache.
struct Finisher {
    input: SendableRecordBatchStream,
    steps: Arc<WindowSteps>,
    context: Arc<TaskContext>,
    overflow: Arc<Overflow>,
    budget: Budget,
    /// The rest of the latest batch of users.
    waiting: Option<RecordBatch>,
    /// Halved whenever the groups of so many rows do not fit.
    most_rows: usize,
    timer: Time,
    external_sorts: Count,
}

impl Finisher {
    /// Some results, and itself unless they are the last.
    async fn next(mut self) -> Result<Option<(Results, Option<Self>)>> {
        let batch_size = self.context.session_config().batch_size();
        loop {
            let Some(waiting) = self.waiting.take().filter(|users| users.num_rows() > 0) else {
                (self.waiting, self.most_rows) = (self.input.try_next().await?, batch_size);
                if self.waiting.is_some() {
                    continue;
                }
                let rest = self.overflow.leave().map(|users| self.sort_externally(users));
                return Ok(rest.transpose()?.map(|results| (results, None)));
            };
            let offsets = lists(&waiting).offsets();
            let fits = |end: &i64| (end - offsets[0]) as usize <= self.most_rows;
            let count = offsets[1..].partition_point(fits).max(1);
            let users = waiting.slice(0, count);
            let timing = self.timer.timer();
            let outcome = self.steps.evaluate(&users, &mut self.budget);
            timing.done();
            self.budget.hold(0)?;
            let results = match outcome {
                Err(DataFusionError::ResourcesExhausted(_)) if count > 1 => {
                    self.most_rows = (offsets[count] - offsets[0]) as usize / 2;
                    self.waiting = Some(waiting);
                    continue;
                }
                Err(DataFusionError::ResourcesExhausted(_)) => {
                    self.sort_externally(stream::iter([Ok(users)]).boxed())?
                }
                results => in_batches(results?, batch_size),
            };
            self.waiting = Some(waiting.slice(count, waiting.num_rows() - count));
            return Ok(Some((results, Some(self))));
        }
    }

    fn sort_externally(&self, users: UserPieces) -> Result<Results> {
        self.external_sorts.add(1);
        let batch_size = self.context.session_config().batch_size();
        let plan = self.steps.over(overflow::sorted(&self.steps.window, users, batch_size)?)?;
        Ok(plan.execute(0, self.context.clone())?.boxed())
    }
}
