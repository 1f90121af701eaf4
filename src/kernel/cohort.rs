//! Calendar periods, and a user's line of a retention triangle.

use super::calendar::{first_day_of_month, month_of};
use super::choose;

/// A kind of calendar period. Periods are numbered from the one that holds 1 January 1970.
#[derive(Clone, Copy, Debug)]
pub enum Period {
    /// So many days, of which this many lie before that date in period 0.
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

/// Where a user stands in one period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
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
pub struct Cell {
    /// The cohort's period.
    pub cohort: i64,
    /// Periods since.
    pub n: i64,
    /// A return in this period.
    pub active: bool,
    /// A return in this or a later reported period.
    pub later: bool,
    /// Where the user stands.
    pub state: State,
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
    pub fn cells(&self, cohort: i64, returns: &[i64]) -> impl Iterator<Item = Cell> {
        let length = self.len(cohort) as i64;
        let reported = |end: i64| returns.partition_point(|&period| period < end);
        let (mut ahead, mut was_present) =
            (&returns[reported(cohort)..reported(cohort + length)], true);
        (0..length).map(move |n| {
            let (later, active) = (!ahead.is_empty(), ahead.first() == Some(&(cohort + n)));
            let state = match (n, was_present, active) {
                (0, ..) => State::New,
                (_, true, true) => State::Retained,
                (_, false, true) => State::Resurrected,
                (_, true, false) => State::Dormant,
                (_, false, false) => State::Inactive,
            };
            (ahead, was_present) = (&ahead[usize::from(active)..], active || n == 0);
            Cell { cohort, n, active, later, state }
        })
    }
}
