//! Folders as other engines leave them, and as INSERT and COPY write them.

use std::sync::Arc;

use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::support::Lake;

#[tokio::test]
async fn markers_and_unfinished_files_are_no_data() {
    let lake = Lake::with(&[
        ("e/2024/05/01/000000_0", "1\n"),
        ("e/2024/05/01/.000000_0.crc", "x"),
        ("e/2024/05/01/.part-1.inprogress.7", "x"),
        ("e/2024/05/01/000001_0._COPYING_", "x"),
        ("e/2024/05/02/empty", ""),
        ("e/_SUCCESS", "x"),
        ("e/a.bak", "x"),
        ("e/_temporary/0/part", "x"),
    ]);
    for (name, codec, n) in [("a.gz", "gzip", 2), ("b.zst", "zstd", 4)] {
        let copy = format!(
            "COPY (SELECT {n}) TO '@/e/{name}' STORED AS CSV OPTIONS (has_header false, compression {codec})"
        );
        lake.run(&copy).await.unwrap();
    }
    lake.gives(
        "CREATE EXTERNAL TABLE e (n INT) STORED AS TEXTFILE LOCATION '@/e';\nSELECT sum(n) FROM e",
        "7",
    )
    .await;
    lake.write("e/late", b"8");
    lake.gives("SELECT sum(n) FROM e", "15").await;
    lake.gives("SELECT * FROM '@/e/*.gz'", "2").await;
}

#[tokio::test]
async fn partitions_are_pruned_by_value() {
    let lake = Lake::with(&[
        ("e/dt=2024-05-01/hour=01/0", "1\n"),
        ("e/DT=2024-05-01/hour=2/0", "2\n"),
        ("e/dt=2024-05-02/hour=01/0", "damaged\n"),
        ("e/dt=__HIVE_DEFAULT_PARTITION__/hour=3/0", "4\n"),
    ]);
    lake.run("CREATE EXTERNAL TABLE e (n INT) PARTITIONED BY (`dt` DATE, `hour` INT) STORED AS TEXTFILE LOCATION '@/e/'").await.unwrap();
    lake.gives("SELECT n FROM e WHERE dt = '2024-05-01' AND hour = 1", "1").await;
    lake.gives("SELECT sum(n) FROM e WHERE dt < '2024-05-02' OR dt IS NULL", "7").await;
    lake.gives("SELECT count(*) FROM e WHERE dt = '2030-01-01'", "0").await;
    lake.refuses("SELECT sum(n) FROM e", &["dt=2024-05-02", "damaged"]).await;
    lake.write("e/stray", b"8");
    lake.refuses("SELECT count(*) FROM e", &["stray", "dt="]).await;
}

#[tokio::test]
async fn a_mistyped_location_is_not_an_empty_table() {
    let lake = Lake::with(&[
        ("idle/_SUCCESS", ""),
        ("delta/_delta_log/0.json", "{}"),
        ("mixed/a.csv", "1"),
        ("mixed/b.json", "{}"),
    ]);
    let table = |rest: &str| {
        format!(
            "CREATE OR REPLACE EXTERNAL TABLE e (n INT) STORED AS PARQUET LOCATION {rest};\nSELECT count(*) FROM e"
        )
    };
    lake.refuses(&table("'@/typo/'"), &["typo", "auto.create.location"]).await;
    lake.refuses("SELECT * FROM '@/typo.csv'", &["no file or folder", "typo.csv"]).await;
    lake.refuses("SELECT * FROM '@/idle/*.csv'", &["no file or folder"]).await;
    lake.refuses("SELECT * FROM '@/delta/'", &["Delta Lake"]).await;
    lake.refuses("SELECT * FROM '@/mixed/'", &["different formats"]).await;
    lake.gives(&table("'@/idle/'"), "0").await;
    lake.gives(&table("'@/new/' TBLPROPERTIES ('auto.create.location' = 'true')"), "0").await;
}

#[tokio::test]
async fn inserted_rows_read_back() {
    let lake = Lake::with(&[]);
    lake.run("CREATE DATABASE d WITH DBPROPERTIES (catalog = 'oss', location = '@');\nUSE d")
        .await
        .unwrap();
    let values =
        "(1, ' a,\"b', '2024-05-01 10:00:00.5', 'x/y=%41.tmp', 3), (2, NULL, NULL, NULL, 0)";
    for format in [
        "parquet",
        "csv",
        "json",
        "textfile",
        "textfile TBLPROPERTIES ('skip.header.line.count' = '1', 'format.compression' = 'gzip')",
    ] {
        let name = format!("t{}", format.len() * 1_000 + usize::from(format.as_bytes()[0]));
        let script = format!(
            "CREATE EXTERNAL TABLE {name} (n INT, t STRING, ts DATETIME) PARTITIONED BY (p STRING, q INT) STORED AS {format};\n\
             INSERT INTO {name} VALUES {values};\nSELECT * FROM {name} ORDER BY n"
        );
        lake.gives(&script, "1, a,\"b,2024-05-01T10:00:00.500,x/y=%41.tmp,3; 2,NULL,NULL,NULL,0")
            .await;
    }
    lake.refuses("CREATE EXTERNAL TABLE h (t STRING) STORED AS TEXTFILE;\nINSERT INTO h VALUES ('a' || chr(10))", &["cannot hold"]).await;
}

#[tokio::test]
async fn csv_rows_that_look_like_layout_read_back() {
    let script = "CREATE EXTERNAL TABLE t (a STRING, b STRING) STORED AS CSV LOCATION '@/';\n\
        INSERT INTO t VALUES ('x', ' y'), ('p', ' q'), ('r', ' s'), (NULL, NULL), ('a', 'b');\nSELECT * FROM t";
    Lake::with(&[]).gives(script, "x, y; p, q; r, s; NULL,NULL; a,b").await;
}

#[tokio::test]
async fn patterns_and_folder_columns() {
    let lake = Lake::with(&[("g/dt=1/a.csv", "id,dt\n5,1\n"), ("h/dt=2024-05-01/a", "1\n")]);
    for pattern in ["g", "g/*.csv", "g/*/*.csv", "g/dt=*/*.csv", "g/dt=*", "g/dt=*/"] {
        lake.gives(&format!("SELECT * FROM '@/{pattern}'"), "5,1").await;
    }
    lake.gives("CREATE EXTERNAL TABLE h (n INT, dt DATE) STORED AS TEXTFILE LOCATION '@/h';\nSELECT * FROM h", "1,2024-05-01").await;
    for name in ["c.csv.gz", "c.jsonl.zst", "c.tsv"] {
        lake.gives(
            &format!("COPY (SELECT 1 AS a, 2 AS b) TO '@/{name}';\nSELECT b FROM '@/{name}'"),
            "2",
        )
        .await;
    }
}

#[tokio::test]
async fn parquet_columns_match_in_any_letter_case() {
    let lake = Lake::with(&[]);
    let script = "COPY (SELECT 1 AS `userId`) TO '@/e/a.parquet';\nCOPY (SELECT CAST(2 AS INT) AS userid, 'x' AS act) TO '@/e/b.parquet';\n\
        CREATE EXTERNAL TABLE e (userid BIGINT, act STRING) STORED AS PARQUET LOCATION '@/e/'";
    lake.run(script).await.unwrap();
    lake.gives("SELECT count(userid), min(userid), count(act) FROM e", "2,1,1").await;
    lake.gives("SELECT sum(userid) FROM '@/e'", "3").await;
    lake.gives("SELECT * FROM e WHERE userid = 1", "1,NULL").await;
}

#[tokio::test]
async fn tables_with_a_log_are_refused() {
    for (log, data, word) in [
        ("_delta_log/0.json", "dt=1/h=2", "Delta Lake"),
        ("_spark_metadata/0", "dt=1", "Spark stream"),
        (".hoodie/hoodie.properties", "2024/05/01", "Hudi"),
        ("metadata/v1.metadata.json", "data/dt=1", "Iceberg"),
        ("snapshot/snapshot-1", "dt=1/bucket-0", "Paimon"),
    ] {
        let file = format!("t/{data}/data-0.csv");
        let lake =
            Lake::with(&[(&format!("t/{log}"), "{}"), (&file, "n\n1\n"), ("own.csv", "n\n2\n")]);
        for location in ["", "t", "t/**/*.csv", &format!("t/{data}/"), &format!("t/{data}/*.csv")] {
            lake.refuses(&format!("SELECT * FROM '@/{location}'"), &[word]).await;
        }
        lake.gives(&format!("SELECT n FROM '@/{file}'"), "1").await;
        lake.gives("SELECT n FROM '@/*.csv'", "2").await;
    }
    for folder in
        ["base_0000002", "delta_0000001_0000001_0000", "dt=1/delete_delta_0000003_0000003"]
    {
        let lake = Lake::with(&[(&format!("{folder}/000000_0"), "1\n")]);
        lake.refuses("SELECT * FROM '@/'", &["transactional Hive"]).await;
        lake.gives(&format!("SELECT * FROM '@/{folder}'"), "1").await;
    }
    let lake = Lake::with(&[("base_2024/a", "1\n"), ("delta_20240501/a", "2\n")]);
    lake.gives("SELECT sum(column_1) FROM '@/'", "3").await;
}

#[tokio::test]
async fn an_empty_object_does_not_hide_the_folder_of_its_name() {
    let (lake, store) = (Lake::with(&[]), Arc::new(InMemory::new()));
    for (path, text) in [("events", ""), ("events/a.csv", "n\n7\n")] {
        store.put(&path.into(), text.into()).await.unwrap();
    }
    lake.session.context().register_object_store(&"memory://b".parse().unwrap(), store);
    let table = "CREATE EXTERNAL TABLE e (n INT) STORED AS CSV LOCATION 'memory://b/events'";
    lake.gives(&format!("{table};\nSELECT n FROM e"), "7").await;
}
