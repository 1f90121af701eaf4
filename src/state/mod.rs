//! What an aggregate keeps for its groups until their rows have all arrived.
//!
//! Each kind of state is a [`GroupState`], which [`accumulator`] adapts to DataFusion's traits.

pub mod accumulator;
mod budget;
mod buffer;
mod chunks;
mod earliest;
mod events;
mod flags;
mod frame_rows;
mod group_state;
mod grouped;
mod id_counts;
mod label_codec;
mod label_store;
mod labeled;
mod recent_texts;
mod row_groups;
mod rows;
mod seen;
mod sets;
mod shortcuts;
mod weight;
mod window;

pub use budget::{Allowance, Budget};
pub use earliest::Earliest;
pub use events::events;
pub use flags::Flags;
pub use group_state::{BoundCall, GroupState, Membership, NeededRows};
pub use labeled::{Labeled, LabeledEvents, LabeledGroups, Payload};
pub use recent_texts::map_with_recent;
pub use row_groups::RowGroups;
pub use rows::{
    InputRows, Masks, has_bit, includes, pack_narrow, pack_wide, set_bit, true_rows, widen,
};
pub use sets::{Fold, Sets, integer_ids};
pub use weight::{pieces, weight};
pub use window::WindowResults;
