//! Sets of 64-bit ids, and their bytes.

mod codec;
mod dense_range;
mod expression;
mod hash;
mod id_set;

pub use codec::{decode, encode, encode_id};
pub use expression::SetExpression;
pub use hash::{hash32, hash64};
pub use id_set::IdSet;
