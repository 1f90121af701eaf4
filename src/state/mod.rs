//! What the functions share: argument binding, the event buffer and the accumulators.
//!
//! A call is matched against a [`Signature`], and its constants are read through [`Arguments`]. The
//! function answers with a [`GroupState`], which [`accumulator`] adapts to DataFusion's traits.

pub mod accumulator;
mod arguments;
mod budget;
mod buffer;
mod earliest;
mod events;
mod flags;
mod labeled;
mod rows;
mod seen;
mod sets;
mod signature;
mod time;
mod weight;
mod window;

use datafusion::arrow::array::{ArrayRef, LargeBinaryArray};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

pub use arguments::{Arguments, constant_value};
pub use budget::{Allowance, Budget};
pub use earliest::Earliest;
pub use events::{Histories, events};
pub use flags::Flags;
pub use labeled::{Labeled, LabeledEvents, LabeledGroups, Payload};
pub use rows::{Layout, Rows, pack_narrow, pack_wide, true_rows};
pub use sets::{Fold, Sets, integer_ids};
pub use signature::{Kind, Parameter, Signature, option_type};
pub use time::{TimeScale, from_ticks, tick_at, to_ticks};
pub use weight::{pieces, weight};
pub use window::WindowResults;

/// The state of one aggregate call, for many groups.
///
/// Partial state always travels as one binary value for each group, NULL for a group without a
/// usable row. That is cheap to slice, shuffle and spill, and has no 32-bit offsets to overflow.
pub trait GroupState: CloneState + Send + Sync {
    /// Adds each row to its group. There are `total` groups now.
    fn update(&mut self, rows: &Rows, groups: &[usize], total: usize) -> Result<()>;

    /// Adds each partial state to its group.
    fn merge(&mut self, states: &LargeBinaryArray, groups: &[usize], total: usize) -> Result<()>;

    /// The partial state of each row on its own.
    fn row_states(&self, rows: &Rows) -> Result<LargeBinaryArray>;

    /// Removes groups and gives their partial states.
    fn take_states(&mut self, emit: EmitTo) -> Result<LargeBinaryArray>;

    /// Removes groups and gives their results. The caller allows for twice [`Self::heap_bytes`];
    /// scratch space and results that may take more are asked of `budget` before they are built.
    fn take_results(&mut self, emit: EmitTo, budget: &mut Budget) -> Result<ArrayRef>;

    /// Allocated memory, in O(1).
    fn heap_bytes(&self) -> usize;
}

/// `Clone` for a boxed [`GroupState`].
pub trait CloneState {
    fn clone_state(&self) -> Box<dyn GroupState>;
}

impl<T: GroupState + Clone + 'static> CloneState for T {
    fn clone_state(&self) -> Box<dyn GroupState> {
        Box::new(self.clone())
    }
}
