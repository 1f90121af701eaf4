//! Functions over bitmaps: sets of 64-bit ids, in Doris's bytes.

pub mod aggregates;
pub mod build;
mod combine;
mod inspect;
mod subset;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, LargeBinaryBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use roaring::RoaringTreemap;

use super::Aggregate;
use super::scalar::{Call, Scalar};
use crate::kernel::bitmap::{IdSet, decode, encode};
use crate::state::{Budget, Kind, Parameter, Signature};

const BITMAP: Parameter = Parameter::new("bitmap", Kind::Bitmap);
const BITMAP_TYPE: DataType = DataType::LargeBinary;

pub fn aggregates() -> impl Iterator<Item = &'static Aggregate> {
    [&aggregates::INTERSECT_COUNT].into_iter().chain(&aggregates::OTHERS)
}

pub fn scalars() -> impl Iterator<Item = &'static Scalar> {
    let families: [&[Scalar]; 4] = [&build::OTHERS, &combine::ALL, &inspect::ALL, &subset::ALL];
    [&build::TO_BITMAP].into_iter().chain(families.into_iter().flatten())
}

/// A scalar function that gives a bitmap.
const fn making(
    name: &'static str,
    forms: &'static [&'static [Parameter]],
    invoke: fn(&Call) -> Result<ArrayRef>,
) -> Scalar {
    Scalar { signature: Signature { name, forms }, returns: |_| BITMAP_TYPE, invoke }
}

/// `set` as a Roaring bitmap, with room for one more like it: a result, or a copy to encode.
fn roaring(mut set: IdSet, budget: &RefCell<&mut Budget>) -> Result<RoaringTreemap> {
    budget.borrow_mut().scratch(2 * set.roaring_bytes())?;
    Ok(set.into())
}

/// The `sets` may draw on the same `budget` while they are made.
fn write(
    sets: impl IntoIterator<Item = Result<Option<RoaringTreemap>>>,
    budget: &RefCell<&mut Budget>,
) -> Result<ArrayRef> {
    let (mut bitmaps, mut bytes) = (LargeBinaryBuilder::with_capacity(0, 0), Vec::new());
    for set in sets {
        bytes.clear();
        let is_set = set?.map(|set| encode(&set, &mut bytes)).is_some();
        budget.borrow_mut().spend(2 * bytes.len())?;
        bitmaps.append_option(is_set.then_some(&bytes));
    }
    Ok(Arc::new(bitmaps.finish()))
}

/// Decodes a bitmap argument row by row; a constant, or a run of equal values, only once.
struct Reader<'a, 'b> {
    call: &'a Call<'b>,
    column: LargeBinaryArray,
    last: Option<(usize, Rc<RoaringTreemap>)>,
}

impl<'a, 'b> Reader<'a, 'b> {
    fn new(call: &'a Call<'b>, index: usize) -> Result<Self> {
        let column = match call.argument(index) {
            ColumnarValue::Array(column) => column.clone(),
            ColumnarValue::Scalar(constant) => constant.to_array()?,
        };
        Ok(Self { call, column: column.as_binary().clone(), last: None })
    }

    fn get(&mut self, row: usize) -> Result<Option<Rc<RoaringTreemap>>> {
        let row = if self.column.len() == 1 { 0 } else { row };
        if self.column.is_null(row) {
            return Ok(None);
        }
        let bytes = self.column.value(row);
        if !self
            .last
            .as_ref()
            .is_some_and(|&(last, _)| last == row || self.column.value(last) == bytes)
        {
            let set = decode(bytes).map_err(|problem| self.call.fail(problem))?;
            self.last = Some((row, Rc::new(roaring(set, &self.call.budget)?)));
        }
        Ok(self.last.as_ref().map(|(_, set)| set.clone()))
    }
}

/// Applies `operation` to each row's first argument, a bitmap. NULL gives NULL.
fn each_bitmap<T>(
    call: &Call,
    mut operation: impl FnMut(&RoaringTreemap, usize) -> Result<Option<T>>,
) -> Result<impl Iterator<Item = Result<Option<T>>>> {
    let mut reader = Reader::new(call, 0)?;
    Ok((0..call.rows).map(move |row| reader.get(row)?.map_or(Ok(None), |set| operation(&set, row))))
}
