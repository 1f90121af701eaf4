//! Scalar functions that make a bitmap.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, LargeBinaryBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use roaring::RoaringTreemap;

use crate::functions::scalar::{Call, Scalar};
use crate::kernel::bitmap::{encode, encode_id};
use crate::state::{Kind, Parameter, Signature, integer_ids};

pub static TO_BITMAP: Scalar = Scalar {
    signature: Signature { name: "to_bitmap", forms: &[&[Parameter::new("id", Kind::Id)]] },
    returns: |_| DataType::LargeBinary,
    invoke: to_bitmap,
};

fn to_bitmap(call: &Call) -> Result<ArrayRef> {
    let column = call.column(0)?;
    let integers = integer_ids(&column);
    singletons(&column, |row| match &integers {
        Some(ids) => Ok(ids[row]),
        None => {
            let text = column.as_string_view().value(row).trim();
            let id = text.parse().or_else(|_| text.parse().map(i64::cast_unsigned));
            id.map_err(|_| {
                call.fail(format!("'{text}' is not a 64-bit integer; bitmap_hash64 takes any text"))
            })
        }
    })
}

/// For each row a set of one id, or the empty set where `column` is NULL.
fn singletons(column: &dyn Array, id: impl Fn(usize) -> Result<u64>) -> Result<ArrayRef> {
    let mut bitmaps = LargeBinaryBuilder::new();
    let mut bytes = Vec::new();
    for row in 0..column.len() {
        bytes.clear();
        if column.is_valid(row) {
            encode_id(id(row)?, &mut bytes);
        } else {
            encode(&RoaringTreemap::new(), &mut bytes);
        }
        bitmaps.append_value(&bytes);
    }
    Ok(Arc::new(bitmaps.finish()))
}
