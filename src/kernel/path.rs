//! Walks along a user's labels: whole paths, and the node after a sequence.

use super::choose;
use super::event::{Event, Label};

/// A row's time and conditions, and its label.
pub type Node<'a> = (Event, Label<'a>);

/// Which labels make a path.
#[derive(Clone, Copy, Debug)]
pub struct PathMode {
    collapse: bool,
    before: bool,
}

impl PathMode {
    /// Reads a comma-separated list of mode names.
    pub fn parse(list: &str) -> Result<Self, String> {
        let names =
            list.split(',').map(|name| choose(name, &[("all", 1), ("collapse", 2), ("before", 4)]));
        match names.collect::<Result<Vec<_>, _>>()?.into_iter().fold(0, |all, one| all | one) {
            named if named & 3 == 3 => Err("cannot have both all and collapse".into()),
            named => Ok(Self { collapse: named & 2 != 0, before: named & 4 != 0 }),
        }
    }

    /// Up to `most` labels. If the path `is_anchored`, its first condition marks the anchor rows.
    pub fn path<'a>(
        self,
        nodes: &mut [Node<'a>],
        most: usize,
        is_anchored: bool,
    ) -> Vec<Label<'a>> {
        nodes.sort_unstable_by_key(|&(event, label)| (event.time, label, event));
        let anchor = nodes.iter().position(|(event, _)| event.mask != 0);
        let part = match (is_anchored, anchor) {
            (false, _) => &nodes[..],
            (true, None) => &[],
            (true, Some(anchor)) if self.before => &nodes[..=anchor],
            (true, Some(anchor)) => &nodes[anchor..],
        };
        let labels = part.chunk_by(|a, b| self.collapse && a.1 == b.1).map(|repeats| repeats[0].1);
        if !self.before {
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

impl NextNode {
    /// The label of the row after the steps.
    pub fn find<'a>(self, nodes: &mut [Node<'a>]) -> Option<Label<'a>> {
        nodes.sort_unstable_by_key(|&(event, label)| {
            (event.time, label, !event.mask & 1, Event { mask: event.mask >> 1, ..event })
        });
        let opens = |(event, _): &Node| event.mask & 0b11 == 0b11;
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
