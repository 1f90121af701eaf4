//! The bucketed aggregate as a node of a plan.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{
    Boundedness, EmissionType, EvaluationType, SchedulingType,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, RecordOutput, Time,
};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, apply_expression_roots,
};
use futures::future::{BoxFuture, Shared};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use super::drain::Queue;
use super::execution::Execution;
use super::narrow::{InputExprs, NarrowRows, Narrower};
use super::prepared::PreparedAggregation;
use super::run::Content;
use super::scan::input_context;
use super::scatter::Scatter;
use super::sorted::{BucketTurns, Runs, aggregate_buckets};
use super::spill::BucketFiles;
use super::staging::RUN_ROWS;
use super::util::in_batches;

/// The first phase, which all output partitions wait for. It stops when the last of them is dropped.
type Scattering = Shared<BoxFuture<'static, Result<Arc<Queue>, Arc<DataFusionError>>>>;

type Results = BoxStream<'static, Result<RecordBatch>>;

/// A GROUP BY that first sorts rows into buckets by a hash of their key, and then aggregates one
/// bucket at a time, so that its hash table stays within the processor's cache. It spills to disk
/// when memory is short, and its output has no order. Over a table that is stored in buckets and
/// sorted by user it is in `mode=Streaming`, and holds only a few users at a time.
///
/// [`BehaviorAggregates`](super::BehaviorAggregates) plans it in place of both stages of an `AggregateExec`.
pub struct BucketedAggregateExec {
    input: Arc<dyn ExecutionPlan>,
    pub(super) exprs: InputExprs,
    pub(super) prepared: Arc<PreparedAggregation>,
    /// `None` unless the input is sorted.
    pub(super) runs: Option<Runs>,
    /// The partitions that have streamed to their end.
    ended: Arc<AtomicUsize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    scatterings: Handles<Scattering>,
    turns: Handles<BucketTurns>,
}

/// One for each partition that has not started; empty until the first one does.
type Handles<T> = Mutex<Vec<Option<T>>>;

fn claim<T>(
    handles: &Handles<T>,
    partition: usize,
    make_all: impl FnOnce() -> Result<Vec<T>>,
) -> Result<T> {
    let mut handles = handles.lock().unwrap_or_else(PoisonError::into_inner);
    if handles.is_empty() {
        handles.extend(make_all()?.into_iter().map(Some));
    }
    handles.get_mut(partition).and_then(Option::take).ok_or_else(|| {
        internal_datafusion_err!(
            "partition {partition} was executed before: reset the plan's state first"
        )
    })
}

impl BucketedAggregateExec {
    pub(super) fn new(
        input: Arc<dyn ExecutionPlan>,
        exprs: InputExprs,
        prepared: Arc<PreparedAggregation>,
        partitions: usize,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(prepared.results.clone()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        let properties = properties
            .with_evaluation_type(EvaluationType::Eager)
            .with_scheduling_type(SchedulingType::Cooperative);
        Self {
            input,
            exprs,
            prepared,
            runs: None,
            ended: Arc::default(),
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
            scatterings: Mutex::default(),
            turns: Mutex::default(),
        }
    }

    pub(super) fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    /// The operator over a scan of files that are sorted by its `key`, with at most so many
    /// `partitions`. `None` over any other input.
    pub(super) fn streaming(
        input: &Arc<dyn ExecutionPlan>,
        exprs: InputExprs,
        prepared: Arc<PreparedAggregation>,
        key: usize,
        partitions: usize,
    ) -> Option<Self> {
        let (input, runs) = Runs::open(input, key)?;
        let partitions = partitions.min(runs.buckets.len());
        Some(Self { runs: Some(runs), ..Self::new(input, exprs, prepared, partitions) })
    }

    fn stream(
        &self,
        runs: &Runs,
        partition: usize,
        context: Arc<TaskContext>,
        timer: Time,
    ) -> Result<Results> {
        let (prepared, partitions) = (self.prepared.clone(), self.partitions());
        let turns = claim(&self.turns, partition, || Ok(BucketTurns::new(partitions).collect()))?;
        let execution =
            Execution::new(prepared.clone(), context, partitions, partitions, &self.metrics);
        let (input, exprs, ended) = (self.input.clone(), self.exprs.clone(), self.ended.clone());
        let end = stream::poll_fn(move |_| {
            if ended.fetch_add(1, SeqCst) + 1 == partitions {
                prepared.steps.end();
            }
            Poll::Ready(None)
        });
        let results = aggregate_buckets(input, exprs, runs.clone(), turns, execution, timer);
        Ok(results.chain(end.fuse()).boxed())
    }

    fn drain(&self, partition: usize, context: Arc<TaskContext>, timer: Time) -> Result<Results> {
        let start = || Ok(vec![self.scatter(context)?; self.partitions()]);
        let scattering = claim(&self.scatterings, partition, start)?;
        let results = scattering.map_err(DataFusionError::Shared).map_ok(|queue| {
            let budget = queue.budget();
            stream::try_unfold((queue, budget, timer), async |mut state| {
                let results = state.0.next(&mut state.1, &state.2).await?;
                Ok(results.map(|results| (results, state)))
            })
        });
        Ok(results.try_flatten_stream().boxed())
    }

    fn scatter(&self, context: Arc<TaskContext>) -> Result<Scattering> {
        let (prepared, inputs) =
            (self.prepared.clone(), self.input.output_partitioning().partition_count());
        let execution =
            Arc::new(Execution::new(prepared, context, inputs, self.partitions(), &self.metrics));
        let bucket_files = Arc::new(BucketFiles::new(execution.disk.clone()));
        let (context, mut readers) =
            (input_context(&self.input, &execution, RUN_ROWS / 2), Vec::new());
        for partition in 0..inputs {
            let (input, context) = (self.input.clone(), context.clone());
            let mut narrower = Narrower::new(self.prepared.clone(), &self.exprs, input.schema())?;
            let mut scatter = Scatter::new(execution.clone(), bucket_files.clone(), 0)?;
            let timer = MetricBuilder::new(&self.metrics).elapsed_compute(partition);
            readers.push(async move {
                let mut batches = make_cooperative(input.execute(partition, context)?);
                while let Some(batch) = batches.try_next().await? {
                    let _timing = timer.timer();
                    let NarrowRows { batches, spare } = narrower.narrow(&batch)?;
                    for rows in batches {
                        scatter.push(Content::Rows, rows, spare.as_ref()).await?;
                    }
                }
                scatter.finish().await.map(|()| scatter)
            });
        }
        let scattering = async move {
            let (mut tasks, mut inputs) = (JoinSet::new(), Vec::new());
            readers.into_iter().for_each(|reader| drop(tasks.spawn(reader)));
            while let Some(input) = tasks.join_next().await {
                inputs.push(
                    input.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??,
                );
            }
            execution.prepared.steps.end();
            Queue::new(execution, inputs, bucket_files).await.map(Arc::new)
        };
        Ok(scattering.map_err(Arc::new).boxed().shared())
    }
}

impl fmt::Debug for BucketedAggregateExec {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct(self.name())
            .field("prepared", &self.prepared)
            .field("input", &self.input)
            .finish_non_exhaustive()
    }
}

impl DisplayAs for BucketedAggregateExec {
    fn fmt_as(&self, format: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let filter = self.exprs.filter.iter().map(|filter| format!("filter={filter}"));
        let mode = self.runs.iter().map(|runs| {
            format!("mode=Streaming, buckets={}, runs={}", runs.buckets.len(), runs.count())
        });
        let parts = Vec::from_iter(mode.chain([self.prepared.description.clone()]).chain(filter));
        match format {
            DisplayFormatType::TreeRender => {
                write!(formatter, "{}", parts.join("\n").replacen("], aggr", "]\naggr", 1))
            }
            _ => write!(formatter, "{}: {}", self.name(), parts.join(", ")),
        }
    }
}

impl ExecutionPlan for BucketedAggregateExec {
    fn name(&self) -> &str {
        "BucketedAggregateExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![self.runs.is_none()]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (exprs, prepared) = (self.exprs.clone(), self.prepared.clone());
        let (input, partitions) = (&children[0], self.partitions());
        let runs = self.runs.clone();
        let operator = match &runs {
            // A cluster's scheduler leaves each task only its own buckets.
            Some(runs) if runs.count() != input.output_partitioning().partition_count() => {
                Self::streaming(input, exprs, prepared, runs.key, partitions).ok_or_else(|| {
                    internal_datafusion_err!("the sorted files of a GROUP BY have been regrouped")
                })?
            }
            _ => Self { runs, ..Self::new(input.clone(), exprs, prepared, partitions) },
        };
        Ok(Arc::new(operator))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.exprs.iter(), visit)
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None)]
    }

    /// At most a group for each row, as DataFusion takes it for its own aggregate.
    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let shares = args.partition().map_or(1, |_| self.partitions());
        let rows = match self.prepared.keys {
            0 => Precision::Inexact(1),
            _ => inputs[0].num_rows.to_inexact().map(|rows| rows.div_ceil(shares)),
        };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batch_size = context.session_config().batch_size();
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let timer = metrics.elapsed_compute().clone();
        let results = match &self.runs {
            Some(runs) => self.stream(runs, partition, context, timer)?,
            None => self.drain(partition, context, timer)?,
        };
        let batches = results.map_ok(move |results| in_batches(results, batch_size)).try_flatten();
        let batches = batches.map_ok(move |batch| batch.record_output(&metrics));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }
}
