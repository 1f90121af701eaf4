//! The second phase: output partitions take buckets from a queue, largest first, and aggregate them.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, resources_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::metrics::Time;
use futures::TryStreamExt;

use super::operator::Job;
use super::run::{BUCKETS, Content, Run};
use super::scatter::Scatter;
use super::spill::{Lane, Lanes};
use super::table::Table;

/// Smaller buckets are aggregated together, so that results do not come in crumbs.
const LEAST_BYTES: usize = 128 << 10;
/// A bucket's rows of so many runs make a batch that fits the first levels of the cache.
const RUNS_IN_BATCH: usize = 8;

/// All runs, when none was spilled. They are freed with the last of their buckets.
struct Held {
    runs: Vec<Run>,
    _reservations: Vec<MemoryReservation>,
}

enum Work {
    Buckets(Arc<Held>, Range<usize>),
    /// With the round in which it would be split, unless splitting has proved useless.
    Lane(Lane, Option<u64>),
}

pub struct Queue {
    job: Arc<Job>,
    /// The next is the last.
    work: Mutex<Vec<Work>>,
    /// Held during a split. Every lane keeps a file open, so its parts go before another is split.
    turn: futures::lock::Mutex<()>,
}

impl Queue {
    pub fn new(job: Arc<Job>, mut inputs: Vec<Scatter>, lanes: &Lanes) -> Result<Self> {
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

        // Runs stay in memory only if they leave room for the largest tables.
        let room = job.reserve_for_tables();
        let largest = ranges.iter().rev().take(job.partitions).map(|(bytes, _)| bytes).sum();
        let fits = !lanes.is_used() && (room.try_grow(largest).is_ok() || !job.can_spill());
        let work = if fits {
            let (runs, _reservations): (Vec<_>, _) =
                inputs.into_iter().map(Scatter::into_runs).unzip();
            let mut runs: Vec<_> = runs.into_iter().flatten().collect();
            runs.sort_by_key(|run| (run.content == Content::Rows, run.position(job.recipe.keys)));
            let held = Arc::new(Held { runs, _reservations });
            ranges.into_iter().map(|(_, buckets)| Work::Buckets(held.clone(), buckets)).collect()
        } else {
            inputs.iter_mut().try_for_each(Scatter::spill)?;
            let mut lanes = lanes.finish()?;
            lanes.sort_by_key(|lane| lane.bytes);
            lanes.into_iter().map(|lane| Work::Lane(lane, Some(1))).collect()
        };
        Ok(Self { job, work: Mutex::new(work), turn: Default::default() })
    }

    pub fn reserve(&self) -> MemoryReservation {
        self.job.reserve_for_tables()
    }

    fn work(&self) -> std::sync::MutexGuard<'_, Vec<Work>> {
        self.work.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The results of some buckets; `None` once all are taken.
    pub async fn next(
        &self,
        reservation: &MemoryReservation,
        timer: &Time,
    ) -> Result<Option<RecordBatch>> {
        reservation.free();
        let mut table = Table::new(&self.job.recipe)?;
        let mut add = |content, batch: RecordBatch| {
            let _timing = timer.timer();
            table.add(content, &batch)?;
            reservation.try_resize(table.peak_bytes()).map_err(|error| {
                resources_datafusion_err!(
                    "the rows of one group must fit in memory: raise the limit, or filter out bots. {}",
                    error.message()
                )
            })
        };
        loop {
            let turn = self.turn.lock().await;
            let Some(work) = self.work().pop() else { return Ok(None) };
            match work {
                Work::Buckets(held, buckets) => {
                    drop(turn);
                    let alike = held.runs.chunk_by(|a, b| a.content == b.content);
                    for runs in alike.flat_map(|runs| runs.chunks(RUNS_IN_BATCH)) {
                        // Joining states could overflow their 32-bit offsets, and gains little.
                        for runs in runs.chunks(if runs[0].content == Content::Rows {
                            RUNS_IN_BATCH
                        } else {
                            1
                        }) {
                            Run::gather(runs, &buckets)?
                                .map_or(Ok(()), |batch| add(runs[0].content, batch))?;
                        }
                        tokio::task::consume_budget().await;
                    }
                }
                Work::Lane(lane, Some(round))
                    if self.job.table_bytes(lane.rows, lane.bytes) > self.job.most_for_table =>
                {
                    self.split(lane, round).await?;
                    continue;
                }
                Work::Lane(lane, _) => {
                    drop(turn);
                    self.read(lane, &mut add).await?;
                }
            }
            break;
        }
        self.job.peak_memory.set_max(reservation.size());
        let _timing = timer.timer();
        table.into_results().map(Some)
    }

    async fn read(
        &self,
        lane: Lane,
        mut add: impl FnMut(Content, RecordBatch) -> Result<()>,
    ) -> Result<()> {
        for (content, file) in lane.files {
            let mut batches = self.job.disk.read(content, file)?;
            while let Some(batch) = batches.try_next().await? {
                add(content, batch)?;
            }
        }
        Ok(())
    }

    /// Spreads a lane that is too large for one table over new lanes.
    async fn split(&self, lane: Lane, round: u64) -> Result<()> {
        let (lanes, rows) = (Arc::new(Lanes::new(self.job.disk.clone())), lane.rows);
        let mut scatter = Scatter::new(self.job.clone(), lanes.clone(), round)?;
        self.read(lane, |content, batch| scatter.push(content, batch)).await?;
        scatter.finish()?;
        // A lane that got all the rows holds one group, or as good as.
        let work = |lane: Lane| {
            let next_round = (lane.rows < rows).then_some(round + 1);
            Work::Lane(lane, next_round)
        };
        let smaller = lanes.finish()?;
        self.work().extend(smaller.into_iter().map(work));
        Ok(())
    }
}
