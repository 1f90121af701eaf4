//! The SQL of Doris and DLA.
//!
//! Text becomes tokens, tokens become a [`Command`], and a syntax tree is rewritten to DataFusion's
//! before it is planned. The text itself is never edited.

mod bitmap_counts;
mod clauses;
mod columns;
mod command;
mod digits;
mod functions;
mod grammar;
mod lateral;
mod output_names;
mod parse;
mod planner;
pub mod tree;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;

pub use clauses::{TableKey, is_harmless};
pub use command::{CatalogCommand, Command, HOME, Listed};
pub use parse::parse;

/// Adds the dialect's types, functions and meanings.
pub fn install(builder: &mut SessionStateBuilder) {
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(planner::Division));
    let host = builder.type_planner().take();
    *builder.type_planner() = Some(Arc::new(planner::Types { host }));
    // The host's functions come later, and so keep their names.
    builder.scalar_functions().get_or_insert_default().splice(0..0, functions::all());
    let analyzer = builder.analyzer().get_or_insert_default();
    analyzer.rules.push(Arc::new(digits::DigitsAsDates));
    analyzer.rules.push(Arc::new(bitmap_counts::CountIdsInBitmaps));
}

/// Plans a statement, which names these `tables`.
pub async fn plan(
    mut statement: Statement,
    tables: &tree::Tables,
    state: &SessionState,
) -> Result<LogicalPlan> {
    lateral::rewrite(&mut statement)?;
    functions::rename(&mut statement)?;
    let names = output_names::OutputNames::of(&mut statement, tables);
    columns::ignore_case(&mut statement, tables)?;
    names.restore(state.statement_to_plan(statement).await?)
}
