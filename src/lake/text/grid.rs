//! Finds the fields of CSV in which every quote is where RFC 4180 puts it, 64 bytes at a time.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

/// The places of the delimiters and line breaks that are not inside quotes.
#[derive(Debug, Default)]
pub struct FieldGrid {
    ends: Vec<u32>,
    /// Which of the `ends` are line breaks.
    breaks: Vec<u32>,
}

impl FieldGrid {
    /// Surveys `text`, which starts a row. False if a quote is out of place.
    pub fn survey(&mut self, text: &[u8], delimiter: u8, quote: Option<u8>) -> bool {
        self.breaks.clear();
        u32::try_from(text.len() + 64).is_ok()
            && dispatch!(Level::new(), simd => self.survey_with(simd, text, delimiter, quote))
    }

    #[inline(always)]
    fn survey_with<S: Simd>(
        &mut self,
        simd: S,
        text: &[u8],
        delimiter: u8,
        quote: Option<u8>,
    ) -> bool {
        let (whole, rest) = text.as_chunks::<64>();
        let mut padded = [delimiter; 64];
        padded[..rest.len()].copy_from_slice(rest);
        // What the byte before each 64 was, in the lowest bit.
        let (mut was_inside, mut was_edge, mut was_closing) = (0_u64, 1, 0);
        let mut count = 0;
        for index in 0..=whole.len() {
            let bytes = u8x64::from_slice(simd, whole.get(index).unwrap_or(&padded));
            let quotes = match quote {
                Some(quote) => places(simd, bytes, quote),
                None => 0,
            };
            let breaks = places(simd, bytes, b'\n') | places(simd, bytes, b'\r');
            let marks = breaks | places(simd, bytes, delimiter);
            // From an opening quote up to, but without, the closing one.
            let mut inside = quotes;
            for shift in [1, 2, 4, 8, 16, 32] {
                inside ^= inside << shift;
            }
            inside ^= was_inside.wrapping_neg();
            let (edges, closing) = (marks | quotes, quotes & !inside);
            let opens_midway = quotes & inside & !(edges << 1 | was_edge);
            let closes_midway = (closing << 1 | was_closing) & !edges;
            if opens_midway | closes_midway != 0 {
                return false;
            }
            (was_inside, was_edge, was_closing) = (inside >> 63, edges >> 63, closing >> 63);

            let (mut ends, mut breaks) = (marks & !inside, breaks & !inside);
            while breaks != 0 {
                let before = ends & (breaks - 1) & !breaks;
                self.breaks.push(count as u32 + before.count_ones());
                breaks &= breaks - 1;
            }
            if self.ends.len() < count + 64 {
                self.ends.resize(2 * count + 64, 0);
            }
            // Eight at a time, needed or not: a branch for each would be mispredicted.
            let (found, start) = (ends.count_ones() as usize, 64 * index as u32);
            for eight in self.ends[count..count + 64].as_chunks_mut::<8>().0 {
                for end in eight {
                    *end = start + ends.trailing_zeros();
                    ends &= ends.wrapping_sub(1);
                }
                if ends == 0 {
                    break;
                }
            }
            count += found;
        }
        true
    }

    /// For each complete line, where its fields end.
    pub fn lines(&self) -> impl ExactSizeIterator<Item = &[u32]> {
        let mut first = 0;
        self.breaks.iter().map(move |&last| {
            &self.ends[std::mem::replace(&mut first, last as usize + 1)..=last as usize]
        })
    }
}

/// A bit for each of the `bytes` that is `byte`.
#[inline(always)]
fn places<S: Simd>(simd: S, bytes: u8x64<S>, byte: u8) -> u64 {
    bytes.simd_eq(u8x64::splat(simd, byte)).to_bitmask()
}
