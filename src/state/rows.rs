//! A batch of arguments, without its constants and with its conditions packed into masks.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};

use crate::call::ArgumentLayout;
use crate::kernel::event::MAX_CONDITIONS;

/// What a [`GroupState`](super::GroupState) reads.
#[derive(Debug)]
pub struct InputRows {
    /// The arguments that are neither constants nor conditions.
    pub columns: Vec<ArrayRef>,
    /// For each 64 conditions, the ones that each row meets.
    pub masks: Vec<ScalarBuffer<u64>>,
    /// The rows that pass the call's FILTER; `None` for all.
    pub selected: Option<NullBuffer>,
}

impl InputRows {
    pub fn new(
        layout: &ArgumentLayout,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Self {
        let pack = |conditions: &[usize]| {
            pack_wide(&Vec::from_iter(
                conditions.iter().map(|&index| arguments[index].as_boolean()),
            ))
            .into()
        };
        Self {
            columns: layout.columns.iter().map(|&index| arguments[index].clone()).collect(),
            masks: layout.conditions.chunks(MAX_CONDITIONS).map(pack).collect(),
            selected: filter.map(|filter| true_rows(filter).into()),
        }
    }

    /// The selected rows in which `column` is not NULL; `None` for all.
    pub fn usable(&self, column: &dyn Array) -> Option<NullBuffer> {
        NullBuffer::union(self.selected.as_ref(), column.nulls())
    }

    /// Whether every row meets one of the first 64 conditions.
    pub fn all_meet_a_condition(&self) -> bool {
        // The highest bit is set only for 0. Without a branch, many masks are tested at once.
        let is_zero = |mask: u64| !mask & mask.wrapping_sub(1);
        self.masks[0].iter().fold(0, |any, &mask| any | is_zero(mask)) >> 63 == 0
    }
}

/// For each row, bit `i` says whether it meets condition `i`, of 1 to 8.
pub fn pack_narrow(conditions: &[&BooleanArray]) -> Vec<u8> {
    let mut masks = vec![0; conditions[0].len()];
    for (bit, condition) in conditions.iter().enumerate() {
        set_bit(&mut masks, bit, &true_rows(condition));
    }
    masks
}

/// Sets one `bit` in the masks of the rows that have `met` a condition.
pub fn set_bit(masks: &mut [u8], bit: usize, met: &BooleanBuffer) {
    let (words, rest) = masks.as_chunks_mut();
    for (masks, &met) in words.iter_mut().zip(met.sliced().iter()) {
        // Eight rows at once: each bit of `met` moves to the lowest bit of a byte of its own.
        let apart = (u64::from(met) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
        let ones = (apart + 0x7f7f_7f7f_7f7f_7f7f) >> 7 & 0x0101_0101_0101_0101;
        *masks = (u64::from_le_bytes(*masks) | ones << bit).to_le_bytes();
    }
    for (row, mask) in (8 * words.len()..).zip(rest) {
        *mask |= u8::from(met.value(row)) << bit;
    }
}

/// The rows whose mask has this `bit`.
pub fn has_bit(masks: &[u8], bit: u8) -> BooleanBuffer {
    // Eight rows at once: the product lines up the lowest bits of all bytes in the highest.
    let gather = |masks: [u8; 8]| {
        ((u64::from_le_bytes(masks) >> bit & 0x0101_0101_0101_0101)
            .wrapping_mul(0x0102_0408_1020_4080)
            >> 56) as u8
    };
    let (words, rest) = masks.as_chunks();
    let last = std::array::from_fn(|row| rest.get(row).copied().unwrap_or_default());
    let mut bits = Vec::with_capacity(words.len() + 1);
    bits.extend(words.iter().copied().map(gather));
    bits.push(gather(last));
    BooleanBuffer::new(bits.into(), 0, masks.len())
}

/// The same as [`pack_narrow`] for 1 to 64 conditions.
pub fn pack_wide(conditions: &[&BooleanArray]) -> Vec<u64> {
    widen(&Vec::from_iter(conditions.chunks(8).map(pack_narrow)))
}

/// Joins the masks of 1 to 8 times eight conditions.
pub fn widen(parts: &[Vec<u8>]) -> Vec<u64> {
    let mut masks = vec![0; parts[0].len()];
    for (byte, part) in parts.iter().enumerate() {
        for (mask, &narrow) in masks.iter_mut().zip(part) {
            *mask |= u64::from(narrow) << (8 * byte);
        }
    }
    masks
}

/// NULL counts as false.
pub fn true_rows(condition: &BooleanArray) -> BooleanBuffer {
    match condition.nulls() {
        Some(nulls) => condition.values() & nulls.inner(),
        None => condition.values().clone(),
    }
}

/// Tests a row against an optional selection.
#[inline]
pub fn includes(selection: Option<&NullBuffer>, row: usize) -> bool {
    selection.is_none_or(|selection| selection.is_valid(row))
}
