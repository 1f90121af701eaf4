//! Helpers for rewriting syntax trees.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result, TableReference};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    self, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName,
    Query, Select, TableAlias, TableFactor, TableWithJoins, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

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

/// The expression `template`, with `values` for `$1`, `$2` and so on.
pub fn fill(template: &str, values: &[Expr]) -> Result<Expr> {
    let mut expr = Parser::new(&GenericDialect).try_with_sql(template)?.parse_expr()?;
    for_each_expr(&mut expr, |expr| {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(name) = &value.value
            && let Some((_, value)) =
                (1..).zip(values).find(|(number, _)| *name == format!("${number}"))
        {
            *expr = value.clone();
        }
    });
    Ok(expr)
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
fn for_each_expr(node: &mut impl VisitMut, change: impl FnMut(&mut Expr)) {
    struct Each<F>(F);
    impl<F: FnMut(&mut Expr)> VisitorMut for Each<F> {
        type Break = DataFusionError;

        fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
            self.0(expr);
            Flow::Continue(())
        }
    }
    visit(node, &mut Each(change));
}

/// For a visitor that never fails.
pub fn visit(node: &mut impl VisitMut, visitor: &mut dyn VisitorMut<Break = DataFusionError>) {
    let _ = node.visit(&mut AnyVisitor(visitor));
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
