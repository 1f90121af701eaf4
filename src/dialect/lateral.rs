//! `FROM t LATERAL VIEW explode(a) v AS e` becomes `FROM (SELECT *, unnest(a) AS e FROM t) AS t`.

use datafusion::common::{DataFusionError, Result, internal_err, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, LateralView, Query, Select, SelectItem, SetExpr, TableAlias, TableFactor,
    VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::tree::{Flow, call, fill, flow, for_each_expr, walk};

/// Each generator, its number of arguments, and the array whose elements it gives.
const GENERATORS: [(&str, usize, &str); 3] = [
    ("explode", 1, "$1"),
    ("explode_split", 2, "split_by_string($1, $2)"),
    ("explode_bitmap", 1, "bitmap_to_array($1)"),
];

pub fn rewrite(statement: &mut Statement) -> Result<()> {
    walk(statement, &mut Rewriter::default())
}

/// For each open query, the names of its views and of the tables that took their columns.
#[derive(Default)]
struct Rewriter(Vec<Vec<(Ident, Ident)>>);

impl VisitorMut for Rewriter {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> Flow {
        self.0.push(Vec::new());
        Flow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        let mut renames = Vec::new();
        for mut view in std::mem::take(&mut select.lateral_views) {
            requalify(&mut view, &renames);
            flow(attach(view, select).map(|rename| renames.push(rename)))?;
        }
        requalify(select, &renames);
        self.0.last_mut().into_iter().for_each(|open| open.clone_from(&renames));
        Flow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        requalify(&mut query.order_by, &self.0.pop().unwrap_or_default());
        Flow::Continue(())
    }
}

fn requalify(node: &mut impl VisitMut, renames: &[(Ident, Ident)]) {
    if renames.is_empty() {
        return;
    }
    for_each_expr(node, |expr| {
        if let Expr::CompoundIdentifier(parts) = expr
            && let Some((_, table)) =
                renames.iter().find(|(view, _)| view.value.eq_ignore_ascii_case(&parts[0].value))
        {
            parts[0] = table.clone();
        }
    });
}

/// As in Doris, a view belongs to the table before it. Gives the names of both.
fn attach(view: LateralView, select: &mut Select) -> Result<(Ident, Ident)> {
    let (Some(from), Some(name), [column]) = (
        select.from.last_mut(),
        view.lateral_view_name.0.last().and_then(|part| part.as_ident()),
        &view.lateral_col_alias[..],
    ) else {
        return plan_err!("write FROM table LATERAL VIEW explode(array) name AS column");
    };
    let table = from.joins.last_mut().map_or(&mut from.relation, |join| &mut join.relation);
    let table_name = match table {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } => Some(&alias.name),
        TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
        _ => None,
    };
    let table_name = table_name.unwrap_or(name).clone();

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
