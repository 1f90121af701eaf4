//! Joins with USING or NATURAL. DataFusion shows one side's key, often that of the side which an outer
//! join fills with NULL. So such joins get an ON, and each mention of a key gets its right value.
//!
//! ```text
//! SELECT * FROM a FULL JOIN b USING (id)
//! SELECT a.* REPLACE (coalesce(a.id, b.id) AS id), b.* EXCEPT (id) FROM a FULL JOIN b ON a.id = b.id
//! ```

mod from;
mod tables;

use std::collections::VecDeque;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Cte, Distinct, Expr, GroupByExpr, Ident, NamedWindowExpr, OrderByKind, Query, Select,
    SelectItem, SetExpr, TableFactor, TableWithJoins, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::column_names::ColumnNames;
use super::tree::{Flow, Tables, flow, name_parts, replace_names, walk};
pub use from::parts;
use from::{FromWalk, sharing_joins};
use tables::{JoinedTables, KeptRows, is_same};

pub fn spell_out(statement: &mut Statement, tables: &Tables) -> Result<()> {
    walk(statement, &mut SharedKeys { names: ColumnNames::new(tables), queries: Vec::new() })
}

struct SharedKeys<'a> {
    names: ColumnNames<'a>,
    /// Those around the node that is visited, from the outermost.
    queries: Vec<OpenQuery>,
}

struct OpenQuery {
    /// How many named queries were in sight before this began.
    outer: usize,
    /// The named queries that the walk has yet to leave. They come before the body.
    unseen: VecDeque<Cte>,
    /// Those of its latest SELECT, for ORDER BY.
    joined: JoinedTables,
}

impl VisitorMut for SharedKeys<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let unseen = query.with.iter().flat_map(|with| &with.cte_tables).cloned().collect();
        let outer = self.names.named_queries.len();
        self.queries.push(OpenQuery { outer, unseen, joined: JoinedTables::default() });
        Flow::Continue(())
    }

    /// Behind an alias the tables have no names, but in a subquery they do.
    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> Flow {
        if let TableFactor::NestedJoin { table_with_joins: from, alias: alias @ Some(_) } = table
            && sharing_joins(from).into_iter().any(KeptRows::is_outer)
        {
            let (from, alias) = (from.as_ref().clone(), alias.take());
            return flow(all_columns_of(from).map(|subquery| {
                *table = TableFactor::Derived { lateral: false, subquery, alias, sample: None };
            }));
        }
        Flow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(spell_out_in(select, &mut self.names).map(|joined| {
            self.queries.last_mut().into_iter().for_each(|query| query.joined = joined.clone());
        }))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        let Some(ended) = self.queries.pop() else { return Flow::Continue(()) };
        self.names.named_queries.truncate(ended.outer);
        if let Some(named) = self.queries.last_mut().and_then(|outer| outer.unseen.pop_front()) {
            self.names.define(&named);
        }
        if let (SetExpr::Select(select), Some(order)) = (query.body.as_ref(), &mut query.order_by)
            && let OrderByKind::Expressions(keys) = &mut order.kind
        {
            for key in keys.iter_mut().filter(|_| !ended.joined.is_empty()) {
                flow(replace_names(&mut key.expr, |name| match output(select, name) {
                    Some(column) => Ok(Some(column)),
                    None => ended.joined.value(name),
                }))?;
            }
        }
        Flow::Continue(())
    }
}

fn all_columns_of(from: TableWithJoins) -> Result<Box<Query>> {
    let mut query = Parser::new(&GenericDialect).try_with_sql("SELECT *")?.parse_query()?;
    if let SetExpr::Select(select) = query.body.as_mut() {
        select.from.push(from);
    }
    Ok(query)
}

/// In ORDER BY, a bare `name` is first that of a column of the result.
fn output(select: &Select, name: &[Ident]) -> Option<Expr> {
    let [name] = name else { return None };
    let as_written = || Expr::Identifier(name.clone());
    select.projection.iter().find_map(|item| match item {
        SelectItem::ExprWithAlias { alias, .. } => is_same(alias, name).then(as_written),
        SelectItem::UnnamedExpr(column) => {
            is_same(name_parts(column)?.last()?, name).then(|| column.clone())
        }
        SelectItem::QualifiedWildcard(_, options) => {
            let mut replaced = options.opt_replace.as_ref()?.items.iter();
            replaced.any(|item| is_same(&item.column_name, name)).then(as_written)
        }
        _ => None,
    })
}

/// Gives the tables whose keys ORDER BY must be told.
fn spell_out_in(select: &mut Select, names: &mut ColumnNames) -> Result<JoinedTables> {
    let kinds = Vec::from_iter(select.from.iter_mut().flat_map(sharing_joins));
    if kinds.is_empty() {
        return Ok(JoinedTables::default());
    }
    // Either side's key is right after an inner join. Only WHERE could not choose one.
    let rewrites = kinds.into_iter().any(KeptRows::is_outer);
    let joined = FromWalk::new(names, rewrites).all(&mut select.from)?;
    select.selection.iter_mut().try_for_each(|condition| joined.resolve(condition))?;
    if !rewrites {
        return Ok(JoinedTables::default());
    }
    for item in std::mem::take(&mut select.projection) {
        select.projection.extend(columns(item, &joined)?);
    }
    let mut others = Vec::from_iter(select.having.iter_mut().chain(&mut select.qualify));
    if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
        others.extend(keys);
    }
    if let Some(Distinct::On(keys)) = &mut select.distinct {
        others.extend(keys);
    }
    for window in &mut select.named_window {
        if let NamedWindowExpr::WindowSpec(window) = &mut window.1 {
            others.extend(&mut window.partition_by);
            others.extend(window.order_by.iter_mut().map(|key| &mut key.expr));
        }
    }
    others.into_iter().try_for_each(|expr| joined.resolve(expr))?;
    Ok(joined)
}

fn columns(mut item: SelectItem, joined: &JoinedTables) -> Result<Vec<SelectItem>> {
    match &mut item {
        SelectItem::Wildcard(options) => return joined.wildcards(options),
        SelectItem::UnnamedExpr(expr) => {
            let written = expr.clone();
            joined.resolve(expr)?;
            if let Expr::Identifier(alias) = written
                && name_parts(expr).is_none()
            {
                item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
        }
        SelectItem::ExprWithAlias { expr, .. } => joined.resolve(expr)?,
        _ => {}
    }
    Ok(vec![item])
}
