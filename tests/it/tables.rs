//! A database's tables and definitions last, whoever else uses it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use datafusion::execution::SessionStateBuilder;
use datafusion_behavior::{AccessPolicy, BehaviorSession, Dialect, Engine};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{ROOT, cells};

pub async fn open(folder: &Path) -> BehaviorSession {
    let builder = SessionStateBuilder::new_with_default_features();
    let engine = Engine::open(builder, folder.to_str().unwrap()).await.unwrap();
    engine.session(Dialect::Doris, AccessPolicy::allow_all())
}

/// The last statement's rows.
async fn run(session: &BehaviorSession, script: &str) -> String {
    let mut rows = Vec::new();
    for sql in script.split(';') {
        let batches = async { session.sql(sql).await?.collect().await };
        rows = cells(&batches.await.unwrap_or_else(|error| panic!("{sql}: {error}")));
    }
    Vec::from_iter(rows.iter().map(|row| row.join(" "))).join(", ")
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn data_files(table: &Path) -> Vec<PathBuf> {
    files(table).into_iter().filter(|file| file.parent() == Some(table)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn another_engine_sees_each_definition_come_and_go() {
    let folder = tempfile::tempdir().unwrap();
    let (first, second) = (open(folder.path()).await, open(folder.path()).await);
    let script = "CREATE DATABASE shop; USE shop;
        CREATE TABLE `_Log ü` (u INT, n INT DEFAULT 7) DUPLICATE KEY (u); INSERT INTO `_Log ü` (u) VALUES (1);
        CREATE VIEW total AS SELECT sum(n) AS n FROM `_Log ü`; CREATE VIEW twice AS SELECT 2 * n FROM total;
        CREATE EXTERNAL TABLE sample STORED AS PARQUET LOCATION 'tests/fixtures/bitmaps-v1.parquet'";
    run(&first, script).await;
    assert!(folder.path().join("shop.db/~5fLog~20ü/_delta_log").is_dir());

    assert_eq!(run(&second, "SELECT * FROM shop.twice").await, "14");
    assert_eq!(run(&second, "SHOW TABLES FROM shop").await, "_Log ü, sample, total, twice");
    run(&second, "INSERT INTO shop.`_Log ü` (u) VALUES (2); DROP TABLE shop.sample").await;
    run(&second, "CREATE OR REPLACE VIEW shop.twice AS SELECT 3 * n FROM shop.total").await;
    assert_eq!(run(&first, "SELECT * FROM twice").await, "42");
    assert_eq!(run(&first, "SHOW TABLES").await, "_Log ü, total, twice");

    run(&second, "DROP DATABASE shop").await;
    assert!(first.sql("SELECT * FROM twice").await.is_err());
    assert_eq!(run(&first, "CREATE DATABASE shop; SHOW TABLES FROM shop").await, "");
    assert!(data_files(&folder.path().join("shop.db/~5fLog~20ü")).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_follows_a_table_that_is_made_again() {
    let folder = tempfile::tempdir().unwrap();
    let (first, second) = (open(folder.path()).await, open(folder.path()).await);
    run(&first, "CREATE TABLE t AS SELECT 1 AS a; CREATE VIEW v AS SELECT * FROM t").await;
    run(&second, "CREATE OR REPLACE TABLE t AS SELECT 1.5 AS a").await;
    assert_eq!(run(&first, "SELECT * FROM v").await, "1.5");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_with_other_files_becomes_no_table() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("t")).unwrap();
    std::fs::write(folder.path().join("t/mine.parquet"), "").unwrap();
    let error = open(folder.path()).await.sql("CREATE TABLE t (a INT)").await.unwrap_err();
    assert!(error.to_string().contains("mine.parquet"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn secrets_are_not_kept() {
    let folder = tempfile::tempdir().unwrap();
    let create = "CREATE DATABASE lake WITH DBPROPERTIES (location = 's3://b/', 'aws.endpoint' = 'http://127.0.0.1:9',
        'aws.access_key_id' = 'hunter1', 'aws.secret_access_key' = 'hunter2')";
    run(&open(folder.path()).await, create).await;
    let stored = files(folder.path()).into_iter().flat_map(|file| std::fs::read(file).unwrap());
    let stored = String::from_utf8_lossy(&Vec::from_iter(stored)).into_owned();
    assert!(stored.contains("127.0.0.1:9") && !stored.contains("hunter"));
    // The same statement gives them again.
    assert_eq!(
        run(&open(folder.path()).await, &format!("{create}; SHOW DATABASES")).await,
        "lake, public"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn of_racing_views_of_one_name_one_is_made() {
    let folder = tempfile::tempdir().unwrap();
    let sessions = futures::future::join_all((0..4).map(|_| open(folder.path()))).await;
    let create = async |(number, session): (usize, &BehaviorSession)| {
        session.sql(&format!("CREATE VIEW v AS SELECT {number}")).await.ok().map(|_| number)
    };
    let made = futures::future::join_all(sessions.iter().enumerate().map(create)).await;
    let [winner] = Vec::from_iter(made.iter().flatten())[..] else { panic!("{made:?}") };
    for session in &sessions {
        assert_eq!(run(session, "SELECT * FROM v").await, winner.to_string());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_writers_lose_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let script = "CREATE TABLE log (n INT) DUPLICATE KEY (n); CREATE TABLE sums (k INT, n INT SUM) AGGREGATE KEY (k)";
    run(&open(folder.path()).await, script).await;
    let writers = (0..3).map(|_| {
        let folder = folder.path().to_owned();
        tokio::spawn(async move {
            let session = open(&folder).await;
            for _ in 0..5 {
                run(&session, "INSERT INTO log VALUES (1); INSERT INTO sums VALUES (0, 1)").await;
            }
        })
    });
    futures::future::try_join_all(writers).await.unwrap();
    let totals = "SELECT (SELECT count(*) FROM log), n FROM sums";
    assert_eq!(run(&open(folder.path()).await, totals).await, "15 15");
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_subqueries_see_what_they_change() {
    let folder = tempfile::tempdir().unwrap();
    run(&open(folder.path()).await, "CREATE TABLE t AS SELECT 0 AS n").await;
    let count_up = async |_| {
        let session = open(folder.path()).await;
        for _ in 0..4 {
            run(&session, "UPDATE t SET n = (SELECT max(n) + 1 FROM t)").await;
        }
    };
    futures::future::join_all((0..3).map(count_up)).await;
    assert_eq!(run(&open(folder.path()).await, "SELECT n FROM t").await, "12");
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_made_from_a_table_replace_none_that_came_later() {
    let folder = tempfile::tempdir().unwrap();
    let (session, other) = (open(folder.path()).await, open(folder.path()).await);
    let table = "CREATE TABLE t (d INT) PARTITION BY LIST (d) (PARTITION a VALUES IN (1), PARTITION b VALUES IN (2))";
    run(&session, &format!("{table}; INSERT INTO t VALUES (1)")).await;
    for (later, lands) in [(2, true), (1, false)] {
        let overwrite = "INSERT OVERWRITE TABLE t PARTITION (a) SELECT * FROM t WHERE d = 1";
        let overwrite = session.sql(overwrite).await.unwrap();
        // Planning chooses the files to read.
        overwrite.create_physical_plan().await.unwrap();
        run(&other, &format!("INSERT INTO t VALUES ({later})")).await;
        let refusal = overwrite.collect().await.err().map(|error| error.to_string());
        assert_eq!(
            refusal.map(|text| text.contains("changed meanwhile")),
            (!lands).then_some(true)
        );
    }
    assert_eq!(run(&session, "SELECT d FROM t ORDER BY d").await, "1, 1, 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_replaces_no_table() {
    let folder = tempfile::tempdir().unwrap();
    let session = open(folder.path()).await;
    run(&session, "CREATE TABLE t AS SELECT 1 AS n").await;
    let error = session.sql("CREATE OR REPLACE VIEW t AS SELECT * FROM t").await.unwrap_err();
    assert!(error.to_string().contains("a view does not replace it"), "{error}");
    assert_eq!(run(&open(folder.path()).await, "SELECT n FROM t").await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn times_take_the_stored_types_before_they_are_compared() {
    let folder = tempfile::tempdir().unwrap();
    let session = open(folder.path()).await;
    let close = "(VALUES (TIMESTAMP '2024-05-01 00:00:00.0000001'), (TIMESTAMP '2024-05-01 00:00:00.0000002')) v (ts)";
    let script =
        format!("CREATE TABLE t UNIQUE KEY (ts) AS SELECT * FROM {close}; SELECT count(*) FROM t");
    assert_eq!(run(&session, &script).await, "1");
    let script = "CREATE TABLE zoned (ts TIMESTAMPTZ); INSERT INTO zoned VALUES ('2024-05-01 03:00:00+02:00');
        SET time_zone = '+08:00'; SELECT hour(ts) FROM zoned";
    assert_eq!(run(&session, script).await, "9");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_write_rewrites_little_and_vacuum_removes_what_it_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (session, table) = (open(folder.path()).await, folder.path().join("t"));
    run(&session, "CREATE TABLE t UNIQUE KEY (k) AS SELECT value AS k, 0 AS n FROM range(200000)")
        .await;
    assert_eq!(data_files(&table).len(), 4);
    run(&session, "INSERT INTO t VALUES (7, 1), (-1, 1); DELETE FROM t WHERE k = 199999; VACUUM t RETAIN 1 HOURS").await;
    // The key that is new makes the first file too long.
    assert_eq!(data_files(&table).len(), 4 + 2 + 1);
    assert_eq!(
        run(&session, "VACUUM t; SELECT count(*), sum(n), max(k) FROM t").await,
        "200000 2 199998"
    );
    assert_eq!(data_files(&table).len(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn scattered_small_writes_leave_the_other_files_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (session, table) = (open(folder.path()).await, folder.path().join("t"));
    let rows = "SELECT 2 * value AS k, 0 AS n FROM range(10 * 65536)";
    run(&session, &format!("CREATE TABLE t UNIQUE KEY (k) AS {rows}")).await;
    let first = data_files(&table);
    assert_eq!(first.len(), 10);
    for file in [1, 3, 5, 7, 1] {
        // One key is known, and the new one makes its file too long.
        let k = 2 * 65_536 * file + 100;
        run(&session, &format!("INSERT INTO t VALUES ({k}, 1), ({k} + 1, 1)")).await;
    }
    assert_eq!(run(&session, "VACUUM; SELECT count(*), sum(n) FROM t").await, "655364 8");
    assert_eq!(first.iter().filter(|file| file.exists()).count(), 6);
}

#[tokio::test(flavor = "multi_thread")]
async fn loads_are_compacted_within_their_partitions() {
    let folder = tempfile::tempdir().unwrap();
    let session = open(folder.path()).await;
    run(&session, "CREATE TABLE t (u INT, d INT) DUPLICATE KEY (u) AUTO PARTITION BY LIST (d) ()")
        .await;
    for u in 0..12 {
        run(&session, &format!("INSERT INTO t VALUES ({u}, 0), ({u}, 1)")).await;
    }
    run(&session, "VACUUM").await;
    assert!(data_files(&folder.path().join("t")).len() <= 2 * 4);
    assert_eq!(
        run(&session, "OPTIMIZE TABLE t; VACUUM; SHOW PARTITIONS FROM t").await,
        "p0 12, p1 12"
    );
    assert_eq!(data_files(&folder.path().join("t")).len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn random_statements_agree_with_a_map() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
    let sessions = [crate::support::doris(), open(folder.path()).await];
    let mut model = BTreeMap::<i32, i32>::new();
    let mut sql =
        "CREATE TABLE t (k INT, n INT SUM) AGGREGATE KEY (k) DISTRIBUTED BY HASH (k) BUCKETS 3"
            .to_owned();
    for _ in 0..30 {
        let expected = Vec::from_iter(model.iter().map(|(k, n)| format!("{k} {n}"))).join(", ");
        for session in &sessions {
            assert_eq!(
                run(session, &format!("{sql}; SELECT * FROM t ORDER BY k")).await,
                expected,
                "{sql}"
            );
        }
        let [a, b, c] = [(); 3].map(|()| random.random_range(0..12));
        sql = match random.random_range(0..5) {
            0 => {
                model.retain(|&k, n| k <= a || *n >= b);
                format!("DELETE FROM t WHERE k > {a} AND n < {b}")
            }
            1 => {
                model.range_mut(..a).for_each(|(k, n)| *n = k + b);
                format!("UPDATE t SET n = k + {b} WHERE k < {a}")
            }
            _ => {
                [a, b].into_iter().for_each(|k| *model.entry(k).or_default() += c);
                format!("INSERT INTO t VALUES ({a}, {c}), ({b}, {c})")
            }
        };
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_of_format_1_opens_whole() {
    let (sample, folder) =
        (Path::new(ROOT).join("tests/fixtures/database-v1"), tempfile::tempdir().unwrap());
    for file in files(&sample) {
        let copy = folder.path().join(file.strip_prefix(&sample).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(file, copy).unwrap();
    }
    let session = open(folder.path()).await;
    assert_eq!(run(&session, "SHOW TABLES").await, "depths, events");
    assert_eq!(run(&session, "SELECT * FROM depths ORDER BY 1").await, "ann 2, bob 1, cy 1");
    // These rows must land in the buckets and keys of the stored ones.
    let more = "INSERT INTO events (user_id, ts) VALUES ('bob', '2024-01-02 10:05:00'), ('cy', '2024-01-01 09:00:30');
        SELECT * FROM depths ORDER BY 1";
    assert_eq!(run(&session, more).await, "ann 2, bob 2, cy 2");
    let merged = "INSERT INTO shop.daily VALUES ('2024-01-01', 1, to_bitmap(3)); SELECT n, bitmap_to_string(users) FROM shop.daily";
    assert_eq!(run(&session, merged).await, "3 1,2,3");
}
