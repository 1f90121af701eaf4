//! Compressed text. DataFusion's own decoders stop after a file's first stream, and its zstd has no checksum.

use std::io;

use async_compression::Level;
use async_compression::tokio::{bufread, write};
use async_compression::zstd::CParameter;
use datafusion::common::parsers::CompressionTypeVariant::{self, *};
use futures::{StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use tokio::io::AsyncWrite;
use tokio_util::io::{ReaderStream, StreamReader};

use super::download::Chunks;
use super::gzip;

pub type Compression = CompressionTypeVariant;

const CHUNK_BYTES: usize = 64 << 10;

/// Each file has its own, so that compressed and plain files can share a folder.
pub fn of_name(path: &Path) -> Compression {
    match path.extension().map(str::to_lowercase).as_deref() {
        Some("gz" | "gzip") => GZIP,
        Some("zst" | "zstd") => ZSTD,
        Some("bz2") => BZIP2,
        Some("xz") => XZ,
        _ => UNCOMPRESSED,
    }
}

/// By its name, or else by the bytes that it starts with.
pub fn of_file(path: &Path, head: &[u8]) -> Compression {
    match (of_name(path), head) {
        (UNCOMPRESSED, [0x1f, 0x8b, 8, ..]) => GZIP,
        // pzstd starts with a skippable frame.
        (UNCOMPRESSED, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, 4, 0, ..]) => ZSTD,
        (UNCOMPRESSED, [b'B', b'Z', b'h', _, rest @ ..]) if rest.starts_with(b"1AY&SY") => BZIP2,
        (UNCOMPRESSED, [0xfd, b'7', b'z', b'X', b'Z', 0, ..]) => XZ,
        (named, _) => named,
    }
}

/// All streams of a file, one after another.
pub fn decompress(compression: Compression, chunks: Chunks) -> Chunks {
    macro_rules! all_streams {
        ($decoder:ident) => {{
            let mut decoder =
                bufread::$decoder::new(StreamReader::new(chunks.map_err(io::Error::other)));
            decoder.multiple_members(true);
            ReaderStream::with_capacity(decoder, CHUNK_BYTES).err_into().fuse().boxed()
        }};
    }
    match compression {
        GZIP => gzip::inflate(chunks),
        ZSTD => all_streams!(ZstdDecoder),
        BZIP2 => all_streams!(BzDecoder),
        XZ => all_streams!(XzDecoder),
        UNCOMPRESSED => chunks,
    }
}

pub fn compress(
    compression: Compression,
    level: Option<u32>,
    file: BufWriter,
) -> Box<dyn AsyncWrite + Send + Unpin> {
    let level = level.map_or(Level::Default, |level| Level::Precise(level.cast_signed()));
    match compression {
        GZIP => Box::new(write::GzipEncoder::with_quality(file, level)),
        ZSTD => {
            let checksum = [CParameter::checksum_flag(true)];
            Box::new(write::ZstdEncoder::with_quality_and_params(file, level, &checksum))
        }
        BZIP2 => Box::new(write::BzEncoder::with_quality(file, level)),
        XZ => Box::new(write::XzEncoder::with_quality(file, level)),
        UNCOMPRESSED => Box::new(file),
    }
}
