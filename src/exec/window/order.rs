//! Sorts the rows of each user of a batch.

use std::ops::Range;

use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::compute::{LexicographicalComparator, SortColumn};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use crate::call::to_ticks;

/// The rows in the order of `keys` within each of the `users`; `None` if they are in that order.
pub fn sort_each(keys: &[SortColumn], users: &[Range<usize>]) -> Result<Option<UInt64Array>> {
    let in_order = || Vec::from_iter(0..users.last().map_or(0, |user| user.end) as u64);
    let mut order = None;
    if let [key] = keys
        && is_ascending_time(key)
    {
        let times = to_ticks(&key.values)?;
        let times = &times.values()[..];
        for user in users.iter().filter(|&user| !times[user.clone()].is_sorted()) {
            order.get_or_insert_with(in_order)[user.clone()]
                .sort_by_key(|&row| times[row as usize]);
        }
    } else {
        let (keys, order) = (LexicographicalComparator::try_new(keys)?, order.insert(in_order()));
        for user in users {
            order[user.clone()].sort_by(|&a, &b| keys.compare(a as usize, b as usize));
        }
    }
    Ok(order.filter(|order| !order.is_sorted()).map(Into::into))
}

/// Whether comparing plain ticks is enough.
fn is_ascending_time(key: &SortColumn) -> bool {
    let data_type = key.values.data_type();
    (data_type.is_signed_integer() || matches!(data_type, DataType::Timestamp(..)))
        && key.values.null_count() == 0
        && !key.options.is_some_and(|options| options.descending)
}
