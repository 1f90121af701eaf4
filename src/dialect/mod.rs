//! A session that reads paths as tables and, if asked, the SQL of Doris and DLA.
//!
//! Text becomes tokens, tokens become a [`Command`], and a syntax tree is rewritten to DataFusion's
//! before it is planned. The text itself is never edited.

mod bitmap_counts;
mod catalog;
mod changes;
mod clauses;
mod columns;
mod digits;
mod functions;
mod grammar;
mod ignored;
mod lateral;
mod limits;
mod memory_table;
mod output_names;
mod parse;
mod paths;
mod planner;
mod prepared;
mod secrets;
mod servers;
mod time_zone;
mod tree;

use std::fmt;
use std::sync::Arc;

use datafusion::common::{
    Constraints, DataFusionError, Result, TableReference, not_impl_err, plan_err,
};
use datafusion::datasource::{TableProvider, ViewTable};
use datafusion::execution::{FunctionRegistry, SessionStateBuilder};
use datafusion::logical_expr::{
    self, CreateMemoryTable, CreateView, DdlStatement, LogicalPlan, LogicalPlanBuilder,
};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;

use crate::{BehaviorBuilder, calendar, lake};
use catalog::Catalogs;
use memory_table::MemoryTable;
use output_names::OutputNames;
use parse::Command;
use prepared::PreparedStatements;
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
    prepared: Arc<PreparedStatements>,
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
        let mut state = calendar::install(builder).build_with_behavior()?;
        if dialect == Dialect::Doris {
            state.register_function_rewrite(Arc::new(digits::DigitsAsDates))?;
            state.add_analyzer_rule(Arc::new(bitmap_counts::CountIdsInBitmaps));
        }
        let context = SessionContext::new_with_state(state);
        let catalogs = Arc::new(Catalogs::new(context.clone()));
        Ok(Self { context, dialect, catalogs, prepared: Arc::default(), notify: Arc::new(|_| {}) })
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
        limits::check(sql)?;
        let state = self.context.state();
        let parser = &state.config_options().sql_parser;
        let command = match self.dialect {
            Dialect::Doris => parse::parse(sql, &self.catalogs.home, parser.recursion_limit.get())?,
            Dialect::DataFusion => Command::Other(state.sql_to_statement(sql, &parser.dialect)?),
        };
        let (statement, key) = match command {
            Command::Catalog(command) => return self.catalogs.run(command).await,
            Command::CreateExternalTable(mut table) => {
                self.catalogs.complete(&mut table)?;
                (Statement::CreateExternalTable(table), None)
            }
            Command::CreateTable { statement, key } => (statement, key),
            Command::Other(statement) => (statement, None),
        };
        let plan = self.plan(statement).await?;
        if changes::changes_rows(&plan)? {
            return changes::guard(plan, state);
        }
        match plan {
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => {
                self.create_table(table, key).await?
            }
            LogicalPlan::Ddl(DdlStatement::CreateView(view)) => self.create_view(view)?,
            LogicalPlan::Statement(logical_expr::Statement::Prepare(prepare)) => {
                self.prepared.add(prepare)?
            }
            LogicalPlan::Statement(logical_expr::Statement::Deallocate(old)) => {
                self.prepared.remove(&old.name)?
            }
            LogicalPlan::Statement(logical_expr::Statement::Execute(call)) => {
                return self.prepared.execute(call, state).await;
            }
            setting @ LogicalPlan::Statement(_) => {
                let done = self.context.execute_logical_plan(time_zone::check(setting)?).await?;
                crate::functions::apply_memory_limit(&mut self.context.state_ref().write())?;
                return Ok(done);
            }
            plan => return self.context.execute_logical_plan(plan).await,
        }
        Ok(DataFrame::new(state, LogicalPlanBuilder::empty(false).build()?))
    }

    async fn plan(&self, mut statement: Statement) -> Result<LogicalPlan> {
        ignored::refuse(&mut statement)?;
        time_zone::respell(&mut statement);
        let state = paths::open(self.context.state(), &mut statement).await?;
        let tables = tree::tables(&statement, &state).await?;
        let mut names = OutputNames::default();
        if self.dialect == Dialect::Doris {
            lateral::rewrite(&mut statement)?;
            functions::rename(&mut statement)?;
            names = OutputNames::of(&mut statement, &tables);
            columns::ignore_case(&mut statement, &tables)?;
        }
        let remarks: Vec<_> =
            tables.iter().flat_map(|(_, table)| lake::remarks(table.as_ref())).collect();
        match state.statement_to_plan(statement).await {
            Ok(plan) => {
                remarks.into_iter().for_each(|remark| (self.notify)(remark));
                names.restore(plan)
            }
            Err(error) if remarks.is_empty() => Err(error),
            Err(error) => Err(DataFusionError::Plan(
                remarks
                    .iter()
                    .fold(error.message().into(), |all, remark| format!("{all}\n{remark}")),
            )),
        }
    }

    /// Unlike DataFusion, keeps the table that it replaces until the new one is whole.
    async fn create_table(
        &self,
        mut table: CreateMemoryTable,
        key: Option<clauses::Key>,
    ) -> Result<()> {
        let name = table.name.clone();
        let unique = key.map(|key| key.unique_columns(table.input.schema())).transpose()?.flatten();
        if table.if_not_exists && self.context.table_exist(name.clone())? {
            return Ok(());
        }
        self.check_new(&name, &table.input, table.or_replace, table.temporary)?;
        if self.dialect == Dialect::Doris {
            // DataFusion trusts a constraint without enforcing it, and then DISTINCT keeps duplicates.
            table.constraints = Constraints::default();
        }
        let table =
            MemoryTable::create(table, unique.unwrap_or_default(), &self.context.state()).await?;
        self.replace(&name, Arc::new(table))?;
        (self.notify)(&format!(
            "{name} lives in memory until the session ends; COPY saves its rows."
        ));
        Ok(())
    }

    /// Unlike DataFusion, keeps the plan without its casts, which depend on the time zone.
    fn create_view(&self, view: CreateView) -> Result<()> {
        self.check_new(&view.name, &view.input, view.or_replace, view.temporary)?;
        let (state, plan) = (self.context.state(), Arc::unwrap_or_clone(view.input));
        state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| {})?;
        self.replace(&view.name, Arc::new(ViewTable::new(plan, view.definition)))
    }

    fn check_new(
        &self,
        name: &TableReference,
        query: &LogicalPlan,
        replaces: bool,
        is_temporary: bool,
    ) -> Result<()> {
        if is_temporary {
            return not_impl_err!(
                "TEMPORARY is not supported: every table and view ends with the session"
            );
        }
        if !replaces && self.context.table_exist(name.clone())? {
            return plan_err!("Table '{name}' already exists");
        }
        query.schema().as_ref().clone().strip_qualifiers().check_names()
    }

    fn replace(&self, name: &TableReference, table: Arc<dyn TableProvider>) -> Result<()> {
        self.context.deregister_table(name.clone())?;
        self.context.register_table(name.clone(), table).map(drop)
    }
}
