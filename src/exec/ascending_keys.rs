//! One key that arrives in order, in one run or a few. Numbering such keys takes no hash table.

use std::hint::select_unpredictable;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DynComparator, UInt32Array, make_comparator,
};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{SortOptions, concat, filter, take};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::GroupValues;

use crate::state::weight;
use crate::vectors::{changes, passing};

/// The same as [`stretches`], but neighbours differ also where a dictionary repeats an entry.
pub fn distinct_stretches(values: &dyn Array) -> Result<(Vec<u32>, ArrayRef)> {
    let (starts, firsts) = stretches(values)?;
    if values.as_any_dictionary_opt().is_none() {
        return Ok((starts, firsts));
    }
    let (kept, firsts) = stretches(&firsts)?;
    if kept.len() == starts.len() {
        return Ok((starts, firsts));
    }
    Ok((kept.into_iter().map(|stretch| starts[stretch as usize]).collect(), firsts))
}

/// Where each stretch of equal `values` or codes starts, and its value. There must be a value or more.
pub fn stretches(values: &dyn Array) -> Result<(Vec<u32>, ArrayRef)> {
    if let Some(dictionary) = values.as_any_dictionary_opt() {
        let (starts, codes) = stretches(dictionary.keys())?;
        return Ok((starts, take(dictionary.values(), &codes, None)?));
    }
    let (count, is_integer) = (values.len(), values.data_type().is_integer());
    let changes = match values.data_type().primitive_width() {
        Some(4) if is_integer && values.null_count() == 0 => {
            changes(&values.to_data().buffer::<u32>(0)[..count])
        }
        Some(8) if is_integer && values.null_count() == 0 => {
            changes(&values.to_data().buffer::<u64>(0)[..count])
        }
        _ => distinct(&values.slice(0, count - 1), &values.slice(1, count - 1))?.into_parts().0,
    };
    let mut starts = Vec::with_capacity(changes.count_set_bits() + 2);
    starts.push(0);
    starts.extend(changes.set_indices_u32().map(|pair| pair + 1));
    let values = match starts.len() == count {
        true => values.slice(0, count),
        false => take(values, &UInt32Array::from(starts.clone()), None)?,
    };
    Ok((starts, values))
}

/// Compares the keys of two arrays in the order of a sorted table.
pub fn comparator(left: &dyn Array, right: &dyn Array) -> Result<DynComparator> {
    Ok(make_comparator(left, right, SortOptions { descending: false, nulls_first: true })?)
}

/// How many of so many `rows` are `before` some point, which parts them from the others.
pub fn count_before(rows: usize, before: impl Fn(usize) -> bool) -> usize {
    let (mut count, mut end) = (0, rows);
    while count < end {
        let middle = count.midpoint(end);
        if before(middle) { count = middle + 1 } else { end = middle }
    }
    count
}

/// Takes only the values of [`distinct_stretches`] of sorted rows.
pub struct AscendingKeys {
    /// Each group's key. Every part is in order, and none is empty.
    parts: Vec<ArrayRef>,
    /// How many of the latest parts may have a key that comes again.
    open_parts: usize,
    groups: usize,
}

const UNKNOWN: usize = usize::MAX;

impl AscendingKeys {
    pub fn of_one_run() -> Self {
        Self { parts: Vec::new(), open_parts: 1, groups: 0 }
    }

    pub fn of_several_runs() -> Self {
        Self { open_parts: usize::MAX, ..Self::of_one_run() }
    }
}

/// Sets the `groups` of those `keys` that are in a `part`, whose groups start at `first`. Says how
/// many those are.
fn find(keys: &dyn Array, part: &dyn Array, first: usize, groups: &mut [usize]) -> Result<usize> {
    let (compare, end) = (comparator(part, keys)?, part.len());
    let mut known = count_before(end, |known| compare(known, 0).is_lt());
    let (mut key, mut found) = (0, 0);
    while known < end && key < groups.len() {
        let order = compare(known, key);
        groups[key] = select_unpredictable(order.is_eq(), first + known, groups[key]);
        found += usize::from(order.is_eq());
        (known, key) = (known + usize::from(order.is_le()), key + usize::from(order.is_ge()));
    }
    Ok(found)
}

impl GroupValues for AscendingKeys {
    fn intern(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        let (keys, mut first, mut found) = (&columns[0], self.groups, 0);
        groups.clear();
        groups.resize(keys.len(), UNKNOWN);
        for part in self.parts.iter().rev().take(self.open_parts) {
            first -= part.len();
            found += find(keys, part, first, groups)?;
        }
        match found {
            _ if found == keys.len() => return Ok(()),
            0 => self.parts.push(keys.clone()),
            _ => {
                let is_new = BooleanArray::from(passing(groups, |group| group == UNKNOWN));
                self.parts.push(filter(keys, &is_new)?);
            }
        }
        self.groups = groups.iter_mut().fold(self.groups, |next, group| {
            let is_new = *group == UNKNOWN;
            *group = select_unpredictable(is_new, next, *group);
            next + usize::from(is_new)
        });
        Ok(())
    }

    fn size(&self) -> usize {
        self.parts.iter().map(|part| weight(part)).sum()
    }

    fn is_empty(&self) -> bool {
        self.groups == 0
    }

    fn len(&self) -> usize {
        self.groups
    }

    fn emit(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        if emit != EmitTo::All {
            return internal_err!("a slice's groups leave together");
        }
        let parts = std::mem::take(&mut self.parts);
        self.groups = 0;
        Ok(vec![concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?])
    }

    fn clear_shrink(&mut self, _rows: usize) {
        (self.parts, self.groups) = Default::default();
    }
}
