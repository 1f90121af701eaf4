//! Sets of 64-bit ids, and their bytes.

mod codec;
mod expression;
mod hash;
mod id_set;
mod window;

pub use codec::{decode, encode, encode_id};
pub use expression::SetExpression;
pub use hash::{hash32, hash64};
pub use id_set::IdSet;
