//! The bucketed aggregate as a node of a plan.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{
    Boundedness, EmissionType, EvaluationType, SchedulingType,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, Gauge, MetricBuilder, MetricsSet,
    RecordOutput, SpillMetrics,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, apply_expression_roots,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt, TryStreamExt, stream};

use super::Settings;
use super::drain::Queue;
use super::recipe::{Expr, Recipe};
use super::run::Content;
use super::scatter::Scatter;
use super::spill::{Disk, Lanes};

/// The first phase, which all output partitions wait for. It stops when the last of them is dropped.
type Scattering = Shared<BoxFuture<'static, Result<Arc<Queue>, Arc<DataFusionError>>>>;

pub struct BucketedAggregateExec {
    input: Arc<dyn ExecutionPlan>,
    exprs: Vec<Expr>,
    recipe: Arc<Recipe>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// A handle for each partition that has not started; empty until the first one does.
    handles: Mutex<Vec<Option<Scattering>>>,
}

/// What both phases of one execution share.
pub struct Job {
    pub recipe: Arc<Recipe>,
    pub context: Arc<TaskContext>,
    pub disk: Disk,
    pub partitions: usize,
    /// A guess, for rows that are not in a run yet.
    pub row_bytes: usize,
    /// What one input partition may hold, however much the pool would grant.
    pub most_buffered: usize,
    /// The share of the memory for each table of the second phase.
    pub most_for_table: usize,
    pub scattered_rows: Count,
    pub peak_memory: Gauge,
}

impl Job {
    pub fn can_spill(&self) -> bool {
        self.context.runtime_env().disk_manager.tmp_files_enabled()
    }

    /// A table cannot spill, so it may have all that the pool has left.
    pub fn reserve_for_tables(&self) -> MemoryReservation {
        MemoryConsumer::new("BucketedAggregateExec groups").register(self.context.memory_pool())
    }

    /// A guess at the memory for aggregating so many rows of so many bytes.
    pub fn table_bytes(&self, rows: usize, bytes: usize) -> usize {
        2 * bytes + rows * (8 + 24 * self.recipe.calls.len())
    }
}

impl BucketedAggregateExec {
    pub fn new(
        input: Arc<dyn ExecutionPlan>,
        exprs: Vec<Expr>,
        recipe: Arc<Recipe>,
        partitions: usize,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(recipe.results.clone()),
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
            recipe,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
            handles: Mutex::default(),
        }
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    fn job(&self, context: Arc<TaskContext>) -> Job {
        let (recipe, partitions) = (self.recipe.clone(), self.partitions());
        let spill_above =
            Settings::of(context.session_config().options()).spill_above_mb.saturating_mul(1 << 20);
        let memory = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes,
            MemoryLimit::Infinite | MemoryLimit::Unknown => spill_above,
        };
        let can_spill = context.runtime_env().disk_manager.tmp_files_enabled();
        Job {
            disk: Disk::new(&recipe, &context, &SpillMetrics::new(&self.metrics, 0)),
            row_bytes: recipe
                .rows
                .fields()
                .iter()
                .map(|field| field.data_type().primitive_width().unwrap_or(48))
                .sum(),
            most_buffered: if can_spill {
                memory / self.input.output_partitioning().partition_count().max(1)
            } else {
                usize::MAX
            },
            most_for_table: (memory / 4 * 3 / partitions).max(64 << 10),
            scattered_rows: MetricBuilder::new(&self.metrics).global_counter("scattered_rows"),
            peak_memory: MetricBuilder::new(&self.metrics).global_gauge("peak_partition_memory"),
            recipe,
            context,
            partitions,
        }
    }

    fn scatter(&self, context: Arc<TaskContext>) -> Result<Scattering> {
        let job = Arc::new(self.job(context));
        let lanes = Arc::new(Lanes::new(job.disk.clone()));
        let mut readers = Vec::new();
        for partition in 0..self.input.output_partitioning().partition_count() {
            let (input, exprs, job) = (self.input.clone(), self.exprs.clone(), job.clone());
            let mut scatter = Scatter::new(job.clone(), lanes.clone(), 0)?;
            let timer = MetricBuilder::new(&self.metrics).elapsed_compute(partition);
            readers.push(async move {
                let mut batches = make_cooperative(input.execute(partition, job.context.clone())?);
                while let Some(batch) = batches.try_next().await? {
                    let _timing = timer.timer();
                    scatter.push(Content::Rows, job.recipe.evaluate(&exprs, &batch)?)?;
                }
                scatter.finish().map(|()| scatter)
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
            Queue::new(job, inputs, &lanes).map(Arc::new)
        };
        Ok(scattering.map_err(Arc::new).boxed().shared())
    }
}

impl fmt::Debug for BucketedAggregateExec {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct(self.name())
            .field("recipe", &self.recipe)
            .field("input", &self.input)
            .finish_non_exhaustive()
    }
}

impl DisplayAs for BucketedAggregateExec {
    fn fmt_as(&self, format: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => {
                write!(formatter, "{}", self.recipe.description.replacen("], aggr", "]\naggr", 1))
            }
            _ => write!(formatter, "{}: {}", self.name(), self.recipe.description),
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

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(
            children[0].clone(),
            self.exprs.clone(),
            self.recipe.clone(),
            self.partitions(),
        )))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.exprs, visit)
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
        let mut handles = self.handles.lock().unwrap_or_else(PoisonError::into_inner);
        if handles.is_empty() {
            *handles = vec![Some(self.scatter(context)?); self.partitions()];
        }
        let scattering = handles.get_mut(partition).and_then(Option::take).ok_or_else(|| {
            internal_datafusion_err!(
                "partition {partition} was executed before: reset the plan's state first"
            )
        })?;
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let timer = metrics.elapsed_compute().clone();
        let results = scattering.map_err(DataFusionError::Shared).map_ok(|queue| {
            let reservation = queue.reserve();
            stream::try_unfold((queue, reservation, timer), async |state| {
                Ok(state.0.next(&state.1, &state.2).await?.map(|results| (results, state)))
            })
        });
        let in_batches = move |results: RecordBatch| {
            let (rows, starts) = (results.num_rows(), (0..results.num_rows()).step_by(batch_size));
            stream::iter(starts.map(move |start| {
                Result::<_>::Ok(results.slice(start, batch_size.min(rows - start)))
            }))
        };
        let batches = results.try_flatten_stream().map_ok(in_batches).try_flatten();
        let batches = batches.map_ok(move |batch| batch.record_output(&metrics));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }
}
