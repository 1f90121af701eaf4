//! Folders as other engines leave them, and as INSERT and COPY write them.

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
    let values = "(1, ' a,\"b', '2024-05-01 10:00:00.5', 'x/y=%41.tmp', 3), (2, NULL, NULL, '', 0)";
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
        lake.gives(&script, "1, a,\"b,2024-05-01T10:00:00.500,x/y=%41.tmp,3; 2,NULL,NULL,,0").await;
    }
    lake.refuses("CREATE EXTERNAL TABLE h (t STRING) STORED AS TEXTFILE;\nINSERT INTO h VALUES ('a' || chr(10))", &["cannot hold"]).await;
    let partitioned = "CREATE EXTERNAL TABLE p (n INT) PARTITIONED BY (p INT) STORED AS CSV";
    lake.refuses(
        &format!("{partitioned};\nINSERT INTO p VALUES (1, NULL)"),
        &["NULL cannot be written"],
    )
    .await;
    let copy = |value| {
        format!(
            "COPY (VALUES (1, 0), (2, {value})) TO '@/{value}/' STORED AS PARQUET PARTITIONED BY (column2)"
        )
    };
    lake.refuses(&copy("NULL"), &["NULL cannot be written"]).await;
    lake.gives(&format!("{};\nSELECT * FROM '@/7' ORDER BY 1", copy("7")), "1,0; 2,7").await;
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
