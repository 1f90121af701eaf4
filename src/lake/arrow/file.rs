//! One file in Arrow's file or stream layout. No length in it is believed before it is checked.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::convert::fb_to_schema;
use datafusion::arrow::ipc::reader::{FileDecoder, read_footer_length};
use datafusion::arrow::ipc::{self, Block, CompressionType, Message, MetadataVersion};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use object_store::{ObjectMeta, ObjectStore};

use crate::lake::damage::contain;
use crate::lake::download::fetch;

const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: [u8; 4] = [0xff; 4];
/// The footer's length and the magic.
const TRAILER_BYTES: u64 = 10;
/// Small messages are read many at a time.
const REQUEST_BYTES: u64 = 1 << 20;
const LARGEST_BUFFER: i64 = 4 << 30;

fn damaged(why: impl std::fmt::Display) -> DataFusionError {
    exec_datafusion_err!("the file is damaged, or is not in Arrow's format ({why})")
}

/// Where the messages are that have not been read.
enum Rest {
    /// A file's footer lists them.
    Listed(VecDeque<u64>),
    /// In a stream each follows the last.
    From(u64),
}

pub struct ArrowFile {
    pub schema: SchemaRef,
    bytes: FileBytes,
    rest: Rest,
    decoder: FileDecoder,
}

impl ArrowFile {
    /// For the batches that start in the `range`. A stream belongs whole to its first range.
    pub async fn open(
        store: Arc<dyn ObjectStore>,
        object: ObjectMeta,
        range: Range<u64>,
    ) -> Result<Self> {
        let size = object.size;
        let mut bytes = FileBytes { store, object, start: 0, held: Bytes::new() };
        let (schema, rest) = if bytes.read(0, 8).await?.starts_with(MAGIC) {
            let end = size.saturating_sub(TRAILER_BYTES);
            let trailer = bytes.read(end, TRAILER_BYTES).await?;
            let length = read_footer_length(trailer[..].try_into().map_err(damaged)?);
            let length = length.map_err(damaged)? as u64;
            let footer = bytes.read(end.saturating_sub(length), length).await?;
            let footer = ipc::root_as_footer(&footer).map_err(damaged)?;
            let start = |block: &Block| block.offset() as u64;
            let batches = footer.recordBatches().ok_or_else(|| damaged("no list of batches"))?;
            // One that lies past the end must be somebody's error.
            let batches = batches.iter().map(start).filter(|&at| range.contains(&at.min(size - 1)));
            let starts = footer.dictionaries().into_iter().flatten().map(start).chain(batches);
            (schema(footer.schema())?, Rest::Listed(starts.collect()))
        } else {
            let (block, first) = bytes.message(0).await?.ok_or_else(|| damaged("no schema"))?;
            let next = if range.start == 0 { first.len() as u64 } else { size };
            (
                schema(header(&first[..block.metaDataLength() as usize])?.header_as_schema())?,
                Rest::From(next),
            )
        };
        // This version stands for any.
        let decoder = FileDecoder::new(schema.clone(), MetadataVersion::V1);
        Ok(Self { schema, bytes, rest, decoder })
    }

    pub fn project(self, columns: Vec<usize>) -> Self {
        Self { decoder: self.decoder.with_projection(columns), ..self }
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let (block, bytes) = match &mut self.rest {
                Rest::Listed(starts) => {
                    let Some(start) = starts.pop_front() else { return Ok(None) };
                    self.bytes.message(start).await?.ok_or_else(|| damaged("a batch is missing"))?
                }
                Rest::From(start) => {
                    let Some(message) = self.bytes.message(*start).await? else { return Ok(None) };
                    *start += message.1.len() as u64;
                    message
                }
            };
            let (head, body) = bytes.split_at(block.metaDataLength() as usize);
            let (message, buffer) = (header(head)?, Buffer::from(bytes.clone()));
            if let Some(dictionary) = message.header_as_dictionary_batch() {
                check(dictionary.data(), body)?;
                contain(|| self.decoder.read_dictionary(&block, &buffer))??;
            } else {
                check(message.header_as_record_batch(), body)?;
                return Ok(contain(|| self.decoder.read_record_batch(&block, &buffer))??);
            }
        }
    }
}

fn schema(schema: Option<ipc::Schema>) -> Result<SchemaRef> {
    let schema = schema.ok_or_else(|| damaged("no schema"))?;
    if !schema.endianness().equals_to_target_endianness() {
        return Err(damaged("another byte order"));
    }
    contain(|| Arc::new(fb_to_schema(schema)))
}

/// Before Arrow 0.15 a message's length had no mark in front of it.
fn prefix_bytes(message: &[u8]) -> usize {
    if message.starts_with(&CONTINUATION) { 8 } else { 4 }
}

fn header(message: &[u8]) -> Result<Message<'_>> {
    ipc::root_as_message(&message[prefix_bytes(message)..]).map_err(damaged)
}

/// The decoder allocates whatever a buffer claims to hold, and takes the number of rows on trust.
fn check(batch: Option<ipc::RecordBatch>, body: &[u8]) -> Result<()> {
    let batch = batch.ok_or_else(|| damaged("a message is not a batch"))?;
    let best_ratio = batch.compression().map(|compression| match compression.codec() {
        CompressionType::LZ4_FRAME => 1 << 8,
        _ => 1 << 15,
    });
    let fits = |buffer: &ipc::Buffer| {
        let bytes = body.get(buffer.offset() as usize..)?.get(..buffer.length() as usize)?;
        let Some(ratio) = best_ratio.filter(|_| !bytes.is_empty()) else { return Some(()) };
        let claimed = i64::from_le_bytes(*bytes.first_chunk()?);
        (claimed <= LARGEST_BUFFER.min(ratio * buffer.length())).then_some(())
    };
    let nodes = || batch.nodes().into_iter().flatten();
    let is_sound = batch.buffers().into_iter().flatten().all(|buffer| fits(buffer).is_some())
        && nodes().all(|node| (0..=node.length()).contains(&node.null_count()))
        && nodes().next().is_none_or(|first| first.length() == batch.length());
    if is_sound { Ok(()) } else { Err(damaged("a batch's lengths do not fit")) }
}

struct FileBytes {
    store: Arc<dyn ObjectStore>,
    object: ObjectMeta,
    /// The last request's place and bytes.
    start: u64,
    held: Bytes,
}

impl FileBytes {
    async fn read(&mut self, start: u64, length: u64) -> Result<Bytes> {
        let (end, size) = (start.saturating_add(length), self.object.size);
        if end > size {
            return Err(damaged("it ends too early"));
        }
        if start < self.start || end > self.start + self.held.len() as u64 {
            let range = start..end.max(start + REQUEST_BYTES).min(size);
            self.held = fetch(self.store.clone(), self.object.clone(), range).await?;
            self.start = start;
        }
        let within = (start - self.start) as usize..(end - self.start) as usize;
        let bytes = self.held.get(within).ok_or_else(|| damaged("it ends too early"))?;
        Ok(self.held.slice_ref(bytes))
    }

    /// The message at `start`, or `None` at the end of a stream.
    async fn message(&mut self, start: u64) -> Result<Option<(Block, Bytes)>> {
        if start == self.object.size {
            return Ok(None);
        }
        let prefix = prefix_bytes(&self.read(start, 4).await?) as u64;
        let length = self.read(start + prefix - 4, 4).await?;
        let length = u32::from_le_bytes(length[..].try_into().map_err(damaged)?);
        if length == 0 {
            let is_last = start + prefix == self.object.size;
            return if is_last { Ok(None) } else { Err(damaged("bytes follow its end")) };
        }
        let head = i32::try_from(prefix + u64::from(length)).map_err(damaged)?;
        let body = header(&self.read(start, head as u64).await?)?.bodyLength();
        let bytes = self.read(start, (head as u64).saturating_add(body as u64)).await?;
        Ok(Some((Block::new(0, head, body), bytes)))
    }
}
