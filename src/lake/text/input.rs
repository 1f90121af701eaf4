//! Decodes pieces of a file into blocks of text, and knows where in the file each byte of those is.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use encoding_rs::{Decoder, DecoderResult, UTF_8};
use memchr::{memchr_iter, memchr2};

use super::TextOptions;
use super::pieces::Piece;

/// Text for one batch: small enough to stay in the cache from splitting to converting.
pub const BLOCK_BYTES: usize = 512 << 10;
const LONGEST_ROW: usize = 64 << 20;

/// Where the text starts in its file. Lines can be counted only from the top.
#[derive(Clone, Copy, Debug)]
enum Position {
    Line(usize),
    Byte(u64),
}

pub struct Input {
    name: String,
    chunks: VecDeque<Bytes>,
    /// No piece follows these chunks.
    is_closed: bool,
    decoder: Decoder,
    text: String,
    /// How much of the text has been split, and is no complete row.
    left_over: usize,
    at_end: bool,
    /// The text holds rows that did not fit into the last block.
    has_rows: bool,
    lines_to_skip: usize,
    position: Position,
}

impl Input {
    /// For the text from the byte `start` on.
    pub fn new(name: &str, start: u64, options: &TextOptions) -> Self {
        match start {
            0 => Self {
                decoder: options.encoding.new_decoder(),
                lines_to_skip: options.skip_rows,
                ..Self::within(name, Position::Line(1))
            },
            _ => Self::within(name, Position::Byte(start)),
        }
    }

    fn within(name: &str, position: Position) -> Self {
        Self {
            name: name.into(),
            chunks: VecDeque::new(),
            is_closed: false,
            decoder: UTF_8.new_decoder_without_bom_handling(),
            text: String::new(),
            left_over: 0,
            at_end: false,
            has_rows: false,
            lines_to_skip: 0,
            position,
        }
    }

    /// Whether a later line can be decoded without those before it.
    pub fn can_fork(&self) -> bool {
        self.decoder.encoding() == UTF_8 && self.lines_to_skip == 0
    }

    /// For later lines of the same file. It counts from their start until it [follows](Self::follow).
    pub fn fork(&self) -> Self {
        let start = match self.position {
            Position::Line(_) => Position::Line(0),
            Position::Byte(_) => Position::Byte(0),
        };
        Self::within(&self.name, start)
    }

    /// Takes its place in the file after all the text of the input `before` it.
    pub fn follow(&mut self, before: &Self) {
        self.position = match (before.position_of(before.text.len()), self.position) {
            (Position::Line(start), Position::Line(own)) => Position::Line(start + own),
            (Position::Byte(start), Position::Byte(own)) => Position::Byte(start + own),
            (start, _) => start,
        };
    }

    /// Whether no row has been begun.
    pub fn is_between_rows(&self) -> bool {
        self.chunks.is_empty() && self.text.bytes().all(|byte| matches!(byte, b'\r' | b'\n'))
    }

    pub fn push(&mut self, piece: Piece) {
        self.chunks.extend(piece.chunks);
        self.is_closed = piece.is_last;
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn at_end(&self) -> bool {
        self.at_end
    }

    /// Adds to the text, unless it has rows left. False at the end, and if it needs another piece.
    pub fn fill(&mut self) -> Result<bool> {
        if self.has_rows || self.at_end {
            return Ok(self.has_rows);
        }
        loop {
            if self.left_over > LONGEST_ROW {
                return Err(self.error(
                    0,
                    "a row is longer than 64 MB, or a quote or bracket is never closed",
                ));
            }
            // Doubling keeps the rereading of a long row linear.
            let wanted = BLOCK_BYTES.max(2 * self.left_over);
            // Values are read in the light of their block, so a piece does not end in a tiny one.
            let available = self.text.len() + self.chunks.iter().map(Bytes::len).sum::<usize>();
            let wanted = if available < wanted + BLOCK_BYTES / 2 { available } else { wanted };
            self.text.reserve(wanted.saturating_sub(self.text.len()) + 4);
            while !self.chunks.is_empty() && (self.text.len() < wanted || wanted == available) {
                self.decode(wanted.saturating_sub(self.text.len()).max(1 << 10))?;
            }
            if self.chunks.is_empty() && self.is_closed {
                self.decode(0)?;
            } else if self.text.len() <= 2 * self.left_over && self.chunks.is_empty() {
                return Ok(false);
            }
            if self.lines_to_skip > 0 {
                self.skip_lines();
            }
            if self.lines_to_skip == 0 || self.at_end {
                return Ok(true);
            }
        }
    }

    /// Decodes at `most` so many bytes of the first chunk. Without a chunk, it ends the text.
    fn decode(&mut self, most: usize) -> Result<()> {
        self.at_end = self.chunks.is_empty();
        let mut chunk = self.chunks.pop_front().unwrap_or_default();
        let bytes = &chunk[..most.min(chunk.len())];
        self.text.reserve(
            self.decoder
                .max_utf8_buffer_length_without_replacement(bytes.len())
                .unwrap_or_default(),
        );
        let (result, read) =
            self.decoder.decode_to_string_without_replacement(bytes, &mut self.text, self.at_end);
        if let DecoderResult::Malformed(..) = result {
            let encoding = self.decoder.encoding().name();
            let problem = format!(
                "this is not {encoding} text: declare the table with 'format.encoding', such as 'gbk' or 'windows-1252'"
            );
            return Err(self.error(self.text.len(), &problem));
        }
        chunk.advance(read);
        if !chunk.is_empty() {
            self.chunks.push_front(chunk);
        }
        if self.at_end && !self.text.ends_with('\n') && !self.text.is_empty() {
            self.text.push('\n');
        }
        Ok(())
    }

    fn skip_lines(&mut self) {
        let mut end = 0;
        while self.lines_to_skip > 0
            && let Some(length) = memchr2(b'\n', b'\r', &self.text.as_bytes()[end..])
            && &self.text[end + length..] != "\r"
        {
            end += length + if self.text[end + length..].starts_with("\r\n") { 2 } else { 1 };
            self.lines_to_skip -= 1;
        }
        self.consume(end, false);
    }

    pub fn consume(&mut self, bytes: usize, has_rows: bool) {
        self.has_rows = has_rows;
        self.position = self.position_of(bytes);
        self.text.drain(..bytes);
        self.left_over = if has_rows { 0 } else { self.text.len() };
    }

    fn position_of(&self, at: usize) -> Position {
        match self.position {
            Position::Line(line) => {
                Position::Line(line + memchr_iter(b'\n', &self.text.as_bytes()[..at]).count())
            }
            Position::Byte(byte) => Position::Byte(byte + at as u64),
        }
    }

    pub fn error(&self, at: usize, problem: &str) -> DataFusionError {
        match self.position_of(at.min(self.text.len())) {
            Position::Line(line) => exec_datafusion_err!("{}, line {line}: {problem}", self.name),
            Position::Byte(byte) => exec_datafusion_err!("{}, byte {byte}: {problem}", self.name),
        }
    }
}
