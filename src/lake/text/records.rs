//! CSV text as records of unquoted fields.

use std::ops::Range;

use csv_core::{ReadFieldResult, ReaderBuilder};

use super::cell::{Fault, excerpt};
use super::options::TextOptions;

#[derive(Debug)]
pub struct CsvRecord {
    /// Its place in the file's text, without the line break.
    pub source: Range<usize>,
    /// It has nothing but empty fields, of which some are in quotes.
    pub is_empty: bool,
    fields: Range<usize>,
}

/// The complete records of some text, without blank ones.
#[derive(Debug, Default)]
pub struct CsvRecords {
    pub all: Vec<CsvRecord>,
    /// The fields, unquoted, one after another.
    values: String,
    /// Each one's place in `values`, and whether it was quoted.
    fields: Vec<(Range<usize>, bool)>,
    pub consumed: usize,
}

impl CsvRecords {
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
                    records.all.push(CsvRecord { source, is_empty, fields });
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

    pub fn fields(&self, record: &CsvRecord) -> impl ExactSizeIterator<Item = &str> + use<'_> {
        self.marked(record).map(|(text, _)| text)
    }

    /// Each field, and whether it was quoted.
    pub fn marked(
        &self,
        record: &CsvRecord,
    ) -> impl ExactSizeIterator<Item = (&str, bool)> + use<'_> {
        let fields = self.fields[record.fields.clone()].iter();
        fields.map(|(field, is_quoted)| (&self.values[field.clone()], *is_quoted))
    }
}

/// csv-core reads on after a stray quote, which would make one field of several rows.
fn is_well_quoted(source: &str, options: &TextOptions) -> bool {
    let [_, inside @ .., end] = source.as_bytes() else { return false };
    let is_quote = |&byte: &u8| Some(byte) == options.quote;
    let mut runs = inside.chunk_by(|a, b| a == b).filter(|run| is_quote(&run[0]));
    is_quote(end) && (options.escape.is_some() || runs.all(|run| run.len() % 2 == 0))
}
