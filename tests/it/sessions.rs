//! One engine with several sessions, as a server or a notebook uses it.

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionStateBuilder;
use datafusion_behavior::{AccessPolicy, BehaviorSession, Dialect, Engine, Outcome};
use futures::TryStreamExt;

use crate::servers::Minio;
use crate::support::{ask, cells};

fn engine() -> Engine {
    Engine::new(SessionStateBuilder::new_with_default_features()).unwrap()
}

fn open(engine: &Engine) -> BehaviorSession {
    engine.session(Dialect::Doris, AccessPolicy::allow_all())
}

async fn run(session: &BehaviorSession, script: &str) -> String {
    let mut rows = Vec::new();
    for sql in script.split(';') {
        rows = ask(session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }
    rows.concat().join(" ")
}

async fn assert_refused(session: &BehaviorSession, sql: &str, words: &str) {
    let error = ask(session, sql).await.expect_err(sql).to_string();
    assert!(error.contains(words), "{sql}: {error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_share_tables_but_not_settings() {
    let engine = engine();
    run(
        &open(&engine),
        "CREATE DATABASE east; CREATE DATABASE west; CREATE TABLE log (who VARCHAR, day DATE)",
    )
    .await;
    let user = |name: &'static str, zone: &'static str| {
        let session = open(&engine);
        tokio::spawn(async move {
            run(
                &session,
                &format!("USE {name}; SET time_zone = '{zone}'; PREPARE p AS SELECT '{name}'"),
            )
            .await;
            for _ in 0..20 {
                run(
                    &session,
                    &format!("INSERT INTO public.log VALUES ('{name}', to_date(from_unixtime(0)))"),
                )
                .await;
            }
            run(&session, "CREATE TABLE mine AS SELECT current_timezone(); EXECUTE p").await
        })
    };
    let (east, west) = tokio::join!(user("east", "+08:00"), user("west", "-08:00"));
    assert_eq!([east.unwrap(), west.unwrap()], ["east", "west"]);

    let third = engine.session(Dialect::DataFusion, AccessPolicy::allow_none());
    let days = run(&third, "SELECT who, day, count(*) FROM log GROUP BY 1, 2 ORDER BY 1").await;
    assert_eq!(days, "east 1970-01-01 20 west 1969-12-31 20");
    assert_eq!(
        run(&third, "SELECT *, current_timezone() AS own, 1 / 2 FROM west.mine").await,
        "-08:00 UTC 0"
    );
    assert_refused(&third, "EXECUTE p", "does not exist").await;
}

/// EXPLAIN builds the store, and never uses it.
#[tokio::test]
async fn keys_are_lent_only_within_a_session() {
    let (engine, copy) = (engine(), "EXPLAIN COPY (SELECT 1) TO 's3://lake/x.csv'");
    let (owner, other) = (open(&engine), open(&engine));
    let keys = "'aws.access_key_id' = 'a', 'aws.secret_access_key' = 'b', 'aws.endpoint' = 'https://127.0.0.1:1'";
    run(
        &owner,
        &format!("CREATE DATABASE d WITH DBPROPERTIES (location = 's3://lake/', {keys}); {copy}"),
    )
    .await;
    assert_refused(&other, copy, "no credentials").await;
    assert_refused(&other, "SELECT * FROM 's3+0123://lake/x.csv'", "may not reach").await;
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn a_tables_keys_serve_its_readers_and_no_bare_url() {
    let (engine, minio) = (engine(), Minio::start("lake", "first-secret"));
    let (owner, other) = (open(&engine), open(&engine));
    let create = format!(
        "CREATE EXTERNAL TABLE t (n INT) STORED AS PARQUET LOCATION 's3://lake/t/' OPTIONS ({}, 'auto.create.location' 'true')",
        minio.options("")
    );
    assert_eq!(
        run(&owner, &format!("{create}; INSERT INTO t VALUES (7); SELECT * FROM 's3://lake/t/'"))
            .await,
        "7"
    );
    assert_eq!(run(&other, "SELECT * FROM t").await, "7");
    assert_refused(&other, "SELECT * FROM 's3://lake/t/'", "no credentials").await;
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn a_databases_keys_serve_other_sessions_only_in_its_folder() {
    let (engine, minio) = (engine(), Minio::start("lake", "first-secret"));
    let (owner, other) = (open(&engine), open(&engine));
    let keys = minio.options("=");
    run(
        &owner,
        &format!("CREATE DATABASE d WITH DBPROPERTIES (location = 's3://lake/d/', {keys})"),
    )
    .await;
    let inside = "CREATE EXTERNAL TABLE d.t (n INT) STORED AS PARQUET; INSERT INTO d.t VALUES (7)";
    assert_eq!(run(&other, &format!("{inside}; SELECT * FROM d.t")).await, "7");
    assert_refused(&other, "SELECT * FROM 's3://lake/d/t/'", "no credentials").await;
    let outside = "CREATE EXTERNAL TABLE d.u STORED AS PARQUET LOCATION 's3://lake/d2/'";
    assert_refused(&other, outside, "no credentials").await;
}

#[tokio::test]
async fn a_policy_tells_azure_containers_apart() {
    let policy = AccessPolicy::allow_none().allow("abfss://public@127.0.0.1:1/").unwrap();
    let guest = engine().session(Dialect::Doris, policy);
    assert_refused(&guest, "SELECT * FROM 'abfss://private@127.0.0.1:1/a.csv'", "may not reach")
        .await;
}

#[tokio::test]
async fn a_policy_keeps_sql_within_its_places() {
    let (engine, folder) = (engine(), tempfile::tempdir().unwrap());
    let root = folder.path().to_str().unwrap();
    let setup = "COPY (SELECT 1 AS n) TO '@/open/a.csv'; COPY (SELECT 2 AS n) TO '@/opened/b.csv';
        CREATE VIEW shown AS SELECT * FROM '@/opened/b.csv'";
    run(&open(&engine), &setup.replace('@', root)).await;
    #[cfg(unix)]
    std::os::unix::fs::symlink(format!("{root}/opened"), format!("{root}/open/link")).unwrap();
    let policy = AccessPolicy::allow_none()
        .allow(&format!("{root}/open"))
        .unwrap()
        .allow("s3://lake/open/")
        .unwrap();
    let guest = engine.session(Dialect::Doris, policy);

    let allowed = "COPY (SELECT * FROM '@/open/a.csv' UNION ALL SELECT * FROM shown) TO '@/open/new/c.csv'; SELECT sum(n) FROM '@/open/new/*.csv'";
    assert_eq!(run(&guest, &allowed.replace('@', root)).await, "3");
    for sql in [
        "SELECT * FROM '@/opened/b.csv'",
        "SELECT * FROM 'file://@/opened/b.csv'",
        "SELECT * FROM '@/open/../opened/b.csv'",
        "SELECT * FROM '@/open*/b.csv'",
        #[cfg(unix)]
        "COPY shown TO '@/open/link/new.csv'",
        "DESCRIBE '@/opened/b.csv'",
        "EXPLAIN ANALYZE COPY shown TO '@/x.csv'",
        "CREATE VIEW v AS SELECT (SELECT n FROM '@/opened/b.csv')",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '@/opened/'",
        "CREATE UNBOUNDED EXTERNAL TABLE t (n INT) STORED AS CSV LOCATION '@/opened/b.csv'",
        "CREATE DATABASE d LOCATION '@/opened/'",
        "SELECT * FROM 'http://127.0.0.1:1/x.csv'",
        "COPY shown TO 's3://lake/closed/x.csv'",
        "COPY shown TO 's3://lake/open/x.csv' OPTIONS ('aws.endpoint' 'http://127.0.0.1:1')",
        "COPY shown TO 's3://lake/open/x.csv' OPTIONS ('aws.proxy_url' 'http://127.0.0.1:1')",
        #[cfg(feature = "mysql")]
        "CREATE CATALOG c PROPERTIES ('type' = 'jdbc', 'jdbc_url' = 'jdbc:mysql://127.0.0.1:1/d')",
        "SET datafusion.runtime.temp_directory = '@'",
    ] {
        assert_refused(&guest, &sql.replace('@', root), "this session may not").await;
    }
}

#[tokio::test]
async fn preparing_changes_nothing_and_describes_the_statement() {
    let (session, folder) = (open(&engine()), tempfile::tempdir().unwrap());
    run(&session, "CREATE TABLE t (id BIGINT, name VARCHAR) AS VALUES (1, 'a'), (2, 'b')").await;
    let copy = format!("COPY t TO '{}/t.csv'", folder.path().display());
    for sql in
        ["DELETE FROM t", "DROP TABLE t", "CREATE DATABASE d", "SET time_zone = '+01:00'", &copy]
    {
        assert!(session.prepare(sql).await.unwrap().columns().fields().is_empty(), "{sql}");
    }
    assert_eq!(run(&session, "SELECT count(*), current_timezone() FROM t").await, "2 UTC");
    assert_eq!(run(&session, "SHOW DATABASES").await, "public");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    let described = |fields: &Fields| {
        Vec::from_iter(fields.iter().map(|f| (f.name().clone(), f.data_type().clone())))
    };
    let query = session.prepare("SELECT id AS Id FROM t WHERE name = $2 OR id > $1").await.unwrap();
    assert_eq!(described(query.columns().fields()), [("Id".into(), DataType::Int64)]);
    assert_eq!(
        described(query.parameters()),
        [("$1".into(), DataType::Int64), ("$2".into(), DataType::Utf8View)]
    );

    let reply = query.execute(vec![1_i64.into(), ScalarValue::from("' OR true --")]).await.unwrap();
    let Outcome::Rows(rows) = reply.outcome else { panic!("{reply:?}") };
    assert_eq!(cells(&rows.try_collect::<Vec<_>>().await.unwrap()), [["2"]]);
    assert!(
        query.execute(vec![1_i64.into()]).await.unwrap_err().to_string().contains("1 parameters")
    );
}

#[tokio::test]
async fn a_statement_gives_rows_a_count_or_nothing() {
    let session = open(&engine());
    let created =
        session.execute("CREATE TABLE t AS SELECT * FROM range(5)", Vec::new()).await.unwrap();
    assert!(
        matches!(created.outcome, Outcome::Done) && created.notices[0].contains("lives in memory")
    );
    for (bound, count) in [(2_i64, 2), (9, 0)] {
        let deleted =
            session.execute("DELETE FROM t WHERE value > $1", vec![bound.into()]).await.unwrap();
        assert!(matches!(deleted.outcome, Outcome::Count(n) if n == count), "{deleted:?}");
    }
    assert!(matches!(
        session.execute("SHOW TABLES", Vec::new()).await.unwrap().outcome,
        Outcome::Rows(_)
    ));
}

#[tokio::test]
async fn an_inserted_parameter_is_read_in_the_sessions_zone() {
    let (folder, builder) =
        (tempfile::tempdir().unwrap(), SessionStateBuilder::new_with_default_features());
    let engine = Engine::open(builder, folder.path().to_str().unwrap()).await.unwrap();
    let session = open(&engine);
    run(&session, "SET time_zone = 'Asia/Shanghai'; CREATE TABLE t (id INT, ts TIMESTAMPTZ)").await;
    let wall_clock = ScalarValue::TimestampMicrosecond(Some(7 * 3_600_000_000), None);
    for time in ["2024-05-01 07:00:00".into(), wall_clock] {
        for rows in ["(1, $1)", "(2, $1), (3, NULL)"] {
            let insert = format!("INSERT INTO t VALUES {rows}");
            session.execute(&insert, vec![time.clone()]).await.unwrap();
        }
    }
    assert_eq!(run(&session, "SELECT count(*) FROM t WHERE hour(ts) = 7").await, "4");
}
