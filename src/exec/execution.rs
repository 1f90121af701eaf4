//! What both phases of one execution share, and how they divide the memory.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, Gauge, MetricBuilder, SpillMetrics,
};

use super::BehaviorSettings;
use super::prepared::PreparedAggregation;
use super::run::Content;
use super::spill::Disk;
use super::table::GroupTable;
use super::util::compact;
use crate::state::Budget;

pub struct Execution {
    pub prepared: Arc<PreparedAggregation>,
    pub context: Arc<TaskContext>,
    pub disk: Disk,
    pub partitions: usize,
    pub limit: Option<usize>,
    /// What one input partition may hold, however much the pool would grant.
    pub most_buffered: usize,
    /// The share of the memory for each table of the second phase, with its results.
    pub most_for_table: usize,
    /// Memory is counted after each piece of a batch, so a piece must be small beside a share.
    pub piece_bytes: usize,
    /// The rows of a piece, each of which may open a group.
    pub piece_rows: usize,
    pub scattered_rows: Count,
    pub peak_memory: Gauge,
}

impl Execution {
    pub fn new(
        prepared: Arc<PreparedAggregation>,
        context: Arc<TaskContext>,
        input_partitions: usize,
        partitions: usize,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Self {
        let limit = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => Some(bytes),
            MemoryLimit::Infinite | MemoryLimit::Unknown => None,
        };
        let settings = BehaviorSettings::of(context.session_config().options());
        let memory = limit.unwrap_or(settings.spill_above_mb.saturating_mul(1 << 20));
        let can_spill = context.runtime_env().disk_manager.tmp_files_enabled();
        // A quarter of a limit is set aside for the tables.
        let for_runs = memory - limit.map_or(0, |limit| limit / 4);
        let piece_bytes = (memory / 16 / partitions).clamp(256 << 10, 16 << 20);
        Self {
            disk: Disk::new(&prepared, &context, &SpillMetrics::new(metrics, 0)),
            most_buffered: if can_spill { for_runs / input_partitions.max(1) } else { usize::MAX },
            most_for_table: (memory / 4 * 3 / partitions).max(64 << 10),
            piece_bytes,
            piece_rows: (piece_bytes / prepared.group_bytes.max(1)).max(1),
            scattered_rows: MetricBuilder::new(metrics).global_counter("scattered_rows"),
            peak_memory: MetricBuilder::new(metrics).global_gauge("peak_partition_memory"),
            prepared,
            context,
            partitions,
            limit,
        }
    }

    pub fn can_spill(&self) -> bool {
        self.context.runtime_env().disk_manager.tmp_files_enabled()
    }

    /// A table cannot spill, so it may have all that the pool has left.
    pub fn reserve_for_tables(&self) -> MemoryReservation {
        MemoryConsumer::new("BucketedAggregateExec groups").register(self.context.memory_pool())
    }

    /// What is set aside for each table of the second phase.
    pub fn least_for_table(&self) -> usize {
        self.limit.map_or(0, |limit| limit / 4 / self.partitions)
    }

    /// The budget of one output partition. It keeps a part of its share between tables, or an
    /// operator above, such as a sort, would take all of it.
    pub fn budget(&self) -> Budget {
        let reservation = self.reserve_for_tables();
        let mut wanted = self.least_for_table();
        while wanted > 0 && reservation.try_grow(wanted).is_err() {
            wanted /= 2;
        }
        Budget::new("GROUP BY", Some(reservation))
    }

    /// What a table may take while others are in use, however much the pool would grant.
    pub fn table_ceiling(&self) -> usize {
        if self.limit.is_some() && self.can_spill() { self.most_for_table } else { usize::MAX }
    }

    /// Adds a batch to a `table` that `budget` holds.
    pub fn fill(
        &self,
        table: &mut GroupTable,
        content: Content,
        batch: &RecordBatch,
        budget: &mut Budget,
    ) -> Result<()> {
        for start in (0..batch.num_rows()).step_by(self.piece_rows) {
            table
                .add(content, &batch.slice(start, self.piece_rows.min(batch.num_rows() - start)))?;
            budget.hold(table.peak_bytes())?;
        }
        Ok(())
    }

    /// The results of a `table`, which `budget` then holds in its place.
    pub fn finish(&self, table: GroupTable, budget: &mut Budget) -> Result<RecordBatch> {
        let mut results = table.into_results(budget)?;
        if !matches!(self.context.memory_pool().memory_limit(), MemoryLimit::Infinite) {
            // The keys of a sorted file point into its whole dictionary, which every batch would count.
            let (schema, mut columns, _) = results.into_parts();
            columns[..self.prepared.keys].iter_mut().for_each(|keys| *keys = compact(keys));
            results = RecordBatch::try_new(schema, columns)?;
        }
        self.peak_memory.set_max(budget.total());
        budget.hold(get_record_batch_memory_size(&results))?;
        Ok(results)
    }

    /// A guess at the memory for aggregating so many rows of so many bytes.
    pub fn table_bytes(&self, rows: usize, bytes: usize) -> usize {
        2 * bytes + rows * (8 + 24 * self.prepared.calls.len())
    }
}
