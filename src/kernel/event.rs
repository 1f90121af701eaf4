//! One row as the kernels see it.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

/// The most conditions that an [`Event`] can record.
pub const MAX_CONDITIONS: usize = u64::BITS as usize;

/// A row's time and the conditions that it meets.
///
/// Events sort in the *standard order*: by time, then by their ascending lists of conditions
/// (`A`, `AB`, `AC`, `B`), with events that meet none last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Event {
    /// Ticks of the time column's unit.
    pub time: i64,
    /// Bit `i` is set when the row meets condition `i + 1`.
    pub mask: u64,
}

impl Ord for Event {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match self.time.cmp(&other.time) {
            Ordering::Equal => compare_condition_lists(self.mask, other.mask),
            unequal => unequal,
        }
    }
}

impl PartialOrd for Event {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cold]
fn compare_condition_lists(a: u64, b: u64) -> Ordering {
    if a == b || a == 0 || b == 0 {
        return (a == 0).cmp(&(b == 0));
    }
    let common = (a ^ b).trailing_zeros();
    match (a >> common, b >> common) {
        (0, _) => Ordering::Less,
        (_, 0) => Ordering::Greater,
        (a, b) => a.trailing_zeros().cmp(&b.trailing_zeros()),
    }
}

/// A value of any type, as bytes that compare as the value does. NULL has none, and sorts last.
#[derive(Clone, Copy, Debug)]
pub struct LabelBytes<'a>(pub &'a [u8]);

impl LabelBytes<'_> {
    /// No value.
    pub const NULL: Self = Self(&[]);
}

impl Ord for LabelBytes<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        // Numbers take 9 bytes, which two overlapping words compare faster than a call of `memcmp`.
        let ends = |bytes: &[u8]| {
            let (head, tail) = (bytes.first_chunk()?, bytes.last_chunk()?);
            Some(
                u128::from(u64::from_be_bytes(*head)) << 64 | u128::from(u64::from_be_bytes(*tail)),
            )
        };
        if self.0.len() == other.0.len()
            && self.0.len() <= size_of::<u128>()
            && let (Some(own), Some(others)) = (ends(self.0), ends(other.0))
        {
            return own.cmp(&others);
        }
        match (self.0.is_empty(), other.0.is_empty()) {
            (false, false) => self.0.cmp(other.0),
            (is_null, other_is_null) => is_null.cmp(&other_is_null),
        }
    }
}

impl PartialOrd for LabelBytes<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for LabelBytes<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.cmp(other).is_eq()
    }
}

impl Eq for LabelBytes<'_> {}

/// Puts events into standard order; fastest if they are nearly so, as in most logs.
pub fn sort(events: &mut [Event]) {
    /// From this length on, merging the sorted stretches pays for its scratch space.
    const LONG_HISTORY: usize = 1_024;
    if events.len() >= LONG_HISTORY {
        return events.sort();
    }
    // An insertion sort, for as long as it has little to move.
    let mut moves_left = 64 + 2 * events.len();
    for next in 1..events.len() {
        let (event, mut place) = (events[next], next);
        while place > 0 && event < events[place - 1] {
            events[place] = events[place - 1];
            place -= 1;
        }
        events[place] = event;
        match moves_left.checked_sub(next - place) {
            Some(left) => moves_left = left,
            None => return events.sort_unstable(),
        }
    }
}

/// The positions of the set bits, lowest first.
pub fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lowest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_sort_as_their_bytes_with_null_last() {
        let of_length = |length: usize| {
            (0..length).flat_map(move |place| {
                [0, 255].map(|byte| {
                    Vec::from_iter((0..length).map(|at| if at == place { byte } else { 7 }))
                })
            })
        };
        let labels = Vec::from_iter((1..20).flat_map(of_length).chain([Vec::new()]));
        for (a, b) in labels.iter().flat_map(|a| labels.iter().map(move |b| (a, b))) {
            assert_eq!(
                LabelBytes(a).cmp(&LabelBytes(b)),
                (a.is_empty(), a).cmp(&(b.is_empty(), b))
            );
        }
    }

    #[test]
    fn ties_sort_by_their_condition_lists() {
        let mut events: Vec<_> = (0..64).map(|mask| Event { time: 0, mask }).collect();
        let mut expected = events.clone();
        sort(&mut events);
        expected.sort_by_key(|event| (event.mask == 0, bits(event.mask).collect::<Vec<_>>()));
        assert_eq!(events, expected);
    }
}
