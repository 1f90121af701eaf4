//! Tunes the scan below an aggregation, and the filters and projections that lead down to it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::{ConfigOptions, ExecutionOptions};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::day::speed_up_casts;
use super::execution::Execution;
use super::util::{PlanRef, with_child};

/// A range of a file that is smaller than this is not worth opening on its own.
const LEAST_RANGE_BYTES: u64 = 4 << 20;

/// The context in which to run the operator's `input`, with batches of so many `rows`: the reader and
/// our conditions have a fixed cost for each. No pool counts a scan's batches, so they grow only where
/// there is no memory limit.
pub fn input_context(input: &PlanRef, execution: &Execution, rows: usize) -> Arc<TaskContext> {
    let context = &execution.context;
    let config = context.session_config();
    let is_default =
        config.options().execution.batch_size == ExecutionOptions::default().batch_size;
    if !input.is::<DataSourceExec>() || execution.limit.is_some() || !is_default {
        return context.clone();
    }
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        config.clone().with_batch_size(rows),
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        context.runtime_env(),
    ))
}

fn parquet_scan(plan: &PlanRef) -> Option<&FileScanConfig> {
    let scan =
        plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref::<FileScanConfig>();
    scan.filter(|scan| scan.file_source.file_type() == "parquet")
}

pub fn tune_input(plan: &PlanRef, config: &ConfigOptions) -> Result<PlanRef> {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let input = tune_input(projection.input(), config)?;
        let tune = |output: &ProjectionExpr| {
            Ok((speed_up_casts(&output.expr, &input.schema())?, output.alias.clone()))
        };
        let outputs = projection.expr().iter().map(tune).collect::<Result<Vec<_>>>()?;
        return Ok(Arc::new(ProjectionExec::try_new(outputs, input)?));
    }
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        return with_child(plan.clone(), tune_input(filter.input(), config)?);
    }
    let Some(mut scan) = parquet_scan(plan).cloned() else { return Ok(plan.clone()) };
    #[cfg(feature = "parquet")]
    super::tiny_files::skip_pruning(&mut scan);
    if can_steal_ranges(&scan, config) {
        let ranges =
            |group: &FileGroup| group.iter().flat_map(|file| ranges(file, config)).collect();
        scan.file_groups = scan.file_groups.iter().map(ranges).collect();
    }
    Ok(DataSourceExec::from_data_source(scan))
}

fn can_steal_ranges(scan: &FileScanConfig, config: &ConfigOptions) -> bool {
    config.optimizer.repartition_file_scans
        && config.execution.enable_file_stream_work_stealing
        && config.execution.target_partitions > 1
        && !scan.preserve_order
        && scan.output_ordering.is_empty()
        && scan.output_partitioning.is_none()
        && scan.limit.is_none()
}

/// Partitions take whole ranges from a shared queue. With one range for each file, the few row
/// groups of a narrow date range would all fall to one core.
fn ranges(file: &PartitionedFile, config: &ConfigOptions) -> impl Iterator<Item = PartitionedFile> {
    let (start, end) = file.range();
    let count =
        ((end - start) / LEAST_RANGE_BYTES).clamp(1, 4 * config.execution.target_partitions as u64);
    let bound = move |index| (start + (end - start) * index / count) as i64;
    (0..count).map(move |index| file.clone().with_range(bound(index), bound(index + 1)))
}
