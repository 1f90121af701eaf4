//! INSERT, DELETE, UPDATE and compaction. Each rewrites only the parts that hold a row which it
//! changes, and starts again from the latest version if another commit came first.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{Int64Type, UInt64Type};
use datafusion::catalog::TableProvider;
use datafusion::common::{
    DataFusionError, Result, TableReference, exec_datafusion_err, plan_datafusion_err, plan_err,
};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, when};
use datafusion::prelude::{DataFrame, ident, lit};

use super::definition::Definition;
use super::design::Scope;
use super::keys::ARRIVAL;
use super::pinned::PinnedVersions;
use super::sink::in_order_of_arrival;
use super::storage::{Edit, Mark, PART, Purpose, Storage, Version};
use super::table::Table;

/// Each lost race is another writer's commit.
const ATTEMPTS: usize = 200;
/// A hash join cannot spill, so it gets no more keys than this.
const MOST_HASHED_KEYS: usize = 2_000_000;
/// How long the files that compaction replaces stay, for the queries that are reading them.
const GRACE: Duration = Duration::from_secs(24 * 60 * 60);
const IS_SELECTED: &str = "\0selected";
const PARTITION: &str = "\0partition";

/// The rows that DELETE or UPDATE is about.
#[derive(Clone, Debug)]
pub struct Selection {
    /// What the statement calls the table.
    pub alias: TableReference,
    pub condition: Expr,
}

impl Selection {
    pub(super) fn of(condition: Expr) -> Self {
        Self { alias: "rows".into(), condition }
    }

    /// As a column, a subquery in the condition keeps its NULLs.
    fn marked(&self, rows: DataFrame) -> Result<DataFrame> {
        let (state, plan) = rows.into_parts();
        let rows = LogicalPlanBuilder::from(plan).alias(self.alias.clone())?.build()?;
        DataFrame::new(state, rows).with_column(IS_SELECTED, self.condition.clone())
    }
}

pub fn frame<S: Storage>(table: Arc<dyn TableProvider>, state: &SessionState) -> Result<DataFrame> {
    let mut state = state.clone();
    if S::KEEPS_ORDER {
        state.config_mut().options_mut().execution.target_partitions = 1;
    }
    let plan = LogicalPlanBuilder::scan("rows", provider_as_source(table), None)?.build()?;
    Ok(DataFrame::new(state, plan))
}

pub fn changed_meanwhile(table: &str) -> DataFusionError {
    exec_datafusion_err!("{table} was changed meanwhile: run the statement again")
}

async fn write<S: Storage>(
    storage: &S,
    definition: &Definition,
    scope: &Scope,
    rows: DataFrame,
) -> Result<Vec<S::Part>> {
    let mut rows = definition.without_stray_nulls(definition.columns_of(rows)?)?;
    if let Some(by) = &definition.design.partitioning {
        rows = rows.with_column(PARTITION, by.name_of_row(scope, &definition.schema)?)?;
    }
    storage.write(definition, rows).await
}

/// The parts of a table that does not exist yet.
pub async fn write_first_rows<S: Storage>(
    storage: &S,
    definition: &Definition,
    mut rows: DataFrame,
) -> Result<Vec<S::Part>> {
    if definition.design.merges_rows() {
        let state = rows.clone().into_parts().0;
        // Keys may become equal only in the table's types.
        let typed = definition.columns_of(rows)?.execute_stream().await?;
        let (arrived, _) = in_order_of_arrival::<S>(typed, &state)?;
        rows = definition.merged(arrived)?;
    }
    write(storage, definition, &Scope::Table, rows).await
}

/// One try at a statement, against one version.
pub struct Attempt<'a, S: Storage> {
    storage: &'a S,
    /// Its subqueries read the same version.
    pub state: SessionState,
    pub version: Arc<Version<S>>,
    pub edit: Edit<S>,
}

impl<S: Storage> Attempt<'_, S> {
    pub fn read(&self, parts: &[S::Part]) -> Result<DataFrame> {
        frame::<S>(S::read(&self.version, &self.version.definition, parts)?, &self.state)
    }

    pub async fn add(&mut self, rows: DataFrame) -> Result<()> {
        let definition = self.edit.definition.as_ref().unwrap_or(&self.version.definition);
        self.edit.add.extend(write(self.storage, definition, &Scope::Table, rows).await?);
        Ok(())
    }

    /// Whether the parts that may meet a `condition` are those of an `earlier` version.
    fn finds_the_same_in(&self, earlier: &Version<S>, condition: &Expr) -> Result<bool> {
        let then = S::candidates(earlier, condition, &self.state)?;
        let now = S::candidates(&self.version, condition, &self.state)?;
        Ok(then == now || (then.len() == now.len() && now.iter().all(|part| then.contains(part))))
    }

    /// Takes out the parts in which `find` finds a row, and counts those rows. All meet the `hint`.
    async fn remove(
        &mut self,
        hint: &Expr,
        find: impl FnOnce(DataFrame) -> Result<DataFrame>,
    ) -> Result<u64> {
        let parts = S::candidates(&self.version, hint, &self.state)?;
        if parts.is_empty() {
            return Ok(0);
        }
        let found = find(frame::<S>(S::numbered(&self.version, &parts)?, &self.state)?)?;
        let mut count = 0;
        for batch in found.aggregate(vec![ident(PART)], vec![count_all()])?.collect().await? {
            let numbers = batch.column(0).as_primitive::<UInt64Type>().values().iter();
            self.edit.remove.extend(numbers.map(|&number| parts[number as usize].clone()));
            count += batch.column(1).as_primitive::<Int64Type>().values().iter().sum::<i64>();
        }
        Ok(count as u64)
    }

    /// Takes out the parts with selected rows, and adds what `change` makes of all their rows.
    async fn rewrite(
        &mut self,
        selection: &Selection,
        change: impl FnOnce(DataFrame) -> Result<DataFrame>,
    ) -> Result<u64> {
        let find = |rows| selection.marked(rows)?.filter(ident(IS_SELECTED));
        let count = self.remove(&selection.condition, find).await?;
        if count > 0 {
            self.add(change(selection.marked(self.read(&self.edit.remove)?)?)?).await?;
        }
        Ok(count)
    }

    pub async fn delete(&mut self, selection: &Selection) -> Result<u64> {
        if selection.condition == lit(true) {
            self.edit.remove = self.version.parts.clone();
            return Ok(self.read(&self.version.parts)?.count().await? as u64);
        }
        self.rewrite(selection, |rows| rows.filter(ident(IS_SELECTED).is_not_true())).await
    }

    pub async fn update(
        &mut self,
        selection: &Selection,
        values: &[(String, Expr)],
    ) -> Result<u64> {
        let definition = self.version.definition.clone();
        let design = &definition.design;
        let is_key = |name: &&String| design.merges_rows() && design.key.contains(name);
        if let Some(name) = values.iter().map(|(name, _)| name).find(is_key) {
            return plan_err!(
                "{name} is part of the {}, and cannot be updated",
                design.model.sql()
            );
        }
        let column = |name: &String| match values.iter().find(|(changed, _)| changed == name) {
            Some((_, value)) => {
                Ok(when(ident(IS_SELECTED), value.clone()).otherwise(ident(name))?.alias(name))
            }
            None => Ok(ident(name)),
        };
        let columns = definition.schema.fields().iter().map(|field| column(field.name()));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        self.rewrite(selection, |rows| rows.select(columns)).await
    }

    /// Merges the `new` parts with those that have one of their keys. `false` if there are none.
    async fn merge(&mut self, new: &[S::Part]) -> Result<bool> {
        let (definition, new) = (self.version.definition.clone(), self.read(new)?);
        if self.version.parts.is_empty() {
            return Ok(false);
        }
        let is_small = new.clone().count().await? <= MOST_HASHED_KEYS;
        let find = |old| {
            let (mut state, plan) = definition.with_keys_of(old, new.clone())?.into_parts();
            state.config_mut().options_mut().optimizer.prefer_hash_join = is_small;
            Ok(DataFrame::new(state, plan))
        };
        if self.remove(&definition.key_ranges(new.clone()).await?, find).await? == 0 {
            return Ok(false);
        }
        let old = self.read(&self.edit.remove)?.with_column(ARRIVAL, lit(0))?;
        self.add(definition.merged(old.union(new.with_column(ARRIVAL, lit(1))?)?)?).await?;
        Ok(true)
    }

    /// Commits the edit together with `earlier` parts, which outlive a lost race.
    pub async fn commit(mut self, earlier: &[S::Part]) -> Result<bool> {
        let own = self.edit.add.clone();
        self.edit.add.extend_from_slice(earlier);
        let Edit { add, remove, definition, marks, .. } = &self.edit;
        if add.is_empty() && remove.is_empty() && definition.is_none() && marks.is_empty() {
            return Ok(true);
        }
        let has_landed = self.storage.commit(&self.version, self.edit).await?;
        if !has_landed {
            self.storage.discard(&own).await;
        }
        Ok(has_landed)
    }
}

impl<S: Storage> Table<S> {
    /// The statement's try number `tries`, which this counts up.
    pub(super) async fn attempt(
        &self,
        tries: &mut usize,
        purpose: Purpose,
        state: &SessionState,
    ) -> Result<Attempt<'_, S>> {
        *tries += 1;
        let version = self.storage.latest().await?;
        let (known, latest) = (&self.definition, &version.definition);
        if *tries > ATTEMPTS || (&known.schema, &known.design) != (&latest.schema, &latest.design) {
            return Err(changed_meanwhile(&self.name));
        }
        let mut state = state.clone();
        state.config_mut().set_extension(PinnedVersions::only(&*self.storage, version.clone()));
        let (add, remove, marks) = Default::default();
        let edit = Edit { purpose, add, remove, definition: None, marks };
        Ok(Attempt { storage: &self.storage, state, version, edit })
    }

    /// Holds for the rows of the partitions that the statement names.
    pub(super) async fn scope_condition(&self, new: Option<DataFrame>) -> Result<Expr> {
        let Definition { schema, design, .. } = self.definition.as_ref();
        match (&self.scope, &design.partitioning, new) {
            (Scope::Table, ..) | (Scope::OfNewRows, None, Some(_)) => Ok(lit(true)),
            (Scope::Named(names), Some(by), _) => by.rows_of(names, schema),
            (Scope::OfNewRows, Some(by), Some(new)) => by.neighbours_of(new, schema).await,
            (Scope::OfNewRows, _, None) => plan_err!("PARTITION (*) is for INSERT OVERWRITE"),
            (_, None, _) => Err(self.has_no_partitions()),
        }
    }

    pub(super) fn has_no_partitions(&self) -> DataFusionError {
        plan_datafusion_err!("{} has no partitions", self.name)
    }

    /// The `rows` have an [`ARRIVAL`]. `false` if another writer has moved one of the `marks`.
    pub(super) async fn insert(
        &self,
        mut rows: DataFrame,
        overwrites: bool,
        marks: &[Mark],
    ) -> Result<bool> {
        let (state, merges) = (rows.clone().into_parts().0, self.definition.design.merges_rows());
        if matches!(self.scope, Scope::Named(_)) && self.definition.design.partitioning.is_none() {
            return Err(self.has_no_partitions());
        }
        if merges {
            rows = self.definition.merged(rows)?;
        }
        let new = write(self.storage.as_ref(), &self.definition, &self.scope, rows).await?;
        let purpose = match (overwrites, merges) {
            (true, _) => Purpose::Overwrite,
            (_, true) => Purpose::Update,
            _ => Purpose::Append,
        };
        // Rows that were made from this table must not replace others than those that they saw.
        let read = PinnedVersions::of(state.config()).get(&*self.storage).await;
        let mut tries = 0;
        loop {
            let prepared = async {
                let mut attempt = self.attempt(&mut tries, purpose, &state).await?;
                for mark in marks {
                    if S::mark(&attempt.version, &mark.id).await? != mark.from {
                        return Ok(None);
                    }
                }
                attempt.edit.marks = marks.to_vec();
                if overwrites {
                    let condition = self.scope_condition(Some(attempt.read(&new)?)).await?;
                    if let Some(read) = &read
                        && !attempt.finds_the_same_in(read, &condition)?
                    {
                        return Err(changed_meanwhile(&self.name));
                    }
                    attempt.delete(&Selection::of(condition)).await?;
                }
                let is_merged = merges && !overwrites && attempt.merge(&new).await?;
                Result::<_>::Ok(Some((attempt, is_merged)))
            };
            let prepared = prepared.await;
            if !matches!(prepared, Ok(Some(_))) {
                self.storage.discard(&new).await;
            }
            let Some((attempt, is_merged)) = prepared? else { return Ok(false) };
            let (kept, spent) = new.split_at(if is_merged { 0 } else { new.len() });
            if attempt.commit(kept).await? {
                self.storage.discard(spent).await;
                break;
            }
        }
        // The rows are in, whatever becomes of this.
        if let Err(error) = self.compact(false, &state).await {
            log::warn!("{} was not compacted: {error}", self.name);
        }
        Ok(true)
    }

    /// Unless it `is_thorough`, this leaves the work to the next writer if another commit comes first.
    pub(super) async fn compact(&self, is_thorough: bool, state: &SessionState) -> Result<()> {
        let mut tries = 0;
        loop {
            let mut attempt = self.attempt(&mut tries, Purpose::Compact, state).await?;
            attempt.edit.remove = S::to_compact(&attempt.version, is_thorough);
            if attempt.edit.remove.is_empty() {
                return Ok(());
            }
            attempt.add(attempt.read(&attempt.edit.remove)?).await?;
            if attempt.commit(&[]).await? || !is_thorough {
                return self.storage.vacuum(GRACE).await;
            }
        }
    }
}
