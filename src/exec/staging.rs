//! The rows that will make the next run.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanBufferBuilder, DictionaryArray, RecordBatch, UInt16Array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, UInt16Type};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::GroupValues;

use super::keys::run_key_table;
use super::prepared::PreparedAggregation;
use super::run::{BucketSort, Content, Run};
use super::selection::Selection;
use super::text_keys::TextKeys;
use super::util::conform;
use crate::state::weight;

/// Few enough to be sorted within the cache, and enough for a slice in each bucket to be worthwhile.
/// A code takes 16 bits.
pub const RUN_ROWS: usize = 1 << u16::BITS;
/// So many keys fit the second level of the cache.
const RECENT: usize = 16 * 1024;

pub struct StagedRows {
    prepared: Arc<PreparedAggregation>,
    /// If keys are coded, those of this run. The rows then start with one column of codes instead.
    keys: Option<Box<dyn GroupValues>>,
    /// The columns of the rows that hold codes for text arguments, and those texts.
    labels: Vec<(usize, TextKeys)>,
    codes: Vec<usize>,
    rows: BatchCoalescer,
    count: usize,
    /// With labels spelled out, as a table will hold them.
    row_bytes: usize,
    /// Some of the codes, or integer keys, of which a spare row was kept.
    recent: Vec<i64>,
    key_sort: BucketSort,
    row_sort: BucketSort,
}

impl StagedRows {
    pub fn new(prepared: Arc<PreparedAggregation>) -> Result<Self> {
        let mut fields = prepared.rows.fields().to_vec();
        if prepared.is_coded {
            fields.splice(..prepared.keys, [Field::new("", DataType::UInt16, true).into()]);
        }
        let mut labels = Vec::new();
        let arguments = fields.len() - (prepared.rows.fields().len() - prepared.keys);
        for (index, field) in fields.iter_mut().enumerate().skip(arguments) {
            if *field.data_type() == DataType::Utf8View {
                *field = Field::new("", DataType::UInt16, true).into();
                labels.push((index, TextKeys::default()));
            }
        }
        Ok(Self {
            labels,
            keys: prepared.is_coded.then(|| run_key_table(&prepared.key_types)).transpose()?,
            rows: BatchCoalescer::new(Arc::new(Schema::new(fields)), RUN_ROWS),
            prepared,
            codes: Vec::new(),
            count: 0,
            row_bytes: 0,
            recent: Vec::new(),
            key_sort: BucketSort::default(),
            row_sort: BucketSort::default(),
        })
    }

    pub fn has_room(&self, rows: usize) -> bool {
        self.count + rows <= RUN_ROWS
    }

    pub fn bytes(&self) -> usize {
        self.row_bytes + self.keys.as_ref().filter(|_| self.count > 0).map_or(0, |keys| keys.size())
    }

    /// What making runs keeps from one to the next.
    pub fn scratch_bytes(&self) -> usize {
        self.key_sort.bytes() + self.row_sort.bytes()
    }

    /// Adds rows for which there is room, except most of the `spare` ones. Tells how many it kept.
    pub fn push(&mut self, rows: &RecordBatch, spare: Option<BooleanBuffer>) -> Result<usize> {
        let (mut columns, keys) = (rows.columns().to_vec(), self.prepared.keys);
        let kept = if let Some(table) = &mut self.keys {
            table.intern(&columns[..keys], &mut self.codes)?;
            columns.splice(..keys, [narrowed(&self.codes)]);
            spare.map(|spare| thin(&mut self.recent, &spare, |row| self.codes[row] as i64))
        } else {
            let ids = columns[0].as_primitive_opt::<Int64Type>().filter(|_| keys == 1);
            spare.zip(ids).map(|(spare, ids)| {
                let spare = ids.nulls().map_or(spare.clone(), |known| &spare & known.inner());
                thin(&mut self.recent, &spare, |row| ids.value(row))
            })
        };
        if let Some(kept) = kept {
            columns = columns.iter().map(|column| kept.of(column)).collect::<Result<_>>()?;
        }
        let count = columns[0].len();
        self.count += count;
        self.row_bytes += columns.iter().map(|column| weight(column)).sum::<usize>();
        for (index, texts) in &mut self.labels {
            texts.intern(&columns[*index..=*index], &mut self.codes)?;
            columns[*index] = narrowed(&self.codes);
        }
        self.rows.push_batch(RecordBatch::try_new(self.rows.schema(), columns)?)?;
        Ok(count)
    }

    /// Empties this into a run.
    pub fn take(&mut self, round: u64) -> Result<Option<Run>> {
        self.rows.finish_buffered_batch()?;
        (self.count, self.row_bytes) = (0, 0);
        let Some(rows) = self.rows.next_completed_batch() else { return Ok(None) };
        let mut columns = rows.columns().to_vec();
        for (index, texts) in &mut self.labels {
            let entries = conform(&texts.emit(EmitTo::All)?[0], &DataType::Utf8View)?;
            let codes = columns[*index].as_primitive::<UInt16Type>().clone();
            columns[*index] = Arc::new(DictionaryArray::try_new(codes, entries)?);
        }
        let schema = self.prepared.rows.clone();
        let Some(table) = &mut self.keys else {
            let (keys, sort) = (self.prepared.keys, &mut self.row_sort);
            return Run::of_columns(Content::Rows, schema, &columns, keys, round, sort).map(Some);
        };
        // The next run gives the codes new meanings.
        self.recent.clear();
        let keys = table.emit(EmitTo::All)?;
        table.clear_shrink(0);
        Run::coded(schema, &keys, &columns, round, &mut self.key_sort, &mut self.row_sort).map(Some)
    }
}

fn narrowed(codes: &[usize]) -> ArrayRef {
    Arc::new(UInt16Array::from_iter_values(codes.iter().map(|&code| code as u16)))
}

/// All rows but the `spare` ones whose `key` is `recent`.
fn thin(recent: &mut Vec<i64>, spare: &BooleanBuffer, key: impl Fn(usize) -> i64) -> Selection {
    const VACANT: i64 = i64::MIN;
    recent.resize(RECENT, VACANT);
    let mut kept = BooleanBufferBuilder::new(spare.len());
    for (word, mut rest) in spare.bit_chunks().iter_padded().enumerate() {
        let mut dropped = 0_u64;
        while rest != 0 {
            let bit = rest.trailing_zeros() as usize;
            rest &= rest - 1;
            let key = key(word * 64 + bit);
            let hash = key.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let slot = &mut recent[(hash >> (u64::BITS - RECENT.ilog2())) as usize];
            dropped |= u64::from((std::mem::replace(slot, key) == key) & (key != VACANT)) << bit;
        }
        kept.append_packed_range(0..64, &(!dropped).to_le_bytes());
    }
    kept.truncate(spare.len());
    Selection::new(kept.finish())
}
