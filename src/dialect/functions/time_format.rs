//! Writes and reads times by the format letters of MySQL and of Java.

use std::borrow::Cow;
use std::fmt::Write;
use std::iter::once;
use std::sync::LazyLock;

use chrono::format::{Item, Numeric, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, Days, FixedOffset, NaiveDate, NaiveDateTime, Timelike, Weekday};
use datafusion::arrow::array::timezone::Tz;
use regex::Regex;

/// MySQL's letters, and chrono's for the same.
const MYSQL: [(&str, &str); 23] = [
    ("a", "%a"),
    ("b", "%b"),
    ("c", "%-m"),
    ("d", "%d"),
    ("e", "%-d"),
    ("H", "%H"),
    ("hI", "%I"),
    ("i", "%M"),
    ("j", "%j"),
    ("k", "%-H"),
    ("l", "%-I"),
    ("M", "%B"),
    ("m", "%m"),
    ("p", "%p"),
    ("r", "%I:%M:%S %p"),
    ("Ss", "%S"),
    ("T", "%H:%M:%S"),
    ("v", "%V"),
    ("W", "%A"),
    ("w", "%w"),
    ("x", "%G"),
    ("Y", "%Y"),
    ("y", "%y"),
];

/// Java's letters, and chrono's for one, two and more of them.
const JAVA: [(&str, &[&str]); 13] = [
    ("yYu", &["%Y", "%y", "%Y"]),
    ("x", &["%G", "%g", "%G"]),
    ("M", &["%-m", "%m", "%b", "%B"]),
    ("w", &["%-V", "%V"]),
    ("d", &["%-d", "%d"]),
    ("D", &["%-j", "%-j", "%j"]),
    ("E", &["%a", "%a", "%a", "%A"]),
    ("e", &["%u"]),
    ("a", &["%p"]),
    ("H", &["%-H", "%H"]),
    ("h", &["%-I", "%I"]),
    ("m", &["%-M", "%M"]),
    ("s", &["%-S", "%S"]),
];

enum Piece {
    Item(Item<'static>),
    /// So many digits of a second.
    Fraction(usize),
    /// 1st, 2nd and so on.
    Ordinal,
    Week {
        mode: i64,
    },
    WeekYear {
        mode: i64,
    },
    Offset {
        has_colon: bool,
    },
}

#[derive(Default)]
pub struct TimeFormat {
    pieces: Vec<Piece>,
    /// Whether it has more than a date.
    pub has_clock: bool,
}

impl TimeFormat {
    /// Text without `%` is taken for Java's letters, if it can be.
    pub fn new(format: &str) -> Self {
        let java = (!format.contains('%')).then(|| Self::java(format));
        java.flatten().unwrap_or_else(|| Self::mysql(format))
    }

    fn mysql(format: &str) -> Self {
        let (mut all, mut letters) = (Self::default(), format.chars());
        while let Some(letter) = letters.next() {
            let Some(letter) = (letter == '%').then(|| letters.next()).flatten() else {
                all.literal(letter);
                continue;
            };
            all.has_clock |= "fHhIiklprSsT".contains(letter);
            match letter {
                'f' => all.pieces.push(Piece::Fraction(6)),
                'D' => all.pieces.push(Piece::Ordinal),
                'U' => all.pieces.push(Piece::Week { mode: 0 }),
                'u' => all.pieces.push(Piece::Week { mode: 1 }),
                'V' => all.pieces.push(Piece::Week { mode: 2 }),
                'X' => all.pieces.push(Piece::WeekYear { mode: 2 }),
                _ => match MYSQL.iter().find(|(letters, _)| letters.contains(letter)) {
                    Some((_, chrono)) => all.items(chrono),
                    None => all.literal(letter),
                },
            }
        }
        all
    }

    fn java(format: &str) -> Option<Self> {
        let (mut all, mut is_quoted) = (Self::default(), false);
        for run in Vec::from_iter(format.chars()).chunk_by(|a, b| a == b) {
            let (letter, count) = (run[0], run.len());
            all.has_clock |= !is_quoted && "aHhmsSZX".contains(letter);
            match letter {
                '\'' => {
                    (0..count / 2).for_each(|_| all.literal(letter));
                    is_quoted ^= count % 2 == 1;
                }
                _ if is_quoted || !letter.is_ascii_alphabetic() => {
                    run.iter().for_each(|&letter| all.literal(letter));
                }
                'S' => all.pieces.push(Piece::Fraction(count.min(9))),
                'Z' | 'X' => all.pieces.push(Piece::Offset { has_colon: count > 1 }),
                _ => {
                    let (_, chrono) = JAVA.iter().find(|(letters, _)| letters.contains(letter))?;
                    all.items(chrono[count.min(chrono.len()) - 1]);
                }
            }
        }
        Some(all)
    }

    fn items(&mut self, chrono: &'static str) {
        self.pieces.extend(StrftimeItems::new(chrono).map(Piece::Item));
    }

    fn literal(&mut self, letter: char) {
        let item = if letter.is_whitespace() { Item::OwnedSpace } else { Item::OwnedLiteral };
        self.pieces.push(Piece::Item(item(letter.to_string().into())));
    }

    /// The length of the periods within which it writes the same text. `None` if it writes seconds.
    pub fn micros_unchanged(&self) -> Option<i64> {
        let seconds = self.pieces.iter().map(|piece| match piece {
            Piece::Item(Item::Numeric(Numeric::Second, _)) | Piece::Fraction(_) => None,
            Piece::Item(Item::Numeric(Numeric::Minute, _)) => Some(60),
            _ => Some(if self.has_clock { 3600 } else { 86_400 }),
        });
        Some(seconds.min()?? * 1_000_000)
    }

    /// `offset` is in seconds east of UTC.
    pub fn write(&self, time: NaiveDateTime, offset: i32) -> Option<String> {
        let mut text = String::with_capacity(4 * self.pieces.len());
        for piece in &self.pieces {
            match *piece {
                Piece::Item(ref item) => time.format_with_items(once(item)).write_to(&mut text),
                Piece::Fraction(digits) => {
                    text.write_str(&format!("{:09}", time.nanosecond())[..digits])
                }
                Piece::Ordinal => {
                    let suffix = match time.day() {
                        1 | 21 | 31 => "st",
                        2 | 22 => "nd",
                        3 | 23 => "rd",
                        _ => "th",
                    };
                    write!(text, "{}{suffix}", time.day())
                }
                Piece::Week { mode } => write!(text, "{:02}", week(time.date(), mode)?.1),
                Piece::WeekYear { mode } => write!(text, "{:04}", week(time.date(), mode)?.0),
                Piece::Offset { has_colon } => {
                    let offset = FixedOffset::east_opt(offset)?.to_string();
                    text.write_str(&if has_colon { offset } else { offset.replace(':', "") })
                }
            }
            .ok()?;
        }
        Some(text)
    }

    /// As in MySQL, the text may end early, and what follows the format is ignored. A time with an
    /// offset is moved to the `zone`.
    pub fn read(&self, text: &str, zone: Tz) -> Option<NaiveDateTime> {
        let (mut parsed, mut rest) = (Parsed::new(), text.trim_start());
        let mut week = None;
        let by = |letters, parsed: &mut Parsed, text| {
            parse_and_remainder(parsed, text, StrftimeItems::new(letters)).ok()
        };
        for piece in &self.pieces {
            if rest.is_empty() && parsed.day().is_some() {
                break;
            }
            rest = match piece {
                Piece::Item(item) => parse_and_remainder(&mut parsed, rest, once(item)).ok()?,
                Piece::Ordinal => by("%d", &mut parsed, rest)?.get(2..)?,
                Piece::Offset { .. } => by("%#z", &mut parsed, rest)?,
                Piece::WeekYear { .. } => by("%Y", &mut parsed, rest)?,
                Piece::Week { mode } => {
                    let mut own = Parsed::new();
                    let rest = by("%U", &mut own, rest)?;
                    week = Some((*mode, own.week_from_sun()?));
                    rest
                }
                Piece::Fraction(most) => {
                    let digits = rest.bytes().take(*most).take_while(u8::is_ascii_digit).count();
                    parsed.set_nanosecond(format!("{:0<9}", &rest[..digits]).parse().ok()?).ok()?;
                    &rest[digits..]
                }
            };
        }
        // What the text has set stays as it is.
        let _ = (parsed.set_ampm(false), parsed.set_hour12(12));
        let _ = (parsed.set_minute(0), parsed.set_second(0));
        let in_week = |(mode, number): (i64, u32)| {
            let start = first_week(parsed.year()?, mode)?.checked_sub_days(Days::new(7))?;
            let days = number * 7 + parsed.weekday()?.days_since(start.weekday());
            start.checked_add_days(Days::new(days.into()))
        };
        let date = week.and_then(in_week).or(parsed.to_naive_date().ok()).or_else(|| {
            let short =
                parsed.year_mod_100().map(|year| year + if year < 70 { 2000 } else { 1900 });
            let (month, day) = (parsed.month().unwrap_or(1), parsed.day().unwrap_or(1));
            NaiveDate::from_ymd_opt(parsed.year().or(short)?, month, day)
                .filter(|_| parsed.ordinal().is_none() && week.is_none())
        })?;
        let time =
            date.and_time(parsed.to_naive_time().ok().filter(|_| parsed.second() != Some(60))?);
        let Some(offset) = parsed.offset() else { return Some(time) };
        let instant = time.and_local_timezone(FixedOffset::east_opt(offset)?).single()?;
        Some(instant.with_timezone(&zone).naive_local())
    }
}

/// The year and the number of a date's week, in one of MySQL's eight modes.
pub fn week(date: NaiveDate, mode: i64) -> Option<(i32, i32)> {
    let spans_years = mode & 2 != 0;
    let number_in = |year| {
        let start = first_week(year, mode)?;
        (start <= date).then(|| (year, (date - start).num_days() as i32 / 7 + 1))
    };
    match spans_years {
        true => [1, 0, -1].into_iter().find_map(|away| number_in(date.year() + away)),
        false => number_in(date.year()).or(Some((date.year(), 0))),
    }
}

/// The day on which a year's first week starts.
fn first_week(year: i32, mode: i64) -> Option<NaiveDate> {
    let from_monday = mode & 1 != 0;
    // It has four days in its year, or else all seven.
    let day = NaiveDate::from_ymd_opt(year, 1, if from_monday != (mode & 4 != 0) { 4 } else { 7 })?;
    let first_day = if from_monday { Weekday::Mon } else { Weekday::Sun };
    day.checked_sub_days(Days::new(day.weekday().days_since(first_day).into()))
}

/// Whether a time is spelled as casts want it.
pub fn is_tidy(text: &str) -> bool {
    let has = |at: usize, mark| text.as_bytes().get(at) == Some(&mark);
    has(4, b'-') && has(7, b'-') && (text.len() == 10 || (text.len() >= 19 && has(16, b':')))
}

/// Respells the other times that Doris reads, such as `2024/5/1 9:30` and `20240501093000`.
pub fn tidy(text: &str) -> Cow<'_, str> {
    static SPELLINGS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T]+(\d\d?)(?::(\d\d?))?(?::(\d\d?))?(.*))?$",
            r"^(\d{4})(\d\d)(\d\d)(?:T?(\d\d)(\d\d)(\d\d)(.*))?$",
        ]
        .map(|pattern| Regex::new(pattern).expect("it is valid"))
    });
    // Compiling them takes 2 ms, which would show in a quick query.
    let mut spellings = if is_tidy(text) { [].iter() } else { SPELLINGS.iter() };
    let Some(parts) = spellings.find_map(|spelling| spelling.captures(text.trim())) else {
        return text.into();
    };
    let [year, month, day, hour, minute, second, rest] =
        std::array::from_fn(|at| parts.get(at + 1).map_or("", |part| part.as_str()));
    let date = format!("{year}-{month:0>2}-{day:0>2}");
    match hour {
        "" => date.into(),
        _ => format!("{date} {hour:0>2}:{minute:0>2}:{second:0>2}{rest}").into(),
    }
}
