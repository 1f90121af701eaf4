//! Aggregates files that are already bucketed and sorted by user, a slice of users at a time.
//!
//! A bucket holds one run or several, each sorted by user. All its runs are cut after the same user,
//! so the rows up to that cut are all the rows of their users, and one small table finishes them.
//!
//! ```text
//!  run 0   a a b d | e e g       --> narrow rows --+
//!  run 1   a c c d | f f h       --> narrow rows --+--> table of a, b, c, d --> results
//!  run 2   b       | h           --> narrow rows --+
//! ```

mod files;
mod merge;
#[cfg(feature = "ballista")]
mod rule;
mod stream;

#[cfg(feature = "delta")]
pub use files::{RunPlace, SortedFile, UserColumns};
pub use files::{Runs, sorted_key};
#[cfg(feature = "ballista")]
pub use rule::BucketTasks;
pub use stream::{BucketTurns, aggregate_buckets};
