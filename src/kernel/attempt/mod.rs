//! The winning attempts at a funnel, with the time of each step.
//!
//! Every entry has one best attempt, which `ordered` or `any_order` finds in a single pass from
//! the last row to the first. The attempts then compete here.

mod any_order;
mod ordered;
mod pool;

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::choose;
use super::event::{Event, Label, sort};
use super::funnel::{Funnel, Mode};
use ordered::Ordered;

/// A row, with all that the options of a funnel make of it.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// Its time and steps.
    pub event: Event,
    /// Bit `i` is set if it blocks the move from step `i + 1` to the next.
    pub blocks: u64,
    /// What all steps of an attempt share.
    pub hold: Label<'a>,
    /// On an entry, which winner it competes for.
    pub per: Label<'a>,
    /// What is returned with its step.
    pub carry: Label<'a>,
}

impl From<Event> for Row<'_> {
    fn from(event: Event) -> Self {
        Self { event, blocks: 0, hold: Label::NULL, per: Label::NULL, carry: Label::NULL }
    }
}

/// A step that was reached: its time, and what its row carries.
pub type Step<'a> = (i64, Label<'a>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    Default,
    Increase,
    FirstEntry,
    LatestEntry,
    AnyOrder,
}

/// Which attempts count, and which of them wins.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    increase: bool,
    first_entry: bool,
    latest_entry: bool,
    /// Steps may come in any order.
    pub any_order: bool,
}

impl Rules {
    /// Reads a comma-separated list of mode names.
    pub fn parse(list: &str) -> Result<Self, String> {
        use Rule::*;
        let names = [
            ("default", Default),
            ("increase", Increase),
            ("first_entry", FirstEntry),
            ("latest_entry", LatestEntry),
            ("any_order", AnyOrder),
        ];
        let named =
            list.split(',').map(|name| choose(name, &names)).collect::<Result<Vec<_>, _>>()?;
        match [Increase, FirstEntry, LatestEntry, AnyOrder].map(|rule| named.contains(&rule)) {
            [_, true, true, _] => Err("cannot have both first_entry and latest_entry".into()),
            [true, _, _, true] => Err("cannot have both any_order and increase".into()),
            [increase, first_entry, latest_entry, any_order] => {
                Ok(Self { increase, first_entry, latest_entry, any_order })
            }
        }
    }
}

/// What decides between attempts before the steps in between do. Less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank(std::cmp::Reverse<usize>, i64, i64);

/// The best attempt so far for each `per` value.
struct Contest<'a> {
    rules: Rules,
    winners: BTreeMap<Label<'a>, Vec<Step<'a>>>,
    /// Under `first_entry`, the one time at which each `per` value may enter.
    entries: BTreeMap<Label<'a>, i64>,
}

impl<'a> Contest<'a> {
    fn rank(&self, depth: usize, entry: i64, end: i64) -> Rank {
        let depth = std::cmp::Reverse(depth);
        if self.rules.latest_entry { Rank(depth, end, !entry) } else { Rank(depth, entry, end) }
    }

    fn may_enter(&self, row: &Row<'a>) -> bool {
        !self.rules.first_entry || self.entries.get(&row.per) == Some(&row.event.time)
    }

    /// `steps` is asked for only if the attempt can win.
    #[inline]
    fn offer(
        &mut self,
        entry: &Row<'a>,
        depth: usize,
        end: i64,
        steps: impl FnOnce() -> Vec<Step<'a>>,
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
        let by_times =
            |best: &[Step]| steps.iter().map(|step| step.0).cmp(best.iter().map(|step| step.0));
        if best.is_none_or(|best| {
            by_rank.then_with(|| by_times(best)).then_with(|| steps.cmp(best)).is_lt()
        }) {
            self.winners.insert(entry.per, steps);
        }
    }
}

/// A funnel's parameters, and scratch space that is reused from user to user.
#[derive(Clone, Debug)]
pub struct Attempts {
    window: u64,
    rules: Rules,
    funnel: Funnel,
    steps: usize,
    events: Vec<Event>,
    ordered: Ordered,
}

impl Attempts {
    /// A funnel of 1 to 64 `steps`, to be completed within `window` ticks.
    pub fn new(window: u64, rules: Rules, steps: usize) -> Self {
        let (funnel, ordered) = (
            Funnel::new(window, Mode::default(), steps),
            Ordered::new(window, steps, rules.increase),
        );
        Self { window, rules, funnel, steps, events: Vec::new(), ordered }
    }

    /// The memory that [`Self::winners`] may take for `rows`.
    pub fn scratch_bytes(&self, rows: &[Row]) -> usize {
        /// Up to so many rows, the worst case is too small to be worth a look at them.
        const FEW_ROWS: usize = 64;
        /// A winner's place in the maps of a [`Contest`].
        const WINNER_BYTES: usize = 128;
        let (steps_met, winners) = match rows.len() {
            few @ ..=FEW_ROWS => (few * self.steps, few),
            _ => (
                rows.iter().map(|row| row.event.mask.count_ones() as usize).sum(),
                rows.chunk_by(|a, b| a.per == b.per).count(),
            ),
        };
        let in_vectors = rows.len() * (size_of::<Event>() + size_of::<usize>())
            + steps_met * Ordered::BYTES_FOR_STEP;
        2 * in_vectors + winners * (WINNER_BYTES + self.steps * size_of::<Step>())
    }

    /// The steps of the winning attempt for each `per` value. `rows` are sorted by hold, time and carry.
    pub fn winners<'a>(&mut self, rows: &[Row<'a>]) -> BTreeMap<Label<'a>, Vec<Step<'a>>> {
        let mut contest =
            Contest { rules: self.rules, winners: BTreeMap::new(), entries: BTreeMap::new() };
        let opening = if self.rules.any_order { u64::MAX } else { 1 };
        for rows in rows.chunk_by(|a, b| a.hold == b.hold) {
            let mut entries = rows.iter().filter(|row| row.event.mask & opening != 0);
            if self.rules.first_entry {
                contest.entries.clear();
                contest.entries.extend(entries.clone().rev().map(|row| (row.per, row.event.time)));
            }
            if self.rules.any_order {
                any_order::compete(rows, self.window, &mut contest);
                continue;
            }
            let Some(first) = entries.next() else { continue };
            let has_one_winner = entries.all(|row| row.per == first.per);
            for depth in (1..=self.most_depth(rows)).rev() {
                let is_beaten =
                    contest.winners.get(&first.per).is_some_and(|best| best.len() > depth);
                if !(has_one_winner && is_beaten) {
                    self.ordered.compete(rows, depth, &mut contest);
                }
            }
        }
        contest.winners
    }

    /// No rule or option makes an attempt deeper than the plain funnel.
    fn most_depth(&mut self, rows: &[Row]) -> usize {
        self.events.clear();
        self.events.extend(rows.iter().map(|row| row.event));
        sort(&mut self.events);
        self.funnel.depth(&self.events)
    }
}
