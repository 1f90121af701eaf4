//! The options of a text table. What is left out is detected for each file.

use datafusion::arrow::array::timezone::Tz;
use datafusion::common::config::CsvOptions;
use datafusion::common::{GetExt, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use encoding_rs::{Encoding, UTF_8};

use super::cell::Block;
use super::moment::DateOrder;
use super::spelling::Spelling;
use crate::kernel::choose;
use crate::lake::Options;
use crate::lake::compression::Compression;
use crate::lake::kind::FormatKind;

pub const NULL_MARK: &str = r"\N";

const COMMON: [&str; 6] =
    ["compression", "encoding", "date_order", "timestamp_format", "time_zone", "skip_rows"];
const HIVE: [&str; 2] = ["delimiter", "null_value"];
const CSV: [&str; 8] = [
    "delimiter",
    "null_value",
    "has_header",
    "quote",
    "escape",
    "comment",
    "truncated_rows",
    "newlines_in_values",
];

#[derive(Clone, Debug)]
pub struct TextOptions {
    pub kind: FormatKind,
    /// No columns were declared.
    pub inferred: bool,
    pub compression: Option<Compression>,
    pub compression_level: Option<u32>,
    pub encoding: &'static Encoding,
    pub date_order: Option<DateOrder>,
    pub timestamp_format: Option<String>,
    /// By default the session's.
    pub time_zone: Option<String>,
    pub skip_rows: usize,
    pub delimiter: Option<u8>,
    pub null_value: String,
    pub has_header: Option<bool>,
    pub quote: Option<u8>,
    pub is_quote_stated: bool,
    pub escape: Option<u8>,
    pub comment: Option<u8>,
    pub truncated_rows: bool,
    /// How COPY writes CSV. A table writes as it reads.
    pub copy_style: Option<CsvOptions>,
}

pub fn flag(key: &str, value: &str) -> Result<bool> {
    choose(value, &[("true", true), ("false", false)])
        .map_err(|why| plan_datafusion_err!("{key}: {why}"))
}

fn character(key: &str, value: &str) -> Result<u8> {
    match value.as_bytes() {
        br"\t" => Ok(b'\t'),
        &[byte] if !b"\r\n".contains(&byte) => Ok(byte),
        _ => plan_err!("{key} must be one ASCII character, not '{}'", value.escape_debug()),
    }
}

impl TextOptions {
    pub fn parse(kind: FormatKind, given: &Options, inferred: bool) -> Result<Self> {
        let mut options = Self {
            kind,
            inferred,
            compression: None,
            compression_level: None,
            encoding: UTF_8,
            date_order: None,
            timestamp_format: None,
            time_zone: None,
            skip_rows: 0,
            delimiter: (kind == FormatKind::Hive).then_some(1),
            null_value: NULL_MARK.into(),
            has_header: None,
            quote: Some(b'"'),
            is_quote_stated: false,
            escape: None,
            comment: None,
            truncated_rows: false,
            copy_style: None,
        };
        let own: &[&str] = match kind {
            FormatKind::Csv => &CSV,
            FormatKind::Hive => &HIVE,
            _ => &[],
        };
        let known = [own, &COMMON].concat();
        for (key, value) in given {
            match key.strip_prefix("format.").filter(|name| known.contains(name)) {
                Some(name) => options.set(name, key, value)?,
                None => {
                    let known = known.join(", format.");
                    return plan_err!("{key} is not supported; this format takes format.{known}");
                }
            }
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, key: &str, value: &str) -> Result<()> {
        let refuse = |why: &str| plan_datafusion_err!("{key}: {why}");
        match name {
            "compression" => {
                self.compression = Some(*value.parse::<FileCompressionType>()?.get_variant())
            }
            "encoding" => {
                self.encoding = Encoding::for_label_no_replacement(value.as_bytes())
                    .ok_or_else(|| refuse("expected a name like utf-8, gbk or windows-1252"))?;
            }
            "date_order" => {
                let orders = [("dmy", DateOrder::DayFirst), ("mdy", DateOrder::MonthFirst)];
                self.date_order = Some(choose(value, &orders).map_err(|why| refuse(&why))?);
            }
            "timestamp_format" => self.timestamp_format = Some(value.into()),
            "time_zone" => {
                value.parse::<Tz>().map_err(|_| {
                    refuse("expected a name like Asia/Shanghai, or an offset like +08:00")
                })?;
                self.time_zone = Some(value.into());
            }
            "skip_rows" => {
                self.skip_rows =
                    value.parse::<u16>().map_err(|_| refuse("expected 0 to 65535"))?.into();
            }
            "delimiter" => self.delimiter = Some(character(key, value)?),
            "null_value" => self.null_value = value.into(),
            "has_header" => self.has_header = Some(flag(key, value)?),
            "quote" if value.is_empty() => self.quote = None,
            "quote" => (self.quote, self.is_quote_stated) = (Some(character(key, value)?), true),
            "escape" => self.escape = Some(character(key, value)?),
            "comment" => self.comment = Some(character(key, value)?),
            "truncated_rows" => self.truncated_rows = flag(key, value)?,
            // Quoted line breaks are always read.
            _ => drop(flag(key, value)?),
        }
        Ok(())
    }

    pub fn spelling(&self, block: &Block) -> Spelling<'_> {
        Spelling {
            inferred: self.inferred,
            date_order: self.date_order,
            is_piecemeal: false,
            timestamp_format: self.timestamp_format.as_deref(),
            zone: self.time_zone.as_deref(),
            decimal_comma: block.decimal_comma,
        }
    }

    pub fn csv_style(&self) -> CsvOptions {
        self.copy_style.clone().unwrap_or_else(|| CsvOptions {
            has_header: self.has_header,
            delimiter: self.delimiter.unwrap_or(b','),
            quote: self.quote.unwrap_or(b'"'),
            ..CsvOptions::default()
        })
    }

    pub fn name(&self) -> &'static str {
        match self.kind {
            FormatKind::Csv => "csv",
            FormatKind::Json => "json",
            _ => "txt",
        }
    }

    pub fn extension(&self) -> String {
        format!(
            "{}{}",
            self.name(),
            self.compression
                .map(|kind| FileCompressionType::from(kind).get_ext())
                .unwrap_or_default()
        )
    }
}
