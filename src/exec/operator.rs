//! The bucketed aggregate as a node of a plan.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{
    Boundedness, EmissionType, EvaluationType, SchedulingType,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, apply_expression_roots,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt, TryStreamExt, stream};

use super::drain::Queue;
use super::job::Job;
use super::recipe::{Expr, Recipe};
use super::run::Content;
use super::scatter::Scatter;
use super::spill::Lanes;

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

    fn scatter(&self, context: Arc<TaskContext>) -> Result<Scattering> {
        let (recipe, inputs) =
            (self.recipe.clone(), self.input.output_partitioning().partition_count());
        let job = Arc::new(Job::new(recipe, context, inputs, self.partitions(), &self.metrics));
        let lanes = Arc::new(Lanes::new(job.disk.clone()));
        let mut readers = Vec::new();
        for partition in 0..inputs {
            let (input, exprs, job) = (self.input.clone(), self.exprs.clone(), job.clone());
            let mut scatter = Scatter::new(job.clone(), lanes.clone(), 0)?;
            let timer = MetricBuilder::new(&self.metrics).elapsed_compute(partition);
            readers.push(async move {
                let mut batches = make_cooperative(input.execute(partition, job.context.clone())?);
                while let Some(batch) = batches.try_next().await? {
                    let _timing = timer.timer();
                    for rows in job.recipe.evaluate(&exprs, &batch)? {
                        scatter.push(Content::Rows, rows).await?;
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
            Queue::new(job, inputs, lanes).await.map(Arc::new)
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
            let budget = queue.budget();
            stream::try_unfold((queue, budget, timer), async |mut state| {
                let results = state.0.next(&mut state.1, &state.2).await?;
                Ok(results.map(|results| (results, state)))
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
