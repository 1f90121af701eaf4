//! Joins with USING or NATURAL. DataFusion shows one side's key, often that of the side which an outer
//! join fills with NULL. So such joins get an ON, and each mention of a key gets its right value.
//!
//! ```text
//! SELECT * FROM a FULL JOIN b USING (id)
//! SELECT a.* REPLACE (coalesce(a.id, b.id) AS id), b.* EXCEPT (id) FROM a FULL JOIN b ON a.id = b.id
//! ```

mod joins;

use std::collections::VecDeque;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Cte, Distinct, Expr, GroupByExpr, Ident, NamedWindowExpr, OrderByKind, Query, Select,
    SelectItem, SetExpr, VisitorMut,
};

use super::column_names::ColumnNames;
use super::tree::{Flow, Tables, flow, walk};
use joins::JoinedTables;
pub use joins::parts;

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
            let aliases = aliases(select);
            for key in keys {
                flow(ended.joined.resolve(&mut key.expr, &aliases))?;
            }
        }
        Flow::Continue(())
    }
}

/// After the grouping, these hide the columns of the same name.
fn aliases(select: &Select) -> Vec<Ident> {
    let alias = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.clone()),
        _ => None,
    };
    select.projection.iter().filter_map(alias).collect()
}

/// Gives the tables whose keys ORDER BY must be told.
fn spell_out_in(select: &mut Select, names: &mut ColumnNames) -> Result<JoinedTables> {
    let Some((joined, has_outer_join)) = JoinedTables::of(select, names)? else {
        return Ok(JoinedTables::default());
    };
    select.selection.iter_mut().try_for_each(|condition| joined.resolve(condition, &[]))?;
    // Either side's key is right after an inner join. Only WHERE could not choose one.
    if !has_outer_join {
        return Ok(JoinedTables::default());
    }
    let aliases = aliases(select);
    for item in std::mem::take(&mut select.projection) {
        select.projection.extend(columns(item, &joined)?);
    }
    let mut early = Vec::<&mut Expr>::new();
    if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
        early.extend(keys);
    }
    if let Some(Distinct::On(keys)) = &mut select.distinct {
        early.extend(keys);
    }
    for window in &mut select.named_window {
        if let NamedWindowExpr::WindowSpec(window) = &mut window.1 {
            early.extend(&mut window.partition_by);
            early.extend(window.order_by.iter_mut().map(|key| &mut key.expr));
        }
    }
    early.into_iter().try_for_each(|expr| joined.resolve(expr, &[]))?;
    for late in select.having.iter_mut().chain(&mut select.qualify) {
        joined.resolve(late, &aliases)?;
    }
    Ok(joined)
}

fn columns(mut item: SelectItem, joined: &JoinedTables) -> Result<Vec<SelectItem>> {
    match &mut item {
        SelectItem::Wildcard(options) => return joined.wildcards(options),
        SelectItem::UnnamedExpr(expr) => {
            let written = expr.clone();
            joined.resolve(expr, &[])?;
            if let Expr::Identifier(alias) = written
                && !matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
            {
                item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
        }
        SelectItem::ExprWithAlias { expr, .. } => joined.resolve(expr, &[])?,
        _ => {}
    }
    Ok(vec![item])
}
