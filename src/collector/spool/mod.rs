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
use futures::TryFutureExt;
use futures::future::Shared;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;

use super::destination::{Destination, Flush, persist};
use super::entry::{Entry, Event};
use super::folder::{blocking, create_folder};
use super::metrics::Metrics;
use segment::Ended;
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
    segments: UnboundedReceiver<Ended>,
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
            let bytes = path.metadata()?.len() as usize;
            segment::read(&path)?.iter().filter_map(Entry::key).for_each(|key| _ = ids.insert(key));
            metrics.spool_bytes.fetch_add(bytes, Relaxed);
            let _ = ended.send(Ended { span, bytes, is_recovered: true });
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
    pub async fn append(&self, entries: &[Entry]) -> Result<Vec<bool>, String> {
        if self.is_full() {
            return Err("the spool is full".into());
        }
        let lines = entries.iter().map(|entry| (entry.key(), entry.to_json())).collect();
        let (reply, outcome) = oneshot::channel();
        let _ = self.appends.send(Append { lines, reply });
        outcome.await.map_err(|_| "the spool is closed")?
    }
}

impl Lander {
    /// Ends when the spool is dropped and empty, or when it cannot land after `stop`.
    pub async fn run(
        mut self,
        destination: Destination,
        stop: Shared<impl Future<Output = ()>>,
    ) -> Result<()> {
        while let Some(segment) = self.segments.recv().await {
            let count = |_: &_| _ = self.metrics.landing_failures.fetch_add(1, Relaxed);
            persist(&stop, || self.land(segment, &destination).inspect_err(count)).await.map_err(
                |error| {
                    let (folder, error) = (self.folder.display(), error.message());
                    exec_datafusion_err!("events remain in {folder} for the next start: {error}")
                },
            )?;
            self.metrics.spool_bytes.fetch_sub(segment.bytes, Relaxed);
        }
        Ok(())
    }

    async fn land(
        &self,
        Ended { span, is_recovered, .. }: Ended,
        destination: &Destination,
    ) -> Result<()> {
        let path = segment::path(&self.folder, span);
        if !path.try_exists()? {
            log::error!("{} was deleted before its events had landed", path.display());
            return Ok(());
        }
        let mut flush =
            blocking(path.clone(), move |path| Ok(Flush::new(span, segment::read(path)?))).await?;
        flush.is_recovered = is_recovered;
        destination.land(&flush).await?;
        let (folder, events) = (self.folder.clone(), flush.events.len());
        let retire = move |path: &Path| {
            let remember = || journal::append(&folder, flush.events.iter().filter_map(Event::key));
            let remembered = remember();
            // Only this can free a full disk, so it must not wait for the journal.
            fs::remove_file(path)?;
            if let Err(error) = remembered.or_else(|_| remember()) {
                log::warn!("a restart will forget the ids of {events} events: {error}");
            }
            Ok(())
        };
        blocking(path, retire).await?;
        self.metrics.landed.fetch_add(events, Relaxed);
        Ok(())
    }
}
