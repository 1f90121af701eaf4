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
//! [`expr_fn`] builds the same calls for DataFrames.

mod functions;
// Public for the benchmarks only.
#[doc(hidden)]
pub mod kernel;
mod state;

pub use functions::{all_aggregates, all_scalars, expr_fn, register_all};
