//! Chooses the files to merge. A *run* is a series of files of one bucket and partition that are in
//! order. Each load adds one, and a reader must merge them.

use std::collections::BTreeMap;

use datafusion::common::ScalarValue;

use crate::lake::listed::{DataFile, ListedTable};
use crate::lake::sorted::Layout;

/// A run is written again only together with more than a third as much. A higher number would leave
/// readers fewer runs, and cost more writing.
const MOST_TIMES_LARGER: u64 = 3;
/// Below this size, a bucket's runs are read in no time.
const LARGE_BYTES: u64 = 1 << 20;
/// A load cuts its files at twice this, or at the table's limit of rows.
const FULL_BYTES: u64 = 32 << 20;

/// Gives positions among the table's files.
pub fn choose(table: &ListedTable, file_rows: usize, is_thorough: bool) -> Vec<usize> {
    let (mut groups, mut chosen) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (at, file) in table.files().iter().enumerate() {
        match file.bucket.filter(|_| file.deleted.is_empty()) {
            Some(bucket) => {
                let partition = Layout::partition_of(file.object.location.as_ref());
                groups.entry((bucket, partition)).or_default().push(at);
            }
            // Another engine's file keeps queries from streaming.
            None if is_thorough => chosen.push(at),
            None => {}
        }
    }
    for files in groups.into_values() {
        let bytes =
            |run: &Vec<usize>| run.iter().map(|&at| table.files()[at].object.size).sum::<u64>();
        let mut runs = runs(table, files, file_rows);
        runs.sort_by_key(bytes);
        let count = match is_thorough && runs.len() > 1 {
            true => runs.len(),
            false => due(runs.iter().map(bytes)),
        };
        chosen.extend(runs[..count].iter().flatten());
    }
    chosen
}

/// How many of the smallest runs to merge, given their ascending `sizes`. A merge takes three runs of
/// like size, and all smaller ones. So both the runs and the times that a row is written grow only
/// with the logarithm of the number of loads.
///
/// A reader pays for each run that a user is in, so a large bucket keeps three quarters of its rows in
/// one run. That run grows by a third with each merge, so these merges together write four times its size.
fn due(sizes: impl ExactSizeIterator<Item = u64>) -> usize {
    let (runs, mut count, mut smaller, mut was_alike) = (sizes.len(), 0, 0, false);
    for (at, size) in (1..).zip(sizes) {
        let is_alike = size < MOST_TIMES_LARGER * smaller;
        if is_alike && (was_alike || at == runs && size >= LARGE_BYTES) {
            count = at;
        }
        (smaller, was_alike) = (smaller + size, is_alike);
    }
    count
}

/// A small file is a run of its own, unless it is the very last. So small files are merged with each
/// other, and do not break a long run into pieces that would then be merged again.
fn runs(table: &ListedTable, mut files: Vec<usize>, file_rows: usize) -> Vec<Vec<usize>> {
    let first = table.layout.as_ref().and_then(|layout| layout.sort.first());
    let column = first.and_then(|name| table.schema.index_of(name).ok());
    let range = |file: &DataFile| -> Option<(ScalarValue, ScalarValue)> {
        let known = file.statistics.as_ref()?.column_statistics.get(column?)?;
        Some((known.min_value.get_value()?.clone(), known.max_value.get_value()?.clone()))
    };
    let is_full = |file: &DataFile| {
        file.object.size >= FULL_BYTES || file.stored_rows() >= Some(file_rows / 2)
    };
    // Bounds are not exact, so neighbours may seem to touch. Without bounds, files are taken to follow.
    let precedes = |earlier: &DataFile, later: &DataFile| {
        range(earlier).zip(range(later)).is_none_or(|(earlier, later)| earlier.1 <= later.0)
    };
    let all = table.files();
    // In the order of their ends, a file with a wide range cannot displace many narrow ones.
    files.sort_by(|&a, &b| {
        let end = |at: usize| (range(&all[at]).map(|range| range.1), !is_full(&all[at]));
        end(a).partial_cmp(&end(b)).unwrap_or(std::cmp::Ordering::Equal)
    });
    let mut runs = Vec::<Vec<usize>>::new();
    for &at in &files {
        let may_follow = is_full(&all[at]) || files.last() == Some(&at);
        let leads_here = |&last: &usize| is_full(&all[last]) && precedes(&all[last], &all[at]);
        match runs.iter_mut().find(|run| may_follow && run.last().is_some_and(leads_here)) {
            Some(run) => run.push(at),
            None => runs.push(vec![at]),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::{LARGE_BYTES, due};

    #[test]
    fn many_loads_leave_few_runs_and_write_a_row_few_times() {
        for bytes in [1, LARGE_BYTES / 100, LARGE_BYTES] {
            let (loads, mut runs, mut written) = (100_000, Vec::new(), 0);
            for load in 1..=loads {
                runs.insert(0, bytes);
                let count = due(runs.iter().copied());
                let merged: u64 = runs.drain(..count).sum();
                runs.extend((count > 0).then_some(merged));
                runs.sort_unstable();
                written += bytes + merged;
                let largest = runs[runs.len() - 1];
                assert!(runs.len() <= 10, "{runs:?}");
                assert!(largest < LARGE_BYTES || 4 * largest >= 3 * load * bytes, "{runs:?}");
            }
            assert!(written < 16 * loads * bytes, "{written}");
        }
    }

    #[test]
    fn small_loads_leave_large_runs_alone() {
        assert_eq!(due([1, 1, 1, 900, 1_000].into_iter()), 3);
        assert_eq!(due([1, 1, 1, 10, 40].map(|size| size * LARGE_BYTES).into_iter()), 3);
    }
}
