//! CSV: records by csv-core, bound to columns as [`sniff`](super::sniff) says.

use std::sync::Arc;

use super::TextOptions;
use super::cell::{Block, Cell, Columns, Fault, Splitter, excerpt};
use super::quoting::is_total_label;
use super::records::{CsvRecord, CsvRecords};
use super::sniff::{CsvLayout, sniff};

pub struct Csv {
    options: Arc<TextOptions>,
    layout: Option<CsvLayout>,
    records: CsvRecords,
}

impl Csv {
    pub fn new(options: Arc<TextOptions>) -> Self {
        Self { options, layout: None, records: CsvRecords::default() }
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
        let CsvLayout { delimiter, is_padded, quotes_mean_text, .. } = *layout;
        // Only rows that are padded with NULL make more cells than they have bytes.
        let most = if self.options.truncated_rows { columns.most_rows() } else { usize::MAX };
        self.records =
            CsvRecords::read(text, (skipped, most), last, delimiter, is_padded, &self.options)?;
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
            |record: &&CsvRecord| may_end_in_totals && is_total(records, record, quotes_mean_text);
        match records.all.last().filter(is_total) {
            Some(total) => Err(Fault::new(
                total.source.start,
                "this looks like a row of totals: remove it, or declare the columns",
            )),
            None => Ok(block),
        }
    }
}

fn is_total(records: &CsvRecords, record: &CsvRecord, quotes_mean_text: bool) -> bool {
    let (label, is_quoted) = records.marked(record).next().unwrap_or_default();
    is_total_label(label)
        && !(is_quoted && quotes_mean_text)
        && records.fields(record).any(str::is_empty)
}
