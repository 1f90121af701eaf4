//! Sequence patterns, matched without backtracking in O(events × elements).
//!
//! One element at a time, the matcher lists the rows at which a match of the pattern so far can
//! end, each with the latest row at which such a match can start. Matches that start late and end
//! early leave the most room for others, so that is all that counting needs.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::kernel::event::Event;
use crate::kernel::user::UserKernel;

#[derive(Clone, Debug)]
pub(super) struct Element {
    /// The element takes an event that meets any of these conditions.
    pub(super) mask: u64,
    /// What lies between the previous element and this one.
    pub(super) gap: Gap,
}

#[derive(Clone, Debug)]
pub(super) enum Gap {
    Adjacent,
    /// Any events, as long as the elapsed ticks fall in one of these ranges.
    Within(Vec<RangeInclusive<u64>>),
}

/// A match of the first few elements, from one row to another.
#[derive(Clone, Copy, Debug)]
struct PartialMatch {
    first: usize,
    last: usize,
}

/// A parsed pattern, and scratch space that is reused from user to user.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub(super) elements: Vec<Element>,
    /// The conditions that the pattern names, as a mask.
    named: u64,
    spans: Vec<PartialMatch>,
    longer_spans: Vec<PartialMatch>,
    windows: Vec<SlidingMax>,
}

impl Pattern {
    pub(super) fn new(elements: Vec<Element>) -> Self {
        let masks = elements.iter().map(|element| element.mask);
        let named = masks.filter(|&mask| mask != u64::MAX).fold(0, |all, mask| all | mask);
        Self { elements, named, spans: Vec::new(), longer_spans: Vec::new(), windows: Vec::new() }
    }

    /// The largest number of matches that neither overlap nor interleave.
    ///
    /// `events` are in standard order, and each meets a condition.
    pub fn count(&mut self, events: &[Event]) -> usize {
        if events.len() < self.elements.len() || self.longest_prefix(events) < self.elements.len() {
            return 0;
        }
        let (mut count, mut free) = (0, 0);
        for span in &self.spans {
            if span.first >= free {
                (count, free) = (count + 1, span.last + 1);
            }
        }
        count
    }

    /// How many elements can be matched. If all can, their matches are left in `spans`.
    pub(super) fn longest_prefix(&mut self, events: &[Event]) -> usize {
        self.spans.clear();
        let starts = rows_meeting(events, self.elements[0].mask, 0);
        self.spans.extend(starts.map(|row| PartialMatch { first: row, last: row }));
        let elements = 0..self.elements.len();
        let matches = |&element: &usize| {
            if element > 0 {
                self.extend_spans(events, element);
            }
            !self.spans.is_empty()
        };
        elements.take_while(matches).count()
    }

    fn extend_spans(&mut self, events: &[Event], element: usize) {
        let Self { elements, spans, longer_spans, windows, .. } = self;
        let Some(earliest) = spans.first() else { return };
        let Element { mask, gap } = &elements[element];
        longer_spans.clear();
        match gap {
            Gap::Adjacent => longer_spans.extend(
                spans
                    .iter()
                    .map(|span| PartialMatch { last: span.last + 1, ..*span })
                    .filter(|span| events.get(span.last).is_some_and(|e| e.mask & mask != 0)),
            ),
            Gap::Within(ranges) => {
                windows.resize_with(ranges.len().max(windows.len()), SlidingMax::default);
                windows[..ranges.len()].iter_mut().for_each(SlidingMax::reset);
                for row in rows_meeting(events, *mask, earliest.last + 1) {
                    let starts = (windows.iter_mut().zip(ranges))
                        .filter_map(|(window, range)| window.slide(spans, events, row, range));
                    longer_spans
                        .extend(starts.max().map(|first| PartialMatch { first, last: row }));
                }
            }
        }
        std::mem::swap(spans, longer_spans);
    }
}

impl UserKernel<Event> for Pattern {
    /// The number of matches.
    type Answer = i64;

    #[inline]
    fn obvious(&self, met: u64) -> Option<i64> {
        (met & self.named != self.named).then_some(0)
    }

    /// Two lists of partial matches and the windows over them, in vectors that double.
    fn scratch_bytes(&self, events: &[Event]) -> usize {
        events.len() * 3 * 2 * size_of::<PartialMatch>()
    }

    fn answer(&mut self, events: &[Event]) -> i64 {
        self.count(events) as i64
    }
}

pub(super) fn rows_meeting(
    events: &[Event],
    mask: u64,
    from: usize,
) -> impl Iterator<Item = usize> {
    (from..events.len()).filter(move |&row| events[row].mask & mask != 0)
}

/// A sliding maximum: the latest start among the spans that ended within a range of ticks ago.
#[derive(Clone, Debug, Default)]
struct SlidingMax {
    admitted: usize,
    /// Ends rise and starts fall from front to back.
    best: VecDeque<PartialMatch>,
}

impl SlidingMax {
    fn reset(&mut self) {
        self.admitted = 0;
        self.best.clear();
    }

    #[inline]
    fn slide(
        &mut self,
        spans: &[PartialMatch],
        events: &[Event],
        row: usize,
        range: &RangeInclusive<u64>,
    ) -> Option<usize> {
        let age = |span: &PartialMatch| events[row].time.abs_diff(events[span.last].time);
        let old_enough = |span: &&PartialMatch| span.last < row && age(span) >= *range.start();
        while let Some(span) = spans.get(self.admitted).filter(old_enough) {
            while self.best.back().is_some_and(|worse| worse.first <= span.first) {
                self.best.pop_back();
            }
            self.best.push_back(*span);
            self.admitted += 1;
        }
        while self.best.front().is_some_and(|span| age(span) > *range.end()) {
            self.best.pop_front();
        }
        self.best.front().map(|span| span.first)
    }
}
