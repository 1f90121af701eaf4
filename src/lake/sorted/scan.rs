//! Tells the optimizer which files of a scan are sorted, and which of them follow one another.
//!
//! The scan itself stays a plain one that any core may read in any order. Only an aggregation or a
//! window over the user regroups its files.

use std::cmp::Ordering;
use std::collections::HashMap;

use datafusion::common::{ColumnStatistics, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;

use super::layout::Layout;
use crate::exec::{RunPlace, SortedFile, UserColumns};

/// Gives each of a scan's `files` its place in the `layout`, unless one of them has no bucket.
/// `known` has each file's bucket, and the statistics of its first two sort columns.
pub fn mark_runs<'a>(
    files: &mut [PartitionedFile],
    layout: &Layout,
    known: impl Iterator<Item = (Option<usize>, [Option<&'a ColumnStatistics>; 2])>,
) {
    let ranges = known.map(|(bucket, columns)| Some((bucket?, UserRange::of(columns))));
    let (Some(sort), Some(ranges)) = (layout.sort.first(), ranges.collect::<Option<Vec<_>>>())
    else {
        return;
    };
    let distribution = if layout.buckets > 1 { layout.distribution.clone() } else { Vec::new() };
    let columns = UserColumns { sort: sort.clone(), distribution };
    for (file, place) in files.iter_mut().zip(places(&ranges)) {
        file.extensions.insert(SortedFile { columns: columns.clone(), place });
    }
}

/// Bounds on the users of a file, where they are known.
struct UserRange {
    /// `None` also if the file may start with NULLs.
    first: Option<ScalarValue>,
    last: Option<ScalarValue>,
    /// The least value of the next sort column, which is mostly the time.
    since: Option<ScalarValue>,
}

impl UserRange {
    fn of([users, times]: [Option<&ColumnStatistics>; 2]) -> Self {
        let known = |bound: Option<&ScalarValue>| bound.filter(|bound| !bound.is_null()).cloned();
        let without_nulls = users.filter(|users| users.null_count.get_value() == Some(&0));
        Self {
            first: known(without_nulls.and_then(|users| users.min_value.get_value())),
            last: known(users.and_then(|users| users.max_value.get_value())),
            since: known(times.and_then(|times| times.min_value.get_value())),
        }
    }

    /// A log may cut long texts short, so equal bounds prove nothing.
    fn follows(&self, other: &Self) -> bool {
        matches!((&other.last, &self.first), (Some(last), Some(first)) if last < first)
    }
}

fn compare(a: &Option<ScalarValue>, b: &Option<ScalarValue>) -> Ordering {
    a.partial_cmp(b).unwrap_or(Ordering::Equal)
}

/// Chains the files of each bucket into as few runs as their ranges allow. Runs are numbered by their
/// times, so that a user's events from daily loads need no sort.
fn places(files: &[(usize, UserRange)]) -> Vec<RunPlace> {
    let mut order = Vec::from_iter(0..files.len());
    order.sort_by(|&a, &b| compare(&files[a].1.first, &files[b].1.first));
    let mut buckets = HashMap::<usize, Vec<Vec<usize>>>::new();
    for index in order {
        let (bucket, range) = &files[index];
        let runs = buckets.entry(*bucket).or_default();
        match runs.iter_mut().find(|run| range.follows(&files[run[run.len() - 1]].1)) {
            Some(run) => run.push(index),
            None => runs.push(vec![index]),
        }
    }
    let mut places = vec![RunPlace::default(); files.len()];
    for (bucket, mut runs) in buckets {
        runs.sort_by(|a, b| compare(&files[a[0]].1.since, &files[b[0]].1.since));
        for (run, indexes) in runs.into_iter().enumerate() {
            for (position, index) in indexes.into_iter().enumerate() {
                places[index] = RunPlace { bucket, run, position };
            }
        }
    }
    places
}
