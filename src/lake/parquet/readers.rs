//! Serves a scan the small files that planning has read, reads local files, and requests the rest in
//! the background.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use futures::future::{self, BoxFuture};
use futures::{FutureExt, TryFutureExt};
use object_store::local::LocalFileSystem;
use object_store::{ObjectMeta, ObjectStore};

use super::Footers;
use crate::lake::download::{StoredFile, in_background};

/// The `plan` with these readers, if it is a scan of Parquet.
pub fn with_readers(plan: Arc<dyn ExecutionPlan>, footers: Footers) -> Arc<dyn ExecutionPlan> {
    if let Some(scan) = plan.downcast_ref::<DataSourceExec>()
        && let Some((config, source)) = scan.downcast_to_file_source::<ParquetSource>()
        && let Some(stock) = source.parquet_file_reader_factory()
        && source.table_parquet_options().crypto == Default::default()
    {
        let is_disk = is_disk(&footers.store);
        let readers = Arc::new(LakeReaders { stock: stock.clone(), footers, is_disk });
        let source = Arc::new(source.clone().with_parquet_file_reader_factory(readers));
        let config = FileScanConfigBuilder::from(config.clone()).with_source(source).build();
        return DataSourceExec::from_data_source(config);
    }
    plan
}

/// A host may have a store of its own for local files.
pub fn is_disk(store: &Arc<dyn ObjectStore>) -> bool {
    store.to_string() == LocalFileSystem::new().to_string()
}

struct LakeReaders {
    stock: Arc<dyn ParquetFileReaderFactory>,
    footers: Footers,
    is_disk: bool,
}

impl fmt::Debug for LakeReaders {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("LakeReaders").finish_non_exhaustive()
    }
}

impl ParquetFileReaderFactory for LakeReaders {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        metadata_size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let footers = self.footers.clone();
        let stored = footers.small_files.take(footers.store.clone(), file.object_meta.clone());
        let stock = match stored.body {
            Some(_) => None,
            None => Some(self.stock.create_reader(partition, file, metadata_size_hint, metrics)?),
        };
        let scanned = MetricBuilder::new(metrics).counter("bytes_scanned", partition);
        Ok(Box::new(LakeReader { file: stored, stock, footers, is_disk: self.is_disk, scanned }))
    }
}

struct LakeReader {
    file: StoredFile,
    /// Finds the footer of a file whose body is not at hand.
    stock: Option<Box<dyn AsyncFileReader + Send>>,
    footers: Footers,
    is_disk: bool,
    scanned: Count,
}

fn external(error: DataFusionError) -> ParquetError {
    ParquetError::External(error.into())
}

/// A local file, which the scan's own thread reads. It would only wait for another to do so, and the
/// store first fills its buffers with zeros. Together that is a tenth of a quick query's time.
pub struct DiskFile {
    path: PathBuf,
    pub size: u64,
}

impl DiskFile {
    pub fn new(object: &ObjectMeta) -> Result<Self> {
        Ok(Self {
            path: LocalFileSystem::new().path_to_filesystem(&object.location)?,
            size: object.size,
        })
    }

    pub fn read(&self, ranges: &[Range<u64>]) -> ParquetResult<Vec<Bytes>> {
        let read = |mut file: &File, range: &Range<u64>| {
            let length = range.end.saturating_sub(range.start);
            let mut bytes = Vec::with_capacity(length.min(self.size) as usize);
            file.seek(SeekFrom::Start(range.start))?;
            match file.take(length).read_to_end(&mut bytes)? as u64 == length {
                true => Ok(bytes.into()),
                false => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
            }
        };
        let all = File::open(&self.path)
            .and_then(|file| ranges.iter().map(|range| read(&file, range)).collect());
        let path = self.path.display();
        all.map_err(|error| external(exec_datafusion_err!("cannot read {path}: {error}")))
    }
}

impl AsyncFileReader for LakeReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.get_byte_ranges(vec![range]).map_ok(|mut one| one.pop().unwrap_or_default()).boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        let held: Option<Vec<_>> = ranges.iter().map(|range| self.file.held(range)).collect();
        async move {
            let (store, path) = (self.file.store.clone(), self.file.object.location.clone());
            let all = match held {
                Some(all) => all,
                None if self.is_disk => {
                    DiskFile::new(&self.file.object).map_err(external)?.read(&ranges)?
                }
                None => {
                    let request = async move { Ok(store.get_ranges(&path, &ranges).await?) };
                    in_background(request).await.map_err(external)?
                }
            };
            self.scanned.add(all.iter().map(Bytes::len).sum());
            Ok(all)
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        if let Some(stock) = &mut self.stock {
            return stock.get_metadata(options);
        }
        let StoredFile { object, body, .. } = &self.file;
        let parse = || self.footers.of_body(object, &body.clone().unwrap_or_default());
        future::ready(self.footers.cached(object).map_or_else(parse, Ok).map_err(external)).boxed()
    }
}
