//! This crate's own readers as sources of DataFusion's file scan.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileOpenFuture, FileOpener, FileScanConfig, FileSource,
};
use datafusion::datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapterFactory,
};
use datafusion::physical_plan::apply_expression_roots;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::StreamExt;
use object_store::ObjectStore;

/// What a scan wants of each file.
#[derive(Clone)]
pub struct Wanted {
    pub store: Arc<dyn ObjectStore>,
    pub is_local: bool,
    pub table: TableSchema,
    /// Columns of the table's files, by position and as a schema.
    pub columns: Vec<usize>,
    pub output: SchemaRef,
    /// Gives a file's columns the table's names and types.
    pub adapter: Arc<dyn PhysicalExprAdapterFactory>,
}

#[derive(Clone)]
pub struct ReaderSource {
    file_type: &'static str,
    schema: TableSchema,
    opener: Arc<dyn Fn(Wanted) -> Arc<dyn FileOpener> + Send + Sync>,
    projection: SplitProjection,
    metrics: ExecutionPlanMetricsSet,
}

impl ReaderSource {
    pub fn new(
        file_type: &'static str,
        schema: TableSchema,
        opener: impl Fn(Wanted) -> Arc<dyn FileOpener> + Send + Sync + 'static,
    ) -> Self {
        let (projection, opener) = (SplitProjection::unprojected(&schema), Arc::new(opener));
        Self { file_type, schema, opener, projection, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl FileSource for ReaderSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        scan: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let (schema, kept) = (self.schema.file_schema(), &self.projection.file_indices);
        let opener = (self.opener)(Wanted {
            store,
            is_local: scan.object_store_url.as_str().starts_with("file:"),
            table: self.schema.clone(),
            adapter: scan
                .expr_adapter_factory
                .clone()
                .unwrap_or_else(|| Arc::new(DefaultPhysicalExprAdapterFactory)),
            columns: kept.clone(),
            output: Arc::new(schema.project(kept)?),
        });
        let projected = ProjectionOpener::try_new(self.projection.clone(), opener, schema)?;
        Ok(Arc::new(AsPlanned(projected, scan.projected_schema()?)))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, _rows: usize) -> Arc<dyn FileSource> {
        // The scan cuts up a batch that has too many rows.
        Arc::new(self.clone())
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn try_pushdown_projection(
        &self,
        projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn FileSource>>> {
        let merged = self.projection.source.try_merge(projection)?;
        let projection = SplitProjection::new(self.schema.file_schema(), &merged);
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        self.file_type
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.projection.source.iter(), visit)
    }
}

/// In a projected batch a partition column is not nullable, whatever the plan says, and a shuffle minds.
struct AsPlanned(Arc<dyn FileOpener>, SchemaRef);

impl FileOpener for AsPlanned {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let (batches, schema) = (self.0.open(file)?, self.1.clone());
        let relabel = move |batch: Result<RecordBatch>| {
            let (_, columns, rows) = batch?.into_parts();
            let rows = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &rows)?)
        };
        Ok(Box::pin(async move { Ok(batches.await?.map(relabel).boxed()) }))
    }
}
