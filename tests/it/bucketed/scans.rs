//! The scan below the operator: in a host's session, in a decoded plan and in the lake.

use super::*;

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
            "SELECT {keys}, {ours}, unnest(retention(n > 4, true)), {FUNNEL}, {other} FROM e WHERE {filter} GROUP BY {keys}"
        );
        let plan = sender.sql(&sql).await.unwrap().create_physical_plan().await.unwrap();
        let bytes = encode(plan.clone(), &optimizer::BehaviorCodec).expect(&sql);
        let decoded = decode(&bytes, &receiver, &optimizer::BehaviorCodec).expect(&sql);
        assert!(shown(&decoded).contains(OPERATOR), "{sql}");
        for part in ["dictionary(", "day(", "filter=", "FlattenExec"] {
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

#[tokio::test(flavor = "multi_thread")]
async fn categorical_columns_keep_their_answers_whatever_their_codes() {
    let lake = Lake::with(&[]);
    for (file, codes) in ["Int8", "Int32", "UInt32"].into_iter().enumerate() {
        let rows = format!(
            "SELECT value % 97 AS u, to_timestamp_seconds(value * 77 + {file}) AS ts, \
             arrow_cast(['view', 'cart', 'buy', NULL][value % 7 % 4 + 1], 'Dictionary({codes}, Utf8)') AS event FROM range(2000)"
        );
        lake.run(&format!("COPY ({rows}) TO '@/log/{file}.parquet'")).await.unwrap();
    }
    let sql = format!(
        "SELECT u, {FUNNEL}, event_path(3, 'all', ts, event) FROM '@/log/' GROUP BY 1 ORDER BY 1"
    );
    assert!(same_on_and_off(&lake, &sql).await.contains(OPERATOR));
}
