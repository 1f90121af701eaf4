//! `FROM t LATERAL VIEW explode(a) v AS e` becomes `FROM (SELECT *, unnest(a) AS e FROM t) AS t`.

use datafusion::common::{DataFusionError, Result, internal_err, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, ExceptSelectItem, Expr, Ident, LateralView, ObjectNamePart, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, VisitMut,
    VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::tree::{Flow, call, fill, flow, name_of, tables_of, visit, walk};

/// Each generator, its number of arguments, and the array whose elements it gives.
const GENERATORS: [(&str, usize, &str); 3] = [
    ("explode", 1, "$1"),
    // Empty text has no pieces, and still gives a row.
    (
        "explode_split",
        2,
        "CASE WHEN CAST($1 AS VARCHAR) = '' THEN [''] ELSE split_by_string($1, $2) END",
    ),
    ("explode_bitmap", 1, "bitmap_to_array($1)"),
];

pub fn rewrite(statement: &mut Statement) -> Result<()> {
    walk(statement, &mut Rewriter::default())
}

/// Qualifiers, each with the one that takes its place.
type Renames = Vec<(Ident, Ident)>;

/// The renames of each open query, for its ORDER BY.
#[derive(Default)]
struct Rewriter(Vec<Renames>);

impl VisitorMut for Rewriter {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> Flow {
        self.0.push(Vec::new());
        Flow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        let mut renames = Renames::new();
        for mut view in std::mem::take(&mut select.lateral_views) {
            requalify(&mut view, &renames);
            flow(attach(view, select).map(|rename| renames.push(rename)))?;
        }
        if !renames.is_empty() {
            avoid_capture(select, &mut renames);
            requalify(select, &renames);
        }
        self.0.last_mut().into_iter().for_each(|open| open.clone_from(&renames));
        Flow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        requalify(&mut query.order_by, &self.0.pop().unwrap_or_default());
        Flow::Continue(())
    }
}

fn is_same(a: &Ident, b: &Ident) -> bool {
    a.value.eq_ignore_ascii_case(&b.value)
}

/// If a subquery has a table named like the one that took the views' columns, that one gets a new name.
fn avoid_capture(select: &mut Select, renames: &mut Renames) {
    let table = renames[0].1.clone();
    let mut scopes = Requalifier { renames: &[], bound: Vec::new(), ever_bound: Vec::new() };
    // The table itself stands in a subquery by now, and is no rival.
    let from = std::mem::take(&mut select.from);
    visit(select, &mut scopes);
    select.from = from;
    if !scopes.ever_bound.iter().any(|name| is_same(name, &table)) {
        return;
    }
    let fresh = Ident { value: format!("{}_{}", table.value, renames[0].0.value), ..table.clone() };
    if let Some(TableFactor::Derived { alias: Some(alias), .. }) = last_table(select) {
        alias.name = fresh.clone();
    }
    renames.push((table, fresh.clone()));
    renames.iter_mut().for_each(|(_, new)| *new = fresh.clone());
}

fn requalify(node: &mut impl VisitMut, renames: &[(Ident, Ident)]) {
    if !renames.is_empty() {
        visit(node, &mut Requalifier { renames, bound: Vec::new(), ever_bound: Vec::new() });
    }
}

/// Renames qualifiers, except where a subquery has a table of that name.
struct Requalifier<'a> {
    renames: &'a [(Ident, Ident)],
    /// The tables of each open subquery, then those of its open SELECT.
    bound: Vec<Vec<Ident>>,
    ever_bound: Vec<Ident>,
}

impl Requalifier<'_> {
    fn rename(&self, name: &mut Ident) {
        if !self.bound.iter().flatten().any(|table| is_same(table, name))
            && let Some((_, new)) = self.renames.iter().find(|(old, _)| is_same(old, name))
        {
            *name = new.clone();
        }
    }
}

impl VisitorMut for Requalifier<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> Flow {
        self.bound.push(Vec::new());
        Flow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Flow {
        self.bound.pop();
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        // They stay in sight for the query's ORDER BY.
        if let Some(bound) = self.bound.last_mut() {
            *bound = tables_of(select).into_iter().filter_map(name_of).cloned().collect();
            self.ever_bound.extend_from_slice(bound);
        }
        for item in &mut select.projection {
            if let SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                _,
            ) = item
                && let [ObjectNamePart::Identifier(name)] = &mut name.0[..]
            {
                self.rename(name);
            }
        }
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        match expr {
            Expr::CompoundIdentifier(parts) => {
                parts.iter_mut().take(1).for_each(|name| self.rename(name))
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                if let (Expr::Identifier(name), [AccessExpr::Dot(_), ..]) =
                    (root.as_mut(), &access_chain[..])
                {
                    self.rename(name);
                }
            }
            _ => {}
        }
        Flow::Continue(())
    }
}

fn last_table(select: &mut Select) -> Option<&mut TableFactor> {
    let from = select.from.last_mut()?;
    Some(from.joins.last_mut().map_or(&mut from.relation, |join| &mut join.relation))
}

/// As in Doris, a view belongs to the table before it. Gives the names of both.
fn attach(view: LateralView, select: &mut Select) -> Result<(Ident, Ident)> {
    let (Some(table), Some(name), [column]) = (
        last_table(select),
        view.lateral_view_name.0.last().and_then(|part| part.as_ident()),
        &view.lateral_col_alias[..],
    ) else {
        return plan_err!("write FROM table LATERAL VIEW explode(array) name AS column");
    };
    let table_name = name_of(table).unwrap_or(name).clone();

    narrow_wildcards(&mut select.projection, &table_name, name, column);
    let Some(table) = last_table(select) else { return internal_err!("a table is gone") };
    let mut subquery =
        Parser::new(&GenericDialect).try_with_sql("SELECT * FROM t")?.parse_query()?;
    let SetExpr::Select(inner) = subquery.body.as_mut() else {
        return internal_err!("a SELECT is not one");
    };
    inner.from[0].relation = table.clone();
    inner
        .projection
        .push(SelectItem::ExprWithAlias { expr: elements(&view)?, alias: column.clone() });
    let alias =
        TableAlias { explicit: true, name: table_name.clone(), columns: Vec::new(), at: None };
    *table = TableFactor::Derived { lateral: false, subquery, alias: Some(alias), sample: None };
    Ok((name.clone(), table_name))
}

/// Table and view become one, but `table.*` and `view.*` must keep to their own columns.
fn narrow_wildcards(items: &mut [SelectItem], table: &Ident, view: &Ident, column: &Ident) {
    for item in items {
        let SelectItem::QualifiedWildcard(
            SelectItemQualifiedWildcardKind::ObjectName(name),
            options,
        ) = item
        else {
            continue;
        };
        let is_of = |owner| matches!(&name.0[..], [ObjectNamePart::Identifier(name)] if is_same(name, owner));
        if is_of(view) {
            *item = SelectItem::UnnamedExpr(Expr::CompoundIdentifier(vec![
                view.clone(),
                column.clone(),
            ]));
        } else if is_of(table) && options.opt_exclude.is_none() {
            let except =
                ExceptSelectItem { first_element: column.clone(), additional_elements: Vec::new() };
            match &mut options.opt_except {
                Some(others) => others.additional_elements.push(column.clone()),
                none => *none = Some(except),
            }
        }
    }
}

fn elements(view: &LateralView) -> Result<Expr> {
    let called =
        if let Expr::Function(function) = &view.lateral_view { call(function) } else { None };
    let (name, arguments) = called.unwrap_or_default();
    let base = name.strip_suffix("_outer").unwrap_or(&name);
    let Some((.., array)) =
        GENERATORS.iter().find(|&&(known, arity, _)| known == base && arity == arguments.len())
    else {
        return plan_err!(
            "LATERAL VIEW takes explode(array), explode_split(text, delimiter) or explode_bitmap(bitmap), each also with _outer"
        );
    };
    match view.outer || base != name {
        true => fill(
            &format!("unnest(CASE WHEN size({array}) > 0 THEN {array} ELSE [NULL] END)"),
            &arguments,
        ),
        false => fill(&format!("unnest({array})"), &arguments),
    }
}
