//! Takes the clauses of Hive and Doris out of the tokens of CREATE TABLE. Hive's become options.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::table_clauses;
use super::words::{Words, is_harmless};
use crate::lake::store::is_store_option;
use crate::lake::{AUTO_CREATE, Options};
use crate::tables::{Column, Design};

#[derive(Debug, Default)]
pub struct Clauses {
    /// A statement for DataFusion's parser.
    pub rest: Vec<TokenWithSpan>,
    pub options: Options,
    pub design: Design,
    pub has_location: bool,
}

/// `parser` reads the `tokens`, and stands behind the table's name.
pub fn extract(mut parser: Parser, tokens: &[TokenWithSpan], is_external: bool) -> Result<Clauses> {
    let mut clauses = Clauses { rest: tokens[..parser.index()].to_vec(), ..Clauses::default() };
    let (mut depth, mut previous, mut has_format) = (0, Keyword::NoKeyword, false);
    // The first word of the column that is being defined.
    let (mut column, mut angles) = (None, Angles::default());
    loop {
        if let (1, Some(name), false) = (depth, &column, is_external)
            && let merge @ Some(_) = table_clauses::merge(&mut parser)
        {
            clauses.design.columns.push(Column {
                name: String::clone(name),
                merge,
                ..Column::default()
            });
        }
        if depth == 1 && !is_external && table_clauses::index(&mut parser)? {
            continue;
        }
        if depth == 0
            && if is_external {
                clauses.hive(&mut parser)?
            } else {
                table_clauses::clause(&mut parser, &mut clauses.design)?
            }
        {
            continue;
        }
        let mut next = parser.next_token();
        if depth > 0 && angles.take(&next.token, previous, &mut clauses.rest) {
            previous = Keyword::NoKeyword;
            continue;
        }
        let keyword =
            if let Token::Word(word) = &next.token { word.keyword } else { Keyword::NoKeyword };
        match &next.token {
            Token::EOF => break,
            Token::SemiColon
                if matches!(parser.peek_token_ref().token, Token::EOF | Token::SemiColon) =>
            {
                continue;
            }
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::Word(word)
                if word.quote_style == Some('"')
                    && matches!(previous, Keyword::COMMENT | Keyword::DEFAULT) =>
            {
                next.token = Token::SingleQuotedString(word.value.clone());
            }
            _ if depth == 0 && keyword == Keyword::AS && !is_external => {
                clauses.rest.extend_from_slice(&tokens[parser.index() - 1..]);
                break;
            }
            _ => {}
        }
        match &next.token {
            Token::Comma if depth == 1 && angles.0.is_empty() => column = None,
            Token::Word(word) if depth == 1 && column.is_none() => {
                column = Some(word.value.clone())
            }
            _ => {}
        }
        has_format |= depth == 0 && keyword == Keyword::STORED;
        clauses.has_location |= depth == 0 && keyword == Keyword::LOCATION;
        previous = keyword;
        clauses.rest.push(next);
    }
    let mut append = |words: &[&str]| {
        clauses.rest.extend(words.iter().map(|word| TokenWithSpan::wrap(Token::make_keyword(word))))
    };
    if is_external && !has_format && clauses.options.contains_key("format.delimiter") {
        append(&["STORED", "AS", "TEXTFILE"]);
    }
    if is_external && !clauses.has_location {
        append(&["LOCATION"]);
        clauses.rest.push(TokenWithSpan::wrap(Token::SingleQuotedString(String::new())));
    }
    Ok(clauses)
}

/// What closes each angle bracket that a type has opened. The parser knows `MAP<K, V>` only as `MAP(K, V)`.
#[derive(Default)]
struct Angles(Vec<Token>);

impl Angles {
    /// Whether the `next` token is such a bracket. Then it is added to `tokens`.
    fn take(&mut self, next: &Token, previous: Keyword, tokens: &mut Vec<TokenWithSpan>) -> bool {
        let (opening, closing) = match (next, previous) {
            (Token::Lt, Keyword::MAP) => (Token::LParen, Token::RParen),
            (Token::Lt, Keyword::ARRAY | Keyword::STRUCT) => (Token::Lt, Token::Gt),
            (Token::Gt | Token::ShiftRight, _) => {
                let count = if *next == Token::Gt { 1 } else { 2 };
                let Some(open) = self.0.len().checked_sub(count) else { return false };
                tokens.extend(self.0.drain(open..).rev().map(TokenWithSpan::wrap));
                return true;
            }
            _ => return false,
        };
        tokens.push(TokenWithSpan::wrap(opening));
        self.0.push(closing);
        true
    }
}

impl Clauses {
    /// Reads one clause, if one comes next.
    fn hive(&mut self, parser: &mut Parser) -> Result<bool> {
        if parser.words("ROW FORMAT DELIMITED") {
            self.delimited(parser)?;
        } else if parser.words("ROW FORMAT") {
            return plan_err!(
                "ROW FORMAT SERDE is not supported: use ROW FORMAT DELIMITED, or STORED AS CSV, JSON or PARQUET"
            );
        } else if parser.words("TBLPROPERTIES") {
            parser
                .properties()?
                .into_iter()
                .try_for_each(|(key, value)| self.table_property(key, value))?;
        } else if parser.words("CLUSTERED BY") {
            parser.names()?;
            if parser.words("SORTED BY") {
                parser.list(|parser| Ok(parser.parse_order_by_expr()?))?;
            }
            parser.expect_keyword(Keyword::INTO)?;
            parser.text()?;
            parser.expect_keyword(Keyword::BUCKETS)?;
        } else {
            return Ok(parser.words("COMMENT").then(|| parser.text()).transpose()?.is_some());
        }
        Ok(true)
    }

    fn delimited(&mut self, parser: &mut Parser) -> Result<()> {
        let delimiter = if parser.words("FIELDS TERMINATED BY") {
            delimiter(&parser.text()?)
        } else {
            "\x01".into()
        };
        self.options.insert("format.delimiter".into(), delimiter);
        if parser.words("ESCAPED BY") {
            return plan_err!("ESCAPED BY is not supported");
        }
        // These part the elements of arrays and maps, which a text table here does not have.
        for clause in ["COLLECTION ITEMS TERMINATED BY", "MAP KEYS TERMINATED BY"] {
            parser.words(clause).then(|| parser.text()).transpose()?;
        }
        if parser.words("LINES TERMINATED BY")
            && !matches!(unescape(&parser.text()?).as_str(), "\n" | "\r\n")
        {
            return plan_err!(r"LINES TERMINATED BY can only be '\n'");
        }
        if parser.words("NULL DEFINED AS") {
            self.options.insert("format.null_value".into(), unescape(&parser.text()?));
        }
        Ok(())
    }

    fn table_property(&mut self, key: String, value: String) -> Result<()> {
        let (key, value) = match key.as_str() {
            "skip.header.line.count" => ("format.skip_rows".into(), value),
            "serialization.null.format" => ("format.null_value".into(), unescape(&value)),
            "serialization.encoding" => ("format.encoding".into(), value),
            "field.delim" => ("format.delimiter".into(), delimiter(&value)),
            "parquet.compression" | "orc.compress" => return Ok(()),
            "skip.footer.line.count" if value == "0" => return Ok(()),
            _ if key == AUTO_CREATE || key.starts_with("format.") || is_store_option(&key) => {
                (key, value)
            }
            _ if is_harmless(&key) => return Ok(()),
            _ => return plan_err!("the table property {key} is not supported"),
        };
        self.options.insert(key, value);
        Ok(())
    }
}

/// To Hive a number is a byte's value: '9' is a tab.
fn delimiter(text: &str) -> String {
    text.parse::<u8>().map_or_else(|_| unescape(text), |byte| char::from(byte).into())
}

/// Hive's spellings of a delimiter or of the mark for NULL.
fn unescape(text: &str) -> String {
    let code = match text.strip_prefix('\\') {
        Some("t") => Some(9),
        Some("n") => Some(10),
        Some(r"r\n") => return "\r\n".into(),
        Some(rest) if rest.starts_with(['\\', '|', ';']) => return rest.into(),
        Some(rest) if rest.starts_with(['u', 'x']) => u32::from_str_radix(&rest[1..], 16).ok(),
        Some(rest) => u32::from_str_radix(rest, 8).ok(),
        None => None,
    };
    code.and_then(char::from_u32).map_or_else(|| text.into(), String::from)
}
