//! Plain bits over the range in which a set's ids crowd. Setting one is a single write, where Roaring
//! searches twice and may shift an array.

use roaring::{RoaringBitmap, RoaringTreemap};

/// Ids that are not worth a look at the set's density.
const FIRST_LOOK: usize = 1_024;
const MOST_BYTES: u64 = 1 << 28;

/// Lies within one half of 32 bits, as a Roaring bitmap does.
#[derive(Clone, Debug, Default)]
pub struct DenseRange {
    /// A multiple of 8.
    start: u64,
    bytes: Vec<u8>,
    misses: usize,
}

impl DenseRange {
    /// False if `id` lies outside.
    #[inline]
    pub fn insert(&mut self, id: u64) -> bool {
        let byte = usize::try_from(id.wrapping_sub(self.start) / 8)
            .ok()
            .and_then(|byte| self.bytes.get_mut(byte));
        byte.map(|byte| *byte |= 1 << (id % 8)).is_some()
    }

    /// Notes that an id went to `bitmap`. Whenever the misses have doubled, the range moves over all
    /// of the set, if that takes at most 32 bytes for each id and no more time than the misses did.
    #[inline]
    pub fn missed(&mut self, bitmap: &mut RoaringTreemap) {
        self.misses += 1;
        if self.misses >= FIRST_LOOK && self.misses.is_power_of_two() {
            self.reopen(bitmap);
        }
    }

    #[cold]
    fn reopen(&mut self, bitmap: &mut RoaringTreemap) {
        let Some((min, max)) = bitmap.min().zip(bitmap.max()) else { return };
        let length = max / 8 - min / 8 + 1;
        if min >> 32 == max >> 32
            && length <= (32 * bitmap.len().min(self.misses as u64)).min(MOST_BYTES)
        {
            self.close(bitmap);
            (self.start, self.bytes) = (min / 8 * 8, vec![0; length as usize]);
        }
    }

    /// Moves the ids into `bitmap`.
    pub fn close(&mut self, bitmap: &mut RoaringTreemap) {
        let bytes = std::mem::take(&mut self.bytes);
        if bytes.iter().any(|&byte| byte != 0) {
            let ids = RoaringBitmap::from_lsb0_bytes(self.start as u32, &bytes);
            *bitmap |= RoaringTreemap::from_bitmaps([((self.start >> 32) as u32, ids)]);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.capacity()
    }
}
