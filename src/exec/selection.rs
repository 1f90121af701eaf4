//! Some of a batch's rows.

use std::cell::OnceCell;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, DictionaryArray,
    make_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer};
use datafusion::arrow::compute::{FilterBuilder, FilterPredicate};
use datafusion::arrow::datatypes::Int32Type;
use datafusion::common::Result;

use crate::state::{has_bit, set_bit};
use crate::vectors::{Lane, kept};

pub struct Selection {
    pub bits: BooleanBuffer,
    pub count: usize,
    /// The rows' positions, found once for all columns that do not fit a vector's lanes.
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
        if let Some(dictionary) = column.as_dictionary_opt::<Int32Type>() {
            let codes = self.of(&(Arc::new(dictionary.keys().clone()) as _))?;
            let (codes, entries) = (codes.as_primitive().clone(), dictionary.values().clone());
            // SAFETY: each code comes with its validity from a dictionary of the same entries.
            // To check them again would take longer than to select them.
            #[expect(unsafe_code)]
            return Ok(Arc::new(unsafe {
                DictionaryArray::<Int32Type>::new_unchecked(codes, entries)
            }));
        }
        let build =
            || FilterBuilder::new(&BooleanArray::from(self.bits.clone())).optimize().build();
        match column.data_type().primitive_width() {
            Some(1) => self.of_lanes::<u8>(column.to_data()),
            Some(2) => self.of_lanes::<u16>(column.to_data()),
            Some(4) => self.of_lanes::<u32>(column.to_data()),
            Some(8) => self.of_lanes::<u64>(column.to_data()),
            _ => Ok(self.filter.get_or_init(build).filter(column)?),
        }
    }

    fn of_lanes<T: Lane>(&self, column: ArrayData) -> Result<ArrayRef> {
        let values = kept(&column.buffer::<T>(0)[..column.len()], &self.bits);
        let nulls = column.nulls().map(|known| self.of_bits(known.inner()).into());
        let column = ArrayData::builder(column.data_type().clone()).len(self.count).nulls(nulls);
        Ok(make_array(column.add_buffer(Buffer::from_vec(values)).build()?))
    }

    /// Takes a bit for each row of the batch, and gives one for each selected row.
    pub fn of_bits(&self, bits: &BooleanBuffer) -> BooleanBuffer {
        if self.count == bits.len() {
            return bits.clone();
        }
        let mut bytes = vec![0; bits.len()];
        set_bit(&mut bytes, 0, bits);
        has_bit(&kept(&bytes, &self.bits), 0)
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
