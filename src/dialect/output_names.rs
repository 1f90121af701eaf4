//! Gives each column of a result the spelling of the alias or the table that it comes from.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{self, DdlStatement, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{self, Query};

use super::column_names::ColumnNames;
use super::tree::{Tables, explained};

/// The names that a query's columns may have, in their order.
#[derive(Default)]
pub struct OutputNames(Vec<String>);

impl OutputNames {
    pub fn of(statement: &mut Statement, tables: &Tables) -> Self {
        let query = match explained(statement) {
            Statement::Statement(statement) => query_of(statement),
            Statement::CopyTo(copy) => match &copy.source {
                CopyToSource::Query(query) => Some(query.as_ref()),
                CopyToSource::Relation(_) => None,
            },
            _ => None,
        };
        Self(query.map(|query| ColumnNames::new(tables).query(query)).unwrap_or_default())
    }

    pub fn restore(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let restore_input = |plan: LogicalPlan| {
            Ok(plan.map_children(|input| self.restore(input).map(Transformed::yes))?.data)
        };
        match plan {
            _ if self.0.is_empty() => Ok(plan),
            LogicalPlan::Copy(mut copy) => {
                copy.input = Arc::new(self.restore(Arc::unwrap_or_clone(copy.input))?);
                let names =
                    Vec::from_iter(copy.input.schema().fields().iter().map(|field| field.name()));
                for partition in
                    copy.partition_by.iter_mut().filter(|name| !names.contains(&&**name))
                {
                    let own =
                        names.iter().find(|name| name.to_lowercase() == partition.to_lowercase());
                    *partition = own.map_or(partition.clone(), |own| own.to_string());
                }
                Ok(LogicalPlan::Copy(copy))
            }
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(_) | DdlStatement::CreateView(_))
            | LogicalPlan::Statement(logical_expr::Statement::Prepare(_)) => restore_input(plan),
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => Ok(plan),
            query => self.rename(query),
        }
    }

    fn rename(&self, query: LogicalPlan) -> Result<LogicalPlan> {
        let mut spellings = HashMap::<_, VecDeque<_>>::new();
        self.0
            .iter()
            .for_each(|name| spellings.entry(name.to_lowercase()).or_default().push_back(name));
        let mut changed = false;
        let respell = |column: datafusion::common::Column| {
            let spelling =
                spellings.get_mut(&column.name.to_lowercase()).and_then(VecDeque::pop_front);
            // A table may have two columns that differ only in case.
            let is_free = |name: &&String| !query.schema().has_column_with_unqualified_name(name);
            let Some(spelling) = spelling.filter(is_free) else { return Expr::from(column) };
            changed = true;
            let table = column.relation.clone();
            Expr::from(column).alias_qualified(table, spelling)
        };
        let columns: Vec<_> = query.schema().columns().into_iter().map(respell).collect();
        if changed { LogicalPlanBuilder::from(query).project(columns)?.build() } else { Ok(query) }
    }
}

/// The query whose columns name those of the statement's result, table or view.
fn query_of(statement: &ast::Statement) -> Option<&Query> {
    match statement {
        ast::Statement::Query(query) => Some(query),
        ast::Statement::CreateTable(table) if table.columns.is_empty() => table.query.as_deref(),
        ast::Statement::CreateView(view) if view.columns.is_empty() => Some(&view.query),
        ast::Statement::Prepare { statement, .. } => query_of(statement),
        _ => None,
    }
}
