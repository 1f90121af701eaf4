//! Sequence patterns: their text, the number of their matches, and the earliest match.

mod earliest;
mod matcher;
mod parse;

pub use earliest::EarliestMatch;
pub use matcher::Pattern;
