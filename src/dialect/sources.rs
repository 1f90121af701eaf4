//! Plans the query of an INSERT or a CREATE TABLE apart from its statement. DataFusion would give the
//! table's columns to each VALUES inside that query, and so cast or refuse its rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, SetExpr, TableFactor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::tree::explained;

pub async fn statement_to_plan(
    mut statement: Statement,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let source = match explained(&mut statement) {
        Statement::Statement(sql) => source_of(sql),
        _ => None,
    };
    let Some(source) = source.filter(|query| !matches!(*query.body, SetExpr::Values(_))) else {
        return state.statement_to_plan(statement).await;
    };
    let stand_in =
        Parser::new(&GenericDialect).try_with_sql("SELECT * FROM source()")?.parse_query()?;
    let query = ast::Statement::Query(std::mem::replace(source, stand_in));
    let rows = state.statement_to_plan(Statement::Statement(query.into())).await?;
    let mut state = state.clone();
    // Under a UNIQUE KEY, the query's ORDER BY decides which row stays.
    state.config_mut().options_mut().sql_parser.enable_subquery_sort_elimination = false;
    state.register_relation_planner(Arc::new(Source(rows)))?;
    state.statement_to_plan(statement).await
}

fn source_of(statement: &mut ast::Statement) -> Option<&mut Box<ast::Query>> {
    match statement {
        ast::Statement::Insert(insert) => insert.source.as_mut(),
        ast::Statement::CreateTable(table) if !table.columns.is_empty() => table.query.as_mut(),
        ast::Statement::Prepare { statement, .. } => source_of(statement),
        _ => None,
    }
}

/// Stands for the only relation that is left in the statement.
#[derive(Debug)]
struct Source(LogicalPlan);

impl RelationPlanner for Source {
    fn plan_relation(
        &self,
        _: TableFactor,
        _: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(self.0.clone(), None))))
    }
}
