//! Seeded damage to everything that is parsed. An answer or an error is fine; a panic is not.

use crate::kernel::bitmap::{SetExpression, decode, encode};
use crate::kernel::pattern::Pattern;
use datafusion_behavior::redact;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use roaring::RoaringTreemap;

use crate::kernels::random_ids;
use crate::support::Lake;

/// `items` with a few of them dropped, repeated, swapped, or replaced by one of `others`.
fn damaged<T: Clone>(rng: &mut StdRng, items: &[T], others: &[T]) -> Vec<T> {
    let mut items = items.to_vec();
    for _ in 0..rng.random_range(0..4) {
        let Some(last) = items.len().checked_sub(1) else { break };
        // Headers are short, and hold the lengths.
        let reach = if rng.random() { last } else { last.min(24) };
        let (at, other) = (rng.random_range(0..=reach), rng.random_range(0..=last));
        match rng.random_range(0..8) {
            0 => items.truncate(at),
            1 => drop(items.remove(at)),
            2 => items.swap(at, other),
            3 => items.insert(at, items[other].clone()),
            _ => items[at] = others.choose(rng).unwrap().clone(),
        }
    }
    items
}

fn damaged_text(rng: &mut StdRng, text: &str, others: &str) -> String {
    let [text, others] = [text, others].map(|text| text.chars().collect::<Vec<_>>());
    damaged(rng, &text, &others).into_iter().collect()
}

/// The input must get past the first check sometimes, and not always.
/// Damage that nearly always or nearly never breaks its input would test little.
fn assert_mixed(outcomes: &[bool]) {
    let passed = outcomes.iter().filter(|&&passed| passed).count();
    assert!(
        passed.min(outcomes.len() - passed) * 20 >= outcomes.len(),
        "{passed} of {}",
        outcomes.len()
    );
}

#[test]
fn bitmap_bytes() {
    let (mut rng, mut outcomes) = (StdRng::seed_from_u64(1), Vec::new());
    for _ in 0..60 {
        let (mut set, mut bytes) =
            (RoaringTreemap::from_iter(random_ids(&mut rng).into_iter().take(200)), Vec::new());
        set.insert_range(0..*[0, 9, 70_000].choose(&mut rng).unwrap());
        encode(&set, &mut bytes);
        for _ in 0..100 {
            let bytes =
                damaged(&mut rng, &bytes, &[0, 1, 2, 4, 5, 10, 0x3a, 0x3b, 0x7f, 0x80, 0xff]);
            let set =
                decode(&bytes).inspect(|set| assert!(set.heap_bytes() < 64 * bytes.len() + 10_000));
            outcomes.push(set.map(|set| encode(&set.into(), &mut Vec::new())).is_ok());
        }
    }
    assert_mixed(&outcomes);
}

#[test]
fn patterns_and_set_expressions() {
    let mut rng = StdRng::seed_from_u64(2);
    let mut pattern = || {
        Pattern::parse(
            &damaged_text(&mut rng, "(?1)(?t<=18446744073709551615).*(?t!=3)(?2).", "(?)t.*<9登 "),
            2,
            1_000_000_000,
        )
        .is_ok()
    };
    assert_mixed(&Vec::from_iter((0..5_000).map(|_| pattern())));
    let mut expression = || {
        let parsed =
            SetExpression::parse(&damaged_text(&mut rng, r"((a|b\-c)&d) ^ (e - f)", r"()&|^-\登 "));
        parsed
            .map(|expression| expression.evaluate(|key| RoaringTreemap::from_iter([key as u64])))
            .is_ok()
    };
    assert_mixed(&Vec::from_iter((0..5_000).map(|_| expression())));
}

#[tokio::test]
async fn statements() {
    let statements = [
        "CREATE TABLE IF NOT EXISTS t ( a INT COMMENT \"x\" , b ARRAY<INT> ) ENGINE = OLAP UNIQUE KEY ( a ) COMMENT 'c' \
         PARTITION BY RANGE ( a ) ( ) DISTRIBUTED BY HASH ( a ) BUCKETS 8 PROPERTIES ( 'replication_num' = '1' )",
        "CREATE OR REPLACE EXTERNAL TABLE d . e ( a INT ) PARTITIONED BY ( p STRING ) ROW FORMAT DELIMITED FIELDS TERMINATED BY '\\t' \
         NULL DEFINED AS '' STORED AS TEXTFILE LOCATION '@/e' TBLPROPERTIES ( 'auto.create.location' = 'true' )",
        "CREATE DATABASE IF NOT EXISTS internal . d WITH DBPROPERTIES ( catalog = 'oss' , location = '@' ) COMMENT ''",
        "SELECT v . e / 2 , array_slice ( b , 1 ) FROM t LATERAL VIEW OUTER explode ( b ) v AS e ORDER BY v . e",
        "SHOW TABLES FROM internal . d LIKE 'e'",
    ];
    let others = [
        "(", ")", ";", ",", ".", "'", "''", "`登`", "AS", "*", "//", "-1", "'\\u{'", "TABLE", "KEY",
    ];
    let (mut rng, lake, mut outcomes) = (StdRng::seed_from_u64(3), Lake::with(&[]), Vec::new());
    for statement in statements.iter().cycle().take(1_500) {
        let sql = damaged(&mut rng, &statement.split(' ').collect::<Vec<_>>(), &others).join(" ");
        assert!(
            !redact(&format!("OPTIONS ('aws.token' 'hunter2' {sql}")).contains("hunter2"),
            "{sql}"
        );
        outcomes.push(lake.run(&sql).await.is_ok());
    }
    assert_mixed(&outcomes);
}

#[tokio::test]
async fn files() {
    let files = [
        (
            "e.csv",
            "Title\nid, ts, \"a,b\"\n1, 25/04/2024 10:00, \"登\"\"\n\"\n2.5, 2024-05-01, x \n",
        ),
        (
            "e.json",
            "{\"id\": 1, \"l\": [[1.5], null], \"s\": {\"t\": \"2024-05-01\\u00e9\"}}\n{\"l\": []}\n",
        ),
    ];
    let (mut rng, lake, mut outcomes) = (StdRng::seed_from_u64(4), Lake::with(&[]), Vec::new());
    for (name, text) in files.iter().cycle().take(400) {
        lake.write(
            name,
            damaged_text(&mut rng, text, "\"\",;\t\r\n []{}\\登\u{feff}\0").as_bytes(),
        );
        outcomes.push(lake.run(&format!("SELECT * FROM '@/{name}'")).await.is_ok());
    }
    assert_mixed(&outcomes);
}

#[tokio::test]
async fn binary_files() {
    let (mut rng, lake) = (StdRng::seed_from_u64(5), Lake::with(&[]));
    let rows = "SELECT value AS id, nullif('e' || (value % 7), 'e0') AS e, [value, NULL] AS l FROM range(9)";
    for (name, options) in [("e.arrow", ""), ("e.parquet", "OPTIONS (compression uncompressed)")] {
        lake.run(&format!("COPY ({rows}) TO '@/{name}' {options}")).await.unwrap();
        let (good, mut outcomes) =
            (std::fs::read(lake.folder.path().join(name)).unwrap(), Vec::new());
        for at in 0..good.len() {
            let mut bytes = good.clone();
            bytes[at] ^= *[1, 1, 0x40, 0xff].choose(&mut rng).unwrap();
            lake.write(name, &bytes);
            let sql = format!("SELECT * FROM '{}'", lake.folder.path().join(name).display());
            let outcome = async { lake.session.sql(&sql).await?.collect().await }.await;
            assert!(!outcome.as_ref().is_err_and(|error| error.to_string().contains("panicked")));
            outcomes.push(outcome.is_ok());
        }
        assert_mixed(&outcomes);
        lake.write(name, &good[..good.len() / 2]);
        lake.refuses(&format!("SELECT * FROM '@/{name}'"), &[name]).await;
    }
}
