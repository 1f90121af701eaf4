//! The table never waits for the index, and the index catches up. The server here is a stand-in.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use serde_json::{Value, json};

use super::*;

#[derive(Clone, Copy, Debug, Default)]
pub enum Mood {
    #[default]
    Well,
    Down,
    Silent,
    /// Forbids all but the bulk API, and that without the API key `k`.
    WriteOnly,
    TakesBytes(usize),
    /// Answers 400 for each document, with this type and reason.
    Refuses(&'static str, &'static str),
}

#[derive(Default)]
struct State {
    mood: Mood,
    requests: usize,
    ids: HashSet<String>,
}

pub struct Search {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Search {
    pub fn start(mood: Mood) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { mood, ..State::default() }));
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = shared.clone();
                thread::spawn(move || answer(client, &state));
            }
        });
        Self { url, state }
    }

    pub fn heal(&self) {
        self.state.lock().unwrap().mood = Mood::Well;
    }

    pub fn documents(&self) -> usize {
        self.state.lock().unwrap().ids.len()
    }

    fn wait_for_a_request(&self) {
        wait_until("the index is asked", || self.state.lock().unwrap().requests > 0);
    }
}

fn answer(mut client: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let (mut reader, mut head, mut body) = (BufReader::new(&client), String::new(), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    reader.take(length.map_or(0, |length| length.parse().unwrap())).read_to_string(&mut body)?;
    state.lock().unwrap().requests += 1;
    while matches!(state.lock().unwrap().mood, Mood::Silent) {
        thread::sleep(std::time::Duration::from_millis(50));
    }
    let (mut state, is_bulk) = (state.lock().unwrap(), head.contains("/_bulk"));
    let (status, reply) = match state.mood {
        Mood::Down => return Ok(()),
        Mood::WriteOnly if !is_bulk || !head.contains("authorization: ApiKey k\r") => {
            (403, json!({}))
        }
        _ if !is_bulk => (200, json!({})),
        Mood::TakesBytes(most) if body.len() > most => (413, json!({})),
        mood => {
            let create = |action: &str| match mood {
                Mood::Refuses(kind, reason) => {
                    json!({"status": 400, "error": {"type": kind, "reason": reason}})
                }
                _ => json!({"status": if state.ids.insert(action.into()) { 201 } else { 409 }}),
            };
            let items = body.lines().step_by(2).map(create).map(|item| json!({"create": item}));
            (200, json!({"items": Value::from_iter(items)}))
        }
    };
    write!(client, "HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n{reply}")
}

const REJECTS: &str = "SELECT count(*) FROM 'events_rejects/'";

#[test]
fn the_table_goes_on_while_the_index_fails() {
    let moods = [
        Mood::Down,
        Mood::Silent,
        Mood::TakesBytes(0),
        Mood::Refuses("index_closed_exception", "closed"),
        Mood::Refuses(
            "validation_exception",
            "Validation Failed: 1: this action would add [2] shards",
        ),
        Mood::Refuses("illegal_argument_exception", "no write index is defined for alias [a]"),
        Mood::Refuses(
            "illegal_argument_exception",
            "Limit of total fields [1000] has been exceeded",
        ),
    ];
    let endure = |mood| {
        let (folder, search) = (tempfile::tempdir().unwrap(), Search::start(mood));
        // The spool is too small for two of these requests.
        let flags = ["--elasticsearch", &search.url, "--spool-limit", "10k"];
        let collector = Collector::local(&folder, &flags);
        for sent in [50, 100] {
            collector.send(sent - 50..sent);
            wait_until("the spool has drained", || collector.metric("spool_bytes") == 0);
            search.wait_for_a_request();
        }
        assert_eq!((query(&folder, COUNTS), search.documents()), ("100,100".into(), 0), "{mood:?}");
        drop(collector);

        search.heal();
        Collector::local(&folder, &flags).stop();
        assert_eq!((search.documents(), query(&folder, REJECTS)), (100, "0".into()), "{mood:?}");
        assert_eq!(folder.path().join("spool/index-v1").read_dir().unwrap().count(), 0);
    };
    thread::scope(|scope| moods.map(|mood| scope.spawn(move || endure(mood))).map(drop));
}

#[test]
fn a_strict_server_gets_every_event() {
    for mood in [Mood::WriteOnly, Mood::TakesBytes(3_000)] {
        let (folder, search) = (tempfile::tempdir().unwrap(), Search::start(mood));
        let collector = Collector::local(
            &folder,
            &["--elasticsearch", &search.url, "--elasticsearch-key", "k"],
        );
        collector.send(0..100);
        collector.stop();
        assert_eq!((search.documents(), query(&folder, REJECTS)), (100, "0".into()), "{mood:?}");
    }
}

#[test]
fn what_the_index_refuses_is_kept_beside_the_other_rejects() {
    let search = Search::start(Mood::Refuses("document_parsing_exception", "bad"));
    let folder = tempfile::tempdir().unwrap();
    let collector = Collector::local(&folder, &["--elasticsearch", &search.url]);
    assert_eq!(collector.ask("POST /v1/web/view", &views(0..2).replace(']', ",{}]")).0, 200);
    collector.stop();
    assert_eq!(query(&folder, COUNTS), "2,2");
    assert_eq!(
        query(&folder, "SELECT reason, count(*) FROM 'events_rejects/' GROUP BY 1 ORDER BY 1"),
        "Elasticsearch: bad,2; uuid is required,1"
    );
}

#[test]
fn a_backlog_past_its_limit_costs_only_the_index() {
    let (folder, search) = (tempfile::tempdir().unwrap(), Search::start(Mood::Down));
    let collector =
        Collector::local(&folder, &["--elasticsearch", &search.url, "--index-backlog", "20k"]);
    for ids in [0..50, 50..90] {
        collector.send(ids);
        wait_until("the spool has drained", || collector.metric("spool_bytes") == 0);
    }
    assert!(collector.metric("index_skipped_bytes_total") > 0);
    search.heal();
    wait_until("the index has caught up", || collector.metric("index_backlog_bytes") == 0);
    assert_eq!((query(&folder, COUNTS), search.documents()), ("90,90".into(), 40));
}

#[test]
fn a_silent_index_does_not_keep_it_from_stopping() {
    let (folder, search) = (tempfile::tempdir().unwrap(), Search::start(Mood::Silent));
    let collector = Collector::local(&folder, &["--elasticsearch", &search.url]);
    collector.send(0..5);
    collector.stop();
    assert_eq!(query(&folder, COUNTS), "5,5");
}

#[test]
fn version_1_of_the_backlog_opens_whole() {
    let (folder, search) = (tempfile::tempdir().unwrap(), Search::start(Mood::Well));
    // It has one segment, with a click and a reject that have landed before.
    restore("index-backlog-v1", &folder);
    Collector::local(&folder, &["--elasticsearch", &search.url]).stop();
    assert_eq!((query(&folder, COUNTS), search.documents()), ("0,0".into(), 1));
}
