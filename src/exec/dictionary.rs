//! Has the Parquet reader keep text columns as the dictionaries that they are in the file.
//!
//! The reader does so only if the file's own Arrow schema says so, which most writers' does not. So
//! that schema is amended in the metadata on its way to the reader.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileScanConfigBuilder, FileSource, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::{
    ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_column, parquet_to_arrow_schema,
};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{
    FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataBuilder,
};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

/// A larger dictionary has more values than a batch has rows, or has overflowed into plain pages.
const LARGEST_DICTIONARY: i64 = 64 << 10;

/// `plan` with these `outputs` and with the `tested` columns read as dictionaries, if it is a scan of Parquet.
pub fn scan(
    plan: &Arc<dyn ExecutionPlan>,
    outputs: Vec<ProjectionExpr>,
    tested: Vec<String>,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let Some(config) = with_dictionaries(plan, tested) else { return Ok(None) };
    let source = config.try_swapping_with_projection(&outputs.into())?;
    Ok(source.map(|source| Arc::new(DataSourceExec::new(source)) as _))
}

/// The scan of `plan` with the `tested` columns read as dictionaries, if it is a scan of Parquet.
pub fn with_dictionaries(
    plan: &Arc<dyn ExecutionPlan>,
    tested: Vec<String>,
) -> Option<FileScanConfig> {
    let parquet = plan
        .downcast_ref::<DataSourceExec>()
        .and_then(DataSourceExec::downcast_to_file_source::<ParquetSource>);
    let (config, source) = parquet.filter(|_| !tested.is_empty())?;
    let is_plain = source.table_parquet_options().crypto == Default::default();
    let stock = source.parquet_file_reader_factory().filter(|_| is_plain)?;
    let readers = DictionaryReaders {
        stock: stock.clone(),
        hints: Arc::new(Hints { columns: tested, last: Mutex::default() }),
    };
    let source: Arc<dyn FileSource> =
        Arc::new(source.clone().with_parquet_file_reader_factory(Arc::new(readers)));
    Some(FileScanConfigBuilder::from(config.clone()).with_source(source).build())
}

#[derive(Debug)]
struct Hints {
    columns: Vec<String>,
    /// Metadata, and its amended copy. The ranges of one file are read one after another.
    last: Mutex<Option<[Arc<ParquetMetaData>; 2]>>,
}

impl Hints {
    fn apply(&self, metadata: Arc<ParquetMetaData>) -> ParquetResult<Arc<ParquetMetaData>> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(match &*last {
            Some([original, amended]) if Arc::ptr_eq(original, &metadata) => amended.clone(),
            _ => {
                let amended = Arc::new(self.amend(&metadata)?);
                last.insert([metadata, amended])[1].clone()
            }
        })
    }

    fn amend(&self, metadata: &ParquetMetaData) -> ParquetResult<ParquetMetaData> {
        let file = metadata.file_metadata();
        let schema = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
        let has_small_dictionaries = |(leaf, _)| {
            metadata.row_groups().iter().map(|group| group.column(leaf)).all(|chunk| {
                chunk.dictionary_page_offset().is_some_and(|start| {
                    chunk.data_page_offset().saturating_sub(start) <= LARGEST_DICTIONARY
                })
            })
        };
        let hint = |field: &FieldRef| {
            let is_wanted = field.data_type().is_string()
                && self.columns.iter().any(|name| name.eq_ignore_ascii_case(field.name()))
                && parquet_column(file.schema_descr(), &schema, field.name())
                    .is_some_and(has_small_dictionaries);
            let dictionary =
                DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
            field.as_ref().clone().with_data_type(if is_wanted {
                dictionary
            } else {
                field.data_type().clone()
            })
        };
        let hinted = Schema::new_with_metadata(
            Vec::from_iter(schema.fields().iter().map(hint)),
            schema.metadata.clone(),
        );
        let file = FileMetaData::new(
            file.version(),
            file.num_rows(),
            file.created_by().map(String::from),
            Some(vec![KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(&hinted))]),
            file.schema_descr_ptr(),
            file.column_orders().cloned(),
        );
        let builder =
            ParquetMetaDataBuilder::new(file).set_row_groups(metadata.row_groups().to_vec());
        Ok(builder
            .set_column_index(metadata.column_index().cloned())
            .set_offset_index(metadata.offset_index().cloned())
            .build())
    }
}

#[derive(Debug)]
struct DictionaryReaders {
    stock: Arc<dyn ParquetFileReaderFactory>,
    hints: Arc<Hints>,
}

impl ParquetFileReaderFactory for DictionaryReaders {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        metadata_size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let stock = self.stock.create_reader(partition, file, metadata_size_hint, metrics)?;
        Ok(Box::new(DictionaryReader { stock, hints: self.hints.clone() }))
    }
}

struct DictionaryReader {
    stock: Box<dyn AsyncFileReader + Send>,
    hints: Arc<Hints>,
}

impl AsyncFileReader for DictionaryReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.stock.get_bytes(range)
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        self.stock.get_byte_ranges(ranges)
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        self.stock
            .get_metadata(options)
            .and_then(|metadata| std::future::ready(self.hints.apply(metadata)))
            .boxed()
    }
}
