//! The clauses that Hive and Doris add to CREATE TABLE. They are taken out of the tokens, and what
//! they mean for results becomes options and a key.

use datafusion::common::{DFSchema, Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::lake::store::is_store_option;
use crate::lake::{AUTO_CREATE, Options};

/// Starts of the names of properties that never change a result.
const HARMLESS: [&str; 20] = [
    "replication_",
    "storage_",
    "in_memory",
    "bloom_filter_",
    "colocate_with",
    "compression",
    "light_schema_change",
    "enable_unique_key_merge_on_write",
    "disable_auto_compaction",
    "is_being_synced",
    "min_load_replica_num",
    "group_commit_",
    "comment",
    "external",
    "transient_lastddltime",
    "numfiles",
    "numrows",
    "totalsize",
    "rawdatasize",
    "bucketing_version",
];

pub fn is_harmless(property: &str) -> bool {
    HARMLESS.iter().any(|start| property.starts_with(start))
}

/// What sqlparser's parser lacks for words that are not its keywords.
pub trait Words {
    /// Consumes these words, if all of them come next.
    fn words(&mut self, words: &str) -> bool;
    /// Text in either kind of quotes, a number or a word.
    fn text(&mut self) -> Result<String>;
    /// `(key = value, ...)`
    fn properties(&mut self) -> Result<Options>;
}

impl Words for Parser<'_> {
    fn words(&mut self, words: &str) -> bool {
        let is_next = |(ahead, wanted): (usize, &str)| {
            matches!(&self.peek_nth_token_ref(ahead).token,
                Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        };
        let found = words.split(' ').enumerate().all(is_next);
        if found {
            words.split(' ').for_each(|_| self.advance_token());
        }
        found
    }

    fn text(&mut self) -> Result<String> {
        let next = self.next_token();
        match next.token {
            Token::SingleQuotedString(text) | Token::Number(text, _) => Ok(text),
            Token::Word(word) => Ok(word.value),
            _ => Ok(self.expected("text in quotes", next)?),
        }
    }

    fn properties(&mut self) -> Result<Options> {
        self.expect_token(&Token::LParen)?;
        let mut properties = Options::new();
        while !self.consume_token(&Token::RParen) {
            let mut key = self.text()?;
            while self.consume_token(&Token::Period) {
                key = format!("{key}.{}", self.text()?);
            }
            self.expect_token(&Token::Eq)?;
            if properties.insert(key.to_lowercase(), self.text()?).is_some() {
                return plan_err!("the property {key} is given twice");
            }
            if self.peek_token_ref().token != Token::RParen {
                self.expect_token(&Token::Comma)?;
            }
        }
        Ok(properties)
    }
}

/// The columns that Doris's clauses name.
#[derive(Debug, Default)]
pub struct TableKey {
    unique: Option<Vec<Ident>>,
    others: Vec<(&'static str, Ident)>,
}

impl TableKey {
    /// Checks every name, and gives the positions of the UNIQUE KEY.
    pub fn unique_columns(&self, schema: &DFSchema) -> Result<Option<Vec<usize>>> {
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let find = |clause: &str, column: &Ident| {
            names.iter().position(|name| name.eq_ignore_ascii_case(&column.value)).ok_or_else(
                || {
                    plan_datafusion_err!(
                        "{clause} names {}, but the columns are {}",
                        column.value,
                        names.join(", ")
                    )
                },
            )
        };
        self.others.iter().try_for_each(|(clause, column)| find(clause, column).map(drop))?;
        self.unique
            .as_ref()
            .map(|key| key.iter().map(|column| find("UNIQUE KEY", column)).collect())
            .transpose()
    }
}

#[derive(Debug, Default)]
pub struct Clauses {
    /// A statement for DataFusion's parser.
    pub rest: Vec<TokenWithSpan>,
    pub options: Options,
    pub key: Option<TableKey>,
    pub has_location: bool,
}

/// `parser` reads the `tokens`, and stands behind the table's name.
pub fn extract(mut parser: Parser, tokens: &[TokenWithSpan], is_external: bool) -> Result<Clauses> {
    let mut clauses = Clauses { rest: tokens[..parser.index()].to_vec(), ..Clauses::default() };
    let (mut depth, mut previous, mut has_format) = (0, Keyword::NoKeyword, false);
    loop {
        if depth == 0
            && if is_external { clauses.hive(&mut parser)? } else { clauses.doris(&mut parser)? }
        {
            continue;
        }
        let mut next = parser.next_token();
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
            columns(parser)?;
            if parser.words("SORTED BY") {
                skip_parentheses(parser)?;
            }
            parser.expect_keyword(Keyword::INTO)?;
            parser.text()?;
            parser.expect_keyword(Keyword::BUCKETS)?;
        } else {
            return comment(parser);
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
            "parquet.compression" => return Ok(()),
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

    fn doris(&mut self, parser: &mut Parser) -> Result<bool> {
        let mut mention = |clause, parser: &mut Parser| {
            let named = columns(parser)?.into_iter().map(|column| (clause, column));
            self.key.get_or_insert_default().others.extend(named);
            Result::<()>::Ok(())
        };
        if parser.words("DUPLICATE KEY") {
            mention("DUPLICATE KEY", parser)?;
        } else if parser.words("DISTRIBUTED BY HASH") {
            mention("DISTRIBUTED BY", parser)?;
        } else if parser.words("UNIQUE KEY") {
            self.key.get_or_insert_default().unique = Some(columns(parser)?);
        } else if parser.words("AGGREGATE KEY") {
            return plan_err!(
                "AGGREGATE KEY is not supported: use DUPLICATE KEY, and GROUP BY when reading"
            );
        } else if parser.words("ENGINE") {
            let _ = parser.consume_token(&Token::Eq);
            if !parser.words("OLAP") {
                return plan_err!("ENGINE can only be OLAP");
            }
        } else if parser.words("PARTITION BY RANGE") || parser.words("PARTITION BY LIST") {
            mention("PARTITION BY", parser)?;
            skip_parentheses(parser)?;
        } else if parser.words("BUCKETS") {
            parser.text()?;
        } else if parser.words("PROPERTIES") {
            if let Some(key) = parser.properties()?.keys().find(|key| !is_harmless(key)) {
                return plan_err!("the table property {key} is not supported");
            }
        } else {
            return Ok(parser.words("DISTRIBUTED BY RANDOM") || comment(parser)?);
        }
        Ok(true)
    }
}

fn comment(parser: &mut Parser) -> Result<bool> {
    Ok(parser.words("COMMENT").then(|| parser.text()).transpose()?.is_some())
}

fn columns(parser: &mut Parser) -> Result<Vec<Ident>> {
    Ok(parser.parse_parenthesized_column_list(IsOptional::Mandatory, false)?)
}

/// A range of Doris opens with a bracket and closes with a parenthesis.
fn skip_parentheses(parser: &mut Parser) -> Result<()> {
    parser.expect_token(&Token::LParen)?;
    let mut depth = 1;
    while depth > 0 {
        match parser.next_token().token {
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen => depth -= 1,
            Token::EOF => return plan_err!("a parenthesis is never closed"),
            _ => {}
        }
    }
    Ok(())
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
