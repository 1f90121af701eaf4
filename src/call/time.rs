//! Time columns as plain ticks.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, downcast_temporal_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, Date32Type, Int64Type, TimeUnit};
use datafusion::common::Result;

const SECONDS_PER_DAY: i64 = 86_400;

/// What the ticks of a time column stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeScale {
    /// An integer column, whose unit only the user knows.
    Unknown,
    PerSecond(u64),
}

impl TimeScale {
    pub fn of(time: &DataType) -> Self {
        match time {
            DataType::Timestamp(TimeUnit::Second, _) | DataType::Date32 => Self::PerSecond(1),
            DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => {
                Self::PerSecond(1_000)
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => Self::PerSecond(1_000_000),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => Self::PerSecond(1_000_000_000),
            _ => Self::Unknown,
        }
    }

    /// The ticks in an integer duration of 1: a second, or the column's own unit.
    pub fn ticks_per_unit(self) -> u64 {
        match self {
            Self::Unknown => 1,
            Self::PerSecond(ticks) => ticks,
        }
    }
}

/// Copies nothing, except for dates, which become seconds.
pub fn to_ticks(times: &ArrayRef) -> Result<Int64Array> {
    Ok(match times.as_primitive_opt::<Date32Type>() {
        Some(dates) => dates.unary(|days| i64::from(days) * SECONDS_PER_DAY),
        None => cast(times, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
    })
}

/// The same for one row.
pub fn tick_at(times: &ArrayRef, row: usize) -> Option<i64> {
    times
        .is_valid(row)
        .then(|| {
            downcast_temporal_array!(
                times => times.value(row).to_i64(),
                _ => times.as_primitive_opt::<Int64Type>().map(|times| times.value(row))
            )
        })?
        .map(
            |ticks| {
                if *times.data_type() == DataType::Date32 { ticks * SECONDS_PER_DAY } else { ticks }
            },
        )
}

/// The inverse of [`to_ticks`].
pub fn from_ticks(ticks: Int64Array, time: &DataType) -> Result<ArrayRef> {
    Ok(match time {
        DataType::Date32 => {
            Arc::new(ticks.unary::<_, Date32Type>(|s| (s / SECONDS_PER_DAY) as i32))
        }
        _ => cast(&ticks, time)?,
    })
}
