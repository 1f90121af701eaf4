//! Scalar functions that keep part of a bitmap.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::Result;
use roaring::RoaringTreemap;

use super::columns::{BITMAP, each_bitmap, making, write};
use crate::call::{Parameter, Role};
use crate::functions::scalar::{ScalarCall, ScalarSpec};

const fn integer(name: &'static str) -> Parameter {
    Parameter::new(name, Role::Integer)
}

pub static ALL: [ScalarSpec; 4] = [
    making("bitmap_remove", &[&[BITMAP, integer("id")]], |call| {
        subset(call, |set, [id]| Some(set - RoaringTreemap::from_iter([id as u64])))
    }),
    making("bitmap_subset_in_range", &[&[BITMAP, integer("from"), integer("until")]], |call| {
        subset(call, |set, [from, until]| {
            (0 <= from && from < until).then(|| between(set, from as u64, (until - 1) as u64))
        })
    }),
    making("bitmap_subset_limit", &[&[BITMAP, integer("from"), integer("count")]], |call| {
        subset(call, |set, [from, count]| {
            first(between(set, from.try_into().ok()?, u64::MAX), count)
        })
    }),
    making("sub_bitmap", &[&[BITMAP, integer("offset"), integer("count")]], |call| {
        subset(call, |set, [offset, count]| {
            let rank = if offset < 0 { offset + i128::from(set.len()) } else { offset };
            let from = set.select(rank.try_into().ok()?).filter(|_| count > 0)?;
            first(between(set, from, u64::MAX), count)
        })
    }),
];

/// Applies `keep` to a bitmap and the `N` integers after it. Any NULL gives NULL.
fn subset<const N: usize>(
    call: &ScalarCall,
    keep: fn(&RoaringTreemap, [i128; N]) -> Option<RoaringTreemap>,
) -> Result<ArrayRef> {
    let columns = (1..=N).map(|index| call.integers(index)).collect::<Result<Vec<_>>>()?;
    let sets = each_bitmap(call, move |set, row| {
        let known = columns.iter().all(|column| column.is_valid(row));
        Ok(known
            .then(|| std::array::from_fn(|index| columns[index].value(row)))
            .and_then(|n| keep(set, n)))
    })?;
    write(sets, &call.budget)
}

fn between(set: &RoaringTreemap, min: u64, max: u64) -> RoaringTreemap {
    let mut set = set.clone();
    set.remove_range(..min);
    if let Some(above) = max.checked_add(1) {
        set.remove_range(above..);
    }
    set
}

/// `None` for a negative count.
fn first(mut set: RoaringTreemap, count: i128) -> Option<RoaringTreemap> {
    if let Some(surplus) = set.select(count.try_into().ok()?) {
        set.remove_range(surplus..);
    }
    Some(set)
}
