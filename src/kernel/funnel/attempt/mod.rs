//! The winning attempts at a funnel, with the time of each step.
//!
//! Every entry has one best attempt, which `ordered` or `any_order` finds by going from the last
//! row to the first. The attempts then compete in a `Contest`. All that sees only the required
//! steps, and `optional` adds the others to the winners.

mod any_order;
mod contest;
mod optional;
mod ordered;
mod pool;
mod rules;
mod winner;

use super::depth::Depth;
use super::mode::Mode;
use crate::kernel::event::{Event, sort};
use crate::kernel::user::UserKernel;
use contest::{Completions, Contest, Seating};
use optional::Detours;
use ordered::Ordered;
pub use rules::{FunnelRow, FunnelRules};
use winner::ReachedStep;
pub use winner::Winner;

/// A funnel's rules, and scratch space that is reused from user to user.
#[derive(Clone, Debug)]
pub struct Attempts {
    rules: FunnelRules,
    /// The same without optional steps.
    required: FunnelRules,
    funnel: Depth,
    events: Vec<Event>,
    ordered: Ordered,
    seating: Seating,
    ends: Vec<i64>,
    detours: Detours,
}

impl Attempts {
    /// A kernel for a funnel with these rules.
    pub fn new(rules: FunnelRules) -> Self {
        let required = rules.without_optional();
        Self {
            funnel: Depth::new(required.window, Mode::default(), required.steps),
            events: Vec::new(),
            ordered: Ordered::new(&required),
            seating: Seating::default(),
            ends: Vec::new(),
            detours: Detours::new(rules.steps),
            rules,
            required,
        }
    }

    /// The scratch space for so many rows, which together meet so many steps.
    fn bytes(&self, rows: usize, steps_met: usize, winners: usize) -> usize {
        /// A winner, and its place in the map of a [`Contest`].
        const WINNER_BYTES: usize = 2 * size_of::<Winner>() + 64;
        let mut for_row = size_of::<Event>() + size_of::<usize>() + Seating::BYTES_FOR_ROW;
        let mut for_step = Ordered::BYTES_FOR_STEP;
        if self.rules.totals {
            for_row += size_of::<i64>();
        }
        if self.rules.optional != 0 {
            for_row += size_of::<FunnelRow>();
            for_step += size_of::<usize>();
        }
        2 * (rows * for_row + steps_met * for_step)
            + winners * (WINNER_BYTES + self.rules.steps * size_of::<ReachedStep>())
    }

    /// The winners of the funnel without optional steps.
    fn winners<'a>(&mut self, rows: &[FunnelRow<'a>]) -> Vec<Winner<'a>> {
        let Self { required: rules, funnel, events, ordered, seating, ends, .. } = self;
        let (mut contest, opening) = (Contest::new(rules, seating), rules.opening_steps());
        for rows in rows.chunk_by(|a, b| a.hold == b.hold) {
            let rows = &rows[..rows.partition_point(|row| row.event.time <= rules.until)];
            if rows.iter().all(|row| row.event.mask & opening == 0) {
                continue;
            }
            let most =
                if rules.mode.any_order() { rules.steps } else { most_depth(funnel, events, rows) };
            if contest.is_out_of_reach(rows, most) {
                continue;
            }
            if rules.totals {
                ends.clear();
                ends.resize(rows.len(), i64::MAX);
                let completions = &mut Completions { steps: rules.steps, ends };
                if rules.mode.any_order() {
                    any_order::compete(rows, rules.window, completions);
                } else if most == rules.steps {
                    ordered.compete(rows, most, completions);
                }
            }
            contest.seat(rows, ends);
            if rules.mode.any_order() {
                any_order::compete(rows, rules.window, &mut contest);
                continue;
            }
            for depth in (1..=most).rev() {
                if contest.is_decided(depth) {
                    break;
                }
                ordered.compete(rows, depth, &mut contest);
            }
        }
        contest.into_winners()
    }
}

/// No rule or option makes an attempt deeper than the plain `funnel`.
fn most_depth(funnel: &mut Depth, events: &mut Vec<Event>, rows: &[FunnelRow]) -> usize {
    // Most rows with one held value never take a second step.
    if rows.iter().all(|row| row.event.mask & 0b10 == 0) {
        return 1;
    }
    events.clear();
    events.extend(rows.iter().map(|row| row.event));
    sort(events);
    funnel.depth(events)
}

impl<'a> UserKernel<FunnelRow<'a>> for Attempts {
    type Answer = Vec<Winner<'a>>;

    fn sort(rows: &mut [FunnelRow<'a>]) {
        rows.sort_unstable_by(|a, b| {
            let by_labels = || (a.carry, a.per).cmp(&(b.carry, b.per));
            a.hold.cmp(&b.hold).then_with(|| a.event.time.cmp(&b.event.time).then_with(by_labels))
        });
    }

    fn scratch_bytes(&self, rows: &[FunnelRow<'a>]) -> usize {
        /// Up to so many rows, the worst case is too small to be worth a look at them.
        const FEW_ROWS: usize = 64;
        let met =
            |row: &FunnelRow| (row.event.mask.count_ones() + row.blocks.count_ones()) as usize;
        let (steps_met, winners) = match rows.len() {
            few @ ..=FEW_ROWS => (few * self.rules.steps, few),
            many if self.rules.totals => (rows.iter().map(met).sum(), many),
            _ => (rows.iter().map(met).sum(), rows.chunk_by(|a, b| a.per == b.per).count()),
        };
        self.bytes(rows.len(), steps_met, winners)
    }

    fn answer(&mut self, rows: &[FunnelRow<'a>]) -> Self::Answer {
        if self.rules.optional == 0 {
            return self.winners(rows);
        }
        let mut required = Vec::with_capacity(rows.len());
        required.extend(rows.iter().filter_map(|row| self.rules.required_part(row)));
        let mut winners = self.winners(&required);
        self.detours.add(&self.rules, rows, &mut winners);
        winners
    }
}

/// [`Attempts`] without labels or blockers, whose rows are plain events.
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
    type Answer = Vec<Winner<'static>>;

    fn obvious(&self, met: u64) -> Option<Self::Answer> {
        (met & self.attempts.rules.opening_steps() == 0).then(Vec::new)
    }

    fn scratch_bytes(&self, events: &[Event]) -> usize {
        let steps_met = events.iter().map(|event| event.mask.count_ones() as usize).sum();
        let winners = if self.attempts.rules.totals { events.len() } else { 1 };
        events.len() * size_of::<FunnelRow>()
            + self.attempts.bytes(events.len(), steps_met, winners)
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
        self.0.answer(events).first().map_or(0, |winner| winner.steps.len())
    }
}
