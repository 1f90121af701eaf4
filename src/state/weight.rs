//! How many bytes some rows take once they are copied, and how to cut them into pieces by that.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, OffsetSizeTrait};
use datafusion::arrow::datatypes::{ByteViewType, DataType};

/// The buffers of so few entries may be mostly spare room, and the entries are quick to measure.
const FEW_ENTRIES: usize = 1_024;

/// The bytes of a copy of `array`. Arrow's own figures count the whole of a buffer that a slice
/// shares, and count a text once however many views repeat it.
pub fn weight(array: &dyn Array) -> usize {
    fn views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
        let is_inline = array.data_buffers().is_empty();
        size_of_val(&array.views()[..])
            + if is_inline { 0 } else { array.total_buffer_bytes_used() }
    }
    fn lists<O: OffsetSizeTrait>(offsets: &[O], elements: &dyn Array) -> usize {
        let (start, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
        size_of_val(offsets) + weight(&elements.slice(start, end - start))
    }
    if let Some(width) = array.data_type().primitive_width() {
        return width * array.len();
    }
    match array.data_type() {
        DataType::Utf8View => views(array.as_string_view()),
        DataType::BinaryView => views(array.as_binary_view()),
        DataType::List(_) => {
            lists(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())
        }
        DataType::LargeList(_) => {
            lists(array.as_list::<i64>().offsets(), array.as_list::<i64>().values())
        }
        DataType::Map(..) => lists(array.as_map().offsets(), array.as_map().entries()),
        DataType::FixedSizeList(..) => weight(array.as_fixed_size_list().values()),
        // As if each row had a copy of its entry, and all entries had one size.
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let entries = dictionary.values();
            let entry_bytes = match entries.len() {
                0 => 0,
                few @ ..=FEW_ENTRIES => weight(entries) / few,
                many => entries.get_buffer_memory_size() / many,
            };
            weight(dictionary.keys()) + array.len() * entry_bytes
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(|field| weight(field)).sum(),
        _ => array.to_data().get_slice_memory_size().unwrap_or_default(),
    }
}

/// Cuts `rows` of `columns` into consecutive pieces, each a single row or within both bounds, and
/// gives each with its weight.
pub fn pieces(
    columns: &[ArrayRef],
    rows: Range<usize>,
    most_rows: usize,
    most_bytes: usize,
) -> Vec<(Range<usize>, usize)> {
    let weigh = |column: &ArrayRef| match column.len() == rows.len() {
        true => weight(column),
        false => weight(&column.slice(rows.start, rows.len())),
    };
    let bytes = columns.iter().map(weigh).sum();
    if rows.len() <= 1 || (rows.len() <= most_rows && bytes <= most_bytes) {
        return vec![(rows, bytes)];
    }
    let middle = rows.start + rows.len() / 2;
    [rows.start..middle, middle..rows.end]
        .into_iter()
        .flat_map(|half| pieces(columns, half, most_rows, most_bytes))
        .collect()
}
