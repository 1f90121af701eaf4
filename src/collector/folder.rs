//! A collected table's folder, in which a file appears whole or not at all.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::Arc;

use chrono::DateTime;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, plan_err};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::metadata::ParquetMetaDataReader;
use datafusion::parquet::file::properties::WriterProperties;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::entry::{DAY, TableRow};
use crate::lake::span::FlushSpan;
use crate::lake::store::{self, StoreLocation};

/// Requests to a store at one time.
pub const AT_ONCE: usize = 8;
const COLUMNS: &str = "columns-v1";

pub struct Folder {
    pub location: StoreLocation,
    pub store: Arc<dyn ObjectStore>,
}

impl Folder {
    pub fn open(name: &str) -> Result<Self> {
        let (location, store) = store::open_folder(name)?;
        if location.url.get_glob().is_some() {
            return plan_err!("{name} is a pattern, not a folder");
        }
        Ok(Self { location, store })
    }

    pub fn contains(&self, other: &Self) -> bool {
        let (outer, inner) = (&self.location.url, &other.location.url);
        outer.object_store() == inner.object_store()
            && inner.prefix().prefix_matches(outer.prefix())
    }

    /// A file without rows gives the table its columns before the first event.
    pub async fn declare<R: TableRow>(&self) -> Result<()> {
        self.put(&self.path(0, COLUMNS), encode(R::batch(&[])?).await?).await
    }

    pub async fn is_declared(&self) -> Result<bool> {
        match self.store.head(&self.path(0, COLUMNS)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    /// One file for each day, the latest first. To write the same `span` again replaces them. Rows that
    /// `may_be_stale`, as those of a restored spool are, replace only a file with fewer.
    pub async fn write<R: TableRow>(
        &self,
        span: FlushSpan,
        rows: &[R],
        may_be_stale: bool,
    ) -> Result<()> {
        let mut days = BTreeMap::<_, Vec<_>>::new();
        rows.iter().for_each(|row| days.entry(row.day()).or_default().push(row));
        let puts: Vec<_> = (days.into_iter().rev())
            .map(|(day, rows)| async move {
                let path = self.path(day, &span.to_string());
                if may_be_stale && self.rows_in(&path).await? >= rows.len() {
                    return Ok(());
                }
                self.put(&path, encode(R::batch(&rows)?).await?).await
            })
            .collect();
        futures::stream::iter(puts).buffer_unordered(AT_ONCE).try_collect().await
    }

    async fn rows_in(&self, path: &Path) -> Result<usize> {
        let bytes = match self.store.get(path).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(0),
            file => file?.bytes().await?,
        };
        Ok(ParquetMetaDataReader::new().parse_and_finish(&bytes)?.file_metadata().num_rows()
            as usize)
    }

    fn path(&self, day: i64, stem: &str) -> Path {
        let date = DateTime::from_timestamp_millis(day.saturating_mul(DAY)).unwrap_or_default();
        let folder = self.location.url.prefix().clone().join(format!("dt={}", date.date_naive()));
        folder.join(format!("{stem}.parquet"))
    }

    /// Durable when it returns.
    pub async fn put(&self, path: &Path, bytes: Vec<u8>) -> Result<()> {
        if self.location.url.scheme() == "file" {
            // object_store does not sync local files.
            let file = object_store::local::LocalFileSystem::new().path_to_filesystem(path)?;
            return blocking(file, move |file| write_durably(file, &bytes)).await;
        }
        let written = self.store.put(path, bytes.into()).await;
        written.map(drop).map_err(|error| {
            exec_datafusion_err!("cannot write to {}: {error}", self.location.name)
        })
    }

    /// The files that a collector or a compaction wrote.
    pub async fn list(&self) -> Result<Vec<(FlushSpan, ObjectMeta)>> {
        let named = |file: ObjectMeta| async {
            Ok(FlushSpan::of_file(&file.location).map(|span| (span, file)))
        };
        let files = self.store.list(Some(self.location.url.prefix())).try_filter_map(named);
        files.map_err(DataFusionError::from).try_collect().await
    }
}

pub fn parquet_writer(schema: SchemaRef) -> Result<ArrowWriter<Vec<u8>>> {
    let properties =
        WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
    Ok(ArrowWriter::try_new(Vec::new(), schema, Some(properties.build()))?)
}

async fn encode(batch: RecordBatch) -> Result<Vec<u8>> {
    off_thread(move || {
        let mut writer = parquet_writer(batch.schema())?;
        writer.write(&batch)?;
        Ok(writer.into_inner()?)
    })
    .await
}

/// Works on a file, off the threads that serve requests.
pub async fn blocking<T: Send + 'static>(
    file: std::path::PathBuf,
    work: impl FnOnce(&std::path::Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    off_thread(move || {
        work(&file).map_err(|error| exec_datafusion_err!("{}: {error}", file.display()))
    })
    .await
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    SpawnedTask::spawn_blocking(work)
        .join_unwind()
        .await
        .map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
}

fn write_durably(path: &std::path::Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_folder(folder)?;
    // A temporary file's name starts with a dot, which hides it from every engine.
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_folder(folder)
}

/// Like `create_dir_all`, but the folders outlast a loss of power.
pub fn create_folder(folder: &std::path::Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

pub fn sync_folder(folder: &std::path::Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
