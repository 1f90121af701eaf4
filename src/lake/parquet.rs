//! Makes a damaged Parquet file fail its query, where the decoder would panic.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::source::{DataSource, DataSourceExec, OpenArgs};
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

/// Runs after the other rules, which must see the scan as it is.
#[derive(Debug)]
pub struct ContainDamage;

impl PhysicalOptimizerRule for ContainDamage {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wrap = |plan: Arc<dyn ExecutionPlan>| {
            // DataFusion's own tables bring no adapter, and are left alone.
            if let Some(scan) = plan.downcast_ref::<DataSourceExec>()
                && let Some((config, _)) = scan.downcast_to_file_source::<ParquetSource>()
                && config.expr_adapter_factory.is_some()
            {
                let contained = Contained(scan.data_source().clone());
                return Ok(Transformed::yes(DataSourceExec::from_data_source(contained) as _));
            }
            Ok(Transformed::no(plan))
        };
        plan.transform_up(wrap).data()
    }

    fn name(&self) -> &str {
        "contain_damage"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct Contained(Arc<dyn DataSource>);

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

impl DataSource for Contained {
    fn open(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.0.open(partition, context).map(contained)
    }

    fn open_with_args(&self, args: OpenArgs) -> Result<SendableRecordBatchStream> {
        self.0.open_with_args(args).map(contained)
    }

    fn create_sibling_state(&self, config: &ConfigOptions) -> Option<Arc<dyn Any + Send + Sync>> {
        self.0.create_sibling_state(config)
    }

    fn fmt_as(&self, style: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(style, formatter)
    }

    fn output_partitioning(&self) -> Partitioning {
        self.0.output_partitioning()
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        self.0.eq_properties()
    }

    fn scheduling_type(&self) -> SchedulingType {
        self.0.scheduling_type()
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        self.0.partition_statistics(partition)
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn DataSource>> {
        Some(Arc::new(Self(self.0.with_fetch(limit)?)))
    }

    fn fetch(&self) -> Option<usize> {
        self.0.fetch()
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.0.metrics()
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
        self.0.apply_expressions(visit)
    }
}
