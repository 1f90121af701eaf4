//! The first phase: one input partition becomes runs, in memory or on disk.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use super::operator::Job;
use super::run::{Content, Run};
use super::spill::Lanes;
use super::table::Table;

/// A table of this many groups fits the cache, and holds less than their rows would.
const FEW_GROUPS: usize = 8 * 1024;
/// Few enough to be sorted within the cache, and enough for a slice in each bucket to be worthwhile.
const RUN_ROWS: usize = 64 * 1024;

pub struct Scatter {
    job: Arc<Job>,
    lanes: Arc<Lanes>,
    round: u64,
    /// Rows are aggregated here for as long as they fall into few groups.
    table: Option<Table>,
    staged: BatchCoalescer,
    staged_bytes: usize,
    runs: Vec<Run>,
    run_bytes: usize,
    reservation: MemoryReservation,
}

impl Scatter {
    /// Round 0 reads the operator's input. A later one splits a lane, and keeps nothing in memory.
    pub fn new(job: Arc<Job>, lanes: Arc<Lanes>, round: u64) -> Result<Self> {
        let consumer = MemoryConsumer::new("BucketedAggregateExec rows").with_can_spill(true);
        Ok(Self {
            table: (round == 0).then(|| Table::new(&job.recipe)).transpose()?,
            staged: BatchCoalescer::new(job.recipe.rows.clone(), RUN_ROWS),
            reservation: consumer.register(job.context.memory_pool()),
            job,
            lanes,
            round,
            staged_bytes: 0,
            runs: Vec::new(),
            run_bytes: 0,
        })
    }

    pub fn push(&mut self, content: Content, batch: RecordBatch) -> Result<()> {
        match &mut self.table {
            Some(table) => {
                table.add(content, &batch)?;
                if table.groups() > FEW_GROUPS {
                    self.flush_table()?;
                }
            }
            None if content == Content::States => self.keep(content, &batch)?,
            None => self.stage(batch)?,
        }
        let bytes =
            self.run_bytes + self.staged_bytes + self.table.as_ref().map_or(0, Table::peak_bytes);
        if bytes > self.job.most_buffered || self.reservation.try_resize(bytes).is_err() {
            let is_aggregating = self.table.is_some();
            self.flush()?;
            self.spill()?;
            self.table = is_aggregating.then(|| Table::new(&self.job.recipe)).transpose()?;
        }
        self.job.peak_memory.set_max(self.reservation.size());
        Ok(())
    }

    fn stage(&mut self, rows: RecordBatch) -> Result<()> {
        self.job.scattered_rows.add(rows.num_rows());
        self.staged.push_batch(rows)?;
        self.keep_staged()
    }

    fn keep_staged(&mut self) -> Result<()> {
        while let Some(rows) = self.staged.next_completed_batch() {
            self.keep(Content::Rows, &rows)?;
        }
        // The coalescer's buffers are as large as a run, but their pages are touched row by row.
        self.staged_bytes = self.staged.get_buffered_rows() * self.job.row_bytes;
        Ok(())
    }

    fn keep(&mut self, content: Content, batch: &RecordBatch) -> Result<()> {
        let run = Run::new(content, batch, self.job.recipe.keys, self.round)?;
        if self.round > 0 {
            return self.lanes.write(&run);
        }
        self.run_bytes += run.bytes;
        self.runs.push(run);
        Ok(())
    }

    fn flush_table(&mut self) -> Result<()> {
        match self.table.take().filter(|table| table.groups() > 0) {
            Some(table) => self.keep(Content::States, &table.into_states()?),
            None => Ok(()),
        }
    }

    /// Turns all that is pending into runs.
    fn flush(&mut self) -> Result<()> {
        self.flush_table()?;
        self.staged.finish_buffered_batch()?;
        self.keep_staged()
    }

    pub fn spill(&mut self) -> Result<()> {
        self.runs.drain(..).try_for_each(|run| self.lanes.write(&run))?;
        self.run_bytes = 0;
        self.reservation.free();
        Ok(())
    }

    /// Ends the input.
    pub fn finish(&mut self) -> Result<()> {
        self.flush()?;
        if self.reservation.try_resize(self.run_bytes).is_err() {
            self.spill()?;
        }
        Ok(())
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn into_runs(self) -> (Vec<Run>, MemoryReservation) {
        (self.runs, self.reservation)
    }
}
