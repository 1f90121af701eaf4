//! User-behaviour analytics for [Apache DataFusion](https://datafusion.apache.org): funnels,
//! retention, sequence patterns, bitmap intersections and event intervals, as SQL functions.
//!
//! ```
//! # use datafusion::prelude::SessionContext;
//! # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
//! let mut ctx = SessionContext::new();
//! datafusion_behavior::register_all(&mut ctx)?;
//!
//! let depth = ctx.sql(
//!     "SELECT window_funnel(60, 'default', ts, event = 'view', event = 'buy') AS depth
//!      FROM (VALUES (0, 'view'), (45, 'buy')) AS events(ts, event)",
//! );
//! assert!(depth.await?.to_string().await?.contains("| 2 "));
//! # Ok(()) }
//! ```
//!
//! [`expr_fn`] builds the same calls for DataFrames. [`BehaviorBuilder`] adds object stores and
//! tables over a lake, and `BehaviorSession` the SQL of Doris and DLA.

mod builder;
#[cfg(feature = "lake")]
mod dialect;
mod exec;
mod functions;
// Public for the benchmarks only.
#[doc(hidden)]
pub mod kernel;
#[cfg(feature = "lake")]
mod lake;
mod state;

pub use builder::BehaviorBuilder;
#[cfg(feature = "lake")]
pub use dialect::{BehaviorSession, Dialect, redact};
pub use functions::{all_aggregates, all_scalars, all_windows, expr_fn, register_all};
