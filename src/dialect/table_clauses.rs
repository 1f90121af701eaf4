//! The clauses that Doris adds to CREATE TABLE: keys, partitions and buckets.

use chrono::{Months, NaiveDate, NaiveDateTime, TimeDelta};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, ColumnOption};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::words::{Words, is_harmless};
use crate::lake::Options;
use crate::tables::{
    Bounds, Column, Design, MOST_PARTITIONS, Merge, Model, Partition, Partitioning,
};

const UNITS: [&str; 8] = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"];

/// Reads one clause, if one comes next.
pub fn clause(parser: &mut Parser, design: &mut Design) -> Result<bool> {
    if let Some(model) = Model::ALL.into_iter().find(|model| parser.words(model.sql())) {
        (design.model, design.key) = (model, parser.names()?);
    } else if parser.words("DISTRIBUTED BY HASH") {
        design.distribution = parser.names()?;
    } else if parser.words("BUCKETS") {
        design.buckets = (!parser.words("AUTO"))
            .then(|| parser.parse_literal_uint())
            .transpose()?
            .map(|count| count as usize);
    } else if parser.words("ENGINE") {
        let _ = parser.consume_token(&Token::Eq);
        if !parser.words("OLAP") {
            return plan_err!("ENGINE can only be OLAP");
        }
    } else if parser.words("AUTO PARTITION BY") {
        design.partitioning = Some(partitioning(parser, true)?);
    } else if parser.words("PARTITION BY") {
        design.partitioning = Some(partitioning(parser, false)?);
    } else if parser.words("COMMENT") {
        design.comment = Some(parser.text()?);
    } else if parser.words("PROPERTIES") {
        check_properties(&parser.properties()?)?;
    } else {
        return Ok(parser.words("DISTRIBUTED BY RANDOM"));
    }
    Ok(true)
}

fn check_properties(properties: &Options) -> Result<()> {
    let is_dynamic = |key: &str| key.starts_with("dynamic_partition.");
    let is_off = |value: &String| value.eq_ignore_ascii_case("false");
    let are_static = properties.get("dynamic_partition.enable").is_some_and(is_off);
    match properties.keys().find(|key| !(is_harmless(key) || (are_static && is_dynamic(key)))) {
        Some(key) if is_dynamic(key) => plan_err!(
            "the table property {key} is not supported: AUTO PARTITION BY RANGE (date_trunc(column, 'day')) () makes partitions as rows come"
        ),
        Some(key) => plan_err!("the table property {key} is not supported"),
        None => Ok(()),
    }
}

/// Reads a word like SUM, inside the definition of a column.
pub fn merge(parser: &mut Parser) -> Option<Merge> {
    let is_call = parser.peek_nth_token_ref(1).token == Token::LParen;
    Merge::ALL.into_iter().find(|merge| !is_call && parser.words(merge.sql()))
}

/// Adds what the columns' definitions say, to the merges that are known already.
pub fn describe_columns(statement: &Statement, design: &mut Design, are_added: bool) -> Result<()> {
    let Statement::Statement(sql) = statement else { return Ok(()) };
    let ast::Statement::CreateTable(table) = sql.as_ref() else { return Ok(()) };
    let merges = std::mem::take(&mut design.columns);
    for definition in &table.columns {
        let name = definition.name.value.clone();
        let merge = merges.iter().find(|known| known.name == name).and_then(|known| known.merge);
        let data_type = definition.data_type.to_string();
        let mut column = Column { name, data_type, merge, ..Column::default() };
        for option in &definition.options {
            match &option.option {
                // Its precision changes nothing, and DataFusion's function takes none.
                ColumnOption::Default(ast::Expr::Function(now))
                    if ["current_timestamp", "now"]
                        .contains(&now.name.to_string().to_lowercase().as_str()) =>
                {
                    column.default = Some("CURRENT_TIMESTAMP".into());
                }
                computed @ (ColumnOption::DialectSpecific(_)
                | ColumnOption::OnUpdate(_)
                | ColumnOption::Generated { .. }
                | ColumnOption::Identity(_)) => {
                    return plan_err!(
                        "{computed} is not supported: give {} its values",
                        column.name
                    );
                }
                ColumnOption::PrimaryKey(_) if are_added => {
                    return plan_err!(
                        "a new column cannot join the key: copy the rows to a new table"
                    );
                }
                ColumnOption::Default(value) => column.default = Some(value.to_string()),
                ColumnOption::Comment(text) => column.comment = Some(text.clone()),
                _ => {}
            }
        }
        design.columns.push(column);
    }
    Ok(())
}

/// Skips `, INDEX name (column) ...`, which changes no result.
pub fn index(parser: &mut Parser) -> Result<bool> {
    let is_word = |at, wanted: Keyword| matches!(&parser.peek_nth_token_ref(at).token, Token::Word(word) if word.keyword == wanted);
    let names_columns = parser.peek_nth_token_ref(3).token == Token::LParen
        && matches!(parser.peek_nth_token_ref(4).token, Token::Word(_));
    if !(is_word(1, Keyword::INDEX) && names_columns && parser.consume_token(&Token::Comma)) {
        return Ok(false);
    }
    parser.words("INDEX");
    parser.text()?;
    parser.names()?;
    loop {
        if parser.words("PROPERTIES") {
            parser.properties()?;
        } else if parser.words("USING") || parser.words("COMMENT") {
            parser.text()?;
        } else {
            return Ok(true);
        }
    }
}

fn partitioning(parser: &mut Parser, is_automatic: bool) -> Result<Partitioning> {
    let is_range =
        parser.expect_one_of_keywords(&[Keyword::RANGE, Keyword::LIST])? == Keyword::RANGE;
    let mut by = Partitioning { is_range, is_automatic, ..Partitioning::default() };
    if is_range && is_automatic {
        let is_enclosed = parser.consume_token(&Token::LParen);
        let arguments = parser.words("DATE_TRUNC").then(|| parser.list(Words::text)).transpose()?;
        let is_unit = |text: &String| UNITS.contains(&text.to_lowercase().as_str());
        let (column, unit) = match arguments.as_deref() {
            Some([column, unit]) if is_unit(unit) => (column, unit),
            Some([unit, column]) if is_unit(unit) => (column, unit),
            _ => {
                return plan_err!(
                    "AUTO PARTITION BY RANGE takes (date_trunc(column, 'day')), or another unit"
                );
            }
        };
        (by.columns, by.unit) = (vec![column.clone()], Some(unit.to_lowercase()));
        is_enclosed.then(|| parser.expect_token(&Token::RParen)).transpose()?;
    } else {
        by.columns = parser.names()?;
    }
    if parser.peek_token_ref().token == Token::LParen {
        let one_or_many = |parser: &mut Parser| match parser.words("FROM") {
            true => series(parser),
            false => parser
                .expect_keyword(Keyword::PARTITION)
                .map_err(Into::into)
                .and_then(|_| Ok(vec![partition(parser)?.0])),
        };
        by.listed = parser.list(one_or_many)?.concat();
    }
    Ok(by)
}

/// What follows the word PARTITION, and whether that has IF NOT EXISTS.
pub fn partition(parser: &mut Parser) -> Result<(Partition, bool)> {
    let (if_not_exists, name) = (parser.words("IF NOT EXISTS"), parser.text()?);
    let bounds = if parser.words("VALUES LESS THAN") {
        Bounds::Below(bound(parser)?)
    } else if parser.words("VALUES IN") {
        Bounds::List(parser.list(|parser| match parser.peek_token_ref().token {
            Token::LParen => parser.list(value),
            _ => Ok(vec![value(parser)?]),
        })?)
    } else if parser.words("VALUES") {
        parser.expect_token(&Token::LBracket)?;
        let from = bound(parser)?;
        parser.expect_token(&Token::Comma)?;
        let to = bound(parser)?;
        parser.expect_token(&Token::RParen)?;
        Bounds::Range { from, to }
    } else {
        Bounds::List(Vec::new())
    };
    if parser.peek_token_ref().token == Token::LParen {
        parser.properties()?;
    }
    Ok((Partition { name, bounds }, if_not_exists))
}

fn value(parser: &mut Parser) -> Result<Option<String>> {
    if parser.words("NULL") {
        return Ok(None);
    }
    let sign = if parser.consume_token(&Token::Minus) { "-" } else { "" };
    Ok(Some(format!("{sign}{}", parser.text()?)))
}

/// An open end has no values.
fn bound(parser: &mut Parser) -> Result<Vec<String>> {
    if parser.words("MAXVALUE") {
        return Ok(Vec::new());
    }
    let values =
        parser.list(|parser| if parser.words("MAXVALUE") { Ok(None) } else { value(parser) })?;
    match values.iter().all(Option::is_some) || values[0].is_none() {
        true => Ok(values.into_iter().map_while(|value| value).collect()),
        false => plan_err!("MAXVALUE and NULL can only be the whole bound of a partition"),
    }
}

/// `FROM (a) TO (b) INTERVAL n [unit]`, named as Doris names them.
fn series(parser: &mut Parser) -> Result<Vec<Partition>> {
    let from = bound(parser)?.concat();
    parser.expect_keyword(Keyword::TO)?;
    let to = bound(parser)?.concat();
    parser.expect_keyword(Keyword::INTERVAL)?;
    let step = u32::try_from(parser.parse_literal_uint()?).unwrap_or(0);
    let unit = UNITS.into_iter().find(|unit| parser.words(unit));
    let ends = match unit {
        Some(unit) => time(&from).zip(time(&to)).and_then(|(from, to)| {
            let (digits, next) = stepping(unit, step)?;
            let name = |start: &NaiveDateTime, _: &_| {
                start.format("%Y%m%d%H").to_string()[..digits].into()
            };
            let text = |time: &NaiveDateTime| time.to_string().trim_end_matches(" 00:00:00").into();
            ranges(from, to, next, name, text)
        }),
        None => from.parse::<i64>().ok().zip(to.parse().ok()).and_then(|(from, to)| {
            let next = |start: i64| start.checked_add(step.into());
            ranges(from, to, next, |start, end| format!("{start}_{end}"), i64::to_string)
        }),
    };
    ends.ok_or_else(|| {
        plan_datafusion_err!(
            "FROM ({from}) TO ({to}) must make up to {MOST_PARTITIONS} ranges of numbers, or of hours, days, weeks, months or years"
        )
    })
}

fn time(text: &str) -> Option<NaiveDateTime> {
    let day = || Some(text.parse::<NaiveDate>().ok()?.into());
    text.replacen(' ', "T", 1).parse().ok().or_else(day)
}

/// How many digits name a period, and the start of the next.
fn stepping(
    unit: &str,
    step: u32,
) -> Option<(usize, impl Fn(NaiveDateTime) -> Option<NaiveDateTime>)> {
    let (digits, months, hours) = match unit {
        "year" => (4, 12, 0),
        "month" => (6, 1, 0),
        "week" => (8, 0, 168),
        "day" => (8, 0, 24),
        "hour" => (10, 0, 1),
        _ => return None,
    };
    let (months, hours) =
        (Months::new(step.checked_mul(months)?), TimeDelta::hours(hours * i64::from(step)));
    Some((digits, move |start: NaiveDateTime| {
        start.checked_add_months(months)?.checked_add_signed(hours)
    }))
}

fn ranges<T: Copy + Ord>(
    mut start: T,
    last: T,
    next: impl Fn(T) -> Option<T>,
    name: impl Fn(&T, &T) -> String,
    text: impl Fn(&T) -> String,
) -> Option<Vec<Partition>> {
    let mut all = Vec::new();
    while start < last && all.len() < MOST_PARTITIONS {
        let end = next(start)?.min(last);
        let bounds = Bounds::Range { from: vec![text(&start)], to: vec![text(&end)] };
        all.push(Partition { name: format!("p_{}", name(&start, &end)), bounds });
        start = end;
    }
    (start == last).then_some(all)
}
