//! Parquet's DELTA_BINARY_PACKED: blocks of differences, each in parts of their own width.

use bytes::{Buf, Bytes};
use datafusion::parquet::basic::Encoding;
use fearless_simd::prelude::{Simd, SimdBase};
use fearless_simd::{Level, dispatch};

use super::bits::{Unpacker, Word, take_count, take_signed};
use super::column::PageDecoder;

pub struct Deltas<W> {
    bytes: Bytes,
    parts_in_block: usize,
    /// Of eight numbers each.
    groups_in_part: usize,
    /// The first value comes with the header.
    first: Option<W>,
    latest: W,
    /// How many differences are still packed.
    left: usize,
}

impl<W: Word> Deltas<W> {
    #[inline(always)]
    fn decode_with<S: Simd>(&mut self, simd: S, values: &mut Vec<W>, end: usize) -> Option<()> {
        values.extend(self.first.take());
        let (bytes, groups) = (&mut &self.bytes[..], self.groups_in_part);
        let mut latest = W::Group::splat(simd, self.latest);
        while values.len() < end && self.left > 0 {
            let least = W::cut(take_signed(bytes)?);
            let widths = bytes.split_off(..self.parts_in_block)?;
            // The last block has widths for parts that are not there, and pads the last that is.
            let (count, start) = (self.left.min(8 * groups * widths.len()), values.len());
            for &width in &widths[..count.div_ceil(8 * groups)] {
                Unpacker::new(simd, width)?.take(
                    bytes,
                    groups,
                    values,
                    #[inline(always)]
                    |excess| {
                        let (sums, before) = (running_sums::<S, W>(excess + least), latest);
                        latest += sums[7];
                        before + sums
                    },
                )?;
            }
            values.truncate(start + count);
            self.left -= count;
        }
        self.latest = latest[0];
        self.bytes.advance(self.bytes.len() - bytes.len());
        (values.len() >= end).then_some(())
    }
}

/// They wrap around, as the differences do.
#[inline(always)]
fn running_sums<S: Simd, W: Word>(mut group: W::Group<S>) -> W::Group<S> {
    group += group.shift_elements_right::<1>(W::default());
    group += group.shift_elements_right::<2>(W::default());
    group + group.shift_elements_right::<4>(W::default())
}

impl<W: Word> PageDecoder for Deltas<W> {
    type Value = W;
    const ENCODING: Encoding = Encoding::DELTA_BINARY_PACKED;

    fn new(page: Bytes) -> Option<Self> {
        let bytes = &mut &page[..];
        let (block, parts_in_block) = (take_count(bytes)?, take_count(bytes)?);
        let (count, first) = (take_count(bytes)?, W::cut(take_signed(bytes)?));
        let groups_in_part = block.checked_div(parts_in_block)? / 8;
        (groups_in_part > 0 && 8 * groups_in_part * parts_in_block == block).then_some(Self {
            bytes: page.slice_ref(bytes),
            parts_in_block,
            groups_in_part,
            first: Some(first),
            latest: first,
            left: count.checked_sub(1)?,
        })
    }

    fn decode(&mut self, level: Level, values: &mut Vec<W>, end: usize) -> Option<()> {
        dispatch!(level, simd => self.decode_with(simd, values, end))
    }
}
