//! CSV: records by csv-core, bound to columns as [`sniff`](super::sniff) says.

use std::ops::Range;
use std::sync::Arc;

use csv_core::{ReadFieldResult, ReaderBuilder};

use super::TextOptions;
use super::cell::{Block, Cell, Columns, Fault, Splitter, excerpt};
use super::sniff::{Layout, sniff};

pub struct Csv {
    options: Arc<TextOptions>,
    layout: Option<Layout>,
    records: Records,
}

impl Csv {
    pub fn new(options: Arc<TextOptions>) -> Self {
        Self { options, layout: None, records: Records::default() }
    }
}

impl Splitter for Csv {
    fn split<'a>(
        &'a mut self,
        text: &'a str,
        last: bool,
        columns: &mut Columns,
    ) -> Result<Block<'a>, Fault> {
        let (layout, skipped) = match &mut self.layout {
            Some(layout) => (layout, 0),
            unknown => match sniff(text, last, &self.options, columns)? {
                Some((layout, skipped)) => (unknown.insert(layout), skipped),
                None => return Ok(Block::new(columns.kept())),
            },
        };
        self.records =
            Records::read(text, skipped, last, layout.delimiter, layout.is_padded, &self.options)?;
        let (records, decimal_comma) = (&self.records, layout.delimiter == b';');
        let mut block =
            Block { consumed: records.consumed, decimal_comma, ..Block::new(columns.kept()) };
        for record in &records.all {
            let fields = || records.fields(record);
            // Files that were joined end to end repeat their header.
            if text[record.source.clone()] == layout.header {
                continue;
            }
            let (found, width) = (fields().len(), layout.slots.len());
            if (found < width && !self.options.truncated_rows)
                || fields().skip(width).any(|field| !field.is_empty())
            {
                let row = excerpt(&text[record.source.clone()]);
                let problem = format!("expected {width} fields, but found {found} in '{row}'");
                return Err(Fault::new(record.source.start, problem));
            }
            for (field, slot) in fields().zip(&layout.slots) {
                if let Some(slot) = *slot {
                    let is_null = field.is_empty() || field == self.options.null_value;
                    block.columns[slot].push(if is_null { Cell::Null } else { Cell::Bare(field) });
                }
            }
            block.end_row(record.source.start);
        }
        match records
            .all
            .last()
            .filter(|record| last && columns.discovers && records.is_total(record))
        {
            Some(total) => Err(Fault::new(
                total.source.start,
                "this looks like a row of totals: remove it, or declare the columns",
            )),
            None => Ok(block),
        }
    }
}

#[derive(Debug)]
pub struct Record {
    /// Its place in the file's text, without the line break.
    pub source: Range<usize>,
    fields: Range<usize>,
}

/// The complete records of some text, without those that have only empty fields.
#[derive(Debug, Default)]
pub struct Records {
    pub all: Vec<Record>,
    /// The fields, unquoted, one after another.
    values: String,
    fields: Vec<Range<usize>>,
    consumed: usize,
}

impl Records {
    pub fn read(
        text: &str,
        from: usize,
        last: bool,
        delimiter: u8,
        trim: bool,
        options: &TextOptions,
    ) -> Result<Self, Fault> {
        let quote = options.quote.map(char::from);
        let mut reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .quoting(quote.is_some())
            .quote(options.quote.unwrap_or(b'"'))
            .escape(options.escape)
            .comment(options.comment)
            .build();
        let mut records = Self { consumed: from, ..Self::default() };
        let (mut values, mut written, mut at, mut first_field) = (vec![0; text.len()], 0, from, 0);
        loop {
            if trim {
                at = text.len() - text[at..].trim_start_matches(' ').len();
            }
            // Empty input would tell the reader that the file has ended.
            if at == text.len() {
                break;
            }
            let (result, read, length) =
                reader.read_field(&text.as_bytes()[at..], &mut values[written..]);
            let ReadFieldResult::Field { record_end } = result else { break };
            let source = text[at..at + read - 1].trim_start_matches(['\r', '\n']);
            let is_quoted = quote.is_some_and(|quote| source.starts_with(quote));
            if is_quoted && !is_well_quoted(source.trim_end(), options) {
                let problem = format!(
                    "text follows the closing quote in {}; set 'format.escape', or 'format.quote' to '' if quotes are ordinary text here",
                    excerpt(source)
                );
                return Err(Fault::new(at + read - 1 - source.len(), problem));
            }
            let padding = if trim || is_quoted {
                source.len() - source.trim_end_matches(' ').len()
            } else {
                0
            };
            records.fields.push(written..written + length.saturating_sub(padding));
            (at, written) = (at + read, written + length);
            if record_end {
                let source = text[records.consumed..at - 1].trim_start_matches(['\r', '\n']);
                let fields = first_field..records.fields.len();
                let is_filled =
                    |field: &Range<usize>| !values[field.clone()].trim_ascii().is_empty();
                // `""` is how a writer spells NULL in the only column.
                if records.fields[fields.clone()].iter().any(is_filled)
                    || (fields.len() == 1 && is_quoted)
                {
                    records.all.push(Record { source: at - 1 - source.len()..at - 1, fields });
                }
                (records.consumed, first_field) = (at, records.fields.len());
            }
        }
        let is_skipped = |line: &str| {
            line.trim().bytes().next().is_none_or(|first| Some(first) == options.comment)
        };
        if last && !text[records.consumed..].lines().all(is_skipped) {
            let start = text.len() - text[records.consumed..].trim_start().len();
            return Err(Fault::new(
                start,
                "a quote is never closed; if quotes are ordinary text here, set 'format.quote' to ''",
            ));
        }
        values.truncate(written);
        records.values =
            String::from_utf8(values).map_err(|error| Fault::new(from, error.to_string()))?;
        Ok(records)
    }

    pub fn fields(&self, record: &Record) -> impl ExactSizeIterator<Item = &str> + use<'_> {
        self.fields[record.fields.clone()].iter().map(|field| &self.values[field.clone()])
    }

    fn is_total(&self, record: &Record) -> bool {
        let label =
            self.fields(record).next().unwrap_or_default().trim_end_matches(':').to_lowercase();
        matches!(label.as_str(), "total" | "totals" | "grand total" | "sum" | "合计" | "总计")
            && self.fields(record).any(str::is_empty)
    }
}

/// csv-core reads on after a stray quote, which would make one field of several rows.
fn is_well_quoted(source: &str, options: &TextOptions) -> bool {
    let [_, inside @ .., end] = source.as_bytes() else { return false };
    let is_quote = |&byte: &u8| Some(byte) == options.quote;
    let mut runs = inside.chunk_by(|a, b| a == b).filter(|run| is_quote(&run[0]));
    is_quote(end) && (options.escape.is_some() || runs.all(|run| run.len() % 2 == 0))
}
