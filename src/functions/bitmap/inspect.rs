//! Scalar functions that turn one bitmap into other values.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, LargeStringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use roaring::RoaringTreemap;

use super::columns::{BITMAP, each_bitmap};
use crate::call::{Parameter, Role, Syntax};
use crate::functions::list::{list, list_type};
use crate::functions::scalar::{ScalarCall, ScalarSpec};
use crate::kernel::bitmap::encode;

/// A few bytes can stand for billions of ids.
const MAX_LISTED: u64 = 100_000_000;

pub static ALL: [ScalarSpec; 7] = [
    unary("bitmap_count", |_| DataType::Int64, count),
    unary("bitmap_min", |_| DataType::Int64, |call| member(call, RoaringTreemap::min)),
    unary("bitmap_max", |_| DataType::Int64, |call| member(call, RoaringTreemap::max)),
    unary("bitmap_to_string", |_| DataType::LargeUtf8, to_string),
    unary("bitmap_to_base64", |_| DataType::LargeUtf8, to_base64),
    unary("bitmap_to_array", |_| list_type(DataType::Int64), to_array),
    ScalarSpec {
        syntax: Syntax {
            name: "bitmap_contains",
            forms: &[&[BITMAP, Parameter::new("id", Role::Integer)]],
        },
        returns: |_| DataType::Boolean,
        invoke: contains,
    },
];

const fn unary(
    name: &'static str,
    returns: fn(&[DataType]) -> DataType,
    invoke: fn(&ScalarCall) -> Result<ArrayRef>,
) -> ScalarSpec {
    ScalarSpec { syntax: Syntax { name, forms: &[&[BITMAP]] }, returns, invoke }
}

fn count(call: &ScalarCall) -> Result<ArrayRef> {
    let counts = each_bitmap(call, |set, _| Ok(Some(set.len() as i64)))?;
    let counts = counts.map(|count| Ok(count?.unwrap_or(0))).collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(Int64Array::from(counts)))
}

fn member(call: &ScalarCall, pick: fn(&RoaringTreemap) -> Option<u64>) -> Result<ArrayRef> {
    let members = each_bitmap(call, move |set, _| Ok(pick(set).map(u64::cast_signed)))?;
    Ok(Arc::new(members.collect::<Result<Int64Array>>()?))
}

fn contains(call: &ScalarCall) -> Result<ArrayRef> {
    let ids = call.integers(1)?;
    let answers = each_bitmap(call, move |set, row| {
        Ok(ids.is_valid(row).then(|| set.contains(ids.value(row) as u64)))
    })?;
    Ok(Arc::new(answers.collect::<Result<BooleanArray>>()?))
}

/// The ids of `set`, each of which takes `id_bytes` of a result that grows by doubling.
fn listed<'a>(
    call: &ScalarCall,
    set: &'a RoaringTreemap,
    id_bytes: usize,
) -> Result<impl Iterator<Item = u64> + use<'a>> {
    match set.len() {
        count @ 0..=MAX_LISTED => {
            call.budget.borrow_mut().spend(2 * count as usize * id_bytes)?;
            Ok(set.iter())
        }
        count => {
            Err(call
                .fail(format!("cannot list {count} ids; take up to {MAX_LISTED} with sub_bitmap")))
        }
    }
}

fn to_string(call: &ScalarCall) -> Result<ArrayRef> {
    let texts = each_bitmap(call, |set, _| {
        let digits = set.max().and_then(u64::checked_ilog10).unwrap_or(0) as usize + 1;
        let mut text: String = listed(call, set, digits + 1)?.map(|id| format!("{id},")).collect();
        text.pop();
        Ok(Some(text))
    })?;
    Ok(Arc::new(texts.collect::<Result<LargeStringArray>>()?))
}

fn to_base64(call: &ScalarCall) -> Result<ArrayRef> {
    let texts = each_bitmap(call, |set, _| {
        let mut bytes = Vec::new();
        encode(set, &mut bytes);
        call.budget.borrow_mut().spend(3 * bytes.len())?;
        Ok(Some(BASE64_STANDARD.encode(bytes)))
    })?;
    Ok(Arc::new(texts.collect::<Result<LargeStringArray>>()?))
}

fn to_array(call: &ScalarCall) -> Result<ArrayRef> {
    let mut ids = Vec::new();
    let ends = each_bitmap(call, |set, _| {
        ids.extend(listed(call, set, size_of::<i64>())?.map(u64::cast_signed));
        Ok(Some(ids.len()))
    })?;
    let (mut offsets, mut valid) = (vec![0], Vec::new());
    for end in ends {
        let end = end?;
        offsets.push(end.unwrap_or(offsets[valid.len()]));
        valid.push(end.is_some());
    }
    list(offsets, Arc::new(Int64Array::from(ids)), Some(valid.into()))
}
