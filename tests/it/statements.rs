//! What a statement's result is called, and how large a statement and its tables may be.

use crate::support::{Lake, shell, stdout};

#[tokio::test]
async fn columns_are_spelled_as_their_aliases_and_tables_spell_them() {
    let lake = Lake::with(&[("a.csv", "id,Name\n1,x\n"), ("b.csv", "ID,city\n1,y\n")]);
    for (query, names) in [
        ("SELECT * FROM '@/a.csv' WHERE id IN (SELECT 1 AS ID)", "id; Name"),
        ("SELECT id AS ID, NAME FROM '@/a.csv' ORDER BY Id", "ID; Name"),
        ("SELECT n AS N FROM (SELECT id AS n FROM '@/a.csv')", "N"),
        ("SELECT b.*, a.name FROM '@/a.csv' a JOIN '@/b.csv' b ON a.id = b.id", "ID; city; Name"),
        (
            "WITH c AS (SELECT name AS NAME FROM '@/a.csv') SELECT * FROM c UNION SELECT 'z' AS nAmE",
            "NAME",
        ),
    ] {
        for script in [
            format!(
                "COPY ({query}) TO '@/o.parquet';\nCREATE OR REPLACE VIEW o AS SELECT * FROM '@/o.parquet'"
            ),
            format!("CREATE OR REPLACE TABLE o AS {query}"),
            format!("CREATE OR REPLACE VIEW o AS {query}"),
        ] {
            let columns =
                "SELECT column_name FROM information_schema.columns WHERE table_name = 'o'";
            lake.gives(&format!("{script};\n{columns}"), names).await;
        }
    }
}

#[test]
fn a_statement_past_the_limits_is_refused() {
    let chain = |term: &str, link: &str, count| vec![term; count].join(link);
    for (sql, words) in [
        (format!("SELECT {}", chain("1", " + ", 500_000)), "up to 1000 operators"),
        (format!("SELECT {}", chain("(1 = 2)", " OR ", 1_002)), "up to 1000 operators"),
        (format!("SELECT ({0}) + {0}", chain("1", " + ", 600)), "up to 1000 operators"),
        (chain("SELECT 1", " UNION ALL ", 1_001), "up to 1000 queries"),
        (format!("SELECT 1 FROM {}", chain("t", " CROSS JOIN ", 102)), "up to 100 joins"),
    ] {
        let script = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&script, sql).unwrap();
        let output = shell().arg("-f").arg(script.path()).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{words}");
    }
    let wide = format!(
        "SELECT count(*) FROM (VALUES {}) WHERE -2 IN ({})",
        chain("(1 + 1)", ",", 2_000),
        chain("-2", ",", 2_000)
    );
    assert_eq!(
        stdout(shell().args(["--format", "csv", "-c", &wide]).output().unwrap()),
        "count(*)\n2000\n"
    );
}

#[test]
fn tables_in_memory_count_against_the_limit() {
    let create = |name: &str| format!("CREATE TABLE {name} AS SELECT * FROM range(800000);");
    let run = |script: String| shell().args(["-q", "-m", "10m", "-c", &script]).output().unwrap();
    assert!(run(format!("{} DROP TABLE a; {}", create("a"), create("b"))).status.success());
    let refusal = run(create("a") + &create("b")).stderr;
    assert!(String::from_utf8_lossy(&refusal).contains("does not fit within the memory limit"));
}

#[test]
fn only_secrets_are_hidden() {
    for sql in [
        "SELECT properties ->> 'keyword' AS kw, options, aws, token FROM t",
        "CREATE TABLE t (properties VARCHAR, token VARCHAR) PROPERTIES ('in_memory' = 'true') AS SELECT 1, key FROM u",
        "COPY (SELECT event_properties, session_key FROM t) TO 'x.csv'",
    ] {
        assert_eq!(datafusion_behavior::redact(sql), sql);
    }
}

#[tokio::test]
async fn text_files_go_by_the_sessions_calendar() {
    let lake = Lake::with(&[("e.csv", "id,ts\n1,2025-03-29T23:30:00Z\n2,2025-03-30 02:30:00\n")]);
    let declare = "CREATE EXTERNAL TABLE inferred STORED AS CSV LOCATION '@/e.csv';
CREATE EXTERNAL TABLE declared (id INT, ts DATETIME) STORED AS CSV LOCATION '@/e.csv';
SET time_zone = 'Europe/Madrid'";
    lake.run(declare).await.unwrap();
    lake.gives("SELECT ts FROM inferred", "2025-03-30T00:30:00+01:00; 2025-03-30T03:30:00+02:00")
        .await;
    lake.gives("SELECT ts FROM declared", "2025-03-30T00:30:00; 2025-03-30T02:30:00").await;
}

#[tokio::test]
async fn declared_wall_clocks_over_instants_go_by_the_sessions_calendar() {
    for format in ["parquet", "arrow"] {
        let script = format!(
            "COPY (SELECT from_unixtime(1714593600, 'UTC') AS ts, from_unixtime(1714593600, 'UTC') AS day) TO '@/z.{format}';
CREATE EXTERNAL TABLE t (ts DATETIME, day DATE) STORED AS {format} LOCATION '@/z.{format}';
SET time_zone = 'Asia/Shanghai'"
        );
        let lake = Lake::with(&[]);
        lake.gives(
            &format!("{script};\nSELECT max(ts), max(day) FROM t"),
            "2024-05-02T04:00:00,2024-05-02",
        )
        .await;
        lake.gives("SELECT count(*) FROM t WHERE ts >= '2024-05-02'", "1").await;
    }
}

#[tokio::test]
async fn written_columns_mean_the_same_to_any_reader() {
    let lake = Lake::with(&[]);
    lake.gives("COPY (SELECT from_unixtime(1) AS a) TO '@/s.parquet';\nSELECT arrow_typeof(a), a FROM '@/s.parquet'", "Timestamp(ms),1970-01-01T00:00:01").await;
    lake.refuses(
        "COPY (SELECT * FROM (SELECT 1 AS id) x, (SELECT 2 AS id) y) TO '@/d.parquet'",
        &["two columns are named id"],
    )
    .await;
}
