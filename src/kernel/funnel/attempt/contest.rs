//! Attempts compete, and the best one for each `per` value wins.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use crate::kernel::event::{Event, LabelBytes};
use crate::kernel::funnel::mode::Mode;

/// A row, with all that the options of a funnel make of it.
#[derive(Clone, Copy, Debug)]
pub struct FunnelRow<'a> {
    /// Its time and steps.
    pub event: Event,
    /// Bit `i` is set if it blocks the move from step `i + 1` to the next.
    pub blocks: u64,
    /// What all steps of an attempt share.
    pub hold: LabelBytes<'a>,
    /// On an entry, which winner it competes for.
    pub per: LabelBytes<'a>,
    /// What is returned with its step.
    pub carry: LabelBytes<'a>,
}

impl From<Event> for FunnelRow<'_> {
    fn from(event: Event) -> Self {
        Self {
            event,
            blocks: 0,
            hold: LabelBytes::NULL,
            per: LabelBytes::NULL,
            carry: LabelBytes::NULL,
        }
    }
}

/// A step that was reached: its time, and what its row carries.
pub type ReachedStep<'a> = (i64, LabelBytes<'a>);

/// The steps of the winning attempt for each `per` value.
pub type Winners<'a> = BTreeMap<LabelBytes<'a>, Vec<ReachedStep<'a>>>;

/// What decides between attempts before the steps in between do. Less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct AttemptRank(std::cmp::Reverse<usize>, i64, i64);

/// The best attempt so far for each `per` value.
pub struct Contest<'a> {
    pub mode: Mode,
    pub winners: Winners<'a>,
    /// Under `first_entry`, the one time at which each `per` value may enter.
    pub entries: BTreeMap<LabelBytes<'a>, i64>,
}

impl<'a> Contest<'a> {
    fn rank(&self, depth: usize, entry: i64, end: i64) -> AttemptRank {
        let depth = std::cmp::Reverse(depth);
        if self.mode.latest_entry() {
            AttemptRank(depth, end, !entry)
        } else {
            AttemptRank(depth, entry, end)
        }
    }

    /// Whether no attempt of this `depth` can win, if it enters with this row or later.
    pub fn is_decided(&self, first: &FunnelRow<'a>, depth: usize) -> bool {
        self.winners.get(&first.per).is_some_and(|best| {
            let is_earlier = !self.mode.latest_entry() && best[0].0 < first.event.time;
            best.len() > depth || (best.len() == depth && is_earlier)
        })
    }

    pub fn may_enter(&self, row: &FunnelRow<'a>) -> bool {
        !self.mode.first_entry() || self.entries.get(&row.per) == Some(&row.event.time)
    }

    /// `steps` is asked for only if the attempt can win.
    #[inline]
    pub fn offer(
        &mut self,
        entry: &FunnelRow<'a>,
        depth: usize,
        end: i64,
        steps: impl FnOnce() -> Vec<ReachedStep<'a>>,
    ) {
        let rank = self.rank(depth, entry.event.time, end);
        let best = self.winners.get(&entry.per);
        let by_rank = best.map_or(Ordering::Less, |best| {
            rank.cmp(&self.rank(best.len(), best[0].0, best[best.len() - 1].0))
        });
        if by_rank.is_gt() {
            return;
        }
        let steps = steps();
        let by_times = |best: &[ReachedStep]| {
            steps.iter().map(|step| step.0).cmp(best.iter().map(|step| step.0))
        };
        if best.is_none_or(|best| {
            by_rank.then_with(|| by_times(best)).then_with(|| steps.cmp(best)).is_lt()
        }) {
            self.winners.insert(entry.per, steps);
        }
    }
}
