//! The depth of a funnel, in one pass over a user's events.
//!
//! Of all chains that await the same step, only the one that started last matters: it has the most
//! window left, and a row breaks either all of them or none. So the state is one time for each step.

use std::hint::select_unpredictable;

use super::matching::Ties;
use super::mode::Mode;
use crate::kernel::event::{Event, MAX_CONDITIONS, bits};
use crate::kernel::user::UserKernel;

/// For each awaited step, counted from 0, the latest start of a chain that awaits it.
#[derive(Clone, Debug)]
struct Chains {
    live: u64,
    start: [i64; MAX_CONDITIONS],
}

impl Chains {
    const NONE: Self = Self { live: 0, start: [0; MAX_CONDITIONS] };

    #[inline]
    fn offer(&mut self, awaited: usize, start: i64) {
        if self.live >> awaited & 1 == 0 || self.start[awaited] < start {
            self.start[awaited] = start;
        }
        self.live |= 1 << awaited;
    }

    #[inline]
    fn absorb(&mut self, other: &mut Self) {
        for awaited in bits(std::mem::take(&mut other.live)) {
            self.offer(awaited, other.start[awaited]);
        }
    }
}

/// A funnel's parameters, and scratch space that is reused from user to user.
#[derive(Clone, Debug)]
pub struct Depth {
    window: u64,
    mode: Mode,
    steps: usize,
    /// Chains that the next row may extend.
    ready: Chains,
    /// Chains that the current row made. Where times must rise, all that rows of the current time made.
    fresh: Chains,
    ties: Ties,
    depth: usize,
}

impl Depth {
    /// A funnel of 1 to [`MAX_CONDITIONS`] `steps`, to be completed within `window` ticks.
    pub fn new(window: u64, mode: Mode, steps: usize) -> Self {
        let (ready, fresh) = (Chains::NONE, Chains::NONE);
        Self { window, mode, steps, ready, fresh, ties: Ties::default(), depth: 0 }
    }

    /// The length of the longest chain among `events`, which are in standard order.
    pub fn depth(&mut self, events: &[Event]) -> usize {
        if let Some(depth) = self.plain_depth(events.iter().copied(), |before, now| before <= now) {
            return depth;
        }
        (self.ready.live, self.fresh.live, self.depth) = (0, 0, 0);
        for tied in events.chunk_by(|a, b| a.time == b.time) {
            if self.needs_matching(tied) {
                self.advance_in_any_order(tied);
            } else {
                tied.iter().for_each(|&event| self.advance(event));
            }
            if self.depth == self.steps {
                break;
            }
            self.ready.absorb(&mut self.fresh);
        }
        self.depth
    }

    /// The same pass for a short funnel that forbids nothing, faster: no branch depends on a row's step.
    /// It gives up with `None` if a row meets several steps, if a time does not `follow` the one before,
    /// or if a time is extreme.
    #[inline(never)]
    fn plain_depth(
        &self,
        events: impl Iterator<Item = Event>,
        follow: impl Fn(i64, i64) -> bool,
    ) -> Option<usize> {
        const MOST_STEPS: usize = 8;
        /// Within so many ticks of 0, a time and a window never overflow. That is 146 years of nanoseconds.
        const FARTHEST: i64 = (1 << 62) - 1;
        if self.steps > MOST_STEPS || !self.mode.forbids_nothing() || self.window > FARTHEST as u64
        {
            return None;
        }
        let (window, last_step) = (self.window as i64, 1 << (self.steps - 1));
        // For each step, when the window ends of the latest chain that awaits it. A chain that is too
        // late moves on like any other, since it stays too late. A row without a step gets spare places.
        let mut deadlines = [i64::MIN; MOST_STEPS + 2];
        let (mut reached, mut several, mut latest) = (0, 0, -FARTHEST);
        for Event { time, mask } in events {
            if !follow(std::mem::replace(&mut latest, time), time) {
                return None;
            }
            let step = (mask | 1 << MOST_STEPS).trailing_zeros() as usize;
            several |= mask & mask.wrapping_sub(1);
            deadlines[0] = time.wrapping_add(window);
            deadlines[step + 1] = deadlines[step];
            reached |= select_unpredictable(deadlines[step] >= time, mask, 0);
            // No other row can undo a whole chain, and the users with the most rows tend to have one early.
            if reached >= last_step {
                break;
            }
        }
        (several == 0 && latest <= FARTHEST).then_some(reached.trailing_ones() as usize)
    }

    /// Standard order is the best order for tied rows, unless some meet several steps.
    #[inline]
    fn needs_matching(&self, tied: &[Event]) -> bool {
        tied.len() > 1
            && self.mode.forbids_nothing()
            && tied.iter().any(|event| event.mask.count_ones() > 1)
    }

    #[inline]
    fn advance(&mut self, event: Event) {
        if !self.mode.forbids_equal_times() {
            self.ready.absorb(&mut self.fresh);
        }
        let broken = self.mode.broken_by(event.mask);
        self.fresh.live &= !broken;
        for step in bits(event.mask & (self.ready.live | 1)) {
            if let Some(start) = self.start_of_chain(step, event.time) {
                self.reach(step + 1, start);
            }
        }
        self.ready.live &= !broken;
    }

    /// Takes each chain as far as the tied rows can carry it.
    fn advance_in_any_order(&mut self, tied: &[Event]) {
        self.ties.reset(tied, self.steps);
        // Steps `first..end` are filled. A later `first` never ends sooner, so `end` only grows.
        let mut end = 0;
        for first in 0..self.steps {
            end = end.max(first);
            if let Some(start) = self.start_of_chain(first, tied[0].time) {
                while end < self.steps && self.ties.fill(end) {
                    end += 1;
                }
                (first + 1..=end).for_each(|depth| self.reach(depth, start));
            }
            self.ties.release(first);
        }
    }

    /// The start of the best chain that can take `step` at time `now`.
    #[inline]
    fn start_of_chain(&self, step: usize, now: i64) -> Option<i64> {
        if step == 0 {
            return Some(now);
        }
        let start = self.ready.start[step];
        (self.ready.live >> step & 1 == 1 && now.abs_diff(start) <= self.window).then_some(start)
    }

    #[inline]
    fn reach(&mut self, depth: usize, start: i64) {
        self.depth = self.depth.max(depth);
        if depth < self.steps {
            self.fresh.offer(depth, start);
        }
    }
}

impl UserKernel<Event> for Depth {
    type Answer = usize;

    /// Without both of the first two steps, only the first can be reached.
    #[inline]
    fn obvious(&self, met: u64) -> Option<usize> {
        (met & 0b11 != 0b11).then_some(met as usize & 1)
    }

    /// It gives up at tied rows, which have yet to be put into standard order.
    #[inline]
    fn at_a_glance(&self, events: impl Iterator<Item = Event>) -> Option<usize> {
        self.plain_depth(events, |before, now| before < now)
    }

    #[inline]
    fn answer(&mut self, events: &[Event]) -> usize {
        self.depth(events)
    }
}
