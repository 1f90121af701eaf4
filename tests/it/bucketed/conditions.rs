//! Conditions that are evaluated out of order, or by faster means.

use super::*;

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

#[tokio::test]
async fn texts_in_memory_are_compared_and_grouped_as_in_files() {
    let events = events(&mut StdRng::seed_from_u64(16), 9_000, 5_000);
    let (engine, stock) =
        (Engine::new(&events, SessionConfig::new(), AMPLE, u64::MAX).await, stock(&events).await);
    query(&engine.context, "CREATE TABLE m AS SELECT * FROM e").await.unwrap();
    for test in [
        "event = 'view'",
        "event = 'vie'",
        "name IN ('', '4', 'user 1', 'user user 22', 'user user 26')",
        "event IN ('buy', 'cart', 'x', 'a rare event, number 4')",
        "event IN ('buy', 'cart', 'x', NULL)",
        "event NOT IN ('buy', 'cart', 'x', 'y')",
    ] {
        let sql = |table| {
            format!(
                "SELECT name, sequence_count('(?1)', ts, {test}), event_path(2, 'all', ts, event) FROM {table} GROUP BY name"
            )
        };
        assert!(engine.sorted(&sql("m")).await.0 == stock.sorted(&sql("e")).await.0, "{test}");
    }
}

#[tokio::test]
async fn bounds_of_numbers_and_times_hold_exactly() {
    let mut rng = StdRng::seed_from_u64(14);
    let events = events(&mut rng, 5, 700);
    let engine =
        Engine::new(&events, SessionConfig::new().with_batch_size(333), AMPLE, u64::MAX).await;
    let stock = stock(&events).await;
    let columns: [(_, &[_]); 3] = [
        ("n", &["-9223372036854775807 - 1", "0", "3", "4", "9", "9223372036854775807", "NULL"]),
        ("ts", &["'1969-12-31T23:59:59.999'", "'1970-01-01'", "'1970-01-02'"]),
        ("CAST(ts AS DATE)", &["'1969-12-30'", "'1969-12-31'", "'1970-01-01'"]),
    ];
    for (column, bounds) in columns.into_iter().cycle().take(30) {
        let mut bound = || {
            let operator = ["=", "<", "<=", ">", ">="].choose(&mut rng).unwrap();
            format!("{column} {operator} {}", bounds.choose(&mut rng).unwrap())
        };
        let (both, either) = ([bound(), bound()].join(" AND "), [bound(), bound()].join(" OR "));
        let counts = [&both, &either].map(|test| format!("sequence_count('(?1)', u, {test})"));
        let sql =
            format!("SELECT u, {}, {} FROM e WHERE {} GROUP BY u", counts[0], counts[1], bound());
        assert_eq!(engine.sorted(&sql).await.0, stock.sorted(&sql).await.0, "{sql}");
    }
}
