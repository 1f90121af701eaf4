//! How each column is stored, by its type and its place in the sort key.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};

use super::scatter::Shape;

/// Few enough that the pages or items of a shop fit in a dictionary, which a condition tests once.
const ROW_GROUP_ROWS: usize = 512 << 10;
const DICTIONARY_BYTES: usize = 2 << 20;
/// A page of this size is unpacked within the processor's cache.
const PAGE_BYTES: usize = 256 << 10;
/// A reader has a fixed cost for each page.
const PAGE_ROWS: usize = 64 << 10;
/// The largest share of its size at which a page is stored compressed.
const WORTHWHILE_COMPRESSION: f64 = 0.6;

pub fn writer_options(shape: &Shape, row_group_bytes: usize) -> Result<ArrowWriterOptions> {
    // Coercion gives the parts of lists and maps their standard names.
    let schema = ArrowSchemaConverter::new().with_coerce_types(true).convert(&shape.stored)?;
    let mut properties = WriterProperties::builder()
        // Zstandard saves 30% of the space, but makes a funnel about 15% slower.
        .set_compression(Compression::LZ4_RAW)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .set_max_row_group_bytes(Some(row_group_bytes))
        .set_data_page_size_limit(PAGE_BYTES)
        .set_data_page_row_count_limit(PAGE_ROWS)
        // Only such pages can stay plain one by one. Numbers and the codes of a dictionary are packed
        // already: to unpack them twice would take a tenth of a funnel's time.
        .set_writer_version(WriterVersion::PARQUET_2_0)
        .set_data_page_v2_compression_ratio_threshold(WORTHWHILE_COMPRESSION)
        .set_encoding(Encoding::PLAIN)
        // Only the first key differs enough from page to page to skip any.
        .set_statistics_enabled(EnabledStatistics::Chunk);
    let mut leaves = vec![None; shape.stored.fields().len()];
    for (leaf, column) in schema.columns().iter().enumerate() {
        let (field, path) = (schema.get_column_root_idx(leaf), column.path());
        let data_type = shape.stored.field(field).data_type();
        if data_type.is_nested() {
            continue;
        }
        leaves[field] = Some(leaf as i32);
        let leads = shape.sort.first() == Some(&field);
        if leads {
            // Readers compare a user's number in the dictionary, so it must not give way to plain text.
            properties = properties
                .set_column_statistics_enabled(path.clone(), EnabledStatistics::Page)
                .set_column_dictionary_page_size_limit(path.clone(), row_group_bytes)
                // Random ids shrink by a tenth, and slowly.
                .set_column_compression(path.clone(), Compression::UNCOMPRESSED);
        }
        // A user's times and days are close, and so are sorted ids. As differences they are read
        // faster, and times take a third less space.
        if matches!(data_type, DataType::Timestamp(..) | DataType::Date32)
            || leads && data_type.is_integer()
        {
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED);
        }
    }
    let sorted = shape.sort.iter().map_while(|&field| leaves[field]);
    let sorted: Vec<_> = sorted
        .map(|column_idx| SortingColumn { column_idx, descending: false, nulls_first: true })
        .collect();
    let properties = properties.set_sorting_columns((!sorted.is_empty()).then_some(sorted));
    // The table's log has the types. An Arrow schema would only tell other engines of our views.
    Ok(ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_parquet_schema(schema)
        .with_skip_arrow_metadata(true))
}
