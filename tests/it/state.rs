//! What the accumulators tell DataFusion about their memory.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::{ExecutionPlan, collect};

use crate::support::session;

const ROWS: usize = 200_000;

/// The accumulator of `call`, fed [`ROWS`] rows of `t` in `groups` groups.
pub async fn filled(call: &str, groups: usize) -> Box<dyn GroupsAccumulator> {
    let context = session();
    context.sql("SET datafusion.execution.target_partitions = 1").await.unwrap();
    let sql = format!("SELECT t % 2, {call} FROM range({ROWS}) AS r(t) GROUP BY 1");
    let mut plan: Arc<dyn ExecutionPlan> =
        context.sql(&sql).await.unwrap().create_physical_plan().await.unwrap();
    while !plan.is::<AggregateExec>() {
        plan = plan.children()[0].clone();
    }
    let aggregate = plan.downcast_ref::<AggregateExec>().unwrap();
    let call = &aggregate.aggr_expr()[0];
    let arguments = |batch: &RecordBatch| -> Vec<ArrayRef> {
        let values = call.expressions().into_iter().map(|expr| expr.evaluate(batch).unwrap());
        values.map(|value| value.into_array(batch.num_rows()).unwrap()).collect()
    };
    let mut accumulator = call.create_groups_accumulator().unwrap();
    for batch in collect(aggregate.input().clone(), context.task_ctx()).await.unwrap() {
        let indices: Vec<_> = (0..batch.num_rows()).map(|row| row % groups).collect();
        accumulator.update_batch(&arguments(&batch), &indices, None, groups).unwrap();
    }
    accumulator
}

#[tokio::test]
async fn size_follows_the_contents_and_collapses_on_emit() {
    let bytes_for_each_row = [
        ("window_funnel(9, 'default', t, t >= 0)", 13),
        ("sequence_count('(?1)', t, t % 4 = 0)", 3),
        ("event_path(9, 'all', t, t)", 49),
        ("attribution(9, 'last', t, nullif(t % 2, 0), NULL)", 26),
        ("event_sequence(false, 1000, t)", 12),
        ("intersect_count(t * 4294967296, t >= 0, true)", 8),
    ];
    for (call, bytes) in bytes_for_each_row {
        let mut accumulator = filled(call, 1_000).await;
        let size = accumulator.size();
        assert!((ROWS * bytes..ROWS * bytes * 2).contains(&size), "{call}: {size}");
        accumulator.evaluate(EmitTo::First(900)).unwrap();
        assert!(accumulator.size() < size / 3, "{call}: {}", accumulator.size());
        assert_eq!(accumulator.state(EmitTo::All).unwrap()[0].len(), 100);
        assert_eq!(accumulator.size(), 0, "{call}");
    }
}

#[tokio::test]
async fn some_states_do_not_grow_with_the_group() {
    for call in [
        "event_sequence(true, 100, t)",
        "event_interval(t, 'day')",
        "retention(t > 5)",
        "intersect_count(t, t >= 0, true)",
    ] {
        let size = filled(call, 2).await.size();
        assert!((1..300_000).contains(&size), "{call}: {size}");
    }
}
