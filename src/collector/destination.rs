//! Where a flush lands: the table, perhaps Elasticsearch, and the rejects.

use std::time::Duration;

use datafusion::common::{Result, plan_err};
use tokio::sync::OnceCell;

use super::DestinationOptions;
use super::elasticsearch::Index;
use super::entry::{Entry, Reject, TrackedEvent};
use super::folder::Folder;
use crate::lake::span::FlushSpan;

/// A flush ends after this time or with this many bytes of entries.
pub const FLUSH_AFTER: Duration = Duration::from_secs(2);
pub const FLUSH_BYTES: usize = 8 << 20;

/// The entries that land together.
pub struct Flush {
    span: FlushSpan,
    /// It was found in the spool at the start.
    pub is_recovered: bool,
    pub events: Vec<TrackedEvent>,
    rejects: Vec<Reject>,
}

impl Flush {
    pub fn new(span: FlushSpan, entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut flush = Self { span, is_recovered: false, events: Vec::new(), rejects: Vec::new() };
        entries.into_iter().for_each(|entry| match entry {
            Entry::Event(event) => flush.events.push(event),
            Entry::Reject(reject) => flush.rejects.push(reject),
        });
        flush
    }
}

/// The first flush of a new writer. No two runs share one, so machines cloned from one image do not clash.
pub fn first_span() -> FlushSpan {
    FlushSpan { writer: uuid::Uuid::now_v7().as_u128(), first: 0, last: 0 }
}

pub struct Destination {
    table: Folder,
    rejects: Folder,
    index: Option<Index>,
    prepared: OnceCell<()>,
}

impl Destination {
    pub fn open(options: &DestinationOptions) -> Result<Self> {
        let table = Folder::open(&options.table)?;
        let rejects = match &options.rejects {
            Some(rejects) => Folder::open(rejects)?,
            None if table.location.url.prefix().is_root() => {
                return plan_err!("a table that is a whole bucket needs --rejects");
            }
            None => Folder::open(&format!(
                "{}_rejects",
                table.location.url.as_str().trim_end_matches('/')
            ))?,
        };
        if table.contains(&rejects) || rejects.contains(&table) {
            return plan_err!("the rejects must lie outside the table, and the table outside them");
        }
        let index = options.index.as_ref().map(Index::new);
        Ok(Self { table, rejects, index: index.transpose()?, prepared: OnceCell::new() })
    }

    pub fn contains(&self, folder: &Folder) -> bool {
        self.table.contains(folder) || self.rejects.contains(folder)
    }

    async fn prepare(&self) -> Result<()> {
        let declare = || async {
            self.table.declare::<TrackedEvent>().await?;
            self.rejects.declare::<Reject>().await
        };
        self.prepared.get_or_try_init(declare).await.copied()
    }

    /// A store that is down must not keep events out of the buffer.
    pub async fn prepare_soon(&self) {
        match tokio::time::timeout(FLUSH_AFTER, self.prepare()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => log::warn!("{}", error.message()),
            Err(_) => log::warn!("{} does not answer yet", self.table.location.name),
        }
    }

    pub fn has_index(&self) -> bool {
        self.index.is_some()
    }

    /// Writes to the table and its rejects. May be repeated for a flush, and leaves its rows once.
    pub async fn land(&self, Flush { span, is_recovered, events, rejects }: &Flush) -> Result<()> {
        self.prepare().await?;
        self.table.write(*span, events, *is_recovered).await?;
        self.rejects.write(*span, rejects, *is_recovered).await
    }

    /// Writes to the index, and keeps what that refuses as rejects. It too may be repeated.
    pub async fn index(&self, Flush { span, is_recovered, events, .. }: &Flush) -> Result<()> {
        let Some(index) = &self.index else { return Ok(()) };
        let refused = index.write(*span, events).await?;
        // The flush's own rejects have taken its name, and a writer's files must appear in order. So
        // these count as another writer's.
        self.rejects
            .write(FlushSpan { writer: !span.writer, ..*span }, &refused, *is_recovered)
            .await
    }
}
