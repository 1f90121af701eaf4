//! The text of a file, or of the lines that start within a range of its bytes.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use memchr::{memchr, memchr_iter, memchr2};
use object_store::{ObjectMeta, ObjectStore};

use super::TextOptions;
use crate::lake::compression::{self, Chunks, decompress};
use crate::lake::file::shown;
use crate::lake::foreign;
use crate::lake::kind::FormatKind;
use crate::lake::source::fetch;

/// Bytes in one request. No request stays open while its reader is busy elsewhere.
const REQUEST_BYTES: u64 = 4 << 20;
/// Text for one batch: small enough to stay in the cache from splitting to converting.
const BLOCK_BYTES: usize = 256 << 10;
const LONGEST_ROW: usize = 64 << 20;

/// Where the text starts in its file. Lines can be counted only from the top.
#[derive(Clone, Copy, Debug)]
enum Position {
    Line(usize),
    Byte(u64),
}

pub struct Input {
    name: String,
    chunks: Chunks,
    chunk: Bytes,
    decoder: Decoder,
    text: String,
    at_end: bool,
    /// The text holds rows that did not fit into the last block.
    has_rows: bool,
    lines_to_skip: usize,
    position: Position,
}

impl Input {
    pub async fn open(
        store: &Arc<dyn ObjectStore>,
        object: &ObjectMeta,
        range: Option<Range<u64>>,
        options: &TextOptions,
        is_local: bool,
    ) -> Result<Self> {
        let mut range = range.unwrap_or(0..object.size);
        if range != (0..object.size) && !has_free_lines(store, object, options).await? {
            // The reader of the first range takes the whole file.
            range = if range.start == 0 { 0..object.size } else { object.size..object.size };
        }
        let start = next_line(store, object, range.start, range.end).await?;
        let end = if start < range.end {
            next_line(store, object, range.end, object.size).await?
        } else {
            start
        };
        let mut chunks = requests(store, object, start..end, REQUEST_BYTES).buffered(2).boxed();
        let (name, from_top) = (shown(&object.location, is_local), start == 0);
        if from_top && let Some(head) = chunks.try_next().await.map_err(|e| unreadable(&name, e))? {
            let path = &object.location;
            let compression = options.compression.unwrap_or(compression::of_file(path, &head));
            if let Some(objection) = foreign::objection(path, &head) {
                return exec_err!("{name} {objection}");
            }
            chunks = decompress(compression, stream::iter([Ok(head)]).chain(chunks).boxed());
        }
        Ok(Self {
            name,
            chunks,
            chunk: Bytes::new(),
            decoder: if from_top {
                options.encoding.new_decoder()
            } else {
                UTF_8.new_decoder_without_bom_handling()
            },
            text: String::new(),
            at_end: false,
            has_rows: false,
            lines_to_skip: if from_top { options.skip_rows } else { 0 },
            position: if from_top { Position::Line(1) } else { Position::Byte(start) },
        })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn at_end(&self) -> bool {
        self.at_end
    }

    /// Adds to the text, unless it has rows left. False if all has been split.
    pub async fn fill(&mut self) -> Result<bool> {
        if self.has_rows || self.at_end {
            return Ok(self.has_rows);
        }
        loop {
            if self.text.len() > LONGEST_ROW {
                return Err(self.error(
                    0,
                    "a row is longer than 64 MB, or a quote or bracket is never closed",
                ));
            }
            // Doubling keeps the rereading of a long row linear.
            let wanted = BLOCK_BYTES.max(2 * self.text.len());
            while self.text.len() < wanted && !self.at_end {
                self.decode(wanted - self.text.len()).await?;
            }
            self.skip_lines();
            if self.lines_to_skip == 0 || self.at_end {
                return Ok(true);
            }
        }
    }

    async fn decode(&mut self, most: usize) -> Result<()> {
        if self.chunk.is_empty() {
            let next = self.chunks.try_next().await.map_err(|e| unreadable(&self.name, e))?;
            self.at_end = next.is_none();
            self.chunk = next.unwrap_or_default();
        }
        let bytes = &self.chunk[..most.min(self.chunk.len())];
        self.text.reserve(
            self.decoder
                .max_utf8_buffer_length_without_replacement(bytes.len())
                .unwrap_or_default(),
        );
        let (result, read) =
            self.decoder.decode_to_string_without_replacement(bytes, &mut self.text, self.at_end);
        if let DecoderResult::Malformed(..) = result {
            let encoding = self.decoder.encoding().name();
            let problem = format!(
                "this is not {encoding} text: declare the table with 'format.encoding', such as 'gbk' or 'windows-1252'"
            );
            return Err(self.error(self.text.len(), &problem));
        }
        self.chunk.advance(read);
        if self.at_end && !self.text.ends_with('\n') && !self.text.is_empty() {
            self.text.push('\n');
        }
        Ok(())
    }

    fn skip_lines(&mut self) {
        let mut end = 0;
        while self.lines_to_skip > 0
            && let Some(length) = memchr2(b'\n', b'\r', &self.text.as_bytes()[end..])
            && &self.text[end + length..] != "\r"
        {
            end += length + if self.text[end + length..].starts_with("\r\n") { 2 } else { 1 };
            self.lines_to_skip -= 1;
        }
        self.consume(end, false);
    }

    pub fn consume(&mut self, bytes: usize, has_rows: bool) {
        self.has_rows = has_rows;
        self.position = self.position_of(bytes);
        self.text.drain(..bytes);
    }

    fn position_of(&self, at: usize) -> Position {
        match self.position {
            Position::Line(line) => {
                Position::Line(line + memchr_iter(b'\n', &self.text.as_bytes()[..at]).count())
            }
            Position::Byte(byte) => Position::Byte(byte + at as u64),
        }
    }

    pub fn error(&self, at: usize, problem: &str) -> DataFusionError {
        match self.position_of(at.min(self.text.len())) {
            Position::Line(line) => exec_datafusion_err!("{}, line {line}: {problem}", self.name),
            Position::Byte(byte) => exec_datafusion_err!("{}, byte {byte}: {problem}", self.name),
        }
    }
}

fn unreadable(name: &str, error: DataFusionError) -> DataFusionError {
    exec_datafusion_err!("cannot read {name}: {}", error.message())
}

/// Whether each line can be read without the ones before it. In CSV it may be inside quotes.
async fn has_free_lines(
    store: &Arc<dyn ObjectStore>,
    object: &ObjectMeta,
    options: &TextOptions,
) -> Result<bool> {
    if options.kind == FormatKind::Csv || options.encoding != UTF_8 || options.skip_rows > 1 {
        return Ok(false);
    }
    let head = fetch(store.clone(), object.clone(), 0..object.size.min(64 << 10)).await?;
    let compression = options.compression.unwrap_or(compression::of_file(&object.location, &head));
    if compression.is_compressed() || foreign::objection(&object.location, &head).is_some() {
        return Ok(false);
    }
    let (encoding, bom) = Encoding::for_bom(&head).unwrap_or((UTF_8, 0));
    let line = head[bom..].split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
    let is_object = line.starts_with(b"{") && line.ends_with(b"}");
    Ok(encoding == UTF_8 && (options.kind == FormatKind::Hive || is_object))
}

/// The first start of a line at or after `from`; `limit` if there is none before that.
async fn next_line(
    store: &Arc<dyn ObjectStore>,
    object: &ObjectMeta,
    from: u64,
    limit: u64,
) -> Result<u64> {
    if from == 0 || from >= limit {
        return Ok(from);
    }
    let (mut chunks, mut offset) =
        (requests(store, object, from - 1..limit, 64 << 10).buffered(1), from);
    while let Some(chunk) = chunks.try_next().await? {
        match memchr(b'\n', &chunk) {
            Some(length) => return Ok(offset + length as u64),
            None => offset += chunk.len() as u64,
        }
    }
    Ok(limit)
}

fn requests(
    store: &Arc<dyn ObjectStore>,
    object: &ObjectMeta,
    range: Range<u64>,
    step: u64,
) -> BoxStream<'static, future::BoxFuture<'static, Result<Bytes>>> {
    let (store, object, end) = (store.clone(), object.clone(), range.end);
    let request = move |start| {
        Box::pin(fetch(store.clone(), object.clone(), start..end.min(start + step))) as _
    };
    stream::iter(range.step_by(step as usize)).map(request).boxed()
}
