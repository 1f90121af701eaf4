//! A funnel over a folder in an object store, with keys from `AWS_*` or `OSS_*`.
//!
//! ```sh
//! cargo run --example lake -- oss://bucket/events/ PARQUET
//! cargo run --example lake -- examples/events.csv CSV
//! ```

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{Ident, Value};
use datafusion_behavior::BehaviorBuilder;

#[tokio::main]
async fn main() -> Result<()> {
    let [_, location, format] = &std::env::args().collect::<Vec<_>>()[..] else {
        return plan_err!("give a location and its format: PARQUET, CSV or JSON");
    };
    let state = SessionStateBuilder::new_with_default_features().build_with_behavior()?;
    let ctx = SessionContext::new_with_state(state);

    let (location, format) =
        (Value::SingleQuotedString(location.clone()), Ident::with_quote('"', format));
    ctx.sql(&format!("CREATE EXTERNAL TABLE events STORED AS {format} LOCATION {location}"))
        .await?;
    let funnel = ctx.sql(
        "SELECT depth, count(*) AS users
         FROM (SELECT window_funnel(3600, 'default', ts, event = 'view', event = 'cart', event = 'buy') AS depth
               FROM events GROUP BY user_id)
         GROUP BY depth ORDER BY depth",
    );
    funnel.await?.show().await
}
