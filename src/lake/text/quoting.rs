//! What quotes mean in CSV. The writer and the reader share these rules.
//!
//! In a file that quotes sparingly, quotes say "this is text, as it stands": `""` is not NULL, and
//! `"total"` is no row of totals. In a file that quotes as a habit they say nothing.

use super::guess::is_typed;
use super::options::NULL_MARK;
use super::records::{CsvRecord, CsvRecords};
use super::{Cell, TextOptions};

pub const DELIMITERS: [u8; 4] = *b",;\t|";

/// Whether `text` would read as something else without quotes, in any layout.
pub fn needs_quotes(text: &str) -> bool {
    let is_special =
        |byte| matches!(byte, b',' | b';' | b'\t' | b'|' | b'"' | b'\r' | b'\n' | 0 | 1);
    text.is_empty()
        || text.bytes().any(is_special)
        || text.trim().len() < text.len()
        || text.starts_with('\u{feff}')
        || text == NULL_MARK
        || is_total_label(text)
}

pub fn is_total_label(text: &str) -> bool {
    let labels = ["total", "totals", "grand total", "sum", "合计", "总计"];
    let text = text.trim_end_matches(':');
    labels.iter().any(|label| text.eq_ignore_ascii_case(label))
}

/// Whether a column of this `name` would make its header look like a row.
pub fn looks_like_data(name: &str) -> bool {
    Cell::Bare(name).value().is_none() || is_typed([name])
}

/// How a file's first records use quotes that nothing forced on them.
#[derive(Debug, Default)]
pub struct Quoting {
    pub is_habit: bool,
    /// They only set a header off: a name like `"2024"`, or a value that repeats its column's name.
    pub marks_header: bool,
}

impl Quoting {
    pub fn of(
        records: &CsvRecords,
        sample: &[CsvRecord],
        delimiter: u8,
        options: &TextOptions,
    ) -> Self {
        let is_forced = |text: &str| {
            needs_quotes(text)
                || text == options.null_value
                || text.bytes().any(|byte| byte == delimiter || Some(byte) == options.quote)
        };
        let first: Vec<_> = sample.iter().take(1).flat_map(|row| records.marked(row)).collect();
        let is_lone_quoted_row = sample.len() == 1 && first.iter().all(|&(_, is_quoted)| is_quoted);
        let mut quoting = Self::default();
        for (row, record) in sample.iter().enumerate() {
            for (column, (text, is_quoted)) in records.marked(record).enumerate() {
                if is_quoted && !is_forced(text) {
                    quoting.marks_header = true;
                    quoting.is_habit |= match row {
                        0 => is_lone_quoted_row || !looks_like_data(text),
                        _ => first.get(column) != Some(&(text, false)),
                    };
                }
            }
        }
        quoting.marks_header &= !quoting.is_habit;
        quoting
    }
}

/// The first `lines` lines of `text`, with a letter in place of what quoted fields hold.
pub fn outline(text: &str, lines: usize, options: &TextOptions) -> String {
    let is_break = |byte: u8| {
        DELIMITERS.contains(&byte) || b"\r\n".contains(&byte) || Some(byte) == options.delimiter
    };
    let (bytes, mut outline) = (text.as_bytes(), Vec::new());
    let (mut at, mut starts_field, mut seen) = (0, true, 0);
    while let Some(&byte) = bytes.get(at).filter(|_| seen < lines) {
        at += 1;
        outline.push(byte);
        if starts_field
            && Some(byte) == options.quote
            && let Some(length) = memchr::memchr(byte, &bytes[at..])
        {
            // A doubled quote starts the next such piece.
            outline.extend([b'q', byte]);
            at += length + 1;
        } else {
            starts_field = is_break(byte) || (starts_field && byte == b' ');
            seen += usize::from(byte == b'\n');
        }
    }
    String::from_utf8_lossy(&outline).into()
}
