//! Reads a statement of Doris or DLA. What DataFusion's parser knows is left to it.

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{ObjectName, Value};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::SqlMode;
use super::command::{CatalogCommand, Command, HOME, Listed, TableClauses};
use super::grammar::DorisGrammar;
use super::table_commands::{added_columns, table_command, take_scope};
use super::words::Words;
use super::{clauses, table_clauses};
use crate::lake::Options;
use crate::tables::Design;

/// `home` is the catalog that Doris calls `internal`.
pub fn parse(sql: &str, mode: SqlMode, home: &str, recursion_limit: usize) -> Result<Command> {
    let grammar = DorisGrammar(mode);
    let tokens = tokenize(without_leading_comments(sql), &grammar, home)?;
    let stock = |tokens: Vec<TokenWithSpan>| {
        let parser = DFParserBuilder::new(tokens)
            .with_dialect(&grammar)
            .with_recursion_limit(recursion_limit);
        let mut statements = parser.build()?.parse_statements()?;
        match statements.pop_front() {
            Some(statement) if statements.is_empty() => Ok(statement),
            _ => plan_err!("expected exactly one statement"),
        }
    };
    let parser_of = |tokens: &[TokenWithSpan]| {
        Parser::new(&GenericDialect).with_tokens_with_locations(tokens.into())
    };
    let added = added_columns(parser_of(&tokens), &tokens);
    let (adds_columns, mut tokens) = (added.is_some(), added.unwrap_or(tokens));
    let mut parser = parser_of(&tokens);
    let command = match catalog_command(&mut parser)? {
        Some(command) => Some(Command::Catalog(command)),
        None => table_command(&mut parser)?.map(Command::Table),
    };
    if let Some(command) = command {
        while parser.consume_token(&Token::SemiColon) {}
        parser.expect_token(&Token::EOF)?;
        return Ok(command);
    }
    let _ = parser.words("CREATE OR REPLACE") || parser.words("CREATE");
    let is_external = parser.index() > 0 && parser.words("EXTERNAL");
    if parser.index() == 0 || !parser.words("TABLE") {
        let scope = take_scope(parser_of(&tokens), &mut tokens)?;
        return Ok(Command::Other(stock(tokens)?, TableClauses::Scope(scope).into()));
    }
    parser.words("IF NOT EXISTS");
    parser.parse_object_name(false)?;
    let clauses = clauses::extract(parser, &tokens, is_external)?;
    Ok(match stock(clauses.rest)? {
        Statement::CreateExternalTable(mut table) => {
            let text = |(key, value)| (key, Value::SingleQuotedString(value));
            table.options.extend(clauses.options.into_iter().map(text));
            table.locations.retain(|_| clauses.has_location);
            // DataFusion's parser leaves the quotes on these names.
            for name in &mut table.table_partition_cols {
                *name = name.trim_matches(['`', '"']).into();
            }
            Command::CreateExternalTable(table)
        }
        statement => designed(statement, clauses.design, adds_columns)?,
    })
}

/// A statement in DataFusion's own SQL.
pub fn plain(statement: Statement) -> Result<Command> {
    designed(statement, Design::default(), false)
}

fn designed(statement: Statement, mut design: Design, adds_columns: bool) -> Result<Command> {
    table_clauses::describe_columns(&statement, &mut design, adds_columns)?;
    let clauses = if adds_columns { TableClauses::AddedColumns } else { TableClauses::Design };
    Ok(Command::Other(statement, clauses(design).into()))
}

/// `//` starts a comment only here. Inside a statement it could be meant as a division.
fn without_leading_comments(sql: &str) -> &str {
    let (mut rest, mut statement) = (sql.trim_start(), sql);
    while rest.starts_with("//") || rest.starts_with("--") {
        let after = rest.split_once('\n').map_or("", |(_, after)| after);
        statement = if rest.starts_with("//") { after } else { statement };
        rest = after.trim_start();
    }
    statement
}

/// The tokens of `sql` as far as it has any, and whether that is to its end.
pub fn tokens(sql: &str, mode: SqlMode) -> (Vec<TokenWithSpan>, bool) {
    let mut tokens = Vec::new();
    let outcome =
        Tokenizer::new(&DorisGrammar(mode), sql).tokenize_with_location_into_buf(&mut tokens);
    (tokens, outcome.is_ok())
}

pub(super) fn tokenize(
    sql: &str,
    grammar: &DorisGrammar,
    home: &str,
) -> Result<Vec<TokenWithSpan>, ParserError> {
    let mut tokens = Tokenizer::new(grammar, sql).tokenize_with_location()?;
    for at in 0..tokens.len() {
        if let Token::DoubleQuotedString(text) = &mut tokens[at].token {
            tokens[at].token = Token::SingleQuotedString(std::mem::take(text));
        }
        let is_period =
            |at: usize| tokens.get(at).is_some_and(|token| token.token == Token::Period);
        let starts_full_name =
            !is_period(at.wrapping_sub(1)) && is_period(at + 1) && is_period(at + 3);
        if starts_full_name
            && matches!(&tokens[at].token, Token::Word(word) if word.value.eq_ignore_ascii_case(HOME))
        {
            tokens[at].token = Token::make_word(home, Some('"'));
        }
    }
    Ok(tokens)
}

fn catalog_command(parser: &mut Parser) -> Result<Option<CatalogCommand>> {
    let name = |parser: &mut Parser| parser.parse_object_name(false);
    Ok(Some(if parser.words("CREATE DATABASE") || parser.words("CREATE SCHEMA") {
        let (if_not_exists, name) = (parser.words("IF NOT EXISTS"), name(parser)?);
        CatalogCommand::CreateDatabase {
            name,
            if_not_exists,
            properties: database_properties(parser)?,
        }
    } else if parser.words("DROP DATABASE") {
        let command = CatalogCommand::DropDatabase {
            if_exists: parser.words("IF EXISTS"),
            name: name(parser)?,
        };
        let _ = parser.words("FORCE") || parser.words("CASCADE");
        command
    } else if parser.words("USE") {
        CatalogCommand::Use(name(parser)?)
    } else if parser.words("SWITCH") {
        CatalogCommand::Switch(parser.parse_identifier()?)
    } else if parser.words("SHOW CATALOGS") {
        show(Listed::Catalogs, parser)?
    } else if parser.words("SHOW DATABASES") || parser.words("SHOW SCHEMAS") {
        show(Listed::Databases, parser)?
    } else if parser.words("SHOW TABLES") {
        show(Listed::Tables, parser)?
    } else if parser.words("CREATE CATALOG") {
        let (if_not_exists, name) = (parser.words("IF NOT EXISTS"), parser.parse_identifier()?);
        CatalogCommand::CreateCatalog {
            name,
            if_not_exists,
            properties: database_properties(parser)?,
        }
    } else if parser.words("DROP CATALOG") {
        CatalogCommand::DropCatalog {
            if_exists: parser.words("IF EXISTS"),
            name: parser.parse_identifier()?,
        }
    } else if parser.words("REFRESH CATALOG") {
        CatalogCommand::RefreshCatalog(parser.parse_identifier()?)
    } else {
        return Ok(None);
    }))
}

fn show(listed: Listed, parser: &mut Parser) -> Result<CatalogCommand> {
    let has_parent = listed != Listed::Catalogs
        && parser.parse_one_of_keywords(&[Keyword::FROM, Keyword::IN]).is_some();
    let parent = if has_parent { parser.parse_object_name(false)? } else { ObjectName(Vec::new()) };
    let pattern = parser.words("LIKE").then(|| parser.text()).transpose()?;
    Ok(CatalogCommand::Show { listed, parent, pattern })
}

fn database_properties(parser: &mut Parser) -> Result<Options> {
    let mut properties = Options::new();
    loop {
        if parser.words("WITH DBPROPERTIES") || parser.words("PROPERTIES") {
            properties.extend(parser.properties()?);
        } else if parser.words("LOCATION") {
            properties.insert("location".into(), parser.text()?);
        } else if parser.words("COMMENT") {
            parser.text()?;
        } else {
            return Ok(properties);
        }
    }
}
