//! The filters that conditions imply, and days as ranges: the same answers with the rules on and off.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::{Lake, metric, run_plan};

/// A query around `{}`, which stands for `FROM log GROUP BY u`, and whether a filter is valid for it.
const QUERIES: [(&str, bool); 24] = [
    ("SELECT u, $FUNNEL AS d {} HAVING d > 0", true),
    ("SELECT d, count(*) FROM (SELECT $FUNNEL AS d {}) f WHERE d >= 1 AND d < 9 GROUP BY d", true),
    (
        "SELECT count(*) FROM (SELECT u, sequence_match('(?1)(?2)', ts, e = 'a', e = 'b') AS m {}) f JOIN log USING (u) WHERE m",
        true,
    ),
    (
        "SELECT s.step, sum(s.hit) FROM (SELECT unnest(funnel(9, 'default', ts, e = 'a', e IN ('b', 'c'))) AS s {}) GROUP BY 1",
        true,
    ),
    (
        "SELECT sum(r[1]), sum(r[2]) FROM (SELECT retention(e = 'a' AND to_date(ts) = '2024-03-30', to_date(ts) = '2024-03-31') AS r {})",
        true,
    ),
    (
        "SELECT sum(CAST(d >= 2 AS INT)), count(*) FILTER (WHERE d = 1) FROM (SELECT $FUNNEL AS d {})",
        true,
    ),
    ("SELECT sum(CASE WHEN d >= 1 THEN 1 ELSE 0 END) FROM (SELECT $FUNNEL AS d {})", true),
    ("SELECT u, $FUNNEL AS d, retention(e = 'c', e = 'd') AS r {} HAVING d > 0", true),
    (
        "SELECT u, window_funnel(9, 'default', ts, e = 'a' AND u % 2 = 0, e = 'b') FILTER (WHERE u > 1) AS d {} HAVING d > 0",
        true,
    ),
    ("SELECT intersect_count(u, e, 'a', 'b') FROM log", true),
    ("SELECT d, count(*) FROM (SELECT $FUNNEL AS d {}) GROUP BY d", false),
    ("SELECT u, $FUNNEL AS d {} HAVING d < 2", false),
    ("SELECT u, $FUNNEL AS d {} HAVING d > 0 OR u = 3", false),
    ("SELECT u, $FUNNEL AS d {} HAVING coalesce(d, 1) > 0", false),
    ("SELECT u, $FUNNEL AS d, count(*) {} HAVING d > 0", false),
    (
        "SELECT u, window_funnel(9, 'strict_order', ts, e = 'a', e = 'b') AS d {} HAVING d > 0",
        false,
    ),
    ("SELECT * FROM (SELECT u, $FUNNEL AS d {} ORDER BY u LIMIT 3) WHERE d > 0", false),
    ("SELECT * FROM (SELECT d, count(*) OVER () FROM (SELECT $FUNNEL AS d {})) WHERE d > 0", false),
    ("SELECT avg(r[2]), sum(r[1]) FROM (SELECT retention(e = 'a', e = 'b') AS r {})", false),
    ("SELECT sum(nullif(d, 1)) FROM (SELECT $FUNNEL AS d {})", false),
    ("SELECT sum(d) FROM (SELECT u, $FUNNEL AS d {}) WHERE u > 100", false),
    ("SELECT $FUNNEL FROM log", false),
    (
        "WITH f AS (SELECT u, $FUNNEL AS d {}) SELECT g.u FROM f, f g WHERE f.d > 0 AND g.d = 0",
        true,
    ),
    (
        "WITH f AS (SELECT u, $FUNNEL AS d {}) SELECT g.u FROM f JOIN f g ON f.u <> g.u AND f.d > 0",
        true,
    ),
];

fn random_log(rng: &mut StdRng) -> String {
    // Few kinds of event, so that sometimes no row at all meets a condition.
    let events = ["'x'", "NULL", "'b'", "'a'", "'c'"];
    let events = &events[..rng.random_range(1..=events.len())];
    let has_times = rng.random_bool(0.8);
    let rows = (0..rng.random_range(1..40)).map(|_| {
        let second = 1_711_843_195 + rng.random_range(0..12);
        let time =
            if has_times && rng.random_bool(0.8) { second.to_string() } else { "NULL".into() };
        format!("({}, {time}, {})", rng.random_range(0..8), events.choose(rng).unwrap())
    });
    let rows = Vec::from_iter(rows).join(", ");
    format!(
        "CREATE OR REPLACE TABLE log AS SELECT u, from_unixtime(CAST(t AS BIGINT)) AS ts, CAST(e AS VARCHAR) AS e
         FROM (VALUES {rows}) v(u, t, e) LIMIT {}",
        if rng.random_bool(0.1) { 0 } else { 99 }
    )
}

async fn sorted_rows(lake: &Lake, optimize: bool, sql: &str) -> Vec<String> {
    let rows = lake.run(&format!("SET behavior.optimize = {optimize};\n{sql}")).await.expect(sql);
    let mut rows = Vec::from_iter(rows.split("; ").map(String::from));
    rows.sort();
    rows
}

#[tokio::test]
async fn a_filter_is_added_only_where_it_changes_nothing() {
    let (mut rng, lake) = (StdRng::seed_from_u64(1), Lake::with(&[]));
    for round in 0..12 {
        let log = random_log(&mut rng);
        lake.run(&log).await.unwrap();
        for (query, is_valid) in QUERIES {
            let sql = query
                .replace("{}", "FROM log GROUP BY u")
                .replace("$FUNNEL", "window_funnel(9, 'default', ts, e = 'a', e = 'b')");
            assert_eq!(
                sorted_rows(&lake, false, &sql).await,
                sorted_rows(&lake, true, &sql).await,
                "{sql} after {log}"
            );
            if round == 0 {
                let plan = lake
                    .session
                    .sql(&sql)
                    .await
                    .unwrap()
                    .into_optimized_plan()
                    .unwrap()
                    .to_string();
                let filters_log = plan.lines().any(|line| {
                    line.contains("Filter:")
                        && line.contains("log.e ")
                        && !line.contains("window_funnel")
                        && !line.contains("sequence_match")
                });
                assert_eq!(filters_log, is_valid, "{sql}: {plan}");
            }
        }
    }
}

#[tokio::test]
async fn days_are_the_same_as_ranges_in_any_zone() {
    let lake = Lake::with(&[]);
    // Santiago skips the midnight of 8 September 2024, and St Johns went back over one in 2010.
    for (zone, start, days) in [
        ("Asia/Kolkata", -200_000, ["1969-12-31", "1970-01-01"]),
        ("Europe/Madrid", 1_729_800_000, ["2024-10-26", "2024-10-27"]),
        ("America/Santiago", 1_725_600_000, ["2024-09-07", "2024-09-08"]),
        ("America/St_Johns", 1_288_900_000, ["2010-11-06", "2010-11-07"]),
    ] {
        let script = format!(
            "SET time_zone = '{zone}';
CREATE OR REPLACE TABLE log AS SELECT value AS n, from_unixtime(value, 'UTC') AS ts FROM range({start}, {start} + 400000, 50)"
        );
        lake.run(&script).await.unwrap();
        let moved = format!("CAST(ts AT TIME ZONE 'Asia/Tokyo' AT TIME ZONE '{zone}' AS DATE)");
        for date in [
            "to_date(ts)",
            "CAST(from_unixtime(n) AS DATE)",
            "to_date(CAST(ts AS DATETIME))",
            &moved,
        ] {
            for test in
                ["= '$1'", "< '$2'", "> '$1'", "IN ('$1', '$2')", "NOT BETWEEN '$1' AND '$1'"]
            {
                let test = test.replace("$1", days[0]).replace("$2", days[1]);
                let sql = format!("SELECT count(*), sum(n) FROM log WHERE {date} {test}");
                let expected = sorted_rows(&lake, false, &sql).await;
                assert!(!expected[0].starts_with("0,"), "{sql}");
                assert_eq!(sorted_rows(&lake, true, &sql).await, expected, "{sql} in {zone}");
            }
        }
    }
}

#[tokio::test]
async fn a_truncated_time_is_the_same_once_for_each_day() {
    let lake = Lake::with(&[]);
    // Havana has two midnights on 3 November 2024.
    for (zone, start) in
        [("UTC", -900_000), ("America/Havana", 1_730_000_000), ("America/Santiago", 1_725_000_000)]
    {
        let script = format!(
            "SET time_zone = '{zone}';
CREATE OR REPLACE TABLE log AS SELECT value % 97 AS u, from_unixtime(nullif(value, {start}), 'UTC') AS ts FROM range({start}, {start} + 2000000, 500)"
        );
        lake.run(&script).await.unwrap();
        for unit in ["hour", "day", "week", "month"] {
            for time in ["ts", "CAST(ts AS DATETIME)"] {
                let sql = format!(
                    "SELECT date_trunc('{unit}', {time}), bitmap_union_count(to_bitmap(u)), count(*) FROM log GROUP BY 1"
                );
                assert_eq!(
                    sorted_rows(&lake, true, &sql).await,
                    sorted_rows(&lake, false, &sql).await,
                    "{sql} in {zone}"
                );
            }
        }
    }
}

#[tokio::test]
async fn retention_reads_only_its_days() {
    let lake = Lake::with(&[]);
    let write = "COPY (SELECT value % 7 AS u, from_unixtime(value * 3600, 'UTC') AS ts FROM range(240)) TO '@/log.parquet'
        OPTIONS ('format.max_row_group_size' '24');
CREATE EXTERNAL TABLE log STORED AS PARQUET LOCATION '@/log.parquet';
SET time_zone = '+08:00'";
    lake.run(write).await.unwrap();
    let sql = "SELECT count(*) FROM (SELECT retention(to_date(ts) = '1970-01-03', to_date(ts) = '1970-01-08') AS r FROM log GROUP BY u) WHERE r[2] = 1";
    let (rows, plan) = run_plan(lake.session.context(), sql).await.unwrap();
    assert_eq!(rows, [["7"]]);
    // Each of the two days lies across two row groups.
    assert!((48..=96).contains(&metric(&plan, "DataSourceExec", "output_rows")));
}
