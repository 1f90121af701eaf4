//! A session that reads paths as tables and, if asked, the SQL of Doris and DLA.
//!
//! Text becomes tokens, tokens become a [`Command`], and a syntax tree is rewritten to DataFusion's
//! before it is planned. The text itself is never edited.

mod catalog;
mod changes;
mod clauses;
mod columns;
mod functions;
mod lateral;
mod parse;
mod paths;
mod planner;
mod secrets;
mod servers;
mod tree;
mod unique;

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Constraints, DataFusionError, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;

use crate::{BehaviorBuilder, lake};
use catalog::Catalogs;
use parse::Command;
pub use secrets::redact;

/// The SQL that a [`BehaviorSession`] speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum), value(rename_all = "lower"))]
pub enum Dialect {
    /// DataFusion's SQL with the statements and meanings of Doris and DLA
    Doris,
    /// DataFusion's SQL, unchanged
    DataFusion,
}

/// A `SessionContext` in which a quoted path is a table, COPY takes a store's options, and errors
/// show no secrets. Clones share their tables and settings.
///
/// ```
/// use datafusion::execution::SessionStateBuilder;
/// use datafusion_behavior::{BehaviorSession, Dialect};
///
/// # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
/// let session = BehaviorSession::new(SessionStateBuilder::new_with_default_features(), Dialect::Doris)?;
/// assert!(session.sql("SELECT 1 / 4").await?.to_string().await?.contains("0.25"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct BehaviorSession {
    context: SessionContext,
    dialect: Dialect,
    catalogs: Arc<Catalogs>,
    notify: Arc<dyn Fn(&str) + Send + Sync>,
}

impl fmt::Debug for BehaviorSession {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("BehaviorSession")
            .field("dialect", &self.dialect)
            .finish_non_exhaustive()
    }
}

impl BehaviorSession {
    /// Builds the session with [`BehaviorBuilder::build_with_behavior`].
    pub fn new(mut builder: SessionStateBuilder, dialect: Dialect) -> Result<Self> {
        if dialect == Dialect::Doris {
            builder.expr_planners().get_or_insert_default().insert(0, Arc::new(planner::Division));
            let types = planner::Types { host: builder.type_planner().take() };
            builder = builder.with_type_planner(Arc::new(types));
            // The host's functions come later, and so keep their names.
            builder.scalar_functions().get_or_insert_default().splice(0..0, functions::all());
        }
        let context = SessionContext::new_with_state(builder.build_with_behavior()?);
        let catalogs = Arc::new(Catalogs::new(context.clone()));
        Ok(Self { context, dialect, catalogs, notify: Arc::new(|_| {}) })
    }

    /// Calls `notify` with remarks for the user, such as that a new table lives only in memory.
    pub fn on_notice(self, notify: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { notify: Arc::new(notify), ..self }
    }

    /// The context underneath, for DataFrames and for registering tables.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Plans one statement. Like `SessionContext::sql`, it carries out DDL at once.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        self.run(sql).await.map_err(|error| secrets::scrub(error, sql))
    }

    async fn run(&self, sql: &str) -> Result<DataFrame> {
        let state = self.context.state();
        let parser = &state.config_options().sql_parser;
        let command = match self.dialect {
            Dialect::Doris => parse::parse(sql, &self.catalogs.home, parser.recursion_limit.get())?,
            Dialect::DataFusion => Command::Other(state.sql_to_statement(sql, &parser.dialect)?),
        };
        match command {
            Command::Catalog(command) => self.catalogs.run(command).await,
            Command::CreateExternalTable(mut table) => {
                self.catalogs.complete(&mut table)?;
                self.context
                    .execute_logical_plan(self.plan(Statement::CreateExternalTable(table)).await?)
                    .await
            }
            Command::CreateTable { statement, key } => self.create_table(statement, key).await,
            Command::Other(statement) => {
                let plan = self.plan(statement).await?;
                let may_set_limit = matches!(plan, LogicalPlan::Statement(_));
                let frame = self.context.execute_logical_plan(plan).await?;
                if may_set_limit {
                    crate::functions::apply_memory_limit(&mut self.context.state_ref().write())?;
                }
                Ok(frame)
            }
        }
    }

    async fn plan(&self, mut statement: Statement) -> Result<LogicalPlan> {
        let state = paths::open(self.context.state(), &mut statement).await?;
        let tables = tree::tables(&statement, &state).await?;
        if self.dialect == Dialect::Doris {
            lateral::rewrite(&mut statement)?;
            functions::rename(&mut statement)?;
            columns::ignore_case(&mut statement, &tables)?;
        }
        let remarks: Vec<_> =
            tables.iter().flat_map(|(_, table)| lake::remarks(table.as_ref())).collect();
        match state.statement_to_plan(statement).await {
            Ok(plan) => {
                remarks.into_iter().for_each(|remark| (self.notify)(remark));
                changes::guard(paths::check_partitions(plan)?, &state)
            }
            Err(error) if remarks.is_empty() => Err(error),
            Err(error) => Err(DataFusionError::Plan(
                remarks
                    .iter()
                    .fold(error.message().into(), |all, remark| format!("{all}\n{remark}")),
            )),
        }
    }

    async fn create_table(
        &self,
        statement: Statement,
        key: Option<clauses::Key>,
    ) -> Result<DataFrame> {
        let mut plan = self.plan(statement).await?;
        let LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) = &mut plan else {
            return self.context.execute_logical_plan(plan).await;
        };
        // DataFusion trusts a constraint without enforcing it, and then DISTINCT keeps duplicates.
        table.constraints = Constraints::default();
        let unique = key.map(|key| key.unique_columns(table.input.schema())).transpose()?.flatten();
        let name = table.name.clone();
        let is_new = !(table.if_not_exists && self.context.table_exist(name.clone())?);
        let done = self.context.execute_logical_plan(plan).await?;
        if is_new {
            if let Some(key) = unique {
                unique::enforce(&self.context, name.clone(), key).await?;
            }
            (self.notify)(&format!(
                "{name} lives in memory until the session ends; COPY saves its rows."
            ));
        }
        Ok(done)
    }
}
