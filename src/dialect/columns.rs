//! Column names that ignore letter case.
//!
//! While it is planned, a statement has one spelling for each name: that of its first table, else of
//! its first alias. Every mention is respelled so, and a table that spells it otherwise gets a list
//! of column aliases. [`OutputNames`](super::output_names::OutputNames) then gives the result's
//! columns their own spellings back.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result, TableReference};

use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    self, AssignmentTarget, ExcludeSelectItem, Expr, Ident, JoinConstraint, ObjectName,
    ObjectNamePart, PivotValueSource, Query, Select, SelectItem, TableAlias, TableAliasColumnDef,
    TableFactor, TableObject, TableWithJoins, VisitorMut,
};

use super::tree::{Flow, Tables, alias_of, explained, walk};
use super::{pivot, using};

pub fn ignore_case(statement: &mut Statement, tables: &Tables) -> Result<()> {
    let mut names = Spellings::default();
    for (reference, table) in tables {
        names.add_table(reference.clone(), table.schema());
    }
    walk(statement, &mut Aliases(&mut names))?;
    if let Statement::CopyTo(copy) = explained(statement) {
        for name in &mut copy.partitioned_by {
            *name = names.spelling(name).unwrap_or(name).to_owned();
        }
    }
    walk(statement, &mut names)
}

#[derive(Default)]
struct Spellings {
    /// By lower case. `None` where a table has two columns that differ only in case.
    spellings: HashMap<String, Option<String>>,
    /// What may stand before a column's name, in lower case.
    qualifiers: HashSet<String>,
    tables: HashMap<TableReference, SchemaRef>,
}

impl Spellings {
    fn add(&mut self, name: &str) {
        self.spellings.entry(name.to_lowercase()).or_insert_with(|| Some(name.into()));
    }

    fn add_table(&mut self, reference: TableReference, schema: SchemaRef) {
        let mut seen = HashSet::new();
        for name in schema.fields().iter().map(|field| field.name()) {
            self.add(name);
            if !seen.insert(name.to_lowercase()) {
                self.spellings.insert(name.to_lowercase(), None);
            }
        }
        self.tables.insert(reference, schema);
    }

    fn spelling(&self, name: &str) -> Option<&str> {
        self.spellings.get(&name.to_lowercase())?.as_deref()
    }

    fn respell(&self, name: &mut Ident) {
        if let Some(spelling) = self.spelling(&name.value) {
            spell(name, spelling);
        }
    }

    fn schema(&self, table: &ObjectName) -> Option<&SchemaRef> {
        self.tables.get(&object_name_to_table_reference(table.clone(), true).ok()?)
    }

    fn respell_keys(&self, from: &mut TableWithJoins) {
        for join in &mut from.joins {
            if let (_, Some(JoinConstraint::Using(keys))) = using::parts(&mut join.join_operator) {
                keys.iter_mut().flat_map(last).for_each(|name| self.respell(name));
            }
        }
    }

    /// A column that is written to has its table's own spelling.
    fn respell_target(&self, table: &ObjectName, column: &mut ObjectName) {
        for name in last(column) {
            let fields = self.schema(table).into_iter().flat_map(|schema| schema.fields());
            let matches: Vec<_> =
                fields.filter(|field| field.name().eq_ignore_ascii_case(&name.value)).collect();
            if let [field] = matches[..] {
                *name = Ident::with_quote('"', field.name());
            }
        }
    }
}

fn spell(name: &mut Ident, spelling: &str) {
    let is_folded = name.quote_style.is_none() && name.value.to_ascii_lowercase() == spelling;
    if !is_folded {
        *name = Ident { value: spelling.into(), quote_style: Some('"'), span: name.span };
    }
}

fn last(name: &mut ObjectName) -> impl Iterator<Item = &mut Ident> {
    name.0.last_mut().into_iter().filter_map(|part| match part {
        ObjectNamePart::Identifier(name) => Some(name),
        ObjectNamePart::Function(_) => None,
    })
}

fn alias_mut(table: &mut TableFactor) -> Option<&mut TableAlias> {
    use TableFactor::*;
    match table {
        Table { alias, .. }
        | Derived { alias, .. }
        | Function { alias, .. }
        | UNNEST { alias, .. }
        | Pivot { alias, .. }
        | NestedJoin { alias, .. } => alias.as_mut(),
        _ => None,
    }
}

/// Collects the names that a statement itself brings in.
struct Aliases<'a>(&'a mut Spellings);

impl Aliases<'_> {
    fn add(&mut self, alias: &TableAlias) {
        self.0.qualifiers.insert(alias.name.value.to_lowercase());
        alias.columns.iter().for_each(|column| self.0.add(&column.name.value));
    }
}

impl VisitorMut for Aliases<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        query
            .with
            .iter()
            .flat_map(|with| &with.cte_tables)
            .for_each(|table| self.add(&table.alias));
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.0.add(&alias.value);
            }
        }
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> Flow {
        alias_of(table).into_iter().for_each(|alias| self.add(alias));
        if let TableFactor::Pivot { value_source: PivotValueSource::List(values), .. } = table {
            values.iter().for_each(|value| self.0.add(&pivot::column_name(value)));
        }
        Flow::Continue(())
    }

    fn pre_visit_relation(&mut self, table: &mut ObjectName) -> Flow {
        self.0
            .qualifiers
            .extend(table.0.iter().filter_map(|part| Some(part.as_ident()?.value.to_lowercase())));
        Flow::Continue(())
    }
}

impl VisitorMut for Spellings {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        match expr {
            Expr::Identifier(name) => self.respell(name),
            // Qualifiers, then the column, then the fields of a struct.
            Expr::CompoundIdentifier(parts) => {
                let column = parts
                    .iter()
                    .position(|part| !self.qualifiers.contains(&part.value.to_lowercase()));
                let column = column.unwrap_or(parts.len() - 1);
                self.respell(&mut parts[column]);
                // Two fields may differ only in case.
                parts[column + 1..].iter_mut().for_each(|field| field.quote_style = Some('"'));
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                if let (
                    Expr::Identifier(table),
                    Some(ast::AccessExpr::Dot(Expr::Identifier(column))),
                ) = (root.as_mut(), access_chain.first_mut())
                    && self.qualifiers.contains(&table.value.to_lowercase())
                {
                    self.respell(column);
                }
            }
            _ => {}
        }
        Flow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let tables = query.with.iter_mut().flat_map(|with| &mut with.cte_tables);
        tables
            .flat_map(|table| &mut table.alias.columns)
            .for_each(|column| self.respell(&mut column.name));
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => self.respell(alias),
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                    let excluded =
                        options.opt_exclude.iter_mut().flat_map(|excluded| match excluded {
                            ExcludeSelectItem::Single(name) => std::slice::from_mut(name),
                            ExcludeSelectItem::Multiple(names) => names,
                        });
                    let excepted = (options.opt_except.iter_mut()).flat_map(|except| {
                        [&mut except.first_element]
                            .into_iter()
                            .chain(&mut except.additional_elements)
                    });
                    let replaced =
                        options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items);
                    let names = excluded
                        .flat_map(last)
                        .chain(excepted)
                        .chain(replaced.map(|item| &mut item.column_name));
                    names.for_each(|name| self.respell(name));
                }
                _ => {}
            }
        }
        select.from.iter_mut().for_each(|from| self.respell_keys(from));
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> Flow {
        if let TableFactor::NestedJoin { table_with_joins, .. } = table {
            self.respell_keys(table_with_joins);
        }
        if let TableFactor::Table { name, alias, args: None, .. } = table
            && let Some(schema) = self.schema(name)
            && schema
                .fields()
                .iter()
                .any(|field| self.spelling(field.name()).is_some_and(|name| name != field.name()))
            && let Some(name) = last(name).next()
        {
            let own =
                TableAlias { explicit: true, name: name.clone(), columns: Vec::new(), at: None };
            let columns = &mut alias.get_or_insert(own).columns;
            if columns.is_empty() {
                let column = |name: &String| TableAliasColumnDef {
                    name: Ident::with_quote('"', name),
                    data_type: None,
                };
                columns.extend(schema.fields().iter().map(|field| column(field.name())));
            }
        }
        alias_mut(table)
            .into_iter()
            .flat_map(|alias| &mut alias.columns)
            .for_each(|column| self.respell(&mut column.name));
        Flow::Continue(())
    }

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> Flow {
        match statement {
            ast::Statement::Insert(ast::Insert {
                table: TableObject::TableName(table),
                columns,
                ..
            }) => {
                columns.iter_mut().for_each(|column| self.respell_target(table, column));
            }
            ast::Statement::Update(ast::Update { table, assignments, .. }) => {
                for assignment in assignments {
                    if let (TableFactor::Table { name, .. }, AssignmentTarget::ColumnName(column)) =
                        (&table.relation, &mut assignment.target)
                    {
                        self.respell_target(name, column);
                    }
                }
            }
            _ => {}
        }
        Flow::Continue(())
    }
}
