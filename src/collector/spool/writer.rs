//! The one thread that writes the spool. All requests that are waiting share a sync.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::segment::{self, Ended};
use crate::collector::destination::{FLUSH_AFTER, FLUSH_BYTES, first_span};
use crate::collector::folder::sync_folder;
use crate::collector::ids::RecentIds;
use crate::collector::metrics::Metrics;
use crate::lake::span::Span;

pub struct Append {
    /// The key and the JSON of each entry.
    pub lines: Vec<(Option<u128>, Vec<u8>)>,
    pub reply: oneshot::Sender<Result<Vec<bool>, String>>,
}

struct Segment {
    file: File,
    span: Span,
    bytes: usize,
    deadline: Instant,
}

pub struct Writer {
    folder: PathBuf,
    ids: RecentIds,
    next: Span,
    open: Option<Segment>,
    ended: UnboundedSender<Ended>,
    metrics: Arc<Metrics>,
}

impl Writer {
    pub fn new(
        folder: PathBuf,
        ids: RecentIds,
        ended: UnboundedSender<Ended>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self { folder, ids, next: first_span(), open: None, ended, metrics }
    }

    pub fn run(mut self, queue: &Receiver<Append>) {
        loop {
            let patience =
                self.open.as_ref().map_or(FLUSH_AFTER, |open| open.deadline - Instant::now());
            match queue.recv_timeout(patience) {
                Ok(first) => self.commit([first].into_iter().chain(queue.try_iter()).collect()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.end_segment(),
            }
            let is_due =
                |open: &Segment| open.bytes >= FLUSH_BYTES || open.deadline <= Instant::now();
            if self.open.as_ref().is_some_and(is_due) {
                self.end_segment();
            }
        }
    }

    fn commit(&mut self, group: Vec<Append>) {
        let (mut bytes, mut keys, mut replies) = (Vec::new(), Vec::new(), Vec::new());
        for Append { lines, reply } in group {
            let take = |(key, json): (Option<u128>, Vec<u8>)| {
                let is_new = key.is_none_or(|key| self.ids.insert(key));
                if is_new {
                    keys.extend(key);
                    segment::append_line(&mut bytes, &json);
                }
                is_new
            };
            replies.push((reply, lines.into_iter().map(take).collect()));
        }
        let written = if bytes.is_empty() { Ok(()) } else { self.write(&bytes) };
        let written = written.map_err(|error| format!("the spool cannot take events: {error}"));
        if written.is_err() {
            keys.iter().for_each(|key| self.ids.remove(key));
        }
        for (reply, were_new) in replies {
            let _ = reply.send(written.clone().map(|()| were_new));
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let open = match &mut self.open {
            Some(open) => open,
            None => {
                let span = self.next;
                let file = File::options()
                    .create(true)
                    .append(true)
                    .open(segment::path(&self.folder, span))?;
                sync_folder(&self.folder)?;
                self.next = span.next();
                self.open.insert(Segment {
                    file,
                    span,
                    bytes: 0,
                    deadline: Instant::now() + FLUSH_AFTER,
                })
            }
        };
        segment::append(&mut open.file, bytes)?;
        open.bytes += bytes.len();
        self.metrics.spool_bytes.fetch_add(bytes.len(), Relaxed);
        Ok(())
    }

    fn end_segment(&mut self) {
        if let Some(open) = self.open.take() {
            let _ =
                self.ended.send(Ended { span: open.span, bytes: open.bytes, is_recovered: false });
        }
    }
}
