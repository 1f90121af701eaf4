//! Attempts compete for *seats*, and the best one in each seat is reported.
//!
//! There is one seat for each `per` value. For totals, each entry that opens an attempt has its own.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use super::rules::{FunnelRow, FunnelRules};
use super::winner::{ReachedStep, Winner};
use crate::kernel::event::LabelBytes;

/// Is told the best attempt from each entry. Entries are known by their index among the rows.
pub trait Judge<'a> {
    /// Whether an attempt from this entry is of interest.
    fn admits(&self, entry: usize) -> bool;

    /// Takes an attempt whose steps span these times. `steps` is asked for only if it is needed.
    fn offer(
        &mut self,
        entry: usize,
        depth: usize,
        span: [i64; 2],
        steps: impl FnOnce() -> Vec<ReachedStep<'a>>,
    );
}

/// Notes when the attempt from each entry completes.
pub struct Completions<'e> {
    pub steps: usize,
    pub ends: &'e mut [i64],
}

impl<'a> Judge<'a> for Completions<'_> {
    fn admits(&self, _: usize) -> bool {
        true
    }

    fn offer(
        &mut self,
        entry: usize,
        depth: usize,
        [_, end]: [i64; 2],
        _: impl FnOnce() -> Vec<ReachedStep<'a>>,
    ) {
        if depth == self.steps {
            self.ends[entry] = end;
        }
    }
}

/// The latest time that the rows with one held value took a seat.
#[derive(Clone, Copy, Debug)]
struct Turn {
    seat: usize,
    entered: i64,
    /// For totals: when that attempt completes, or its window ends.
    closes: i64,
}

/// Scratch space that is reused from user to user.
#[derive(Clone, Debug, Default)]
pub struct Seating {
    /// For each row with the current held value, the seat that it competes for.
    seats: Vec<Option<usize>>,
    turns: Vec<Turn>,
}

impl Seating {
    /// The memory for one row.
    pub const BYTES_FOR_ROW: usize = size_of::<Option<usize>>();
}

/// One user's contest, which goes through the held values one by one.
pub struct Contest<'a, 's> {
    rules: &'s FunnelRules,
    seating: &'s mut Seating,
    hold: LabelBytes<'a>,
    winners: Vec<Winner<'a>>,
    /// For each `per` value, its latest seat, and its place among the turns.
    places: BTreeMap<LabelBytes<'a>, (usize, usize)>,
}

impl<'a, 's> Contest<'a, 's> {
    pub fn new(rules: &'s FunnelRules, seating: &'s mut Seating) -> Self {
        let (hold, winners, places) = (LabelBytes::NULL, Vec::new(), BTreeMap::new());
        Self { rules, seating, hold, winners, places }
    }

    /// Seats the entries among `rows`, which share a held value. For totals, `ends` has the time at
    /// which the attempt from each of them completes.
    pub fn seat(&mut self, rows: &[FunnelRow<'a>], ends: &[i64]) {
        let Self { rules, seating: Seating { seats, turns }, winners, places, .. } = self;
        let (opening, has_one_entry) =
            (rules.opening_steps(), rules.totals || rules.mode.first_entry());
        self.hold = rows[0].hold;
        turns.clear();
        seats.clear();
        seats.resize(rows.len(), None);
        // Neighbours mostly share their `per` value, so the map is seldom asked.
        let mut recent: Option<(LabelBytes, usize)> = None;
        for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.event.mask & opening != 0)
        {
            let (time, window_end) = (row.event.time, rules.window_end(row.event.time));
            let mut new_seat = || {
                winners.push(Winner::new(row.per));
                winners.len() - 1
            };
            let place = recent.filter(|&(per, _)| per == row.per).map(|(_, place)| place);
            let place = place.unwrap_or_else(|| {
                let known = places.get(&row.per).copied();
                let is_current = |&(seat, place): &(usize, usize)| {
                    turns.get(place).is_some_and(|turn| turn.seat == seat)
                };
                if let Some((_, place)) = known.filter(is_current) {
                    return place;
                }
                let seat = known.filter(|_| !rules.totals).map_or_else(&mut new_seat, |old| old.0);
                places.insert(row.per, (seat, turns.len()));
                turns.push(Turn { seat, entered: time, closes: window_end });
                turns.len() - 1
            });
            recent = Some((row.per, place));
            let turn = &mut turns[place];
            if rules.totals && time > turn.closes {
                *turn = Turn { seat: new_seat(), entered: time, closes: window_end };
                places.insert(row.per, (turn.seat, place));
            }
            if has_one_entry && time > turn.entered {
                continue;
            }
            if rules.totals {
                turn.closes = turn.closes.min(ends[index]);
            }
            seats[index] = Some(turn.seat);
            winners[turn.seat].is_open |= rules.is_running(time);
        }
    }

    /// Whether `rows`, in order of time, can change nothing if no attempt among them passes `depth`.
    /// That holds for most held values, and is quicker to see than to seat them.
    pub fn is_out_of_reach(&self, rows: &[FunnelRow<'a>], depth: usize) -> bool {
        let ([winner], [first, ..], false) = (&self.winners[..], rows, self.rules.totals) else {
            return false;
        };
        let is_idle =
            |row: &FunnelRow| row.per == winner.per && !self.rules.is_running(row.event.time);
        self.beats(winner, depth, first.event.time) && rows.iter().all(is_idle)
    }

    /// Whether `winner` beats every attempt of this `depth` that is `entered` then or later.
    fn beats(&self, winner: &Winner, depth: usize, entered: i64) -> bool {
        let best = &winner.steps;
        let is_earlier = || !self.rules.mode.latest_entry() && best[0].0 < entered;
        best.len() > depth || (best.len() == depth && is_earlier())
    }

    /// Whether no attempt of this `depth` from the seated entries can win.
    pub fn is_decided(&self, depth: usize) -> bool {
        let is_beaten = |turn: &Turn| self.beats(&self.winners[turn.seat], depth, turn.entered);
        if self.rules.totals {
            // The turns name only the latest seats, and no other held value competes for any.
            let newest = self.winners.iter().rev();
            let mut own = newest.take_while(|won| won.steps.is_empty() || won.hold == self.hold);
            return own.all(|winner| !winner.steps.is_empty());
        }
        self.seating.turns.iter().all(is_beaten)
    }

    /// What decides between attempts before the steps in between do. Less is better.
    fn rank(&self, depth: usize, [entry, end]: [i64; 2]) -> impl Ord + use<> {
        let times = if self.rules.mode.latest_entry() { [end, !entry] } else { [entry, end] };
        (Reverse(depth), times)
    }

    /// By `per` value, and then by entry.
    pub fn into_winners(self) -> Vec<Winner<'a>> {
        let Self { rules, mut winners, .. } = self;
        winners.sort_by_key(|winner| (winner.per, winner.steps[0].0));
        for attempts in winners.chunk_by_mut(|a, b| a.per == b.per) {
            for (number, winner) in (1..).zip(attempts) {
                winner.number = number;
                // Another held value's first entry does not keep this attempt open.
                let may_go_on = !rules.mode.first_entry() || rules.is_running(winner.steps[0].0);
                winner.is_open &= may_go_on && winner.steps.len() < rules.steps;
            }
        }
        winners
    }
}

impl<'a> Judge<'a> for Contest<'a, '_> {
    #[inline]
    fn admits(&self, entry: usize) -> bool {
        self.seating.seats[entry].is_some()
    }

    #[inline]
    fn offer(
        &mut self,
        entry: usize,
        depth: usize,
        span: [i64; 2],
        steps: impl FnOnce() -> Vec<ReachedStep<'a>>,
    ) {
        let Some(seat) = self.seating.seats[entry] else { return };
        let best = &self.winners[seat].steps;
        let by_rank = best.last().map_or(Ordering::Less, |last| {
            self.rank(depth, span).cmp(&self.rank(best.len(), [best[0].0, last.0]))
        });
        if by_rank.is_gt() {
            return;
        }
        let steps = steps();
        let by_times = || steps.iter().map(|step| step.0).cmp(best.iter().map(|step| step.0));
        if by_rank.then_with(by_times).then_with(|| steps.cmp(best)).is_lt() {
            (self.winners[seat].steps, self.winners[seat].hold) = (steps, self.hold);
        }
    }
}
