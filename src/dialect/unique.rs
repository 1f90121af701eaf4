//! Doris's UNIQUE KEY: a table in memory where the last row written for a key wins.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;

/// Replaces the table `name`, which was just created, by one that keeps its `key` unique.
pub async fn enforce(
    context: &SessionContext,
    name: TableReference,
    key: Vec<usize>,
) -> Result<()> {
    let created = context.table_provider(name.clone()).await?;
    let schema = created.schema();
    let default = |name: &String| Some((name.clone(), created.get_column_default(name)?.clone()));
    let defaults = schema.fields().iter().filter_map(|field| default(field.name())).collect();
    let rows = Arc::new(
        MemTable::try_new(schema.clone(), vec![Vec::new()])?.with_column_defaults(defaults),
    );
    let table = UniqueTable { rows, schema, key };
    table.upsert(context.read_table(created)?.collect().await?).await?;
    context.deregister_table(name.clone())?;
    context.register_table(name, Arc::new(table)).map(drop)
}

#[derive(Clone, Debug)]
struct UniqueTable {
    /// Has one partition.
    rows: Arc<MemTable>,
    schema: SchemaRef,
    key: Vec<usize>,
}

impl UniqueTable {
    async fn upsert(&self, new: Vec<RecordBatch>) -> Result<()> {
        let mut stored = self.rows.batches[0].write().await;
        let all = concat_batches(&self.schema, stored.iter().chain(&new))?;
        let key = all.project(&self.key)?;
        let converter = RowConverter::new(
            key.columns().iter().map(|c| SortField::new(c.data_type().clone())).collect(),
        )?;
        let keys = converter.convert_columns(key.columns())?;
        let latest: HashMap<_, _> = keys.iter().zip(0..).collect();
        let mut kept: Vec<u64> = latest.into_values().collect();
        kept.sort_unstable();
        *stored = vec![take_record_batch(&all, &UInt64Array::from(kept))?];
        Ok(())
    }
}

#[async_trait]
impl TableProvider for UniqueTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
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
        self.rows.delete_from(session, filters).await
    }

    async fn update(
        &self,
        session: &dyn Session,
        assignments: Vec<(String, Expr)>,
        filters: Vec<Expr>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let is_key =
            |name: &String| self.key.iter().any(|&column| self.schema.field(column).name() == name);
        match assignments.iter().find(|(name, _)| is_key(name)) {
            Some((name, _)) => plan_err!("{name} is part of the UNIQUE KEY, and cannot be updated"),
            None => self.rows.update(session, assignments, filters).await,
        }
    }
}

impl DisplayAs for UniqueTable {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "UniqueKeyTable")
    }
}

#[async_trait]
impl DataSink for UniqueTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        _: &Arc<TaskContext>,
    ) -> Result<u64> {
        let new: Vec<_> = rows.try_collect().await?;
        let count: usize = new.iter().map(RecordBatch::num_rows).sum();
        self.upsert(new).await?;
        Ok(count as u64)
    }
}
