//! From text to what a statement will do. Nothing here changes a table, a file or a setting.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{self, DdlStatement, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::policy::READ_ONLY;
use super::{BehaviorSession, Dialect, ignored, limits, paths, prepared, time_zone, variables};
use crate::dialect::{
    self, CatalogCommand, Command, SqlMode, TableClauses, TableCommand, TableVerb, tree,
};
use crate::lake;
use crate::tables::Scope;

pub enum Action {
    Catalog(CatalogCommand),
    SetSqlMode(SqlMode),
    Table(TableCommand),
    Plan { plan: Box<LogicalPlan>, clauses: TableClauses },
}

impl Action {
    /// Whether it changes no more than the session's database, mode, zone or prepared statements.
    fn only_reads(&self) -> Result<bool> {
        use logical_expr::Statement::{Deallocate, Prepare, ResetVariable, SetVariable};
        use {CatalogCommand as Catalog, LogicalPlan as Plan};
        let plan = match self {
            Self::SetSqlMode(_) => return Ok(true),
            Self::Catalog(command) => {
                return Ok(matches!(
                    command,
                    Catalog::Use(_) | Catalog::Switch(_) | Catalog::Show { .. }
                ));
            }
            Self::Table(command) => {
                return Ok(matches!(
                    command.verb,
                    TableVerb::ShowCreate | TableVerb::ShowPartitions
                ));
            }
            Self::Plan { plan, .. } => plan,
        };
        let mut only_reads = true;
        plan.apply_with_subqueries(|step| {
            only_reads &= match step {
                Plan::Statement(SetVariable(set)) => set.variable == time_zone::SETTING,
                Plan::Statement(ResetVariable(reset)) => reset.variable == time_zone::SETTING,
                Plan::Statement(other) => matches!(other, Prepare(_) | Deallocate(_)),
                other => !matches!(other, Plan::Copy(_) | Plan::Ddl(_) | Plan::Dml(_)),
            };
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(only_reads)
    }

    pub fn with_parameters(self, values: Vec<ScalarValue>) -> Result<Self> {
        match self {
            _ if values.is_empty() => Ok(self),
            Self::Plan { plan, clauses } if plan.get_parameter_names()?.len() == values.len() => {
                Ok(Self::Plan { plan: Box::new(prepared::with_values(*plan, values)?), clauses })
            }
            _ => plan_err!("the statement does not have {} parameters", values.len()),
        }
    }
}

/// DataFusion refuses these words in CREATE VIEW.
fn take_if_not_exists(statement: &mut Statement) -> bool {
    let Statement::Statement(sql) = statement else { return false };
    let ast::Statement::CreateView(view) = sql.as_mut() else { return false };
    std::mem::take(&mut view.if_not_exists)
}

fn is_prepare_without_types(statement: &Statement) -> bool {
    let Statement::Statement(sql) = statement else { return false };
    matches!(sql.as_ref(), ast::Statement::Prepare { data_types, .. } if data_types.is_empty())
}

impl BehaviorSession {
    pub(super) async fn plan(&self, sql: &str, notices: &mut Vec<String>) -> Result<Action> {
        let action = self.action_of(sql, notices).await?;
        if self.policy.is_read_only && !action.only_reads()? {
            return plan_err!(
                "{READ_ONLY}: it cannot change tables, files or DataFusion's settings"
            );
        }
        Ok(action)
    }

    async fn action_of(&self, sql: &str, notices: &mut Vec<String>) -> Result<Action> {
        let mut command = self.parse(sql)?;
        self.restoring.iter().for_each(|kept| kept.complete(&mut command));
        self.restore(sql, notices).await?;
        let (mut statement, clauses) = match self.spell_out_like(command).await? {
            Command::Catalog(command) => {
                self.policy.check_command(&command)?;
                return Ok(Action::Catalog(command));
            }
            Command::CreateExternalTable(mut table) => {
                self.catalogs.seen_from(&self.context).complete(&mut table)?;
                (Statement::CreateExternalTable(table), TableClauses::Scope(Scope::Table))
            }
            Command::Table(command) => return Ok(Action::Table(command)),
            Command::Other(statement, clauses) => match variables::new_sql_mode(&statement)? {
                Some(mode) if self.dialect == Dialect::Doris => {
                    return Ok(Action::SetSqlMode(mode));
                }
                _ => (statement, *clauses),
            },
        };
        let infers_types = is_prepare_without_types(&statement);
        let may_exist = take_if_not_exists(&mut statement);
        let plan = match self.plan_statement(statement, notices).await? {
            LogicalPlan::Ddl(DdlStatement::CreateView(view))
                if may_exist && self.context.table_exist(view.name.clone())? =>
            {
                LogicalPlanBuilder::empty(false).build()?
            }
            // DataFusion lists the types that it has inferred as if they had been declared.
            LogicalPlan::Statement(logical_expr::Statement::Prepare(kept)) if infers_types => {
                let kept = logical_expr::Prepare { fields: Vec::new(), ..kept };
                LogicalPlan::Statement(logical_expr::Statement::Prepare(kept))
            }
            LogicalPlan::Statement(logical_expr::Statement::Execute(call)) => {
                self.prepared.bind(call, self.context.state()).await?
            }
            plan => time_zone::check(plan)?,
        };
        self.policy.check_plan(&plan)?;
        Ok(Action::Plan { plan: Box::new(plan), clauses })
    }

    fn parse(&self, sql: &str) -> Result<Command> {
        limits::check(dialect::tokens(sql, self.sql_mode()).0)?;
        let state = self.context.state();
        let parser = &state.config_options().sql_parser;
        match self.dialect {
            Dialect::Doris => dialect::parse(
                sql,
                self.sql_mode(),
                &self.catalogs.home,
                parser.recursion_limit.get(),
            ),
            Dialect::DataFusion => {
                state.sql_to_statement(sql, &parser.dialect).and_then(dialect::plain)
            }
        }
    }

    async fn plan_statement(
        &self,
        mut statement: Statement,
        notices: &mut Vec<String>,
    ) -> Result<LogicalPlan> {
        ignored::refuse(&mut statement)?;
        time_zone::respell(&mut statement);
        self.fill_variables(&mut statement)?;
        let mut paths = paths::open(&self.context.state(), &mut statement, &self.policy).await?;
        loop {
            let state = paths.add_to(self.context.state());
            let tables = tree::tables(&statement, &state).await?;
            let plan = match self.dialect {
                Dialect::Doris => dialect::plan(statement.clone(), &tables, &state).await,
                Dialect::DataFusion => {
                    dialect::plan_plain(statement.clone(), &tables, &state).await
                }
            };
            if !paths.revise(plan.as_ref().ok(), &state).await? {
                let remarks = tables.iter().flat_map(|(_, table)| lake::remarks(table.as_ref()));
                notices.extend(remarks.cloned());
                return plan;
            }
        }
    }
}
