//! The rows of a sliding frame as partial states, with merged states for aligned blocks of them.
//!
//! Blocks of 8, 64, 512 and more rows are each merged once, so O(log n) states cover a frame of n
//! rows. A block is kept only if merging made it smaller, as it does for flags and for ids that
//! repeat. So all blocks together take at most a few times the memory of the rows.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use datafusion::arrow::array::LargeBinaryArray;
use datafusion::common::Result;

const FAN_OUT: usize = 8;
/// The bookkeeping of one block.
const BLOCK_BYTES: usize = 64;

/// NULL for rows of which none is usable.
type PartialState = Option<Box<[u8]>>;

#[derive(Debug, Default)]
pub struct FrameRows {
    /// How many rows have left, and so the position of the first.
    start: usize,
    rows: VecDeque<PartialState>,
    /// By first row and length.
    blocks: BTreeMap<(usize, usize), PartialState>,
    /// The blocks that end here or earlier have been tried.
    merged_to: usize,
    state_bytes: usize,
}

fn length(state: &PartialState) -> usize {
    state.as_ref().map_or(0, |bytes| bytes.len())
}

impl FrameRows {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn push(&mut self, states: &LargeBinaryArray) {
        for state in states {
            self.state_bytes += state.map_or(0, <[u8]>::len);
            self.rows.push_back(state.map(Box::from));
        }
    }

    /// Removes the oldest row.
    pub fn pop(&mut self) -> PartialState {
        let state = self.rows.pop_front()?;
        self.state_bytes -= length(&state);
        while let Some(block) =
            self.blocks.first_entry().filter(|block| block.key().0 == self.start)
        {
            self.state_bytes -= length(&block.remove());
        }
        self.start += 1;
        state
    }

    /// As few states as there are for all rows. `merge` makes one state of several.
    pub fn states(
        &mut self,
        merge: impl Fn(&LargeBinaryArray) -> Result<LargeBinaryArray>,
    ) -> Result<LargeBinaryArray> {
        let frame = self.start..self.start + self.rows.len();
        for end in self.merged_to.max(frame.start) + 1..=frame.end {
            let lengths = std::iter::successors(Some(FAN_OUT), |rows| rows.checked_mul(FAN_OUT));
            for rows in lengths.take_while(|&rows| end % rows == 0 && rows <= end - frame.start) {
                let parts = self.cover(end - rows..end);
                let block = merge(&parts)?.iter().next().flatten().map(Box::from);
                if 4 * length(&block) <= 3 * parts.value_data().len() {
                    self.state_bytes += length(&block);
                    self.blocks.insert((end - rows, rows), block);
                }
            }
        }
        self.merged_to = frame.end;
        Ok(self.cover(frame))
    }

    /// The state of each row, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.rows.iter().flatten().map(AsRef::as_ref)
    }

    fn cover(&self, mut rows: Range<usize>) -> LargeBinaryArray {
        let mut states = Vec::new();
        while !rows.is_empty() {
            let mut blocks = self.blocks.range((rows.start, 0)..=(rows.start, rows.len()));
            let unaligned = rows.len().min(FAN_OUT - rows.start % FAN_OUT);
            match blocks.next_back() {
                Some((&(_, length), block)) => {
                    states.push(block.as_deref());
                    rows.start += length;
                }
                None => {
                    let first = rows.start - self.start;
                    states.extend(self.rows.range(first..first + unaligned).map(Option::as_deref));
                    rows.start += unaligned;
                }
            }
        }
        states.into()
    }

    pub fn heap_bytes(&self) -> usize {
        self.state_bytes
            + self.rows.capacity() * size_of::<PartialState>()
            + self.blocks.len() * BLOCK_BYTES
    }
}
