//! The bulk API, against a real OpenSearch.

use super::*;
use crate::servers::unprivileged;

#[test]
#[ignore = "needs OpenSearch"]
fn every_event_is_indexed_once_or_rejected() {
    let (folder, data, port) =
        (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap(), free_port());
    // The server is not up yet, so the first attempts fail.
    let collector =
        Collector::local(&folder, &["--elasticsearch", &format!("http://127.0.0.1:{port}")]);
    collector.send(0..20);
    let with =
        |attrs: &str| format!(r#"{{"uuid":"u","event_time":{MAY},"page":"p","attrs":{attrs}}}"#);
    let changing = [r#"{"n":7}"#, r#"{"n":"seven"}"#, r#"{"n":{"deep":1}}"#].map(with).join(",");
    assert_eq!(collector.ask("POST /v1/web/view", &format!("[{changing}]")).0, 200);
    let segments = Vec::from_iter(
        segments(&folder).into_iter().map(|file| (std::fs::read(&file).unwrap(), file)),
    );

    let settings = [
        "discovery.type=single-node".into(),
        "network.host=127.0.0.1".into(),
        "cluster.routing.allocation.disk.threshold_enabled=false".into(),
        format!("http.port={port}"),
        format!("transport.port={}", port + 1),
        format!("path.data={}", data.path().display()),
        format!("path.logs={}", data.path().display()),
    ];
    let _server = Process::start(
        unprivileged("opensearch", &data)
            .args(settings.map(|setting| format!("-E{setting}")))
            .env("TMPDIR", data.path()),
    );
    wait_until("the index has caught up", || collector.metric("indexed_events_total") == 23);
    // More attributes than an index may have fields.
    let many = Vec::from_iter((0..1_100).map(|n| format!(r#""a{n}":1"#))).join(",");
    assert_eq!(collector.ask("POST /v1/web/view", &with(&format!("{{{many}}}"))).0, 200);
    wait_until("that is indexed too", || collector.metric("indexed_events_total") == 24);
    collector.stop();
    // As after a crash just before the segments were deleted.
    segments.iter().for_each(|(bytes, file)| std::fs::write(file, bytes).unwrap());
    Collector::local(&folder, &["--elasticsearch", &format!("http://127.0.0.1:{port}")]).stop();

    http(port, "POST /behavior-events/_refresh", "").unwrap();
    for (search, count) in [
        ("*", 23),
        ("attrs.n:seven", 1),
        ("attrs.n:7", 1),
        ("event_time:2024-05-02", 7),
        ("client_type:web", 23),
    ] {
        let reply = http(port, &format!("GET /behavior-events/_count?q={search}"), "").unwrap().1;
        assert!(reply.contains(&format!(r#""count":{count},"#)), "{search}: {reply}");
    }
    assert_eq!(query(&folder, "SELECT count(*) FROM 'events/'"), "24");
    assert_eq!(
        query(&folder, "SELECT reason LIKE 'Elasticsearch:%attrs.n%' FROM 'events_rejects/'"),
        "true"
    );
}
