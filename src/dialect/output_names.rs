//! Gives each column of a result the spelling of the alias or the table that it comes from.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{self, DdlStatement, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    self, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias,
    TableFactor,
};

use super::tree::{Tables, alias_of, explained, name_of, tables_of};

/// The names that a query's columns may have, in their order. A wildcard adds all that it could.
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
        let mut scope = Scope { tables, named_queries: Vec::new() };
        Self(query.map(|query| scope.query(query)).unwrap_or_default())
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

struct Scope<'a> {
    tables: &'a Tables,
    /// Those of the WITH clauses in sight, with their columns.
    named_queries: Vec<(String, Vec<String>)>,
}

impl Scope<'_> {
    fn query(&mut self, query: &Query) -> Vec<String> {
        let outer = self.named_queries.len();
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            let columns = listed(&named.alias).unwrap_or_else(|| self.query(&named.query));
            self.named_queries.push((named.alias.name.value.clone(), columns));
        }
        let mut body = query.body.as_ref();
        while let SetExpr::SetOperation { left, .. } = body {
            body = left;
        }
        let columns = match body {
            SetExpr::Select(select) => self.select(select),
            SetExpr::Query(query) => self.query(query),
            _ => Vec::new(),
        };
        self.named_queries.truncate(outer);
        columns
    }

    fn select(&mut self, select: &Select) -> Vec<String> {
        let from: Vec<_> = tables_of(select)
            .into_iter()
            .map(|table| (name_of(table), self.table(table)))
            .collect();
        let columns_of = |qualifier: Option<&ast::Ident>| {
            let qualifier = qualifier.map(|name| name.value.to_lowercase());
            let is_meant = move |name: Option<&ast::Ident>| {
                qualifier.is_none() || name.map(|name| name.value.to_lowercase()) == qualifier
            };
            from.iter().filter(move |(name, _)| is_meant(*name)).flat_map(|(_, columns)| columns)
        };
        let column = |qualifier, name: &ast::Ident| {
            let exact = columns_of(qualifier).find(|column| **column == name.value);
            exact
                .or_else(|| {
                    columns_of(qualifier)
                        .find(|column| column.to_lowercase() == name.value.to_lowercase())
                })
                .cloned()
        };
        let mut names = Vec::new();
        for item in &select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => names.push(alias.value.clone()),
                SelectItem::UnnamedExpr(ast::Expr::Identifier(name)) => {
                    names.extend(column(None, name))
                }
                SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(parts)) => {
                    if let [.., table, name] = &parts[..] {
                        names.extend(column(Some(table), name));
                    }
                }
                SelectItem::Wildcard(_) => names.extend(columns_of(None).cloned()),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    _,
                ) => {
                    names.extend(
                        columns_of(table.0.last().and_then(|part| part.as_ident())).cloned(),
                    );
                }
                _ => {}
            }
        }
        names
    }

    fn table(&mut self, table: &TableFactor) -> Vec<String> {
        if let Some(columns) = alias_of(table).and_then(listed) {
            return columns;
        }
        match table {
            TableFactor::Derived { subquery, .. } => self.query(subquery),
            TableFactor::Table { name, .. } => {
                let Ok(name) = object_name_to_table_reference(name.clone(), true) else {
                    return Vec::new();
                };
                let is_it = |named: &str| {
                    name.schema().is_none() && named.eq_ignore_ascii_case(name.table())
                };
                if let Some((_, columns)) =
                    self.named_queries.iter().rfind(|(named, _)| is_it(named))
                {
                    return columns.clone();
                }
                let schemas = self
                    .tables
                    .iter()
                    .filter(|(known, _)| *known == name)
                    .map(|(_, table)| table.schema());
                schemas
                    .flat_map(|schema| {
                        Vec::from_iter(schema.fields().iter().map(|f| f.name().clone()))
                    })
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}

/// The columns in `AS t (a, b)`.
fn listed(alias: &TableAlias) -> Option<Vec<String>> {
    let names = alias.columns.iter().map(|column| column.name.value.clone());
    (!alias.columns.is_empty()).then(|| names.collect())
}
