//! Carries out a planned statement, as far as `SessionContext::sql` would.

use std::sync::Arc;

use datafusion::common::{Result, TableReference, not_impl_err, plan_err};
use datafusion::datasource::{TableProvider, ViewTable};
use datafusion::logical_expr::{
    CreateView, DdlStatement, LogicalPlan, LogicalPlanBuilder, Statement, WriteOp,
};
use datafusion::prelude::DataFrame;

use super::plan::Action;
use super::{BehaviorSession, changes, constants, own_tables};
use crate::calendar::assign_in_zone;
use crate::dialect::TableClauses;
use crate::tables::PinnedVersions;

impl BehaviorSession {
    pub(super) async fn run(&self, action: Action, notices: &mut Vec<String>) -> Result<DataFrame> {
        let (plan, clauses) = match action {
            Action::Catalog(command) => {
                return self.catalogs.seen_from(&self.context).run(command).await;
            }
            Action::SetSqlMode(mode) => {
                self.set_sql_mode(mode);
                return self.nothing();
            }
            Action::Table(command) => return self.run_table_command(command).await,
            Action::Plan { plan, clauses } => (*plan, clauses),
        };
        let pinned = Arc::new(PinnedVersions::default());
        let mut state = self.context.state();
        state.config_mut().set_extension(pinned.clone());
        let plan = match plan {
            // These are kept, and must not hold today's values.
            LogicalPlan::Ddl(DdlStatement::CreateView(_)) | LogicalPlan::Statement(_) => plan,
            _ => constants::inline(plan, &state).await?,
        };
        let plan = assign_in_zone(plan, state.config_options().execution.time_zone.as_deref());
        let plan = match (plan, clauses) {
            (LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)), clauses) => {
                match clauses {
                    TableClauses::AddedColumns(design) => self.add_columns(table, design).await?,
                    TableClauses::Design(design) => {
                        notices.extend(self.create_table(table, design, state).await?)
                    }
                    TableClauses::Scope(_) => {
                        notices.extend(self.create_table(table, Default::default(), state).await?)
                    }
                }
                return self.nothing();
            }
            (plan, TableClauses::Scope(scope)) => own_tables::within(plan, scope)?,
            (plan, _) => plan,
        };
        match plan {
            LogicalPlan::Dml(change)
                if !matches!(change.op, WriteOp::Insert(_))
                    && own_tables::changes_own_table(&change) =>
            {
                return self.change_rows(change, &state).await;
            }
            _ if changes::changes_rows(&plan)? => {
                return changes::guard(plan, state);
            }
            LogicalPlan::Ddl(DdlStatement::CreateView(view)) => self.create_view(view).await?,
            LogicalPlan::Statement(Statement::Prepare(statement)) => {
                self.prepared.add(statement)?
            }
            LogicalPlan::Statement(Statement::Deallocate(old)) => {
                self.prepared.remove(&old.name)?
            }
            setting @ LogicalPlan::Statement(
                Statement::SetVariable(_) | Statement::ResetVariable(_),
            ) => {
                self.context.execute_logical_plan(setting).await?;
                crate::functions::apply_memory_limit(&mut self.context.state_ref().write())?;
            }
            plan => {
                let (mut state, plan) = self.context.execute_logical_plan(plan).await?.into_parts();
                state.config_mut().set_extension(pinned);
                return Ok(DataFrame::new(state, plan));
            }
        }
        self.nothing()
    }

    pub(super) fn nothing(&self) -> Result<DataFrame> {
        Ok(DataFrame::new(self.context.state(), LogicalPlanBuilder::empty(false).build()?))
    }

    /// Unlike DataFusion, keeps the plan without its casts, which depend on the time zone.
    async fn create_view(&self, view: CreateView) -> Result<()> {
        self.check_new(&view.name, &view.input, view.or_replace, view.temporary)?;
        let (state, plan) = (self.context.state(), Arc::unwrap_or_clone(view.input));
        let today = constants::inline(plan.clone(), &state).await?;
        state.analyzer().execute_and_check(today, state.config_options(), |_, _| {})?;
        self.register(&view.name, Arc::new(ViewTable::new(plan, view.definition)), view.or_replace)
    }

    pub(super) fn check_new(
        &self,
        name: &TableReference,
        query: &LogicalPlan,
        replaces: bool,
        is_temporary: bool,
    ) -> Result<()> {
        if is_temporary {
            return not_impl_err!("TEMPORARY is not supported: all sessions share their tables");
        }
        if !replaces && self.context.table_exist(name.clone())? {
            return plan_err!("Table '{name}' already exists");
        }
        query.schema().as_ref().clone().strip_qualifiers().check_names()
    }

    pub(super) fn register(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        replaces: bool,
    ) -> Result<()> {
        if replaces {
            self.context.deregister_table(name.clone())?;
        }
        self.context.register_table(name.clone(), table).map(drop)
    }
}
