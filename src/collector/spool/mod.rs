//! A local log that holds events from their acknowledgement until they have landed.
//!
//! A segment always lands under the same names, and is deleted afterwards. So after a crash it lands
//! again in the same place, and each event is there once.

mod journal;
mod segment;
mod writer;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use datafusion::common::{Result, exec_datafusion_err};
use futures::future::Shared;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;

use super::destination::{Destination, Flush, persist};
use super::entry::Entry;
use super::folder::create_folder;
use super::metrics::Metrics;
use crate::lake::span::Span;
use writer::{Append, Writer};

/// To drop it ends the last segment.
pub struct Spool {
    appends: mpsc::Sender<Append>,
    limit: usize,
    metrics: Arc<Metrics>,
}

/// Takes segments from the spool to the destination, in order.
pub struct Lander {
    folder: PathBuf,
    segments: UnboundedReceiver<Span>,
    metrics: Arc<Metrics>,
    _lock: File,
}

impl Spool {
    pub fn open(folder: &Path, limit: usize, metrics: Arc<Metrics>) -> Result<(Self, Lander)> {
        Self::recover(folder, limit, metrics)
            .map_err(|error| exec_datafusion_err!("the spool {}: {error}", folder.display()))
    }

    fn recover(folder: &Path, limit: usize, metrics: Arc<Metrics>) -> io::Result<(Self, Lander)> {
        create_folder(folder)?;
        let lock = File::create(folder.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another collector is using it"),
            TryLockError::Error(error) => error,
        })?;
        let (mut ids, (ended, segments)) = (journal::load(folder)?, unbounded_channel());
        for span in segment::list(folder)? {
            let path = segment::path(folder, span);
            // A retry of its last, unsynced lines is about to be acknowledged.
            File::open(&path)?.sync_all()?;
            let (entries, bytes) = segment::read(&path)?;
            entries.iter().filter_map(Entry::key).for_each(|key| _ = ids.insert(key));
            metrics.spool_bytes.fetch_add(bytes, Relaxed);
            let _ = ended.send(span);
        }
        let (appends, queue) = mpsc::channel();
        let writer = Writer::new(folder.into(), ids, ended, metrics.clone());
        std::thread::Builder::new().name("spool".into()).spawn(move || writer.run(&queue))?;
        Ok((
            Self { appends, limit, metrics: metrics.clone() },
            Lander { folder: folder.into(), segments, metrics, _lock: lock },
        ))
    }

    pub fn is_full(&self) -> bool {
        self.metrics.spool_bytes.load(Relaxed) >= self.limit
    }

    /// Returns once the entries are on disk. Says of each whether it was new.
    pub async fn append(&self, lines: Vec<(Option<u128>, Vec<u8>)>) -> Result<Vec<bool>, String> {
        if self.is_full() {
            return Err("the spool is full".into());
        }
        let (reply, outcome) = oneshot::channel();
        let _ = self.appends.send(Append { lines, reply });
        outcome.await.map_err(|_| "the spool is closed")?
    }
}

impl Lander {
    /// Ends when the spool is dropped and empty, or at the first failure after `stop`.
    pub async fn run(
        mut self,
        destination: Destination,
        stop: Shared<impl Future<Output = ()>>,
    ) -> Result<()> {
        let destination = Arc::new(destination);
        while let Some(span) = self.segments.recv().await {
            let attempt = || async {
                let (folder, metrics) = (self.folder.clone(), self.metrics.clone());
                let (destination, runtime) =
                    (destination.clone(), tokio::runtime::Handle::current());
                // Off the threads that serve requests, since it parses and compresses.
                let landing = move || runtime.block_on(land(&folder, span, &destination, &metrics));
                let landed = tokio::task::spawn_blocking(landing).await;
                landed.map_err(|error| exec_datafusion_err!("{error}")).flatten().inspect_err(
                    |_| {
                        self.metrics.landing_failures.fetch_add(1, Relaxed);
                    },
                )
            };
            persist(&stop, attempt).await.map_err(|error| {
                let (folder, error) = (self.folder.display(), error.message());
                exec_datafusion_err!("events remain in {folder} for the next start: {error}")
            })?;
        }
        Ok(())
    }
}

async fn land(
    folder: &Path,
    span: Span,
    destination: &Destination,
    metrics: &Metrics,
) -> Result<()> {
    let path = segment::path(folder, span);
    let (entries, bytes) = segment::read(&path)?;
    let flush = Flush::new(span, entries);
    destination.land(&flush).await?;
    // Only deleting segments can free a full disk, so this failure must not prevent that.
    let remember = || journal::append(folder, flush.events.iter().filter_map(|event| event.key()));
    let remembered = remember();
    fs::remove_file(path)?;
    if let Err(error) = remembered.or_else(|_| remember()) {
        log::warn!("a restart will forget the ids of {} events: {error}", flush.events.len());
    }
    metrics.landed.fetch_add(flush.events.len(), Relaxed);
    let _ =
        metrics.spool_bytes.fetch_update(Relaxed, Relaxed, |held| Some(held.saturating_sub(bytes)));
    Ok(())
}
