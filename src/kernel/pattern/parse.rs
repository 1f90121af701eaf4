//! The text of a pattern.

use std::ops::RangeInclusive;

use super::matcher::{Element, Gap, Pattern};

const MAX_ELEMENTS: usize = 256;
const PIECES: &str = "(?N), ., .* or (?t op n)";
const OPERATORS: [&str; 6] = ["<=", ">=", "==", "!=", "<", ">"];

impl Pattern {
    /// Reads a pattern over `conditions` conditions. A gate's number counts `ticks_per_unit` ticks.
    pub fn parse(text: &str, conditions: usize, ticks_per_unit: u64) -> Result<Self, String> {
        let mut cursor = PatternText::new(text);
        let mut elements = Vec::new();
        let mut gap = None::<Gates>;
        let mut open_gate = None;
        while !cursor.at_end() {
            let piece = cursor.next;
            if cursor.eat(".*") {
                gap.get_or_insert_default();
            } else if cursor.eat("(?t") {
                if elements.is_empty() {
                    return Err(cursor.fault(piece, "a time gate needs an event before it"));
                }
                let (operator, amount) = cursor.gate()?;
                let ticks = i128::from(amount) * i128::from(ticks_per_unit);
                gap.get_or_insert_default().add(operator, ticks);
                open_gate = Some(piece);
            } else {
                let mask = cursor.element(conditions)?;
                if elements.len() == MAX_ELEMENTS {
                    let problem = format!("there are more than {MAX_ELEMENTS} elements");
                    return Err(cursor.fault(piece, &problem));
                }
                let gap = gap.take().map_or(Gap::Adjacent, |gates| Gap::Within(gates.allowed()));
                elements.push(Element { mask, gap });
                open_gate = None;
            }
        }
        match open_gate {
            Some(piece) => Err(cursor.fault(piece, "a time gate needs an event after it")),
            None if elements.is_empty() => Err("needs at least one (?N) or .".into()),
            None => Ok(Self::new(elements)),
        }
    }
}

/// What the gates of one gap demand of the elapsed ticks.
struct Gates {
    min: i128,
    max: i128,
    excluded: Vec<i128>,
}

impl Default for Gates {
    fn default() -> Self {
        Self { min: 0, max: u64::MAX.into(), excluded: Vec::new() }
    }
}

impl Gates {
    fn add(&mut self, operator: &str, ticks: i128) {
        match operator {
            "<" => self.max = self.max.min(ticks - 1),
            "<=" => self.max = self.max.min(ticks),
            ">" => self.min = self.min.max(ticks + 1),
            ">=" => self.min = self.min.max(ticks),
            "==" => (self.min, self.max) = (self.min.max(ticks), self.max.min(ticks)),
            _ => self.excluded.push(ticks),
        }
    }

    fn allowed(mut self) -> Vec<RangeInclusive<u64>> {
        self.excluded.push(self.max + 1);
        self.excluded.sort_unstable();
        let mut ranges = Vec::new();
        let mut from = self.min;
        for excluded in self.excluded {
            let to = self.max.min(excluded - 1);
            if from <= to {
                ranges.push(from as u64..=to as u64);
            }
            from = from.max(excluded + 1);
        }
        ranges
    }
}

/// The pattern without its blanks; each character remembers where it stood.
struct PatternText {
    characters: Vec<(usize, char)>,
    next: usize,
}

impl PatternText {
    fn new(text: &str) -> Self {
        let characters = text.chars().enumerate().filter(|(_, c)| !c.is_whitespace()).collect();
        Self { characters, next: 0 }
    }

    fn at_end(&self) -> bool {
        self.next == self.characters.len()
    }

    fn from(&self, index: usize) -> impl Iterator<Item = char> {
        self.characters[index..].iter().map(|&(_, character)| character)
    }

    fn eat(&mut self, expected: &str) -> bool {
        let found = self.from(self.next).take(expected.len()).eq(expected.chars());
        if found {
            self.next += expected.len();
        }
        found
    }

    fn element(&mut self, conditions: usize) -> Result<u64, String> {
        let piece = self.next;
        if self.eat(".") {
            return Ok(u64::MAX);
        }
        if !self.eat("(?") {
            return Err(self.fault(piece, &format!("expected {PIECES}")));
        }
        match self.closed_number()? {
            number if (1..=conditions as u64).contains(&number) => Ok(1 << (number - 1)),
            number => {
                let problem = format!("(?{number}) is not one of the conditions 1 to {conditions}");
                Err(self.fault(piece, &problem))
            }
        }
    }

    fn gate(&mut self) -> Result<(&'static str, u64), String> {
        match OPERATORS.into_iter().find(|operator| self.eat(operator)) {
            Some(operator) => Ok((operator, self.closed_number()?)),
            None => Err(self.fault(self.next, &format!("expected one of {}", OPERATORS.join(" ")))),
        }
    }

    fn closed_number(&mut self) -> Result<u64, String> {
        let digits: String = self.from(self.next).take_while(char::is_ascii_digit).collect();
        let Ok(number) = digits.parse() else {
            return Err(self.fault(self.next, "expected a whole number below 2^64"));
        };
        self.next += digits.len();
        if self.eat(")") { Ok(number) } else { Err(self.fault(self.next, "expected )")) }
    }

    fn fault(&self, index: usize, problem: &str) -> String {
        match self.characters.get(index) {
            Some((position, _)) => {
                let rest: String = self.from(index).take(12).collect();
                format!("is wrong at position {} ('{rest}'): {problem}", position + 1)
            }
            None => format!("is wrong at its end: {problem}"),
        }
    }
}
