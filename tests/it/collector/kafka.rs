//! The collector and its workers, over TCP against librdkafka's mock cluster.

use std::fs;

use rdkafka::mocking::MockCluster;

use super::*;

fn worker(folder: impl AsRef<Path>, brokers: &str, table: &str) -> Process {
    let flags = [
        "worker",
        "--kafka",
        brokers,
        "--table",
        table,
        "--names",
        "names.csv",
        "--kafka-option",
        "session.timeout.ms=6000",
    ];
    Process::start(shell().current_dir(folder).args(flags))
}

#[test]
fn a_killed_worker_leaves_its_events_to_the_next() {
    let (folder, cluster) = (tempfile::tempdir().unwrap(), MockCluster::new(1).unwrap());
    cluster.create_topic("behavior-events", 4, 1).unwrap();
    fs::write(folder.path().join("names.csv"), "page,element,event_id,event_name\np,,1,arrive\n")
        .unwrap();
    let brokers = cluster.bootstrap_servers();
    let collector = Collector::start(&mut shell(), &["--kafka", &brokers]);
    collector.send(0..100);
    collector.send(0..10);
    assert_eq!(collector.ask("POST /v1/web/view", "{}").0, 400);

    // This one reads everything and lands one day, but a file is in the way of the next.
    fs::create_dir(folder.path().join("events")).unwrap();
    let obstacle = folder.path().join("events/dt=2024-05-02");
    fs::write(&obstacle, "").unwrap();
    let doomed = worker(&folder, &brokers, "events");
    wait_until("it has landed some rows", || folder.path().join("events/dt=2024-05-01").exists());
    drop(doomed);
    fs::remove_file(obstacle).unwrap();

    let mut heirs = [(); 2].map(|()| worker(&folder, &brokers, "events"));
    let named = "SELECT count(DISTINCT id) FROM 'events/' WHERE event_name = 'arrive'";
    wait_until("all events have landed", || query(&folder, named) == "100");
    collector.send(100..200);
    wait_until("the later ones have too", || query(&folder, named) == "200");
    assert!(heirs.iter_mut().all(terminate));
    assert_eq!(query(&folder, "SELECT DISTINCT reason FROM 'events_rejects/'"), "uuid is required");

    // What has landed was committed, so a new worker finds only what is new.
    collector.send(200..250);
    let _last = worker(&folder, &brokers, "later");
    let later = "SELECT count(*), min(id) FROM 'later/'";
    wait_until("it has landed", || {
        folder.path().join("later/dt=2024-05-01").exists() && query(&folder, later) == "50,200"
    });

    cluster.broker_down(1).unwrap();
    assert_eq!(collector.ask("POST /v1/web/view", &views(250..251)).0, 503);
}
