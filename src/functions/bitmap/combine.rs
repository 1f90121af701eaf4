//! Scalar functions over several bitmaps.

use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use roaring::RoaringTreemap;

use super::columns::{BITMAP, BitmapReader, each_bitmap, making, write};
use crate::call::{Forms, Syntax};
use crate::functions::scalar::{ScalarCall, ScalarSpec};

type Invoke = fn(&ScalarCall) -> Result<ArrayRef>;

const TWO: Forms = &[&[BITMAP, BITMAP]];
const MANY: Forms = &[&[BITMAP, BITMAP.repeated(usize::MAX)]];

pub static ALL: [ScalarSpec; 13] = [
    making("bitmap_and", MANY, |call| combine(call, Operation::And)),
    making("bitmap_or", MANY, |call| combine(call, Operation::Or)),
    making("bitmap_xor", MANY, |call| combine(call, Operation::Xor)),
    making("bitmap_not", TWO, |call| combine(call, Operation::Minus)),
    making("bitmap_and_not", TWO, |call| combine(call, Operation::Minus)),
    making("bitmap_andnot", TWO, |call| combine(call, Operation::Minus)),
    counting("bitmap_and_count", MANY, |call| count(call, Operation::And)),
    counting("bitmap_or_count", MANY, |call| count(call, Operation::Or)),
    counting("bitmap_xor_count", MANY, |call| count(call, Operation::Xor)),
    counting("bitmap_and_not_count", TWO, |call| count(call, Operation::Minus)),
    counting("bitmap_andnot_count", TWO, |call| count(call, Operation::Minus)),
    testing("bitmap_has_any", |call| test(call, |a, b| !a.is_disjoint(b))),
    testing("bitmap_has_all", |call| test(call, RoaringTreemap::is_superset)),
];

const fn counting(name: &'static str, forms: Forms, invoke: Invoke) -> ScalarSpec {
    ScalarSpec { syntax: Syntax { name, forms }, returns: |_| DataType::Int64, invoke }
}

const fn testing(name: &'static str, invoke: Invoke) -> ScalarSpec {
    ScalarSpec { syntax: Syntax { name, forms: TWO }, returns: |_| DataType::Boolean, invoke }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    And,
    /// Skips NULL, which makes the other operations NULL.
    Or,
    Xor,
    Minus,
}

fn fold(
    call: &ScalarCall,
    operation: Operation,
) -> Result<impl Iterator<Item = Result<Option<RoaringTreemap>>>> {
    let mut readers = (0..call.arity())
        .map(|index| BitmapReader::new(call, index))
        .collect::<Result<Vec<_>>>()?;
    Ok((0..call.rows).map(move |row| {
        let sets = readers.iter_mut().map(|reader| reader.get(row)).collect::<Result<Vec<_>>>()?;
        if operation != Operation::Or && sets.contains(&None) {
            return Ok(None);
        }
        let result = sets.into_iter().flatten().reduce(|a, b| {
            Rc::new(match operation {
                Operation::And => &*a & &*b,
                Operation::Or => &*a | &*b,
                Operation::Xor => &*a ^ &*b,
                Operation::Minus => &*a - &*b,
            })
        });
        Ok(result.map(Rc::unwrap_or_clone))
    }))
}

fn combine(call: &ScalarCall, operation: Operation) -> Result<ArrayRef> {
    write(fold(call, operation)?, &call.budget)
}

fn count(call: &ScalarCall, operation: Operation) -> Result<ArrayRef> {
    let counts = fold(call, operation)?.map(|set| Ok(set?.map_or(0, |set| set.len() as i64)));
    Ok(Arc::new(Int64Array::from(counts.collect::<Result<Vec<_>>>()?)))
}

fn test(
    call: &ScalarCall,
    holds: fn(&RoaringTreemap, &RoaringTreemap) -> bool,
) -> Result<ArrayRef> {
    let mut second = BitmapReader::new(call, 1)?;
    let answers = each_bitmap(call, move |a, row| Ok(second.get(row)?.map(|b| holds(a, &b))))?;
    Ok(Arc::new(answers.collect::<Result<BooleanArray>>()?))
}
