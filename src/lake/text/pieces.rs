//! The bytes of a file's text, or of the lines that start within a range, in pieces that end with a line.

use std::ops::Range;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use encoding_rs::{Encoding, UTF_8};
use futures::{StreamExt, TryStreamExt, stream};
use memchr::{memchr, memrchr};

use super::TextOptions;
use crate::lake::compression::{self, decompress};
use crate::lake::download::{Chunks, StoredFile};
use crate::lake::foreign;
use crate::lake::kind::FormatKind;

/// Enough to see how a file starts, or where a line ends.
const GLANCE_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, Default)]
pub struct Piece {
    pub chunks: Vec<Bytes>,
    /// False after a line that is longer than a piece.
    pub starts_line: bool,
    pub is_last: bool,
}

/// How a file is requested.
#[derive(Clone, Copy)]
pub struct Pace {
    pub request_bytes: u64,
    pub at_once: usize,
}

pub struct Pieces {
    name: String,
    chunks: Chunks,
    /// What was read beyond the last piece.
    rest: Bytes,
    at_line_start: bool,
    /// The first byte, within the file.
    pub start: u64,
    pub is_compressed: bool,
}

impl Pieces {
    pub async fn open(
        file: &StoredFile,
        name: &str,
        mut range: Range<u64>,
        options: &TextOptions,
        pace: Pace,
    ) -> Result<Self> {
        let (path, size) = (&file.object.location, file.object.size);
        if range != (0..size) && !has_free_lines(file, options).await? {
            // The reader of the first range takes the whole file.
            range = if range.start == 0 { 0..size } else { size..size };
        }
        let start = next_line(file, range.start, range.end).await?;
        let end = if start < range.end { next_line(file, range.end, size).await? } else { start };
        let mut chunks = file.chunks(start..end, pace.request_bytes, pace.at_once);
        let mut is_compressed = false;
        if start == 0
            && let Some(head) = chunks.try_next().await.map_err(|e| unreadable(name, e))?
        {
            let compression = options.compression.unwrap_or(compression::of_file(path, &head));
            if let Some(objection) = foreign::objection(path, &head) {
                return exec_err!("{name} {objection}");
            }
            is_compressed = compression.is_compressed();
            chunks = decompress(compression, stream::iter([Ok(head)]).chain(chunks).boxed());
        }
        let (name, rest) = (name.into(), Bytes::new());
        Ok(Self { name, chunks, rest, at_line_start: true, start, is_compressed })
    }

    /// The next piece, of about `size` bytes.
    pub async fn next(&mut self, size: usize) -> Result<Piece> {
        let (mut piece, mut room) =
            (Piece { starts_line: self.at_line_start, ..Piece::default() }, size);
        loop {
            if self.rest.is_empty() {
                match self.chunks.try_next().await.map_err(|e| unreadable(&self.name, e))? {
                    Some(chunk) => self.rest = chunk,
                    None => return Ok(Piece { is_last: true, ..piece }),
                }
            }
            // A piece that is short of a line's end may grow to twice its size.
            let (within, beyond) = self.rest.split_at(room.min(self.rest.len()));
            let end = memchr(b'\n', &beyond[..size.min(beyond.len())])
                .map(|length| within.len() + length)
                .or_else(|| memrchr(b'\n', within).filter(|_| !beyond.is_empty()));
            if end.is_none() && beyond.len() < size && room > 0 {
                room -= within.len();
                piece.chunks.push(std::mem::take(&mut self.rest));
                continue;
            }
            self.at_line_start = end.is_some();
            let length = end.map_or(self.rest.len().min(size), |end| end + 1);
            piece.chunks.push(self.rest.split_to(length));
            return Ok(piece);
        }
    }
}

pub fn unreadable(name: &str, error: DataFusionError) -> DataFusionError {
    exec_datafusion_err!("cannot read {name}: {}", error.message())
}

/// Whether each line can be read without the ones before it. In CSV it may be inside quotes.
async fn has_free_lines(file: &StoredFile, options: &TextOptions) -> Result<bool> {
    let path = &file.object.location;
    if options.kind == FormatKind::Csv
        || options.encoding != UTF_8
        || options.skip_rows > 1
        || options.compression.unwrap_or(compression::of_name(path)).is_compressed()
    {
        return Ok(false);
    }
    let head = file.clone().read(0..file.object.size.min(GLANCE_BYTES)).await?;
    let compression = options.compression.unwrap_or(compression::of_file(path, &head));
    if compression.is_compressed() || foreign::objection(path, &head).is_some() {
        return Ok(false);
    }
    let (encoding, bom) = Encoding::for_bom(&head).unwrap_or((UTF_8, 0));
    let line = head[bom..].split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
    let is_object = line.starts_with(b"{") && line.ends_with(b"}");
    Ok(encoding == UTF_8 && (options.kind == FormatKind::Hive || is_object))
}

/// The first start of a line at or after `from`; `limit` if there is none before that.
async fn next_line(file: &StoredFile, from: u64, limit: u64) -> Result<u64> {
    if from == 0 || from >= limit {
        return Ok(from);
    }
    let (mut chunks, mut offset) = (file.chunks(from - 1..limit, GLANCE_BYTES, 1), from);
    while let Some(chunk) = chunks.try_next().await? {
        match memchr(b'\n', &chunk) {
            Some(length) => return Ok(offset + length as u64),
            None => offset += chunk.len() as u64,
        }
    }
    Ok(limit)
}
