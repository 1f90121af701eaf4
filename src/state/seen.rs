//! Which groups have had a usable row; the others give NULL.

use datafusion::arrow::buffer::NullBuffer;
use datafusion::logical_expr::EmitTo;

use super::rows::includes;

/// A flag for each group, stored only once some row was unusable.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    groups: usize,
    /// `None` while every group has been seen.
    flags: Option<Vec<bool>>,
}

impl Seen {
    /// Notes the groups of the `usable` rows. Groups new to this call each have a row in it.
    pub fn mark(&mut self, groups: &[usize], usable: Option<&NullBuffer>, total: usize) {
        let all_usable = usable.is_none_or(|rows| rows.null_count() == 0) && !groups.is_empty();
        if self.flags.is_some() || !all_usable {
            let flags = self.flags.get_or_insert_with(|| vec![true; self.groups]);
            flags.resize(total, false);
            for (row, &group) in groups.iter().enumerate() {
                flags[group] |= includes(usable, row);
            }
        }
        self.groups = total;
    }

    pub fn groups(&self) -> usize {
        self.groups
    }

    /// Removes groups, and gives their number and validity.
    pub fn take(&mut self, emit: EmitTo) -> (usize, Option<NullBuffer>) {
        let count = match emit {
            EmitTo::All => self.groups,
            EmitTo::First(count) => count,
        };
        self.groups -= count;
        (count, self.flags.as_mut().map(|flags| emit.take_needed(flags).into()))
    }

    pub fn heap_bytes(&self) -> usize {
        self.flags.as_ref().map_or(0, Vec::capacity)
    }
}
