//! Helpers for rewriting syntax trees.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result, TableReference};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Value, VisitMut, VisitorMut,
    visit_expressions_mut,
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
    visitor: &mut impl VisitorMut<Break = DataFusionError>,
) -> Result<()> {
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
    let _: ControlFlow<()> = visit_expressions_mut(&mut expr, |expr| {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(name) = &value.value
            && let Some((_, value)) =
                (1..).zip(values).find(|(number, _)| *name == format!("${number}"))
        {
            *expr = value.clone();
        }
        ControlFlow::Continue(())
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
