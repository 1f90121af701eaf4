//! Sets of 64-bit ids, and their bytes.

mod codec;
mod id_set;

pub use codec::{decode, encode, encode_id};
pub use id_set::IdSet;
