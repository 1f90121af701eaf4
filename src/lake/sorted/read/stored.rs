//! The bytes of one row group, for the readers of its pages.

use std::ops::Range;
use std::sync::Arc;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::physical_plan::metrics::Count;

use crate::lake::parquet::DiskFile;

#[derive(Clone)]
pub enum StoredBytes {
    /// Whole columns, each with its start in the file.
    Fetched(Arc<[(u64, Bytes)]>),
    /// Each page is read when its turn comes, into memory that is still in the cache. The file must
    /// have an index of its pages.
    OnDisk { file: Arc<DiskFile>, scanned: Count },
}

impl StoredBytes {
    pub fn fetched(ranges: &[Range<u64>], bytes: Vec<Bytes>) -> Self {
        Self::Fetched(ranges.iter().map(|range| range.start).zip(bytes).collect())
    }

    /// From `start` to the end of its column.
    fn fetched_from(&self, start: u64) -> Result<Bytes> {
        let columns = if let Self::Fetched(columns) = self { &columns[..] } else { &[] };
        let rest = columns.iter().find_map(|(first, bytes)| {
            let skipped = start.checked_sub(*first)?;
            (skipped < bytes.len() as u64).then(|| bytes.slice(skipped as usize..))
        });
        rest.ok_or_else(outside)
    }
}

fn outside() -> ParquetError {
    ParquetError::EOF("a page lies outside its column".into())
}

impl Length for StoredBytes {
    fn len(&self) -> u64 {
        match self {
            Self::Fetched(all) => {
                all.iter().map(|(start, bytes)| start + bytes.len() as u64).max().unwrap_or(0)
            }
            Self::OnDisk { file, .. } => file.size,
        }
    }
}

impl ChunkReader for StoredBytes {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        self.fetched_from(start).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        match self {
            _ if length == 0 => Ok(Bytes::new()),
            Self::Fetched(_) => {
                let rest = self.fetched_from(start)?;
                (length <= rest.len()).then(|| rest.slice(..length)).ok_or_else(outside)
            }
            Self::OnDisk { file, scanned } => {
                scanned.add(length);
                let page = start..start.saturating_add(length as u64);
                file.read(&[page])?.pop().ok_or_else(outside)
            }
        }
    }
}
