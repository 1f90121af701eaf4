//! Reads a text file on several cores, and gives its rows in their order.
//!
//! A line break may be inside a quoted field or a JSON value, which only the text before it can
//! tell. So other tasks read later pieces on the bet that each starts a row. A bet is kept if the
//! piece before it did end with a row. If not, or if it met an error, the piece is read again in turn.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener};
use futures::{StreamExt, future, stream};
use object_store::ObjectStore;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::cell::{Columns, Stage};
use super::input::BLOCK_BYTES;
use super::pieces::{Pace, Piece, Pieces};
use super::reader::TextReader;
use super::{Input, TextOptions, splitter};
use crate::lake::download::{SmallFiles, StoredFile, allowance};
use crate::lake::file::shown;
use crate::lake::lanes::Footprint;
use crate::lake::source::Wanted;

const PIECE_BYTES: usize = 2 * BLOCK_BYTES;
/// The memory of a piece that is read ahead, with its batches.
const PLACE_BYTES: usize = 4 * PIECE_BYTES;
const LOCAL: Pace = Pace { request_bytes: 1 << 20, at_once: 3 };
const DISTANT: Pace = Pace { request_bytes: 2 << 20, at_once: 4 };

/// Says what reading a distant `file` takes: its requests, and a piece, which may have been inflated.
pub fn with_footprint(file: PartitionedFile) -> PartitionedFile {
    let size = file.object_meta.size;
    let requested = size.min(DISTANT.request_bytes * DISTANT.at_once as u64);
    let bytes = requested + size.saturating_mul(16).min(PLACE_BYTES as u64);
    file.with_extension(Footprint { bytes, parts: 1 })
}

/// What the readers of one scan share.
#[derive(Clone, Debug)]
pub struct Shared {
    small_files: Arc<SmallFiles>,
    /// One for each piece that may be read ahead.
    places: Option<Arc<Semaphore>>,
}

impl Shared {
    pub fn new(small_files: Arc<SmallFiles>, session: &dyn Session) -> Self {
        let (cores, pool) =
            (session.config().target_partitions(), &session.runtime_env().memory_pool);
        let places = (3 * cores).min(allowance(pool.as_ref()) / PLACE_BYTES);
        let is_worthwhile = cores > 1 && places > 0;
        Self { small_files, places: is_worthwhile.then(|| Arc::new(Semaphore::new(places))) }
    }
}

#[derive(Clone)]
pub struct TextOpener {
    store: Arc<dyn ObjectStore>,
    is_local: bool,
    options: Arc<TextOptions>,
    columns: Columns,
    output: SchemaRef,
    shared: Option<Shared>,
}

impl TextOpener {
    pub fn new(wanted: Wanted, options: Arc<TextOptions>, shared: Option<Shared>) -> Self {
        let Wanted { store, is_local, table, columns, output, .. } = wanted;
        let mut columns = Columns::new(table.file_schema().fields(), &columns, options.inferred);
        columns.partitions = table.table_partition_cols().clone();
        Self { store, is_local, options, columns, output, shared }
    }
}

impl FileOpener for TextOpener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let Self { store, is_local, options, columns, output, shared } = self.clone();
        Ok(Box::pin(async move {
            let ((start, end), object) = (file.range(), file.object_meta);
            let name = shown(&object.location, is_local);
            let file = match &shared {
                Some(shared) if start == 0 => shared.small_files.take(store, object),
                _ => StoredFile { store, object, body: None },
            };
            let pace = if is_local { LOCAL } else { DISTANT };
            let pieces = Pieces::open(&file, &name, start..end, &options, pace).await?;
            let (input, splitter) = (Input::new(&name, pieces.start, &options), splitter(&options));
            let reading = Reading {
                reader: TextReader { input, splitter, columns, options, output },
                ready: VecDeque::new(),
                pieces: Some(pieces),
                ahead: None,
                places: shared.and_then(|shared| shared.places),
            };
            let next = async |mut reading: Reading| {
                Ok(reading.next().await?.map(|batch| (batch, reading)))
            };
            Ok(stream::try_unfold(reading, next).boxed())
        }))
    }
}

/// The rows of a piece, if it starts a row at this `stage`, and the reader that went through them.
struct Bet {
    stage: Stage,
    batches: VecDeque<RecordBatch>,
    reader: TextReader,
}

struct Offer {
    piece: Piece,
    bet: Option<SpawnedTask<Option<Bet>>>,
    _place: Option<OwnedSemaphorePermit>,
}

struct Reading {
    reader: TextReader,
    ready: VecDeque<RecordBatch>,
    /// Until a task takes them, and sends them `ahead`.
    pieces: Option<Pieces>,
    ahead: Option<(mpsc::UnboundedReceiver<Result<Offer>>, SpawnedTask<()>)>,
    places: Option<Arc<Semaphore>>,
}

impl Reading {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.ready.pop_front() {
                return Ok(Some(batch));
            }
            let batch = self.reader.next_batch()?;
            if batch.is_some() || self.reader.input.at_end() {
                return Ok(batch);
            }
            let Offer { piece, bet, .. } = self.next_offer().await?;
            let won = match bet.filter(|_| self.reader.input.is_between_rows()) {
                Some(task) => task.join_unwind().await.unwrap_or_default(),
                None => None,
            };
            match won.filter(|won| won.stage == self.reader.splitter.stage()) {
                Some(Bet { batches, mut reader, .. }) => {
                    reader.input.follow(&self.reader.input);
                    (self.reader, self.ready) = (reader, batches);
                }
                None => self.reader.input.push(piece),
            }
        }
    }

    async fn next_offer(&mut self) -> Result<Offer> {
        // Bets need the file's layout.
        if self.reader.splitter.stage() != Stage::Top
            && let Some(places) = self.places.take()
            && let Some(pieces) = self.pieces.take()
        {
            let (sender, offers) = mpsc::unbounded_channel();
            let model = self.reader.input.can_fork().then(|| self.reader.fork());
            self.ahead = Some((offers, SpawnedTask::spawn(offer(pieces, model, places, sender))));
        }
        let offer = match (&mut self.pieces, &mut self.ahead) {
            (Some(pieces), _) => {
                Some(Ok(Offer { piece: pieces.next(PIECE_BYTES).await?, bet: None, _place: None }))
            }
            (_, Some((offers, _))) => offers.recv().await,
            _ => None,
        };
        offer.ok_or_else(|| internal_datafusion_err!("a file's reader has stopped"))?
    }
}

/// Fetches and inflates the `pieces`, and has readers like the `model` bet on them.
async fn offer(
    mut pieces: Pieces,
    model: Option<TextReader>,
    places: Arc<Semaphore>,
    offers: mpsc::UnboundedSender<Result<Offer>>,
) {
    // With a place of its own, a file never waits for one whose rows nobody takes.
    let own = Arc::new(Semaphore::new(1));
    loop {
        let (own, shared) =
            (pin!(own.clone().acquire_owned()), pin!(places.clone().acquire_owned()));
        let place = future::select(own, shared).await.factor_first().0.ok();
        let offer = pieces.next(PIECE_BYTES).await.map(|piece| {
            let reader = model.as_ref().filter(|_| piece.starts_line).map(TextReader::fork);
            let bet = reader.map(|reader| SpawnedTask::spawn(bet(reader, piece.clone())));
            Offer { piece, bet, _place: place }
        });
        let goes_on = offer.as_ref().is_ok_and(|offer| !offer.piece.is_last);
        if offers.send(offer).is_err() || !goes_on {
            return;
        }
    }
}

async fn bet(mut reader: TextReader, piece: Piece) -> Option<Bet> {
    let (stage, mut batches, mut bytes) = (reader.splitter.stage(), VecDeque::new(), 0);
    reader.input.push(piece);
    // Rows that leave columns out can be far larger than their text. The rest is read in turn.
    while bytes < PLACE_BYTES / 2
        && let Some(batch) = reader.next_batch().ok()?
    {
        bytes += batch.get_array_memory_size();
        batches.push_back(batch);
    }
    Some(Bet { stage, batches, reader })
}
