//! What a splitter makes of text: the cells of each wanted column.

use std::borrow::Cow;

use datafusion::arrow::datatypes::Fields;

pub const HOW_TO_DECLARE: &str = "columns and types were inferred from a sample of the files; \
    declare them with CREATE EXTERNAL TABLE name (column TYPE, ...)";

/// A value as it is written.
#[derive(Clone, Debug)]
pub enum Cell<'a> {
    Null,
    /// Text that does not say what type it has.
    Bare(&'a str),
    /// A JSON string.
    Quoted(Cow<'a, str>),
    /// The source of a JSON array or object.
    Nested(&'a str),
}

impl Cell<'_> {
    #[inline]
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::Bare(text) | Self::Nested(text) => Some(text),
            Self::Quoted(text) => Some(text),
        }
    }

    /// The text of a value that is not text: `None` also for the usual ways to write "no value".
    #[inline]
    pub fn value(&self) -> Option<&str> {
        let text = self.text()?.trim_ascii();
        let is_missing =
            matches!(text, "" | "NULL" | "null" | "NA" | "N/A" | "n/a" | "#N/A" | "None" | "\\N");
        (!is_missing).then_some(text)
    }
}

/// A table's columns, and which of them a splitter must keep.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    pub names: Vec<String>,
    /// For each name, its place among the kept columns.
    pub slots: Vec<Option<usize>>,
    pub declared: Option<Fields>,
    /// Whether names that turn up in the text are added.
    pub discovers: bool,
    /// Columns that come from folder names, even if a file has them too.
    pub partitions: Fields,
}

impl Columns {
    const MOST: usize = 4_096;

    pub fn discovering() -> Self {
        Self { discovers: true, ..Self::default() }
    }

    pub fn new(fields: &Fields, kept: &[usize], inferred: bool) -> Self {
        Self {
            names: fields.iter().map(|field| field.name().clone()).collect(),
            slots: (0..fields.len()).map(|column| kept.iter().position(|&k| k == column)).collect(),
            declared: (!inferred).then(|| fields.clone()),
            ..Self::default()
        }
    }

    pub fn kept(&self) -> usize {
        self.slots.iter().flatten().count()
    }

    /// Letter case is ignored, unless it tells two columns apart.
    pub fn find(&self, name: &str) -> Option<usize> {
        let exact = self.names.iter().position(|known| known == name);
        exact.or_else(|| self.names.iter().position(|known| known.eq_ignore_ascii_case(name)))
    }

    /// Where the values under `name` are kept, if they are.
    pub fn slot(&mut self, name: &str) -> Result<Option<usize>, String> {
        match self.find(name) {
            Some(column) => Ok(self.slots[column]),
            None if self.discovers && self.names.len() == Self::MOST => {
                Err(format!("there are more than {} columns: declare the ones to read", Self::MOST))
            }
            None if self.discovers => {
                self.slots.push(Some(self.names.len()));
                self.names.push(name.into());
                Ok(Some(self.names.len() - 1))
            }
            None if self
                .partitions
                .iter()
                .any(|column| column.name().eq_ignore_ascii_case(name)) =>
            {
                Ok(None)
            }
            // Whoever reads all columns would lose this one.
            None if self.declared.is_none() && !self.slots.contains(&None) => {
                Err(format!("'{name}' is new here: {HOW_TO_DECLARE}"))
            }
            None => Ok(None),
        }
    }
}

/// The complete rows at the start of some text.
#[derive(Debug, Default)]
pub struct Block<'a> {
    pub columns: Vec<Vec<Cell<'a>>>,
    /// Where each row starts in the text.
    pub starts: Vec<usize>,
    pub consumed: usize,
    pub decimal_comma: bool,
}

impl Block<'_> {
    pub fn new(columns: usize) -> Self {
        Self { columns: vec![Vec::new(); columns], ..Self::default() }
    }

    /// Ends a row, with NULL in the columns that it left out.
    #[inline]
    pub fn end_row(&mut self, start: usize) {
        self.starts.push(start);
        for cells in &mut self.columns {
            if cells.len() < self.starts.len() {
                cells.resize(self.starts.len(), Cell::Null);
            }
        }
    }
}

/// A problem at a byte of the text.
#[derive(Debug)]
pub struct Fault {
    pub at: usize,
    pub problem: String,
}

impl Fault {
    pub fn new(at: usize, problem: impl Into<String>) -> Self {
        Self { at, problem: problem.into() }
    }
}

/// Cuts one file into rows and cells.
pub trait Splitter: Send {
    /// What is not consumed comes again, with more text after it. The `last` text ends with a line break.
    fn split<'a>(
        &'a mut self,
        text: &'a str,
        last: bool,
        columns: &mut Columns,
    ) -> Result<Block<'a>, Fault>;
}

/// The start of a value, for a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}
