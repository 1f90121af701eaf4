//! Fits a scan to each of its files: which row groups it needs, and how their columns become its own.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, internal_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    ParquetAccessPlan, RowGroupAccessPlanFilter, apply_file_schema_type_coercions,
};
use datafusion::datasource::physical_plan::{
    FileOpenFuture, FileOpener, FileScanConfig, FileSource, ParquetFileMetrics,
    ParquetFileReaderFactory, ParquetSource,
};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::simplifier::PhysicalExprSimplifier;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use datafusion::physical_optimizer::pruning::{PruningPredicate, build_pruning_predicate};
use datafusion::physical_plan::metrics::Count;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::ObjectStore;

use super::file::OpenFile;
use super::stored::StoredBytes;
use crate::lake::parquet::{DiskFile, is_disk};

/// Less than this is read in one go, which opens the file only once.
const LEAST_PAGED_BYTES: u64 = 512 << 10;

/// What the partitions of a scan share.
pub struct SharedScan {
    pub source: ParquetSource,
    /// The test of statistics for the first file's columns. To build it takes as long as to read
    /// a small file, and the other files mostly have the same columns.
    first_test: OnceLock<(SchemaRef, Option<Arc<PruningPredicate>>)>,
}

impl SharedScan {
    pub fn new(source: ParquetSource) -> Arc<Self> {
        Arc::new(Self { source, first_test: OnceLock::new() })
    }

    /// The test of the statistics of a `file` with these columns, if any can rule rows out.
    fn test_for(
        &self,
        file: &SchemaRef,
        adapter: &dyn PhysicalExprAdapter,
        errors: &Count,
    ) -> Result<Option<Arc<PruningPredicate>>> {
        let prunes = self.source.table_parquet_options().global.pruning;
        let Some(predicate) = self.source.filter().filter(|_| prunes) else { return Ok(None) };
        if let Some((_, test)) = self.first_test.get().filter(|(first, _)| first == file) {
            return Ok(test.clone());
        }
        let predicate = PhysicalExprSimplifier::new(file).simplify(adapter.rewrite(predicate)?)?;
        let test = build_pruning_predicate(predicate, file, errors);
        self.first_test.get_or_init(|| (file.clone(), test.clone()));
        Ok(test)
    }
}

#[derive(Clone)]
pub struct SortedOpener {
    shared: Arc<SharedScan>,
    readers: Arc<dyn ParquetFileReaderFactory>,
    adapters: Arc<dyn PhysicalExprAdapterFactory>,
    output: SchemaRef,
    is_disk: bool,
    partition: usize,
    batch_rows: usize,
}

impl FileOpener for SortedOpener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        Ok(self.clone().batches(file).boxed())
    }
}

impl SortedOpener {
    pub fn new(
        shared: Arc<SharedScan>,
        scan: &FileScanConfig,
        store: &Arc<dyn ObjectStore>,
        partition: usize,
        batch_rows: usize,
    ) -> Result<Self> {
        let (Some(readers), Some(adapters)) = (
            shared.source.parquet_file_reader_factory().cloned(),
            scan.expr_adapter_factory.clone(),
        ) else {
            return internal_err!("the scan of a table has no readers or no adapter");
        };
        let (output, is_disk) = (scan.projected_schema()?, is_disk(store));
        Ok(Self { shared, readers, adapters, output, is_disk, partition, batch_rows })
    }

    async fn batches(
        self,
        file: PartitionedFile,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (all_metrics, path) = (self.shared.source.metrics(), file.path().as_ref());
        let metrics = ParquetFileMetrics::new(self.partition, path, all_metrics);
        let mut reader =
            self.readers.create_reader(self.partition, file.clone(), None, all_metrics)?;
        let open = self.open_file(reader.as_mut()).await?;
        let table = self.shared.source.table_schema().file_schema();
        let adapter = self.adapters.create(table.clone(), open.schema.clone())?;
        let groups = self.needed_groups(&file, &open, adapter.as_ref(), &metrics)?;
        let (columns, outputs) = self.outputs(&open, adapter.as_ref())?;

        let on_disk = match self.is_disk && open.footer.metadata().offset_index().is_some() {
            true => Some(StoredBytes::OnDisk {
                file: DiskFile::new(&file.object_meta)?.into(),
                scanned: metrics.bytes_scanned,
            }),
            false => None,
        };
        let state = RowGroups { open, reader, on_disk, columns, groups: groups.into_iter() };
        let batch_rows = self.batch_rows;
        let groups = stream::try_unfold(state, move |mut state| async move {
            let batches = state.next(batch_rows).await?;
            Ok::<_, DataFusionError>(batches.map(|batches| (stream::iter(batches), state)))
        });
        let project = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let rows = batch.num_rows();
            let columns = outputs.iter().map(|output| output.evaluate(&batch)?.into_array(rows));
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let columns = columns.collect::<Result<_>>()?;
            Ok(RecordBatch::try_new_with_options(self.output.clone(), columns, &options)?)
        };
        let name_file = move |error| match error {
            DataFusionError::Execution(why) => {
                exec_datafusion_err!("cannot read {}: {why}", file.object_meta.location)
            }
            other => other,
        };
        Ok(groups.try_flatten().map_err(name_file).map(project).boxed())
    }

    async fn open_file(&self, reader: &mut (dyn AsyncFileReader + Send)) -> Result<OpenFile> {
        let metadata = reader.get_metadata(None).await?;
        let mut footer = ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new())?;
        let table = self.shared.source.table_schema().file_schema();
        if let Some(closer) = apply_file_schema_type_coercions(table, footer.schema()) {
            let options = ArrowReaderOptions::new().with_schema(closer.into());
            footer = ArrowReaderMetadata::try_new(metadata, options)?;
        }
        Ok(OpenFile::new(footer))
    }

    /// The row groups in the `file`'s range whose statistics allow a wanted row.
    fn needed_groups(
        &self,
        file: &PartitionedFile,
        OpenFile { footer, schema, .. }: &OpenFile,
        adapter: &dyn PhysicalExprAdapter,
        metrics: &ParquetFileMetrics,
    ) -> Result<Vec<usize>> {
        let groups = footer.metadata().row_groups();
        let mut needed = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(groups.len()));
        if let Some(range) = &file.range {
            needed.prune_by_range(groups, range);
        }
        if let Some(test) =
            self.shared.test_for(schema, adapter, &metrics.predicate_evaluation_errors)?
        {
            needed.prune_by_statistics(schema, footer.parquet_schema(), groups, &test, metrics);
        }
        Ok(needed.build().row_group_indexes())
    }

    /// The file's columns that are read, and the scan's outputs over those.
    fn outputs(
        &self,
        open: &OpenFile,
        adapter: &dyn PhysicalExprAdapter,
    ) -> Result<(Vec<usize>, Vec<PhysicalExprRef>)> {
        let outputs = self.shared.source.projection().into_iter().flat_map(|all| all.expr_iter());
        let outputs = outputs.map(|output| adapter.rewrite(output)).collect::<Result<Vec<_>>>()?;
        let columns = outputs.iter().flat_map(collect_columns).map(|column| column.index());
        let columns = Vec::from_iter(BTreeSet::from_iter(columns));
        let read = open.schema.project(&columns)?;
        let outputs = outputs.into_iter().map(|output| reassign_expr_columns(output, &read));
        Ok((columns, outputs.collect::<Result<_>>()?))
    }
}

/// The row groups of a file that are still to be read.
struct RowGroups {
    open: OpenFile,
    reader: Box<dyn AsyncFileReader + Send>,
    on_disk: Option<StoredBytes>,
    columns: Vec<usize>,
    groups: std::vec::IntoIter<usize>,
}

impl RowGroups {
    async fn next(
        &mut self,
        batch_rows: usize,
    ) -> Result<Option<impl Iterator<Item = Result<RecordBatch>> + use<>>> {
        let Some(group) = self.groups.next() else { return Ok(None) };
        let ranges = self.open.ranges(group, &self.columns);
        let size: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        let bytes = match self.on_disk.clone().filter(|_| size >= LEAST_PAGED_BYTES) {
            Some(on_disk) => on_disk,
            None => {
                StoredBytes::fetched(&ranges, self.reader.get_byte_ranges(ranges.clone()).await?)
            }
        };
        self.open.batches(group, &self.columns, &bytes, batch_rows).map(Some)
    }
}
