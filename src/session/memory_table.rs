//! The tables that CREATE TABLE makes. They live in memory, and count against its limit.
//!
//! A statement changes one wholly or not at all. Under a UNIQUE KEY the last row written for a key
//! wins.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, UInt64Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{
    Constraints, DataFusionError, Result, plan_err, resources_datafusion_err,
};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{CreateMemoryTable, Expr, TableType};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, execute_stream_partitioned,
};
use futures::TryStreamExt;

#[derive(Clone, Debug)]
pub struct MemoryTable {
    /// Has one partition, because DataFusion's DELETE and UPDATE replace one partition at a time.
    rows: Arc<MemTable>,
    schema: SchemaRef,
    /// The columns of the UNIQUE KEY, if there is one.
    key: Vec<usize>,
    memory: Arc<MemoryReservation>,
}

impl MemoryTable {
    /// The table with its first rows.
    pub async fn create(
        definition: CreateMemoryTable,
        key: Vec<usize>,
        state: &SessionState,
    ) -> Result<Self> {
        let query = state.optimize(&definition.input)?;
        let schema = query.schema().inner().clone();
        let rows = MemTable::try_new(schema.clone(), vec![Vec::new()])?
            .with_constraints(definition.constraints)
            .with_column_defaults(definition.column_defaults.into_iter().collect());
        let memory = MemoryConsumer::new(format!("table {}", definition.name))
            .register(&state.runtime_env().memory_pool);
        let table = Self { rows: Arc::new(rows), schema, key, memory: Arc::new(memory) };
        let plan = state.query_planner().create_physical_plan(&query, state).await?;
        table.insert(execute_stream_partitioned(plan, state.task_ctx())?).await?;
        Ok(table)
    }

    /// Adds the rows of all `streams`, which run side by side, in the streams' order.
    async fn insert(&self, streams: Vec<SendableRecordBatchStream>) -> Result<u64> {
        let pending = Arc::new(self.memory.new_empty());
        let collect = |stream| SpawnedTask::spawn(collect_within(stream, pending.clone()));
        let mut new = Vec::new();
        let tasks = streams.into_iter().map(collect).map(|task| async {
            task.join_unwind()
                .await
                .map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
        });
        for batch in futures::future::try_join_all(tasks).await?.into_iter().flatten() {
            new.push(RecordBatch::try_new_with_options(
                self.schema.clone(),
                batch.columns().to_vec(),
                &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
            )?);
        }
        let count: usize = new.iter().map(RecordBatch::num_rows).sum();
        let mut stored = self.rows.batches[0].write().await;
        if self.key.is_empty() {
            stored.extend(new);
            self.memory.grow(pending.free());
        } else {
            // All rows are copied twice, and their keys once.
            pending.try_grow(3 * (self.memory.size() + pending.size())).map_err(does_not_fit)?;
            *stored = vec![self.last_of_each_key(stored.iter().chain(&new))?];
            self.memory.resize(size_of_all(&stored));
        }
        Ok(count as u64)
    }

    fn last_of_each_key<'a>(
        &self,
        batches: impl Iterator<Item = &'a RecordBatch>,
    ) -> Result<RecordBatch> {
        let all = concat_batches(&self.schema, batches)?;
        let key = all.project(&self.key)?;
        let converter = RowConverter::new(
            key.columns().iter().map(|c| SortField::new(c.data_type().clone())).collect(),
        )?;
        let keys = converter.convert_columns(key.columns())?;
        let latest: HashMap<_, _> = keys.iter().zip(0..).collect();
        let mut kept: Vec<u64> = latest.into_values().collect();
        kept.sort_unstable();
        Ok(take_record_batch(&all, &UInt64Array::from(kept))?)
    }

    async fn recount(&self) {
        self.memory.resize(size_of_all(&self.rows.batches[0].read().await));
    }
}

async fn collect_within(
    mut stream: SendableRecordBatchStream,
    memory: Arc<MemoryReservation>,
) -> Result<Vec<RecordBatch>> {
    let (mut batches, mut counter) = (Vec::new(), RecordBatchMemoryCounter::new());
    while let Some(batch) = stream.try_next().await? {
        if batch.num_rows() > 0 {
            memory.try_grow(counter.count_batch(&batch)).map_err(does_not_fit)?;
            batches.push(batch);
        }
    }
    Ok(batches)
}

fn size_of_all(batches: &[RecordBatch]) -> usize {
    let mut counter = RecordBatchMemoryCounter::new();
    batches.iter().map(|batch| counter.count_batch(batch)).sum()
}

fn does_not_fit(_: DataFusionError) -> DataFusionError {
    resources_datafusion_err!(
        "the table does not fit within the memory limit: COPY its rows to a file, or raise the limit"
    )
}

#[async_trait]
impl TableProvider for MemoryTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.rows.constraints()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.rows.get_column_default(column)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.rows.scan(session, projection, filters, limit).await
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        insert_op: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if insert_op == InsertOp::Overwrite {
            return plan_err!("{insert_op} is not supported: use DELETE, then INSERT");
        }
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(self.clone()), None)))
    }

    async fn delete_from(
        &self,
        session: &dyn Session,
        filters: Vec<Expr>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let count = self.rows.delete_from(session, filters).await?;
        self.recount().await;
        Ok(count)
    }

    async fn update(
        &self,
        session: &dyn Session,
        assignments: Vec<(String, Expr)>,
        filters: Vec<Expr>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let is_key =
            |name: &String| self.key.iter().any(|&column| self.schema.field(column).name() == name);
        if let Some((name, _)) = assignments.iter().find(|(name, _)| is_key(name)) {
            return plan_err!("{name} is part of the UNIQUE KEY, and cannot be updated");
        }
        let count = self.rows.update(session, assignments, filters).await?;
        self.recount().await;
        Ok(count)
    }
}

impl DisplayAs for MemoryTable {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "MemoryTable")
    }
}

#[async_trait]
impl DataSink for MemoryTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        _: &Arc<TaskContext>,
    ) -> Result<u64> {
        self.insert(vec![rows]).await
    }
}
