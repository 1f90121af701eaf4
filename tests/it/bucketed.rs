//! The bucketed aggregate gives the stock plan's answers, in memory and from disk.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{FairSpillPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_behavior::BehaviorBuilder;
#[cfg(feature = "proto")]
use datafusion_behavior::optimizer;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use crate::support::{Lake, Table, metric, query, run_plan};

const OPERATOR: &str = "BucketedAggregateExec";
const AMPLE: usize = 1 << 32;
const NO_LIMIT: usize = usize::MAX;
const FUNNEL: &str = "window_funnel(86400, 'default', ts, event = 'view', event = 'cart')";

const KEYS: [&str; 12] = [
    "u",
    "u",
    "name",
    "event, n > 4, name",
    "arrow_cast(name, 'Dictionary(Int16, Utf8)')",
    "'a name that is no short one ' || u",
    "event, u",
    "u % 7",
    "event",
    "CAST(ts AS DATE), u % 500",
    "arrow_cast(u % 9000, 'Dictionary(Int32, Int64)')",
    "(u % 3) * -0.0, [u]",
];
const OURS: [&str; 10] = [
    "funnel(86400, 'default', ts, event = 'view', n > 3, {per: event, unless: [event = 'buy'], carry: n})",
    "event_path(3, 'collapse', ts, event, event = 'cart')",
    "window_funnel(86400, 'strict_order', ts, event = 'view', event IN ('cart', 'buy'), n > 5)",
    "window_funnel(3600, 'default', ts, event < 'c', NOT (event LIKE '%ar%'), event ~ 'u', event IS NULL)",
    "sequence_count('(?1).*(?9)', ts, event = 'view', event = 'a', event = 'b', event = 'c', event = 'd', \
     event = 'e', event = 'f', event = 'g', event <> 'view' OR event = 'h')",
    "retention(CAST(ts AS DATE) = '1969-12-31' AND event = 'view', CAST(ts AS DATE) = '1970-01-01', event IN ('buy', NULL))",
    "retention(event = 'view', true) FILTER (WHERE event <> 'buy')",
    "event_sequence(true, 3, ts) FILTER (WHERE n % 2 = 0)",
    "intersect_count(to_bitmap(n), event, 'view', 'cart')",
    "bitmap_union(n)",
];
const OTHERS: [&str; 7] = [
    "count(*)",
    "sum(n) FILTER (WHERE event = 'buy')",
    "min(event)",
    "count(DISTINCT n)",
    "median(n)",
    "count(event = 'view')",
    "max(arrow_cast(event, 'Dictionary(Int32, Utf8)'))",
];
const FILTERS: [&str; 6] = [
    "true",
    "true",
    "event IN ('view', 'cart', 'buy', 'x')",
    "event <> 'cart' AND n > 0",
    "ts >= '1970-01-01'",
    "n + 0 < 0",
];

/// Three files: with dictionaries, with ones that overflow into plain pages, and with none.
fn events(rng: &mut StdRng, users: i64, rows_in_file: usize) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (file, dictionary_bytes) in [1 << 20, 40, 0].into_iter().enumerate() {
        let mut numbers = |range: std::ops::Range<i64>| {
            Vec::from_iter(
                (0..rows_in_file)
                    .map(|_| rng.random_ratio(49, 50).then(|| rng.random_range(range.clone()))),
            )
        };
        let name = |n: i64| {
            ["view", "view", "cart", "buy"]
                .get(n as usize % 5)
                .map_or(format!("a rare event, number {n}"), |name| name.to_string())
        };
        let ids = numbers(0..users);
        let long = |id: i64| format!("{}{id}", "user ".repeat(id as usize % 4));
        let columns: [(_, ArrayRef); 5] = [
            ("name", Arc::new(StringArray::from_iter(ids.iter().map(|id| id.map(long))))),
            ("u", Arc::new(Int64Array::from(ids))),
            ("ts", Arc::new(TimestampMillisecondArray::from(numbers(-100_000_000..100_000_000)))),
            (
                "event",
                Arc::new(StringArray::from_iter(numbers(0..50).into_iter().map(|n| n.map(name)))),
            ),
            ("n", Arc::new(Int64Array::from(numbers(0..10)))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let properties = WriterProperties::builder()
            .set_max_row_group_row_count(Some(3_000))
            .set_write_batch_size(10)
            .set_dictionary_enabled(dictionary_bytes > 0)
            .set_dictionary_page_size_limit(dictionary_bytes);
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let file = File::create(folder.path().join(format!("{file}.parquet"))).unwrap();
        let mut writer = ArrowWriter::try_new_with_options(file, batch.schema(), options).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }
    folder
}

struct Engine {
    context: SessionContext,
    spill_folder: TempDir,
}

impl Engine {
    async fn new(events: &TempDir, config: SessionConfig, memory: usize, disk: u64) -> Self {
        let spill_folder = tempfile::tempdir().unwrap();
        let mode = DiskManagerMode::Directories(vec![spill_folder.path().into()]);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(match memory {
                NO_LIMIT => Arc::new(UnboundedMemoryPool::default()),
                bytes => Arc::new(FairSpillPool::new(bytes)),
            })
            .with_disk_manager_builder(
                DiskManagerBuilder::default().with_mode(mode).with_max_temp_directory_size(disk),
            );
        let builder = SessionStateBuilder::new_with_default_features()
            .with_config(config)
            .with_runtime_env(runtime.build_arc().unwrap());
        let context = SessionContext::new_with_state(builder.build_with_behavior().unwrap());
        context
            .register_parquet("e", events.path().to_str().unwrap(), Default::default())
            .await
            .unwrap();
        Self { context, spill_folder }
    }

    async fn sorted(&self, sql: &str) -> (Table, Arc<dyn ExecutionPlan>) {
        let (mut rows, plan) =
            run_plan(&self.context, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        rows.sort();
        (rows, plan)
    }

    /// Aborted tasks let go of their memory and files on their next turn.
    async fn assert_clean(&self) {
        let files = || {
            self.spill_folder
                .path()
                .read_dir()
                .unwrap()
                .flat_map(|folder| folder.unwrap().path().read_dir().unwrap())
                .count()
        };
        let left = || (files(), self.context.runtime_env().memory_pool.reserved());
        for _ in 0..1_000 {
            if left() != (0, 0) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        assert_eq!(left(), (0, 0));
    }
}

async fn stock(events: &TempDir) -> Engine {
    let engine = Engine::new(events, SessionConfig::new(), AMPLE, u64::MAX).await;
    query(&engine.context, "SET behavior.optimize = false").await.unwrap();
    engine
}

fn shown(plan: &Arc<dyn ExecutionPlan>) -> String {
    displayable(plan.as_ref()).indent(false).to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn random_queries_match_the_stock_plan() {
    let mut rng = StdRng::seed_from_u64(1);
    let events = events(&mut rng, 30_000, 7_000);
    let stock = stock(&events).await;
    let (mut spilled, mut in_memory, mut encoded) = (0, 0, 0);
    for keys in KEYS.into_iter().cycle().take(36) {
        let mut calls = Vec::from_iter(OURS.sample(&mut rng, 2).copied());
        let others = rng.random_range(0..3);
        calls.extend(OTHERS.sample(&mut rng, others));
        let sql = format!(
            "SELECT {keys}, {} FROM e WHERE {} GROUP BY {keys}",
            calls.join(", "),
            FILTERS.choose(&mut rng).unwrap()
        );

        let mut config = SessionConfig::new()
            .with_target_partitions(*[1, 2, 5].choose(&mut rng).unwrap())
            .with_batch_size(*[100, 1_024, 8_192].choose(&mut rng).unwrap());
        config.options_mut().execution.parquet.pushdown_filters = rng.random_ratio(1, 4);
        config.options_mut().execution.parquet.schema_force_view_types = rng.random();
        // Keys that make few groups need more memory, because each group must fit.
        let tight = if keys.ends_with('u') || keys == "name" { 600 << 10 } else { 8 << 20 };
        let memory = if rng.random() { tight } else { AMPLE };
        let engine = Engine::new(&events, config, memory, u64::MAX).await;

        let ((got, plan), (expected, stock_plan)) =
            (engine.sorted(&sql).await, stock.sorted(&sql).await);
        assert!(shown(&plan).contains(OPERATOR) && !shown(&stock_plan).contains(OPERATOR), "{sql}");
        assert_eq!(got.len(), expected.len(), "{sql}");
        assert_eq!(
            got.iter().zip(&expected).find(|(got, expected)| got != expected),
            None,
            "{sql}"
        );
        let spills = metric(&plan, OPERATOR, "spill_count");
        spilled += usize::from(spills > 0);
        in_memory += usize::from(spills == 0 && metric(&plan, OPERATOR, "scattered_rows") > 0);
        encoded += usize::from(shown(&plan).contains("dictionary("));
        engine.assert_clean().await;
    }
    assert!(spilled >= 3 && in_memory >= 3 && encoded >= 10, "{spilled} {in_memory} {encoded}");
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_no_call_needs_keep_only_their_groups() {
    // Enough users to leave the first table, and some whose only times are NULL.
    let events = events(&mut StdRng::seed_from_u64(11), 20_000, 25_000);
    let stock = stock(&events).await;
    let rare =
        "window_funnel(86400, 'default', ts, event = 'buy' AND n = 1, event LIKE '%number 4')";
    let others = "retention(event = 'buy' AND n = 2) FILTER (WHERE n < 9), \
                  intersect_count(bitmap_hash64(name), n, 3)";
    for (keys, calls, memory) in [
        ("u", rare.into(), AMPLE),
        ("name", rare.into(), AMPLE),
        ("name", rare.into(), 600 << 10),
        ("name, u", format!("{rare}, {others}"), 2 << 20),
    ] {
        let sql =
            format!("SELECT {keys}, {calls} FROM e WHERE u IS NOT NULL OR n < 5 GROUP BY {keys}");
        let config = SessionConfig::new().with_target_partitions(1);
        let engine = Engine::new(&events, config, memory, u64::MAX).await;
        let (got, plan) = engine.sorted(&sql).await;
        assert!(got == stock.sorted(&sql).await.0, "{sql}");
        let depth = keys.split(',').count();
        assert!(
            ["NULL", "0", "1"].iter().all(|&answer| got.iter().any(|row| row[depth] == answer))
        );
        assert!(!shown(&plan).contains("FilterExec"), "{sql}");
        assert_eq!(metric(&plan, OPERATOR, "spill_count") > 0, memory != AMPLE, "{sql}");
        let scattered = metric(&plan, OPERATOR, "scattered_rows");
        assert!(memory != AMPLE || (1..50_000).contains(&scattered), "{sql}: {scattered}");
        engine.assert_clean().await;
    }
}

#[tokio::test]
async fn costly_conditions_see_only_undecided_rows() {
    let events = events(&mut StdRng::seed_from_u64(12), 40, 2_000);
    let engine =
        Engine::new(&events, SessionConfig::new().with_batch_size(500), AMPLE, u64::MAX).await;
    let stock = stock(&events).await;
    // The cast fails for most entries of the dictionary, and the division for a tenth of the rows.
    let number = "CAST(substr(event, 22) AS INT)";
    for (ours, guarded) in [
        (format!("{number} > 20 AND event < 'b'"), format!("TRY_{number} > 20")),
        (format!("event LIKE 'a rare%' AND {number} > 45"), format!("TRY_{number} > 45")),
        ("n = 0 OR 100 / n > 50".into(), "n < 2".into()),
        ("coalesce(event, 'none') LIKE 'n%' AND n = 1".into(), "event IS NULL AND n = 1".into()),
    ] {
        let sql = |test: &str| {
            [
                format!("SELECT name, sequence_count('(?1)', ts, {test}) FROM e GROUP BY name"),
                format!("SELECT name, {FUNNEL}, count(*) FROM e WHERE {test} GROUP BY name"),
            ]
        };
        for (ours, guarded) in sql(&ours).iter().zip(sql(&guarded)) {
            assert_eq!(engine.sorted(ours).await.0, stock.sorted(&guarded).await.0, "{ours}");
        }
    }
    let unguarded = format!("SELECT retention({number} > 1 AND n = 1) FROM e GROUP BY u");
    let error = query(&engine.context, &unguarded).await.unwrap_err().to_string();
    assert!(error.contains("Cannot cast"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_to_users_goes_last_where_repeats_change_nothing() {
    let events = events(&mut StdRng::seed_from_u64(13), 300, 400);
    let engine = Engine::new(&events, SessionConfig::new(), NO_LIMIT, u64::MAX).await;
    let stock = stock(&events).await;
    // Some users are missing, some are NULL, and many are listed twice or with several plans.
    let users = "(SELECT name AS who, n % 2 AS plan FROM e WHERE n < 4)";
    let same_steps = "window_funnel(1, 'default', ts, event = 'view', event = 'view')";
    for (keys, call, goes_last) in [
        ("plan, name", FUNNEL, true),
        ("who, n", "retention(event = 'view', CAST(ts AS DATE) = '1970-01-01')", true),
        ("plan", FUNNEL, false),
        ("plan, name", same_steps, false),
        ("plan, name", "sequence_count('(?1)', ts, event = 'view')", false),
        ("name", "retention(event = 'view', plan = 1)", false),
    ] {
        for from in [format!("e JOIN {users}"), format!("{users} JOIN e")] {
            let sql = format!("SELECT {keys}, {call} FROM {from} ON name = who GROUP BY {keys}");
            let (got, plan) = engine.sorted(&sql).await;
            let plan = shown(&plan);
            assert_eq!(plan.find("HashJoinExec") < plan.find(OPERATOR), goes_last, "{sql}: {plan}");
            assert_eq!(got, stock.sorted(&sql).await.0, "{sql}");
        }
    }
}

#[tokio::test]
async fn json_structs_and_days_keep_their_answers() {
    let lake = Lake::with(&[]);
    lake.run(
        "COPY (SELECT 'user ' || (value % 31) AS u, to_timestamp_seconds(1710000000 + value * 97) AS t, 'e' || (value % 3) AS event, \
         '{\"price\":' || (value % 7) || '}' AS json, {kind: 'k' || (value % 5), other: value} AS nested FROM range(3000)) TO '@/e.parquet'",
    )
    .await
    .unwrap();
    let sql = |calls: &str| format!("SELECT u, {calls} FROM '@/e.parquet' GROUP BY u ORDER BY u");
    let json = "sequence_count('(?1).*(?2)', t, event = 'e0' AND json_get_int(json, 'price') > 3, \
                json_get_int(json, 'price') = 1 AND nested['kind'] = 'k1')";
    let plan = same_on_and_off(&lake, &sql(json)).await;
    let scan = plan.rsplit("DataSourceExec").next().unwrap();
    assert!(scan.contains("get_field") && !scan.contains("json_get_int"), "{plan}");
    for zone in ["UTC", "America/New_York", "+05:45"] {
        let time = format!("arrow_cast(arrow_cast(t, 'Int64'), 'Timestamp(ns, \"{zone}\")')");
        let days = format!(
            "sequence_count('(?1)', t, to_date({time}) = '2024-03-10'), \
             sequence_count('(?1)', t, CAST({time} AS DATE) = '2024-03-11'), min(to_date({time}))"
        );
        same_on_and_off(&lake, &sql(&days)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn other_shapes_of_query_keep_their_answers() {
    let events = events(&mut StdRng::seed_from_u64(2), 500, 1_000);
    let (stock, config) = (stock(&events).await, SessionConfig::new().with_target_partitions(3));
    let mut config =
        config.set_usize("datafusion.optimizer.hash_join_single_partition_threshold", 0);
    config.options_mut().optimizer.hash_join_single_partition_threshold_rows = 0;
    let engine = Engine::new(&events, config, AMPLE, u64::MAX).await;
    let depths = format!("(SELECT u, {FUNNEL} AS d FROM e GROUP BY u)");
    for (sql, is_bucketed) in [
        (format!("SELECT a.d, count(*) FROM {depths} a JOIN {depths} b USING (u) GROUP BY u, a.d"), true),
        (format!("SELECT u, rank() OVER (PARTITION BY u ORDER BY d) FROM {depths} ORDER BY u LIMIT 7"), true),
        (format!("SELECT d, bitmap_union_count(u) FROM {depths} GROUP BY d"), true),
        (format!("WITH RECURSIVE r(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM r JOIN {depths} ON u = i WHERE i < 3 AND d >= 0) SELECT * FROM r"), true),
        (format!("SELECT {FUNNEL} FROM e WHERE n > (SELECT avg(n) FROM e) GROUP BY u"), true),
        (format!("SELECT {FUNNEL}, array_agg(n ORDER BY n) FROM e GROUP BY u"), false),
        (format!("SELECT {FUNNEL} FROM e GROUP BY ROLLUP (u)"), true),
        (format!("SELECT event, n, grouping(event, n), {FUNNEL}, count(*), min(n) FROM e GROUP BY CUBE (event, n)"), true),
        (format!("SELECT n, {FUNNEL}, count(*) FROM e GROUP BY GROUPING SETS ((n), (n), (), ())"), true),
        (format!("SELECT n, {FUNNEL}, count(*) FROM e WHERE n + 0 < 0 GROUP BY GROUPING SETS ((n), (), ())"), true),
        (format!("SELECT {FUNNEL} FROM e WHERE n + 0 < 0 GROUP BY GROUPING SETS ((n), (u))"), true),
        ("SELECT intersect_count(bitmap_hash64(name), event, 'cart', 'buy'), bitmap_union(bitmap_hash(name)) FROM e".into(), true),
        ("SELECT bitmap_intersect(bitmap_hash64(name)), group_bitmap_xor(bitmap_hash64(name)) FROM e GROUP BY u".into(), true),
        (format!("SELECT {FUNNEL}, retention(event = 'none') FROM e"), true),
        ("SELECT window_funnel(1, 'default', ts, event = 'none') FROM e".into(), true),
        (format!("SELECT {FUNNEL}, bitmap_union_count(u) FROM e WHERE n + 0 < 0"), true),
        ("SELECT name, n > 4, retention(true) FILTER (WHERE n > 4), event_path(2, 'all', ts, name) FROM e GROUP BY 1, 2".into(), true),
        ("SELECT count(DISTINCT name) FROM e".into(), true),
        ("SELECT DISTINCT event, n FROM e WHERE name LIKE 'user%'".into(), true),
        ("SELECT DISTINCT u FROM e".into(), false),
        ("SELECT intersect_count(u, CAST(ts AS DATE), '1969-12-30', '1970-01-02') FROM e WHERE n > 2".into(), false),
    ] {
        let (got, plan) = engine.sorted(&sql).await;
        assert_eq!((shown(&plan).contains(OPERATOR), got), (is_bucketed, stock.sorted(&sql).await.0), "{sql}");
    }
}

#[tokio::test]
async fn lambdas_keep_their_variables() {
    let events = events(&mut StdRng::seed_from_u64(6), 50, 100);
    let engines =
        [Engine::new(&events, SessionConfig::new(), AMPLE, u64::MAX).await, stock(&events).await];
    for engine in &engines {
        query(&engine.context, "SET datafusion.sql_parser.dialect = 'databricks'").await.unwrap();
    }
    let large = "array_transform([n], x -> x + u)[1] > 20";
    let steps = Vec::from_iter((0..9).map(|step| format!("event = 'e{step}'"))).join(", ");
    for sql in [
        format!(
            "SELECT u, retention({large}, event = 'view', {steps}), min(event) FROM e GROUP BY u"
        ),
        format!(
            "SELECT u, retention(event = 'view', {steps}), min(event) FROM e WHERE {large} GROUP BY u"
        ),
    ] {
        let (got, plan) = engines[0].sorted(&sql).await;
        assert!(shown(&plan).contains(OPERATOR), "{sql}");
        assert_eq!(got, engines[1].sorted(&sql).await.0, "{sql}");
    }
}

#[tokio::test]
async fn without_a_limit_sorted_input_streams() {
    let events = events(&mut StdRng::seed_from_u64(7), 1, 10);
    for partitions in [1, 3] {
        let config = SessionConfig::new().with_target_partitions(partitions);
        let engine = Engine::new(&events, config, NO_LIMIT, u64::MAX).await;
        let sql = "SELECT retention(true) FROM range(1000000000000) GROUP BY value LIMIT 2";
        let plan = engine.context.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        let shown = shown(&plan);
        let mut aggregates = shown.lines().filter(|line| line.contains("AggregateExec"));
        assert!(aggregates.all(|line| line.contains("ordering_mode=Sorted")), "{shown}");
        assert_eq!(engine.sorted(sql).await.0, [["[1]"], ["[1]"]]);
    }
}

#[tokio::test]
async fn row_groups_are_still_pruned() {
    let events = events(&mut StdRng::seed_from_u64(3), 500, 1_000);
    let engine =
        Engine::new(&events, SessionConfig::new().with_collect_statistics(false), AMPLE, u64::MAX)
            .await;
    let (rows, plan) =
        engine.sorted(&format!("SELECT {FUNNEL} FROM e WHERE event = 'zzz' GROUP BY u")).await;
    assert!(rows.is_empty() && shown(&plan).contains("dictionary("));
    assert_eq!(metric(&plan, "DataSourceExec", "output_rows"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn limits_are_kept_or_named() {
    let events = events(&mut StdRng::seed_from_u64(4), 1, 10);
    let engine = async |memory, disk| {
        Engine::new(&events, SessionConfig::new().with_target_partitions(2), memory, disk).await
    };
    let sql = |key| {
        format!(
            "SELECT sum(d) FROM (SELECT window_funnel(9, 'default', value, value % 2 = 0, true) AS d FROM range(400000) GROUP BY {key})"
        )
    };

    let tight = engine(600 << 10, u64::MAX).await;
    let (rows, plan) = tight.sorted(&sql("value / 2")).await;
    assert_eq!(rows, [["400000"]]);
    assert!(metric(&plan, OPERATOR, "spill_count") > 64, "bucket files were split");
    let error = query(&tight.context, &sql("least(value, 9000)")).await.unwrap_err().to_string();
    assert!(error.contains("one group must fit in memory"), "{error}");
    tight.assert_clean().await;

    let full_disk = engine(600 << 10, 100_000).await;
    let error = query(&full_disk.context, &sql("value / 2")).await.unwrap_err().to_string();
    assert!(error.contains("disk space"), "{error}");
    full_disk.assert_clean().await;
}

#[tokio::test]
async fn a_cancelled_query_lets_go() {
    let events = events(&mut StdRng::seed_from_u64(5), 1, 10);
    let engine =
        Engine::new(&events, SessionConfig::new().with_target_partitions(2), 4 << 20, u64::MAX)
            .await;
    let endless = query(
        &engine.context,
        "SELECT retention(value > 0) FROM range(1000000000000) GROUP BY value",
    );
    let has_spilled = async {
        while engine.context.runtime_env().disk_manager.used_disk_space() == 0 {
            tokio::task::yield_now().await;
        }
    };
    // On one thread, the second branch runs only if the operator yields.
    tokio::select! {
        ended = endless => panic!("{ended:?}"),
        () = has_spilled => {}
    }
    engine.assert_clean().await;
}

#[tokio::test]
async fn random_numbers_are_neither_shared_nor_drawn_again() {
    let lake = Lake::with(&[]);
    let twice =
        "SELECT retention(random() < 0.5, random() < 0.5) AS r FROM range(1000) GROUP BY value";
    lake.gives(&format!("SELECT bool_or(r[1] <> r[2]) FROM ({twice})"), "true").await;
    lake.run("COPY (SELECT 'e' || (value % 2) AS event FROM range(1000)) TO '@/e.parquet'")
        .await
        .unwrap();
    let split =
        "SELECT CASE WHEN random() < 0.5 THEN 'A' ELSE 'B' END AS arm, event FROM '@/e.parquet'";
    let sql = format!(
        "SELECT arm, retention(arm = 'A')[1], retention(event = 'e1')[1] FROM ({split}) GROUP BY 1 ORDER BY 1"
    );
    lake.gives(&sql, "A,1,1; B,0,1").await;
}

#[cfg(unix)]
#[test]
fn many_partitions_spill_within_a_usual_limit_of_open_files() {
    let sql = "SET datafusion.execution.target_partitions = 32;
        SELECT sum(w) FROM (SELECT window_funnel(500000, 'default', value, true, true) AS w FROM range(1000000) GROUP BY value % 100000)";
    let mut shell = crate::support::limited_shell("ulimit -n 256");
    shell.args(["-q", "-m", "32m", "-c", sql]);
    assert!(crate::support::stdout(shell.output().unwrap()).contains(" 200000 "));
}

/// A host's own session and Parquet table, with only our functions and optimizer.
async fn host(events: &TempDir) -> SessionContext {
    let context = crate::support::session();
    datafusion_behavior::register_optimizer(&context).unwrap();
    context
        .register_parquet("e", events.path().to_str().unwrap(), Default::default())
        .await
        .unwrap();
    context
}

/// Whether the scan under `plan` has a reader that keeps dictionaries.
fn reads_dictionaries(plan: &Arc<dyn ExecutionPlan>) -> bool {
    use datafusion::datasource::physical_plan::ParquetSource;
    use datafusion::datasource::source::DataSourceExec;
    let scan = plan.downcast_ref::<DataSourceExec>();
    match scan.and_then(DataSourceExec::downcast_to_file_source::<ParquetSource>) {
        Some((_, source)) => {
            format!("{:?}", source.parquet_file_reader_factory()).contains("DictionaryReaders")
        }
        None => plan.children().into_iter().any(reads_dictionaries),
    }
}

#[tokio::test]
async fn a_hosts_parquet_table_is_read_as_dictionaries() {
    let events = events(&mut StdRng::seed_from_u64(8), 50, 300);
    let sql = format!("SELECT u, {FUNNEL} FROM e GROUP BY u");
    let (mut got, plan) = run_plan(&host(&events).await, &sql).await.unwrap();
    got.sort();
    assert!(reads_dictionaries(&plan) && shown(&plan).contains("dictionary("));
    assert_eq!(got, stock(&events).await.sorted(&sql).await.0);
}

#[cfg(feature = "proto")]
#[tokio::test]
async fn a_decoded_plan_gives_the_same_answers() {
    use datafusion_proto::bytes::{
        physical_plan_from_bytes_with_extension_codec as decode,
        physical_plan_to_bytes_with_extension_codec as encode,
    };
    let events = events(&mut StdRng::seed_from_u64(9), 50, 300);
    let (sender, stock) = (host(&events).await, stock(&events).await);
    let receiver = crate::support::session().task_ctx();
    for (index, ours) in OURS.into_iter().enumerate() {
        let (keys, other, filter) =
            (KEYS[index % KEYS.len()], OTHERS[index % OTHERS.len()], FILTERS[index % 5]);
        let sql = format!(
            "SELECT {keys}, {ours}, {FUNNEL}, {other} FROM e WHERE {filter} GROUP BY {keys}"
        );
        let plan = sender.sql(&sql).await.unwrap().create_physical_plan().await.unwrap();
        let bytes = encode(plan.clone(), &optimizer::BehaviorCodec).expect(&sql);
        let decoded = decode(&bytes, &receiver, &optimizer::BehaviorCodec).expect(&sql);
        assert!(shown(&decoded).contains(OPERATOR), "{sql}");
        for part in ["dictionary(", "day(", "filter="] {
            assert_eq!(shown(&decoded).contains(part), shown(&plan).contains(part), "{sql}");
        }
        assert_eq!(reads_dictionaries(&decoded), reads_dictionaries(&plan), "{sql}");
        let batches =
            datafusion::physical_plan::collect(decoded, receiver.clone()).await.expect(&sql);
        let mut got = crate::support::cells(&batches);
        got.sort();
        assert_eq!(got, stock.sorted(&sql).await.0, "{sql}");
    }
}

/// Runs `sql` with the rule on and off, and gives the first plan.
async fn same_on_and_off(lake: &Lake, sql: &str) -> String {
    let off = lake.run(&format!("SET behavior.optimize = false;\n{sql}")).await.unwrap();
    let on = lake.run(&format!("SET behavior.optimize = true;\n{sql}")).await.unwrap();
    assert!(!on.is_empty() && on == off, "{sql}: {on:.300} against {off:.300}");
    lake.run(&format!("EXPLAIN {sql}")).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn lake_tables_keep_their_answers() {
    let lake = Lake::with(&[]);
    let rows = "SELECT value % 97 AS u, to_timestamp_seconds(value * 77) AS ts, ['view', 'cart', 'buy', NULL][value % 7 % 4 + 1] AS event, \
                value % 3 AS dt FROM range(2000)";
    for (format, has_dictionary) in [("parquet", true), ("csv", false), ("json", false)] {
        lake.run(&format!("COPY ({rows}) TO '@/{format}/' STORED AS {format} PARTITIONED BY (dt)"))
            .await
            .unwrap();
        let sql = format!(
            "SELECT u, dt, {FUNNEL}, retention(dt = 1, event = 'buy'), event_path(3, 'all', ts, event) FROM '@/{format}/' \
             WHERE dt > 0 GROUP BY 1, 2 ORDER BY 1, 2"
        );
        let plan = same_on_and_off(&lake, &sql).await;
        assert!(
            plan.contains(OPERATOR) && plan.contains("dictionary(") == has_dictionary,
            "{plan}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_file_of_long_values_is_read_in_ranges() {
    let lake = Lake::with(&[]);
    lake.run(
        "COPY (SELECT value % 50 AS u, value AS t, 'e' || (value % 3) AS event, repeat(md5(value || ''), 100) AS page FROM range(3000)) \
         TO '@/e.parquet' OPTIONS ('format.compression' 'uncompressed', 'format.max_row_group_size' '200')",
    )
    .await
    .unwrap();
    let sql = "SELECT u, count(*), window_funnel(60, 'default', t, event = 'e0', page < '8'), \
               md5(array_to_string(event_path(9, 'all', t, page), '')) FROM '@/e.parquet' GROUP BY u ORDER BY u";
    // DataFusion itself splits only larger files.
    lake.run("SET datafusion.optimizer.repartition_file_min_size = 1000000000").await.unwrap();
    let plan = same_on_and_off(&lake, sql).await;
    assert!(plan.contains(OPERATOR) && plan.contains("e.parquet:0.."), "{plan}");
    assert!(plan.matches("e.parquet:").count() > 1, "{plan}");
}

#[tokio::test]
async fn sorted_input_keeps_its_answers_and_its_order_under_a_limit() {
    let events = events(&mut StdRng::seed_from_u64(10), 300, 1_000);
    let engine = Engine::new(&events, SessionConfig::new(), AMPLE, u64::MAX).await;
    let sql = format!(
        "SELECT u, {FUNNEL} FROM (SELECT * FROM e ORDER BY u LIMIT 9999) GROUP BY u ORDER BY u"
    );
    let (got, plan) = run_plan(&engine.context, &sql).await.unwrap();
    let (expected, stock_plan) = run_plan(&stock(&events).await.context, &sql).await.unwrap();
    assert!(shown(&plan).contains(OPERATOR) && shown(&stock_plan).contains("ordering_mode=Sorted"));
    assert_eq!(got, expected);
}
