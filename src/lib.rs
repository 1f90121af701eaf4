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
mod calendar;
#[cfg(feature = "ballista")]
pub mod cluster;
#[cfg(feature = "collector")]
pub mod collector;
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

/// The error for a part of the crate that was not compiled in.
#[doc(hidden)]
pub fn missing_feature(feature: &str) -> datafusion::common::DataFusionError {
    datafusion::common::plan_datafusion_err!(
        "this build lacks the feature {feature}: build with --features {feature}"
    )
}

/// Bytes from a flag's value such as `500m`.
#[doc(hidden)]
pub fn parse_size(text: &str) -> Result<usize, &'static str> {
    let size = text.to_uppercase();
    let size = size.strip_suffix('B').unwrap_or(&size);
    let bytes = datafusion::prelude::SessionContext::parse_capacity_limit("size", size);
    bytes.ok().filter(|&bytes| bytes > 0).ok_or("expected a number and k, m or g, such as 500m")
}
