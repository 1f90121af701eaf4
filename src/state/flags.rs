//! The state of a function that asks only which conditions each group has ever met.

use datafusion::arrow::array::{Array, ArrayRef, LargeBinaryArray};
use datafusion::arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use super::budget::Budget;
use super::group_state::{BoundCall, GroupState, NeededRows};
use super::row_groups::RowGroups;
use super::rows::{InputRows, Masks, includes};
use super::seen::Seen;
use crate::kernel::event::MAX_CONDITIONS;

/// One bit for each group and condition. `finish` gets the groups' words side by side.
#[derive(Clone)]
pub struct Flags<F> {
    words: Vec<u64>,
    words_per_group: usize,
    seen: Seen,
    finish: F,
}

impl<F> Flags<F>
where
    F: Fn(std::slice::ChunksExact<u64>, Option<NullBuffer>, &mut Budget) -> Result<ArrayRef>,
    F: Clone + Send + Sync + 'static,
{
    pub fn bind(conditions: usize, finish: F) -> BoundCall {
        let words_per_group = conditions.div_ceil(MAX_CONDITIONS);
        let state = Self { words: Vec::new(), words_per_group, seen: Seen::default(), finish };
        BoundCall::new(state, NeededRows::WithCondition)
    }

    fn grow(&mut self, groups: &[usize], usable: Option<&NullBuffer>, total: usize) {
        self.seen.mark(groups, usable, total);
        self.words.resize(total * self.words_per_group, 0);
    }

    fn take(&mut self, emit: EmitTo) -> (Vec<u64>, Option<NullBuffer>) {
        let words = match emit {
            EmitTo::All => EmitTo::All,
            EmitTo::First(groups) => EmitTo::First(groups * self.words_per_group),
        };
        (words.take_needed(&mut self.words), self.seen.take(emit).1)
    }

    fn states(&self, words: Vec<u64>, nulls: Option<NullBuffer>) -> LargeBinaryArray {
        let groups = words.len() / self.words_per_group;
        let offsets = OffsetBuffer::from_repeated_length(self.words_per_group * 8, groups);
        LargeBinaryArray::new(offsets, Buffer::from_vec(words), nulls)
    }
}

impl<F> GroupState for Flags<F>
where
    F: Fn(std::slice::ChunksExact<u64>, Option<NullBuffer>, &mut Budget) -> Result<ArrayRef>,
    F: Clone + Send + Sync + 'static,
{
    fn update(&mut self, rows: &InputRows, groups: &RowGroups, total: usize) -> Result<()> {
        let (groups, selected) = (groups.of_rows(), rows.selected.as_ref());
        self.grow(groups, selected, total);
        for (word, masks) in rows.masks.iter().map(Masks::wide).enumerate() {
            for (row, (group, mask)) in groups.iter().zip(masks.iter()).enumerate() {
                if includes(selected, row) {
                    self.words[group * self.words_per_group + word] |= mask;
                }
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &LargeBinaryArray, groups: &[usize], total: usize) -> Result<()> {
        self.grow(groups, states.nulls(), total);
        for (state, group) in states.iter().zip(groups) {
            let words = &mut self.words[group * self.words_per_group..];
            for (word, bytes) in words.iter_mut().zip(state.unwrap_or_default().as_chunks().0) {
                *word |= u64::from_ne_bytes(*bytes);
            }
        }
        Ok(())
    }

    fn row_states(&self, rows: &InputRows) -> Result<LargeBinaryArray> {
        let masks = Vec::from_iter(rows.masks.iter().map(Masks::wide));
        let of_row = |row| masks.iter().map(move |masks| masks[row]);
        let words = (0..masks[0].len()).flat_map(of_row).collect();
        Ok(self.states(words, rows.selected.clone()))
    }

    fn take_states(&mut self, emit: EmitTo) -> Result<LargeBinaryArray> {
        let (words, nulls) = self.take(emit);
        Ok(self.states(words, nulls))
    }

    fn take_results(&mut self, emit: EmitTo, budget: &mut Budget) -> Result<ArrayRef> {
        let (words, nulls) = self.take(emit);
        (self.finish)(words.chunks_exact(self.words_per_group), nulls, budget)
    }

    fn heap_bytes(&self) -> usize {
        self.words.capacity() * size_of::<u64>() + self.seen.heap_bytes()
    }
}
