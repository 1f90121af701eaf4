//! A batch that is sorted by bucket, so that each bucket is a slice of it.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, Int32Array, RecordBatch,
};
use datafusion::arrow::datatypes::{DataType, Int64Type, SchemaRef, UInt16Type};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{Result, internal_err};

use super::column::{RunColumn, placed};
use crate::vectors::mapped;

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
    /// All columns, or those after the `coded` keys.
    columns: Vec<RunColumn>,
    coded: Option<CodedKeys>,
    /// Where each bucket starts, and where the last one ends.
    bounds: Vec<u32>,
    pub bytes: usize,
}

/// The keys of a run, most of them once, sorted by bucket as its rows are.
#[derive(Debug)]
struct CodedKeys {
    columns: Vec<RunColumn>,
    bounds: Vec<u32>,
    /// For each row, the position of its key.
    codes: Vec<u16>,
}

/// The bucket of each of so many rows. Each `round` has its own seed, so that a split spreads a
/// bucket's keys. No hash table uses these seeds, or all keys of a bucket would fall into a few of
/// its slots.
fn buckets(keys: &[ArrayRef], rows: usize, round: u64) -> Result<Vec<u8>> {
    let seed = 0xb0c4_e75e_ed00 + round;
    let top = |hash: u64| (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    if let [key] = keys
        && let Some(ids) = key.as_primitive_opt::<Int64Type>()
    {
        // Unlike DataFusion's hash, this one can be computed for many ids at once.
        let seed = seed.wrapping_mul(0xc4ce_b9fe_1a85_ec53);
        let mut buckets = mapped(ids.values(), move |id| {
            let mixed = (id.cast_unsigned() ^ seed).wrapping_mul(0xff51_afd7_ed55_8ccd);
            top(mixed ^ mixed >> 32)
        });
        if let Some(known) = ids.nulls() {
            (!known.inner()).set_indices().for_each(|row| buckets[row] = top(seed));
        }
        return Ok(buckets);
    }
    let (hasher, mut hashes) = (RandomState::with_seed(seed), Vec::new());
    let mut buckets = Vec::with_capacity(rows);
    for start in (0..rows).step_by(HASHED_AT_ONCE) {
        hashes.clear();
        hashes.resize(HASHED_AT_ONCE.min(rows - start), 0);
        let keys = Vec::from_iter(keys.iter().map(|key| key.slice(start, hashes.len())));
        create_hashes(&keys, &hasher, &mut hashes)?;
        buckets.extend(hashes.iter().copied().map(top));
    }
    Ok(buckets)
}

/// A counting sort by bucket. One serves many runs: it is slow to write to memory that is new.
#[derive(Default)]
pub struct BucketSort {
    places: Vec<u32>,
    words: Vec<u64>,
}

impl BucketSort {
    pub fn bytes(&self) -> usize {
        self.places.capacity() * size_of::<u32>() + self.words.capacity() * size_of::<u64>()
    }

    /// Finds the place of each row, and gives the bounds of the buckets.
    fn arrange(&mut self, buckets: &[u8]) -> Vec<u32> {
        let mut next = [0_u32; BUCKETS];
        buckets.iter().for_each(|&bucket| next[usize::from(bucket)] += 1);
        let rows = next.iter_mut().fold(0, |start, slot| start + std::mem::replace(slot, start));
        let bounds = next.into_iter().chain([rows]).collect();
        self.places.resize(buckets.len(), 0);
        for (place, &bucket) in self.places.iter_mut().zip(buckets) {
            let slot = &mut next[usize::from(bucket)];
            *place = std::mem::replace(slot, *slot + 1);
        }
        bounds
    }

    fn columns(&mut self, columns: &[ArrayRef]) -> Result<Vec<RunColumn>> {
        RunColumn::all(columns, &self.places, &mut self.words)
    }
}

fn bytes(columns: &[RunColumn]) -> usize {
    columns.iter().map(RunColumn::bytes).sum::<usize>() + size_of::<[u32; BUCKETS]>()
}

fn between(bounds: &[u32], buckets: &Range<usize>) -> Range<usize> {
    bounds[buckets.start] as usize..bounds[buckets.end] as usize
}

impl Run {
    /// Sorts by the hash of the first `keys` columns, and keeps the order within a bucket.
    pub fn new(content: Content, batch: &RecordBatch, keys: usize, round: u64) -> Result<Self> {
        let row_sort = &mut BucketSort::default();
        Self::of_columns(content, batch.schema(), batch.columns(), keys, round, row_sort)
    }

    /// The same, but a text after the keys may be a dictionary with 16-bit codes.
    pub fn of_columns(
        content: Content,
        schema: SchemaRef,
        columns: &[ArrayRef],
        keys: usize,
        round: u64,
        row_sort: &mut BucketSort,
    ) -> Result<Self> {
        let bounds = row_sort.arrange(&buckets(&columns[..keys], columns[0].len(), round)?);
        let columns = row_sort.columns(columns)?;
        Ok(Self { content, schema, bytes: bytes(&columns), columns, coded: None, bounds })
    }

    /// The same for `rows` whose first column holds positions among the `keys`. In `schema`
    /// each key is a dictionary.
    pub fn coded(
        schema: SchemaRef,
        keys: &[ArrayRef],
        rows: &[ArrayRef],
        round: u64,
        key_sort: &mut BucketSort,
        row_sort: &mut BucketSort,
    ) -> Result<Self> {
        let key_buckets = buckets(keys, keys[0].len(), round)?;
        let codes =
            rows[0].as_primitive::<UInt16Type>().values().iter().map(|&code| usize::from(code));
        let bounds = row_sort.arrange(&Vec::from_iter(codes.clone().map(|code| key_buckets[code])));
        let coded = CodedKeys {
            bounds: key_sort.arrange(&key_buckets),
            columns: key_sort.columns(keys)?,
            codes: placed(codes.map(|code| key_sort.places[code] as u16), &row_sort.places),
        };
        let columns = row_sort.columns(&rows[1..])?;
        let bytes = bytes(&columns) + bytes(&coded.columns) + size_of_val(&coded.codes[..]);
        Ok(Self { content: Content::Rows, schema, columns, coded: Some(coded), bounds, bytes })
    }

    /// Sorting runs by this brings a log's times nearly back into order, which kernels sort faster.
    pub fn position(&self, keys: usize) -> Option<i64> {
        self.columns[if self.coded.is_some() { 0 } else { keys }..].iter().find_map(RunColumn::base)
    }

    fn range(&self, buckets: &Range<usize>) -> Range<usize> {
        between(&self.bounds, buckets)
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
        let mut columns = Self::gather_keys(&runs, buckets)?;
        for (index, field) in schema.fields()[columns.len()..].iter().enumerate() {
            let parts = runs.iter().map(|run| (&run.columns[index], run.range(buckets)));
            columns.push(RunColumn::gather(&Vec::from_iter(parts), field.data_type())?);
        }
        Ok(Some(RecordBatch::try_new(schema.clone(), columns)?))
    }

    /// The coded keys, if there are any, as dictionaries with only the entries of these buckets.
    fn gather_keys(runs: &[&Self], buckets: &Range<usize>) -> Result<Vec<ArrayRef>> {
        let (mut codes, mut keys, mut count) = (Vec::new(), Vec::new(), 0);
        for (run, coded) in runs.iter().filter_map(|run| Some((run, run.coded.as_ref()?))) {
            let entries = between(&coded.bounds, buckets);
            let shift = count - entries.start as i32;
            codes.extend(
                coded.codes[run.range(buckets)].iter().map(|&code| i32::from(code) + shift),
            );
            count += entries.len() as i32;
            keys.push((&coded.columns, entries));
        }
        let (codes, mut columns) = (Int32Array::from(codes), Vec::new());
        for index in 0..keys.first().map_or(0, |(columns, _)| columns.len()) {
            let DataType::Dictionary(_, key) = runs[0].schema.field(index).data_type() else {
                return internal_err!("a coded key is no dictionary");
            };
            let parts = keys.iter().map(|(columns, entries)| (&columns[index], entries.clone()));
            let entries = RunColumn::gather(&Vec::from_iter(parts), key)?;
            columns.push(Arc::new(DictionaryArray::try_new(codes.clone(), entries)?) as ArrayRef);
        }
        Ok(columns)
    }
}
