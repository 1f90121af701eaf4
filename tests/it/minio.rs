//! Object stores against a real MinIO.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::servers::{Minio, error};
use crate::support::{ROOT, shell, stdout};

#[test]
#[ignore = "needs MinIO"]
fn the_dla_example_runs_over_s3_and_oss() {
    let minio = Minio::start("lake", "first-secret");
    let local =
        stdout(shell().args(["-q", "--format", "csv", "-f", "examples/dla.sql"]).output().unwrap());
    assert!(local.lines().count() > 10);
    let script = |root| {
        fs::read_to_string(format!("{ROOT}/examples/dla.sql"))
            .unwrap()
            .replace("'examples/", &format!("'{root}"))
    };
    let upload = |root: &str| {
        let tables = script("examples/").split("SELECT").next().unwrap().to_owned() + ";";
        let copy = tables.replace("shop", "copy").replace("'examples/", &format!("'{root}"));
        let copy =
            copy.replace("'auto.create.location' = 'false'", "'auto.create.location' = 'true'");
        format!("{tables} {copy} INSERT INTO copy.events SELECT * FROM shop.events")
    };
    stdout(minio.run(&upload("s3://lake/one/")));
    assert_eq!(stdout(minio.run(&script("s3://lake/one/"))), local);

    let (proxy, sent) = minio.proxy();
    let over_oss = |sql: String| {
        let mut shell = shell();
        shell.envs([
            ("OSS_ACCESS_KEY_ID", "tester"),
            ("OSS_ACCESS_KEY_SECRET", minio.secret),
            ("OSS_ALLOW_HTTP", "true"),
        ]);
        shell.env("OSS_ENDPOINT", format!("http://lake.localhost:{}", minio.port));
        shell.env("OSS_PROXY_URL", format!("http://127.0.0.1:{proxy}"));
        stdout(shell.args(["-q", "--format", "csv", "-c", &sql]).output().unwrap())
    };
    over_oss(upload("oss://lake/two/"));
    assert_eq!(over_oss(script("oss://lake/two/")), local);
    let sent = String::from_utf8_lossy(&sent.lock().unwrap()).to_lowercase();
    let hosts: Vec<_> = sent.lines().filter_map(|line| line.strip_prefix("host: ")).collect();
    assert!(
        hosts.len() > 3 && hosts.iter().all(|host| host.starts_with("lake.localhost:")),
        "{hosts:?}"
    );
    assert!(
        sent.contains("put http://lake.localhost")
            && !sent.contains("/lake/")
            && !sent.contains("if-none-match")
    );
}

#[test]
#[ignore = "needs MinIO"]
fn a_listing_goes_past_its_first_page() {
    let minio = Minio::start("lake", "first-secret");
    let script = "COPY (SELECT value AS n, value AS p FROM range(1100)) TO 's3://lake/e/' STORED AS CSV PARTITIONED BY (p);
        SELECT count(*) AS files, sum(n) AS n, sum(p) AS p FROM 's3://lake/e'";
    assert_eq!(stdout(minio.run(script)), "files,n,p\n1100,604450,604450\n");
}

#[test]
#[ignore = "needs MinIO"]
fn each_table_has_its_own_keys() {
    let [first, second] =
        [Minio::start("lake", "first-secret"), Minio::start("lake", "second-secret")];
    let script = format!(
        "COPY (SELECT 1 AS n) TO 's3://lake/e/a.csv' OPTIONS ({0});
         COPY (SELECT 2 AS n) TO 's3://lake/e/a.csv' OPTIONS ({1});
         CREATE EXTERNAL TABLE a STORED AS CSV LOCATION 's3://lake/e/' OPTIONS ({0});
         CREATE DATABASE d WITH DBPROPERTIES (location = 's3://lake/', {2});
         CREATE EXTERNAL TABLE d.e STORED AS CSV;
         SELECT a.n AS a, e.n AS b, p.n AS plain FROM a, d.e, 's3://lake/e/a.csv' AS p;
         SHOW CREATE TABLE a; EXPLAIN VERBOSE SELECT * FROM a, d.e",
        first.options(""),
        second.options(""),
        second.options("=")
    );
    let printed = stdout(shell().args(["--format", "csv", "-c", &script]).output().unwrap());
    assert!(printed.starts_with("a,b,plain\n1,2,1\n") && !printed.contains("-secret"), "{printed}");
}

#[test]
#[ignore = "needs MinIO"]
fn refusals_are_errors() {
    let minio = Minio::start("lake", "first-secret");
    let mut wrong_key = minio.shell();
    wrong_key
        .env("AWS_SECRET_ACCESS_KEY", "wrong-secret")
        .args(["-c", "SELECT * FROM 's3://lake/e/'"]);
    let message = error(wrong_key.output().unwrap());
    assert!(message.contains("SignatureDoesNotMatch") && !message.contains("-secret"), "{message}");
    assert!(error(minio.run("SELECT * FROM 's3://pond/e/'")).contains("NoSuchBucket"));
    let declared = "CREATE EXTERNAL TABLE e (n INT) STORED AS CSV LOCATION";
    assert!(
        error(
            minio
                .run(&format!("{declared} 's3://pond/e/' OPTIONS ('auto.create.location' 'true')"))
        )
        .contains("NoSuchBucket")
    );
    assert!(
        error(minio.run(&format!("{declared} 's3://lake/typo/'")))
            .contains("no file or folder at s3://lake/typo/")
    );
}

#[test]
#[ignore = "needs MinIO"]
fn a_server_that_goes_away_fails_the_query() {
    for format in ["csv", "parquet"] {
        let minio = Minio::start("lake", "first-secret");
        let rows = "SELECT value AS n, repeat(md5(value || ''), 30) AS t FROM range(60000)";
        let options = if format == "csv" { "" } else { "OPTIONS (max_row_group_size 2000)" };
        stdout(minio.run(&format!("COPY ({rows}) TO 's3://lake/e.{format}' {options}")));
        let mut query = minio.shell();
        query.args(["-c", &format!("SET datafusion.execution.target_partitions = 1; SELECT * FROM 's3://lake/e.{format}'")]);
        let mut query = query.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The full pipe holds the query in mid-scan.
        let mut lines = BufReader::new(query.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "n,t");
        drop(minio);
        assert!(lines.count() < 60_000);
        assert!(error(query.wait_with_output().unwrap()).contains(&format!("e.{format}")));
    }
}
