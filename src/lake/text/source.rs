//! Text files as a source of DataFusion's file scan.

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
use datafusion::physical_plan::apply_expression_roots;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::StreamExt;
use object_store::ObjectStore;

use super::cell::{Cell, Columns, HOW_TO_DECLARE, Splitter};
use super::{Input, TextOptions, convert, splitter};

#[derive(Clone)]
pub struct TextSource {
    schema: TableSchema,
    options: Arc<TextOptions>,
    projection: SplitProjection,
    metrics: ExecutionPlanMetricsSet,
}

impl TextSource {
    pub fn new(schema: TableSchema, options: Arc<TextOptions>) -> Self {
        let projection = SplitProjection::unprojected(&schema);
        Self { schema, options, projection, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl FileSource for TextSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        scan: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let (schema, kept) = (self.schema.file_schema(), &self.projection.file_indices);
        let opener = Opener {
            store,
            is_local: scan.object_store_url.as_str().starts_with("file:"),
            options: self.options.clone(),
            columns: Columns {
                partitions: self.schema.table_partition_cols().clone(),
                ..Columns::new(schema.fields(), kept, self.options.inferred)
            },
            output: Arc::new(schema.project(kept)?),
        };
        let projected =
            ProjectionOpener::try_new(self.projection.clone(), Arc::new(opener), schema)?;
        Ok(Arc::new(AsPlanned(projected, scan.projected_schema()?)))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, _rows: usize) -> Arc<dyn FileSource> {
        // A batch is a block of text, which the scan cuts up if it has too many rows.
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
        self.options.name()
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

#[derive(Clone)]
struct Opener {
    store: Arc<dyn ObjectStore>,
    is_local: bool,
    options: Arc<TextOptions>,
    columns: Columns,
    output: SchemaRef,
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let opener = self.clone();
        Ok(Box::pin(async move {
            let Self { store, is_local, options, .. } = &opener;
            let range = file.range.map(|range| range.start as u64..range.end as u64);
            let input = Input::open(store, &file.object_meta, range, options, *is_local).await?;
            let reading = (input, splitter(options), opener);
            let batches = futures::stream::try_unfold(
                reading,
                async |(mut input, mut splitter, mut opener)| {
                    while input.fill().await? {
                        let batch = opener.read(&mut input, splitter.as_mut())?;
                        if batch.num_rows() > 0 {
                            return Ok(Some((batch, (input, splitter, opener))));
                        }
                    }
                    Ok(None)
                },
            );
            Ok(batches.boxed())
        }))
    }
}

impl Opener {
    fn read(&mut self, input: &mut Input, splitter: &mut dyn Splitter) -> Result<RecordBatch> {
        let block = splitter.split(input.text(), input.at_end(), &mut self.columns);
        let block = block.map_err(|fault| input.error(fault.at, &fault.problem))?;
        let spelling = self.options.spelling(&block);
        let mut arrays = Vec::new();
        for (field, cells) in self.output.fields().iter().zip(&block.columns) {
            let refuse = |row: usize, problem: &str| {
                let advice =
                    if spelling.inferred { format!(" ({HOW_TO_DECLARE})") } else { String::new() };
                input.error(
                    block.starts[row],
                    &format!("column {}: {problem}{advice}", field.name()),
                )
            };
            let array = convert(cells, field.data_type(), &spelling)
                .map_err(|bad| refuse(bad.row, &bad.problem))?;
            if !field.is_nullable() && array.null_count() > 0 {
                let row = cells.iter().map(Cell::value).position(|value| value.is_none());
                return Err(refuse(row.unwrap_or_default(), "is NOT NULL, but has no value"));
            }
            arrays.push(array);
        }
        let rows = RecordBatchOptions::new().with_row_count(Some(block.starts.len()));
        let consumed = block.consumed;
        input.consume(consumed);
        Ok(RecordBatch::try_new_with_options(self.output.clone(), arrays, &rows)?)
    }
}
