//! Runs on disk. Eight neighbouring buckets share a *bucket file*, to keep few files open.

use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;

use super::prepared::PreparedAggregation;
use super::run::{BUCKETS, Content, Run};

const BUCKET_FILES: usize = 32;

/// Appends a batch; or, given none, closes the file. DataFusion does not export its writer's type.
type BatchWriter =
    Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<Arc<dyn SpillFile>>> + Send>;

/// Writes and reads the files of one operator.
#[derive(Clone)]
pub struct Disk([SpillManager; 2]);

impl Disk {
    pub fn new(
        prepared: &PreparedAggregation,
        context: &TaskContext,
        metrics: &SpillMetrics,
    ) -> Self {
        Self([&prepared.states, &prepared.rows].map(|schema| {
            SpillManager::new(context.runtime_env(), metrics.clone(), schema.clone())
                .with_compression_type(context.session_config().spill_compression())
        }))
    }

    fn create(&self, content: Content) -> Result<BatchWriter> {
        let mut file = self.0[content as usize].create_in_progress_file("BucketedAggregateExec")?;
        Ok(Box::new(move |batch| match batch {
            Some(batch) => file.append_batch(batch).map(|_| None),
            None => file.finish(),
        }))
    }

    pub fn read(
        &self,
        content: Content,
        file: Arc<dyn SpillFile>,
    ) -> Result<SendableRecordBatchStream> {
        self.0[content as usize].read_spill_as_stream_unbuffered(file, None)
    }
}

#[derive(Default)]
struct OpenBucketFile {
    writers: [Option<BatchWriter>; 2],
    rows: usize,
    bytes: usize,
}

/// Some buckets on disk: their rows in one file, and their states in another. Dropping it removes both.
pub struct BucketFile {
    pub files: Vec<(Content, Arc<dyn SpillFile>)>,
    pub rows: usize,
    pub bytes: usize,
}

/// Bucket files that any partition may write to. Only threads that may block touch the files.
pub struct BucketFiles {
    disk: Disk,
    bucket_files: [Mutex<OpenBucketFile>; BUCKET_FILES],
}

impl BucketFiles {
    pub fn new(disk: Disk) -> Self {
        Self { disk, bucket_files: Default::default() }
    }

    pub async fn write(self: Arc<Self>, runs: Vec<Run>) -> Result<()> {
        off_the_workers(move || runs.into_iter().try_for_each(|run| self.append(&run))).await
    }

    /// Closes the bucket files that were written to.
    pub async fn finish(self: Arc<Self>) -> Result<Vec<BucketFile>> {
        off_the_workers(move || self.close()).await
    }

    fn append(&self, run: &Run) -> Result<()> {
        for (index, bucket_file) in self.bucket_files.iter().enumerate() {
            let buckets = index * BUCKETS / BUCKET_FILES..(index + 1) * BUCKETS / BUCKET_FILES;
            let Some(batch) = Run::gather(std::slice::from_ref(run), &buckets)? else { continue };
            let mut bucket_file = bucket_file.lock().unwrap_or_else(PoisonError::into_inner);
            bucket_file.rows += batch.num_rows();
            bucket_file.bytes += run.bytes_of(&buckets);
            let writer = match &mut bucket_file.writers[run.content as usize] {
                Some(writer) => writer,
                none => none.insert(self.disk.create(run.content)?),
            };
            writer(Some(&batch))?;
        }
        Ok(())
    }

    pub fn is_used(&self) -> bool {
        self.bucket_files
            .iter()
            .any(|bucket_file| bucket_file.lock().unwrap_or_else(PoisonError::into_inner).rows > 0)
    }

    fn close(&self) -> Result<Vec<BucketFile>> {
        let mut finished = Vec::new();
        for bucket_file in &self.bucket_files {
            let OpenBucketFile { writers, rows, bytes } =
                std::mem::take(&mut *bucket_file.lock().unwrap_or_else(PoisonError::into_inner));
            let mut files = Vec::new();
            for (content, writer) in [Content::States, Content::Rows].into_iter().zip(writers) {
                if let Some(mut writer) = writer {
                    files.extend(writer(None)?.map(|file| (content, file)));
                }
            }
            finished.extend((rows > 0).then_some(BucketFile { files, rows, bytes }));
        }
        Ok(finished)
    }
}

async fn off_the_workers<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = SpawnedTask::spawn_blocking(work).join_unwind().await;
    outcome.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}
