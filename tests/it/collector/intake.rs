//! What a request becomes.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;
use crate::servers::error;
use crate::support::limited_shell;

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
    let (mut kept, health) =
        (connect(&collector), "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n");
    kept.write_all(health.as_bytes()).unwrap();
    let clients = starts.map(|start| {
        let mut client = connect(&collector);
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

    // A balancer's connection has been idle for as long, and still serves.
    let mut replies = String::new();
    kept.write_all(health.replace("1.1", "1.0").as_bytes()).unwrap();
    kept.read_to_string(&mut replies).unwrap();
    assert_eq!(replies.matches("200 OK").count(), 2);
}

fn connect(collector: &Collector) -> TcpStream {
    TcpStream::connect(("127.0.0.1", collector.port)).unwrap()
}

#[test]
fn idle_connections_make_room_for_others() {
    let (folder, mut limited) = (tempfile::tempdir().unwrap(), limited_shell("ulimit -n 128"));
    let collector =
        Collector::start(limited.current_dir(&folder), &["--table", "events", "--spool", "spool"]);
    // Some have asked once, some stop within a request, and some say nothing.
    let starts = [
        "GET /health HTTP/1.1\r\n\r\n",
        "POST /v1/web/view HTTP/1.1\r\nContent-Length: 9\r\n\r\n[",
        "",
    ];
    let idle = Vec::from_iter(starts.iter().cycle().take(300).map(|start| {
        let mut client = connect(&collector);
        client.write_all(start.as_bytes()).unwrap();
        client
    }));
    assert_eq!(collector.send(0..5), 5);
    wait_until("they have landed", || collector.metric("landed_events_total") == 5);
    assert_eq!(collector.metric("landing_failures_total"), 0);
    // No time-out has made that room: a slow body would have been answered with 408.
    let mut reply = String::new();
    let _ = (&idle[1]).read_to_string(&mut reply);
    assert_eq!(reply, "");
}

#[test]
fn a_request_with_many_dates_holds_up_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let collector = Collector::local(&folder, &[]);
    // A file in the place of one of its days keeps that request from landing.
    let obstacle = folder.path().join("events/dt=2024-04-01");
    fs::write(&obstacle, "").unwrap();
    let view = |day: i64| {
        format!(r#"{{"id":"d{day}","uuid":"u","event_time":{},"page":"p"}}"#, MAY - day * DAY)
    };
    let history = Vec::from_iter((1..=100).map(view)).join(",");
    assert_eq!(collector.ask("POST /v1/web/view", &format!("[{history}]")).0, 200);
    collector.send(0..5);
    wait_until("the later request has landed", || collector.metric("landed_events_total") == 5);
    fs::remove_file(obstacle).unwrap();
    collector.stop();
    assert_eq!(query(&folder, COUNTS), "105,105");
}

#[test]
fn wrong_settings_stop_it_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("names.csv"), "page,name\nhome,arrive\n").unwrap();
    fs::write(folder.path().join("gbk.csv"), b"page,element,event_id,event_name\np,,1,\xb9\xba\n")
        .unwrap();
    let _first = Collector::local(&folder, &[]);
    for (flags, words) in [
        ("--table t --spool spool", "another collector is using it"),
        ("--table t --spool s --rejects t/bad", "outside the table"),
        ("--table t --spool t/s", "the spool must lie outside"),
        ("--table t --spool s --names names.csv", "needs a header with page, element"),
        ("--table t --spool s --names gbk.csv", "must be saved as UTF-8"),
        ("--table t --spool s --index i", "--index needs --elasticsearch"),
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
