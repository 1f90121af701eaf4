//! Hive's delimited text: no quoting and no header; short rows are padded and long ones cut.

use std::sync::Arc;

use memchr::{memchr3_iter, memrchr2};

use super::TextOptions;
use super::cell::{Block, Cell, Columns, Fault, Splitter, Stage};

#[derive(Clone)]
pub struct Hive {
    options: Arc<TextOptions>,
    checked: bool,
}

impl Hive {
    pub fn new(options: Arc<TextOptions>) -> Self {
        Self { options, checked: false }
    }
}

impl Splitter for Hive {
    fn stage(&self) -> Stage {
        if self.checked { Stage::Rows } else { Stage::Top }
    }

    fn fork(&self) -> Box<dyn Splitter> {
        Box::new(self.clone())
    }

    fn split<'a>(
        &'a mut self,
        text: &'a str,
        _last: bool,
        columns: &mut Columns,
    ) -> Result<Block<'a>, Fault> {
        let delimiter = self.options.delimiter.unwrap_or_default();
        // It may be the first half of a line break.
        let text = text.strip_suffix('\r').unwrap_or(text);
        let text = &text[..memrchr2(b'\n', b'\r', text.as_bytes()).map_or(0, |end| end + 1)];
        if !self.checked && !text.is_empty() {
            check_delimiter(text, delimiter, columns.names.len())?;
            self.checked = true;
        }
        let mut block = Block { consumed: text.len(), ..Block::new(columns.kept()) };
        let (bytes, null) = (text.as_bytes(), self.options.null_value.as_str());
        let (mut row_start, mut start, mut column) = (0, 0, 0);
        let most_rows = columns.most_rows();
        for end in memchr3_iter(delimiter, b'\n', b'\r', bytes) {
            let ends_row = bytes[end] != delimiter;
            // An empty line is a row only where it can be one: an empty text in the only column.
            let is_blank = ends_row
                && end == row_start
                && (columns.slots.len() > 1 || bytes[..end].ends_with(b"\r"));
            if !is_blank {
                if let Some(&Some(slot)) = columns.slots.get(column) {
                    let cell = &text[start..end];
                    block.columns[slot].push(if cell == null {
                        Cell::Null
                    } else {
                        Cell::Bare(cell)
                    });
                }
                if ends_row {
                    block.end_row(row_start);
                    if block.starts.len() == most_rows {
                        let consumed = end + if text[end..].starts_with("\r\n") { 2 } else { 1 };
                        return Ok(Block { consumed, is_full: true, ..block });
                    }
                }
            }
            start = end + 1;
            (row_start, column) = if ends_row { (start, 0) } else { (row_start, column + 1) };
        }
        Ok(block)
    }
}

/// Padding would turn a wrong delimiter into rows of NULL.
pub fn check_delimiter(text: &str, declared: u8, width: usize) -> Result<(), Fault> {
    let lines: Vec<_> =
        text.split(['\n', '\r']).filter(|line| !line.is_empty()).take(100).collect();
    let widths =
        |delimiter: u8| lines.iter().map(move |line| line.split(char::from(delimiter)).count());
    let widest = widths(declared).max().unwrap_or(width);
    let fits_better = |&other: &u8| {
        let narrowest = widths(other).min().unwrap_or_default();
        widest < width && narrowest > widest && (narrowest >= width || widest == 1)
    };
    let better = b"|\t,;\x01".iter().copied().filter(fits_better);
    match better
        .min_by_key(|&other| widths(other).map(|found| found.abs_diff(width)).sum::<usize>())
    {
        Some(other) => {
            let [declared, other] = [declared, other].map(|delimiter| match delimiter {
                1 => r"\001".into(),
                _ => delimiter.escape_ascii().to_string(),
            });
            let problem = format!(
                "the table declares the delimiter '{declared}', but the file seems to use '{other}'"
            );
            Err(Fault::new(0, problem))
        }
        None => Ok(()),
    }
}
