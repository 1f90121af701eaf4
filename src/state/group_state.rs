//! What binding a call gives: its state, and a description of the rows that it needs.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, LargeBinaryArray};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::EmitTo;
use dyn_clone::DynClone;

use super::budget::Budget;
use super::row_groups::RowGroups;
use super::rows::InputRows;

/// The rows that can change a call's answer. The state drops the others as they arrive, and
/// [`RowFilter`](crate::functions::RowFilter) says the same to a planner.
#[derive(Clone, Debug, PartialEq)]
pub enum NeededRows {
    All,
    /// Those that meet one of the conditions.
    WithCondition,
    /// Those whose key, the second column, equals one of these.
    WithKey(Vec<ScalarValue>),
    /// Those in which some column after the time is not NULL, such as a touch or a goal.
    WithValue,
}

/// Whether an id counts, given a test for whether a slot of [`Sets`](super::Sets) holds it. An id
/// that is in no slot must not count.
pub type Membership = Arc<dyn Fn(&dyn Fn(usize) -> bool) -> bool + Send + Sync>;

/// A call of an aggregate whose constants have been read and checked.
pub struct BoundCall {
    /// A state without any group.
    pub state: Box<dyn GroupState>,
    pub needs: NeededRows,
    /// The answer for a user who has usable rows, but no needed one. `None` if that is the answer for
    /// no rows at all. The two differ for a funnel: rows that all miss give 0, and no rows give NULL.
    pub unmatched: Option<ScalarValue>,
    /// For a function that counts ids: which ones do. A window frame then counts them as they pass.
    pub counted: Option<Membership>,
}

impl BoundCall {
    pub(super) fn new(state: impl GroupState + 'static, needs: NeededRows) -> Self {
        Self { state: Box::new(state), needs, unmatched: None, counted: None }
    }

    pub fn with_unmatched(self, answer: impl Into<ScalarValue>) -> Self {
        Self { unmatched: Some(answer.into()), ..self }
    }
}

/// The state of one aggregate call, for many groups.
///
/// Partial state always travels as one binary value for each group, NULL for a group without a
/// usable row. That is cheap to slice, shuffle and spill, and has no 32-bit offsets to overflow.
pub trait GroupState: DynClone + Send + Sync {
    /// Adds each row to its group. There are `total` groups now.
    fn update(&mut self, rows: &InputRows, groups: &RowGroups, total: usize) -> Result<()>;

    /// Adds each partial state to its group.
    fn merge(&mut self, states: &LargeBinaryArray, groups: &[usize], total: usize) -> Result<()>;

    /// The partial state of each row on its own.
    fn row_states(&self, rows: &InputRows) -> Result<LargeBinaryArray>;

    /// Removes groups and gives their partial states.
    fn take_states(&mut self, emit: EmitTo) -> Result<LargeBinaryArray>;

    /// Removes groups and gives their results. The caller allows for twice [`Self::heap_bytes`];
    /// scratch space and results that may take more are asked of `budget` before they are built.
    fn take_results(&mut self, emit: EmitTo, budget: &mut Budget) -> Result<ArrayRef>;

    /// Allocated memory, in O(1).
    fn heap_bytes(&self) -> usize;
}

dyn_clone::clone_trait_object!(GroupState);
