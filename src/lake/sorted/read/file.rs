//! Reads some columns of one file, a row group at a time.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::arrow::{ProjectionMask, parquet_column};
use datafusion::parquet::basic::{Encoding, Type};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;

use super::bits::Word;
use super::codes::Codes;
use super::column::{Column, PageDecoder, damaged};
use super::deltas::Deltas;
use super::stored::StoredBytes;
use super::texts::Texts;

/// Gives so many more rows of a column.
type ColumnReader = Box<dyn FnMut(usize) -> Result<ArrayRef> + Send>;

#[derive(Clone, Copy)]
pub enum Decoding {
    Texts,
    Deltas32,
    Deltas64,
}

/// A file's footer, and how each of its columns is decoded.
pub struct OpenFile {
    pub footer: ArrowReaderMetadata,
    /// With the types that [`Self::batches`] gives.
    pub schema: SchemaRef,
    /// With the column's place among the file's leaves. `None` leaves it to Arrow's reader.
    pub decodings: Vec<Option<(Decoding, usize)>>,
}

impl OpenFile {
    pub fn new(footer: ArrowReaderMetadata) -> Self {
        let columns = footer.schema().fields();
        let decodings = Vec::from_iter((0..columns.len()).map(|column| decoding(&footer, column)));
        let fields = columns.iter().zip(&decodings).map(|(field, decoding)| match decoding {
            Some((Decoding::Texts, _)) => {
                Arc::new(field.as_ref().clone().with_data_type(Texts::data_type()))
            }
            _ => field.clone(),
        });
        Self { schema: Arc::new(Schema::new(Vec::from_iter(fields))), footer, decodings }
    }

    /// Where the file has the `columns` of a row `group`.
    pub fn ranges(&self, group: usize, columns: &[usize]) -> Vec<Range<u64>> {
        let leaves = ProjectionMask::roots(self.footer.parquet_schema(), columns.iter().copied());
        let chunks = self.footer.metadata().row_group(group).columns().iter().enumerate();
        let ranges = chunks.filter(|&(leaf, _)| leaves.leaf_included(leaf));
        ranges
            .map(|(_, chunk)| chunk.byte_range())
            .map(|(start, size)| start..start + size)
            .collect()
    }

    /// The `columns` of a row `group`, which are in the file's order, in batches of `batch_rows`.
    pub fn batches(
        &self,
        group: usize,
        columns: &[usize],
        bytes: &StoredBytes,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let rows = self.footer.metadata().row_group(group).num_rows();
        let rows = usize::try_from(rows).map_err(|_| damaged())?;
        let schema = Arc::new(self.schema.project(columns)?);
        let reader = |&column| self.reader(group, column, bytes, rows, batch_rows);
        let mut readers = columns.iter().map(reader).collect::<Result<Vec<_>>>()?;
        Ok((0..rows).step_by(batch_rows).map(move |start| {
            let count = batch_rows.min(rows - start);
            let columns = readers.iter_mut().map(|read| read(count)).collect::<Result<_>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(count));
            Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
        }))
    }

    fn reader(
        &self,
        group: usize,
        column: usize,
        bytes: &StoredBytes,
        rows: usize,
        batch_rows: usize,
    ) -> Result<ColumnReader> {
        let Some((decoding, leaf)) = self.decodings[column] else {
            let mut batches = ParquetRecordBatchReaderBuilder::new_with_metadata(
                bytes.clone(),
                self.footer.clone(),
            )
            .with_projection(ProjectionMask::roots(self.footer.parquet_schema(), [column]))
            .with_row_groups(vec![group])
            .with_batch_size(batch_rows)
            .build()?;
            return Ok(Box::new(move |_| {
                Ok(batches.next().ok_or_else(damaged)??.remove_column(0))
            }));
        };
        let metadata = self.footer.metadata();
        let chunk = metadata.row_group(group).column(leaf);
        let index = metadata.offset_index().and_then(|index| index.get(group)?.get(leaf));
        let places = index.map(|index| index.page_locations().clone());
        let pages = Box::new(SerializedPageReader::new(bytes.clone().into(), chunk, rows, places)?);
        let is_nullable = chunk.column_descr().max_def_level() > 0;
        let data_type = self.schema.field(column).data_type().clone();
        Ok(match decoding {
            Decoding::Texts => {
                let mut texts = Texts::new(pages, is_nullable, rows)?;
                Box::new(move |rows| texts.read(rows))
            }
            Decoding::Deltas32 => integers::<u32>(Column::new(pages, is_nullable, rows), data_type),
            Decoding::Deltas64 => integers::<u64>(Column::new(pages, is_nullable, rows), data_type),
        })
    }
}

fn integers<W: Word>(mut column: Column<Deltas<W>>, data_type: DataType) -> ColumnReader {
    Box::new(move |rows| column.read(rows, &data_type))
}

fn decoding(footer: &ArrowReaderMetadata, column: usize) -> Option<(Decoding, usize)> {
    let (leaves, field) = (footer.parquet_schema(), footer.schema().field(column));
    let (leaf, _) = parquet_column(leaves, footer.schema(), field.name())?;
    let (decoding, encoding) = match (leaves.column(leaf).physical_type(), field.data_type()) {
        (Type::BYTE_ARRAY, DataType::Dictionary(_, entries)) if entries.is_string() => {
            (Decoding::Texts, Codes::ENCODING)
        }
        (Type::INT32, DataType::Int32 | DataType::Date32) => {
            (Decoding::Deltas32, Encoding::DELTA_BINARY_PACKED)
        }
        (Type::INT64, DataType::Int64 | DataType::Timestamp(..)) => {
            (Decoding::Deltas64, Encoding::DELTA_BINARY_PACKED)
        }
        _ => return None,
    };
    let mut chunks = footer.metadata().row_groups().iter().map(|group| group.column(leaf));
    chunks
        .all(|chunk| chunk.page_encoding_stats_mask().is_some_and(|pages| pages.is_only(encoding)))
        .then_some((decoding, leaf))
}
