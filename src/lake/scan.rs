//! The last touch to a scan: it gets its [lanes](super::lanes) and its reader, it trusts no bounds of
//! floats, and a damaged Parquet file fails its query where the decoder would panic.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::{DataSource, DataSourceExec, OpenArgs};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning};
use futures::{StreamExt, stream};

use super::damage::contain;
use super::download::allowance;
use super::lanes::{self, Lanes};
use super::parquet::skip_nothing_by_floats;
#[cfg(feature = "delta")]
use super::sorted::read_faster;
use super::source::ReaderSource;
use crate::exec::BucketedAggregateExec;

/// Runs after the other rules, which must see the scan as it is.
#[derive(Debug)]
pub struct FinishScans;

impl PhysicalOptimizerRule for FinishScans {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let visit = |plan: Arc<dyn ExecutionPlan>| match plan.is::<BucketedAggregateExec>() {
            true => plan.map_children(|input| Ok(finish(input, read_faster))),
            false => Ok(finish(plan, |_| {})),
        };
        plan.transform_down(visit).data()
    }

    fn name(&self) -> &str {
        "finish_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn finish(
    plan: Arc<dyn ExecutionPlan>,
    choose_reader: fn(&mut FileScanConfig),
) -> Transformed<Arc<dyn ExecutionPlan>> {
    // DataFusion's own tables bring no adapter, and are left alone.
    if let Some(scan) = plan.downcast_ref::<DataSourceExec>()
        && let Some(config) = scan.data_source().downcast_ref::<FileScanConfig>()
        && config.expr_adapter_factory.is_some()
    {
        let is_parquet = config.file_source.is::<ParquetSource>();
        let mut config = config.clone();
        skip_nothing_by_floats(&mut config);
        let is_ours = is_parquet || config.file_source.is::<ReaderSource>();
        let lanes = is_ours.then(|| Lanes::plan(&mut config)).flatten();
        if is_parquet || lanes.is_some() {
            choose_reader(&mut config);
            let finished = FinishedScan { files: Arc::new(config), lanes };
            return Transformed::yes(DataSourceExec::from_data_source(finished));
        }
    }
    Transformed::no(plan)
}

#[cfg(not(feature = "delta"))]
fn read_faster(_: &mut FileScanConfig) {}

#[derive(Debug)]
struct FinishedScan {
    files: Arc<dyn DataSource>,
    lanes: Option<Lanes>,
}

fn contained(batches: SendableRecordBatchStream) -> SendableRecordBatchStream {
    let (schema, mut batches) = (batches.schema(), Some(batches));
    let batches = stream::poll_fn(move |context| {
        let Some(sound) = &mut batches else { return Poll::Ready(None) };
        contain(|| sound.poll_next_unpin(context)).unwrap_or_else(|error| {
            batches = None;
            Poll::Ready(Some(Err(error)))
        })
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

impl DataSource for FinishedScan {
    fn open(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.files.open(partition, context).map(contained)
    }

    fn open_with_args(&self, args: OpenArgs) -> Result<SendableRecordBatchStream> {
        let open = || self.files.open_with_args(args.clone()).map(contained);
        // Without a shared queue, each lane would read all the files of its partition.
        let Some(room) = self.lanes.filter(|_| args.sibling_state.is_some()) else { return open() };
        let pool = args.context.memory_pool();
        let memory = MemoryConsumer::new("files read ahead").register(pool);
        let count = room.reserve(&memory, allowance(pool.as_ref()));
        Ok(lanes::merge(open()?, (0..count).map(|_| open()).collect::<Result<_>>()?, memory))
    }

    fn create_sibling_state(&self, config: &ConfigOptions) -> Option<Arc<dyn Any + Send + Sync>> {
        self.files.create_sibling_state(config)
    }

    fn fmt_as(&self, style: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.files.fmt_as(style, formatter)
    }

    fn output_partitioning(&self) -> Partitioning {
        self.files.output_partitioning()
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        self.files.eq_properties()
    }

    fn scheduling_type(&self) -> SchedulingType {
        self.files.scheduling_type()
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        self.files.partition_statistics(partition)
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn DataSource>> {
        // Each lane would count the rows for itself.
        Some(Arc::new(Self { files: self.files.with_fetch(limit)?, lanes: None }))
    }

    fn fetch(&self) -> Option<usize> {
        self.files.fetch()
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.files.metrics()
    }

    fn try_swapping_with_projection(
        &self,
        _: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.files.apply_expressions(visit)
    }
}
