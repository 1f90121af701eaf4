//! A run's numbers in few bytes. Touching new memory takes longer than the work on it, so smaller is
//! faster. Each number is kept as its distance from its column's least, in as many bits as that takes,
//! and a row's numbers lie side by side. A funnel's id, time and mask so take about 6 bytes, not 17.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::{DataType, UInt8Type};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use crate::call::to_ticks;
use crate::vectors::{extremes, update};

const VECTOR_BYTES: usize = 64;
const WORD_BYTES: usize = size_of::<u64>();

/// A column that can be packed. It has a row or more, and no NULL.
pub enum Numbers {
    Wide(ScalarBuffer<i64>),
    Masks(ScalarBuffer<u8>),
}

impl Numbers {
    pub fn of(values: &ArrayRef) -> Option<Self> {
        match values.data_type() {
            _ if values.is_empty() || values.null_count() > 0 => None,
            DataType::UInt8 => {
                Some(Self::Masks(values.as_primitive::<UInt8Type>().values().clone()))
            }
            DataType::Int64 | DataType::Timestamp(..) => {
                Some(Self::Wide(to_ticks(values).ok()?.values().clone()))
            }
            _ => None,
        }
    }

    /// At most the least number, and the bits that the distances from it take.
    fn extent(&self) -> (i64, u32) {
        let (least, most) = match self {
            Self::Wide(numbers) => extremes(numbers).unwrap_or_default(),
            Self::Masks(masks) => (0, extremes(masks).unwrap_or_default().1.into()),
        };
        (least, (most.abs_diff(least) | 1).ilog2() + 1)
    }

    /// Puts the distances into the bits from `shift` on, and clears those above.
    fn add_to(&self, words: &mut [u64], least: i64, shift: u32) {
        let add = move |word: &mut u64, number: i64| {
            *word =
                *word & ((1 << shift) - 1) | number.wrapping_sub(least).cast_unsigned() << shift;
        };
        match self {
            Self::Wide(numbers) => update(words, numbers, add),
            Self::Masks(masks) => update(words, masks, move |word, mask| add(word, mask.into())),
        }
    }
}

/// Up to 64 bits for each row.
#[derive(Debug)]
struct PackedRows {
    /// With room to read a whole vector at the last row.
    bytes: Vec<u8>,
    width: usize,
    /// The places of the bytes that make eight rows eight words.
    spread: [u8; VECTOR_BYTES],
}

impl PackedRows {
    fn new(words: &[u64], width: usize, places: &[u32]) -> Self {
        fn place<const WIDTH: usize>(words: &[u64], places: &[u32], bytes: &mut [u8]) {
            let rows = bytes.as_chunks_mut::<WIDTH>().0;
            for (&place, word) in places.iter().zip(words) {
                rows[place as usize].copy_from_slice(&word.to_le_bytes()[..WIDTH]);
            }
        }
        let mut bytes = vec![0; words.len() * width + VECTOR_BYTES];
        let by_width = [
            place::<1>, place::<2>, place::<3>, place::<4>, place::<5>, place::<6>, place::<7>,
            place::<8>,
        ];
        by_width[width - 1](words, places, &mut bytes);
        let spread =
            std::array::from_fn(|byte| (byte / WORD_BYTES * width + byte % WORD_BYTES) as u8);
        Self { bytes, width, spread }
    }
}

#[derive(Debug)]
pub struct PackedColumn {
    rows: Arc<PackedRows>,
    least: i64,
    /// Its place in each row.
    bits: Range<u32>,
    /// The first number as it came, unless these are masks.
    pub first: Option<i64>,
}

impl PackedColumn {
    /// The `columns`, with each row moved to its place. `words` is scratch space.
    pub fn all(mut columns: &[&Numbers], places: &[u32], words: &mut Vec<u64>) -> Vec<Self> {
        let mut extents = columns.iter().map(|numbers| numbers.extent()).peekable();
        let mut packed = Vec::new();
        while !columns.is_empty() {
            words.resize(places.len(), 0);
            let (mut parts, mut end) = (Vec::new(), 0);
            while let Some((least, bits)) = extents.next_if(|&(_, bits)| end + bits <= u64::BITS) {
                let numbers = columns[parts.len()];
                numbers.add_to(words, least, end);
                parts.push((numbers, least, end..end + bits));
                end += bits;
            }
            columns = &columns[parts.len()..];
            let rows = Arc::new(PackedRows::new(words, end.div_ceil(8) as usize, places));
            packed.extend(parts.into_iter().map(|(numbers, least, bits)| {
                let first = if let Numbers::Wide(wide) = numbers { Some(wide[0]) } else { None };
                Self { rows: rows.clone(), least, bits, first }
            }));
        }
        packed
    }

    /// The first of the columns that share their rows counts them.
    pub fn bytes(&self) -> usize {
        if self.bits.start == 0 { size_of::<PackedRows>() + self.rows.bytes.len() } else { 0 }
    }

    /// The slices of a bucket are too short for the processor to read ahead. Touching each of their
    /// cache lines first lets it wait for many at once.
    pub fn prefetch(&self, rows: &Range<usize>) {
        if self.bits.start == 0 {
            let PackedRows { bytes, width, .. } = &*self.rows;
            let lines = bytes[rows.start * width..rows.end * width].iter().step_by(64);
            std::hint::black_box(lines.fold(0, |all, &byte| all ^ byte));
        }
    }

    /// Appends the numbers of some `rows`.
    pub fn unpack(&self, rows: &Range<usize>, numbers: &mut Vec<i64>) {
        self.unpack_at(Level::new(), rows, numbers);
    }

    fn unpack_at(&self, level: Level, rows: &Range<usize>, numbers: &mut Vec<i64>) {
        let start = numbers.len();
        numbers.resize(start + rows.len().next_multiple_of(8), 0);
        let eights = numbers[start..].as_chunks_mut().0;
        dispatch!(level, simd => self.unpack_with(simd, rows.start, eights));
        numbers.truncate(start + rows.len());
    }

    #[inline(always)]
    fn unpack_with<S: Simd>(&self, simd: S, first: usize, eights: &mut [[i64; 8]]) {
        let (bytes, width, least) = (&self.rows.bytes[..], self.rows.width, self.least);
        let spread = u8x64::from_slice(simd, &self.rows.spread);
        let (shift, mask) = (self.bits.start, u64::MAX >> (64 - self.bits.len()));
        for (row, eight) in (first..).step_by(8).zip(eights) {
            let packed = u8x64::from_slice(simd, &bytes[row * width..][..VECTOR_BYTES]);
            let words = packed.swizzle_dyn(spread).to_array();
            for (number, &word) in eight.iter_mut().zip(words.as_chunks().0) {
                *number = least.wrapping_add_unsigned(u64::from_le_bytes(word) >> shift & mask);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::SliceRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::vectors::levels;

    #[test]
    fn numbers_of_any_spread_come_back_in_their_places() {
        let mut random = StdRng::seed_from_u64(3);
        for _ in 0..500 {
            let rows = random.random_range(1..40);
            let mut places = Vec::from_iter(0..rows as u32);
            places.shuffle(&mut random);
            let (mut given, mut columns) = (Vec::new(), Vec::new());
            for _ in 0..random.random_range(1..6) {
                let (base, shift) = (random.random::<i64>(), random.random_range(0..=64));
                let number =
                    |_| base.wrapping_add_unsigned(random.random::<u64>().unbounded_shr(shift));
                let mut numbers = Vec::from_iter((0..rows).map(number));
                columns.push(if shift % 5 == 1 {
                    numbers.iter_mut().for_each(|number| *number &= 0xff);
                    Numbers::Masks(numbers.iter().map(|&mask| mask as u8).collect())
                } else {
                    Numbers::Wide(numbers.clone().into())
                });
                given.push(numbers);
            }
            let packed = PackedColumn::all(&Vec::from_iter(&columns), &places, &mut vec![7; 3]);
            assert_eq!(packed.len(), given.len());
            for (column, given) in packed.iter().zip(given) {
                for level in levels() {
                    let (cut, mut numbers) = (random.random_range(0..=rows), Vec::new());
                    column.unpack_at(level, &(0..cut), &mut numbers);
                    column.unpack_at(level, &(cut..rows), &mut numbers);
                    assert_eq!(
                        Vec::from_iter(places.iter().map(|&at| numbers[at as usize])),
                        given
                    );
                }
            }
        }
    }
}
