//! CSV: records by csv-core, bound to columns as [`sniff`](super::sniff) says.

use std::ops::Range;
use std::sync::Arc;

use csv_core::{ReadFieldResult, ReaderBuilder};

use super::TextOptions;
use super::cell::{Block, Cell, Columns, Fault, Splitter, excerpt};
use super::quoting::is_total_label;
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
        let Layout { delimiter, is_padded, quotes_mean_text, .. } = *layout;
        // Only rows that are padded with NULL make more cells than they have bytes.
        let most = if self.options.truncated_rows { columns.most_rows() } else { usize::MAX };
        self.records =
            Records::read(text, (skipped, most), last, delimiter, is_padded, &self.options)?;
        let records = &self.records;
        let mut block = Block {
            consumed: records.consumed,
            is_full: records.all.len() == most,
            decimal_comma: delimiter == b';',
            ..Block::new(columns.kept())
        };
        for record in &records.all {
            let fields = || records.fields(record);
            // Files that were joined end to end repeat their header.
            let is_header = text[record.source.clone()] == layout.header;
            if is_header || (record.is_empty && !quotes_mean_text && layout.slots.len() > 1) {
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
            for ((field, is_quoted), slot) in records.marked(record).zip(&layout.slots) {
                if let Some(slot) = *slot {
                    let is_null = (field.is_empty() || field == self.options.null_value)
                        && !(is_quoted && quotes_mean_text);
                    block.columns[slot].push(if is_null { Cell::Null } else { Cell::Bare(field) });
                }
            }
            block.end_row(record.source.start);
        }
        let may_end_in_totals = last && columns.discovers && !block.is_full;
        let is_total =
            |record: &&Record| may_end_in_totals && records.is_total(record, quotes_mean_text);
        match records.all.last().filter(is_total) {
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
    /// It has nothing but empty fields, of which some are in quotes.
    pub is_empty: bool,
    fields: Range<usize>,
}

/// The complete records of some text, without blank ones.
#[derive(Debug, Default)]
pub struct Records {
    pub all: Vec<Record>,
    /// The fields, unquoted, one after another.
    values: String,
    /// Each one's place in `values`, and whether it was quoted.
    fields: Vec<(Range<usize>, bool)>,
    consumed: usize,
}

impl Records {
    /// Reads `from` a byte, and at `most` so many.
    pub fn read(
        text: &str,
        (from, most): (usize, usize),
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
        while records.all.len() < most {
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
            records.fields.push((written..written + length.saturating_sub(padding), is_quoted));
            (at, written) = (at + read, written + length);
            if record_end {
                let source = text[records.consumed..at - 1].trim_start_matches(['\r', '\n']);
                let fields = first_field..records.fields.len();
                let row = &records.fields[fields.clone()];
                let is_empty = row.iter().all(|(field, is_quoted)| {
                    field.is_empty()
                        || (!is_quoted && values[field.clone()].trim_ascii().is_empty())
                });
                if !is_empty || row.iter().any(|&(_, is_quoted)| is_quoted) {
                    let source = at - 1 - source.len()..at - 1;
                    records.all.push(Record { source, is_empty, fields });
                }
                (records.consumed, first_field) = (at, records.fields.len());
            }
        }
        let is_skipped = |line: &str| {
            line.trim().bytes().next().is_none_or(|first| Some(first) == options.comment)
        };
        if last && records.all.len() < most && !text[records.consumed..].lines().all(is_skipped) {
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
        self.marked(record).map(|(text, _)| text)
    }

    /// Each field, and whether it was quoted.
    pub fn marked(&self, record: &Record) -> impl ExactSizeIterator<Item = (&str, bool)> + use<'_> {
        let fields = self.fields[record.fields.clone()].iter();
        fields.map(|(field, is_quoted)| (&self.values[field.clone()], *is_quoted))
    }

    fn is_total(&self, record: &Record, quotes_mean_text: bool) -> bool {
        let (label, is_quoted) = self.marked(record).next().unwrap_or_default();
        is_total_label(label)
            && !(is_quoted && quotes_mean_text)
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
