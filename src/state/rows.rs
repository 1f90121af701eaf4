//! A batch of arguments, without its constants and with its conditions packed into masks.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};

use super::{Kind, Parameter};
use crate::kernel::event::MAX_CONDITIONS;

/// Where a call's columns and conditions stand among its arguments.
#[derive(Clone, Debug)]
pub struct Layout {
    columns: Vec<usize>,
    conditions: Vec<usize>,
}

/// What a [`GroupState`](super::GroupState) reads.
#[derive(Debug)]
pub struct Rows {
    /// The arguments that are neither constants nor conditions.
    pub columns: Vec<ArrayRef>,
    /// For each 64 conditions, the ones that each row meets.
    pub masks: Vec<ScalarBuffer<u64>>,
    /// The rows that pass the call's FILTER; `None` for all.
    pub selected: Option<NullBuffer>,
}

impl Layout {
    pub(super) fn new(parameters: &[Parameter]) -> Self {
        let varying = (0..parameters.len()).filter(|&index| !parameters[index].kind.is_constant());
        let (conditions, columns) = varying.partition(|&i| parameters[i].kind == Kind::Condition);
        Self { columns, conditions }
    }

    pub fn rows(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Rows {
        let pack = |conditions: &[usize]| {
            let mut masks = vec![0; arguments[conditions[0]].len()];
            for (bit, &condition) in conditions.iter().enumerate() {
                for row in true_rows(arguments[condition].as_boolean()).set_indices() {
                    masks[row] |= 1 << bit;
                }
            }
            masks.into()
        };
        Rows {
            columns: self.columns.iter().map(|&index| arguments[index].clone()).collect(),
            masks: self.conditions.chunks(MAX_CONDITIONS).map(pack).collect(),
            selected: filter.map(|filter| true_rows(filter).into()),
        }
    }
}

impl Rows {
    /// The selected rows in which `column` is not NULL; `None` for all.
    pub fn usable(&self, column: &dyn Array) -> Option<NullBuffer> {
        NullBuffer::union(self.selected.as_ref(), column.nulls())
    }
}

/// NULL counts as false.
pub fn true_rows(condition: &BooleanArray) -> BooleanBuffer {
    match condition.nulls() {
        Some(nulls) => condition.values() & nulls.inner(),
        None => condition.values().clone(),
    }
}

/// Tests a row against an optional selection.
#[inline]
pub fn includes(selection: Option<&NullBuffer>, row: usize) -> bool {
    selection.is_none_or(|selection| selection.is_valid(row))
}
