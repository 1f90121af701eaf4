//! One key that arrives in order. Equal keys lie side by side, so numbering them takes no hash table.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{concat, take};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::GroupValues;

use crate::state::weight;
use crate::vectors::changes;

/// The same as [`stretches`], but neighbours differ also where a dictionary repeats an entry.
pub fn distinct_stretches(values: &dyn Array) -> Result<(Vec<u32>, ArrayRef)> {
    let (starts, firsts) = stretches(values)?;
    if values.as_any_dictionary_opt().is_none() {
        return Ok((starts, firsts));
    }
    let (kept, firsts) = stretches(&firsts)?;
    Ok((kept.into_iter().map(|stretch| starts[stretch as usize]).collect(), firsts))
}

/// Where each stretch of equal `values` or codes starts, and its value. There must be a value or more.
pub fn stretches(values: &dyn Array) -> Result<(Vec<u32>, ArrayRef)> {
    if let Some(dictionary) = values.as_any_dictionary_opt() {
        let (starts, codes) = stretches(dictionary.keys())?;
        return Ok((starts, take(dictionary.values(), &codes, None)?));
    }
    let (count, is_integer) = (values.len(), values.data_type().is_integer());
    let changes = match values.data_type().primitive_width() {
        Some(4) if is_integer && values.null_count() == 0 => {
            changes(&values.to_data().buffer::<u32>(0)[..count])
        }
        Some(8) if is_integer && values.null_count() == 0 => {
            changes(&values.to_data().buffer::<u64>(0)[..count])
        }
        _ => distinct(&values.slice(0, count - 1), &values.slice(1, count - 1))?.into_parts().0,
    };
    let mut starts = Vec::with_capacity(changes.count_set_bits() + 2);
    starts.push(0);
    starts.extend(changes.set_indices_u32().map(|pair| pair + 1));
    let values = match starts.len() == count {
        true => values.slice(0, count),
        false => take(values, &UInt32Array::from(starts.clone()), None)?,
    };
    Ok((starts, values))
}

/// Takes only the values of [`distinct_stretches`]: one or more, of which just the first may be known.
#[derive(Default)]
pub struct AscendingKeys {
    /// Each group's key. No part is empty.
    parts: Vec<ArrayRef>,
    groups: usize,
}

impl GroupValues for AscendingKeys {
    fn intern(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        let keys = &columns[0];
        let known = match self.parts.last() {
            Some(last) => !distinct(&last.slice(last.len() - 1, 1), &keys.slice(0, 1))?.value(0),
            None => false,
        };
        let known = usize::from(known);
        groups.clear();
        groups.extend((self.groups - known..).take(keys.len()));
        if keys.len() > known {
            self.groups += keys.len() - known;
            self.parts.push(keys.slice(known, keys.len() - known));
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.parts.iter().map(|part| weight(part)).sum()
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
