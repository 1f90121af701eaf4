//! Parquet's hybrid of repeated and bit-packed runs, which holds a dictionary's codes, and says
//! which rows are NULL.

use bytes::{Buf, Bytes};
use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::parquet::basic::Encoding;
use fearless_simd::{Level, Simd, dispatch};

use super::bits::{Unpacker, take_count};
use super::column::PageDecoder;

/// Most users have at most so many rows. To write that many and drop the rest takes no loop, whose
/// end would be mispredicted.
const SHORT_RUN: usize = 32;

enum Run {
    Repeated {
        number: u32,
        count: usize,
    },
    /// Its numbers follow, eight to a group.
    Packed {
        groups: usize,
    },
}

/// The `width` must be at most 32.
#[inline(always)]
fn take_run(bytes: &mut &[u8], width: u8) -> Option<Run> {
    let header = take_count(bytes)?;
    if header & 1 == 1 {
        return Some(Run::Packed { groups: header >> 1 });
    }
    let number = bytes.split_off(..usize::from(width.div_ceil(8)))?;
    let number = number.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte));
    Some(Run::Repeated { number, count: header >> 1 })
}

/// Which of so many `rows` have a value, from the definition levels of a column that is not nested.
pub fn known_rows(mut levels: &[u8], rows: usize) -> Option<BooleanBuffer> {
    let mut known = BooleanBufferBuilder::new(rows);
    while let left @ 1.. = rows - known.len() {
        match take_run(&mut levels, 1)? {
            Run::Repeated { number, count } => known.append_n(count.min(left), number == 1),
            Run::Packed { groups } => {
                let bits = levels.split_off(..groups)?;
                known.append_packed_range(0..left.min(8 * groups), bits);
            }
        }
    }
    Some(known.finish())
}

pub struct Codes {
    bytes: Bytes,
    width: u8,
    /// The latest repeated code, and how many more of it there are.
    repeated: (u32, usize),
}

impl Codes {
    #[inline(always)]
    fn decode_with<S: Simd>(&mut self, simd: S, codes: &mut Vec<u32>, end: usize) -> Option<()> {
        let unpacker = Unpacker::new(simd, self.width)?;
        let (mut bytes, (mut code, mut left)) = (&self.bytes[..], self.repeated);
        loop {
            let count = left.min(end.saturating_sub(codes.len()));
            codes.extend(std::iter::repeat_n(code, count));
            left -= count;
            while left == 0 && codes.len() < end {
                match take_run(&mut bytes, self.width)? {
                    Run::Repeated { number, count: count @ ..=SHORT_RUN } => {
                        codes.extend([number; SHORT_RUN]);
                        codes.truncate(codes.len() - (SHORT_RUN - count));
                    }
                    Run::Repeated { number, count } => (code, left) = (number, count),
                    Run::Packed { groups } => {
                        unpacker.take(&mut bytes, groups, codes, |group| group)?;
                    }
                }
            }
            if codes.len() >= end {
                break;
            }
        }
        self.repeated = (code, left);
        self.bytes.advance(self.bytes.len() - bytes.len());
        Some(())
    }
}

impl PageDecoder for Codes {
    type Value = u32;
    const ENCODING: Encoding = Encoding::RLE_DICTIONARY;

    fn new(mut bytes: Bytes) -> Option<Self> {
        let width = bytes.try_get_u8().ok()?;
        Some(Self { bytes, width, repeated: (0, 0) })
    }

    fn decode(&mut self, level: Level, codes: &mut Vec<u32>, end: usize) -> Option<()> {
        dispatch!(level, simd => self.decode_with(simd, codes, end))
    }
}
