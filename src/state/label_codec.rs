//! Values of any type as bytes that compare as the values do, so that kernels need not know their types.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray, new_null_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{Result, resources_err};

use super::budget::Budget;
use super::rows::includes;
use super::window::MOST_ARRAY_BYTES;
use crate::kernel::event::LabelBytes;

/// Goes before a text, because only NULL may have no bytes.
const TEXT: u8 = 1;
/// A BIGINT, a DOUBLE or a time in Arrow's row format.
const NUMBER_BYTES: usize = 9;

pub struct LabelCodec {
    data_type: DataType,
    /// Arrow's row format. `None` for text, whose own bytes compare as it does.
    converter: Option<RowConverter>,
}

/// The labels of a batch.
pub enum EncodedLabels {
    Absent,
    Texts(StringViewArray),
    Rows(Rows, Option<NullBuffer>),
}

impl EncodedLabels {
    /// At most what writing all of so many `rows` takes.
    pub fn most_bytes(&self, rows: usize) -> usize {
        let labels = match self {
            Self::Absent => 0,
            Self::Texts(texts) => texts.lengths().map(|length| length as usize + 1).sum(),
            Self::Rows(rows, _) => rows.lengths().sum(),
        };
        labels + rows * size_of::<u32>()
    }

    /// Appends a row's label: a `u32` length, 0 for NULL, and that many bytes.
    #[inline(always)]
    pub fn write(&self, row: usize, bytes: &mut Vec<u8>) {
        match self {
            Self::Texts(texts) if texts.is_valid(row) => {
                let text = texts.value(row).as_bytes();
                let [a, b, c, d] = (text.len() as u32 + 1).to_ne_bytes();
                bytes.extend_from_slice(&[a, b, c, d, TEXT]);
                bytes.extend_from_slice(text);
            }
            Self::Rows(rows, nulls) if includes(nulls.as_ref(), row) => {
                let label = rows.row(row).data();
                bytes.extend_from_slice(&(label.len() as u32).to_ne_bytes());
                // A copy of a known length needs no call.
                match <&[u8; NUMBER_BYTES]>::try_from(label) {
                    Ok(number) => bytes.extend_from_slice(number),
                    Err(_) => bytes.extend_from_slice(label),
                }
            }
            _ => bytes.extend_from_slice(&[0; 4]),
        }
    }
}

/// The first `N` labels that were written to `bytes`, and the bytes that they take.
#[inline]
pub fn read_labels<const N: usize>(bytes: &[u8]) -> ([LabelBytes<'_>; N], &[u8]) {
    let (mut labels, mut rest) = ([LabelBytes::NULL; N], bytes);
    for label in &mut labels {
        let (length, after) = rest.split_first_chunk().unwrap_or((&[0; 4], &[]));
        (label.0, rest) = after.split_at(after.len().min(u32::from_ne_bytes(*length) as usize));
    }
    (labels, &bytes[..bytes.len() - rest.len()])
}

impl LabelCodec {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let converter = || RowConverter::new(vec![SortField::new(data_type.clone())]);
        let converter = (!data_type.is_string()).then(converter).transpose()?;
        Ok(Self { data_type: data_type.clone(), converter })
    }

    pub fn encode(&self, values: Option<&ArrayRef>) -> Result<EncodedLabels> {
        let Some(values) = values else { return Ok(EncodedLabels::Absent) };
        Ok(match &self.converter {
            None => {
                EncodedLabels::Texts(cast(values, &DataType::Utf8View)?.as_string_view().clone())
            }
            Some(converter) => EncodedLabels::Rows(
                converter.convert_columns(&[normalize_float_zero(values)])?,
                values.logical_nulls(),
            ),
        })
    }

    /// The values that `labels` stand for.
    pub fn decode(&self, labels: &[LabelBytes], budget: &mut Budget) -> Result<ArrayRef> {
        let Some(converter) = &self.converter else {
            self.make_room(labels, 0, budget)?;
            let texts = labels.iter().map(|label| label.0.get(1..).map(String::from_utf8_lossy));
            let texts: ArrayRef = Arc::new(StringViewArray::from_iter(texts));
            return Ok(cast(&texts, &self.data_type)?);
        };
        let null = converter.convert_columns(&[new_null_array(&self.data_type, 1)])?;
        self.make_room(labels, null.row(0).data().len(), budget)?;
        let parser = converter.parser();
        let rows = labels.iter().map(|&label| {
            if label == LabelBytes::NULL { null.row(0) } else { parser.parse(label.0) }
        });
        Ok(converter.convert_rows(rows)?.swap_remove(0))
    }

    fn make_room(
        &self,
        labels: &[LabelBytes],
        null_bytes: usize,
        budget: &mut Budget,
    ) -> Result<()> {
        let bytes: usize = labels.iter().map(|label| label.0.len().max(null_bytes)).sum();
        // Decoding takes a slice and an offset or a view for each value, and for each element in it.
        let copies = match self.data_type {
            DataType::Utf8 | DataType::LargeUtf8 => 2,
            _ if self.data_type.is_nested() => 4,
            _ => 1,
        };
        budget.spend(labels.len() * 32 + bytes * copies)?;
        let has_short_offsets = !self.data_type.is_primitive()
            && !matches!(self.data_type, DataType::LargeUtf8 | DataType::LargeBinary);
        if has_short_offsets && bytes > MOST_ARRAY_BYTES {
            return resources_err!(
                "the labels in a result take more than 2 GB: use shorter labels, such as ids"
            );
        }
        Ok(())
    }
}
