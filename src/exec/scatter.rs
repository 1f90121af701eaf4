//! The first phase: one input partition becomes runs, in memory or on disk.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use super::execution::Execution;
use super::run::{Content, Run};
use super::spill::BucketFiles;
use super::staging::{RUN_ROWS, StagedRows};
use super::table::GroupTable;
use crate::state::pieces;

/// A table of this many groups fits the cache, and holds less than their rows would.
const FEW_GROUPS: usize = 8 * 1024;
/// With fewer rows for each group, a table that fills the memory is not worth starting again.
const MANY_ROWS: usize = 8;

pub struct Scatter {
    execution: Arc<Execution>,
    bucket_files: Arc<BucketFiles>,
    round: u64,
    /// Rows are aggregated here for as long as they fall into few groups.
    table: Option<GroupTable>,
    table_rows: usize,
    staged: StagedRows,
    runs: Vec<Run>,
    run_bytes: usize,
    /// Once one run is on disk all will be, so keeping the next ones would only take memory.
    keeps_runs: bool,
    reservation: MemoryReservation,
}

impl Scatter {
    /// Round 0 reads the operator's input. A later one splits work, and keeps no run in memory.
    pub fn new(
        execution: Arc<Execution>,
        bucket_files: Arc<BucketFiles>,
        round: u64,
    ) -> Result<Self> {
        let consumer = MemoryConsumer::new("BucketedAggregateExec rows").with_can_spill(true);
        Ok(Self {
            table: (round == 0).then(|| GroupTable::new(&execution.prepared)).transpose()?,
            staged: StagedRows::new(execution.prepared.clone())?,
            reservation: consumer.register(execution.context.memory_pool()),
            execution,
            bucket_files,
            round,
            table_rows: 0,
            runs: Vec::new(),
            run_bytes: 0,
            keeps_runs: round == 0,
        })
    }

    /// Of the `spare` rows, one for each group is enough.
    pub async fn push(
        &mut self,
        content: Content,
        batch: RecordBatch,
        spare: Option<&BooleanBuffer>,
    ) -> Result<()> {
        let most_rows = if self.table.is_some() { self.execution.piece_rows } else { usize::MAX };
        let (rows, most_rows) = (0..batch.num_rows(), most_rows.min(RUN_ROWS));
        for (rows, _) in pieces(batch.columns(), rows, most_rows, self.execution.piece_bytes) {
            let spare = spare.map(|spare| spare.slice(rows.start, rows.len()));
            self.add(content, batch.slice(rows.start, rows.len()), spare)?;
            self.count_or_spill().await?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        content: Content,
        piece: RecordBatch,
        spare: Option<BooleanBuffer>,
    ) -> Result<()> {
        match &mut self.table {
            Some(table) => {
                table.add(content, &piece)?;
                self.table_rows += piece.num_rows();
                if table.groups() > FEW_GROUPS { self.flush_table() } else { Ok(()) }
            }
            None if content == Content::States => self.keep(content, &piece),
            None => self.stage(&piece, spare),
        }
    }

    async fn count_or_spill(&mut self) -> Result<()> {
        // Making a run of the staged rows copies them.
        let pending =
            2 * self.staged.bytes() + self.table.as_ref().map_or(0, GroupTable::peak_bytes);
        let bytes = self.run_bytes + self.staged.scratch_bytes() + pending;
        if bytes > self.execution.most_buffered || self.reservation.try_resize(bytes).is_err() {
            let rows = std::mem::take(&mut self.table_rows);
            let pays = self.table.as_ref().is_some_and(|table| rows >= MANY_ROWS * table.groups());
            self.flush()?;
            self.spill().await?;
            self.table = pays.then(|| GroupTable::new(&self.execution.prepared)).transpose()?;
        } else if !self.keeps_runs {
            self.spill().await?;
        }
        self.execution.peak_memory.set_max(self.reservation.size());
        Ok(())
    }

    fn stage(&mut self, rows: &RecordBatch, spare: Option<BooleanBuffer>) -> Result<()> {
        if !self.staged.has_room(rows.num_rows()) {
            self.flush()?;
        }
        self.execution.scattered_rows.add(self.staged.push(rows, spare)?);
        if self.staged.bytes() >= self.execution.piece_bytes { self.flush() } else { Ok(()) }
    }

    fn keep(&mut self, content: Content, batch: &RecordBatch) -> Result<()> {
        self.keep_run(Run::new(content, batch, self.execution.prepared.keys, self.round)?);
        Ok(())
    }

    fn keep_run(&mut self, run: Run) {
        self.run_bytes += run.bytes;
        self.runs.push(run);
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
        if let Some(run) = self.staged.take(self.round)? {
            self.keep_run(run);
        }
        Ok(())
    }

    pub async fn spill(&mut self) -> Result<()> {
        if !self.runs.is_empty() {
            self.bucket_files.clone().write(std::mem::take(&mut self.runs)).await?;
            (self.run_bytes, self.keeps_runs) = (0, false);
            self.reservation.free();
        }
        Ok(())
    }

    /// Ends the input.
    pub async fn finish(&mut self) -> Result<()> {
        self.flush()?;
        if !self.keeps_runs || self.reservation.try_resize(self.run_bytes).is_err() {
            self.spill().await?;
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
