//! What a request becomes.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;
use crate::servers::error;

#[test]
fn events_land_with_what_the_server_adds() {
    let folder = tempfile::tempdir().unwrap();
    let names = folder.path().join("names.csv");
    fs::write(
        &names,
        "\u{feff}Page;Element;Event_ID;Event_Name\r\nhome;buy;1.10;购买\r\nhome;;1;arrive\r\n",
    )
    .unwrap();
    let collector =
        Collector::local(&folder, &["--names", "names.csv", "--trusted-proxy", "127.0.0.1"]);
    assert_eq!(query(&folder, "SELECT count(uuid) FROM 'events/'"), "0");

    let request = "POST /v1/ios/click\nContent-Type: text/plain\nUser-Agent: app/1\nX-Forwarded-For: 10.9.9.9, 203.0.113.77";
    let click = "{\"uuid\":\"a\",\"event_time\":\"2024-05-02T01:00:00.5+08:00\",\"page\":\"home\",\"element\":\"buy\",\n\"attrs\":{\"n\":\n12345678901234567890123},\"os\":17}";
    assert_eq!(
        collector.ask(request, click),
        (200, r#"{"results":[{"status":"accepted"}]}"#.into())
    );
    let slow_clock = format!(
        r#"{{"uuid":"b","event_time":{MAY},"sent_at":{},"page":"home","event_name":"own"}}"#,
        MAY + 5_000
    );
    assert_eq!(collector.ask("POST /v1/android/view", &slow_clock).0, 200);
    wait_until("both have landed", || query(&folder, "SELECT count(*) FROM 'events/'") == "2");
    assert_eq!(
        query(
            &folder,
            "SELECT dt, event_time, event_id, event_name, client_type, event_type, ip, user_agent, attrs, extra FROM 'events/' WHERE uuid = 'a'"
        ),
        r#"2024-05-01,2024-05-01T17:00:00.500Z,1.10,购买,ios,click,203.0.113.0,app/1,"{""n"": 12345678901234567890123}","{""os"":17}""#
    );
    assert_eq!(
        query(
            &folder,
            "SELECT received_at - event_time = INTERVAL '5 seconds', raw_event_time, event_id, event_name FROM 'events/' WHERE uuid = 'b'"
        ),
        "true,2024-05-01T00:00:00Z,1,own"
    );

    fs::write(&names, "page,element,event_id,event_name\np,,2,renamed\n").unwrap();
    let mut id = 0;
    wait_until("the new names apply", || {
        id += collector.send(id..id + 1) as i64;
        query(&folder, "SELECT DISTINCT event_name FROM 'events/' WHERE event_id = '2'")
            == "renamed"
    });
    assert!(
        collector
            .ask("GET /metrics", "")
            .1
            .contains(&format!("behavior_accepted_events_total {}\n", id + 2))
    );
    assert_ne!(collector.ask("GET /v1/uuid", ""), collector.ask("GET /v1/uuid", ""));
}

#[test]
fn a_bad_event_is_kept_apart_with_its_reason() {
    let folder = tempfile::tempdir().unwrap();
    let collector = Collector::local(&folder, &[]);
    let with = |field: &str| {
        format!(r#"{{"uuid":"u","event_time":{MAY},"page":"p","element":"e",{field}}}"#)
    };
    let bad = [
        ("7".into(), "must be a JSON object"),
        (with(r#""uuid":"""#), "uuid is required"),
        (with(r#""element":null"#), "element is required"),
        (with(r#""page":["p"]"#), "page must be text"),
        (with(r#""page":"\ud800""#), "page must be text"),
        (with(r#""event_time":1714521600"#), "in seconds"),
        (with(r#""event_time":"2024-05-01 10:00:00""#), "RFC 3339 with an offset"),
        (with(r#""event_time":"NaN""#), "RFC 3339 with an offset"),
        (with(r#""sent_at":-9223372036854775808"#), "sent_at must be"),
        (with(r#""event_time":"9999-01-01T00:00:00Z""#), "over a day ahead"),
        (with(r#""attrs":[]"#), "attrs must be a JSON object"),
        (
            with(&format!(r#""attrs":{{"a":{}{}}}"#, "[".repeat(9_000), "]".repeat(9_000))),
            "at most 16 levels",
        ),
        (with(&format!(r#""id":"{}""#, "i".repeat(257))), "at most 256 bytes"),
        (with(&format!(r#""attrs":{{"a":"{}"}}"#, "字".repeat(11_000))), "at most 32 KB"),
    ];
    for (event, reason) in &bad {
        let (status, reply) =
            collector.ask("POST /v1/web/click", &format!("[{event},{}]", with(r#""id":1"#)));
        assert!(status == 200 && reply.contains(reason), "{reason}: {reply}");
    }
    let (status, reply) = collector.ask("POST /v1/web/view", "{oops");
    assert!(status == 400 && reply.contains("not JSON"), "{reply}");
    assert_eq!(collector.ask("POST /v1/web/view", &" ".repeat(512_001)).0, 413);
    let (mut client, mut reply) =
        (TcpStream::connect(("127.0.0.1", collector.port)).unwrap(), String::new());
    let body = [b"[\"caf\xe9\",", with(r#""id":1"#).as_bytes(), b"]"].concat();
    write!(client, "POST /v1/web/view HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
    client.write_all(&body).and_then(|()| client.read_to_string(&mut reply)).unwrap();
    assert!(reply.contains(r#"must be UTF-8"},{"status":"duplicate"}"#), "{reply}");
    assert_eq!(collector.ask("POST /v1/tv/view", "[]").0, 404);
    collector.stop();
    assert_eq!(query(&folder, COUNTS), "1,1");
    assert_eq!(
        query(&folder, "SELECT count(*), max(body) FROM 'events_rejects/'"),
        format!("{},{{oops", bad.len() + 2)
    );
}

#[test]
fn only_allowed_clients_write() {
    let folder = tempfile::tempdir().unwrap();
    let collector = Collector::local(
        &folder,
        &["--write-key", "k&y", "--allow-origin", "https://Shop.example/"],
    );
    for (request, status) in [
        ("POST /v1/web/view", 401),
        ("POST /v1/web/view?key=k", 401),
        ("POST /v1/web/view?key=k%26y\nOrigin: https://other.example", 403),
        (
            "POST /v1/web/view?key=k%26y\nOrigin: https://shop.example\nX-Forwarded-For: 10.9.9.9",
            200,
        ),
        ("POST /v1/web/view\nX-Write-Key: k&y", 200),
    ] {
        assert_eq!(collector.ask(request, &views(0..1)).0, status, "{request}");
    }
    let preflight =
        "OPTIONS /v1/web/view\nOrigin: https://shop.example\nAccess-Control-Request-Method: POST";
    assert!(
        http(collector.port, preflight, "")
            .unwrap()
            .1
            .contains("allow-origin: https://shop.example")
    );
    collector.stop();
    assert_eq!(query(&folder, "SELECT ip FROM 'events/'"), "127.0.0.0");
}

#[test]
fn slow_clients_are_cut_off() {
    let folder = tempfile::tempdir().unwrap();
    let collector = Collector::local(&folder, &[]);
    let starts = ["POST /v1/web/view HTTP/1.1\r\nContent-Length: 9\r\n\r\n[", "POST /v1/we", ""];
    let clients = starts.map(|start| {
        let mut client = TcpStream::connect(("127.0.0.1", collector.port)).unwrap();
        client.write_all(start.as_bytes()).unwrap();
        client.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
        client
    });
    let replies = clients.map(|mut client| {
        let mut reply = String::new();
        client.read_to_string(&mut reply).unwrap();
        reply
    });
    assert!(replies[0].starts_with("HTTP/1.1 408"), "{replies:?}");
}

#[test]
fn wrong_settings_stop_it_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("names.csv"), "page,name\nhome,arrive\n").unwrap();
    let _first = Collector::local(&folder, &[]);
    for (flags, words) in [
        ("--table t --spool spool", "another collector is using it"),
        ("--table t --spool s --rejects t/bad", "outside the table"),
        ("--table t --spool t/s", "the spool must lie outside"),
        ("--table t --spool s --names names.csv", "needs a header with page, element"),
        ("--table t --spool s --elasticsearch host:9200", "must look like"),
    ] {
        let run = shell()
            .current_dir(&folder)
            .args(["collect", "--listen", "127.0.0.1:0"])
            .args(flags.split(' '))
            .output();
        let message = error(run.unwrap());
        assert!(message.contains(words), "{flags}: {message}");
    }
}
