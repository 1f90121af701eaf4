//! The second phase: output partitions take buckets from a queue, largest first, and aggregate them.
//!
//! How much memory a table needs shows only while it is filled and its results are built. So work
//! that outgrows its partition's share is dropped and split, until a part fits or holds one group.
//! That group then runs alone, with all the memory that is left.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::common::{DataFusionError, Result, resources_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::metrics::Time;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::RwLock;

use super::job::Job;
use super::run::{BUCKETS, Content, Run};
use super::scatter::Scatter;
use super::spill::{Lane, Lanes};
use super::table::Table;
use crate::state::Budget;

/// Smaller buckets are aggregated together, so that results do not come in crumbs.
const LEAST_BYTES: usize = 128 << 10;
/// A bucket's rows of so many runs make a batch that fits the first levels of the cache.
const RUNS_IN_BATCH: usize = 8;

/// All runs, when none was spilled. They are freed with the last of their buckets.
struct Held {
    runs: Vec<Run>,
    _reservations: Vec<MemoryReservation>,
}

enum Source {
    Buckets(Arc<Held>, Range<usize>),
    Lane(Lane),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// Aggregate within the partition's share of the memory.
    Share,
    Split,
    /// Aggregate while no other partition does.
    Alone,
}

struct Work {
    source: Source,
    /// How many splits it took to get here.
    splits: u64,
    step: Step,
}

pub struct Queue {
    job: Arc<Job>,
    /// The next is the last. Every lane keeps a file open, so the parts of the deepest split go first.
    work: Mutex<Vec<Work>>,
    /// Held during a split, so that its parts go before another is split.
    turn: tokio::sync::Mutex<()>,
    /// Held while a table is in use; exclusively for [`Step::Alone`].
    tables: RwLock<()>,
    /// The results, if there was no row at all.
    without_rows: Mutex<Option<RecordBatch>>,
}

impl Work {
    fn of_lane(job: &Job, lane: Lane, splits: u64) -> Self {
        let may_fit = job.table_bytes(lane.rows, lane.bytes) <= job.most_for_table;
        let step = if may_fit { Step::Share } else { Step::Split };
        Self { source: Source::Lane(lane), splits, step }
    }
}

impl Queue {
    pub async fn new(job: Arc<Job>, mut inputs: Vec<Scatter>, lanes: Arc<Lanes>) -> Result<Self> {
        let ranges = bucket_ranges(&job, &inputs);
        // Runs stay in memory only if they leave room for the largest tables.
        let largest: usize = ranges.iter().rev().take(job.partitions).map(|(bytes, _)| bytes).sum();
        let room = largest.max(job.least_for_table() * job.partitions);
        let fits = !lanes.is_used()
            && (job.reserve_for_tables().try_grow(room).is_ok() || !job.can_spill());
        let mut work = Vec::new();
        if fits {
            let (runs, _reservations): (Vec<_>, _) =
                inputs.into_iter().map(Scatter::into_runs).unzip();
            let mut runs: Vec<_> = runs.into_iter().flatten().collect();
            runs.sort_by_key(|run| (run.content == Content::Rows, run.position(job.recipe.keys)));
            let held = Arc::new(Held { runs, _reservations });
            for (_, buckets) in ranges {
                let source = Source::Buckets(held.clone(), buckets);
                work.push(Work { source, splits: 0, step: Step::Share });
            }
        } else {
            for input in &mut inputs {
                input.spill().await?;
            }
            let mut lanes = lanes.finish().await?;
            lanes.sort_by_key(|lane| lane.bytes);
            work.extend(lanes.into_iter().map(|lane| Work::of_lane(&job, lane, 0)));
        }
        let without_rows = job.recipe.without_rows.clone().filter(|_| work.is_empty()).into();
        let (turn, tables) = Default::default();
        Ok(Self { job, work: work.into(), turn, tables, without_rows })
    }

    /// The budget of one output partition. It keeps a part of its share between tables, or an
    /// operator above, such as a sort, would take all of it.
    pub fn budget(&self) -> Budget {
        let reservation = self.job.reserve_for_tables();
        let mut wanted = self.job.least_for_table();
        while wanted > 0 && reservation.try_grow(wanted).is_err() {
            wanted /= 2;
        }
        Budget::new("GROUP BY", Some(reservation))
    }

    fn work(&self) -> std::sync::MutexGuard<'_, Vec<Work>> {
        self.work.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn put(&self, new: Work) {
        let mut work = self.work();
        let place = work.partition_point(|other| other.splits <= new.splits);
        work.insert(place, new);
    }

    /// The results of some buckets, which `budget` then holds; `None` once all are taken.
    pub async fn next(&self, budget: &mut Budget, timer: &Time) -> Result<Option<RecordBatch>> {
        loop {
            budget.hold(0)?;
            let turn = self.turn.lock().await;
            let Some(work) = self.work().pop() else {
                return Ok(self.without_rows.lock().unwrap_or_else(PoisonError::into_inner).take());
            };
            if work.step == Step::Split {
                self.split(work).await?;
                continue;
            }
            drop(turn);

            let is_alone = work.step == Step::Alone;
            let _permit = match is_alone {
                true => (None, Some(self.tables.write().await)),
                false => (Some(self.tables.read().await), None),
            };
            let is_capped = self.job.limit.is_some() && self.job.can_spill() && !is_alone;
            budget.ceiling = if is_capped { self.job.most_for_table } else { usize::MAX };
            let mut groups = 0;
            match self.aggregate(&work.source, budget, &mut groups, timer).await {
                Err(DataFusionError::ResourcesExhausted(why)) if is_alone && groups <= 1 => {
                    return resources_err!("one group must fit in memory, with its result. {why}");
                }
                Err(DataFusionError::ResourcesExhausted(_)) if self.job.can_spill() => {
                    budget.hold(0)?;
                    self.put(Work { step: Step::Split, ..work });
                }
                results => return results.map(Some),
            }
        }
    }

    /// Counts in `groups` how many it has met, also if it fails.
    async fn aggregate(
        &self,
        source: &Source,
        budget: &mut Budget,
        groups: &mut usize,
        timer: &Time,
    ) -> Result<RecordBatch> {
        let (mut table, mut batches) = (Table::new(&self.job.recipe)?, self.read(source)?);
        while let Some((content, batch)) = batches.try_next().await? {
            let timing = timer.timer();
            for start in (0..batch.num_rows()).step_by(self.job.piece_rows) {
                let rows = self.job.piece_rows.min(batch.num_rows() - start);
                table.add(content, &batch.slice(start, rows))?;
                *groups = table.groups();
                budget.hold(table.peak_bytes())?;
            }
            timing.done();
            tokio::task::consume_budget().await;
        }
        let _timing = timer.timer();
        let results = table.into_results(budget)?;
        self.job.peak_memory.set_max(budget.total());
        budget.hold(get_record_batch_memory_size(&results))?;
        Ok(results)
    }

    fn read<'a>(
        &self,
        source: &'a Source,
    ) -> Result<BoxStream<'a, Result<(Content, RecordBatch)>>> {
        match source {
            Source::Buckets(held, buckets) => {
                let most_bytes = self.job.piece_bytes / RUNS_IN_BATCH;
                let in_batches = move |runs: &'a [Run]| {
                    // Joining states gains little, and so does joining large slices.
                    let joins = runs[0].content == Content::Rows
                        && runs.iter().all(|run| run.bytes_of(buckets) <= most_bytes);
                    runs.chunks(if joins { RUNS_IN_BATCH } else { 1 })
                };
                let gather = move |runs: &'a [Run]| {
                    let batch = Run::gather(runs, buckets).transpose()?;
                    Some(batch.map(|batch| (runs[0].content, batch)))
                };
                let alike = held.runs.chunk_by(|a, b| a.content == b.content);
                let neighbours = alike.flat_map(|runs| runs.chunks(RUNS_IN_BATCH));
                Ok(stream::iter(neighbours.flat_map(in_batches).filter_map(gather)).boxed())
            }
            Source::Lane(lane) => {
                let mut files = Vec::new();
                for (content, file) in lane.files.iter().cloned() {
                    let batches = self.job.disk.read(content, file)?;
                    files.push(batches.map_ok(move |batch| (content, batch)));
                }
                Ok(stream::iter(files).flatten().boxed())
            }
        }
    }

    /// Spreads work that is too large for one table over new lanes.
    async fn split(&self, work: Work) -> Result<()> {
        let (lanes, splits) = (Arc::new(Lanes::new(self.job.disk.clone())), work.splits + 1);
        let mut scatter = Scatter::new(self.job.clone(), lanes.clone(), splits)?;
        let mut batches = self.read(&work.source)?;
        while let Some((content, batch)) = batches.try_next().await? {
            scatter.push(content, batch).await?;
        }
        scatter.finish().await?;
        let parts = lanes.finish().await?;
        // A lane that got all the rows most likely holds one group.
        let is_whole = parts.len() == 1;
        for lane in parts {
            let part = Work::of_lane(&self.job, lane, splits);
            self.put(if is_whole { Work { step: Step::Alone, ..part } } else { part });
        }
        Ok(())
    }
}

/// The buckets that are aggregated together, with a guess at their table's size, smallest first.
fn bucket_ranges(job: &Job, inputs: &[Scatter]) -> Vec<(usize, Range<usize>)> {
    let runs = || inputs.iter().flat_map(Scatter::runs);
    let (mut ranges, mut start, mut bytes, mut rows) = (Vec::new(), 0, 0, 0);
    for end in 1..=BUCKETS {
        bytes += runs().map(|run| run.bytes_of(&(end - 1..end))).sum::<usize>();
        rows += runs().map(|run| run.rows(&(end - 1..end))).sum::<usize>();
        if bytes >= LEAST_BYTES || (end == BUCKETS && rows > 0) {
            ranges.push((job.table_bytes(rows, bytes), start..end));
            (start, bytes, rows) = (end, 0, 0);
        }
    }
    ranges.sort_by_key(|&(bytes, _)| bytes);
    ranges
}
