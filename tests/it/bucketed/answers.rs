//! Queries of many shapes give what the stock plan gives.

use datafusion::common::UnnestOptions;

use super::*;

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
        ("SELECT intersect_count(u, CAST(ts AS DATE), '1969-12-30', '1970-01-02') FROM e WHERE n > 2".into(), true),
        ("SELECT bitmap_union_count(u) FROM e".into(), false),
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

#[tokio::test]
async fn keys_that_hardly_repeat_within_a_run_still_meet() {
    let lake = Lake::with(&[]);
    // Each user comes once in every 70,000 rows, and so in several runs.
    let log = "SELECT nullif('user ' || (value % 70000), 'user 7') AS u, value % 2 AS side, value FROM range(280000)";
    lake.run("SET datafusion.execution.target_partitions = 1").await.unwrap();
    for keys in ["u", "side, u"] {
        let steps =
            format!("SELECT sequence_count('(?1)', value, true) AS n FROM ({log}) GROUP BY {keys}");
        lake.gives(&format!("SELECT n, count(*) FROM ({steps}) GROUP BY n"), "4,70000").await;
    }
}

#[tokio::test]
async fn lists_are_unnested_as_the_stock_plan_does() {
    let events = events(&mut StdRng::seed_from_u64(15), 400, 500);
    let stock = stock(&events).await;
    // Some lists are NULL, some are empty, and some are longer than a batch.
    for list in [
        "retention(n = 1, n = 2, n = 3) FILTER (WHERE n > 6 OR n = 1)",
        "event_interval(ts, 'second')",
        "funnel(86400, 'default', ts, event = 'cart', event = 'buy', {carry: name})",
    ] {
        for (batch_size, keeps_nulls) in [(2, false), (7, true), (8_192, true)] {
            let config = SessionConfig::new().with_batch_size(batch_size);
            let engine = Engine::new(&events, config, AMPLE, u64::MAX).await;
            let mut answers = Vec::new();
            for (engine, operator) in [(&engine, "FlattenExec"), (&stock, "UnnestExec")] {
                let sql = format!("SELECT name, {list} AS list, count(*) FROM e GROUP BY name");
                let options = UnnestOptions::new().with_preserve_nulls(keeps_nulls);
                let lists = engine.context.sql(&sql).await.unwrap();
                let rows = lists.unnest_columns_with_options(&["list"], options).unwrap();
                let plan = rows.clone().create_physical_plan().await.unwrap();
                assert!(shown(&plan).contains(operator), "{list}");
                let mut rows = crate::support::cells(&rows.collect().await.unwrap());
                rows.sort();
                answers.push(rows);
            }
            assert!(answers[0].len() > 100 && answers[0] == answers[1], "{list}");
        }
    }
}

#[tokio::test]
async fn elements_of_results_are_those_of_the_stock_plan() {
    let events = events(&mut StdRng::seed_from_u64(16), 400, 500);
    let engine = Engine::new(&events, SessionConfig::new(), AMPLE, u64::MAX).await;
    let stock = stock(&events).await;
    for list in [
        "retention(n = 1, n = 2, n = 3) FILTER (WHERE n > 6 OR n = 1)",
        "event_interval(ts, 'second')",
        "funnel(86400, 'default', ts, event = 'cart', event = 'buy', {carry: name})",
    ] {
        for outputs in ["u, l[1], l[2], l[4], l[0], l[-1], l[u % 3]", "count(l[1]), count(l[3])"] {
            let sql = format!("SELECT {outputs} FROM (SELECT u, {list} AS l FROM e GROUP BY u)");
            let (rows, plan) = engine.sorted(&sql).await;
            assert!(shown(&plan).contains(OPERATOR), "{sql}");
            assert!(!rows.is_empty() && rows == stock.sorted(&sql).await.0, "{sql}");
        }
    }
}

#[tokio::test]
async fn an_id_that_repeats_still_reaches_each_of_its_sets() {
    let lake = Lake::with(&[]);
    // Each id comes six times in a row: twice on each of three days.
    let log = "SELECT CAST(floor(value / 6) AS BIGINT) AS u,
        [DATE '2024-01-01', DATE '2024-01-02', DATE '2024-01-03'][CAST(floor(value / 2) AS BIGINT) % 3 + 1] AS day FROM range(6000)";
    let days = "DATE '2024-01-01', DATE '2024-01-03'";
    let both = format!("SELECT intersect_count(to_bitmap(u), day, {days}) FROM ({log})");
    lake.gives(&both, "1000").await;
    let each = format!("SELECT bitmap_union_count(to_bitmap(u)) AS n FROM ({log}) GROUP BY day");
    lake.gives(&format!("SELECT n, count(*) FROM ({each}) GROUP BY n"), "1000,3").await;
}
