//! Helpers for rewriting syntax trees.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result, TableReference, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, Query, Select, Subscript, TableAlias, TableFactor,
    TableWithJoins, Value, ValueWithSpan, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::parser::Parser;

use super::grammar::DorisGrammar;

pub type Flow = ControlFlow<DataFusionError>;

pub fn flow(result: Result<()>) -> Flow {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

pub type Tables = Vec<(TableReference, Arc<dyn TableProvider>)>;

/// Those of the tables that a statement names which exist.
pub async fn tables(statement: &Statement, state: &SessionState) -> Result<Tables> {
    let mut tables = Vec::new();
    for reference in state.resolve_table_references(statement)? {
        let Ok(database) = state.schema_for_ref(reference.clone()) else { continue };
        tables.extend(database.table(reference.table()).await?.map(|table| (reference, table)));
    }
    Ok(tables)
}

/// The statement itself, or the one that it explains.
pub fn explained(statement: &mut Statement) -> &mut Statement {
    match statement {
        Statement::Explain(explain) => explained(&mut explain.statement),
        other => other,
    }
}

/// DataFusion's own statements take no visitor.
pub fn walk(
    statement: &mut Statement,
    visitor: &mut dyn VisitorMut<Break = DataFusionError>,
) -> Result<()> {
    let visitor = &mut AnyVisitor(visitor);
    let flow = match explained(statement) {
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => query.visit(visitor),
            CopyToSource::Relation(name) => visitor.pre_visit_relation(name),
        },
        _ => Flow::Continue(()),
    };
    flow.break_value().map_or(Ok(()), Err)
}

/// Inner ones come first.
pub struct EachSelect(pub fn(&mut Select) -> Result<()>);

impl VisitorMut for EachSelect {
    type Break = DataFusionError;

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(self.0(select))
    }
}

/// Past so many parts an expression is not copied, or nested calls could double it again and again.
const MOST_COPIED: usize = 10_000;

pub fn check_copy(parts: usize) -> Result<()> {
    if parts > MOST_COPIED {
        return plan_err!(
            "an expression is too large to be used twice: compute a part of it in a subquery"
        );
    }
    Ok(())
}

pub fn copy(expr: &Expr) -> Result<Expr> {
    let (mut copy, mut parts) = (expr.clone(), 0);
    for_each_expr(&mut copy, |_| {
        parts += 1;
        check_copy(parts)
    })?;
    Ok(copy)
}

pub fn template(sql: &str) -> Result<Expr> {
    Ok(Parser::new(&DorisGrammar::default()).try_with_sql(sql)?.parse_expr()?)
}

/// The values of `$1`, `$2` and so on in a template, and whether each has been used.
pub struct Placeholders<'a>(Vec<(&'a Expr, bool)>);

impl<'a> Placeholders<'a> {
    pub fn new(values: &'a [Expr]) -> Self {
        Self(values.iter().map(|value| (value, false)).collect())
    }

    pub fn substitute(&mut self, part: &mut Expr) -> Result<()> {
        if let Expr::Value(value) = part
            && let Value::Placeholder(name) = &value.value
            && let Ok(number @ 1..) = name[1..].parse::<usize>()
            && let Some((value, is_used)) = self.0.get_mut(number - 1)
        {
            *part = if std::mem::replace(is_used, true) { copy(value)? } else { value.clone() };
        }
        Ok(())
    }
}

/// The expression `sql`, with `values` for `$1`, `$2` and so on.
pub fn fill(sql: &str, values: &[Expr]) -> Result<Expr> {
    let (mut expr, mut values) = (template(sql)?, Placeholders::new(values));
    for_each_expr(&mut expr, |part| values.substitute(part))?;
    Ok(expr)
}

pub fn text(text: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub fn written_text(expr: &Expr) -> Option<&str> {
    let Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text), .. }) = expr else {
        return None;
    };
    Some(text)
}

pub fn call_of(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args =
        arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)));
    let list = FunctionArgumentList {
        duplicate_treatment: None,
        args: args.collect(),
        clauses: Vec::new(),
    };
    Expr::Function(Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(list),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// A plain call's name, in lower case, and its arguments.
pub fn call(function: &Function) -> Option<(String, Vec<Expr>)> {
    let ([name], FunctionArguments::List(list)) = (&function.name.0[..], &function.args) else {
        return None;
    };
    let plain = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    };
    Some((
        name.as_ident()?.value.to_lowercase(),
        list.args.iter().map(plain).collect::<Option<_>>()?,
    ))
}

/// Inner expressions come first.
pub fn for_each_expr(expr: &mut Expr, change: impl FnMut(&mut Expr) -> Result<()>) -> Result<()> {
    struct Each<F>(F);
    impl<F: FnMut(&mut Expr) -> Result<()>> VisitorMut for Each<F> {
        type Break = DataFusionError;

        fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
            flow(self.0(expr))
        }
    }
    visit(expr, &mut Each(change))
}

/// Lets `resolve` replace each name, such as `a` or `t.a.b`, outside subqueries. The variables
/// of a lambda inside `expr` stay.
pub fn replace_names(
    expr: &mut Expr,
    resolve: impl FnMut(&[Ident]) -> Result<Option<Expr>>,
) -> Result<()> {
    replace_names_outside(expr, |_| false, resolve)
}

/// The same, but the names in a part that `is_closed` stay too.
pub fn replace_names_outside(
    expr: &mut Expr,
    is_closed: fn(&Expr) -> bool,
    resolve: impl FnMut(&[Ident]) -> Result<Option<Expr>>,
) -> Result<()> {
    struct Names<F> {
        resolve: F,
        is_closed: fn(&Expr) -> bool,
        /// How many subqueries and closed parts the visitor is in.
        depth: usize,
        variables: Vec<Ident>,
    }
    impl<F: FnMut(&[Ident]) -> Result<Option<Expr>>> VisitorMut for Names<F> {
        type Break = DataFusionError;

        fn pre_visit_query(&mut self, _: &mut Query) -> Flow {
            self.depth += 1;
            Flow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut Query) -> Flow {
            self.depth -= 1;
            Flow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
            if let Expr::CompoundFieldAccess { root, access_chain } = expr {
                separate_fields(root, access_chain);
            }
            self.depth += usize::from((self.is_closed)(expr));
            self.variables.extend(variables(expr).cloned());
            Flow::Continue(())
        }

        fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
            self.depth -= usize::from((self.is_closed)(expr));
            self.variables.truncate(self.variables.len() - variables(expr).count());
            let is_free = |name: &Ident| !self.variables.iter().any(|bound| is_alike(bound, name));
            let parts = name_parts(expr).filter(|parts| self.depth == 0 && is_free(&parts[0]));
            let replacement = parts.map(&mut self.resolve).transpose().map(Option::flatten);
            flow(replacement.map(|found| found.into_iter().for_each(|found| *expr = found)))
        }
    }
    visit(expr, &mut Names { resolve, is_closed, depth: 0, variables: Vec::new() })
}

fn variables(expr: &Expr) -> impl Iterator<Item = &Ident> {
    let lambda = if let Expr::Lambda(lambda) = expr { Some(lambda) } else { None };
    lambda.into_iter().flat_map(|lambda| lambda.params.iter()).map(|parameter| &parameter.name)
}

/// Whether two names differ at most in letter case and quotes.
pub fn is_alike(a: &Ident, b: &Ident) -> bool {
    a.value.eq_ignore_ascii_case(&b.value)
}

/// A name as DataFusion will read it, in quotes.
pub fn normalized(name: &Ident) -> Ident {
    Ident::with_quote('"', IdentNormalizer::new(true).normalize(name.clone()))
}

pub fn name_parts(expr: &Expr) -> Option<&[Ident]> {
    match expr {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(parts) => Some(parts),
        _ => None,
    }
}

/// In `t.a[1].b`, the parser takes `t`, `a` and `b` for three names. Here `t.a` becomes one, and `b` text.
fn separate_fields(root: &mut Expr, chain: &mut Vec<AccessExpr>) {
    while let (Some(parts), [AccessExpr::Dot(Expr::Identifier(next)), _, ..]) =
        (name_parts(root), &chain[..])
    {
        *root = Expr::CompoundIdentifier([parts, std::slice::from_ref(next)].concat());
        chain.remove(0);
    }
    for access in chain {
        if let AccessExpr::Dot(Expr::Identifier(field)) = access {
            *access = AccessExpr::Subscript(Subscript::Index { index: text(&field.value) });
        }
    }
}

fn visit(expr: &mut Expr, visitor: &mut dyn VisitorMut<Break = DataFusionError>) -> Result<()> {
    expr.visit(&mut AnyVisitor(visitor)).break_value().map_or(Ok(()), Err)
}

/// The tables in a FROM clause, also those of joins in parentheses.
pub fn tables_of(select: &Select) -> Vec<&TableFactor> {
    fn joined(from: &TableWithJoins) -> Vec<&TableFactor> {
        let tables =
            [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation));
        tables
            .flat_map(|table| match table {
                TableFactor::NestedJoin { table_with_joins, alias: None } => {
                    joined(table_with_joins)
                }
                table => vec![table],
            })
            .collect()
    }
    select.from.iter().flat_map(joined).collect()
}

pub fn alias_of(table: &TableFactor) -> Option<&TableAlias> {
    use TableFactor::*;
    match table {
        Table { alias, .. }
        | Derived { alias, .. }
        | Function { alias, .. }
        | UNNEST { alias, .. }
        | Pivot { alias, .. }
        | NestedJoin { alias, .. } => alias.as_ref(),
        _ => None,
    }
}

/// What qualifies a table's columns.
pub fn name_of(table: &TableFactor) -> Option<&Ident> {
    match (alias_of(table), table) {
        (Some(alias), _) => Some(&alias.name),
        (None, TableFactor::Table { name, .. }) => name.0.last()?.as_ident(),
        _ => None,
    }
}

/// The walk over sqlparser's tree is huge, and would be compiled anew for each type of visitor.
struct AnyVisitor<'a>(&'a mut dyn VisitorMut<Break = DataFusionError>);

macro_rules! forward {
    ($($hook:ident: $node:ty),*) => {$(
        fn $hook(&mut self, node: &mut $node) -> Flow {
            self.0.$hook(node)
        }
    )*};
}

impl VisitorMut for AnyVisitor<'_> {
    type Break = DataFusionError;

    forward!(
        pre_visit_statement: ast::Statement, pre_visit_query: Query, post_visit_query: Query,
        pre_visit_select: Select, post_visit_select: Select, pre_visit_table_factor: TableFactor,
        pre_visit_relation: ObjectName, pre_visit_expr: Expr, post_visit_expr: Expr
    );
}
