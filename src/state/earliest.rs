//! The state of a function over each group's first, or last, few times.

use datafusion::arrow::array::{ArrayRef, LargeBinaryArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use super::budget::Budget;
use super::buffer::EventBuffer;
use super::group_state::{BoundCall, GroupState, NeededRows};
use super::grouped::Grouped;
use super::row_groups::RowGroups;
use super::rows::InputRows;
use crate::call::to_ticks;
use crate::vectors::extremes;

/// Surplus times that are not worth a compaction.
const SLACK: usize = 4 * 1024;

/// Keeps about `limit` times for each group, and gives exactly those, in order, to `finish`.
#[derive(Clone)]
pub struct Earliest<F> {
    buffer: EventBuffer<i64>,
    limit: usize,
    /// Xored into every time. All ones reverses the order and, unlike negation, cannot overflow.
    flip: i64,
    /// For the groups that the last compaction saw, the latest time that can still make the list.
    cutoffs: Vec<i64>,
    finish: F,
}

impl<F> Earliest<F>
where
    F: Fn(Grouped<i64>) -> Result<ArrayRef> + Clone + Send + Sync + 'static,
{
    pub fn bind(descending: bool, limit: usize, finish: F) -> BoundCall {
        let (buffer, flip) = (EventBuffer::default(), -i64::from(descending));
        BoundCall::new(Self { buffer, limit, flip, cutoffs: Vec::new(), finish }, NeededRows::All)
    }

    /// Compacts only when at least half of the buffer must go, so each time costs O(1).
    fn bound_memory(&mut self) {
        let (groups, limit) = (self.buffer.groups(), self.limit);
        if self.buffer.len() > 2 * groups * limit + SLACK {
            self.cutoffs.resize(groups, i64::MAX);
            self.buffer.compact(|group, times| {
                let kept = move_earliest_to_front(times, limit);
                if times.len() > limit {
                    self.cutoffs[group] = times[limit - 1];
                }
                kept
            });
        }
    }

    /// Whether no group can use any of the `times`, as in most batches of a log with few groups.
    fn are_all_too_late(&self, times: &[i64], groups: usize) -> bool {
        self.cutoffs.len() == groups
            && groups <= times.len()
            && extremes(times).zip(extremes(&self.cutoffs)).is_some_and(
                |((least, most), (_, last))| (least ^ self.flip).min(most ^ self.flip) > last,
            )
    }

    fn take(&mut self, emit: EmitTo) -> Grouped<i64> {
        self.cutoffs = Vec::new();
        self.buffer.take(emit)
    }
}

fn move_earliest_to_front(times: &mut [i64], limit: usize) -> usize {
    if times.len() > limit {
        times.select_nth_unstable(limit - 1);
    }
    times.len().min(limit)
}

impl<F> GroupState for Earliest<F>
where
    F: Fn(Grouped<i64>) -> Result<ArrayRef> + Clone + Send + Sync + 'static,
{
    fn update(&mut self, rows: &InputRows, groups: &RowGroups, total: usize) -> Result<()> {
        let times = to_ticks(&rows.columns[0])?;
        let (usable, of_rows) = (rows.usable(&times), groups.of_rows());
        if self.are_all_too_late(times.values(), total) {
            return self.buffer.mark(of_rows, usable.as_ref(), total);
        }
        let is_early = |row: usize| {
            self.cutoffs
                .get(of_rows[row])
                .is_none_or(|&cutoff| times.value(row) ^ self.flip <= cutoff)
        };
        let early = (!self.cutoffs.is_empty())
            .then(|| BooleanBuffer::collect_bool(times.len(), is_early).into());
        let flipped = times.values().iter().map(|time| time ^ self.flip);
        self.buffer.append(flipped, groups, usable.as_ref(), early.as_ref(), total)?;
        self.bound_memory();
        Ok(())
    }

    fn merge(&mut self, states: &LargeBinaryArray, groups: &[usize], total: usize) -> Result<()> {
        self.buffer.merge(states, groups, total)?;
        self.bound_memory();
        Ok(())
    }

    fn row_states(&self, rows: &InputRows) -> Result<LargeBinaryArray> {
        let times = to_ticks(&rows.columns[0])?;
        let flipped = times.values().iter().map(|time| time ^ self.flip);
        Ok(Grouped::from_rows(flipped, rows.usable(&times), None).into_states())
    }

    fn take_states(&mut self, emit: EmitTo) -> Result<LargeBinaryArray> {
        let mut groups = self.take(emit);
        groups.shorten(|times| move_earliest_to_front(times, self.limit));
        Ok(groups.into_states())
    }

    fn take_results(&mut self, emit: EmitTo, _: &mut Budget) -> Result<ArrayRef> {
        let mut groups = self.take(emit);
        groups.shorten(|times| {
            let kept = move_earliest_to_front(times, self.limit);
            times[..kept].sort_unstable();
            times[..kept].iter_mut().for_each(|time| *time ^= self.flip);
            kept
        });
        (self.finish)(groups)
    }

    fn heap_bytes(&self) -> usize {
        self.buffer.heap_bytes() + self.cutoffs.capacity() * size_of::<i64>()
    }
}
