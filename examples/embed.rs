//! Embeds the functions in a DataFusion session, and asks one question in SQL and as a DataFrame.
//!
//! `cargo run --example embed`

use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::prelude::*;
use datafusion_behavior::expr_fn::window_funnel;

#[tokio::main]
async fn main() -> Result<()> {
    let mut ctx = SessionContext::new();
    datafusion_behavior::register_all(&mut ctx)?;
    datafusion_behavior::register_optimizer(&ctx)?;
    let log = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/events.csv");
    ctx.register_csv("events", log, CsvReadOptions::new()).await?;

    let sql = "
        SELECT depth, count(*) AS users
        FROM (SELECT window_funnel(3600, 'default', ts,
                                   event = 'view', event = 'cart', event = 'buy') AS depth
              FROM events GROUP BY user_id)
        GROUP BY depth ORDER BY depth";
    ctx.sql(sql).await?.show().await?;

    let steps = ["view", "cart", "buy"].map(|step| col("event").eq(lit(step)));
    let depth = window_funnel(lit(3600), "default", col("ts"), steps);
    ctx.table("events")
        .await?
        .aggregate(vec![col("user_id")], vec![depth.alias("depth")])?
        .aggregate(vec![col("depth")], vec![count(lit(1)).alias("users")])?
        .sort_by(vec![col("depth")])?
        .show()
        .await
}
