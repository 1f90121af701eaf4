//! Inflates gzip with zlib-rs. Through flate2, any other crate in a program could swap in a slower zlib.

use bytes::{Buf, Bytes};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use futures::stream;
use futures::{StreamExt, TryStreamExt};
use zlib_rs::{Inflate, InflateFlush, Status};

use super::download::Chunks;

/// A gzip header, and a window of 2^15 bytes.
const GZIP_WINDOW: u8 = 16 + 15;
/// After each call the library copies its window, so calls should be much larger than that.
const LARGEST_CHUNK: usize = 256 << 10;

struct Inflater {
    chunks: Chunks,
    chunk: Bytes,
    /// `None` between two streams.
    stream: Option<Inflate>,
}

/// All streams of a file, one after another.
pub fn inflate(chunks: Chunks) -> Chunks {
    let inflater = Inflater { chunks: chunks.fuse().boxed(), chunk: Bytes::new(), stream: None };
    let next =
        async |mut inflater: Inflater| Ok(inflater.next().await?.map(|text| (text, inflater)));
    stream::try_unfold(inflater, next).fuse().boxed()
}

impl Inflater {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let (mut text, mut length) = (Vec::new(), 0);
        // Streams may be as short as a line, so several share a chunk.
        while length < LARGEST_CHUNK {
            if self.chunk.is_empty() {
                match self.chunks.try_next().await? {
                    Some(chunk) if chunk.is_empty() => continue,
                    Some(chunk) => self.chunk = chunk,
                    None if length > 0 || self.stream.is_none() => break,
                    // The library may still hold text.
                    None => {}
                }
            }
            if length == text.len() {
                text.resize(LARGEST_CHUNK.min(2 * length + 16 * self.chunk.len().max(1 << 10)), 0);
            }
            let stream = self.stream.get_or_insert_with(|| Inflate::new(true, GZIP_WINDOW));
            let (read, written) = (stream.total_in(), stream.total_out());
            let status = stream.decompress(&self.chunk, &mut text[length..], InflateFlush::NoFlush);
            let status = status.map_err(|error| {
                let why = stream.error_message().unwrap_or(error.as_str());
                exec_datafusion_err!("the gzip stream is damaged: {why}")
            })?;
            self.chunk.advance((stream.total_in() - read) as usize);
            length += (stream.total_out() - written) as usize;
            if status == Status::StreamEnd {
                self.stream = None;
            } else if status == Status::BufError && self.chunk.is_empty() && length == 0 {
                return exec_err!("unexpected end of file");
            }
        }
        text.truncate(length);
        Ok((length > 0).then(|| text.into()))
    }
}
