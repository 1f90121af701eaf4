//! Which group each row of a batch is in.

use std::cell::OnceCell;

use datafusion::arrow::buffer::BooleanBuffer;

/// A user's rows lie side by side in a sorted table. A state that can take such a *stretch* at once
/// need not be told each row's group.
pub enum RowGroups<'a> {
    Each(&'a [usize]),
    InStretches(Stretches<'a>),
}

pub struct Stretches<'a> {
    /// Where each stretch starts, and where the last one ends. None is empty.
    bounds: &'a [u32],
    /// The group of each stretch.
    pub groups: &'a [usize],
    of_rows: OnceCell<Vec<usize>>,
}

impl<'a> RowGroups<'a> {
    /// With `bounds`, the `groups` are those of stretches.
    pub fn new(groups: &'a [usize], bounds: Option<&'a [u32]>) -> Self {
        match bounds {
            Some(bounds) => {
                Self::InStretches(Stretches { bounds, groups, of_rows: OnceCell::new() })
            }
            None => Self::Each(groups),
        }
    }

    /// The group of each row.
    pub fn of_rows(&self) -> &[usize] {
        match self {
            Self::Each(groups) => groups,
            Self::InStretches(stretches) => stretches.of_rows.get_or_init(|| stretches.spread()),
        }
    }
}

impl Stretches<'_> {
    /// Appends how many rows each stretch has, or how many `wanted` ones.
    pub fn count(&self, wanted: Option<&BooleanBuffer>, lengths: &mut Vec<usize>) {
        let Some(wanted) = wanted else {
            let length = |bounds: &[u32]| (bounds[1] - bounds[0]) as usize;
            return lengths.extend(self.bounds.windows(2).map(length));
        };
        // Each word of bits, and the wanted rows before it.
        let mut words = Vec::new();
        wanted.bit_chunks().iter_padded().fold(0, |before, word| {
            words.push((word, before));
            before + word.count_ones()
        });
        let mut start = 0;
        lengths.extend(self.bounds[1..].iter().map(|&end| {
            let (word, before) = words[end as usize / 64];
            let end = before + (word & !(u64::MAX << (end % 64))).count_ones();
            (end - std::mem::replace(&mut start, end)) as usize
        }));
    }

    /// A running sum of differences has no branch that depends on the length of a stretch.
    fn spread(&self) -> Vec<usize> {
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
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_stretch_counts_its_wanted_rows() {
        let mut random = StdRng::seed_from_u64(1);
        for rows in 1..=200 {
            let inner = (1..rows as u32).filter(|_| random.random_bool(0.1));
            let bounds = Vec::from_iter([0].into_iter().chain(inner).chain([rows as u32]));
            let wanted = BooleanBuffer::collect_bool(rows + 3, |_| random.random()).slice(3, rows);
            let count =
                |ends: &[u32]| (ends[0]..ends[1]).filter(|&row| wanted.value(row as _)).count();
            let mut lengths = Vec::new();
            Stretches { bounds: &bounds, groups: &[], of_rows: OnceCell::new() }
                .count(Some(&wanted), &mut lengths);
            assert_eq!(lengths, Vec::from_iter(bounds.windows(2).map(count)));
        }
    }
}
