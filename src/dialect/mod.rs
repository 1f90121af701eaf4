//! The SQL of Doris and DLA.
//!
//! Text becomes tokens, tokens become a [`Command`], and a syntax tree is rewritten to DataFusion's
//! before it is planned. The text itself is never edited.

mod aliases;
mod bitmap_counts;
mod casts;
mod clauses;
mod column_names;
mod columns;
mod command;
mod decimals;
mod elements;
mod floats;
mod functions;
mod grammar;
#[cfg(feature = "server")]
mod headings;
mod lambda;
mod lateral;
#[cfg(feature = "server")]
pub mod loads;
mod membership;
mod mode;
mod numbers;
mod operators;
mod output_names;
mod parse;
mod pivot;
mod repeated_columns;
mod sources;
mod table_clauses;
mod table_commands;
pub mod tree;
mod types;
mod unnest;
mod using;
mod words;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

pub use command::{CatalogCommand, Command, HOME, Listed, TableClauses, TableCommand, TableVerb};
pub use functions::rewritten_names;
#[cfg(feature = "server")]
pub use headings::as_written;
pub use mode::SqlMode;
pub use parse::{parse, plain, tokens};
#[cfg(feature = "server")]
pub use words::Words;
pub use words::is_harmless;

/// Adds the dialect's types, functions and meanings.
pub fn install(builder: &mut SessionStateBuilder) {
    let parser = &mut builder.config().get_or_insert_default().options_mut().sql_parser;
    parser.default_null_ordering = "nulls_min".into();
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(operators::Operators));
    let relations = builder.relation_planners().get_or_insert_default();
    relations.extend([Arc::new(unnest::Unnests) as _, Arc::new(pivot::Pivots) as _]);
    let host = builder.type_planner().take();
    *builder.type_planner() = Some(Arc::new(types::Types { host }));
    // The host's functions come later, and so keep their names.
    let helpers = [
        &casts::DIGITS_TO_TIME,
        &floats::FLOAT_DIGITS,
        &floats::FLOAT_TEXT,
        &bitmap_counts::IS_BITMAP,
    ];
    builder
        .scalar_functions()
        .get_or_insert_default()
        .splice(0..0, functions::scalars().chain(helpers.map(|helper| helper.udf())));
    builder.aggregate_functions().get_or_insert_default().splice(0..0, functions::aggregates());
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    rules.insert(0, Arc::new(membership::Memberships));
    rules.push(Arc::new(casts::Casts));
    rules.push(Arc::new(bitmap_counts::CountIdsInBitmaps));
}

/// Plans a statement, which names these `tables`.
pub async fn plan(
    mut statement: Statement,
    tables: &tree::Tables,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let is_view = matches!(&statement, Statement::Statement(sql) if matches!(**sql, ast::Statement::CreateView(_)));
    let definition = is_view.then(|| statement.to_string());
    lateral::views_as_joins(&mut statement)?;
    aliases::name_fields(&mut statement)?;
    let names = output_names::OutputNames::of(&mut statement, tables);
    columns::ignore_case(&mut statement, tables)?;
    using::spell_out(&mut statement, tables)?;
    repeated_columns::tell_apart(&mut statement)?;
    numbers::keep_digits(&mut statement)?;
    functions::expand(&mut statement, state)?;
    elements::rewrite(&mut statement)?;
    aliases::reuse(&mut statement)?;
    lateral::enclose_joins(&mut statement)?;
    let mut plan = names.restore(sources::statement_to_plan(statement, state).await?)?;
    if let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = &mut plan {
        view.definition = definition;
    }
    Ok(plan)
}

/// The same for a statement in DataFusion's own SQL.
pub async fn plan_plain(
    mut statement: Statement,
    tables: &tree::Tables,
    state: &SessionState,
) -> Result<LogicalPlan> {
    using::spell_out(&mut statement, tables)?;
    sources::statement_to_plan(statement, state).await
}
