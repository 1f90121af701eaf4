//! Stream Load through curl.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::{fs, thread};

use base64::prelude::*;
use serde_json::Value;

use super::*;

const USERS: &str = "CREATE DATABASE testdb; CREATE TABLE testdb.users (
    user_id BIGINT NOT NULL, name VARCHAR(20), age INT DEFAULT 18)
    DUPLICATE KEY (user_id) DISTRIBUTED BY HASH (user_id) BUCKETS 2;";
const COMMAS: &str = "column_separator:,";
const JSON: &str = "format:json";

fn curl(arguments: &[&str]) -> String {
    let flags = ["-q", "-sS", "--noproxy", "*"];
    stdout(Command::new("curl").args(flags).args(arguments).output().unwrap())
}

impl Served {
    fn load_as(&self, login: &str, table: &str, headers: &[&str], body: &[u8]) -> Value {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(body).unwrap();
        let url = format!("http://127.0.0.1:{}/api/testdb/{table}/_stream_load", self.http);
        let path = file.path().to_str().unwrap();
        let mut arguments = vec!["--location-trusted", "-u", login, "-T", path, "-XPUT", &url];
        arguments.extend(headers.iter().flat_map(|header| ["-H", header]));
        serde_json::from_str(&curl(&arguments)).unwrap()
    }

    fn load(&self, table: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Value {
        self.load_as(&format!("root:{PASSWORD}"), table, headers, body.as_ref())
    }

    /// The rows that one load leaves in the empty table of users.
    #[track_caller]
    fn gives(&self, headers: &[&str], body: impl AsRef<[u8]>, rows: &str) {
        let reply = self.load("users", headers, body);
        assert_eq!(reply["Status"], "Success", "{reply}");
        assert_eq!(self.rows("SELECT * FROM testdb.users ORDER BY 1"), rows, "{headers:?}");
        self.rows("TRUNCATE TABLE testdb.users");
    }

    #[track_caller]
    fn refuses(&self, headers: &[&str], body: impl AsRef<[u8]>, words: &str) {
        let reply = self.load("users", headers, body);
        assert_eq!((&reply["Status"], &reply["NumberLoadedRows"]), (&"Fail".into(), &0.into()));
        assert!(reply["Message"].as_str().unwrap().contains(words), "{reply}");
    }

    fn count(&self) -> String {
        self.rows("SELECT count(*) FROM testdb.users")
    }
}

/// Total, loaded, filtered and unselected.
fn counts(reply: &Value) -> [u64; 4] {
    ["Total", "Loaded", "Filtered", "Unselected"]
        .map(|kind| reply[format!("Number{kind}Rows")].as_u64().unwrap())
}

fn many(count: usize) -> String {
    String::from_iter((0..count).map(|id| format!("{id},user {id},{}\n", id % 90)))
}

#[test]
fn csv_loads_with_the_headers_of_the_doris_manual() {
    let (server, both) = (Served::with(USERS, &[]), "1,Ann,25; 2,Bob,35");
    let two = "1,Ann,25\n2,Bob,35\n";
    server.gives(
        &["Expect:100-continue", COMMAS, "columns:user_id,name,age", "timeout:3000"],
        two,
        both,
    );
    server.gives(&["Transfer-Encoding: chunked"], "1\tAnn\t25\n2\tBob\t35", both);
    server.gives(
        &[COMMAS, "format:csv_with_names"],
        "\u{feff}id,name,age\r\n1,Ann,25\r\n\r\n2,Bob,35\r\n",
        both,
    );
    server.gives(
        &[r"column_separator:\x01", "line_delimiter:||", "skip_lines:1"],
        "x||1\x01Ann\x0125||2\x01Bob\x0135",
        both,
    );
    server.gives(&[COMMAS, "where: AGE>=35 and name <> \"it's\""], two, "2,Bob,35");
    server.gives(&[COMMAS, "columns:name,skipped,user_id"], "\\N,x,1", "1,,18");
    server.gives(
        &[COMMAS, "columns: n, born, name, user_id = n * 100, age = 2024 - year(born), name = upper(name)"],
        "3,2000-01-02,ann",
        "300,ANN,24",
    );
    server.gives(&[COMMAS, "trim_double_quotes:true"], "\"1\",\"Ann\",25\n2,Bob,35", both);
    server.gives(
        &[COMMAS, "enclose:'", r"escape:\"],
        "1,'a,''b\\'',25\n2,'x\ny',35\n",
        "1,\"a,'b'\",25; 2,\"x; y\",35",
    );
    server.gives(&[COMMAS, "strict_mode:false"], "1,Ann,old\n2,Bob,35", "1,Ann,; 2,Bob,35");
    server.gives(&[COMMAS], "", "");
}

#[test]
fn json_parquet_and_compressed_files_load() {
    let (server, both) = (Served::with(USERS, &[]), "1,Ann,25; 2,Bob,35");
    let paths = r#"jsonpaths:["$.id", "$.who.name", "$.years"]"#;
    let [ann, bob] = [(1, "Ann", 25), (2, "Bob", 35)]
        .map(|(id, name, age)| format!(r#"{{"id":{id},"who":{{"name":"{name}"}},"years":{age}}}"#));
    server.gives(
        &[JSON, "strip_outer_array:true", paths, "columns:user_id,name,age"],
        format!("[\n{ann},\n{bob}\n]"),
        both,
    );
    server.gives(&[JSON, paths], ann.replace(",\"years", ",\n\"years"), "1,Ann,25");
    server.gives(&[JSON, "read_json_by_line:true", paths], format!("{ann}\n{bob}\n"), both);
    server.gives(
        &[JSON, "json_root:$.rows", "strip_outer_array:true", paths],
        format!("{{\n\"rows\": [{ann},\n{bob}]}}"),
        both,
    );
    server.gives(
        &[JSON],
        "{\"USER_ID\":1,\"other\":[1]}\n{\"user_id\":\"2\",\"age\":null}",
        "1,,18; 2,,",
    );

    let copy =
        "COPY (SELECT * FROM (VALUES (25, 'Ann', 1), (35, 'Bob', 2)) t (age, name, user_id)) TO";
    server.rows(&format!("{copy} 'two.parquet'; {copy} 'two.json.gz'"));
    let file = |name| fs::read(server.folder.path().join(name)).unwrap();
    server.gives(&["format:parquet"], file("two.parquet"), both);
    server.gives(
        &["format:parquet", "columns:age,user_id=age+1"],
        file("two.parquet"),
        "26,,25; 36,,35",
    );
    server.gives(&[JSON, "compress_type:gz"], file("two.json.gz"), both);
    server.refuses(&["format:parquet"], "1,Ann,25", "arquet");
    server.refuses(
        &["format:parquet", "columns:age,user_id=nullif(age,35)"],
        file("two.parquet"),
        "row 2: user_id is NOT NULL",
    );

    // Records straddle the blocks in which a body is read.
    let rows = Vec::from_iter(
        (0..50_000).map(|id| format!("{{\"user_id\":{id},\n\"name\":\"\\u00e9]\"}}")),
    );
    let quoted = String::from_iter((0..50_000).map(|id| format!("{id},\"a\n\"\"b\"\",\",1\n")));
    server.load("users", &[JSON], format!("[{}]", rows.join(",")));
    server.load("users", &[COMMAS, "enclose:\""], quoted);
    assert_eq!(
        server.rows(
            "SELECT count(*), count(DISTINCT user_id), count(DISTINCT name) FROM testdb.users"
        ),
        "100000,50000,2"
    );
}

#[test]
fn loads_follow_keys_partitions_and_zones() {
    let server = Served::with(
        "CREATE DATABASE testdb;
        CREATE TABLE testdb.visits (day DATE, users BITMAP BITMAP_UNION, views BIGINT SUM)
            AGGREGATE KEY (day) PARTITION BY RANGE (day) (PARTITION p1 VALUES LESS THAN ('2024-02-01'),
            PARTITION p2 VALUES LESS THAN ('2024-03-01'));
        CREATE TABLE testdb.seen (id INT, time DATETIME, loaded DATETIME DEFAULT CURRENT_TIMESTAMP) UNIQUE KEY (id)",
        &[],
    );
    let headers = [COMMAS, "columns:day,id,users=to_bitmap(id),views=1", "max_filter_ratio:0.5"];
    let body = "2024-01-05,7\n2024-01-05,8\n2024-02-05,7\n2024-03-05,7\n";
    assert_eq!(counts(&server.load("visits", &headers, body)), [4, 3, 1, 0]);
    assert_eq!(
        counts(&server.load("visits", &[&headers[..], &["partitions: p1"]].concat(), body)),
        [4, 2, 2, 0]
    );
    assert_eq!(
        server.rows("SELECT day, bitmap_count(users), views FROM testdb.visits ORDER BY 1"),
        "2024-01-05,2,4; 2024-02-05,1,1"
    );
    let reply = server.load("visits", &[COMMAS], "2024-01-05,7,1");
    assert!(reply["Message"].as_str().unwrap().contains("to_bitmap"), "{reply}");

    let body = "1,2000-01-01 00:00:00\n1,2012-01-01 01:00:00+00:00";
    let reply = server.load("SEEN", &[COMMAS, "timezone:+08:00", "columns:id,time"], body);
    assert_eq!(reply["Message"], "OK");
    assert_eq!(
        server.rows("SELECT year(time), hour(time), year(loaded) > 2024 FROM testdb.seen"),
        "2012,9,true"
    );
}

#[test]
fn each_value_is_read_on_its_own() {
    let table =
        "CREATE TABLE testdb.t (day DATE, price DECIMAL(9, 6), flag TINYINT, x FLOAT, name STRING)";
    let server = Served::with(&format!("CREATE DATABASE testdb; {table}"), &[]);
    let body = "13/05/2024,5e-05,true,1,5\" disk\n01/05/2024,1,1,1,a\n20240514,1,0,2,\"a\"\"b\"\n2024-05-15,1,0,1e50,a";
    let headers = [COMMAS, "enclose:\"", "escape:\"", "max_filter_ratio:0.5"];
    assert_eq!(counts(&server.load("t", &headers, body)), [4, 2, 2, 0]);
    assert_eq!(
        server.rows("SELECT day, price, flag, name FROM testdb.t ORDER BY 1"),
        r#"2024-05-13,0.000050,1,"5"" disk"; 2024-05-14,1.000000,0,"a""b""#
    );
}

#[test]
fn bad_rows_fail_the_load_or_are_listed() {
    let server = Served::with(USERS, &[]);
    let body = b"1,Ann,25\n2,Bob,old\n\n3,Cy\n\\N,Di,1\n5,\xff,1\n6,Ed,60\n7,Flo,9\n";
    server.refuses(&[COMMAS], body, "line 2: age: 'old'");
    server.refuses(&[COMMAS, "max_filter_ratio:0.5"], body, "too many filtered rows (4)");
    server.refuses(&[COMMAS], many(100_000) + "x,y,z", "line 100001: user_id");
    server.refuses(&[COMMAS, "Expect:"], "x,y,z\n".to_owned() + &many(400_000), "line 1: user_id");
    server.refuses(&[COMMAS, "columns:n,user_id=n*2"], "1\nx", "line 2");
    server.refuses(
        &[COMMAS, "enclose:\"", "max_filter_ratio:1"],
        "1,\"a\nb\",1\n2,\"c,1\n",
        "line 3: a quote",
    );
    server.refuses(
        &[JSON],
        "{\"user_id\":1}\n{\"user_id\":\n{\"user_id\":3}",
        "line 2: this is not valid JSON",
    );
    server.refuses(&[JSON], "{\"id\":1}", "none of the fields");
    server.refuses(&[JSON, "max_filter_ratio:1"], "[{\"user_id\":1},", "cut short");
    assert_eq!(server.count(), "0");

    let reply = server.load("users", &[COMMAS, "max_filter_ratio:0.7", "where:age <> 9"], body);
    assert_eq!(counts(&reply), [7, 2, 4, 1]);
    assert_eq!(server.rows("SELECT name FROM testdb.users ORDER BY 1"), "Ann; Ed");
    let url = reply["ErrorURL"].as_str().unwrap();
    assert_eq!(
        Vec::from_iter(curl(&[url]).lines()),
        [
            "Reason: line 2: age: 'old' is not of type Int32. src line [2,Bob,old];",
            "Reason: line 4: expected 3 fields and found 2, with the column_separator \",\". src line [3,Cy];",
            r"Reason: line 5: user_id is NOT NULL, but has no value. src line [\N,Di,1];",
            "Reason: line 6: the text is not UTF-8. src line [5,\u{fffd},1];",
        ]
    );
    assert!(curl(&[&format!("{url}x")]).contains("no longer kept"));
}

#[test]
fn what_a_load_cannot_honour_is_refused() {
    let server = Served::with(USERS, &[]);
    fs::write(server.folder.path().join("private.csv"), "n\n1\n").unwrap();
    for (header, words) in [
        ("merge_type: DELETE", "merge_type is not supported"),
        ("two_phase_commit:true", "two_phase_commit is not supported"),
        ("function_column.sequence_col:age", "not supported"),
        ("colum_separator:;", "colum_separator is not supported"),
        ("format:avro", "the format avro"),
        ("max_filter_ratio:2", "from 0 to 1"),
        ("timezone:Mars", "timezone must be"),
        ("partitions:p1", "has no partitions"),
        ("columns:name", "user_id is NOT NULL"),
        ("columns:user_id,name,name", "twice"),
        ("columns:n,user_id=(SELECT n FROM 'private.csv')", "without subqueries"),
        ("columns:n,user_id=count(n)", "without subqueries"),
        ("where:true; DROP TABLE testdb.users", "syntax error"),
        ("where:nothing > 1", "nothing"),
    ] {
        server.refuses(&[COMMAS, header], "1,Ann,25", words);
    }
    let message = |login: &str, table| {
        server.load_as(login, table, &[COMMAS], b"1,Ann,25")["Message"].clone()
    };
    assert_eq!(message("root:guess", "users"), "wrong user or password");
    assert_eq!(message(&format!("reader:{READER_PASSWORD}"), "users"), "this login is read-only");
    assert!(
        message(&format!("root:{PASSWORD}"), "other")
            .as_str()
            .unwrap()
            .contains("no table testdb.other")
    );
    assert_eq!(server.count(), "0");
}

#[test]
fn a_label_lands_once_across_races_broken_uploads_and_kills() {
    let (mut server, body) = (Served::with(USERS, &[]), many(60_000));
    let begin_upload = |server: &Served| {
        let (login, length) = (BASE64_STANDARD.encode(format!("root:{PASSWORD}")), body.len() + 1);
        let mut stream = TcpStream::connect(("127.0.0.1", server.http)).unwrap();
        let head = format!(
            "PUT /api/testdb/users/_stream_load HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic {login}\r\n\
            label: first\r\n{COMMAS}\r\nContent-Length: {length}\r\n\r\n"
        );
        stream.write_all((head + &body).as_bytes()).unwrap();
        stream
    };
    let broken = begin_upload(&server);
    broken.shutdown(Shutdown::Write).unwrap();
    assert!(!std::io::read_to_string(broken).unwrap_or_default().contains("Success"));
    let _unfinished = begin_upload(&server);
    server.restart();
    server.refuses(&[COMMAS, "label:first"], "x", "line 1");
    assert_eq!(server.count(), "0");

    let statuses = thread::scope(|scope| {
        let load = || server.load("users", &[COMMAS, "label:first"], &body)["Status"].to_string();
        [(); 5].map(|()| scope.spawn(load)).map(|load| load.join().unwrap()).concat()
    });
    assert_eq!(
        (statuses.matches("Success").count(), statuses.matches("Already").count()),
        (1, 4),
        "{statuses}"
    );
    // These put the label into a checkpoint, and its rows through compaction.
    for label in 0..12 {
        assert_eq!(
            server.load("users", &[COMMAS, &format!("label:{label}")], "1,Ann,25")["Message"],
            "OK"
        );
    }
    server.restart();
    let again = server.load("users", &[COMMAS, "label:first"], &body);
    assert_eq!(
        [&again["Status"], &again["ExistingJobStatus"]],
        ["Label Already Exists", "FINISHED"]
    );
    assert_eq!(server.count(), "60012");
}
