//! The names that a SELECT gives its own columns: a field is headed by its name, and an alias may be
//! used in later columns, in WHERE and in HAVING.

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, GroupByExpr, Ident, Select, SelectItem, VisitorMut,
};

use super::functions::typed_call;
use super::tree::{
    EachSelect, Flow, copy, flow, is_alike, name_of, replace_names, replace_names_outside,
    tables_of, walk,
};

pub fn name_fields(statement: &mut Statement) -> Result<()> {
    walk(statement, &mut FieldNames)
}

pub fn reuse(statement: &mut Statement) -> Result<()> {
    walk(statement, &mut EachSelect(reuse_in))
}

struct FieldNames;

/// What the column would be called, if it is a name or a field.
fn last_name(item: &SelectItem) -> Option<&Ident> {
    match item {
        SelectItem::ExprWithAlias { alias: name, .. }
        | SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(name),
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last(),
        SelectItem::UnnamedExpr(Expr::CompoundFieldAccess { access_chain, .. }) => {
            match access_chain.last()? {
                AccessExpr::Dot(Expr::Identifier(name)) => Some(name),
                _ => None,
            }
        }
        _ => None,
    }
}

impl VisitorMut for FieldNames {
    type Break = DataFusionError;

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        let is_star = |item: &SelectItem| {
            matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
        };
        if select.projection.iter().any(is_star) {
            return Flow::Continue(());
        }
        let tables = Vec::from_iter(tables_of(select).into_iter().filter_map(name_of).cloned());
        // In HAVING and QUALIFY, an alias would take the place of a column.
        let mut taken = Vec::from_iter(select.projection.iter().filter_map(last_name).cloned());
        for mut condition in [select.having.clone(), select.qualify.clone()].into_iter().flatten() {
            flow(replace_names(&mut condition, |parts| {
                taken.extend(parts.first().cloned());
                Ok(None)
            }))?;
        }
        for item in &mut select.projection {
            let is_field = match &*item {
                SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
                    !matches!(&parts[..], [.., table, _] if tables.iter().any(|own| is_alike(own, table)))
                }
                SelectItem::UnnamedExpr(expr) => matches!(expr, Expr::CompoundFieldAccess { .. }),
                _ => false,
            };
            let is_free =
                |name: &&Ident| taken.iter().filter(|other| is_alike(other, name)).count() == 1;
            if let Some(alias) = last_name(item).filter(|name| is_field && is_free(name)).cloned()
                && let SelectItem::UnnamedExpr(expr) = item
            {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
        }
        Flow::Continue(())
    }
}

/// A column of the same name wins, which shows only when the statement is planned. In HAVING it
/// wins only where it can be meant: in a call, or as a key of the groups.
fn reuse_in(select: &mut Select) -> Result<()> {
    let keys = if select.having.is_some() { possible_keys(select)? } else { Vec::new() };
    let resolve = |expr: &mut Expr, earlier: &[(&Ident, &Expr)]| {
        replace_names(expr, |parts| {
            let Some(value) = aliased(parts, earlier) else { return Ok(None) };
            Ok(Some(typed_call("_column_or", [Expr::Identifier(parts[0].clone()), copy(value)?])))
        })
    };
    let mut earlier = Vec::new();
    for item in &mut select.projection {
        match item {
            SelectItem::UnnamedExpr(expr) if !earlier.is_empty() => resolve(expr, &earlier)?,
            SelectItem::ExprWithAlias { expr, alias } => {
                resolve(expr, &earlier)?;
                earlier.push((&*alias, &*expr));
            }
            _ => {}
        }
    }
    select.selection.iter_mut().try_for_each(|condition| resolve(condition, &earlier))?;
    let Some(condition) = &mut select.having else { return Ok(()) };
    earlier.retain(|(alias, _)| !keys.iter().any(|key| is_alike(key, alias)));
    replace_names_outside(condition, is_call, |parts| {
        aliased(parts, &earlier).map(|value| Ok(Expr::Nested(copy(value)?.into()))).transpose()
    })
}

fn aliased<'a>(parts: &[Ident], aliases: &[(&Ident, &'a Expr)]) -> Option<&'a Expr> {
    let [name] = parts else { return None };
    aliases.iter().find(|(alias, _)| is_alike(name, alias)).map(|&(_, value)| value)
}

fn is_call(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(_))
}

/// The names that stand outside calls in GROUP BY, or in a column that it may refer to.
fn possible_keys(select: &Select) -> Result<Vec<Ident>> {
    let written = match &select.group_by {
        GroupByExpr::Expressions(keys, _) => &keys[..],
        GroupByExpr::All(_) => &[],
    };
    let columns = select.projection.iter().filter_map(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    let mut names = Vec::new();
    for expr in written.iter().chain(columns) {
        replace_names_outside(&mut expr.clone(), is_call, |parts| {
            names.extend_from_slice(parts);
            Ok(None)
        })?;
    }
    Ok(names)
}
