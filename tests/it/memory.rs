//! The memory limit against a counting allocator: a query answers or is refused, and never takes much more.

use std::process::Command;
use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionConfig;
use datafusion_behavior::{BehaviorSession, Dialect};
use peak_alloc::PeakAlloc;

use crate::support::{ask, doris};

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

const LIMIT: usize = 16 << 20;
/// The batches on their way between operators are not counted, nor is a vector while it doubles.
const MOST: usize = LIMIT * 3 / 2;

const FUNNEL: &str = "funnel(60, 'default', v, v % 3 = 0, v % 3 = 1, v % 3 = 2";
const COHORT: &str = "cohort('day', 'first', '1971-01-01', to_timestamp_seconds(v), true, true)";
/// Many ids in a few bytes.
const RUN: &str = "bitmap_agg(v) AS b FROM range(600000) r(v)";

fn limited() -> BehaviorSession {
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(LIMIT)));
    let builder = SessionStateBuilder::new_with_default_features()
        .with_config(SessionConfig::new().with_target_partitions(2).with_batch_size(512))
        .with_runtime_env(runtime.build_arc().unwrap());
    BehaviorSession::new(builder, Dialect::DataFusion).unwrap()
}

/// The allocator counts for the whole process, so the calling test runs again in one of its own.
/// True in that process. In the first, false once the other has passed.
fn is_alone() -> bool {
    const ALONE: &str = "BEHAVIOR_TEST_RUNS_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
        let output = test.env(ALONE, "1").output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        println!("{printed}{}", String::from_utf8_lossy(&output.stderr));
        assert!(printed.contains("ok. 1 passed"));
        return false;
    }
    true
}

#[tokio::test]
async fn states_report_what_the_allocator_gave_them() {
    if !is_alone() {
        return;
    }
    for call in [
        "window_funnel(9, 'default', t, t >= 0)",
        "event_sequence(false, 1000, t)",
        "event_path(9, 'all', t, 'label ' || t)",
        "retention(t > 5)",
        "bitmap_union(t * 4294967296)",
    ] {
        let accumulator = crate::state::filled(call, 8_000).await;
        let (reported, before) = (accumulator.size(), ALLOCATOR.current_usage());
        drop(accumulator);
        let freed = before - ALLOCATOR.current_usage();
        assert!(reported.abs_diff(freed) < freed / 10, "{call}: reported {reported} of {freed}");
    }
}

/// Checks each query's single value, or some words of its error, and its peak.
fn measure(cases: &[(String, Result<&str, &str>)]) {
    if !is_alone() {
        return;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let mut failures = Vec::new();
    for (sql, expected) in cases {
        let session = limited();
        let before = ALLOCATOR.current_usage();
        ALLOCATOR.reset_peak_usage();
        let outcome = runtime.block_on(ask(&session, sql)).map_err(|error| error.to_string());
        let peak = ALLOCATOR.peak_usage().saturating_sub(before);
        println!("{:.2} of the limit: {sql:.150}", peak as f64 / LIMIT as f64);
        let is_expected = match (&outcome, expected) {
            (Ok(rows), Ok(value)) => rows == &[[*value]],
            (Err(error), Err(words)) => error.contains(words),
            _ => false,
        };
        if !is_expected || peak > MOST {
            failures.push(format!("{sql:.150}: {peak} bytes, {:.300}", format!("{outcome:?}")));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

/// The sum of an expression over the groups of so many rows, numbered `v`.
fn sum(value: &str, rows: usize, keys: &str) -> String {
    format!("SELECT sum(n) FROM (SELECT {value} AS n FROM range({rows}) r(v) GROUP BY {keys})")
}

#[test]
fn long_values_spill() {
    let long = "repeat('x', CASE WHEN v < 20000 THEN 1 ELSE 2000 END)";
    let path =
        |label: &str| sum(&format!("array_length(event_path(1, 'all', v, {label}))"), 40_000, "v");
    let view = format!("arrow_cast({long}, 'Utf8View')");
    measure(&[
        (path(long), Ok("40000")),
        (path(&view), Ok("40000")),
        (path(&format!("[{view}]")), Ok("40000")),
        (
            sum(
                &format!("array_length(funnel(1, 'default', v, true, {{carry: {view}}}))"),
                40_000,
                "v",
            ),
            Ok("40000"),
        ),
        (sum("window_funnel(1, 'default', v, true)", 40_000, &format!("{long} || v")), Ok("40000")),
    ]);
}

#[test]
fn wide_states_and_large_results_of_small_groups_are_split() {
    let keys = Vec::from_iter((0..200).map(|key| key.to_string())).join(", ");
    let credits = "array_length(attribution(1000000, 'linear', v, repeat('x', 100), 1.0))";
    let cohort = format!("array_length({COHORT})");
    measure(&[
        (sum(&format!("intersect_count(v, v % 200, {keys}) + 1"), 20_000, "v"), Ok("20000")),
        (sum("retention(true)[1] * approx_distinct(v)", 10_000, "v"), Ok("10000")),
        (sum(&cohort, 4_000, "v"), Ok("1460000")),
        (sum(&cohort, 4_000, "ROLLUP (v)"), Ok("1460365")),
        (sum(credits, 10_000, "v % 100"), Ok("495100")),
        (
            format!(
                "SELECT count(*) FROM (SELECT unnest({COHORT}) AS c FROM range(4000) r(v) GROUP BY v)"
            ),
            Ok("1460000"),
        ),
    ]);
}

#[test]
fn one_group_answers_or_is_refused() {
    let calls = [
        (format!("{FUNNEL})"), 300_000),
        (format!("{FUNNEL}, {{per: v}})"), 60_000),
        ("window_funnel(9, 'default', -v, true, true)".into(), 700_000),
        ("sequence_count('(?1)(?t>5)(?1)', v, true)".into(), 400_000),
        (format!("sequence_match_events('{}', v, true)", "(?1).*".repeat(100)), 50_000),
        ("event_path(1, 'all', v, repeat('x', 2000))".into(), 20_000),
        ("attribution(100000, 'linear', v, repeat('x', 300), 1.0)".into(), 500),
        ("cohort('day', 'every', '2100-01-01', to_timestamp_seconds(v * 86400), true, true, {periods: 9999})".into(), 200),
        ("bitmap_agg(v * 4294967296)".into(), 300_000),
        ("orthogonal_bitmap_expr_calculate_count(v * 4294967296, 'a', 'a')".into(), 300_000),
    ];
    let mut cases = Vec::new();
    for (call, rows) in calls {
        let select =
            |rows, tail| format!("SELECT {call} IS NOT NULL FROM range({rows}) r(v) {tail}");
        cases.extend([
            (select(rows / 50, ""), Ok("true")),
            (select(rows, ""), Err("more than the memory limit leaves")),
            (select(rows, "GROUP BY v < 0"), Err("one group must fit in memory")),
        ]);
    }
    measure(&cases);
}

#[test]
fn windows_and_scalars_answer_or_are_refused() {
    let over = |call: &str, window: &str, rows: usize| {
        format!(
            "SELECT sum(array_length(p)) FROM (SELECT {call} OVER ({window}) AS p FROM range({rows}) r(v))"
        )
    };
    let (path, per_row) =
        ("event_path(9999, 'all', v, repeat('x', 500))", "every row gets a result");
    let too_much = Err("more than the memory limit leaves");
    let scattered = "(SELECT bitmap_agg(v * 64) FROM range(100000) r(v))";
    measure(&[
        (over(path, "", 50), Ok("2500")),
        (over(path, "", 1_000), Err(per_row)),
        (over(path, "ORDER BY v", 1_000), Err(per_row)),
        (over(path, "ORDER BY v ROWS 200 PRECEDING", 1_000), Err(per_row)),
        (over(path, "ORDER BY v ROWS CURRENT ROW", 20_000), Ok("20000")),
        (over(COHORT, "PARTITION BY v", 5_000), Err(per_row)),
        (over(&format!("{FUNNEL})"), "", 200_000), too_much),
        (format!("SELECT array_length(bitmap_to_array(b)) FROM (SELECT {RUN})"), Ok("600000")),
        (
            format!(
                "SELECT sum(array_length(bitmap_to_array(bitmap_remove(b, value)))) FROM (SELECT {RUN}), range(20)"
            ),
            too_much,
        ),
        (
            format!(
                "SELECT sum(length(bitmap_to_string(bitmap_remove(b, value)))) FROM (SELECT {RUN}), range(20)"
            ),
            too_much,
        ),
        (
            format!(
                "SELECT sum(bitmap_count(bitmap_or({scattered}, to_bitmap(value)))) FROM range(500)"
            ),
            too_much,
        ),
    ]);
}

#[tokio::test]
async fn a_result_that_no_column_can_hold_is_refused_without_a_limit() {
    for (sql, words) in [
        (
            "attribution(9000, 'linear', value, repeat('x', 30000), 1.0) FROM range(400)",
            "more than 2 GB",
        ),
        (
            "sequence_next_node('forward', 'head', value, repeat('x', CASE WHEN value = 0 THEN 9000000 ELSE 1 END), true) \
             OVER (ORDER BY value) FROM range(300)",
            "one column can hold",
        ),
        ("event_path(99999, 'all', value, value) OVER () FROM range(50000)", "one column can hold"),
    ] {
        let error = ask(&doris(), &format!("SELECT {sql}")).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn functions_follow_a_limit_that_is_set_later() {
    let (session, sql) = (doris(), format!("SELECT {FUNNEL}) IS NOT NULL FROM range(20000) r(v)"));
    for (limit, fits) in [("1M", false), ("100M", true)] {
        ask(&session, &format!("SET datafusion.runtime.memory_limit = '{limit}'")).await.unwrap();
        assert_eq!(ask(&session, &sql).await.is_ok(), fits, "{limit}");
    }
}
