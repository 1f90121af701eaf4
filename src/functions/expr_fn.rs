//! Builders for DataFrames. The arguments are those of the SQL functions.
//!
//! ```
//! use datafusion::prelude::{col, lit};
//! use datafusion_behavior::expr_fn::window_funnel;
//!
//! let steps = ["view", "cart", "buy"].map(|step| col("event").eq(lit(step)));
//! let depth = window_funnel(lit(3600), "default", col("ts"), steps).alias("depth");
//! ```

use datafusion::logical_expr::{Expr, lit};

use super::{Aggregate, bitmap, current_timezone, event_times, retention, sequence, window_funnel};

fn call<const N: usize>(
    function: &'static Aggregate,
    first: [Expr; N],
    rest: impl IntoIterator<Item = Expr>,
) -> Expr {
    function.udaf().call(first.into_iter().chain(rest).collect())
}

/// How many of the `steps` a user took in order within `window`, an interval or an integer.
pub fn window_funnel(
    window: Expr,
    mode: &str,
    time: Expr,
    steps: impl IntoIterator<Item = Expr>,
) -> Expr {
    call(&window_funnel::WINDOW_FUNNEL, [window, lit(mode), time], steps)
}

/// For each condition, 1 if a user met both it and the first.
pub fn retention(conditions: impl IntoIterator<Item = Expr>) -> Expr {
    call(&retention::RETENTION, [], conditions)
}

/// Whether a user's events match `pattern`.
pub fn sequence_match(
    pattern: &str,
    time: Expr,
    conditions: impl IntoIterator<Item = Expr>,
) -> Expr {
    call(&sequence::SEQUENCE_MATCH, [lit(pattern), time], conditions)
}

/// How often a user's events match `pattern`, without overlap.
pub fn sequence_count(
    pattern: &str,
    time: Expr,
    conditions: impl IntoIterator<Item = Expr>,
) -> Expr {
    call(&sequence::SEQUENCE_COUNT, [lit(pattern), time], conditions)
}

/// The first `limit` times in ascending or descending order.
pub fn event_sequence(descending: bool, limit: u32, time: Expr) -> Expr {
    call(&event_times::EVENT_SEQUENCE, [lit(descending), lit(limit), time], [])
}

/// The first `limit` gaps between times, in complete `unit`s.
///
/// Without a `zone`, days follow the column's zone, else the session's.
pub fn event_interval(
    descending: bool,
    limit: u32,
    time: Expr,
    zone: Option<&str>,
    unit: &str,
) -> Expr {
    let rest = zone.into_iter().chain([unit]).map(lit);
    call(&event_times::EVENT_INTERVAL, [lit(descending), lit(limit), time], rest)
}

/// How many `ids`, bitmaps or integers, occur under every one of the `listed` values of `key`.
pub fn intersect_count(ids: Expr, key: Expr, listed: impl IntoIterator<Item = Expr>) -> Expr {
    call(&bitmap::aggregates::INTERSECT_COUNT, [ids, key], listed)
}

/// The bitmap that holds one id.
pub fn to_bitmap(id: Expr) -> Expr {
    bitmap::build::TO_BITMAP.udf().call(vec![id])
}

/// The session's time zone, else `UTC`.
pub fn current_timezone() -> Expr {
    current_timezone::CURRENT_TIMEZONE.udf().call(vec![])
}
