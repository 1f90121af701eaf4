//! Compressed, binary, foreign and wide files.

use std::fs::{self, File};
use std::sync::Arc;

use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::parquet::data_type::{Int96, Int96Type};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;
use futures::TryStreamExt;

use crate::support::Lake;

#[tokio::test]
async fn every_stream_of_a_file_is_read() {
    let lake = Lake::with(&[]);
    for codec in ["gz", "zst", "bz2", "xz"] {
        let name = format!("e.jsonl.{codec}");
        lake.run(&format!("COPY (SELECT value FROM range(1000)) TO '@/{name}'")).await.unwrap();
        let mut one = fs::read(lake.folder.path().join(&name)).unwrap();
        if codec == "zst" {
            // pzstd puts each frame's length in a skippable frame before it.
            one = [&b"\x50\x2a\x4d\x18\x04\0\0\0"[..], &(one.len() as u32).to_le_bytes(), &one]
                .concat();
        }
        let (mut three, count) = (one.repeat(3), format!("SELECT count(*) FROM '@/{name}'"));
        lake.write(&name, &three);
        lake.gives(&count, "3000").await;
        lake.write("unnamed", &three);
        lake.gives("SELECT count(value) FROM '@/unnamed'", "3000").await;
        for cut in [1, 5, one.len() / 2, one.len() - 2] {
            lake.write(&name, &three[..three.len() - cut]);
            lake.refuses(&count, &[&name]).await;
        }
        three[one.len() * 3 / 2] ^= 1;
        lake.write(&name, &three);
        lake.refuses(&count, &[&name]).await;
    }
}

#[tokio::test]
async fn other_formats_are_not_taken_for_text() {
    for (name, bytes, word) in [
        ("000000_0", &b"ORC\x11\0\0\n"[..], "ORC"),
        ("000000_0", b"Obj\x01\x02\x16avro.schema\0", "Avro"),
        ("000000_0", b"SEQ\x06\x19org.apache\0", "SequenceFile"),
        ("000000_0", b"\0\0\0\x02\0\0\0\x04\x02\x041\n", "Hadoop"),
        ("000000_0.snappy", b"1\n", "Snappy"),
        ("000000_0.deflate", b"1\n", "Deflate"),
        ("000000_0.lzo", b"1\n", "LZO"),
        ("e.csv", b"PK\x03\x04\x14\0", "workbook"),
    ] {
        let lake = Lake::with(&[]);
        lake.write(name, bytes);
        lake.refuses("SELECT * FROM '@/'", &[name, word]).await;
        let table = "CREATE EXTERNAL TABLE e (t STRING) STORED AS TEXTFILE LOCATION '@/' OPTIONS (encoding 'latin1')";
        lake.refuses(&format!("{table};\nSELECT count(*) FROM e"), &[name, word]).await;
    }
    Lake::with(&[("e", "ORCID,n\nx,1\n")]).gives("SELECT n FROM '@/e'", "1").await;
}

/// A Parquet file as Spark writes it, with one column `ts` that holds 9999-12-31 and 0001-01-01.
pub fn int96_file() -> Vec<u8> {
    let schema = Arc::new(parse_message_type("message spark { required int96 ts; }").unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let days = [5_373_484, 1_721_426].map(|julian_day| Int96::from(vec![0, 0, julian_day]));
    column.typed::<Int96Type>().write_batch(&days, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

#[tokio::test]
async fn int96_does_not_wrap() {
    let lake = Lake::with(&[]);
    lake.write("e.parquet", &int96_file());
    lake.run("CREATE EXTERNAL TABLE e (ts DATETIME) STORED AS PARQUET LOCATION '@/'")
        .await
        .unwrap();
    for table in ["'@/'", "e"] {
        lake.gives(
            &format!("SELECT min(ts), max(ts) FROM {table}"),
            "0001-01-01T00:00:00,9999-12-31T00:00:00",
        )
        .await;
        lake.gives(&format!("SELECT count(*) FROM {table} WHERE ts > '2025-06-01'"), "1").await;
    }
}

#[tokio::test]
async fn files_may_differ_in_compatible_types() {
    let time = |text, unit| {
        format!("arrow_cast(TIMESTAMP '2024-05-01 {text}', 'Timestamp({unit}, None)')")
    };
    for (coarse, fine, expected) in [
        (
            time("10:00:00", "Millisecond"),
            time("10:00:00.000001", "Microsecond"),
            "2024-05-01T10:00:00,2024-05-01T10:00:00.000001",
        ),
        ("CAST(1.5 AS DECIMAL(5, 1))".into(), "CAST(1.55 AS DECIMAL(4, 2))".into(), "1.50,1.55"),
        ("CAST(1 AS FLOAT)".into(), "1.0000000001".into(), "1.0,1.0000000001"),
        ("[CAST(1 AS FLOAT)]".into(), "[1.0000000001]".into(), "[1.0],[1.0000000001]"),
    ] {
        for format in ["parquet", "arrow"] {
            let lake = Lake::with(&[]);
            lake.run(&format!(
                "COPY (SELECT {coarse} AS v, 1 AS n) TO '@/a.{format}';\n\
                 CREATE EXTERNAL TABLE early STORED AS {format} LOCATION '@/';\n\
                 COPY (SELECT 2 AS `N`, {fine} AS v) TO '@/b.{format}'"
            ))
            .await
            .unwrap();
            lake.gives("SELECT min(v), max(v) FROM '@/'", expected).await;
            lake.gives(&format!("SELECT n FROM '@/' WHERE v > {coarse}"), "2").await;
            lake.gives("SELECT sum(n) FROM early", "3").await;
            lake.refuses("SELECT max(v) FROM early", &["create the table again"]).await;
        }
    }
}

#[tokio::test]
async fn bounds_count_files_of_a_narrower_type() {
    let script = "COPY (SELECT CAST(9 AS INT) AS n) TO '@/a.parquet';\nCOPY (SELECT 1 AS n) TO '@/b.parquet';\n\
        SELECT max(n) FROM '@/'";
    Lake::with(&[]).gives(script, "9").await;
}

#[tokio::test]
async fn the_bounds_of_floats_hide_no_nan() {
    let lake = Lake::with(&[]);
    let copy = "COPY (SELECT * FROM (VALUES (1, 1.0), (2, CAST('NaN' AS DOUBLE))) t (id, x)) TO '@/a.parquet'";
    lake.gives(&format!("{copy};\nSELECT x FROM '@/' ORDER BY id"), "1.0; NaN").await;
    lake.gives("SELECT max(x) FROM '@/'", "NaN").await;
    lake.gives("SELECT id FROM '@/' WHERE id > 9 OR x <> 1", "2").await;
}

#[tokio::test]
async fn a_field_beside_a_redefined_column_loses_nothing() {
    let lake = Lake::with(&[]);
    let row = r#"1 AS id, {p: 'a'} AS s, '{"p": "b"}' AS j, TIMESTAMP '2024-05-01 20:00:00' AT TIME ZONE 'UTC' AS ts"#;
    lake.run(&format!("COPY (SELECT {row}) TO '@/a.parquet';\nSET time_zone = '+08:00'"))
        .await
        .unwrap();
    lake.gives("SELECT s.p, date(ts), hour(ts) FROM '@/' WHERE id = 1", "a,2024-05-02,4").await;
    lake.gives("SELECT j ->> 'p', hour(ts) FROM '@/' WHERE id = 1", "b,4").await;
    let negated = "(SELECT s, j, -id AS id FROM '@/')";
    lake.gives(&format!("SELECT s.p, id FROM {negated} WHERE j <> ''"), "a,-1").await;
}

#[tokio::test]
async fn arrow_files_and_streams_hold_each_row_once() {
    let lake = Lake::with(&[]);
    let rows = "SELECT value AS n, 'e' || (value % 3) AS e FROM range(30000)";
    lake.run(&format!("COPY ({rows}) TO '@/file.arrow'")).await.unwrap();
    let rows = format!("SELECT arrow_cast(e, 'Dictionary(Int32, Utf8)') AS e, n FROM ({rows})");
    let batches = lake.session.sql(&rows).await.unwrap().collect().await.unwrap();
    let file = File::create(lake.folder.path().join("stream.arrow")).unwrap();
    let mut stream = StreamWriter::try_new(file, &batches[0].schema()).unwrap();
    batches.iter().for_each(|batch| stream.write(batch).unwrap());
    stream.finish().unwrap();
    lake.run("SET datafusion.optimizer.repartition_file_min_size = 1").await.unwrap();
    lake.gives("SELECT count(*), sum(n), count(DISTINCT e) FROM '@/'", "60000,899970000,3").await;
    lake.gives("SELECT count(*) FROM '@/'", "60000").await;
}

#[tokio::test]
async fn sparse_rows_come_in_small_batches() {
    let lines = |line: fn(usize) -> String| (0..2_000).map(line).collect::<String>();
    let names = Vec::from_iter((0..1_000).map(|n| format!("k{n}")));
    let lake = Lake::with(&[
        ("keys.json", &lines(|n| format!("{{\"k0\":1,\"k{}\":1}}\n", 1 + n % 999))),
        (
            "inner.json",
            &lines(|n| format!("{{\"k0\":1,\"l\":[{{\"k{}\":1}},{{}},{{}},{{}}]}}\n", n % 250)),
        ),
        ("short", &lines(|_| "1\r\n".into())),
    ]);
    let table = format!("({} BIGINT) LOCATION '@/short' STORED AS", names.join(" BIGINT, "));
    lake.run(&format!(
        "CREATE EXTERNAL TABLE hive {table} TEXTFILE;\n\
         CREATE EXTERNAL TABLE csv {table} CSV OPTIONS (truncated_rows true)"
    ))
    .await
    .unwrap();
    for table in ["'@/keys.json'", "'@/inner.json'", "hive", "csv"] {
        lake.gives(&format!("SELECT sum(k0) FROM {table}"), "2000").await;
        let sql =
            format!("SELECT * FROM {table}").replace('@', lake.folder.path().to_str().unwrap());
        let mut batches = lake.session.sql(&sql).await.unwrap().execute_stream().await.unwrap();
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await.unwrap() {
            assert!(batch.get_array_memory_size() < 6 << 20, "{table}");
            rows += batch.num_rows();
        }
        assert_eq!(rows, 2_000, "{table}");
    }
    lake.write("wide.csv", "a,".repeat(100_000).as_bytes());
    lake.refuses("SELECT * FROM '@/wide.csv'", &["more than 4096 columns"]).await;
}
