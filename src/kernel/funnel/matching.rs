//! One row fills one step, so rows that meet several steps need a small bipartite matching.

use crate::kernel::event::{Event, MAX_CONDITIONS, bits};

/// Marks a place that nobody holds.
pub const FREE: u8 = u8::MAX;

/// Gives `seeker` one of its `places`, and moves other seekers to other places if that makes room.
/// If there is no way, it changes nothing and gives false.
///
/// Seekers are numbered below 64, and `holders` has the seeker in each place. `visited` starts as 0.
pub fn assign<I: Iterator<Item = usize>>(
    seeker: usize,
    places: &impl Fn(usize) -> I,
    holders: &mut [u8],
    visited: &mut u64,
) -> bool {
    *visited |= 1 << seeker;
    let free = places(seeker).find(|&place| holders[place] == FREE);
    let place = free.or_else(|| {
        places(seeker).find(|&place| {
            let holder = usize::from(holders[place]);
            *visited >> holder & 1 == 0 && assign(holder, places, holders, visited)
        })
    });
    place.map(|place| holders[place] = seeker as u8).is_some()
}

/// A matching between steps and rows that share one time. Steps count from 0.
#[derive(Clone, Debug, Default)]
pub struct Ties {
    /// For each step, the rows that can fill it.
    candidates: Vec<Vec<usize>>,
    /// For each row, the step that it fills.
    holders: Vec<u8>,
    free_rows: usize,
}

impl Ties {
    /// Starts over with `rows` and no step filled.
    pub fn reset(&mut self, rows: &[Event], steps: usize) {
        self.candidates.resize_with(steps, Vec::new);
        self.candidates.iter_mut().for_each(Vec::clear);
        self.holders.clear();
        // With as many candidates as there are steps, one is always free, so more are of no use.
        let mut wanted = u64::MAX >> (MAX_CONDITIONS - steps);
        for event in rows {
            if event.mask & wanted == 0 {
                continue;
            }
            for step in bits(event.mask & wanted) {
                self.candidates[step].push(self.holders.len());
                if self.candidates[step].len() == steps {
                    wanted &= !(1 << step);
                }
            }
            self.holders.push(FREE);
        }
        self.free_rows = self.holders.len();
    }

    /// Fills `step` too, moving other steps to other rows if need be. False if that is impossible.
    pub fn fill(&mut self, step: usize) -> bool {
        let rows = |step: usize| self.candidates[step].iter().copied();
        let filled = self.free_rows > 0 && assign(step, &rows, &mut self.holders, &mut 0);
        self.free_rows -= usize::from(filled);
        filled
    }

    /// Frees the row that fills `step`, if there is one.
    pub fn release(&mut self, step: usize) {
        if let Some(&row) = self.candidates[step].iter().find(|&&r| self.holders[r] == step as u8) {
            self.holders[row] = FREE;
            self.free_rows += 1;
        }
    }
}
