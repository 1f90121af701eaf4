//! JSON objects: one on each line, spread over lines, or in one array.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use memchr::{memchr, memchr_iter};

use super::cell::{Block, Cell, Columns, Fault, Splitter, Stage, excerpt};
use super::members::{Key, Members, read_members, reader};

#[derive(Clone, Default)]
pub struct Json {
    stage: Stage,
}

/// Why a value could not be read.
#[derive(Debug)]
pub enum JsonFault {
    CutShort,
    Wrong(String),
}

impl From<JiterError> for JsonFault {
    fn from(error: JiterError) -> Self {
        use JsonErrorType::*;
        match error.error_type {
            JiterErrorType::JsonError(
                EofWhileParsingList
                | EofWhileParsingObject
                | EofWhileParsingString
                | EofWhileParsingValue,
            ) => Self::CutShort,
            wrong => Self::Wrong(format!("this is not valid JSON: {wrong}")),
        }
    }
}

impl JsonFault {
    pub fn problem(self) -> String {
        match self {
            Self::CutShort => "the JSON is cut short".into(),
            Self::Wrong(problem) => problem,
        }
    }
}

impl Splitter for Json {
    fn stage(&self) -> Stage {
        self.stage
    }

    fn fork(&self) -> Box<dyn Splitter> {
        Box::new(self.clone())
    }

    fn split<'a>(
        &'a mut self,
        text: &'a str,
        last: bool,
        columns: &mut Columns,
    ) -> Result<Block<'a>, Fault> {
        let (mut block, mut room) = match columns.discovers {
            true => (Block::with_gaps(columns.kept()), usize::MAX),
            false => (Block::new(columns.kept()), columns.most_rows()),
        };
        if self.stage == Stage::Top {
            self.stage = Stage::Rows;
        }
        while let Some(&byte) = text.as_bytes().get(block.consumed) {
            if room == 0 {
                return Ok(Block { is_full: true, ..block });
            }
            let start = block.consumed;
            block.consumed += match (byte, self.stage == Stage::InArray) {
                (b' ' | b'\t' | b'\r' | b'\n', _) | (b',', true) => 1,
                (b'[', false) | (b']', true) => {
                    self.stage = if byte == b'[' { Stage::InArray } else { Stage::Rows };
                    1
                }
                _ => match read_object(&text[start..], &mut block, columns) {
                    Ok(length) => {
                        block.end_row(start);
                        room = room.saturating_sub(match columns.has_repeated_structs {
                            true => memchr_iter(b'{', &text.as_bytes()[start..][..length]).count(),
                            false => 1,
                        });
                        length
                    }
                    Err(JsonFault::CutShort) if !last => {
                        for column in 0..block.columns.len() {
                            if block.is_set(column) {
                                block.columns[column].pop();
                            }
                        }
                        return Ok(block);
                    }
                    Err(stop) => return Err(Fault::new(start, stop.problem())),
                },
            };
        }
        if last && self.stage == Stage::InArray {
            return Err(Fault::new(text.trim_end().len(), JsonFault::CutShort.problem()));
        }
        Ok(block)
    }
}

/// Adds the members of the object at the start of `text` to the next row. Gives the object's length.
pub fn read_object<'a>(
    text: &'a str,
    block: &mut Block<'a>,
    columns: &mut Columns,
) -> Result<usize, JsonFault> {
    if !text.starts_with('{') {
        let line = text.lines().next().unwrap_or_default();
        return Err(JsonFault::Wrong(format!("'{}' is not a JSON object", excerpt(line))));
    }
    let mut row = NextRow { block, columns, next: 0, fault: None };
    read_members(text, &mut row).ok_or_else(|| {
        let syntax = || reader(text).next_skip().err().map(JsonFault::from);
        row.fault
            .or_else(syntax)
            .unwrap_or_else(|| JsonFault::Wrong("this is not valid JSON".into()))
    })
}

struct NextRow<'r, 'a> {
    block: &'r mut Block<'a>,
    columns: &'r mut Columns,
    /// The column after that of the last key. Keys mostly come in the columns' order.
    next: usize,
    fault: Option<JsonFault>,
}

impl<'a> Members<'a> for NextRow<'_, 'a> {
    #[inline(always)]
    fn expected(&self) -> Option<&Key> {
        self.columns.keys.get(self.next)?.as_ref()
    }

    #[inline(always)]
    fn add(&mut self, name: Option<&str>, source: &'a str) -> Option<()> {
        let slot = match name {
            Some(name) => self.look_up(name).map_err(|why| self.fault = Some(why)).ok()?,
            None => self.columns.slots[self.next],
        };
        self.next += 1;
        match slot {
            Some(slot) => self.keep(slot, name, source).map_err(|why| self.fault = Some(why)).ok(),
            None => Some(()),
        }
    }
}

impl<'a> NextRow<'_, 'a> {
    /// Finds a key's slot, and moves on to its column.
    fn look_up(&mut self, name: &str) -> Result<Option<usize>, JsonFault> {
        let is_next = self.columns.names.get(self.next).is_some_and(|next| next == name);
        match is_next.then_some(self.next).or_else(|| self.columns.find(name)) {
            Some(column) => self.next = column,
            None => return self.columns.slot(name).map_err(JsonFault::Wrong),
        }
        Ok(self.columns.slots[self.next])
    }

    #[inline(always)]
    fn keep(&mut self, slot: usize, name: Option<&str>, source: &'a str) -> Result<(), JsonFault> {
        let block = &mut *self.block;
        if let Some(rows) = block.last_rows.as_mut().filter(|rows| slot == rows.len()) {
            rows.push(None);
            block.columns.push(Vec::new());
        }
        if block.is_set(slot) {
            let name = name.unwrap_or_else(|| &self.columns.names[self.next - 1]);
            return Err(JsonFault::Wrong(format!(
                "the key '{name}' occurs twice, letter case aside"
            )));
        }
        block.columns[slot].push(cell(source)?);
        if let Some(rows) = &mut block.last_rows {
            rows[slot] = Some(block.starts.len());
        }
        Ok(())
    }
}

/// Appends the elements of the array `text`.
pub fn read_array<'a>(text: &'a str, elements: &mut Vec<Cell<'a>>) -> Result<(), JsonFault> {
    let mut json = reader(text);
    let mut next = json.next_array()?;
    while let Some(peek) = next {
        elements.push(read_value(text, &mut json, peek)?);
        next = json.array_step()?;
    }
    Ok(())
}

pub fn read_value<'a>(text: &'a str, json: &mut Jiter, peek: Peek) -> Result<Cell<'a>, JiterError> {
    let start = json.current_index();
    json.known_skip(peek)?;
    cell(&text[start..json.current_index()])
}

/// The cell for the `source` of a valid value.
#[inline(always)]
fn cell(source: &str) -> Result<Cell<'_>, JiterError> {
    Ok(match source.as_bytes() {
        [b'n', ..] => Cell::Null,
        [b'[' | b'{', ..] => Cell::Nested(source),
        bytes @ [b'"', ..] if memchr(b'\\', bytes).is_some() => {
            Cell::Quoted(Cow::Owned(reader(source).next_str()?.into()))
        }
        [b'"', ..] => Cell::Quoted(Cow::Borrowed(&source[1..source.len() - 1])),
        _ => Cell::Bare(source),
    })
}
