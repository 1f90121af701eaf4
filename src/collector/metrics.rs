//! Counters for Prometheus.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub struct Metrics {
    pub accepted: AtomicUsize,
    pub duplicate: AtomicUsize,
    pub rejected: AtomicUsize,
    pub refused_requests: AtomicUsize,
    pub landed: AtomicUsize,
    pub landing_failures: AtomicUsize,
    pub spool_bytes: AtomicUsize,
    pub indexed: AtomicUsize,
    pub index_errors: AtomicUsize,
    pub index_backlog_bytes: AtomicUsize,
    pub index_skipped_bytes: AtomicUsize,
}

impl Metrics {
    pub fn render(&self) -> String {
        let all = [
            ("accepted_events_total", "Events acknowledged", &self.accepted),
            ("duplicate_events_total", "Events dropped as retries", &self.duplicate),
            ("rejected_events_total", "Events kept as rejects", &self.rejected),
            ("refused_requests_total", "Requests refused whole", &self.refused_requests),
            ("landed_events_total", "Events written to the table", &self.landed),
            ("landing_failures_total", "Failed attempts to land events", &self.landing_failures),
            ("spool_bytes", "Bytes that wait to land", &self.spool_bytes),
            ("indexed_events_total", "Events that the index took or refused", &self.indexed),
            ("index_errors_total", "Failed attempts to index events", &self.index_errors),
            ("index_backlog_bytes", "Bytes that wait for the index", &self.index_backlog_bytes),
            (
                "index_skipped_bytes_total",
                "Bytes dropped from that backlog",
                &self.index_skipped_bytes,
            ),
        ];
        let lines = all.map(|(name, help, value)| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let (name, value) = (format!("behavior_{name}"), value.load(Relaxed));
            format!("# HELP {name} {help}.\n# TYPE {name} {kind}\n{name} {value}\n")
        });
        lines.concat()
    }
}
