//! Numbers the groups of one key that arrives in order, which takes no hash table.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{concat, take};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::GroupValues;

use super::util::compact;

#[derive(Default)]
pub struct AscendingKeys {
    /// Each group's key. No part is empty.
    parts: Vec<ArrayRef>,
    groups: usize,
}

/// Where each stretch of equal `values` starts, and its value. There must be a value or more.
fn stretches(values: &dyn Array) -> Result<(UInt32Array, ArrayRef)> {
    if let Some(dictionary) = values.as_any_dictionary_opt() {
        // Entries may repeat, so different codes prove nothing.
        let (starts, codes) = stretches(dictionary.keys())?;
        let (kept, values) = stretches(&take(dictionary.values(), &codes, None)?)?;
        return Ok((kept.unary(|stretch| starts.value(stretch as usize)), values));
    }
    let pairs = values.len() - 1;
    let changes = distinct(&values.slice(0, pairs), &values.slice(1, pairs))?;
    let later = changes.values().set_indices_u32().map(|pair| pair + 1);
    let starts = UInt32Array::from(Vec::from_iter([0].into_iter().chain(later)));
    let values = take(values, &starts, None)?;
    Ok((starts, values))
}

impl GroupValues for AscendingKeys {
    fn intern(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        groups.clear();
        if columns[0].is_empty() {
            return Ok(());
        }
        let (starts, keys) = stretches(&columns[0])?;
        let known = match self.parts.last() {
            Some(last) => !distinct(&last.slice(last.len() - 1, 1), &keys.slice(0, 1))?.value(0),
            None => false,
        };
        let known = usize::from(known);
        // A running sum of marks has no branch that depends on the length of a stretch.
        groups.resize(columns[0].len(), 0);
        starts.values()[1..].iter().for_each(|&start| groups[start as usize] = 1);
        let mut group = self.groups - known;
        for slot in groups {
            group += *slot;
            *slot = group;
        }
        if keys.len() > known {
            self.groups += keys.len() - known;
            self.parts.push(compact(&keys.slice(known, keys.len() - known)));
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.parts.iter().map(|part| part.get_array_memory_size()).sum()
    }

    fn is_empty(&self) -> bool {
        self.groups == 0
    }

    fn len(&self) -> usize {
        self.groups
    }

    fn emit(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        if emit != EmitTo::All {
            return internal_err!("a slice's groups leave together");
        }
        let parts = std::mem::take(self).parts;
        Ok(vec![concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?])
    }

    fn clear_shrink(&mut self, _rows: usize) {
        *self = Self::default();
    }
}
