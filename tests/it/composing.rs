//! The functions, the optimizer and the lake, each added on its own to a host's session.

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;
use datafusion_behavior::{BehaviorBuilder, register_all, register_lake, register_optimizer};

use crate::support::{ROOT, query};

const FUNNEL: &str = "SELECT sum(depth) FROM (SELECT window_funnel(3600, 'default', ts, event = 'view', event = 'cart') AS depth
    FROM events GROUP BY user_id)";

fn rules(state: &SessionState) -> Vec<&str> {
    let analyzer = state.analyzer().rules.iter().map(|rule| rule.name());
    let logical = state.optimizers().iter().map(|rule| rule.name());
    analyzer
        .chain(logical)
        .chain(state.physical_optimizers().iter().map(|rule| rule.name()))
        .collect()
}

#[tokio::test]
async fn an_existing_context_gets_the_fast_plan_over_its_own_tables() {
    let (mut context, folder) = (SessionContext::new(), tempfile::tempdir().unwrap());
    let file = format!("{}/events.parquet", folder.path().display());
    context
        .register_csv("log", format!("{ROOT}/examples/events.csv"), Default::default())
        .await
        .unwrap();
    query(&context, &format!("COPY log TO '{file}'")).await.unwrap();
    context.register_parquet("events", &file, Default::default()).await.unwrap();
    register_all(&mut context).unwrap();
    let (stock, id) = (query(&context, FUNNEL).await.unwrap(), context.session_id());

    register_optimizer(&context).unwrap();
    let plan = query(&context, &format!("EXPLAIN {FUNNEL}")).await.unwrap().concat().concat();
    assert!(plan.contains("BucketedAggregateExec") && plan.contains("dictionary("), "{plan}");
    assert_eq!(
        (query(&context, FUNNEL).await.unwrap(), context.state().session_id().into()),
        (stock, id)
    );

    let hive = format!(
        "CREATE EXTERNAL TABLE h (n INT) STORED AS TEXTFILE LOCATION '{ROOT}/examples/hive/'"
    );
    assert!(query(&context, &hive).await.unwrap_err().to_string().contains("TEXTFILE"));
    register_lake(&context).unwrap();
    query(&context, &hive).await.unwrap();
}

#[test]
fn adding_a_part_twice_changes_nothing() {
    let once = SessionStateBuilder::new_with_default_features().build_with_behavior().unwrap();
    let twice = SessionStateBuilder::from(once.clone()).build_with_behavior().unwrap();
    assert_eq!(rules(&twice), rules(&once));
}

#[test]
fn the_optimizer_says_when_it_has_no_place() {
    let builder = SessionStateBuilder::new().with_physical_optimizer_rules(Vec::new());
    assert!(
        builder.with_behavior_optimizer().unwrap_err().to_string().contains("EnsureRequirements")
    );
}
