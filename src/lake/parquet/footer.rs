//! Reads each footer once, on any core.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::config::ParquetOptions;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::physical_plan::parquet::metadata::{
    CachedParquetMetaData, DFParquetMetadata,
};
use datafusion::execution::cache::cache_manager::{CachedFileMetadataEntry, FileMetadataCache};
use datafusion::parquet::arrow::ARROW_SCHEMA_META_KEY;
use datafusion::parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use object_store::{ObjectMeta, ObjectStore};

use crate::lake::damage::contain_async;
use crate::lake::download::{SmallFiles, in_background};
use crate::lake::lanes::Footprint;

/// The first guess at a footer's size. DataFusion's is as large as the columns that a query often needs.
const TAIL_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Footers {
    pub store: Arc<dyn ObjectStore>,
    pub(super) small_files: Arc<SmallFiles>,
    cache: Arc<FileMetadataCache>,
    /// `None` if the files are not Parquet.
    tail_bytes: Option<usize>,
}

impl Footers {
    pub fn new(
        format: &dyn FileFormat,
        store: Arc<dyn ObjectStore>,
        small_files: Arc<SmallFiles>,
        session: &dyn Session,
    ) -> Self {
        let tail_bytes = format.downcast_ref::<ParquetFormat>().map(|format| {
            let is_chosen =
                |&hint: &usize| Some(hint) != ParquetOptions::default().metadata_size_hint;
            format.metadata_size_hint().filter(is_chosen).unwrap_or(TAIL_BYTES)
        });
        let cache = session.runtime_env().cache_manager.get_file_metadata_cache();
        Self { store, small_files, cache, tail_bytes }
    }

    /// What `digest` makes of each footer, in order. `None` for a file that has none or a bad one:
    /// its format will say what to make of it.
    pub fn each<T: Send + 'static>(
        &self,
        objects: Vec<ObjectMeta>,
        digest: impl Fn(Arc<ParquetMetaData>) -> Result<T> + Clone + Send + Sync + 'static,
    ) -> BoxStream<'static, Option<T>> {
        if self.tail_bytes.is_none() {
            return stream::iter(objects).map(|_| None).boxed();
        }
        let footers = self.clone();
        let read = move |objects: Vec<ObjectMeta>| {
            let (footers, digest) = (footers.clone(), digest.clone());
            let count = objects.len();
            let work = in_background(async move {
                let mut digests = Vec::new();
                for object in objects {
                    digests.push(
                        contain_async(async { digest(footers.read(object).await?) }).await.ok(),
                    );
                }
                Ok(digests)
            });
            work.map(move |done| {
                stream::iter(done.unwrap_or_else(|_| (0..count).map(|_| None).collect()))
            })
        };
        // A local footer is too little work for a task of its own.
        let SmallFiles { is_local, at_once, .. } = *self.small_files;
        let share = if is_local { objects.len().div_ceil(at_once).clamp(1, 32) } else { 1 };
        stream::iter(objects).chunks(share).map(read).buffered(at_once).flatten().boxed()
    }

    async fn read(&self, object: ObjectMeta) -> Result<Arc<ParquetMetaData>> {
        if let Some(footer) = self.cached(&object) {
            return Ok(footer);
        }
        let file = self.small_files.open(self.store.clone(), object).await?;
        if let Some(body) = &file.body {
            return self.of_body(&file.object, body);
        }
        (DFParquetMetadata::new(&self.store, &file.object))
            .with_metadata_size_hint(self.tail_bytes)
            .with_file_metadata_cache(Some(self.cache.clone()))
            .fetch_metadata()
            .await
    }

    pub(super) fn cached(&self, object: &ObjectMeta) -> Option<Arc<ParquetMetaData>> {
        let entry = self.cache.get(&object.location).filter(|entry| entry.is_valid_for(object))?;
        let footer = entry.file_metadata.as_any().downcast_ref::<CachedParquetMetaData>()?;
        Some(footer.parquet_metadata().clone())
    }

    pub(super) fn of_body(
        &self,
        object: &ObjectMeta,
        body: &Bytes,
    ) -> Result<Arc<ParquetMetaData>> {
        let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
        let footer = Arc::new(reader.parse_and_finish(body)?);
        let entry = Arc::new(CachedParquetMetaData::new(footer.clone()));
        self.cache.put(&object.location, CachedFileMetadataEntry::new(object.clone(), entry));
        Ok(footer)
    }
}

/// Whether two files are sure to have the same Arrow schema.
pub fn have_same_columns(one: &ParquetMetaData, other: &ParquetMetaData) -> bool {
    let [one, other] = [one, other].map(|footer| {
        let mut pairs = footer.file_metadata().key_value_metadata().into_iter().flatten();
        (footer.file_metadata().schema(), pairs.find(|pair| pair.key == ARROW_SCHEMA_META_KEY))
    });
    one == other
}

/// What it takes to read the `wanted` columns of a file, a row group at a time.
pub fn footprint(footer: &ParquetMetaData, wanted: &Schema) -> Footprint {
    let is_wanted =
        |name: &String| wanted.fields().iter().any(|f| f.name().eq_ignore_ascii_case(name));
    let stored_bytes = |group: &RowGroupMetaData| {
        let chunks = group.columns().iter();
        let chunks =
            chunks.filter(|chunk| chunk.column_path().parts().first().is_some_and(is_wanted));
        chunks.map(|chunk| chunk.compressed_size().unsigned_abs()).fold(0, u64::saturating_add)
    };
    let largest = footer.row_groups().iter().map(stored_bytes).max().unwrap_or_default();
    // Beside the stored bytes, a reader holds a page and a dictionary of each column.
    Footprint { bytes: largest.saturating_mul(2), parts: footer.num_row_groups() as u64 }
}
