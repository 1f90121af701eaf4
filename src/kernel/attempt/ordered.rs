//! The best attempt of a given depth from each entry, where steps come in order.
//!
//! Two chains that cross can swap their ends, so among the chains from an entry one is the earliest
//! at every step. It takes as many steps as it can at each time, and then moves to the first later
//! time from which the depth can still be reached. Going backwards, that time is always at hand.

use std::ops::Range;

use super::pool::Pools;
use super::{Contest, Row, Step};
use crate::kernel::event::{MAX_CONDITIONS, bits};

/// The rest of a chain, from the steps that it takes at one time.
#[derive(Clone, Debug)]
struct Link {
    time: i64,
    /// Rows of that time, in [`Pools`].
    pool: Range<usize>,
    steps: Range<usize>,
    next: Option<usize>,
    end: i64,
}

#[derive(Clone, Debug)]
pub struct Ordered {
    window: u64,
    increase: bool,
    pools: Pools,
    links: Vec<Link>,
    /// Entry rows, and their first links.
    entries: Vec<(usize, Link)>,
    /// For each step, the earliest link that starts with it and can be reached from here.
    ahead: [Option<usize>; MAX_CONDITIONS],
}

impl Ordered {
    pub fn new(window: u64, steps: usize, increase: bool) -> Self {
        Self {
            window,
            increase,
            pools: Pools::new(steps),
            links: Vec::new(),
            entries: Vec::new(),
            ahead: [None; _],
        }
    }

    /// The memory for one step that one row meets.
    pub const BYTES_FOR_STEP: usize = size_of::<(usize, Link)>();

    pub fn compete<'a>(&mut self, rows: &[Row<'a>], depth: usize, contest: &mut Contest<'a>) {
        self.pools.clear();
        self.links.clear();
        self.entries.clear();
        self.ahead[..depth].fill(None);
        let later_steps = u64::MAX >> (MAX_CONDITIONS - depth) & !1;
        let mut start = rows.len();
        for tied in rows.chunk_by(|a, b| a.event.time == b.event.time).rev() {
            start -= tied.len();
            let (time, pool) = (tied[0].event.time, self.pools.add(tied, start));
            let (met, blocks) = tied
                .iter()
                .fold((0, 0), |(met, blocks), row| (met | row.event.mask, blocks | row.blocks));
            for (index, _) in (start..)
                .zip(tied)
                .filter(|(_, row)| row.event.mask & 1 != 0 && contest.may_enter(row))
            {
                let link = self.link(rows, time, &pool, 0..depth, Some(index));
                self.entries.extend(
                    link.filter(|link| link.end.abs_diff(time) <= self.window)
                        .map(|link| (index, link)),
                );
            }
            let known = self.links.len();
            for step in bits(met & later_steps) {
                let link = self.link(rows, time, &pool, step..depth, None);
                self.links.extend(link);
            }
            bits(blocks << 1 & later_steps).for_each(|step| self.ahead[step] = None);
            for (index, link) in self.links.iter().enumerate().skip(known) {
                self.ahead[link.steps.start] = Some(index);
            }
        }
        let Self { pools, links, entries, .. } = self;
        for (entry, link) in entries.iter().rev() {
            contest.offer(&rows[*entry], depth, link.end, || {
                let mut steps = Vec::<Step>::with_capacity(depth);
                for link in
                    std::iter::successors(Some(link), |link| link.next.map(|next| &links[next]))
                {
                    let entry = (link.steps.start == 0).then_some(*entry);
                    pools.carried(rows, &link.pool, link.steps.clone(), entry, |carry| {
                        steps.push((link.time, carry))
                    });
                }
                steps
            });
        }
    }

    /// The earliest way to take all `steps`, the first of them at this `time`.
    #[inline]
    fn link(
        &mut self,
        rows: &[Row],
        time: i64,
        pool: &Range<usize>,
        steps: Range<usize>,
        entry: Option<usize>,
    ) -> Option<Link> {
        let most =
            if self.increase { 1 } else { self.pools.reach(rows, pool, steps.clone(), entry) };
        (steps.start + 1..=steps.start + most).rev().find_map(|awaited| {
            let next = if awaited == steps.end { None } else { Some(self.ahead[awaited]?) };
            let end = next.map_or(time, |next| self.links[next].end);
            Some(Link { time, pool: pool.clone(), steps: steps.start..awaited, next, end })
        })
    }
}
