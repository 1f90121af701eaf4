//! The state of a function over sets of ids: one set for each group and listed key.

use std::cell::LazyCell;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, LargeBinaryArray,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{Date32Type, Int64Type, UInt64Type};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, internal_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, EmitTo, Operator};
use datafusion::physical_expr_common::datum::apply_cmp;

use super::budget::Budget;
use super::group_state::{BoundCall, GroupState, NeededRows};
use super::row_groups::RowGroups;
use super::rows::{InputRows, true_rows};
use crate::kernel::bitmap::{IdSet, decode, encode_id};
use crate::vectors::{changes, kept, passing};

/// How the sets of a group's rows combine.
pub type Fold = fn(&mut IdSet, IdSet);

/// Folds the first column, bitmaps or integers, into a *slot* chosen by the second.
///
/// A partial state is a run of entries: slot (`u32`), length (`u64`), and a bitmap of that length.
#[derive(Clone)]
pub struct Sets<F> {
    function: &'static str,
    /// `None` for a union, which can take integers one by one.
    fold: Option<Fold>,
    /// The key of each slot. Without keys there is one slot, for all rows.
    keys: Vec<ScalarValue>,
    /// The slots of each group, side by side; `None` until a row arrives.
    slots: Vec<Option<IdSet>>,
    set_bytes: usize,
    finish: F,
}

/// The ids in an `Int64` or `UInt64` array; a negative one is its two's complement.
pub fn integer_ids(array: &dyn Array) -> Option<ScalarBuffer<u64>> {
    match array.as_primitive_opt::<Int64Type>() {
        Some(signed) => Some(signed.values().inner().clone().into()),
        None => Some(array.as_primitive_opt::<UInt64Type>()?.values().clone()),
    }
}

impl<F> Sets<F>
where
    F: Fn(std::slice::ChunksExactMut<Option<IdSet>>, &mut Budget) -> Result<ArrayRef>,
    F: Clone + Send + Sync + 'static,
{
    pub fn bind(
        function: &'static str,
        fold: Option<Fold>,
        keys: Vec<ScalarValue>,
        finish: F,
    ) -> BoundCall {
        let needs =
            if keys.is_empty() { NeededRows::All } else { NeededRows::WithKey(keys.clone()) };
        BoundCall::new(
            Self { function, fold, keys, slots: Vec::new(), set_bytes: 0, finish },
            needs,
        )
    }

    fn width(&self) -> usize {
        self.keys.len().max(1)
    }

    /// For each slot, the rows that belong in it.
    fn rows_by_slot(&self, rows: &InputRows) -> Result<Vec<BooleanBuffer>> {
        let ids = &rows.columns[0];
        let usable = rows.usable(ids);
        let usable =
            usable.map_or_else(|| BooleanBuffer::new_set(ids.len()), NullBuffer::into_inner);
        if self.keys.is_empty() {
            return Ok(vec![usable]);
        }
        let column = ColumnarValue::Array(rows.columns[1].clone());
        let days = rows.columns[1].as_primitive_opt::<Date32Type>();
        let rows_with = |key: &ScalarValue| {
            if let (Some(days), &ScalarValue::Date32(Some(key))) = (days, key) {
                let equal = passing(days.values(), |day| day == key);
                let equal = BooleanArray::new(equal, days.nulls().cloned());
                return Ok(&true_rows(&equal) & &usable);
            }
            let equal =
                apply_cmp(Operator::Eq, &column, &key.clone().into())?.into_array(ids.len())?;
            Ok(&true_rows(equal.as_boolean()) & &usable)
        };
        self.keys.iter().map(rows_with).collect()
    }

    #[inline]
    fn change(&mut self, index: usize, change: impl FnOnce(&mut Option<IdSet>)) {
        let slot = &mut self.slots[index];
        self.set_bytes -= slot.as_ref().map_or(0, IdSet::heap_bytes);
        change(slot);
        self.set_bytes += slot.as_ref().map_or(0, IdSet::heap_bytes);
    }

    fn add(&mut self, index: usize, set: IdSet) {
        let fold = self.fold.unwrap_or(IdSet::unite);
        self.change(index, |slot| match slot {
            Some(folded) => fold(folded, set),
            None => *slot = Some(set),
        });
    }

    fn add_bytes(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        let set = decode(bytes).map_err(|why| exec_datafusion_err!("{}: {why}", self.function))?;
        self.add(index, set);
        Ok(())
    }

    fn take(&mut self, emit: EmitTo) -> Vec<Option<IdSet>> {
        let EmitTo::First(groups) = emit else {
            self.set_bytes = 0;
            return std::mem::take(&mut self.slots);
        };
        let slots = EmitTo::First(groups * self.width()).take_needed(&mut self.slots);
        self.set_bytes -= slots.iter().flatten().map(IdSet::heap_bytes).sum::<usize>();
        slots
    }
}

impl<F> GroupState for Sets<F>
where
    F: Fn(std::slice::ChunksExactMut<Option<IdSet>>, &mut Budget) -> Result<ArrayRef>,
    F: Clone + Send + Sync + 'static,
{
    fn update(&mut self, rows: &InputRows, groups: &RowGroups, total: usize) -> Result<()> {
        let (width, groups) = (self.width(), groups.of_rows());
        self.slots.resize_with(total * width, || None);
        let integers = integer_ids(&rows.columns[0]);
        let differ = LazyCell::new(|| {
            let ids = changes(integers.as_deref().unwrap_or_default());
            let moves = |row: usize| groups[row] != groups[row + 1];
            if total == 1 { ids } else { &ids | &BooleanBuffer::collect_bool(ids.len(), moves) }
        });
        for (slot, members) in self.rows_by_slot(rows)?.iter().enumerate() {
            let place = |row: usize| (groups[row] * width + slot, row);
            match (&integers, self.fold) {
                _ if members.set_indices().next().is_none() => {}
                (Some(ids), None) if total == 1 => {
                    let ids = kept(ids, &without_repeats(members, &differ));
                    self.change(slot, |set| set.get_or_insert_default().insert_all(&ids));
                }
                (Some(ids), None) => {
                    for (index, row) in without_repeats(members, &differ).set_indices().map(place) {
                        self.change(index, |set| set.get_or_insert_default().insert(ids[row]));
                    }
                }
                (Some(ids), Some(_)) => {
                    for (index, row) in members.set_indices().map(place) {
                        self.add(index, vec![ids[row]].into());
                    }
                }
                (None, _) => {
                    for (index, row) in members.set_indices().map(place) {
                        self.add_bytes(index, rows.columns[0].as_binary::<i64>().value(row))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &LargeBinaryArray, groups: &[usize], total: usize) -> Result<()> {
        let width = self.width();
        self.slots.resize_with(total * width, || None);
        for (state, group) in states.iter().zip(groups) {
            let mut state = state.unwrap_or_default();
            while !state.is_empty() {
                let (slot, bitmap) = read_entry(&mut state)
                    .ok_or_else(|| internal_datafusion_err!("a partial state is cut short"))?;
                self.add_bytes(group * width + slot, bitmap)?;
            }
        }
        Ok(())
    }

    fn row_states(&self, rows: &InputRows) -> Result<LargeBinaryArray> {
        let column = &rows.columns[0];
        let (slots, integers) = (self.rows_by_slot(rows)?, integer_ids(column));
        Ok(write_states(0..column.len(), |row, out| {
            for slot in (0..slots.len()).filter(|&slot| slots[slot].value(row)) {
                write_entry(slot, out, |out| match &integers {
                    Some(ids) => encode_id(ids[row], out),
                    None => out.extend(column.as_binary::<i64>().value(row)),
                });
            }
        }))
    }

    fn take_states(&mut self, emit: EmitTo) -> Result<LargeBinaryArray> {
        let width = self.width();
        Ok(write_states(self.take(emit).chunks_exact_mut(width), |slots, out| {
            for (slot, set) in slots.iter_mut().enumerate() {
                if let Some(set) = set.take() {
                    write_entry(slot, out, |out| set.encode_for_merging(out));
                }
            }
        }))
    }

    fn take_results(&mut self, emit: EmitTo, budget: &mut Budget) -> Result<ArrayRef> {
        let width = self.width();
        let mut slots = self.take(emit);
        (self.finish)(slots.chunks_exact_mut(width), budget)
    }

    fn heap_bytes(&self) -> usize {
        self.slots.capacity() * size_of::<Option<IdSet>>() + self.set_bytes
    }
}

/// The `members` but those that repeat the member in the row before, as most rows of a table that is
/// sorted by user do. For each row after the first, `differ` says whether its id or group is another.
fn without_repeats(members: &BooleanBuffer, differ: &BooleanBuffer) -> BooleanBuffer {
    let [earlier, later] = [0, 1].map(|first| members.slice(first, differ.len()));
    let mut rows = BooleanBufferBuilder::new(members.len());
    rows.append(members.value(0));
    rows.append_buffer(&(&later & &(differ | &!&earlier)));
    rows.finish()
}

fn write_states<T>(
    groups: impl Iterator<Item = T>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) -> LargeBinaryArray {
    let mut bytes = Vec::new();
    let ends = groups.map(|group| {
        write(group, &mut bytes);
        bytes.len() as i64
    });
    let offsets = OffsetBuffer::new(std::iter::once(0).chain(ends).collect());
    LargeBinaryArray::new(offsets, bytes.into(), None)
}

fn write_entry(slot: usize, out: &mut Vec<u8>, write_bitmap: impl FnOnce(&mut Vec<u8>)) {
    out.extend((slot as u32).to_le_bytes());
    out.extend(0_u64.to_le_bytes());
    let start = out.len();
    write_bitmap(out);
    let length = (out.len() - start) as u64;
    out[start - size_of::<u64>()..start].copy_from_slice(&length.to_le_bytes());
}

pub(super) fn read_entry<'a>(state: &mut &'a [u8]) -> Option<(usize, &'a [u8])> {
    let (slot, rest) = state.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (bitmap, rest) = rest.split_at_checked(u64::from_le_bytes(*length) as usize)?;
    *state = rest;
    Some((u32::from_le_bytes(*slot) as usize, bitmap))
}
