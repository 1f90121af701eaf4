//! Days and months, and complete units of time between two instants.

use chrono::{DateTime, Datelike, NaiveDate, Offset, TimeZone};

use super::names::choose;

const SECONDS_PER_DAY: i128 = 86_400;
const DAY: i64 = SECONDS_PER_DAY as i64;
/// The Gregorian calendar repeats after 400 years.
const DAYS_PER_CYCLE: i128 = 146_097;
const MONTHS_PER_CYCLE: i128 = 4_800;

/// A unit in which time is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// So many milliseconds of elapsed time.
    Elapsed(u64),
    /// So many days on the wall clock.
    Days(i128),
    /// So many months on the wall clock.
    Months(i128),
}

impl Unit {
    /// Reads a unit's name.
    pub fn parse(name: &str) -> Result<Self, String> {
        const UNITS: [(&str, Unit); 9] = [
            ("year", Unit::Months(12)),
            ("quarter", Unit::Months(3)),
            ("month", Unit::Months(1)),
            ("week", Unit::Days(7)),
            ("day", Unit::Days(1)),
            ("hour", Unit::Elapsed(3_600_000)),
            ("minute", Unit::Elapsed(60_000)),
            ("second", Unit::Elapsed(1_000)),
            ("millisecond", Unit::Elapsed(1)),
        ];
        choose(name, &UNITS)
    }
}

/// Reads ticks since the epoch as the wall clock of a zone.
#[derive(Clone, Debug)]
pub struct Clock<Zone> {
    /// Whose wall clock it is.
    pub zone: Zone,
    /// 1, 1,000, 1,000,000 or 1,000,000,000.
    pub ticks_per_second: u64,
}

impl<Zone: TimeZone> Clock<Zone> {
    /// Complete units from one instant to another, truncated toward zero; `None` past 64 bits.
    #[inline]
    pub fn between(&self, unit: Unit, from: i64, to: i64) -> Option<i64> {
        let (early, late) = (from.min(to), from.max(to));
        let units = match unit {
            Unit::Elapsed(millis) => match millis * self.ticks_per_second / 1_000 {
                0 => i128::from(late.abs_diff(early)) * 1_000,
                ticks => i128::from(late.abs_diff(early) / ticks),
            },
            Unit::Days(days) => (self.wall(late) - self.wall(early)) / self.ticks_per_day() / days,
            Unit::Months(months) => self.months_between(early, late) / months,
        };
        // The wall clock can run backwards between two instants.
        let units = units.max(0);
        i64::try_from(if from <= to { units } else { -units }).ok()
    }

    fn months_between(&self, early: i64, late: i64) -> i128 {
        let [(early, early_time), (late, late_time)] = [early, late].map(|instant| {
            let (wall, day) = (self.wall(instant), self.ticks_per_day());
            (Date::from_days(wall.div_euclid(day)), wall.rem_euclid(day))
        });
        let due = (early.day.min(late.days_in_month), early_time);
        late.month - early.month - i128::from((late.day, late_time) < due)
    }

    fn ticks_per_day(&self) -> i128 {
        SECONDS_PER_DAY * i128::from(self.ticks_per_second)
    }

    /// Since the epoch. A constant divisor becomes a multiplication, which is several times faster.
    #[inline]
    fn seconds(&self, instant: i64) -> i64 {
        match self.ticks_per_second {
            1 => instant,
            1_000 => instant.div_euclid(1_000),
            1_000_000 => instant.div_euclid(1_000_000),
            _ => instant.div_euclid(1_000_000_000),
        }
    }

    fn wall(&self, instant: i64) -> i128 {
        let offset = self.offset(self.seconds(instant));
        i128::from(instant) + i128::from(offset) * i128::from(self.ticks_per_second)
    }

    fn offset(&self, seconds: i64) -> i32 {
        // Some 30,000 years: beyond that no zone has rules, and chrono soon has no dates.
        const HORIZON: i64 = 1_000_000_000_000;
        let seconds = seconds.clamp(-HORIZON, HORIZON);
        let utc = DateTime::from_timestamp(seconds, 0).unwrap_or_default().naive_utc();
        self.zone.offset_from_utc_datetime(&utc).fix().local_minus_utc()
    }
}

/// Goes between instants and a wall clock, and remembers the zone's offset on recent days.
#[derive(Clone, Debug)]
pub struct Days<Zone> {
    clock: Clock<Zone>,
    /// UTC days, and their offsets unless those change within the day.
    recent: [(i64, Option<i32>); 128],
}

impl<Zone: TimeZone> Days<Zone> {
    /// Days on this clock.
    pub fn new(clock: Clock<Zone>) -> Self {
        Self { clock, recent: [(i64::MIN, None); _] }
    }

    /// Days since 1 January 1970.
    #[inline]
    pub fn of(&mut self, instant: i64) -> i64 {
        self.of_second(self.clock.seconds(instant))
    }

    /// The day of an instant, and a later instant up to which it is sure to last.
    #[inline]
    pub fn lasting(&mut self, instant: i64) -> (i64, i64) {
        let seconds = self.clock.seconds(instant);
        let (day, since_midnight) = (seconds.div_euclid(DAY), seconds.rem_euclid(DAY));
        let Some(offset) = self.steady_offset(day) else { return (self.of(instant), instant) };
        let wall_clock = since_midnight + i64::from(offset);
        // Up to the next midnight, here or in UTC.
        let left = DAY - 1 - since_midnight.max(wall_clock.rem_euclid(DAY));
        let last = instant.saturating_add(left * self.clock.ticks_per_second as i64);
        (day + wall_clock.div_euclid(DAY), last)
    }

    /// The day of an instant, and the zone's offset then in seconds.
    #[inline]
    pub fn with_offset(&mut self, instant: i64) -> (i64, i64) {
        let seconds = self.clock.seconds(instant);
        (self.of_second(seconds), self.offset(seconds))
    }

    /// The day of so many seconds since the epoch.
    #[inline]
    pub fn of_second(&mut self, seconds: i64) -> i64 {
        seconds.div_euclid(DAY) + (seconds.rem_euclid(DAY) + self.offset(seconds)).div_euclid(DAY)
    }

    /// The day of the instant so many `seconds` after another.
    pub fn after(&mut self, instant: i64, seconds: i64) -> i64 {
        let start = self.clock.seconds(instant);
        self.of_second(start.saturating_add(seconds))
    }

    /// The instant at which `day` begins, which may be past 64 bits.
    pub fn midnight(&mut self, day: i64) -> i128 {
        let seconds = day * DAY - self.offset_of_wall_clock(day * DAY);
        i128::from(seconds) * i128::from(self.clock.ticks_per_second)
    }

    /// The instant that parts `day` from all earlier ones. `None` if the clock is reset close to
    /// that midnight, when the two days may mingle.
    pub fn start_of(&mut self, day: i64) -> Option<i64> {
        const CLOSE: i64 = 90 * 60;
        let ticks = self.clock.ticks_per_second as i64;
        let start = self.instant(day.checked_mul(DAY)?.checked_mul(ticks)?)?;
        let [before, after] = [-CLOSE, CLOSE].map(|away| self.offset(start / ticks + away));
        (before == after).then_some(start)
    }

    /// What the clock shows at an instant, in the same ticks; `None` past 64 bits.
    pub fn wall_clock(&mut self, instant: i64) -> Option<i64> {
        let ticks = self.clock.ticks_per_second as i64;
        instant.checked_add(self.offset(instant.div_euclid(ticks)) * ticks)
    }

    /// The instant at which the clock shows `wall_clock`. A time that it shows twice is the first
    /// of the two, and a time that it skips moves on by the length of the gap, as in Java.
    pub fn instant(&mut self, wall_clock: i64) -> Option<i64> {
        let ticks = self.clock.ticks_per_second as i64;
        wall_clock.checked_sub(self.offset_of_wall_clock(wall_clock.div_euclid(ticks)) * ticks)
    }

    fn offset_of_wall_clock(&mut self, seconds: i64) -> i64 {
        let [before, after] = [-DAY, DAY].map(|away| self.offset(seconds.saturating_add(away)));
        let mut holds = |offset: i64| self.offset(seconds.saturating_sub(offset)) == offset;
        if before == after || holds(before) || !holds(after) { before } else { after }
    }

    /// The wall clock, except that it runs at half speed through both passes of an hour that is
    /// repeated. So it keeps instants in their order.
    #[cfg(feature = "lake")]
    pub fn steady_clock(&mut self, instant: i64) -> Option<i64> {
        let ticks = self.clock.ticks_per_second as i64;
        let seconds = instant.div_euclid(ticks);
        let before = self.offset(seconds.checked_sub(DAY)?);
        let repeated = before - self.offset(seconds.checked_add(DAY)?);
        let (mut early, mut change) = (seconds - repeated, seconds + repeated);
        if repeated <= 0 || self.offset(early) == self.offset(change) {
            return self.wall_clock(instant);
        }
        while change - early > 1 {
            let middle = early.midpoint(change);
            *if self.offset(middle) == before { &mut early } else { &mut change } = middle;
        }
        let start = (change - repeated).checked_mul(ticks)?;
        (start + (instant - start) / 2).checked_add(before * ticks)
    }

    /// Seconds east of UTC, at so many seconds since the epoch.
    #[inline]
    fn offset(&mut self, seconds: i64) -> i64 {
        let steady = self.steady_offset(seconds.div_euclid(DAY));
        steady.unwrap_or_else(|| self.clock.offset(seconds)).into()
    }

    /// The offset on a UTC day, unless it changes then.
    #[inline]
    fn steady_offset(&mut self, day: i64) -> Option<i32> {
        let known = &mut self.recent[day as usize % 128];
        if known.0 != day {
            let [first, last] = [0, DAY - 1]
                .map(|second| self.clock.offset(day.saturating_mul(DAY).saturating_add(second)));
            *known = (day, (first == last).then_some(first));
        }
        known.1
    }
}

/// Whether anything follows the time of day in text like `2024-05-01T10:00:00.5+08:00`.
pub fn has_offset(text: &str) -> bool {
    text.bytes().skip("2024-05-01T".len()).any(|byte| !matches!(byte, b'0'..=b'9' | b':' | b'.'))
}

/// Months since January 1970.
pub fn month_of(day: i64) -> i64 {
    Date::from_days(day.into()).month as i64
}

/// The inverse of [`month_of`].
pub fn first_day_of_month(month: i64) -> i64 {
    let (cycles, in_cycle) =
        (month.div_euclid(MONTHS_PER_CYCLE as i64), month.rem_euclid(MONTHS_PER_CYCLE as i64));
    let date = NaiveDate::from_ymd_opt(1970 + in_cycle as i32 / 12, in_cycle as u32 % 12 + 1, 1)
        .unwrap_or_default();
    cycles * DAYS_PER_CYCLE as i64 + i64::from(date.to_epoch_days())
}

/// A day of the Gregorian calendar, however far away.
struct Date {
    /// Months since January 1970.
    month: i128,
    day: u32,
    days_in_month: u32,
}

impl Date {
    fn from_days(days: i128) -> Self {
        let in_cycle = days.rem_euclid(DAYS_PER_CYCLE) as i32;
        let date = NaiveDate::from_epoch_days(in_cycle).unwrap_or_default();
        let month = (date.year() - 1970) * 12 + date.month0() as i32;
        Self {
            month: days.div_euclid(DAYS_PER_CYCLE) * MONTHS_PER_CYCLE + i128::from(month),
            day: date.day(),
            days_in_month: date.num_days_in_month().into(),
        }
    }
}
