//! Dates and timestamps as people spell them.

use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveTime, TimeZone};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;

use crate::kernel::calendar::has_offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

const UNAMBIGUOUS: [&str; 11] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y年%m月%d日",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d/%B/%Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%a, %d %B %Y",
];
const DAY_FIRST: [&str; 2] = ["%d/%m/%Y", "%d-%m-%Y"];
const MONTH_FIRST: [&str; 2] = ["%m/%d/%Y", "%m-%d-%Y"];
const TIMES: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

#[derive(Clone, Debug)]
pub enum Moment<Zone: TimeZone> {
    One(DateTime<Zone>),
    /// Digits like 03/04/2024: what they mean with the day first, and with the month first.
    Ordered(Option<DateTime<Zone>>, Option<DateTime<Zone>>),
}

impl<Zone: TimeZone> Moment<Zone> {
    /// Text without an offset is on the wall clock of `zone`.
    #[inline]
    pub fn read(text: &str, format: Option<&str>, zone: &Zone) -> Option<Self> {
        if let Some(moment) = format.and_then(|format| with_format(text, format, zone)) {
            return Some(Self::One(moment));
        }
        string_to_datetime(zone, text)
            .ok()
            .map(Self::One)
            .or_else(|| Self::read_unusual(text, zone))
    }

    #[cold]
    fn read_unusual(text: &str, zone: &Zone) -> Option<Self> {
        let first =
            |formats: &[&str]| formats.iter().find_map(|format| respell(text, format, zone));
        first(&UNAMBIGUOUS).map(Self::One).or_else(|| {
            match (first(&DAY_FIRST), first(&MONTH_FIRST)) {
                (None, None) => None,
                (day_first, month_first) => Some(Self::Ordered(day_first, month_first)),
            }
        })
    }

    /// The order that this value proves, as 25/04/2024 does.
    pub fn proves(&self) -> Option<DateOrder> {
        match self {
            Self::Ordered(Some(_), None) => Some(DateOrder::DayFirst),
            Self::Ordered(None, Some(_)) => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }

    /// `None` if the value does not fit the `order`, or needs one.
    #[inline]
    pub fn resolve(self, order: impl FnOnce() -> Option<DateOrder>) -> Option<DateTime<Zone>> {
        match self {
            Self::One(moment) => Some(moment),
            Self::Ordered(day_first, month_first) => match order() {
                Some(DateOrder::DayFirst) => day_first,
                Some(DateOrder::MonthFirst) => month_first,
                None => day_first.filter(|day_first| Some(day_first) == month_first.as_ref()),
            },
        }
    }
}

/// Whether `text` is a time that reads the same in every zone, as one with an offset does.
pub fn is_instant(text: &str, format: Option<&str>) -> bool {
    let seconds = |east| {
        let moment = Moment::read(text, format, &FixedOffset::east_opt(east)?)?;
        let order = moment.proves().unwrap_or(DateOrder::DayFirst);
        Some(moment.resolve(|| Some(order))?.timestamp())
    };
    (format.is_some() || has_offset(text)) && seconds(0) == seconds(3_600)
}

pub fn with_format<Zone: TimeZone>(
    text: &str,
    format: &str,
    zone: &Zone,
) -> Option<DateTime<Zone>> {
    let mut parsed = Parsed::new();
    parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    if let Ok(moment) = parsed.to_datetime() {
        return Some(moment.with_timezone(zone));
    }
    let time =
        if parsed.hour_mod_12().is_some() { parsed.to_naive_time().ok()? } else { NaiveTime::MIN };
    zone.from_local_datetime(&parsed.to_naive_date().ok()?.and_time(time)).single()
}

/// Reads a date in `format` and any usual time after it, and leaves the offset to Arrow.
fn respell<Zone: TimeZone>(text: &str, format: &str, zone: &Zone) -> Option<DateTime<Zone>> {
    // The year 1 in 1.2.3 is a version number.
    let (date, rest) = NaiveDate::parse_and_remainder(text, format)
        .ok()
        .filter(|(date, _)| date.year() >= 1_000)?;
    let (time, offset) =
        match rest.strip_prefix([' ', 'T', ',', ':', '_']).unwrap_or(rest).trim_start() {
            "" => (NaiveTime::MIN, ""),
            rest => {
                TIMES.iter().find_map(|format| NaiveTime::parse_and_remainder(rest, format).ok())?
            }
        };
    string_to_datetime(zone, &format!("{date}T{time}{}", offset.trim())).ok()
}
