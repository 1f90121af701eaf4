//! The faster reader as a source of DataFusion's file scan.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::physical_plan::{
    FileGroup, FileOpener, FileScanConfig, FileSource, ParquetSource,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use object_store::ObjectStore;

use super::opener::{SharedScan, SortedOpener};
use crate::exec::{Encoded, SortedFile};

/// Gives the `scan` the faster reader, if it wants whole columns of whole row groups of sorted files.
pub fn read_faster(scan: &mut FileScanConfig) {
    if let Some(stock) = scan.file_source.downcast_ref::<ParquetSource>()
        && !stock.table_parquet_options().global.pushdown_filters
        && scan.limit.is_none()
        && reads_stored_columns(stock)
        && is_sorted_and_tests_no_user(scan)
    {
        scan.file_source =
            Arc::new(SortedSource { shared: SharedScan::new(stock.clone()), batch_rows: 1 });
    }
}

fn reads_stored_columns(source: &ParquetSource) -> bool {
    let stored = source.table_schema().file_schema().fields().len();
    let is_stored = |output: &ProjectionExpr| {
        let expr = output.expr.downcast_ref::<Encoded>().map_or(&output.expr, |of| &of.text);
        expr.is::<Column>()
    };
    stored == source.table_schema().table_schema().fields().len()
        && source.projection().is_some_and(|outputs| outputs.iter().all(is_stored))
}

/// For a condition on the user, DataFusion's reader skips pages.
fn is_sorted_and_tests_no_user(scan: &FileScanConfig) -> bool {
    let tested = scan.file_source.filter().as_ref().map(collect_columns).unwrap_or_default();
    scan.file_groups.iter().flat_map(FileGroup::iter).all(|file| {
        let sorted = file.extension::<SortedFile>();
        sorted.is_some_and(|sorted| tested.iter().all(|test| test.name() != sorted.columns.sort))
    })
}

/// Is planned and shown as DataFusion's source, but opens the files itself.
struct SortedSource {
    shared: Arc<SharedScan>,
    /// The scan sets this before it opens a file.
    batch_rows: usize,
}

impl FileSource for SortedSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        scan: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        Ok(Arc::new(SortedOpener::new(
            self.shared.clone(),
            scan,
            &store,
            partition,
            self.batch_rows,
        )?))
    }

    fn with_batch_size(&self, batch_rows: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { shared: self.shared.clone(), batch_rows })
    }

    fn table_schema(&self) -> &TableSchema {
        self.shared.source.table_schema()
    }

    fn filter(&self) -> Option<PhysicalExprRef> {
        self.shared.source.filter()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.shared.source.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.shared.source.metrics()
    }

    fn file_type(&self) -> &str {
        self.shared.source.file_type()
    }

    fn fmt_extra(&self, style: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        match style {
            DisplayFormatType::TreeRender => writeln!(formatter, "reader=sorted"),
            _ => write!(formatter, ", reader=sorted"),
        }?;
        self.shared.source.fmt_extra(style, formatter)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.shared.source.apply_expressions(visit)
    }
}
