//! Object stores against a real MinIO.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::{fs, thread};

use crate::servers::{Minio, Process, error, wait_until};
use crate::support::{ROOT, shell, stdout};
use crate::writes::{ENDLESS, FAILING};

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

#[cfg(unix)]
#[test]
#[ignore = "needs MinIO"]
fn a_write_that_does_not_finish_leaves_nothing() {
    let minio = Minio::start("lake", "first-secret");
    let (proxy, sent) = minio.proxy();
    let count = |words: &str| String::from_utf8_lossy(&sent.lock().unwrap()).matches(words).count();
    let shell = |sql: String| {
        let mut shell = minio.shell();
        shell.env("AWS_ENDPOINT", format!("http://127.0.0.1:{proxy}"));
        shell.env("DATAFUSION_EXECUTION_OBJECTSTORE_WRITER_BUFFER_SIZE", "8192").args(["-c", &sql]);
        shell
    };
    stdout(minio.run(
        "COPY (SELECT 1 AS a, '北京' AS p) TO 's3://lake/e/' STORED AS CSV PARTITIONED BY (p)",
    ));
    let target = "TO 's3://lake/e/' STORED AS CSV PARTITIONED BY (p)";
    assert!(error(shell(format!("COPY ({FAILING}) {target}")).output().unwrap()).contains("'x'"));
    let begun = count("?uploads");
    let endless = Process::start(&mut shell(format!("COPY ({ENDLESS}) {target}")));
    wait_until("an upload has begun", || count("?uploads") > begun);
    crate::writes::interrupt(endless);
    assert!(begun > 0);
    assert_eq!(count("DELETE /lake/e/"), count("?uploads"));
    assert_eq!(stdout(minio.run("SELECT * FROM 's3://lake/e/'")), "a,p\n1,北京\n");

    let large = "COPY (SELECT md5(value || '') AS a FROM range(400000)) TO 's3://lake/large.csv'";
    let rows =
        stdout(minio.run(&format!("{large}; SELECT count(*) AS n FROM 's3://lake/large.csv'")));
    assert_eq!(rows, "n\n400000\n");
}

#[test]
#[ignore = "waits 30 seconds"]
fn a_request_that_stalls_is_tried_again() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let sql = format!("SELECT * FROM 'http://{}/e.csv'", server.local_addr().unwrap());
    thread::spawn(move || {
        let _stalled = server.accept();
        for mut client in server.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let body = if request[0].starts_with("GET") { "n\n7\n" } else { "" };
            write!(
                client,
                "HTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    assert_eq!(stdout(shell().args(["--format", "csv", "-c", &sql]).output().unwrap()), "n\n7\n");
}
