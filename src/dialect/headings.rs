//! MySQL heads a column with the text of its expression, and programs find it by that.

use datafusion::arrow::datatypes::{FieldRef, Fields};
use datafusion::sql::sqlparser::ast::{self, Expr, SelectItem, SetExpr, SetQuantifier};
use datafusion::sql::sqlparser::parser::Parser;

use super::SqlMode;
use super::grammar::DorisGrammar;
use super::parse::tokenize;
use super::tree::written_text;

/// The `fields` of the result of `sql`, with `sum(n)` for DataFusion's `sum(t.n)`.
pub fn as_written(fields: &Fields, sql: &str, mode: SqlMode) -> Fields {
    let (items, mut fields) = (select_list(sql, mode).unwrap_or_default(), fields.to_vec());
    let is_one = |item: &&SelectItem| match item {
        SelectItem::UnnamedExpr(Expr::Function(call)) => {
            !call.name.to_string().eq_ignore_ascii_case("unnest")
        }
        item => matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. }),
    };
    // A wildcard or a struct has any number of columns, so only the places around all of them are known.
    items.iter().take_while(is_one).zip(&mut fields).for_each(rename);
    items.iter().rev().take_while(is_one).zip(fields.iter_mut().rev()).for_each(rename);
    fields.into()
}

fn rename((item, field): (&SelectItem, &mut FieldRef)) {
    let SelectItem::UnnamedExpr(expr) = item else { return };
    let name = match expr {
        Expr::Identifier(name) => name.value.clone(),
        Expr::CompoundIdentifier(parts) if let [first, .., last] = &parts[..] => {
            if first.value.starts_with('@') { expr.to_string() } else { last.value.clone() }
        }
        _ => written_text(expr).map_or_else(|| expr.to_string(), Into::into),
    };
    *field = field.as_ref().clone().with_name(name).into();
}

fn select_list(sql: &str, mode: SqlMode) -> Option<Vec<SelectItem>> {
    let grammar = DorisGrammar(mode);
    let tokens = tokenize(sql, &grammar, super::HOME).ok()?;
    let statement = Parser::new(&grammar).with_tokens_with_locations(tokens).parse_statement();
    let ast::Statement::Query(query) = statement.ok()? else { return None };
    let mut body = SetExpr::Query(query);
    loop {
        body = match body {
            SetExpr::Select(select) => return Some(select.projection),
            SetExpr::SetOperation {
                left,
                set_quantifier: SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None,
                ..
            } => *left,
            SetExpr::Query(inner) if inner.pipe_operators.is_empty() => *inner.body,
            _ => return None,
        };
    }
}
