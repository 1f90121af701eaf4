//! Scalar functions that make a bitmap from other values.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, LargeBinaryBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use datafusion::common::Result;
use roaring::RoaringTreemap;

use super::columns::{making, roaring, write};
use crate::call::{Parameter, Role};
use crate::functions::scalar::{ScalarCall, ScalarSpec};
use crate::kernel::bitmap::{decode, encode, encode_id, hash32, hash64};
use crate::state::integer_ids;

const ID: &[&[Parameter]] = &[&[Parameter::new("id", Role::Id)]];
const TEXT: &[&[Parameter]] = &[&[Parameter::new("text", Role::Text)]];

pub static TO_BITMAP: ScalarSpec = making("to_bitmap", ID, |call| to_bitmap(call, true));

pub static OTHERS: [ScalarSpec; 7] = [
    making("to_bitmap_with_check", ID, |call| to_bitmap(call, false)),
    making("bitmap_hash", TEXT, |call| hashed(call, hash32)),
    making("bitmap_hash64", TEXT, |call| hashed(call, hash64)),
    making("bitmap_empty", &[&[]], |call| write([Ok(Some(RoaringTreemap::new()))], &call.budget)),
    making("bitmap_from_string", TEXT, from_string),
    making("bitmap_from_array", &[&[Parameter::new("ids", Role::List)]], from_array),
    making("bitmap_from_base64", TEXT, from_base64),
];

fn to_bitmap(call: &ScalarCall, allow_negative: bool) -> Result<ArrayRef> {
    let column = call.column(0)?;
    let (integers, signed) = (integer_ids(&column), column.data_type().is_signed_integer());
    singletons(&column, |row| {
        let id = match &integers {
            Some(ids) if signed => i128::from(ids[row].cast_signed()),
            Some(ids) => ids[row].into(),
            None => {
                let text = column.as_string_view().value(row).trim();
                let fits = |id: &i128| (i64::MIN.into()..=u64::MAX.into()).contains(id);
                text.parse().ok().filter(fits).ok_or_else(|| {
                    call.fail(format!(
                        "'{text}' is not a 64-bit integer; bitmap_hash64 takes any text"
                    ))
                })?
            }
        };
        if id < 0 && !allow_negative {
            Err(call.fail(format!("{id} is negative")))
        } else {
            Ok(id as u64)
        }
    })
}

fn hashed(call: &ScalarCall, hash: fn(&[u8]) -> u64) -> Result<ArrayRef> {
    let texts = call.texts(0)?;
    singletons(&texts, |row| Ok(hash(texts.value(row).as_bytes())))
}

/// For each row a set of one id, or the empty set where `column` is NULL.
fn singletons(column: &dyn Array, id: impl Fn(usize) -> Result<u64>) -> Result<ArrayRef> {
    let (mut bitmaps, mut bytes) = (LargeBinaryBuilder::new(), Vec::new());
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

/// NULL if any id is.
fn from_ids(
    call: &ScalarCall,
    ids: impl Iterator<Item = Option<u64>>,
) -> Result<Option<RoaringTreemap>> {
    ids.collect::<Option<Vec<_>>>().map(|ids| roaring(ids.into(), &call.budget)).transpose()
}

fn from_string(call: &ScalarCall) -> Result<ArrayRef> {
    let parse = |text: &str| {
        let pieces = text.split(',').filter(|piece| !piece.is_empty());
        from_ids(call, pieces.map(|piece| piece.trim().parse().ok()))
    };
    write(call.texts(0)?.iter().map(|text| text.map_or(Ok(None), parse)), &call.budget)
}

fn from_array(call: &ScalarCall) -> Result<ArrayRef> {
    let lists = call.column(0)?;
    let element = lists.as_list::<i32>().value_type();
    if !element.is_integer() && !element.is_null() {
        return Err(call.fail(format!("ids must be an array of integers, not of {element}")));
    }
    // The cast makes NULL of a negative id.
    let lists = cast(&lists, &DataType::new_list(DataType::UInt64, true))?;
    let parse = |ids: ArrayRef| from_ids(call, ids.as_primitive::<UInt64Type>().iter());
    write(lists.as_list::<i32>().iter().map(|ids| ids.map_or(Ok(None), parse)), &call.budget)
}

fn from_base64(call: &ScalarCall) -> Result<ArrayRef> {
    let parse = |text: Option<&str>| {
        let bytes = text.and_then(|text| BASE64_STANDARD.decode(text).ok());
        let set = bytes.map(|bytes| decode(&bytes).map_err(|why| call.fail(why))).transpose()?;
        set.map(|set| roaring(set, &call.budget)).transpose()
    };
    write(call.texts(0)?.iter().map(parse), &call.budget)
}
