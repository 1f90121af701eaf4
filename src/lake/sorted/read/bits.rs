//! Parquet's numbers of any size and of any width. `None` means that the bytes are damaged.

use datafusion::arrow::datatypes::ArrowNativeType;
use fearless_simd::prelude::*;
use fearless_simd::{u32x8, u64x8};

/// The most bytes that a group of eight numbers takes.
const GROUP_BYTES: usize = 64;
/// No writer packs so many numbers in one piece. Those of width 0 take no bytes, so nothing else
/// would limit them.
const MOST_PACKED: usize = 1 << 20;

/// Takes an unsigned LEB128 number.
#[inline(always)]
pub fn take_unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..10).map(|byte| 7 * byte) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[inline(always)]
pub fn take_count(bytes: &mut &[u8]) -> Option<usize> {
    take_unsigned(bytes)?.try_into().ok()
}

/// Takes a number in zigzag form, and gives its two's complement.
#[inline(always)]
pub fn take_signed(bytes: &mut &[u8]) -> Option<u64> {
    take_unsigned(bytes).map(|zigzag| zigzag >> 1 ^ (zigzag & 1).wrapping_neg())
}

/// One of Parquet's two integer types, without its sign.
pub trait Word: ArrowNativeType + SimdIntElement {
    type Group<S: Simd>: SimdInt<S, Element = Self>;

    /// The low bits of `number`.
    fn cut(number: u64) -> Self;
}

impl Word for u32 {
    type Group<S: Simd> = u32x8<S>;

    fn cut(number: u64) -> Self {
        number as u32
    }
}

impl Word for u64 {
    type Group<S: Simd> = u64x8<S>;

    fn cut(number: u64) -> Self {
        number
    }
}

type GroupBytes<S, W> = <<W as Word>::Group<S> as SimdBase<S>>::ByteVector;

/// Unpacks numbers of one width, eight at a time: each lane picks its bytes, and shifts and masks them.
pub struct Unpacker<S: Simd, W: Word> {
    simd: S,
    width: usize,
    picks: GroupBytes<S, W>,
    shifts: W::Group<S>,
    mask: W::Group<S>,
}

impl<S: Simd, W: Word> Unpacker<S, W> {
    const BITS: usize = 8 * size_of::<W>();

    #[inline(always)]
    pub fn new(simd: S, width: u8) -> Option<Self> {
        let all = |number| W::Group::splat(simd, W::cut(number));
        let starts = W::Group::from_fn(simd, W::usize_as) * all(width.into());
        let picks = (starts >> 3) * all(0x0101_0101_0101_0101) + all(0x0706_0504_0302_0100);
        let (shifts, mask) = (starts & all(7), all(!u64::MAX.unbounded_shl(width.into())));
        let (width, picks) = (width.into(), picks.to_bytes());
        (width <= Self::BITS).then_some(Self { simd, width, picks, shifts, mask })
    }

    /// Takes so many `groups`, and appends what `map` makes of each.
    #[inline(always)]
    pub fn take(
        &self,
        bytes: &mut &[u8],
        groups: usize,
        values: &mut Vec<W>,
        mut map: impl FnMut(W::Group<S>) -> W::Group<S>,
    ) -> Option<()> {
        let mut rest = *bytes;
        if groups > MOST_PACKED / 8 {
            return None;
        }
        *bytes = rest.get(groups * self.width..)?;
        for _ in 0..groups {
            // A number may start in the last bit of a byte, and must end within its lane.
            let group = if rest.len() >= GROUP_BYTES && self.width + 7 <= Self::BITS {
                let packed = &rest[..GroupBytes::<S, W>::LEN];
                let picked =
                    GroupBytes::<S, W>::from_slice(self.simd, packed).swizzle_dyn(self.picks);
                W::Group::from_bytes(picked) >> self.shifts
            } else {
                W::Group::from_slice(self.simd, &one_by_one(&rest[..self.width]))
            };
            values.extend_from_slice(map(group & self.mask).as_slice());
            rest = &rest[self.width..];
        }
        Some(())
    }
}

/// The eight numbers of a group, each with the bits that follow it.
#[cold]
fn one_by_one<W: Word>(group: &[u8]) -> [W; 8] {
    let mut padded = [0; GROUP_BYTES + 16];
    padded[..group.len()].copy_from_slice(group);
    std::array::from_fn(|place| {
        let start = place * group.len();
        let loaded = u128::from_le_bytes(std::array::from_fn(|byte| padded[start / 8 + byte]));
        W::cut((loaded >> (start % 8)) as u64)
    })
}
