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
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataBuilder,
};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use super::encoded::Encoded;
use super::narrow::InputExprs;
use super::shape::{column, replace};
use super::tiny_files::are_tiny;
use super::util::PlanRef;

/// If `plan` scans Parquet, the scan with its texts as dictionaries, and what `exprs` are over that.
pub fn read_dictionaries(plan: PlanRef, exprs: InputExprs) -> Result<(PlanRef, InputExprs)> {
    let (schema, mut outputs, mut texts) = (plan.schema(), Vec::new(), Vec::new());
    for (index, field) in schema.fields().iter().enumerate() {
        let mut output = column(&schema, index);
        if field.data_type().is_string() {
            output = Encoded::of(output);
            texts.push(field.name().clone());
        }
        outputs.push(ProjectionExpr::new(output, field.name()));
    }
    let scan = with_dictionaries(&plan, texts)
        .map(|scan| scan.try_swapping_with_projection(&outputs.into()));
    let Some(scan) = scan.transpose()?.flatten() else { return Ok((plan, exprs)) };
    let decode = |part: PhysicalExprRef| {
        let field = part.return_field(&schema)?;
        Ok(match field.data_type().is_string() {
            true => Arc::new(CastExpr::new_with_target_field(part, field, None)),
            false => part,
        })
    };
    let exprs = exprs.try_map(|expr| replace(expr, |part| part.is::<Column>(), decode))?;
    Ok((Arc::new(DataSourceExec::new(scan)), exprs))
}

/// The scan of `plan` with the `texts` read as dictionaries, if it is a scan of Parquet.
pub fn with_dictionaries(
    plan: &Arc<dyn ExecutionPlan>,
    texts: Vec<String>,
) -> Option<FileScanConfig> {
    let parquet = plan
        .downcast_ref::<DataSourceExec>()
        .and_then(DataSourceExec::downcast_to_file_source::<ParquetSource>);
    let (config, source) = parquet.filter(|(scan, _)| !texts.is_empty() && !are_tiny(scan))?;
    let is_plain = source.table_parquet_options().crypto == Default::default();
    let stock = source.parquet_file_reader_factory().filter(|_| is_plain)?;
    let readers = DictionaryReaders {
        stock: stock.clone(),
        hints: Arc::new(Hints { columns: texts, last: Mutex::default() }),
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
        let has_dictionaries = |(leaf, _)| {
            metadata.row_groups().iter().all(|group| is_all_dictionary(group.column(leaf)))
        };
        let hint = |field: &FieldRef| {
            let is_text = match field.data_type() {
                DataType::Dictionary(_, entries) => entries.is_string(),
                plain => plain.is_string(),
            };
            let is_wanted = is_text
                && self.columns.iter().any(|name| name.eq_ignore_ascii_case(field.name()))
                && parquet_column(file.schema_descr(), &schema, field.name())
                    .is_some_and(has_dictionaries);
            // The reader checks every code, and an unsigned one in half the time.
            let dictionary =
                DataType::Dictionary(Box::new(DataType::UInt32), Box::new(DataType::Utf8));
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

/// A writer goes on with plain pages once a dictionary is full. The reader would hash each of their
/// rows into a new dictionary, which gives the right values, but slowly.
fn is_all_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let codes = [Encoding::RLE_DICTIONARY, Encoding::PLAIN_DICTIONARY];
    match chunk.page_encoding_stats_mask() {
        Some(pages) => codes.into_iter().any(|encoding| pages.is_only(encoding)),
        None => chunk.dictionary_page_offset().is_some(),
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
