//! A batch of arguments, without its constants and with its conditions packed into masks.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};

use crate::call::ArgumentLayout;
use crate::kernel::event::MAX_CONDITIONS;
use crate::vectors::{extremes, mapped, passing};

/// What a [`GroupState`](super::GroupState) reads.
#[derive(Debug)]
pub struct InputRows {
    /// The arguments that are neither constants nor conditions.
    pub columns: Vec<ArrayRef>,
    /// For each 64 conditions, the ones that each row meets.
    pub masks: Vec<Masks>,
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
            let met = Vec::from_iter(conditions.iter().map(|&index| arguments[index].as_boolean()));
            match met.len() {
                ..=8 => Masks::Narrow(pack_narrow(&met).into()),
                _ => Masks::Wide(pack_wide(&met).into()),
            }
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
}

/// The conditions that each row meets, a bit for each.
#[derive(Debug)]
pub enum Masks {
    /// For up to eight conditions.
    Narrow(ScalarBuffer<u8>),
    Wide(ScalarBuffer<u64>),
}

impl Masks {
    pub fn wide(&self) -> ScalarBuffer<u64> {
        match self {
            Self::Narrow(masks) => mapped(masks, u64::from).into(),
            Self::Wide(masks) => masks.clone(),
        }
    }

    /// Those of the first eight conditions.
    pub fn narrow(&self) -> ScalarBuffer<u8> {
        match self {
            Self::Narrow(masks) => masks.clone(),
            Self::Wide(masks) => mapped(masks, |mask| mask as u8).into(),
        }
    }

    /// The rows that meet a condition; `None` for all.
    pub fn with_condition(&self) -> Option<NullBuffer> {
        let rows = match self {
            Self::Narrow(masks) if extremes(masks).is_none_or(|(least, _)| least > 0) => {
                return None;
            }
            Self::Narrow(masks) => passing(masks, |mask| mask != 0),
            Self::Wide(masks) => passing(masks, |mask| mask != 0),
        };
        Some(NullBuffer::new(rows)).filter(|rows| rows.null_count() > 0)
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
