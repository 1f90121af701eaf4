//! The groups of rows that lie side by side, as a user's rows do in a sorted table.

use std::cell::OnceCell;

/// A state that can take a stretch at once need not be told each row's group.
pub struct Stretches<'a> {
    /// Where each stretch starts, and where the last one ends. None is empty.
    bounds: &'a [u32],
    /// The group of each stretch.
    pub groups: &'a [usize],
    of_rows: OnceCell<Vec<usize>>,
}

impl<'a> Stretches<'a> {
    pub fn new(bounds: &'a [u32], groups: &'a [usize]) -> Self {
        Self { bounds, groups, of_rows: OnceCell::new() }
    }

    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.bounds.windows(2).map(|bounds| (bounds[1] - bounds[0]) as usize)
    }

    /// The group of each row.
    pub fn of_rows(&self) -> &[usize] {
        self.of_rows.get_or_init(|| {
            // A running sum of differences has no branch that depends on the length of a stretch.
            let mut groups = vec![0; self.bounds.last().map_or(0, |&end| end as usize)];
            self.bounds.iter().zip(self.groups).fold(0, |before, (&start, &group)| {
                groups[start as usize] = group.wrapping_sub(before);
                group
            });
            groups.iter_mut().fold(0_usize, |before, group| {
                *group = group.wrapping_add(before);
                *group
            });
            groups
        })
    }
}
