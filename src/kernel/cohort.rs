//! Calendar periods, and a user's line of a retention triangle.

use chrono::TimeZone;

use super::calendar::{Days, first_day_of_month, month_of};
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
    /// Reads a period's name.
    pub fn parse(name: &str) -> Result<Self, String> {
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

/// Finds the periods in which a user starts (condition 1) and returns (condition 2).
#[derive(Clone)]
pub struct ActivePeriods<Zone> {
    /// The day of each time.
    pub days: Days<Zone>,
    /// The period of each day.
    pub period: Period,
    /// Whether every start counts, or only the first.
    pub every_start: bool,
}

impl<Zone: TimeZone> UserKernel<Event> for ActivePeriods<Zone> {
    /// The periods with a start, and those with a return: ascending, and each once.
    type Answer = [Vec<i64>; 2];

    fn obvious(&self, met: u64) -> Option<Self::Answer> {
        (met & 1 == 0).then(Default::default)
    }

    fn answer(&mut self, events: &[Event]) -> Self::Answer {
        let mut answer = [(); 2].map(|()| Vec::with_capacity(events.len().min(32)));
        let (mut day, mut period) = (i64::MIN, 0);
        for event in events {
            let today = self.days.of(event.time);
            if today != day {
                (day, period) = (today, self.period.of(today));
            }
            for (condition, periods) in answer.iter_mut().enumerate() {
                if event.mask >> condition & 1 != 0 && periods.last() != Some(&period) {
                    periods.push(period);
                }
            }
        }
        // A clock that is set back can return to the day before.
        for periods in &mut answer {
            periods.sort_unstable();
            periods.dedup();
        }
        answer[0].truncate(if self.every_start { usize::MAX } else { 1 });
        answer
    }
}

/// Where a user stands in one period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CohortState {
    /// The cohort's own period.
    New,
    /// Present now and in the period before.
    Retained,
    /// Present now, but not in the period before.
    Resurrected,
    /// The first missed period.
    Dormant,
    /// A further missed period.
    Inactive,
}

/// One user in the `n`-th period after a cohort's.
#[derive(Clone, Copy, Debug)]
pub struct CohortCell {
    /// The cohort's period.
    pub cohort: i64,
    /// Periods since.
    pub n: i64,
    /// A return in this period.
    pub active: bool,
    /// A return in this or a later reported period.
    pub later: bool,
    /// Where the user stands.
    pub state: CohortState,
}

/// Which periods are reported.
#[derive(Clone, Copy, Debug)]
pub struct Triangle {
    /// The last completed period.
    pub last: i64,
    /// The largest `n`.
    pub most: i64,
}

impl Triangle {
    /// How many cells a cohort has.
    pub fn len(&self, cohort: i64) -> u64 {
        u64::try_from((self.last - cohort).min(self.most) + 1).unwrap_or(0)
    }

    /// A cohort's cells, given the periods with a return, ascending and each once.
    pub fn cells(&self, cohort: i64, returns: &[i64]) -> impl Iterator<Item = CohortCell> {
        let length = self.len(cohort) as i64;
        let reported = |end: i64| returns.partition_point(|&period| period < end);
        let (mut ahead, mut was_present) =
            (&returns[reported(cohort)..reported(cohort + length)], true);
        (0..length).map(move |n| {
            let (later, active) = (!ahead.is_empty(), ahead.first() == Some(&(cohort + n)));
            let state = match (n, was_present, active) {
                (0, ..) => CohortState::New,
                (_, true, true) => CohortState::Retained,
                (_, false, true) => CohortState::Resurrected,
                (_, true, false) => CohortState::Dormant,
                (_, false, false) => CohortState::Inactive,
            };
            (ahead, was_present) = (&ahead[usize::from(active)..], active || n == 0);
            CohortCell { cohort, n, active, later, state }
        })
    }
}
