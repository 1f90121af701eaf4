//! Calendar and rolling periods, and a user's line of a retention triangle.

use chrono::TimeZone;
use smallvec::SmallVec;

use super::calendar::{Clock, Days, first_day_of_month, month_of};
use super::event::Event;
use super::names::choose;
use super::user::UserKernel;

/// A kind of calendar period. Periods are numbered from the one that holds 1 January 1970.
#[derive(Clone, Copy, Debug)]
pub enum Period {
    /// A length in days, and how many days of period 0 lie before 1 January 1970.
    Days(i64, i64),
    /// A month.
    Month,
}

impl Period {
    fn parse(name: &str) -> Result<Self, String> {
        choose(
            name,
            &[
                ("day", Self::Days(1, 0)),
                ("week", Self::Days(7, 3)),
                ("week_sunday", Self::Days(7, 4)),
                ("month", Self::Month),
            ],
        )
    }

    /// The period that holds a day.
    #[inline]
    pub fn of(self, day: i64) -> i64 {
        match self {
            Self::Days(1, _) => day,
            Self::Days(length, lead) => (day + lead).div_euclid(length),
            Self::Month => month_of(day),
        }
    }

    /// The day on which a period starts.
    #[inline]
    pub fn first_day(self, period: i64) -> i64 {
        match self {
            Self::Days(length, lead) => period * length - lead,
            Self::Month => first_day_of_month(period),
        }
    }
}

/// How time is cut into periods. Starts and returns have *positions*: the numbers of their calendar
/// periods, or their ticks where periods are rolling.
#[derive(Clone, Copy, Debug)]
pub enum CohortUnit {
    /// The same periods for all users.
    Calendar(Period),
    /// Periods of so many seconds, from a user's own start.
    Rolling(u32),
}

impl CohortUnit {
    /// Reads a period's name, or hours such as `24h`.
    pub fn parse(name: &str) -> Result<Self, String> {
        const MOST_HOURS: u32 = 1_000_000;
        match name.trim().strip_suffix(['h', 'H']).and_then(|hours| hours.parse::<i128>().ok()) {
            Some(hours) if (1..=MOST_HOURS.into()).contains(&hours) => {
                Ok(Self::Rolling(hours as u32 * 3_600))
            }
            Some(_) => Err(format!("must be from 1h to {MOST_HOURS}h")),
            None => Period::parse(name)
                .map(Self::Calendar)
                .map_err(|problem| format!("{problem}, or hours such as 24h")),
        }
    }
}

/// Finds the positions at which a user starts (condition 1) and returns (condition 2).
#[derive(Clone)]
pub struct ActivePeriods<Zone> {
    days: Days<Zone>,
    unit: CohortUnit,
    /// The positions in a period.
    length: u64,
    every_start: bool,
}

impl<Zone: TimeZone> ActivePeriods<Zone> {
    /// Unless `every_start` counts, only the first does.
    pub fn new(clock: Clock<Zone>, unit: CohortUnit, every_start: bool) -> Self {
        let length = match unit {
            CohortUnit::Calendar(_) => 1,
            CohortUnit::Rolling(seconds) => u64::from(seconds) * clock.ticks_per_second,
        };
        Self { days: Days::new(clock), unit, length, every_start }
    }

    /// The periods that are complete before the day `until`, up to the `most`-th. `brackets` has the
    /// last period of each bracket, ascending from 1 or more, or is empty.
    pub fn triangle(&mut self, until: i64, most: u64, brackets: Vec<u64>) -> Triangle {
        let end = match self.unit {
            CohortUnit::Calendar(period) => period.of(until).into(),
            CohortUnit::Rolling(_) => self.days.midnight(until),
        };
        Triangle { end, length: self.length, most, brackets }
    }

    /// The days in a period, if all have as many.
    pub fn steady_days(&self) -> Option<i64> {
        match self.unit {
            CohortUnit::Calendar(Period::Days(length, _)) => Some(length),
            _ => None,
        }
    }

    /// The day on which the period begins that is so many `periods` after a cohort's.
    #[inline]
    pub fn first_day(&mut self, cohort: i64, periods: u64) -> i64 {
        match self.unit {
            CohortUnit::Calendar(period) => period.first_day(cohort + periods as i64),
            CohortUnit::Rolling(seconds) => {
                self.days.after(cohort, periods as i64 * i64::from(seconds))
            }
        }
    }
}

impl<Zone: TimeZone> UserKernel<Event> for ActivePeriods<Zone> {
    /// The positions that begin a cohort, and those of returns: ascending, and each once.
    type Answer = (SmallVec<[i64; 1]>, Vec<i64>);

    fn obvious(&self, met: u64) -> Option<Self::Answer> {
        (met & 1 == 0).then(Default::default)
    }

    fn scratch_bytes(&self, events: &[Event]) -> usize {
        // Two growing vectors.
        events.len() * 4 * size_of::<i64>()
    }

    fn answer(&mut self, events: &[Event]) -> Self::Answer {
        let (mut starts, mut returns) = (SmallVec::<[i64; 1]>::new(), Vec::with_capacity(32));
        let mut rest = events;
        while let Some(first) = rest.first() {
            let (position, last) = match self.unit {
                CohortUnit::Rolling(_) => (first.time, first.time),
                CohortUnit::Calendar(period) => {
                    let (day, last) = self.days.lasting(first.time);
                    (period.of(day), last)
                }
            };
            let alike = rest.iter().take_while(|event| event.time <= last);
            let (count, met) =
                alike.fold((0, 0), |(count, met), event| (count + 1, met | event.mask));
            rest = &rest[count..];
            // A clock that is set back can return to the day before.
            match starts.first_mut() {
                _ if met & 1 == 0 => {}
                Some(first) if !self.every_start => *first = position.min(*first),
                _ => starts.push(position),
            }
            if met & 2 != 0 {
                returns.push(position);
            }
        }
        starts.sort_unstable();
        starts.dedup_by(|next, kept| next.abs_diff(*kept) < self.length);
        returns.sort_unstable();
        returns.dedup();
        (starts, returns)
    }
}

/// Where a user stands in one period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CohortState {
    /// A further missed period.
    Inactive,
    /// Present now, but not in the period before.
    Resurrected,
    /// The first missed period.
    Dormant,
    /// Present now and in the period before.
    Retained,
    /// The cohort's own period.
    New,
}

/// The lines of many users, side by side. A line has a *cell* for each period or bracket.
#[derive(Debug, Default)]
pub struct CohortLines {
    /// For each line, the position of the cohort's start, and its number of cells.
    pub cohorts: Vec<(i64, usize)>,
    /// For each cell, whether the user returned in it.
    pub active: Vec<bool>,
}

impl CohortLines {
    /// For each cell, whether the user returned in it or in a later one.
    pub fn later(&self) -> Vec<bool> {
        let (mut later, mut first) = (vec![false; self.active.len()], 0);
        for &(_, cells) in &self.cohorts {
            let last = self.active[first..][..cells].iter().rposition(|&active| active);
            later[first..][..last.map_or(0, |last| last + 1)].fill(true);
            first += cells;
        }
        later
    }

    /// For each cell, where the user stands.
    pub fn states(&self) -> Vec<CohortState> {
        use CohortState::*;
        // In the order of the enum, so that this is arithmetic, on many cells at once.
        let state =
            |was_present: bool, active: bool| match 2 * u8::from(was_present) + u8::from(active) {
                0 => Inactive,
                1 => Resurrected,
                2 => Dormant,
                _ => Retained,
            };
        let mut states = vec![New; self.active.len().min(1)];
        let pairs = self.active.iter().zip(self.active.get(1..).unwrap_or_default());
        states.extend(pairs.map(|(&was_present, &active)| state(was_present, active)));
        let mut first = 0;
        for &(_, cells) in &self.cohorts {
            states[first] = New;
            // A user is present in the cohort's own period, with or without a return.
            if cells > 1 {
                states[first + 1] = state(true, self.active[first + 1]);
            }
            first += cells;
        }
        states
    }
}

/// Which periods are reported.
#[derive(Clone, Debug)]
pub struct Triangle {
    /// A period is complete if it has no position from this one on.
    end: i128,
    /// The positions in a period.
    length: u64,
    /// The largest `n`.
    most: u64,
    brackets: Vec<u64>,
}

impl Triangle {
    /// How many cells a cohort has.
    pub fn len(&self, cohort: i64) -> u64 {
        let periods = (self.end - i128::from(cohort)).max(0) / i128::from(self.length);
        let complete = match u64::try_from(periods).unwrap_or(u64::MAX) {
            periods if periods == 0 || self.brackets.is_empty() => periods,
            periods => 1 + self.brackets.partition_point(|&last| last < periods) as u64,
        };
        complete.min(self.most.saturating_add(1))
    }

    /// Whether a cell may have several periods.
    pub fn has_brackets(&self) -> bool {
        !self.brackets.is_empty()
    }

    /// The first period of the `n`-th cell, counted from the cohort's.
    #[inline]
    pub fn first_period(&self, n: u64) -> u64 {
        let bracket_before = n.checked_sub(2).and_then(|index| self.brackets.get(index as usize));
        bracket_before.map_or(n, |last| last + 1)
    }

    /// Adds a cohort's line, given the positions of returns in ascending order.
    pub fn add_line(&self, cohort: i64, returns: &[i64], lines: &mut CohortLines) {
        let (first, cells) = (lines.active.len(), self.len(cohort) as usize);
        if cells == 0 {
            return;
        }
        lines.cohorts.push((cohort, cells));
        lines.active.resize(first + cells, false);
        let is_before = |position: i64, n: u64| {
            let start = u128::from(self.first_period(n)) * u128::from(self.length);
            u128::from(position.abs_diff(cohort)) < start
        };
        let mut ahead = &returns[returns.partition_point(|&position| position < cohort)..];
        while let [position, rest @ ..] = ahead {
            let n = match position.abs_diff(cohort) / self.length {
                period if period == 0 || self.brackets.is_empty() => period,
                period => 1 + self.brackets.partition_point(|&last| last < period) as u64,
            };
            let Some(active) = lines.active[first..].get_mut(n as usize) else { break };
            *active = true;
            // Rolling periods may hold millions of returns, which many lines would go through.
            ahead = match rest.first() {
                Some(&next) if is_before(next, n + 1) => {
                    &rest[rest.partition_point(|&position| is_before(position, n + 1))..]
                }
                _ => rest,
            };
        }
    }
}
