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
//! The crate has these parts, and a program takes as many as it wants:
//!
//! | part | for a builder | for a context | feature |
//! |---|---|---|---|
//! | the functions; [`expr_fn`] builds their calls for DataFrames | [`with_behavior_functions`](BehaviorBuilder::with_behavior_functions) | [`register_all`] | |
//! | the [`optimizer`], which gives the same answers faster | [`with_behavior_optimizer`](BehaviorBuilder::with_behavior_optimizer) | [`register_optimizer`] | best with `parquet` |
//! | tables over a lake | `with_lake` | `register_lake` | `lake` |
//!
//! With `lake`, an `Engine` has all three, and gives each user a `BehaviorSession` that speaks the
//! SQL of Doris and DLA.

mod builder;
#[cfg(feature = "lake")]
mod calendar;
mod call;
#[cfg(feature = "ballista")]
pub mod cluster;
#[cfg(feature = "collector")]
pub mod collector;
#[cfg(any(feature = "collector", feature = "server"))]
mod connections;
#[cfg(feature = "lake")]
mod dialect;
mod exec;
#[cfg(feature = "lake")]
pub mod frontend;
mod functions;
mod kernel;
#[cfg(feature = "lake")]
mod lake;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "lake")]
mod session;
#[cfg(feature = "cli")]
pub mod shell;
mod state;
#[cfg(feature = "lake")]
mod tables;
mod vectors;

/// The optimizer's rules, operator and settings, for a host that arranges its own plans.
pub mod optimizer {
    #[cfg(feature = "proto")]
    pub use crate::exec::BehaviorCodec;
    pub use crate::exec::{
        BehaviorAggregates, BehaviorSettings, BucketedAggregateExec, DayRanges, ImpliedFilters,
    };
    pub use crate::functions::RowFilter;
}

#[cfg(feature = "lake")]
pub use builder::register_lake;
pub use builder::{BehaviorBuilder, register_optimizer};
#[cfg(feature = "lake")]
pub use dialect::SqlMode;
pub use functions::{all_aggregates, all_scalars, all_windows, expr_fn, register_all};
#[cfg(feature = "lake")]
pub use session::{
    AccessPolicy, BehaviorSession, Dialect, Engine, LateNotices, Outcome, PreparedStatement, Reply,
    redact,
};
