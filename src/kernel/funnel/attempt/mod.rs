//! The winning attempts at a funnel, with the time of each step.
//!
//! Every entry has one best attempt, which `ordered` or `any_order` finds by going from the last
//! row to the first. The attempts then compete in a `Contest`.

mod any_order;
mod contest;
mod ordered;
mod pool;

use std::collections::BTreeMap;

use super::depth::Depth;
use super::mode::Mode;
use crate::kernel::event::{Event, sort};
use crate::kernel::user::UserKernel;
use contest::{Contest, ReachedStep};
pub use contest::{FunnelRow, Winners};
use ordered::Ordered;

/// A funnel's parameters, and scratch space that is reused from user to user.
#[derive(Clone, Debug)]
pub struct Attempts {
    window: u64,
    mode: Mode,
    funnel: Depth,
    steps: usize,
    events: Vec<Event>,
    ordered: Ordered,
}

impl Attempts {
    /// A funnel of 1 to 64 `steps`, to be completed within `window` ticks. The `mode` forbids no rows.
    pub fn new(window: u64, mode: Mode, steps: usize) -> Self {
        let (funnel, ordered) = (
            Depth::new(window, Mode::default(), steps),
            Ordered::new(window, steps, mode.forbids_equal_times()),
        );
        Self { window, mode, funnel, steps, events: Vec::new(), ordered }
    }

    /// The steps that can open an attempt, as a mask.
    fn opening_steps(&self) -> u64 {
        if self.mode.any_order() { u64::MAX } else { 1 }
    }

    /// The scratch space for so many rows, which together meet so many steps.
    fn bytes(&self, rows: usize, steps_met: usize, winners: usize) -> usize {
        /// A winner's place in the maps of a [`Contest`].
        const WINNER_BYTES: usize = 128;
        let in_vectors =
            rows * (size_of::<Event>() + size_of::<usize>()) + steps_met * Ordered::BYTES_FOR_STEP;
        2 * in_vectors + winners * (WINNER_BYTES + self.steps * size_of::<ReachedStep>())
    }

    /// No rule or option makes an attempt deeper than the plain funnel.
    fn most_depth(&mut self, rows: &[FunnelRow]) -> usize {
        // Most rows with one held value never take a second step.
        if rows.iter().all(|row| row.event.mask & 0b10 == 0) {
            return 1;
        }
        self.events.clear();
        self.events.extend(rows.iter().map(|row| row.event));
        sort(&mut self.events);
        self.funnel.depth(&self.events)
    }
}

impl<'a> UserKernel<FunnelRow<'a>> for Attempts {
    type Answer = Winners<'a>;

    fn sort(rows: &mut [FunnelRow<'a>]) {
        rows.sort_unstable_by(|a, b| {
            let by_time = || a.event.time.cmp(&b.event.time).then_with(|| a.carry.cmp(&b.carry));
            a.hold.cmp(&b.hold).then_with(by_time)
        });
    }

    fn scratch_bytes(&self, rows: &[FunnelRow<'a>]) -> usize {
        /// Up to so many rows, the worst case is too small to be worth a look at them.
        const FEW_ROWS: usize = 64;
        let (steps_met, winners) = match rows.len() {
            few @ ..=FEW_ROWS => (few * self.steps, few),
            _ => (
                rows.iter().map(|row| row.event.mask.count_ones() as usize).sum(),
                rows.chunk_by(|a, b| a.per == b.per).count(),
            ),
        };
        self.bytes(rows.len(), steps_met, winners)
    }

    fn answer(&mut self, rows: &[FunnelRow<'a>]) -> Winners<'a> {
        let mut contest =
            Contest { mode: self.mode, winners: BTreeMap::new(), entries: BTreeMap::new() };
        let opening = self.opening_steps();
        for rows in rows.chunk_by(|a, b| a.hold == b.hold) {
            let mut entries = rows.iter().filter(|row| row.event.mask & opening != 0);
            if self.mode.first_entry() {
                contest.entries.clear();
                contest.entries.extend(entries.clone().rev().map(|row| (row.per, row.event.time)));
            }
            if self.mode.any_order() {
                any_order::compete(rows, self.window, &mut contest);
                continue;
            }
            let Some(first) = entries.next() else { continue };
            let has_one_winner = entries.all(|row| row.per == first.per);
            for depth in (1..=self.most_depth(rows)).rev() {
                if !(has_one_winner && contest.is_decided(first, depth)) {
                    self.ordered.compete(rows, depth, &mut contest);
                }
            }
        }
        contest.winners
    }
}

/// [`Attempts`] without options, whose rows are plain events.
#[derive(Clone, Debug)]
pub struct PlainAttempts {
    attempts: Attempts,
    rows: Vec<FunnelRow<'static>>,
}

impl From<Attempts> for PlainAttempts {
    fn from(attempts: Attempts) -> Self {
        Self { attempts, rows: Vec::new() }
    }
}

impl UserKernel<Event> for PlainAttempts {
    type Answer = Winners<'static>;

    fn obvious(&self, met: u64) -> Option<Self::Answer> {
        (met & self.attempts.opening_steps() == 0).then(Winners::new)
    }

    fn scratch_bytes(&self, events: &[Event]) -> usize {
        let steps_met = events.iter().map(|event| event.mask.count_ones() as usize).sum();
        events.len() * size_of::<FunnelRow>() + self.attempts.bytes(events.len(), steps_met, 1)
    }

    fn answer(&mut self, events: &[Event]) -> Self::Answer {
        self.rows.clear();
        self.rows.reserve_exact(events.len());
        self.rows.extend(events.iter().copied().map(FunnelRow::from));
        self.attempts.answer(&self.rows)
    }
}

/// The depth of the winning attempt.
#[derive(Clone, Debug)]
pub struct AttemptDepth(pub PlainAttempts);

impl UserKernel<Event> for AttemptDepth {
    type Answer = usize;

    fn obvious(&self, met: u64) -> Option<usize> {
        self.0.obvious(met).map(|_| 0)
    }

    fn scratch_bytes(&self, events: &[Event]) -> usize {
        self.0.scratch_bytes(events)
    }

    fn answer(&mut self, events: &[Event]) -> usize {
        self.0.answer(events).values().next().map_or(0, Vec::len)
    }
}
