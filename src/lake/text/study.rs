//! Infers a table's columns from a sample of its text.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, future, stream};
use memchr::{memchr, memrchr};
use object_store::{ObjectMeta, ObjectStore};

use super::cell::{Block, Columns, Splitter, Stage};
use super::input::BLOCK_BYTES;
use super::pieces::{Pace, Piece, Pieces, unreadable};
use super::{Guess, Input, TextOptions, splitter};
use crate::lake::compression;
use crate::lake::download::{SmallFiles, StoredFile, in_background};
use crate::lake::file::{shown, spread};

/// A table with no more text than this is read whole.
const LARGE_SAMPLE: usize = 32 << 20;
const SMALL_SAMPLE: usize = 4 << 20;
const MOST_FILES: usize = 64;
const MOST_WINDOWS: usize = 32;
/// What the sample takes from each of several places further down a file.
const WINDOW_BYTES: usize = 64 << 10;
/// About how much logs shrink when they are compressed.
const COMPRESSION_RATIO: u64 = 8;

pub struct Study<'a> {
    pub options: &'a Arc<TextOptions>,
    pub store: &'a Arc<dyn ObjectStore>,
    pub small_files: &'a Arc<SmallFiles>,
}

pub struct Findings {
    pub columns: Columns,
    pub guesses: Vec<Guess>,
}

/// A file whose first piece has been read.
struct OpenText {
    file: StoredFile,
    name: String,
    pieces: Pieces,
    first: Piece,
}

impl Study<'_> {
    pub async fn run(&self, objects: &[ObjectMeta]) -> Result<Findings> {
        let text_bytes = |object: &ObjectMeta| {
            let compression = self.options.compression;
            match compression.unwrap_or(compression::of_name(&object.location)).is_compressed() {
                true => object.size.saturating_mul(COMPRESSION_RATIO),
                false => object.size,
            }
        };
        let sample = Vec::from_iter(spread(objects, MOST_FILES).cloned());
        if objects.iter().map(text_bytes).fold(0, u64::saturating_add) > LARGE_SAMPLE as u64 {
            let findings = self.read(&sample, SMALL_SAMPLE).await?;
            // A column that is seldom filled needs a longer look.
            if !findings.guesses.is_empty() && !findings.guesses.iter().any(Guess::is_blank) {
                return Ok(findings);
            }
        }
        self.read(&sample, LARGE_SAMPLE).await
    }

    async fn read(&self, objects: &[ObjectMeta], mut budget: usize) -> Result<Findings> {
        let mut findings = Findings { columns: Columns::discovering(), guesses: Vec::new() };
        let piece_bytes = BLOCK_BYTES.min(budget / objects.len().max(1));
        let begin = Vec::from_iter(objects.iter().map(|object| self.begin(object, piece_bytes)));
        let mut files =
            stream::iter(begin).map(in_background).buffered(self.small_files.at_once).boxed();
        let mut left = objects.len();
        while let Some(file) = files.try_next().await? {
            let read = self.read_file(file, budget / left, piece_bytes, &mut findings).await?;
            (budget, left) = (budget.saturating_sub(read), left - 1);
        }
        Ok(findings)
    }

    fn begin(
        &self,
        object: &ObjectMeta,
        piece_bytes: usize,
    ) -> impl Future<Output = Result<OpenText>> + use<> {
        let (small_files, options) = (self.small_files.clone(), self.options.clone());
        let (name, store, object) = (
            shown(&object.location, self.small_files.is_local),
            self.store.clone(),
            object.clone(),
        );
        let pace = Pace { request_bytes: 2 * piece_bytes as u64, at_once: 1 };
        async move {
            let file = small_files.open(store, object).await.map_err(|e| unreadable(&name, e))?;
            let mut pieces =
                Pieces::open(&file, &name, 0..file.object.size, &options, pace).await?;
            Ok(OpenText { first: pieces.next(piece_bytes).await?, file, name, pieces })
        }
    }

    /// Reads about a `share` of bytes, and says how many.
    async fn read_file(
        &self,
        OpenText { file, name, mut pieces, first }: OpenText,
        share: usize,
        piece_bytes: usize,
        findings: &mut Findings,
    ) -> Result<usize> {
        let (mut input, mut splitter) =
            (Input::new(&name, 0, self.options), splitter(self.options));
        let (mut read, mut windows) = (0, 0);
        input.push(first);
        loop {
            while input.fill()? {
                let block = splitter.split(input.text(), input.at_end(), &mut findings.columns);
                let block = block.map_err(|fault| input.error(fault.at, &fault.problem))?;
                self.observe(&block, &mut findings.guesses);
                read += block.consumed;
                input.consume(block.consumed, block.is_full);
            }
            let can_skip =
                !pieces.is_compressed && input.can_fork() && splitter.stage() == Stage::Rows;
            if can_skip && file.object.size > LARGE_SAMPLE.min(2 * share) as u64 {
                windows = (share / 2 / WINDOW_BYTES).min(MOST_WINDOWS);
            }
            if input.at_end() || (read > 0 && read + windows * WINDOW_BYTES >= share) {
                break;
            }
            input.push(pieces.next(piece_bytes).await?);
        }
        let ends = (1..=windows as u64).map(|window| file.object.size * window / windows as u64);
        let windows =
            ends.map(|end| file.clone().read(end.saturating_sub(WINDOW_BYTES as u64)..end));
        let windows = future::try_join_all(windows).await.map_err(|e| unreadable(&name, e))?;
        for (window, number) in windows.iter().zip(1..) {
            self.read_window(window, number == windows.len(), splitter.fork(), findings);
        }
        Ok(read + windows.len() * WINDOW_BYTES)
    }

    /// A window may start inside a value. Then it does not split, and tells nothing.
    fn read_window(
        &self,
        window: &Bytes,
        is_last: bool,
        mut splitter: Box<dyn Splitter>,
        findings: &mut Findings,
    ) -> Option<()> {
        let lines = &window[memchr(b'\n', window)? + 1..=memrchr(b'\n', window)?];
        let mut columns = findings.columns.clone();
        let block = splitter.split(str::from_utf8(lines).ok()?, is_last, &mut columns).ok()?;
        if lines[block.consumed..].trim_ascii().is_empty() {
            self.observe(&block, &mut findings.guesses);
            findings.columns = columns;
        }
        Some(())
    }

    fn observe(&self, block: &Block, guesses: &mut Vec<Guess>) {
        guesses.resize_with(block.columns.len().max(guesses.len()), Guess::default);
        for (guess, cells) in guesses.iter_mut().zip(&block.columns) {
            guess.observe(cells, &self.options.spelling(block));
        }
    }
}
