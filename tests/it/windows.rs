//! Sessions in buckets give the stock plan's answers, and frames those of a plain GROUP BY.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::datasource::MemTable;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_behavior::BehaviorBuilder;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::{Table, metric, query, run_plan};

const OPERATOR: &str = "BucketedWindowExec";
const AMPLE: usize = 1 << 32;

/// Rows numbered `i` of a user `u`, a time `t` with many ties, and a digit `n`, each NULL at times.
fn log(rng: &mut StdRng, rows: usize, users: i64, times: i64) -> RecordBatch {
    let mut numbers = |end| -> ArrayRef {
        let number = |_| rng.random_ratio(199, 200).then(|| rng.random_range(0..end));
        Arc::new(Int64Array::from_iter((0..rows).map(number)))
    };
    let row = Arc::new(Int64Array::from_iter_values(0..rows as i64));
    let columns =
        [("i", row as _), ("u", numbers(users)), ("t", numbers(times)), ("n", numbers(10))];
    RecordBatch::try_from_iter(columns).unwrap()
}

async fn engine(log: &RecordBatch, config: SessionConfig, memory: usize) -> SessionContext {
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory)));
    let builder = SessionStateBuilder::new_with_default_features()
        .with_config(config.with_sort_spill_reservation_bytes(memory.min(1 << 20) / 4))
        .with_runtime_env(runtime.build_arc().unwrap());
    let context = SessionContext::new_with_state(builder.build_with_behavior().unwrap());
    let half = log.num_rows() / 2;
    let halves = vec![vec![log.slice(0, half)], vec![log.slice(half, log.num_rows() - half)]];
    context
        .register_table("log", Arc::new(MemTable::try_new(log.schema(), halves).unwrap()))
        .unwrap();
    let view = "CREATE VIEW e AS SELECT *, 'a name that is no short one ' || u AS name, \
        u % 3 AS shard, to_timestamp_seconds(t) AS ts, arrow_cast('page ' || n, 'Dictionary(Int32, Utf8)') AS page, \
        arrow_cast(repeat('x', n * 3), 'Utf8View') AS note FROM log";
    query(&context, view).await.unwrap();
    context
}

async fn stock(log: &RecordBatch) -> SessionContext {
    let context = engine(log, SessionConfig::new().with_target_partitions(2), AMPLE).await;
    query(&context, "SET behavior.optimize = false").await.unwrap();
    context
}

async fn sorted(context: &SessionContext, sql: &str) -> (Table, Arc<dyn ExecutionPlan>) {
    let (mut rows, plan) =
        run_plan(context, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    rows.sort();
    (rows, plan)
}

fn shown(plan: &Arc<dyn ExecutionPlan>) -> String {
    displayable(plan.as_ref()).indent(false).to_string()
}

/// Checks that `sql` runs in buckets and gives the stock answer, and returns its plan.
async fn agree(ours: &SessionContext, stock: &SessionContext, sql: &str) -> Arc<dyn ExecutionPlan> {
    let ((rows, plan), (expected, stock_plan)) =
        (sorted(ours, sql).await, sorted(stock, sql).await);
    assert!(shown(&plan).contains(OPERATOR) && !shown(&stock_plan).contains(OPERATOR), "{sql}");
    assert!(!rows.is_empty() && rows == expected, "{sql}");
    plan
}

const KEYS: [&str; 6] = ["u", "name", "name, page", "shard", "page", "n, u"];
/// Calls over the window `w`, and its order.
const CALLS: [(&str, &str); 7] = [
    ("sessionize(t, 20) OVER w AS s", "t"),
    ("sessionize(ts, INTERVAL '5 seconds', n > 7) OVER w AS s", "ts NULLS FIRST"),
    ("sessionize(t, 3, page = 'page 1') OVER w AS s, sessionize(t, 50) OVER w AS other", "t"),
    ("sessionize(nullif(t, n * 9), 9, n = 0) OVER w AS s", "t"),
    ("sessionize(CAST(t AS INT), 0) OVER w AS s", "CAST(t AS INT)"),
    ("sessionize(-t, 9) OVER w AS s", "t DESC"),
    (
        "sessionize(t, 9) OVER w + 100 * row_number() OVER w AS s, lag(note) OVER w AS other",
        "t, i DESC",
    ),
];
/// What reads the rows `r`, with `@` for the keys; and whether the operator groups them itself.
const READERS: [(&str, bool); 7] = [
    ("SELECT * FROM r", false),
    (
        "SELECT @, s, count(*), min(ts), max(note), sum(i) FILTER (WHERE n > 4) FROM r GROUP BY s, @",
        true,
    ),
    ("SELECT @, s, window_funnel(9, 'default', t, n < 5, n > 3) FROM r GROUP BY @, s", true),
    ("SELECT @, max(s), count(DISTINCT s), event_path(3, 'all', t, note) FROM r GROUP BY @", true),
    ("SELECT i % 2, @, s, avg(n) FROM r GROUP BY i % 2, @, s", true),
    ("SELECT s, count(*) FROM r GROUP BY s", false),
    ("SELECT @, s, first_value(note ORDER BY i) FROM r GROUP BY @, s", false),
];

fn sessions(keys: &str, (calls, order): (&str, &str), reader: &str) -> String {
    format!(
        "WITH r AS (SELECT *, {calls} FROM e WINDOW w AS (PARTITION BY {keys} ORDER BY {order})) {}",
        reader.replace('@', keys)
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn random_sessions_match_the_stock_plan() {
    let mut rng = StdRng::seed_from_u64(1);
    let log = log(&mut rng, 1_500, 60, 200);
    let stock = stock(&log).await;
    for calls in CALLS {
        for (reader, is_grouped) in READERS {
            let config = SessionConfig::new()
                .with_target_partitions(rng.random_range(1..4))
                .with_batch_size(*[7, 100, 8_192].choose(&mut rng).unwrap());
            let sql = sessions(KEYS.choose(&mut rng).unwrap(), calls, reader);
            let plan = shown(&agree(&engine(&log, config, AMPLE).await, &stock, &sql).await);
            let operator = plan.lines().find(|line| line.contains(OPERATOR)).unwrap();
            assert_eq!(operator.contains("gby="), is_grouped, "{plan}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_users_spill_and_a_huge_one_is_sorted_on_disk() {
    let log = log(&mut StdRng::seed_from_u64(2), 60_000, 20_000, 9_000);
    let config = || SessionConfig::new().with_target_partitions(2).with_batch_size(512);
    let (stock, ample) = (stock(&log).await, engine(&log, config(), AMPLE).await);
    let tight = engine(&log, config(), 3 << 20).await;
    let checksum = "SELECT count(*), sum(s * i), sum(s * length(note)), max(name) FROM r";
    let totals = "SELECT count(*), sum(s * m) FROM (SELECT s, max(i) m FROM r GROUP BY @, s)";
    for (context, keys, reader, spills, overflows) in [
        (&ample, "name", totals, false, false),
        (&tight, "name", checksum, true, false),
        (&tight, "u", totals, true, false),
        (&tight, "CASE WHEN i % 9 = 0 THEN u END", checksum, true, true),
        (&tight, "CASE WHEN i % 9 = 0 THEN name END", totals, true, true),
    ] {
        let plan = agree(context, &stock, &sessions(keys, CALLS[1], reader)).await;
        assert_eq!(metric(&plan, "BucketedAggregateExec", "spill_count") > 0, spills, "{keys}");
        assert_eq!(metric(&plan, OPERATOR, "external_sorts") > 0, overflows, "{keys}");
    }
}

#[tokio::test]
async fn columns_that_only_starts_new_reads_are_not_collected() {
    let log = log(&mut StdRng::seed_from_u64(8), 500, 9, 200);
    let config = SessionConfig::new().with_target_partitions(2);
    let (ours, stock) = (engine(&log, config, AMPLE).await, stock(&log).await);
    let call = ("sessionize(t, 9, note = 'xxx' OR name LIKE '%7' OR i % 50 = 0) OVER w AS s", "t");
    for reader in ["SELECT i, s FROM r", "SELECT u, s, max(i) FROM r GROUP BY u, s"] {
        let mut plan = agree(&ours, &stock, &sessions("u", call, reader)).await;
        while plan.name() != OPERATOR {
            plan = plan.children()[0].clone();
        }
        assert!(!plan.children()[0].schema().to_string().contains("Utf8"), "{reader}");
    }
}

#[tokio::test]
async fn some_windows_are_left_to_datafusion() {
    let log = log(&mut StdRng::seed_from_u64(3), 100, 5, 50);
    let context = engine(&log, SessionConfig::new(), AMPLE).await;
    for select in [
        "sessionize(t, 1) OVER (ORDER BY t) FROM e",
        "row_number() OVER (PARTITION BY u ORDER BY t) FROM e",
        "sessionize(t, 1) OVER (PARTITION BY u * -0.0 ORDER BY t) FROM e",
        "sessionize(t, 1, random() < 0.5) OVER (PARTITION BY u ORDER BY t) FROM e",
        "sessionize(t, 1) OVER w, sum(n) OVER w FROM e WINDOW w AS (PARTITION BY u ORDER BY t)",
        "sessionize(t, 1) OVER (PARTITION BY u ORDER BY t) FROM (SELECT * FROM e ORDER BY u, t LIMIT 100)",
    ] {
        let (rows, plan) = sorted(&context, &format!("SELECT {select}")).await;
        assert!(rows.len() == 100 && !shown(&plan).contains(OPERATOR), "{select}");
    }
}

#[tokio::test]
async fn falling_time_is_refused_and_no_rows_give_none() {
    let log = log(&mut StdRng::seed_from_u64(4), 100, 5, 50);
    for context in [engine(&log, SessionConfig::new(), AMPLE).await, stock(&log).await] {
        let sql = "SELECT sessionize(t, 1) OVER (PARTITION BY u ORDER BY t DESC) FROM e";
        let error = query(&context, sql).await.unwrap_err().to_string();
        assert!(error.contains("sessionize: time must not fall"), "{error}");
        assert!(query(&context, &format!("{sql} WHERE i + n < 0")).await.unwrap().is_empty());
    }
}

#[cfg(feature = "proto")]
#[tokio::test]
async fn the_plan_survives_the_codec() {
    use datafusion_behavior::optimizer::BehaviorCodec;
    use datafusion_proto::bytes::{
        physical_plan_from_bytes_with_extension_codec as decode,
        physical_plan_to_bytes_with_extension_codec as encode,
    };

    let log = log(&mut StdRng::seed_from_u64(5), 300, 9, 200);
    let context = engine(&log, SessionConfig::new().with_target_partitions(2), AMPLE).await;
    for (reader, _) in &READERS[..3] {
        let sql = sessions("name", CALLS[1], reader);
        let plan = context.sql(&sql).await.unwrap().create_physical_plan().await.unwrap();
        let bytes = encode(plan, &BehaviorCodec).unwrap();
        let plan = decode(&bytes, &context.task_ctx(), &BehaviorCodec).unwrap();
        assert!(shown(&plan).contains(OPERATOR));
        let batches = datafusion::physical_plan::collect(plan, context.task_ctx()).await.unwrap();
        let mut rows = crate::support::cells(&batches);
        rows.sort();
        assert_eq!(rows, sorted(&context, &sql).await.0, "{sql}");
    }
}

const FRAME_CALLS: [&str; 11] = [
    "bitmap_union_count(u)",
    "bitmap_union_count(bitmap_hash64(name)) FILTER (WHERE n > 2)",
    "bitmap_union_count(bitmap_from_array(range(u, u + n * 5)))",
    // One dense bitmap ends the counting of ids.
    "bitmap_union_count(bitmap_from_array(range(u, CASE WHEN i = 90 THEN 5000 ELSE u + 2 END)))",
    "intersect_count(u, n % 3, 0, 1, 1)",
    "orthogonal_bitmap_expr_calculate_count(u, CAST(n % 4 AS TEXT), '(0|1)-2^0')",
    "bitmap_union(u)",
    "group_bitmap_xor(u)",
    "bitmap_intersect(bitmap_from_array(range(n, 12)))",
    "retention(u = 3, u = 4, n = 5) FILTER (WHERE n > 0)",
    "event_sequence(false, 3, t)",
];

#[tokio::test(flavor = "multi_thread")]
async fn frames_match_a_group_by_of_their_rows() {
    let log = log(&mut StdRng::seed_from_u64(6), 200, 30, 500);
    let context =
        engine(&log, SessionConfig::new().with_target_partitions(1).with_batch_size(64), AMPLE)
            .await;
    let calls = |over: &str| FRAME_CALLS.map(|call| format!("{call} {over}")).join(", ");
    for (order, units, before, after) in [
        ("i", "ROWS", None, 0),
        ("i", "ROWS", Some(3), 1),
        ("i", "ROWS", Some(80), 0),
        ("i / 4", "RANGE", None, 1),
        ("i / 4", "RANGE", Some(18), 0),
    ] {
        let start = before.map_or("UNBOUNDED".into(), |rows: i64| rows.to_string());
        let over = format!(
            "OVER (ORDER BY {order} {units} BETWEEN {start} PRECEDING AND {after} FOLLOWING)"
        );
        let grouped = format!(
            "SELECT row, {} FROM e JOIN (SELECT i AS row, {order} AS place FROM e) \
             ON {order} BETWEEN place - {} AND place + {after} GROUP BY row",
            calls(""),
            before.unwrap_or(999)
        );
        let framed = sorted(&context, &format!("SELECT i, {} FROM e", calls(&over))).await.0;
        assert_eq!(framed, sorted(&context, &grouped).await.0, "{over}");
    }
}

#[tokio::test]
async fn counts_of_ids_give_way_to_a_memory_limit() {
    let log = log(&mut StdRng::seed_from_u64(7), 2, 1, 1);
    let context = engine(&log, SessionConfig::new().with_target_partitions(1), 256 << 10).await;
    let sql = "SELECT sum(n) FROM (SELECT bitmap_union_count(bitmap_from_array(range(v * 999, v * 999 + 999))) \
        OVER (ORDER BY v) AS n FROM range(40) r(v))";
    assert_eq!(query(&context, sql).await.unwrap(), [[(999 * 820).to_string()]]);
}
