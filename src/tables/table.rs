//! A table as DataFusion and a session see it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{SchemaBuilder, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{
    Constraints, DFSchema, Result, ScalarValue, internal_datafusion_err, plan_err,
};
use datafusion::datasource::sink::DataSinkExec;
#[cfg(feature = "server")]
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::SessionState;
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{DataFrame, lit};

use super::change::{Attempt, Selection, frame};
use super::definition::Definition;
use super::design::{Design, Model, Partition, Scope};
use super::memory::Memory;
use super::partitions::no_partition;
use super::pinned::PinnedVersions;
use super::sink::TableSink;
use super::storage::{Purpose, Storage};
#[cfg(feature = "server")]
use super::{sink::in_order_of_arrival, storage::Mark};
use crate::calendar::read_in_zone;

/// Its rows are always the latest. Its definition is the one that it was opened with.
#[derive(Debug)]
pub struct Table<S: Storage> {
    pub(super) name: String,
    pub(super) storage: Arc<S>,
    pub(super) definition: Arc<Definition>,
    /// The partitions that a statement may change.
    pub(super) scope: Scope,
    sql: String,
}

pub enum Alteration {
    AddColumns { schema: SchemaRef, design: Design, defaults: HashMap<String, Expr> },
    AddPartition { partition: Partition, if_not_exists: bool },
    DropPartition { name: String, if_exists: bool },
}

/// What a table of ours can do beyond DataFusion's, wherever its rows are.
#[async_trait]
pub trait OwnTable: Send + Sync {
    /// The same table, for a statement that changes only these partitions.
    fn within(&self, scope: Scope) -> Arc<dyn TableProvider>;

    /// The version that a statement reads, as a table that never changes.
    async fn pinned(&self, session: &dyn Session) -> Result<Arc<dyn TableProvider>>;

    /// Deletes the selected rows, or gives them these `values`. Counts them.
    async fn change(
        &self,
        selection: Selection,
        values: Option<&[(String, Expr)]>,
        state: &SessionState,
    ) -> Result<u64>;

    /// Gives the table with its new definition.
    async fn alter(&self, how: &Alteration, state: &SessionState)
    -> Result<Arc<dyn TableProvider>>;

    /// Whether the table is still there, with this definition.
    async fn is_current(&self) -> bool;

    async fn optimize(&self, state: &SessionState) -> Result<()>;

    async fn vacuum(&self, retain: Duration) -> Result<()>;

    /// The name and the number of rows of each partition that has rows.
    async fn partitions(&self, state: &SessionState) -> Result<DataFrame>;

    /// Commits the `rows` and the `marks` together. `false` if another writer has moved a mark.
    #[cfg(feature = "server")]
    async fn load(
        &self,
        rows: SendableRecordBatchStream,
        marks: &[Mark],
        state: &SessionState,
    ) -> Result<bool>;

    /// The number of the latest [`Mark`] with this `id`.
    #[cfg(feature = "server")]
    async fn mark(&self, id: &str) -> Result<Option<i64>>;

    /// Holds for the rows that one of its partitions takes. `None` if any row is taken.
    #[cfg(feature = "server")]
    fn has_partition(&self) -> Result<Option<Expr>>;
}

pub fn own_table(table: &dyn TableProvider) -> Option<&dyn OwnTable> {
    #[cfg(feature = "delta")]
    if let Some(table) = table.downcast_ref::<Table<super::delta::Delta>>() {
        return Some(table);
    }
    Some(table.downcast_ref::<Table<Memory>>()?)
}

impl<S: Storage> Table<S> {
    pub(super) fn new(name: &str, storage: Arc<S>, definition: Arc<Definition>) -> Self {
        let sql = definition.sql(name);
        Self { name: name.into(), storage, definition, scope: Scope::Table, sql }
    }

    fn with_scope(&self, scope: Scope) -> Self {
        Self { scope, ..Self::new(&self.name, self.storage.clone(), self.definition.clone()) }
    }

    /// A misspelt name would otherwise pass for an automatic partition without rows.
    async fn check_partitions(&self, state: &SessionState) -> Result<()> {
        let (Scope::Named(names), Some(by)) = (&self.scope, &self.definition.design.partitioning)
        else {
            return Ok(());
        };
        for name in names.iter().filter(|name| by.find(name).is_none() && !by.may_be_period(name)) {
            let condition = by.rows_of(std::slice::from_ref(name), &self.definition.schema)?;
            let rows = frame::<S>(self.within(Scope::Table), state)?.filter(condition)?;
            if rows.limit(0, Some(1))?.count().await? == 0 {
                return Err(no_partition(name));
            }
        }
        Ok(())
    }

    async fn prepare(&self, how: &Alteration, attempt: &mut Attempt<'_, S>) -> Result<()> {
        let Definition { mut schema, mut design, mut defaults, .. } =
            self.definition.as_ref().clone();
        let mut filled = Vec::new();
        match (how, &mut design.partitioning) {
            (Alteration::AddColumns { schema: new, design: more, defaults: given }, _) => {
                let mut all = SchemaBuilder::from(schema.fields());
                for field in new.fields() {
                    let (name, default) = (field.name(), given.get(field.name()));
                    if schema.fields().iter().any(|old| old.name().eq_ignore_ascii_case(name)) {
                        return plan_err!("{} already has a column {name}", self.name);
                    }
                    if !field.is_nullable() && default.is_none() {
                        return plan_err!("{name} is NOT NULL, so it needs a DEFAULT");
                    }
                    filled.push((name, default.cloned()));
                    all.push(field.clone());
                }
                schema = S::storable(&all.finish(), more)?;
                design.columns.extend(more.columns.clone());
                defaults.extend(given.clone());
            }
            (_, None) => return Err(self.has_no_partitions()),
            (Alteration::AddPartition { partition, if_not_exists }, Some(by)) => {
                if !(*if_not_exists && by.find(&partition.name).is_some()) {
                    by.listed.push(partition.clone());
                }
            }
            (Alteration::DropPartition { name, if_exists }, Some(by)) => {
                let listed = by.find(name);
                if listed.is_some() || by.is_automatic || !if_exists {
                    let rows = by.rows_of(std::slice::from_ref(name), &schema)?;
                    if attempt.delete(&Selection::of(rows)).await? == 0
                        && listed.is_none()
                        && !if_exists
                    {
                        return Err(no_partition(name));
                    }
                }
                listed.map(|at| by.listed.remove(at));
            }
        }
        attempt.edit.definition =
            Some(Arc::new(Definition::new(schema.clone(), design, defaults)?));
        // Other engines know no defaults, so the old rows must hold them.
        if filled.iter().any(|(_, default)| default.is_some()) {
            attempt.edit.remove = attempt.version.parts.clone();
            let zone = attempt.state.config_options().execution.time_zone.clone();
            let fill = |rows: DataFrame, (name, default): (&String, Option<Expr>)| {
                let mut value = default.unwrap_or(lit(ScalarValue::Null));
                if let Some(zone) = &zone {
                    read_in_zone(
                        zone,
                        &mut value,
                        schema.field_with_name(name)?.data_type(),
                        &DFSchema::empty(),
                    );
                }
                rows.with_column(name, value)
            };
            let rows = filled.into_iter().try_fold(attempt.read(&attempt.version.parts)?, fill)?;
            attempt.add(rows).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl<S: Storage> OwnTable for Table<S> {
    async fn pinned(&self, session: &dyn Session) -> Result<Arc<dyn TableProvider>> {
        let version = PinnedVersions::of(session.config()).get_or_latest(&*self.storage).await?;
        S::read(&version, &self.definition, &version.parts)
    }

    fn within(&self, scope: Scope) -> Arc<dyn TableProvider> {
        Arc::new(self.with_scope(scope))
    }

    async fn change(
        &self,
        mut selection: Selection,
        values: Option<&[(String, Expr)]>,
        state: &SessionState,
    ) -> Result<u64> {
        if self.scope != Scope::Table {
            self.check_partitions(state).await?;
            selection.condition = selection.condition.and(self.scope_condition(None).await?);
        }
        let (purpose, mut tries) = (values.map_or(Purpose::Delete, |_| Purpose::Update), 0);
        loop {
            let mut attempt = self.attempt(&mut tries, purpose, state).await?;
            let count = match values {
                Some(values) => attempt.update(&selection, values).await?,
                None => attempt.delete(&selection).await?,
            };
            if attempt.commit(&[]).await? {
                return Ok(count);
            }
        }
    }

    async fn alter(
        &self,
        how: &Alteration,
        state: &SessionState,
    ) -> Result<Arc<dyn TableProvider>> {
        let mut tries = 0;
        loop {
            let mut attempt = self.attempt(&mut tries, Purpose::Alter, state).await?;
            self.prepare(how, &mut attempt).await?;
            if attempt.commit(&[]).await? {
                let definition = self.storage.latest().await?.definition.clone();
                return Ok(Arc::new(Self::new(&self.name, self.storage.clone(), definition)));
            }
        }
    }

    async fn is_current(&self) -> bool {
        self.storage
            .latest()
            .await
            .is_ok_and(|latest| latest.definition.sql(&self.name) == self.sql)
    }

    async fn optimize(&self, state: &SessionState) -> Result<()> {
        self.compact(true, state).await
    }

    async fn vacuum(&self, retain: Duration) -> Result<()> {
        self.storage.vacuum(retain).await
    }

    async fn partitions(&self, state: &SessionState) -> Result<DataFrame> {
        let by = self.definition.design.partitioning.as_ref();
        let name = by
            .ok_or_else(|| self.has_no_partitions())?
            .name_of_row(&Scope::Table, &self.schema())?;
        let rows = frame::<S>(self.within(Scope::Table), state)?;
        let counts =
            rows.aggregate(vec![name.alias("partition")], vec![count_all().alias("rows")])?;
        counts.sort_by(vec![datafusion::prelude::ident("partition")])
    }

    #[cfg(feature = "server")]
    async fn load(
        &self,
        rows: SendableRecordBatchStream,
        marks: &[Mark],
        state: &SessionState,
    ) -> Result<bool> {
        self.insert(in_order_of_arrival::<S>(rows, state)?.0, false, marks).await
    }

    #[cfg(feature = "server")]
    async fn mark(&self, id: &str) -> Result<Option<i64>> {
        S::mark(self.storage.latest().await?.as_ref(), id).await
    }

    #[cfg(feature = "server")]
    fn has_partition(&self) -> Result<Option<Expr>> {
        let (names, by) = match (&self.scope, &self.definition.design.partitioning) {
            (Scope::Named(_), None) => return Err(self.has_no_partitions()),
            (Scope::Named(names), Some(by)) => (names.clone(), by),
            (_, Some(by)) if !by.is_automatic => {
                (by.listed.iter().map(|partition| partition.name.clone()).collect(), by)
            }
            _ => return Ok(None),
        };
        by.rows_of(&names, &self.definition.schema).map(Some)
    }
}

#[async_trait]
impl<S: Storage> TableProvider for Table<S> {
    fn schema(&self) -> SchemaRef {
        self.definition.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn constraints(&self) -> Option<&Constraints> {
        Some(&self.definition.constraints)
    }

    fn get_table_definition(&self) -> Option<&str> {
        Some(&self.sql)
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.definition.defaults.get(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.pinned(session).await?.scan(session, projection, filters, limit).await
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        insert_op: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if insert_op == InsertOp::Replace && self.definition.design.model != Model::Unique {
            return plan_err!("REPLACE needs a table with a UNIQUE KEY, which {} lacks", self.name);
        }
        let state = session.as_any().downcast_ref::<SessionState>().cloned();
        let state = state.ok_or_else(|| internal_datafusion_err!("INSERT needs a SessionState"))?;
        let (table, overwrites) =
            (self.with_scope(self.scope.clone()), insert_op == InsertOp::Overwrite);
        Ok(Arc::new(DataSinkExec::new(
            input,
            Arc::new(TableSink { table, state, overwrites }),
            None,
        )))
    }
}
