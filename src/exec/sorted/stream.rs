//! One partition of the operator: one bucket after another, and each of them slice by slice.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::physical_plan::metrics::Time;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::files::Runs;
use super::merge::{FEW_RUNS, Merge, RunReader, UserSlice};
use crate::exec::drain::Queue;
use crate::exec::execution::Execution;
use crate::exec::narrow::{InputExprs, Narrower};
use crate::exec::run::Content;
use crate::exec::scan::input_context;
use crate::exec::scatter::Scatter;
use crate::exec::spill::BucketFiles;
use crate::exec::table::{GroupTable, KeyOrder};
use crate::exec::util::PlanRef;
use crate::state::Budget;

/// The states of so many rows stay within the processor's cache.
const SLICE_ROWS: usize = 32 * 1024;
/// A generous guess at what a row takes in a table.
const ROW_BYTES: usize = 256;
/// A slice of so many times its usual size holds a bot or the NULL user, whose rows may have to spill.
const OVERSIZE: usize = 16;

/// The buckets of one partition. It starts with its own, and then takes those that no other has
/// taken, so that a slow core or a large bucket holds up little.
pub struct BucketTurns {
    own: Option<usize>,
    next: Arc<AtomicUsize>,
}

impl BucketTurns {
    /// One for each partition.
    pub fn new(partitions: usize) -> impl Iterator<Item = Self> {
        let next = Arc::new(AtomicUsize::new(partitions));
        (0..partitions).map(move |own| Self { own: Some(own), next: next.clone() })
    }

    fn take(&mut self) -> usize {
        self.own.take().unwrap_or_else(|| self.next.fetch_add(1, Relaxed))
    }
}

/// The results of one partition.
pub fn aggregate_buckets(
    input: PlanRef,
    exprs: InputExprs,
    runs: Runs,
    turns: BucketTurns,
    execution: Execution,
    timer: Time,
) -> BoxStream<'static, Result<RecordBatch>> {
    let streamer = Streamer {
        runs,
        turns,
        budget: execution.budget(),
        execution: Arc::new(execution),
        merge: Merge::default(),
        oversized: None,
        input,
        exprs,
        timer,
    };
    stream::try_unfold(streamer, async |mut streamer| {
        Ok(streamer.next().await?.map(|results| (results, streamer)))
    })
    .boxed()
}

struct Streamer {
    input: PlanRef,
    exprs: InputExprs,
    runs: Runs,
    turns: BucketTurns,
    merge: Merge,
    /// The rest of a slice that did not fit one table.
    oversized: Option<Queue>,
    execution: Arc<Execution>,
    budget: Budget,
    timer: Time,
}

impl Streamer {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let Self { execution, budget, timer, .. } = self;
            if let Some(queue) = &self.oversized
                && let Some(results) = queue.next(budget, timer).await?
            {
                return Ok(Some(results));
            }
            self.oversized = None;
            budget.hold(0)?;
            let slice_rows = (execution.most_for_table / ROW_BYTES).min(SLICE_ROWS);
            let Some(mut slice) = self.merge.slice(slice_rows)? else {
                if !self.open_bucket().await? {
                    return Ok(None);
                }
                continue;
            };
            let order = slice.order();
            let (mut pieces, mut rows) = (Vec::new(), 0);
            let most_rows = OVERSIZE * slice_rows;
            while rows <= most_rows
                && let Some(piece) = slice.next().await?
            {
                rows += piece.num_rows();
                pieces.push(piece);
            }
            if rows <= most_rows {
                let _timing = timer.timer();
                match aggregate(&pieces, order, execution, budget) {
                    Err(DataFusionError::ResourcesExhausted(_)) => budget.hold(0)?,
                    results => return results.map(Some),
                }
            }
            self.oversized = Some(scatter(pieces, slice, execution).await?);
        }
    }

    /// Whether there was one more.
    async fn open_bucket(&mut self) -> Result<bool> {
        let Some(runs) = self.runs.buckets.get(self.turns.take()).cloned() else {
            return Ok(false);
        };
        // A filter often leaves half of a batch, and the batches of all runs share the cache.
        let batch_rows = if runs.len() <= FEW_RUNS { 2 * SLICE_ROWS } else { SLICE_ROWS };
        let context = input_context(&self.input, &self.execution, batch_rows);
        let prepared = &self.execution.prepared;
        let open = |run| {
            let narrower = Narrower::new(prepared.clone(), &self.exprs, self.input.schema())?;
            let batches = self.input.execute(run, context.clone())?;
            Ok(RunReader::new(
                batches,
                narrower.without_spare_rows(),
                self.runs.key,
                self.timer.clone(),
            ))
        };
        let runs = runs.map(open).collect::<Result<_>>()?;
        self.merge = Merge::open(runs).await?;
        Ok(true)
    }
}

fn aggregate(
    pieces: &[RecordBatch],
    order: KeyOrder,
    execution: &Execution,
    budget: &mut Budget,
) -> Result<RecordBatch> {
    budget.ceiling = execution.table_ceiling();
    let mut table = GroupTable::for_keys(&execution.prepared, order)?;
    for piece in pieces {
        execution.fill(&mut table, Content::Rows, piece, budget)?;
    }
    execution.finish(table, budget)
}

/// Treats a slice as the operator treats unsorted input, which spills and splits as it must.
async fn scatter(
    pieces: Vec<RecordBatch>,
    mut rest: UserSlice<'_>,
    execution: &Arc<Execution>,
) -> Result<Queue> {
    let bucket_files = Arc::new(BucketFiles::new(execution.disk.clone()));
    let mut scatter = Scatter::new(execution.clone(), bucket_files.clone(), 0)?;
    for piece in pieces {
        scatter.push(Content::Rows, piece, None).await?;
    }
    while let Some(piece) = rest.next().await? {
        scatter.push(Content::Rows, piece, None).await?;
    }
    scatter.finish().await?;
    Queue::new(execution.clone(), vec![scatter], bucket_files).await
}
