//! Functions over bitmaps: sets of 64-bit ids, in Doris's bytes.

pub mod aggregates;
pub mod build;
mod combine;
mod inspect;
mod subset;

use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, LargeBinaryBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use roaring::RoaringTreemap;

use super::Aggregate;
use super::scalar::{Call, Scalar};
use crate::kernel::bitmap::{decode, encode};
use crate::state::{Kind, Parameter, Signature};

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

fn write(sets: impl IntoIterator<Item = Result<Option<RoaringTreemap>>>) -> Result<ArrayRef> {
    let (mut bitmaps, mut bytes) = (LargeBinaryBuilder::new(), Vec::new());
    for set in sets {
        bytes.clear();
        bitmaps.append_option(set?.map(|set| encode(&set, &mut bytes)).map(|()| &bytes));
    }
    Ok(Arc::new(bitmaps.finish()))
}

/// Decodes a bitmap argument row by row; a constant, or a run of equal values, only once.
struct Reader<'a> {
    call: &'a Call<'a>,
    column: LargeBinaryArray,
    last: Option<(usize, Rc<RoaringTreemap>)>,
}

impl<'a> Reader<'a> {
    fn new(call: &'a Call, index: usize) -> Result<Self> {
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
            self.last = Some((row, Rc::new(set.into())));
        }
        Ok(self.last.as_ref().map(|(_, set)| set.clone()))
    }
}

/// Applies `operation` to each row's first argument, a bitmap. NULL gives NULL.
fn each_bitmap<'a, T>(
    call: &'a Call,
    mut operation: impl FnMut(&RoaringTreemap, usize) -> Result<Option<T>> + 'a,
) -> Result<impl Iterator<Item = Result<Option<T>>> + 'a> {
    let mut reader = Reader::new(call, 0)?;
    Ok((0..call.rows).map(move |row| reader.get(row)?.map_or(Ok(None), |set| operation(&set, row))))
}
