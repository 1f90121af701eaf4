//! The rows of the earliest match.

use super::matcher::{Gap, Pattern, rows_meeting};
use crate::kernel::event::Event;
use crate::kernel::user::UserKernel;

/// The times of a pattern's earliest match.
#[derive(Clone, Debug)]
pub struct EarliestMatch(pub Pattern);

impl UserKernel<Event> for EarliestMatch {
    type Answer = Vec<i64>;

    fn scratch_bytes(&self, events: &[Event]) -> usize {
        self.0.scratch_bytes(events) + events.len() * self.0.elements.len() * 2 * size_of::<usize>()
    }

    fn answer(&mut self, events: &[Event]) -> Vec<i64> {
        self.0.earliest(events)
    }
}

impl Pattern {
    /// The times of the `(?N)` elements in the earliest match; without one, in the earliest match of
    /// the longest prefix that ends with such an element.
    fn earliest(&mut self, events: &[Event]) -> Vec<i64> {
        let matched = self.longest_prefix(events);
        let is_named = |element: usize| self.elements[element].mask != u64::MAX;
        let length = match matched == self.elements.len() {
            true => matched,
            false => (0..matched).rfind(|&element| is_named(element)).map_or(0, |last| last + 1),
        };
        // For each element, from the last, the rows from which the rest can be matched.
        let mut viable = vec![Vec::new(); length];
        for element in (0..length).rev() {
            let leads_on = |&row: &usize| {
                viable
                    .get(element + 1)
                    .is_none_or(|next| self.follower(events, row, element + 1, next).is_some())
            };
            viable[element] =
                rows_meeting(events, self.elements[element].mask, 0).filter(leads_on).collect();
        }
        let first = viable.first().and_then(|rows| rows.first()).map(|&row| (0, row));
        let next = |&(element, row): &(usize, usize)| {
            Some((element + 1, self.follower(events, row, element + 1, viable.get(element + 1)?)?))
        };
        std::iter::successors(first, next)
            .filter(|&(element, _)| is_named(element))
            .map(|(_, row)| events[row].time)
            .collect()
    }

    /// The first of the `rows` that can be `element` when `previous` is the one before it.
    fn follower(
        &self,
        events: &[Event],
        previous: usize,
        element: usize,
        rows: &[usize],
    ) -> Option<usize> {
        let later = &rows[rows.partition_point(|&row| row <= previous)..];
        let age = |row: usize| events[row].time.abs_diff(events[previous].time);
        match &self.elements[element].gap {
            Gap::Adjacent => later.first().copied().filter(|&row| row == previous + 1),
            Gap::Within(ranges) => ranges.iter().find_map(|range| {
                later
                    .get(later.partition_point(|&row| age(row) < *range.start()))
                    .copied()
                    .filter(|&row| age(row) <= *range.end())
            }),
        }
    }
}
