//! Walks along a user's labels: whole paths, and the node after a sequence.

use super::event::{Event, LabelBytes};
use super::names::choose_flags;
use super::user::UserKernel;

/// A row's time and conditions, and its label.
pub type PathNode<'a> = (Event, LabelBytes<'a>);

/// Which labels make a path.
#[derive(Clone, Copy, Debug)]
pub struct PathMode {
    collapse: bool,
    before: bool,
}

impl PathMode {
    /// Reads a comma-separated list of mode names.
    pub fn parse(list: &str) -> Result<Self, String> {
        const ALL: u16 = 1;
        const COLLAPSE: u16 = 2;
        const BEFORE: u16 = 4;
        let flags =
            choose_flags(list, &[("all", ALL), ("collapse", COLLAPSE), ("before", BEFORE)])?;
        if flags & ALL != 0 && flags & COLLAPSE != 0 {
            return Err("cannot have both all and collapse".into());
        }
        Ok(Self { collapse: flags & COLLAPSE != 0, before: flags & BEFORE != 0 })
    }
}

/// What the conditions of a path's rows mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathEnds {
    /// Nothing.
    Free,
    /// One end.
    Anchor,
    /// The first condition marks the start, and the second the end.
    FromTo,
}

/// The labels that a user went through.
#[derive(Clone, Copy, Debug)]
pub struct EventPath {
    /// Which labels make the path.
    pub mode: PathMode,
    /// The most labels in a path.
    pub most: usize,
    /// Where it starts and ends.
    pub ends: PathEnds,
}

impl<'a> UserKernel<PathNode<'a>> for EventPath {
    type Answer = Vec<LabelBytes<'a>>;

    fn sort(nodes: &mut [PathNode<'a>]) {
        nodes.sort_unstable_by_key(|&(event, label)| (event.time, label, event));
    }

    fn scratch_bytes(&self, nodes: &[PathNode<'a>]) -> usize {
        nodes.len() * 2 * size_of::<LabelBytes>()
    }

    fn answer(&mut self, nodes: &[PathNode<'a>]) -> Self::Answer {
        let Self { mode, most, ends } = *self;
        let first = |condition: u64, from: usize| {
            (from..nodes.len()).find(|&node| nodes[node].0.mask & condition != 0)
        };
        let part = match (ends, first(0b01, 0)) {
            (PathEnds::Free, _) => nodes,
            (_, None) => &[],
            (PathEnds::Anchor, Some(anchor)) if mode.before => &nodes[..=anchor],
            (PathEnds::Anchor, Some(anchor)) => &nodes[anchor..],
            (PathEnds::FromTo, Some(from)) => {
                first(0b10, from + 1).map_or(&[][..], |to| &nodes[from..=to])
            }
        };
        let labels = part.chunk_by(|a, b| mode.collapse && a.1 == b.1).map(|repeats| repeats[0].1);
        if !mode.before {
            return labels.take(most).collect();
        }
        let mut path: Vec<_> = labels.rev().take(most).collect();
        path.reverse();
        path
    }
}

/// The row at which a sequence must start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// The very first row.
    Head,
    /// The very last row.
    Tail,
    /// The first row that meets the base condition and the first step.
    FirstMatch,
    /// The last such row.
    LastMatch,
}

/// A sequence of steps. The first condition of an event is the base condition.
#[derive(Clone, Copy, Debug)]
pub struct NextNode {
    /// Whether the walk goes with time.
    pub forward: bool,
    /// Where it starts.
    pub base: Base,
    /// The conditions after the base condition.
    pub steps: usize,
}

impl<'a> UserKernel<PathNode<'a>> for NextNode {
    /// The label of the row after the steps.
    type Answer = Option<LabelBytes<'a>>;

    fn obvious(&self, met: u64) -> Option<Self::Answer> {
        ((met.trailing_ones() as usize) <= self.steps).then_some(None)
    }

    fn sort(nodes: &mut [PathNode<'a>]) {
        nodes.sort_unstable_by_key(|&(event, label)| {
            (event.time, label, !event.mask & 1, Event { mask: event.mask >> 1, ..event })
        });
    }

    fn answer(&mut self, nodes: &[PathNode<'a>]) -> Self::Answer {
        let opens = |(event, _): &PathNode| event.mask & 0b11 == 0b11;
        let anchor = match self.base {
            Base::Head => 0,
            Base::Tail => nodes.len().checked_sub(1)?,
            Base::FirstMatch => nodes.iter().position(opens)?,
            Base::LastMatch => nodes.iter().rposition(opens)?,
        };
        let at = |distance| {
            nodes.get(if self.forward {
                anchor + distance
            } else {
                anchor.checked_sub(distance)?
            })
        };
        let meets = |distance, condition: usize| {
            at(distance).is_some_and(|(event, _)| event.mask >> condition & 1 != 0)
        };
        let matches = meets(0, 0) && (0..self.steps).all(|step| meets(step, step + 1));
        at(self.steps).filter(|_| matches).map(|&(_, label)| label)
    }
}
