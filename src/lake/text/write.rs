//! The sink of COPY and INSERT for text files.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::datasource::file_format::write::demux::DemuxedStreamReceiver;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::{StreamExt, stream};
use object_store::ObjectStore;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinError;

use super::{TextOptions, serialize};
use crate::lake::compression::{Compression, compress};
use crate::lake::kind::FormatKind;

#[derive(Debug)]
pub struct TextSink {
    config: FileSinkConfig,
    options: Arc<TextOptions>,
}

impl TextSink {
    pub fn new(config: FileSinkConfig, options: Arc<TextOptions>) -> Result<Self> {
        let is_hive = options.kind == FormatKind::Hive;
        let read_only = [
            ("encoding", options.encoding != encoding_rs::UTF_8),
            ("skip_rows", options.skip_rows > 0 && !is_hive),
            ("comment", options.comment.is_some()),
            ("escape", options.escape.is_some()),
            ("quote", options.quote.is_none()),
            ("timestamp_format", options.timestamp_format.is_some()),
        ];
        match read_only.into_iter().find(|&(_, is_set)| is_set) {
            Some((name, _)) => plan_err!("cannot insert into a table with this 'format.{name}'"),
            None => Ok(Self { config, options }),
        }
    }
}

impl DisplayAs for TextSink {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "TextSink({})", self.config.original_url)
    }
}

#[async_trait]
impl FileSink for TextSink {
    fn config(&self) -> &FileSinkConfig {
        &self.config
    }

    async fn spawn_writer_tasks_and_join(
        &self,
        context: &Arc<TaskContext>,
        demux: SpawnedTask<Result<()>>,
        mut files: DemuxedStreamReceiver,
        store: Arc<dyn ObjectStore>,
    ) -> Result<u64> {
        let (settings, mut writers) =
            (&context.session_config().options().execution, JoinSet::new());
        while let Some((path, batches)) = files.recv().await {
            let buffer = settings.objectstore_writer_buffer_size;
            let file = BufWriter::with_capacity(store.clone(), path, buffer);
            writers.spawn(write(batches, file, self.options.clone(), settings.target_partitions));
        }
        let mut rows = 0;
        while let Some(written) = writers.join_next().await {
            rows += joined(written)?;
        }
        joined(demux.await).map(|()| rows)
    }
}

#[async_trait]
impl DataSink for TextSink {
    fn schema(&self) -> &SchemaRef {
        self.config.output_schema()
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        FileSink::write_all(self, rows, context).await
    }
}

fn joined<T>(outcome: Result<Result<T>, JoinError>) -> Result<T> {
    outcome.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
}

/// Writes one file, turning several batches into text `at_once`. Gives the number of rows.
async fn write(
    mut batches: Receiver<RecordBatch>,
    file: BufWriter,
    options: Arc<TextOptions>,
    at_once: usize,
) -> Result<u64> {
    let compression = options.compression.unwrap_or(Compression::UNCOMPRESSED);
    let mut file = compress(compression, options.compression_level, file);
    let start = move |(index, batch): (usize, RecordBatch)| {
        let options = options.clone();
        SpawnedTask::spawn(async move {
            let text = match options.kind {
                FormatKind::Json => serialize::json(&batch),
                FormatKind::Csv => {
                    serialize::csv(&batch, index == 0, &options.csv_style(), &options.null_value)
                }
                _ => serialize::hive(&batch, index == 0, &options),
            };
            text.map(|text| (text, batch.num_rows() as u64))
        })
    };
    let batches = stream::poll_fn(move |context| batches.poll_recv(context));
    let (mut texts, mut rows) = (batches.enumerate().map(start).buffered(at_once.max(1)), 0);
    while let Some(text) = texts.next().await {
        let (text, count) = joined(text)?;
        file.write_all(&text).await?;
        rows += count;
    }
    file.shutdown().await?;
    Ok(rows)
}
