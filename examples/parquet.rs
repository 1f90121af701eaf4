//! Adds only the functions and the optimizer to a program's own context, and queries Parquet files.
//!
//! ```sh
//! cargo run --release --no-default-features --features parquet --example parquet -- events/ [SQL]
//! ```

use datafusion::common::{Result, plan_err};
use datafusion::prelude::{ParquetReadOptions, SessionContext};

/// As in datafusion-cli. The system's allocator makes queries markedly slower.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FUNNEL: &str = "
    SELECT depth, count(*) AS users
    FROM (SELECT window_funnel(3600, 'default', ts, event = 'view', event = 'cart', event = 'buy') AS depth
          FROM events GROUP BY user_id)
    GROUP BY depth ORDER BY depth";

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let Some(files) = arguments.next() else {
        return plan_err!("give a Parquet file or a folder of them");
    };
    let mut ctx = SessionContext::new();
    datafusion_behavior::register_all(&mut ctx)?;
    datafusion_behavior::register_optimizer(&ctx)?;

    ctx.register_parquet("events", files, ParquetReadOptions::default()).await?;
    ctx.sql(arguments.next().as_deref().unwrap_or(FUNNEL)).await?.show().await
}
