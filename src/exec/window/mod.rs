//! `sessionize`, `identify`, and any window over files that are sorted by user, without a global sort.
//!
//! A window needs each user's rows together, but the users in no order. So the bucketed aggregate
//! collects each user's rows into a list, and `BucketedWindowExec` finishes a few users at a time.
//!
//! ```text
//!  BucketedAggregateExec       BucketedWindowExec
//!  user, [rows] -------------> sort each user's rows --> window functions --> GROUP BY user, session
//!        |
//!        +-- a user who does not fit in memory --> DataFusion's sort, window and GROUP BY
//! ```

pub mod collect;
mod marks;
mod operator;
mod order;
mod overflow;
mod prepared;
mod rule;
mod steps;
mod totals;

pub use collect::collects_rows;
#[cfg(feature = "proto")]
pub use operator::BucketedWindowExec;
pub use overflow::set_aside;
pub use rule::plan_windows;
#[cfg(feature = "ballista")]
pub use rule::replace_windows;
#[cfg(feature = "proto")]
pub use steps::WindowSteps;
