//! Gives steps to tied rows, each row at most one: a small bipartite matching.

use crate::kernel::event::{Event, MAX_CONDITIONS, bits};

/// A matching between steps and rows that share one time. Steps count from 0.
#[derive(Clone, Debug, Default)]
pub struct Ties {
    /// For each step, the rows that can fill it.
    candidates: Vec<Vec<usize>>,
    /// For each row, the step that it fills.
    holders: Vec<Option<usize>>,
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
            self.holders.push(None);
        }
        self.free_rows = self.holders.len();
    }

    /// Fills `step` too, moving other steps to other rows if need be. False if that is impossible.
    pub fn fill(&mut self, step: usize) -> bool {
        let filled = self.free_rows > 0 && self.augment(step, &mut 0);
        self.free_rows -= usize::from(filled);
        filled
    }

    /// Frees the row that fills `step`, if there is one.
    pub fn release(&mut self, step: usize) {
        if let Some(&row) = self.candidates[step].iter().find(|&&r| self.holders[r] == Some(step)) {
            self.holders[row] = None;
            self.free_rows += 1;
        }
    }

    fn augment(&mut self, step: usize, visited: &mut u64) -> bool {
        *visited |= 1 << step;
        if let Some(&row) = self.candidates[step].iter().find(|&&row| self.holders[row].is_none()) {
            self.holders[row] = Some(step);
            return true;
        }
        for index in 0..self.candidates[step].len() {
            let row = self.candidates[step][index];
            let movable = self.holders[row].filter(|holder| *visited >> holder & 1 == 0);
            if movable.is_some_and(|holder| self.augment(holder, visited)) {
                self.holders[row] = Some(step);
                return true;
            }
        }
        false
    }
}
