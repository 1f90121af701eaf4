//! Chooses the table that numbers the groups of some keys.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::integer_keys::IntegerKeys;
use super::text_keys::TextKeys;
use super::util::conform;

/// Whether such keys are *coded*: a run holds a list of keys, and its rows hold a number.
/// That pays for text, which is slow to hash, copy and compare.
pub fn is_coded(types: &[DataType]) -> bool {
    let is_simple = |key: &DataType| {
        key.is_string() || (key.is_primitive() && !key.is_floating()) || *key == DataType::Boolean
    };
    types.iter().any(DataType::is_string) && types.iter().all(is_simple)
}

/// The table for one key or more. It takes coded keys as dictionaries too, and gives their text as
/// `LargeUtf8`.
pub fn key_table(types: &[DataType]) -> Result<Box<dyn GroupValues>> {
    table(types, false)
}

/// The same for the coded keys of runs, where equal keys may get several numbers.
pub fn run_key_table(types: &[DataType]) -> Result<Box<dyn GroupValues>> {
    table(types, true)
}

fn table(types: &[DataType], for_runs: bool) -> Result<Box<dyn GroupValues>> {
    let integers = |table: IntegerKeys| if for_runs { table.for_runs() } else { table };
    Ok(match types {
        [key] if let Some(table) = IntegerKeys::of(key) => Box::new(integers(table)),
        [text] if text.is_string() && for_runs => Box::new(TextKeys::for_runs()),
        [text] if text.is_string() => Box::<TextKeys>::default(),
        [_, _, ..] if is_coded(types) => Box::new(PairKeys {
            types: types.to_vec(),
            halves: [table(&types[..1], for_runs)?, table(&types[1..], for_runs)?],
            pairs: integers(IntegerKeys::default()),
            firsts: Vec::new(),
        }),
        _ => {
            let fields = types.iter().map(|key| Field::new("", key.clone(), true));
            new_group_values(Arc::new(Schema::new(Vec::from_iter(fields))), &GroupOrdering::None)?
        }
    })
}

/// Numbers the first key and the others apart, and then the pairs of those numbers.
struct PairKeys {
    types: Vec<DataType>,
    halves: [Box<dyn GroupValues>; 2],
    pairs: IntegerKeys,
    firsts: Vec<usize>,
}

impl GroupValues for PairKeys {
    fn intern(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        let plain = |(column, key): (&ArrayRef, &DataType)| match key.is_string() {
            true => Ok(column.clone()),
            false => conform(column, key),
        };
        let columns = columns.iter().zip(&self.types).map(plain).collect::<Result<Vec<_>>>()?;
        self.halves[0].intern(&columns[..1], &mut self.firsts)?;
        self.halves[1].intern(&columns[1..], groups)?;
        let pair = |(&first, &other): (&usize, &usize)| (first as i64) << 32 | other as i64;
        self.pairs.group_all(&Vec::from_iter(self.firsts.iter().zip(&*groups).map(pair)), groups);
        Ok(())
    }

    fn size(&self) -> usize {
        self.pairs.size() + self.halves.iter().map(|half| half.size()).sum::<usize>()
    }

    fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    fn len(&self) -> usize {
        self.pairs.len()
    }

    fn emit(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let (pairs, mut columns) = (self.pairs.emit(emit)?, Vec::new());
        for (half, shift) in self.halves.iter_mut().zip([32, 0]) {
            let numbers: UInt32Array =
                pairs[0].as_primitive::<Int64Type>().unary(|pair| (pair >> shift) as u32);
            for distinct in half.emit(emit)? {
                columns.push(take(&distinct, &numbers, None)?);
            }
        }
        Ok(columns)
    }

    fn clear_shrink(&mut self, rows: usize) {
        self.pairs.clear_shrink(rows);
        self.halves.iter_mut().for_each(|half| half.clear_shrink(rows));
    }
}
