//! COPY and INSERT: all or nothing, and what they write reads back.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::dataframe::DataFrameWriteOptions;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::servers::{Process, wait_until};
use crate::support::{Lake, ask, shell};

pub const FAILING: &str = "SELECT CAST(CASE WHEN value = 20000 THEN 'x' ELSE value || '' END AS INT) AS a, \
    value % 3 AS p FROM range(25000)";
pub const ENDLESS: &str = "SELECT md5(value || '') AS a, value % 2 AS p FROM range(1000000000000)";

/// Every folder and file below `root`, with its bytes.
fn tree(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(root).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        all.extend(tree(&path));
        all.insert(path.clone(), fs::read(path).unwrap_or_default());
    }
    all
}

fn has_bytes(root: &Path) -> bool {
    tree(root).values().any(|bytes| !bytes.is_empty())
}

#[tokio::test]
async fn a_failed_write_changes_nothing() {
    // With the small buffer, files are uploaded in parts.
    for (format, buffer) in ["parquet", "arrow", "csv", "json"]
        .into_iter()
        .flat_map(|format| [(format, 4_096), (format, 1 << 24)])
    {
        let lake = Lake::with(&[]);
        lake.run(&format!(
            "SET datafusion.execution.objectstore_writer_buffer_size = {buffer};\n\
             COPY (SELECT 1 AS a) TO '@/o.{format}';\n\
             CREATE EXTERNAL TABLE t (a INT) PARTITIONED BY (p INT) STORED AS {format} LOCATION '@/t/' \
             OPTIONS ('auto.create.location' 'true');\nINSERT INTO t VALUES (1, 0)"
        ))
        .await
        .unwrap();
        let before = tree(lake.folder.path());
        for write in [
            format!("COPY ({FAILING}) TO '@/o.{format}'"),
            format!("EXPLAIN ANALYZE COPY ({FAILING}) TO '@/o.{format}'"),
            format!("COPY ({FAILING}) TO '@/new/deep/' STORED AS {format}"),
            format!("COPY ({FAILING}) TO '@/new/' STORED AS {format} PARTITIONED BY (p)"),
            format!("INSERT INTO t {FAILING}"),
        ] {
            lake.refuses(&write, &["'x'"]).await;
            assert!(tree(lake.folder.path()) == before, "{write}");
        }
    }
}

#[tokio::test]
async fn a_failed_data_frame_changes_nothing() {
    let lake = Lake::with(&[("o.parquet", "old")]);
    let path = lake.folder.path().join("o.parquet");
    let frame = lake.session.sql(FAILING).await.unwrap();
    frame
        .write_parquet(path.to_str().unwrap(), DataFrameWriteOptions::new(), None)
        .await
        .unwrap_err();
    assert_eq!(fs::read(path).unwrap(), b"old");
}

#[tokio::test]
async fn files_that_were_published_before_a_failure_are_taken_back() {
    let lake = Lake::with(&[("t/p=30", "a file where a folder must go")]);
    let before = tree(lake.folder.path());
    let copy = "COPY (SELECT 1 AS a, value AS p FROM range(40)) TO '@/t/' STORED AS CSV PARTITIONED BY (p)";
    lake.refuses(copy, &["p=30"]).await;
    assert_eq!(tree(lake.folder.path()), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_write_leaves_nothing() {
    let lake = Lake::with(&[]);
    let copy = format!(
        "SET datafusion.execution.objectstore_writer_buffer_size = 4096;\n\
         COPY ({ENDLESS}) TO '@/new/' STORED AS CSV PARTITIONED BY (p)"
    );
    let has_begun = async {
        while !has_bytes(lake.folder.path()) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        outcome = lake.run(&copy) => panic!("{outcome:?}"),
        () = has_begun => {}
    }
    lake.session.writes_ended().await;
    assert_eq!(tree(lake.folder.path()), BTreeMap::new());
}

/// Sends Ctrl-C to the shell, which must end as cancelled.
#[cfg(unix)]
pub fn interrupt(mut shell: Process) {
    let kill = Command::new("sh").args(["-c", &format!("kill -INT {}", shell.0.id())]).status();
    assert!(kill.unwrap().success());
    assert_eq!(shell.0.wait().unwrap().code(), Some(130));
}

#[cfg(unix)]
#[test]
fn an_interrupted_shell_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let copy = format!("COPY ({ENDLESS}) TO 'new/o.csv'");
    let shell = Process::start(shell().current_dir(&folder).args(["-q", "-c", &copy]));
    wait_until("the file is begun", || has_bytes(folder.path()));
    interrupt(shell);
    assert_eq!(tree(folder.path()), BTreeMap::new());
}

#[tokio::test]
async fn partition_folders_have_hives_names() {
    let lake = Lake::with(&[]);
    let values = "VALUES (1, '北京'), (2, 'a:b/c=%41'), (3, NULL), (4, 'x y~}')";
    lake.run(&format!(
        "CREATE EXTERNAL TABLE t (id INT) PARTITIONED BY (`城市` STRING) STORED AS CSV LOCATION '@/insert/' \
         OPTIONS ('auto.create.location' 'true');\nINSERT INTO t {values};\n\
         COPY t TO '@/copy/' STORED AS PARQUET PARTITIONED BY (`城市`);\n\
         COPY t TO '@/kept/' STORED AS JSON PARTITIONED BY (`城市`) OPTIONS ('execution.keep_partition_by_columns' 'true')"
    ))
    .await
    .unwrap();
    for folder in ["insert", "copy", "kept"] {
        let entries = fs::read_dir(lake.folder.path().join(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(
            names,
            [
                "城市=__HIVE_DEFAULT_PARTITION__",
                "城市=a%3Ab%2Fc%3D%2541",
                "城市=x y~}",
                "城市=北京"
            ]
        );
        let select = format!("SELECT id, `城市` FROM '@/{folder}/' ORDER BY id");
        lake.gives(&select, "1,北京; 2,a:b/c=%41; 3,NULL; 4,x y~}").await;
    }
    lake.gives("SELECT * FROM '@/kept/城市=北京/'", "1,北京").await;
    lake.refuses("INSERT INTO t VALUES (5, '')", &["nullif(城市, '')"]).await;
    // An earlier release escaped more.
    lake.write("insert/%E5%9F%8E%E5%B8%82=%E5%8C%97%E4%BA%AC/old.csv", b"id\n6\n");
    lake.gives("SELECT sum(id) FROM t WHERE `城市` = '北京'", "7").await;
}

#[tokio::test]
async fn a_name_says_how_to_write() {
    let lake = Lake::with(&[]);
    for target in ["a.tsv.gz'", "b.zst' STORED AS JSON", "c.csv' OPTIONS (compression xz)"] {
        let name = target.split('\'').next().unwrap();
        let copy =
            format!("COPY (SELECT 1 AS a, 2 AS b) TO '@/{target};\nSELECT b FROM '@/{name}'");
        lake.gives(&copy, "2").await;
    }
    // The flag for a checksum, in the frame's header.
    assert_eq!(fs::read(lake.folder.path().join("b.zst")).unwrap()[4] & 4, 4);
    lake.refuses("COPY (SELECT 1) TO '@/d.csv' STORED AS ORC", &["cannot write ORC"]).await;
    lake.refuses("COPY (SELECT 1) TO '@/d.snappy' STORED AS CSV", &["Snappy"]).await;
}

const NAMES: [&str; 8] = ["a", "event", "2024", "user id", "x,y", "NA", "total", "true"];
const TEXTS: [&str; 27] = [
    "",
    "",
    " ",
    " a",
    "b ",
    "a",
    "event",
    "2024",
    "x,y",
    "x;y",
    "1,5",
    "x\ty",
    "x|y",
    "\"",
    "\"q\"",
    "two\nlines",
    "\r\n",
    r"\N",
    "\\",
    "NULL",
    "total",
    "#1",
    "登录",
    "\u{feff}a",
    "a, b",
    "-",
    "\x01",
];

/// A few rows, many of them NULL, with texts that look like a file's layout.
fn random_rows(rng: &mut StdRng, texts: &[&str]) -> RecordBatch {
    let (rows, width) = (rng.random_range(1..8), rng.random_range(1..4));
    let filled = *[0.0, 0.5, 0.5, 1.0].choose(rng).unwrap();
    let names: Vec<_> = NAMES.sample(rng, width).collect();
    let columns = names.into_iter().map(|name| {
        fn some<T: Copy>(
            rng: &mut StdRng,
            values: &[T],
            rows: usize,
            filled: f64,
        ) -> Vec<Option<T>> {
            (0..rows)
                .map(|_| values.choose(rng).copied().filter(|_| rng.random_bool(filled)))
                .collect()
        }
        let column: ArrayRef = match rng.random_range(0..5) {
            0 => Arc::new(Int64Array::from(some(rng, &[0, -7, 2024, i64::MAX], rows, filled))),
            1 => {
                let values = [0.5, -1.234, f64::NAN, f64::NEG_INFINITY, 1e-7, 1e300];
                Arc::new(Float64Array::from(some(rng, &values, rows, filled)))
            }
            _ => Arc::new(StringArray::from(some(rng, texts, rows, filled))),
        };
        (name, column, true)
    });
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

#[tokio::test]
async fn written_rows_read_back() {
    let (mut rng, lake) = (StdRng::seed_from_u64(5), Lake::with(&[]));
    let context = lake.session.context();
    let formats = [("csv", "CSV"), ("tsv", "CSV"), ("json", "JSON"), ("txt", "TEXTFILE")];
    for (round, (extension, format)) in formats.into_iter().cycle().take(400).enumerate() {
        let is_hive = format == "TEXTFILE";
        let fits = |text: &&str| {
            !is_hive || !(text.contains(['\n', '\x01', '\u{feff}']) || *text == r"\N")
        };
        let batch = random_rows(&mut rng, &Vec::from_iter(TEXTS.into_iter().filter(fits)));
        let (mut columns, mut shown) = (Vec::new(), Vec::new());
        for field in batch.schema().fields() {
            let (name, kind) = (field.name(), field.data_type());
            let kind = if kind.is_integer() {
                "BIGINT"
            } else if kind.is_floating() {
                "DOUBLE"
            } else {
                "STRING"
            };
            columns.push(format!("`{name}` {kind}"));
            shown.push(format!("`{name}` IS NULL, `{name}`"));
        }
        context.deregister_table("rows").unwrap();
        context.register_batch("rows", batch).unwrap();
        let read = async |table: &str| {
            let sql = format!("SELECT {} FROM {table}", shown.join(", "));
            ask(&lake.session, &sql).await.map_err(|error| error.to_string())
        };
        let (expected, folder) =
            (read("rows").await.unwrap(), lake.folder.path().join(round.to_string()));
        let write = match is_hive || rng.random_bool(0.3) {
            true => "INSERT INTO t SELECT * FROM rows".into(),
            false => format!("COPY rows TO '@/{round}/o.{extension}'"),
        };
        lake.run(&format!(
            "CREATE OR REPLACE EXTERNAL TABLE t ({}) STORED AS {format} LOCATION '@/{round}/' \
             OPTIONS ('auto.create.location' 'true');\n{write}",
            columns.join(", ")
        ))
        .await
        .unwrap();
        let text = String::from_utf8(tree(&folder).into_values().flatten().collect()).unwrap();
        assert_eq!(read("t").await.as_ref(), Ok(&expected), "{text:?}");
        if !is_hive {
            // Text holds no types, and a column that seems to hold numbers has more words for NULL.
            let inferred = read(&format!("'{}'", folder.display())).await.expect(&text);
            assert_eq!(inferred.len(), expected.len(), "{text:?}");
            for (found, expected) in inferred
                .iter()
                .flat_map(|row| row.chunks(2))
                .zip(expected.iter().flat_map(|row| row.chunks(2)))
            {
                let may_mean_null = ["", "NULL", r"\N"].contains(&expected[1].trim());
                assert!(
                    found[0] == expected[0] || (may_mean_null && found[0] == "true"),
                    "{text:?}"
                );
            }
        }
    }
}

#[tokio::test]
async fn blank_rows_of_spreadsheets_do_not_count() {
    for text in ["a,b\n1,x\n,\n , \n\n2,\n", "\"a\",\"b\"\n\"1\",\"x\"\n\"\",\"\"\n\"2\",\"\"\n"] {
        Lake::with(&[("e.csv", text)])
            .gives("SELECT count(*), sum(a), count(b) FROM '@/e.csv'", "2,3,1")
            .await;
    }
}
