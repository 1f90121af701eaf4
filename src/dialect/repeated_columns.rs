//! DataFusion refuses two columns of one name, and to it a cast does not change a name. So the later
//! of two such columns gets an alias.

use datafusion::common::Result;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Select, SelectItem, Value};

use super::tree::{
    EachSelect, for_each_expr, is_alike, name_of, name_parts, normalized, replace_names, tables_of,
    walk,
};

pub fn tell_apart(statement: &mut Statement) -> Result<()> {
    walk(statement, &mut EachSelect(tell_apart_in))
}

/// What DataFusion makes a column's name of.
struct Outline {
    /// Without casts, and without the tables before its columns.
    bare: Expr,
    tables: Vec<Ident>,
}

impl Outline {
    fn of(expr: &Expr, from: &[Ident]) -> Result<Self> {
        let (mut bare, mut tables) = (expr.clone(), Vec::new());
        for_each_expr(&mut bare, |part| {
            if let Expr::Cast { expr: inner, .. } | Expr::Nested(inner) = part {
                *part = std::mem::replace(inner.as_mut(), Expr::value(Value::Null));
            }
            Ok(())
        })?;
        replace_names(&mut bare, |parts| {
            Ok(match parts {
                [column] => Some(Expr::Identifier(normalized(column))),
                [table, column] if from.iter().any(|own| is_alike(own, table)) => {
                    tables.push(normalized(table));
                    Some(Expr::Identifier(normalized(column)))
                }
                _ => None,
            })
        })?;
        Ok(Self { bare, tables })
    }

    /// A column without a table is in only one.
    fn repeats(&self, other: &Self) -> bool {
        self.bare == other.bare
            && (self.tables == other.tables || self.tables.is_empty() || other.tables.is_empty())
    }
}

fn tell_apart_in(select: &mut Select) -> Result<()> {
    let tables = tables_of(select);
    let from = Vec::from_iter(tables.iter().copied().filter_map(name_of).cloned());
    let (mut has_star, mut aliases, mut unnamed) = (false, Vec::new(), Vec::new());
    for (at, item) in select.projection.iter().enumerate() {
        match item {
            SelectItem::ExprWithAlias { alias, .. } => aliases.push(alias.clone()),
            SelectItem::UnnamedExpr(expr) => unnamed.push((at, expr.clone())),
            SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                let is_all = match item {
                    SelectItem::QualifiedWildcard(table, _) => {
                        tables.len() == 1
                            && from.iter().any(|only| table.to_string() == format!("{only}.*"))
                    }
                    _ => true,
                };
                has_star |= is_all && options.opt_except.is_none() && options.opt_exclude.is_none();
                let replaced = options.opt_replace.iter().flat_map(|replace| &replace.items);
                aliases.extend(replaced.map(|item| item.column_name.clone()));
            }
            _ => {}
        }
    }
    // A plain column keeps its name, wherever it stands.
    unnamed.sort_by_key(|(_, expr)| name_parts(expr).is_none());
    let mut seen = Vec::new();
    for (at, expr) in unnamed {
        let outline = Outline::of(&expr, &from)?;
        let is_column = matches!(outline.bare, Expr::Identifier(_));
        let name = name_parts(&expr).and_then(<[_]>::last).filter(|_| is_column);
        let is_alias = |name: &Ident| aliases.iter().any(|alias| is_alike(alias, name));
        let is_taken = name.is_some_and(is_alias) || has_star && is_column;
        if !is_taken && !seen.iter().any(|earlier| outline.repeats(earlier)) {
            seen.push(outline);
            continue;
        }
        let text = name.map_or_else(|| expr.to_string(), |name| name.value.clone());
        let mut alias = Ident::with_quote('"', text);
        // The text of a cast differs from the name that is taken.
        let mut is_free = matches!(expr, Expr::Cast { .. });
        while !is_free || is_alias(&alias) {
            (alias.value, is_free) = (format!("{}_{}", alias.value, at + 1), true);
        }
        aliases.push(alias.clone());
        select.projection[at] = SelectItem::ExprWithAlias { expr, alias };
    }
    Ok(())
}
