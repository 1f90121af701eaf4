//! Cuts the runs of one bucket into slices, each of which has all the rows of some users.

use std::cmp::Ordering;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{Result, exec_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::metrics::Time;
use futures::TryStreamExt;
use futures::future::try_join_all;

use crate::exec::ascending_keys::{comparator, count_before};
use crate::exec::narrow::Narrower;
use crate::exec::table::KeyOrder;

/// The keys of up to so many runs are merged, which compares each run with all before it. Those of
/// more are hashed.
pub const FEW_RUNS: usize = 3;
/// With many runs, a slice grows rather than take fewer rows than this from each.
const LEAST_SHARE: usize = 1024;

/// One run, as narrow rows.
pub struct RunReader {
    batches: SendableRecordBatchStream,
    narrower: Narrower,
    key: usize,
    timer: Time,
    /// What is left of the latest batch: at least a row, until the run ends.
    rows: Option<RecordBatch>,
}

impl RunReader {
    pub fn new(
        batches: SendableRecordBatchStream,
        narrower: Narrower,
        key: usize,
        timer: Time,
    ) -> Self {
        Self { batches, narrower, key, timer, rows: None }
    }

    async fn refill(&mut self) -> Result<()> {
        while self.rows.is_none()
            && let Some(batch) = self.batches.try_next().await?
        {
            let _timing = self.timer.timer();
            self.rows = self.narrower.narrow(&batch)?.batches.pop();
        }
        Ok(())
    }

    fn user_at(&self, row: usize) -> Option<ArrayRef> {
        Some(self.rows.as_ref()?.column(self.key).slice(row, 1))
    }

    /// The last user of so many next `rows`, or of the batch if that would leave only a small rest.
    fn user_after(&self, rows: usize) -> Option<ArrayRef> {
        let left = self.rows.as_ref()?.num_rows();
        self.user_at(if left > rows + rows / 2 { rows - 1 } else { left - 1 })
    }

    /// The next rows whose user is not after `last`.
    async fn take_through(&mut self, last: &ArrayRef) -> Result<Option<RecordBatch>> {
        let Some(rows) = &self.rows else { return Ok(None) };
        let (compare, all) = (comparator(rows.column(self.key), last)?, rows.num_rows());
        let count = count_before(all, |row| compare(row, 0).is_le());
        if count == 0 {
            return Ok(None);
        }
        let taken = rows.slice(0, count);
        self.rows = (count < all).then(|| rows.slice(count, all - count));
        self.refill().await?;
        if let Some(next) = self.user_at(0)
            && comparator(taken.column(self.key), &next)?(count - 1, 0) == Ordering::Greater
        {
            return exec_err!(
                "the table's files are not in the order that their names and log say"
            );
        }
        Ok(Some(taken))
    }
}

/// The runs of one bucket that still have rows.
#[derive(Default)]
pub struct Merge(Vec<RunReader>);

/// The rows of some users, which come run by run.
pub struct UserSlice<'a> {
    runs: &'a mut [RunReader],
    last: ArrayRef,
}

impl Merge {
    /// Opens the runs together, since each may wait for a distant store.
    pub async fn open(mut runs: Vec<RunReader>) -> Result<Self> {
        try_join_all(runs.iter_mut().map(RunReader::refill)).await?;
        Ok(Self(runs))
    }

    /// A slice of about so many `rows`, and the rest of its last user's. It must be read to its end.
    pub fn slice(&mut self, rows: usize) -> Result<Option<UserSlice<'_>>> {
        self.0.retain(|run| run.rows.is_some());
        // One run mostly has the bulk of a bucket.
        let share = (2 * rows / self.0.len().max(2)).max(LEAST_SHARE.min(rows));
        let mut users = self.0.iter().filter_map(|run| run.user_after(share));
        let Some(mut last) = users.next() else { return Ok(None) };
        for user in users {
            if comparator(&user, &last)?(0, 0).is_lt() {
                last = user;
            }
        }
        Ok(Some(UserSlice { runs: &mut self.0, last }))
    }
}

impl UserSlice<'_> {
    /// The order of the users in the rows that are still to come.
    pub fn order(&self) -> KeyOrder {
        match self.runs.len() {
            1 => KeyOrder::Ascending,
            ..=FEW_RUNS => KeyOrder::FewRuns,
            _ => KeyOrder::ManyRuns,
        }
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(run) = self.runs.first_mut() {
            if let Some(rows) = run.take_through(&self.last).await? {
                return Ok(Some(rows));
            }
            self.runs = &mut std::mem::take(&mut self.runs)[1..];
        }
        Ok(None)
    }
}
