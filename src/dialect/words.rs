//! Small pieces of the statements that sqlparser does not know.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::lake::Options;

/// Starts of the names of properties that never change a result.
const HARMLESS: &[&str] = &[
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
    "binlog.",
    "compaction_policy",
    "time_series_compaction_",
    "enable_single_replica_compaction",
    "enable_mow_light_delete",
    "estimate_partition_size",
    "file_cache_ttl_seconds",
    "inverted_index_storage_format",
    "skip_write_index_on_load",
    "store_row_column",
    "row_store_",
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
    /// `(item, ...)`, which may be empty.
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>>;
    /// `(column, ...)`
    fn names(&mut self) -> Result<Vec<String>>;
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
        let pairs = self.list(|parser| {
            let mut key = parser.text()?;
            while parser.consume_token(&Token::Period) {
                key = format!("{key}.{}", parser.text()?);
            }
            parser.expect_token(&Token::Eq)?;
            Ok((key, parser.text()?))
        })?;
        let mut properties = Options::new();
        for (key, value) in pairs {
            if properties.insert(key.to_lowercase(), value).is_some() {
                return plan_err!("the property {key} is given twice");
            }
        }
        Ok(properties)
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let mut items = Vec::new();
        while !self.consume_token(&Token::RParen) {
            items.push(item(self)?);
            if self.peek_token_ref().token != Token::RParen {
                self.expect_token(&Token::Comma)?;
            }
        }
        Ok(items)
    }

    fn names(&mut self) -> Result<Vec<String>> {
        let names = self.parse_parenthesized_column_list(IsOptional::Mandatory, false)?;
        Ok(names.into_iter().map(|name| name.value).collect())
    }
}
