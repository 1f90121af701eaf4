//! Some of a batch's rows.

use std::cell::OnceCell;

use datafusion::arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{FilterBuilder, FilterPredicate};
use datafusion::common::Result;

pub struct Selection {
    pub bits: BooleanBuffer,
    pub count: usize,
    /// The rows' positions, found once for all columns.
    filter: OnceCell<FilterPredicate>,
}

impl Selection {
    pub fn new(bits: BooleanBuffer) -> Self {
        Self { count: bits.count_set_bits(), bits, filter: OnceCell::new() }
    }

    pub fn all(rows: usize) -> Self {
        Self::new(BooleanBuffer::new_set(rows))
    }

    /// The selected rows of `column`.
    pub fn of(&self, column: &ArrayRef) -> Result<ArrayRef> {
        if self.count == column.len() {
            return Ok(column.clone());
        }
        let build =
            || FilterBuilder::new(&BooleanArray::from(self.bits.clone())).optimize().build();
        Ok(self.filter.get_or_init(build).filter(column)?)
    }

    /// Takes a bit for each selected row, and gives one for each row of the batch.
    pub fn spread(&self, bits: BooleanBuffer) -> BooleanBuffer {
        if self.count == self.bits.len() {
            return bits;
        }
        let mut spread = BooleanBufferBuilder::new(self.bits.len());
        spread.append_n(self.bits.len(), false);
        let bytes = spread.as_slice_mut();
        for (row, bit) in self.bits.set_indices().zip(&bits) {
            bytes[row / 8] |= u8::from(bit) << (row % 8);
        }
        spread.finish()
    }
}
