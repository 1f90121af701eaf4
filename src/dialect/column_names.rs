//! The names of a query's columns, as far as its text and the tables show them before it is planned.

use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    self, Cte, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias,
    TableFactor,
};

use super::tree::{Tables, alias_of, name_of, tables_of};

/// Stands for any number of columns whose names only planning shows.
pub const UNKNOWN: &str = "\0";

/// Leaves out a computed column without an alias. A wildcard adds all that it could.
pub struct ColumnNames<'a> {
    tables: &'a Tables,
    /// Those of the WITH clauses in sight, with their columns.
    pub named_queries: Vec<(String, Vec<String>)>,
}

impl<'a> ColumnNames<'a> {
    pub fn new(tables: &'a Tables) -> Self {
        Self { tables, named_queries: Vec::new() }
    }

    /// Brings a query of a WITH clause into sight.
    pub fn define(&mut self, named: &Cte) {
        let columns = listed(&named.alias).unwrap_or_else(|| self.query(&named.query));
        self.named_queries.push((named.alias.name.value.clone(), columns));
    }

    pub fn query(&mut self, query: &Query) -> Vec<String> {
        let outer = self.named_queries.len();
        query.with.iter().flat_map(|with| &with.cte_tables).for_each(|named| self.define(named));
        let mut body = query.body.as_ref();
        while let SetExpr::SetOperation { left, .. } = body {
            body = left;
        }
        let columns = match body {
            SetExpr::Select(select) => self.select(select),
            SetExpr::Query(query) => self.query(query),
            _ => vec![UNKNOWN.into()],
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
            let alike = || {
                columns_of(qualifier)
                    .find(|column| column.to_lowercase() == name.value.to_lowercase())
            };
            exact.or_else(alike).map_or(UNKNOWN, String::as_str).to_owned()
        };
        let mut names = Vec::new();
        for item in &select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => names.push(alias.value.clone()),
                SelectItem::UnnamedExpr(ast::Expr::Identifier(name)) => {
                    names.push(column(None, name))
                }
                SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(parts)) => {
                    if let [.., table, name] = &parts[..] {
                        names.push(column(Some(table), name));
                    }
                }
                SelectItem::Wildcard(_) => names.extend(columns_of(None).cloned()),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    _,
                ) => {
                    let before = names.len();
                    names.extend(
                        columns_of(table.0.last().and_then(|part| part.as_ident())).cloned(),
                    );
                    // It may be a struct.
                    names.extend((names.len() == before).then(|| UNKNOWN.into()));
                }
                _ => {}
            }
        }
        names
    }

    pub fn table(&mut self, table: &TableFactor) -> Vec<String> {
        if let Some(columns) = alias_of(table).and_then(listed) {
            return columns;
        }
        match table {
            TableFactor::Derived { subquery, .. } => self.query(subquery),
            TableFactor::Table { name, .. } => {
                let Ok(name) = object_name_to_table_reference(name.clone(), true) else {
                    return vec![UNKNOWN.into()];
                };
                let is_it = |named: &str| {
                    name.schema().is_none() && named.eq_ignore_ascii_case(name.table())
                };
                if let Some((_, columns)) =
                    self.named_queries.iter().rfind(|(named, _)| is_it(named))
                {
                    return columns.clone();
                }
                match self.tables.iter().find(|(known, _)| *known == name) {
                    Some((_, table)) => {
                        table.schema().fields().iter().map(|field| field.name().clone()).collect()
                    }
                    None => vec![UNKNOWN.into()],
                }
            }
            _ => vec![UNKNOWN.into()],
        }
    }
}

/// The columns in `AS t (a, b)`.
fn listed(alias: &TableAlias) -> Option<Vec<String>> {
    let names = alias.columns.iter().map(|column| column.name.value.clone());
    (!alias.columns.is_empty()).then(|| names.collect())
}
