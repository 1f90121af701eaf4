//! INSERT INTO a text table. What is written must read back as the same rows.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::datasource::file_format::csv::CsvSerializer;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonSerializer;
use datafusion::datasource::file_format::write::BatchSerializer;
use datafusion::datasource::file_format::write::demux::DemuxedStreamReceiver;
use datafusion::datasource::file_format::write::orchestration::spawn_writer_tasks_and_join;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use object_store::ObjectStore;

use super::TextOptions;
use super::cell::excerpt;
use crate::lake::format::FormatKind;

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

    fn serializer(&self) -> Arc<dyn BatchSerializer> {
        let options = &self.options;
        match options.kind {
            FormatKind::Json => Arc::new(JsonSerializer::new()),
            FormatKind::Csv => Arc::new(CsvRows(options.clone())),
            _ => Arc::new(HiveSerializer(options.clone())),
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
        files: DemuxedStreamReceiver,
        store: Arc<dyn ObjectStore>,
    ) -> Result<u64> {
        let compression = self.options.compression.unwrap_or(FileCompressionType::UNCOMPRESSED);
        spawn_writer_tasks_and_join(
            context,
            self.serializer(),
            compression,
            None,
            store,
            demux,
            files,
        )
        .await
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

struct CsvRows(Arc<TextOptions>);

impl BatchSerializer for CsvRows {
    fn serialize(&self, batch: RecordBatch, starts_file: bool) -> Result<Bytes> {
        // A row of empty fields would read as a blank line.
        let is_blank = |row| batch.columns().iter().all(|column| column.is_null(row));
        let null = if (0..batch.num_rows()).any(is_blank) { &self.0.null_value[..] } else { "" };
        let builder = WriterBuilder::new()
            .with_delimiter(self.0.delimiter.unwrap_or(b','))
            .with_quote(self.0.quote.unwrap_or(b'"'))
            .with_null(null.into());
        CsvSerializer::new()
            .with_builder(builder)
            .with_header(self.0.has_header.unwrap_or(true))
            .serialize(batch, starts_file)
    }
}

struct HiveSerializer(Arc<TextOptions>);

impl BatchSerializer for HiveSerializer {
    fn serialize(&self, batch: RecordBatch, starts_file: bool) -> Result<Bytes> {
        let (delimiter, null) =
            (char::from(self.0.delimiter.unwrap_or_default()), &self.0.null_value);
        let names: Vec<_> =
            batch.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
        let header = names.join(&delimiter.to_string()) + "\n";
        let mut text = header.repeat(if starts_file { self.0.skip_rows } else { 0 });

        let format = FormatOptions::new().with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"));
        let formatters =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &format));
        let formatters = formatters.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            for (column, formatter) in formatters.iter().enumerate() {
                let start = text.len();
                if batch.column(column).is_null(row) {
                    text += null;
                } else {
                    formatter.value(row).write(&mut text)?;
                    let value = &text[start..];
                    if value.contains([delimiter, '\n', '\r']) || value == null {
                        return exec_err!(
                            "Hive text cannot hold '{}' in column {}: it has no quoting for a delimiter, a line break or the mark for NULL",
                            excerpt(value).escape_debug(),
                            names[column]
                        );
                    }
                }
                text.push(if column + 1 == names.len() { '\n' } else { delimiter });
            }
        }
        Ok(text.into())
    }
}
