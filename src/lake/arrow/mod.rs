//! Arrow's IPC files. DataFusion's reader binds columns by position, and aborts on a damaged length.

mod file;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Result, Statistics, exec_datafusion_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileOpenFuture, FileOpener, FileScanConfig, FileSinkConfig, FileSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::LexRequirement;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectMeta, ObjectStore};

use super::damage::contain;
use super::file::shown;
use super::source::{ReaderSource, Wanted};
use file::ArrowFile;

#[derive(Debug)]
pub struct ArrowFiles;

#[async_trait]
impl FileFormat for ArrowFiles {
    fn get_ext(&self) -> String {
        ArrowFormat.get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        ArrowFormat.get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        None
    }

    async fn infer_schema(
        &self,
        _: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        objects: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        let mut schemas = Vec::new();
        for object in objects {
            let file = ArrowFile::open(store.clone(), object.clone(), 0..0).await?;
            schemas.push(file.schema.as_ref().clone());
        }
        Ok(Arc::new(Schema::try_merge(schemas)?))
    }

    async fn infer_stats(
        &self,
        _: &dyn Session,
        _: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        _: &ObjectMeta,
    ) -> Result<Statistics> {
        Ok(Statistics::new_unknown(&schema))
    }

    async fn create_physical_plan(
        &self,
        _: &dyn Session,
        scan: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(DataSourceExec::from_data_source(scan))
    }

    async fn create_writer_physical_plan(
        &self,
        input: Arc<dyn ExecutionPlan>,
        session: &dyn Session,
        config: FileSinkConfig,
        order: Option<LexRequirement>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        ArrowFormat.create_writer_physical_plan(input, session, config, order).await
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        Arc::new(ReaderSource::new("arrow", schema, move |wanted| {
            Arc::new(ArrowFileReader { wanted })
        }))
    }
}

#[derive(Clone)]
struct ArrowFileReader {
    wanted: Wanted,
}

impl FileOpener for ArrowFileReader {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let name = shown(&file.object_meta.location, self.wanted.is_local);
        let batches = stream::once(self.clone().read(file))
            .try_flatten()
            .map_err(move |error| exec_datafusion_err!("cannot read {name}: {}", error.message()));
        Ok(Box::pin(async { Ok(batches.boxed()) }))
    }
}

impl ArrowFileReader {
    async fn read(self, file: PartitionedFile) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (Wanted { store, output, adapter, .. }, (start, end)) = (self.wanted, file.range());
        let file = ArrowFile::open(store, file.object_meta, start..end).await?;
        let is_wanted = |&column: &usize| {
            let name = file.schema.field(column).name();
            output.fields().iter().any(|field| field.name().eq_ignore_ascii_case(name))
        };
        let read: Vec<_> = (0..file.schema.fields().len()).filter(is_wanted).collect();
        let adapter = adapter.create(output.clone(), Arc::new(file.schema.project(&read)?))?;
        let columns = (output.fields().iter().enumerate())
            .map(|(index, field)| adapter.rewrite(Arc::new(Column::new(field.name(), index))))
            .collect::<Result<Vec<_>>>()?;
        let adapt = move |batch: RecordBatch| {
            let rows = batch.num_rows();
            let arrays = columns.iter().map(|column| column.evaluate(&batch)?.into_array(rows));
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let arrays = arrays.collect::<Result<_>>()?;
            Ok(RecordBatch::try_new_with_options(output.clone(), arrays, &options)?)
        };
        let batches = stream::try_unfold(file.project(read), async |mut file| {
            Ok(file.next().await?.map(|batch| (batch, file)))
        });
        Ok(batches.map(move |batch: Result<_>| contain(|| adapt(batch?))?).boxed())
    }
}
