//! Loops over a batch's rows with the widest instructions that the processor has. Arrow's kernels go
//! row by row, unless the whole program is compiled for a recent processor.

use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::ArrowNativeType;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64, u16x32, u32x16, u64x8};

use crate::kernel::event::bits;

/// The most entries that [`looked_up`] takes.
pub const MOST_ENTRIES: usize = 256;

/// An unsigned number, which stands for any value of its size.
pub trait Lane: ArrowNativeType {
    type Vector<S: Simd>: SimdBase<S, Element = Self>;
}

impl Lane for u8 {
    type Vector<S: Simd> = u8x64<S>;
}

impl Lane for u16 {
    type Vector<S: Simd> = u16x32<S>;
}

impl Lane for u32 {
    type Vector<S: Simd> = u32x16<S>;
}

impl Lane for u64 {
    type Vector<S: Simd> = u64x8<S>;
}

/// Lets each value `change` its place. The closure must own what it uses, or the compiler fears
/// that a place holds it, and goes row by row.
pub fn update<T: Copy, U>(places: &mut [U], values: &[T], change: impl Fn(&mut U, T) + Copy) {
    dispatch!(Level::new(), _ => {
        let own = change;
        for (place, &value) in places.iter_mut().zip(values) {
            own(place, value);
        }
    });
}

/// What `map` makes of each value, on the terms of [`update`].
pub fn mapped<T: Copy, U: Copy + Default>(values: &[T], map: impl Fn(T) -> U + Copy) -> Vec<U> {
    let mut mapped = vec![U::default(); values.len()];
    update(&mut mapped, values, move |place, value| *place = map(value));
    mapped
}

/// The least and the most of the `values`, if there are any.
pub fn extremes<T: Copy + Ord>(values: &[T]) -> Option<(T, T)> {
    let first = *values.first()?;
    dispatch!(Level::new(), _ => {
        let (mut least, mut most) = (first, first);
        for &value in values {
            (least, most) = (least.min(value), most.max(value));
        }
        Some((least, most))
    })
}

/// Whether each value passes the `test`.
pub fn passing<T: Copy>(values: &[T], test: impl Fn(T) -> bool + Copy) -> BooleanBuffer {
    let mut words = vec![0; values.len() / 64 + 1];
    let (whole, rest) = values.as_chunks::<64>();
    dispatch!(Level::new(), _ => for (place, values) in words.iter_mut().zip(whole) {
        *place = word(values, test);
    });
    words[whole.len()] = word(rest, test);
    BooleanBuffer::new(words.into(), 0, values.len())
}

/// A bit for each of up to 64 values. It is inlined so that it gets its caller's instructions.
#[inline(always)]
fn word<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> u64 {
    let mut word = 0_u64;
    for (bit, &value) in values.iter().enumerate() {
        word |= u64::from(test(value)) << bit;
    }
    word.to_le()
}

/// The values whose bit is set. `rows` has a bit for each.
pub fn kept<T: Lane>(values: &[T], rows: &BooleanBuffer) -> Vec<T> {
    debug_assert_eq!(values.len(), rows.len());
    dispatch!(Level::new(), simd => kept_with(simd, values, rows))
}

#[inline(always)]
fn kept_with<S: Simd, T: Lane>(simd: S, values: &[T], rows: &BooleanBuffer) -> Vec<T> {
    let (lanes, words) = (T::Vector::<S>::LEN, rows.bit_chunks());
    let (whole, rest) = values.as_chunks::<64>();
    // A whole vector is written each time, and its unused lanes are dropped.
    let mut kept = Vec::with_capacity(rows.count_set_bits() + lanes);
    for (values, word) in whole.iter().zip(words.iter()).filter(|&(_, word)| word != 0) {
        for first in (0..64).step_by(lanes) {
            let chosen = word >> first & u64::MAX >> (64 - lanes);
            let end = kept.len() + chosen.count_ones() as usize;
            let vector = T::Vector::<S>::from_slice(simd, &values[first..][..lanes]);
            kept.extend_from_slice(
                vector.compress(SimdMask::from_bitmask(simd, chosen)).as_slice(),
            );
            kept.truncate(end);
        }
    }
    kept.extend(bits(words.remainder_bits()).map(|row| rest[row]));
    kept
}

/// For each value after the first, whether it differs from the one before.
pub fn changes<T: Lane>(values: &[T]) -> BooleanBuffer {
    dispatch!(Level::new(), simd => changes_with(simd, values))
}

#[inline(always)]
fn changes_with<S: Simd, T: Lane>(simd: S, values: &[T]) -> BooleanBuffer {
    let (lanes, later) = (T::Vector::<S>::LEN, values.get(1..).unwrap_or_default());
    let (whole, rest) = later.as_chunks::<64>();
    let mut words = vec![0; whole.len() + 1];
    for ((place, later), earlier) in words.iter_mut().zip(whole).zip(values.as_chunks::<64>().0) {
        let mut word = 0;
        for first in (0..64).step_by(lanes) {
            let earlier = T::Vector::<S>::from_slice(simd, &earlier[first..][..lanes]);
            let later = T::Vector::<S>::from_slice(simd, &later[first..][..lanes]);
            word |= earlier.simd_ne(later).to_bitmask() << first;
        }
        *place = word.to_le();
    }
    let pairs = rest.iter().zip(&values[64 * whole.len()..]);
    let last = pairs.rfold(0, |word, (later, earlier)| word << 1 | u64::from(later != earlier));
    words[whole.len()] = last.to_le();
    BooleanBuffer::new(words.into(), 0, later.len())
}

/// The entry for each of the `codes`, of up to [`MOST_ENTRIES`].
pub fn looked_up(entries: &[u8], codes: &[i32]) -> Vec<u8> {
    dispatch!(Level::new(), simd => looked_up_with(simd, entries, codes))
}

#[inline(always)]
fn looked_up_with<S: Simd>(simd: S, entries: &[u8], codes: &[i32]) -> Vec<u8> {
    let mut padded = [0; MOST_ENTRIES];
    padded[..entries.len()].copy_from_slice(entries);
    let parts = &padded.as_chunks::<64>().0[..entries.len().div_ceil(64)];
    let mut found = vec![0; codes.len()];
    found.iter_mut().zip(codes).for_each(|(found, &code)| *found = code as u8);
    let (whole, rest) = found.as_chunks_mut::<64>();
    for found in whole {
        let (mut places, mut values) = (u8x64::from_slice(simd, found), u8x64::splat(simd, 0));
        // A place outside a part gives 0.
        for part in parts {
            values |= u8x64::from_slice(simd, part).swizzle_dyn_precise(places);
            places -= 64;
        }
        values.store_slice(found);
    }
    rest.iter_mut().for_each(|found| *found = padded[usize::from(*found)]);
    found
}

/// Each set of instructions that this processor can run.
#[cfg(test)]
pub fn levels() -> Vec<Level> {
    let mut levels = vec![Level::new(), Level::baseline()];
    #[cfg(target_arch = "x86_64")]
    levels.extend(Level::new().as_avx2().map(Level::Avx2));
    levels.dedup_by_key(|level| std::mem::discriminant(level));
    levels
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn check_lanes<T: Lane + Debug>(random: &mut StdRng) {
        for length in (0..200).chain([1_000]) {
            let values =
                Vec::from_iter((0..length).map(|_| T::usize_as(random.random_range(0..3))));
            let (share, skipped) = ([0.0, 0.02, 0.5, 1.0][length % 4], length % 11);
            let rows = BooleanBuffer::collect_bool(skipped + length, |_| random.random_bool(share));
            let rows = rows.slice(skipped, length);
            let expected = Vec::from_iter(rows.set_indices().map(|row| values[row]));
            let differ = BooleanBuffer::from_iter(values.windows(2).map(|pair| pair[0] != pair[1]));
            for level in levels() {
                let kept = dispatch!(level, simd => kept_with(simd, &values, &rows));
                assert_eq!(kept, expected);
                assert_eq!(dispatch!(level, simd => changes_with(simd, &values)), differ);
            }
        }
    }

    #[test]
    fn values_of_every_size_are_kept_and_compared_as_row_by_row() {
        let random = &mut StdRng::seed_from_u64(1);
        check_lanes::<u8>(random);
        check_lanes::<u16>(random);
        check_lanes::<u32>(random);
        check_lanes::<u64>(random);
    }

    #[test]
    fn every_code_finds_its_entry() {
        let mut random = StdRng::seed_from_u64(2);
        for count in 1..=MOST_ENTRIES {
            let entries = Vec::from_iter((0..count).map(|_| random.random::<u8>()));
            let codes = Vec::from_iter((0..count as i32).rev().cycle().take(count + 100));
            let expected = Vec::from_iter(codes.iter().map(|&code| entries[code as usize]));
            for level in levels() {
                assert_eq!(
                    dispatch!(level, simd => looked_up_with(simd, &entries, &codes)),
                    expected
                );
            }
        }
    }
}
