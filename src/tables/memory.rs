//! Rows in memory, which count against its limit.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, UInt64Array, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, SchemaBuilder, SchemaRef};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{DataFusionError, Result, resources_datafusion_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;

use super::change::write_first_rows;
use super::definition::Definition;
use super::storage::{Edit, PART, Purpose, Storage, Version};
use super::table::Table;

/// A table with its first rows.
pub async fn create_in_memory(
    name: &str,
    definition: Definition,
    rows: DataFrame,
) -> Result<Arc<dyn TableProvider>> {
    let definition = Arc::new(definition);
    let version = |parts| Arc::new(Version { definition: definition.clone(), parts, base: 0 });
    let memory = Memory { name: name.into(), latest: Mutex::new(version(Vec::new())) };
    let first = write_first_rows(&memory, &definition, rows).await?;
    *memory.lock() = version(first);
    Ok(Arc::new(Table::new(name, Arc::new(memory), definition)))
}

pub struct Memory {
    name: String,
    /// It has one part, so that a rewrite keeps the order of the rows.
    latest: Mutex<Arc<Version<Self>>>,
}

impl std::fmt::Debug for Memory {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} in memory", self.name)
    }
}

/// Batches, and the memory that they hold until their last reader ends.
pub struct Chunk {
    batches: Vec<RecordBatch>,
    _memory: MemoryReservation,
}

impl PartialEq for Chunk {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Memory {
    fn lock(&self) -> MutexGuard<'_, Arc<Version<Self>>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn batches(part: &[Arc<Chunk>]) -> impl Iterator<Item = &RecordBatch> {
    part.iter().flat_map(|chunk| &chunk.batches)
}

/// Columns that were added since are NULL.
fn fitted(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let column = |(at, field): (usize, &Arc<Field>)| {
        let absent = || new_null_array(field.data_type(), batch.num_rows());
        batch.columns().get(at).cloned().unwrap_or_else(absent)
    };
    let columns = schema.fields().iter().enumerate().map(column).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

#[async_trait]
impl Storage for Memory {
    type Part = Vec<Arc<Chunk>>;
    /// The number of commits so far.
    type Base = u64;

    const KEEPS_ORDER: bool = true;

    async fn latest(&self) -> Result<Arc<Version<Self>>> {
        Ok(self.lock().clone())
    }

    fn read(
        _: &Version<Self>,
        Definition { schema, .. }: &Definition,
        parts: &[Self::Part],
    ) -> Result<Arc<dyn TableProvider>> {
        let rows = parts.iter().flat_map(|part| batches(part)).map(|batch| fitted(batch, schema));
        Ok(Arc::new(MemTable::try_new(schema.clone(), vec![rows.collect::<Result<_>>()?])?))
    }

    fn numbered(version: &Version<Self>, parts: &[Self::Part]) -> Result<Arc<dyn TableProvider>> {
        let mut schema = SchemaBuilder::from(version.definition.schema.fields());
        schema.push(Field::new(PART, DataType::UInt64, false));
        let (schema, mut rows) = (Arc::new(schema.finish()), Vec::new());
        for (number, part) in (0..).zip(parts) {
            for batch in batches(part) {
                let mut columns = fitted(batch, &version.definition.schema)?.columns().to_vec();
                columns.push(Arc::new(UInt64Array::from_value(number, batch.num_rows())));
                rows.push(RecordBatch::try_new(schema.clone(), columns)?);
            }
        }
        Ok(Arc::new(MemTable::try_new(schema, vec![rows])?))
    }

    async fn write(&self, definition: &Definition, rows: DataFrame) -> Result<Vec<Self::Part>> {
        let memory = MemoryConsumer::new(format!("table {}", self.name));
        let memory = memory.register(rows.task_ctx().memory_pool());
        let tasks = rows.execute_stream_partitioned().await?.into_iter().map(|stream| {
            let task =
                SpawnedTask::spawn(collect(stream, definition.schema.clone(), memory.new_empty()));
            async {
                task.join_unwind()
                    .await
                    .map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
            }
        });
        Ok(vec![futures::future::try_join_all(tasks).await?])
    }

    async fn commit(&self, base: &Version<Self>, edit: Edit<Self>) -> Result<bool> {
        let mut latest = self.lock();
        let may_pass = edit.purpose == Purpose::Append && latest.definition == base.definition;
        if latest.base != base.base && !may_pass {
            return Ok(false);
        }
        let kept = latest.parts.iter().filter(|_| edit.remove.is_empty());
        let chunks = kept.chain(&edit.add).flatten().filter(|chunk| !chunk.batches.is_empty());
        *latest = Arc::new(Version {
            parts: vec![chunks.cloned().collect()],
            definition: edit.definition.unwrap_or_else(|| latest.definition.clone()),
            base: latest.base + 1,
        });
        Ok(true)
    }
}

async fn collect(
    mut stream: SendableRecordBatchStream,
    schema: SchemaRef,
    memory: MemoryReservation,
) -> Result<Arc<Chunk>> {
    let (mut batches, mut counter) = (Vec::new(), RecordBatchMemoryCounter::new());
    let does_not_fit = |_| {
        resources_datafusion_err!(
            "the table does not fit within the memory limit: keep it in a database, or raise the limit"
        )
    };
    while let Some(batch) = stream.try_next().await? {
        if batch.num_rows() > 0 {
            let batch = fitted(&batch, &schema)?;
            memory.try_grow(counter.count_batch(&batch)).map_err(does_not_fit)?;
            batches.push(batch);
        }
    }
    Ok(Arc::new(Chunk { batches, _memory: memory }))
}
