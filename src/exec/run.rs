//! A batch that is sorted by bucket, so that each bucket is a slice of it.

use std::ops::Range;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};

use super::column::RunColumn;

/// With 100 million rows a bucket still fits the last level of the cache.
pub const BUCKETS: usize = 256;

/// So many hashes fit the processor's first-level cache.
const HASHED_AT_ONCE: usize = 2_048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Keys and partial states, from a table that aggregated the first rows.
    States,
    /// Keys and arguments.
    Rows,
}

#[derive(Debug)]
pub struct Run {
    pub content: Content,
    schema: SchemaRef,
    columns: Vec<RunColumn>,
    /// Where each bucket starts, and where the last one ends.
    bounds: Vec<u32>,
    pub bytes: usize,
}

impl Run {
    /// Sorts by the hash of the first `keys` columns, and keeps the order within a bucket. Each
    /// `round` has its own seed, so that a split spreads a bucket's keys. No hash table uses these
    /// seeds, or all keys of a bucket would fall into a few of its slots.
    pub fn new(content: Content, batch: &RecordBatch, keys: usize, round: u64) -> Result<Self> {
        let (hasher, mut hashes) = (RandomState::with_seed(0xb0c4_e75e_ed00 + round), Vec::new());
        let mut buckets = Vec::with_capacity(batch.num_rows());
        for start in (0..batch.num_rows()).step_by(HASHED_AT_ONCE) {
            hashes.clear();
            hashes.resize(HASHED_AT_ONCE.min(batch.num_rows() - start), 0);
            let keys = batch.columns()[..keys]
                .iter()
                .map(|key| key.slice(start, hashes.len()))
                .collect::<Vec<_>>();
            create_hashes(&keys, &hasher, &mut hashes)?;
            buckets.extend(
                hashes.iter().map(|hash| (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8),
            );
        }

        let mut next = [0_u32; BUCKETS];
        buckets.iter().for_each(|&bucket| next[usize::from(bucket)] += 1);
        let rows = next.iter_mut().fold(0, |start, slot| start + std::mem::replace(slot, start));
        let bounds = next.into_iter().chain([rows]).collect();
        let place = |&bucket: &u8| {
            let slot = &mut next[usize::from(bucket)];
            std::mem::replace(slot, *slot + 1)
        };
        let places: Vec<_> = buckets.iter().map(place).collect();

        let columns = batch
            .columns()
            .iter()
            .map(|column| RunColumn::new(column, &places))
            .collect::<Result<Vec<_>>>()?;
        let bytes = columns.iter().map(RunColumn::bytes).sum::<usize>() + size_of_val(&next);
        Ok(Self { content, schema: batch.schema(), columns, bounds, bytes })
    }

    /// Sorting runs by this brings a log's times nearly back into order, which kernels sort faster.
    pub fn position(&self, keys: usize) -> Option<i64> {
        self.columns[keys..].iter().find_map(RunColumn::base)
    }

    fn range(&self, buckets: &Range<usize>) -> Range<usize> {
        self.bounds[buckets.start] as usize..self.bounds[buckets.end] as usize
    }

    pub fn rows(&self, buckets: &Range<usize>) -> usize {
        self.range(buckets).len()
    }

    /// An estimate, which takes all rows to be of one size.
    pub fn bytes_of(&self, buckets: &Range<usize>) -> usize {
        self.rows(buckets) * self.bytes.div_ceil(self.rows(&(0..BUCKETS)).max(1))
    }

    /// The rows of some buckets in `runs`, which have one kind of content.
    pub fn gather(runs: &[Self], buckets: &Range<usize>) -> Result<Option<RecordBatch>> {
        let runs: Vec<_> = runs.iter().filter(|run| run.rows(buckets) > 0).collect();
        let Some(schema) = runs.first().map(|run| &run.schema) else { return Ok(None) };
        let column = |(index, field): (usize, &FieldRef)| {
            RunColumn::gather(
                &Vec::from_iter(runs.iter().map(|run| (&run.columns[index], run.range(buckets)))),
                field.data_type(),
            )
        };
        let columns = schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(Some(RecordBatch::try_new(schema.clone(), columns)?))
    }
}
