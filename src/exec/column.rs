//! A column of a run. Touching new memory takes longer than the work on it, so smaller is faster:
//! 64-bit numbers that lie close together, as the times of a log do, are kept as 32-bit offsets.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, UInt8Array, UInt32Array, new_empty_array,
};
use datafusion::arrow::compute::{cast, concat, take};
use datafusion::arrow::datatypes::{DataType, UInt8Type};
use datafusion::common::Result;

use crate::call::to_ticks;

#[derive(Debug)]
pub enum RunColumn {
    Offsets { base: i64, offsets: Vec<u32> },
    Plain(ArrayRef),
}

impl RunColumn {
    /// The `values`, each moved to its place.
    pub fn new(values: &ArrayRef, places: &[u32]) -> Result<Self> {
        if matches!(values.data_type(), DataType::Int64 | DataType::Timestamp(..))
            && values.null_count() == 0
            && let Some(column) = Self::offsets(to_ticks(values)?.values(), places)
        {
            return Ok(column);
        }
        if let Some(masks) =
            values.as_primitive_opt::<UInt8Type>().filter(|masks| masks.null_count() == 0)
        {
            return Ok(Self::Plain(Arc::new(UInt8Array::from(placed(
                masks.values().iter().copied(),
                places,
            )))));
        }
        let values = take(values, &UInt32Array::from(placed(0.., places)), None)?;
        // `take` moves only the views of long texts. Their bytes should lie in the buckets' order too.
        Ok(Self::Plain(match values.as_string_view_opt() {
            Some(texts) if !texts.data_buffers().is_empty() => Arc::new(texts.gc()),
            _ => values,
        }))
    }

    fn offsets(values: &[i64], places: &[u32]) -> Option<Self> {
        let base = values.first()?.wrapping_sub(1 << 31);
        let offset = |value: &i64| value.wrapping_sub(base).cast_unsigned();
        u32::try_from(offset(values.last()?)).ok()?;
        let mut all_bits = 0;
        let offsets = values.iter().map(offset).inspect(|offset| all_bits |= offset);
        let offsets = placed(offsets.map(|offset| offset as u32), places);
        u32::try_from(all_bits).is_ok().then_some(Self::Offsets { base, offsets })
    }

    pub fn base(&self) -> Option<i64> {
        if let Self::Offsets { base, .. } = self { Some(*base) } else { None }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Offsets { offsets, .. } => size_of_val(&offsets[..]),
            Self::Plain(values) => values.get_array_memory_size(),
        }
    }

    /// The slices are too short for the processor to read ahead. Touching each of their cache lines
    /// first lets it wait for many at once.
    fn prefetch(&self, rows: &Range<usize>) {
        if let Self::Offsets { offsets, .. } = self {
            std::hint::black_box(
                offsets[rows.clone()].iter().step_by(16).fold(0, |all, offset| all ^ offset),
            );
        }
    }

    /// One array of some rows of each of several columns.
    pub fn gather(parts: &[(&Self, Range<usize>)], data_type: &DataType) -> Result<ArrayRef> {
        parts.iter().for_each(|(column, rows)| column.prefetch(rows));
        let mut arrays = Vec::new();
        for stretch in parts.chunk_by(|(a, _), (b, _)| a.base().is_some() == b.base().is_some()) {
            let mut numbers = Vec::with_capacity(
                stretch.iter().filter_map(|(column, rows)| column.base().map(|_| rows.len())).sum(),
            );
            for (column, rows) in stretch {
                match column {
                    Self::Offsets { base, offsets } => {
                        numbers.extend(
                            offsets[rows.clone()]
                                .iter()
                                .map(|&offset| base.wrapping_add(offset.into())),
                        );
                    }
                    Self::Plain(values) => arrays.push(values.slice(rows.start, rows.len())),
                }
            }
            if !numbers.is_empty() {
                arrays.push(cast(&Int64Array::from(numbers), data_type)?);
            }
        }
        if data_type.is_nested() {
            // `concat` passes a lone slice on, and its lists would take all the run's elements to disk.
            arrays.push(new_empty_array(data_type));
        }
        Ok(concat(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)))?)
    }
}

/// Reading in order and writing to a few hundred moving places is kinder to the cache than the reverse.
fn placed<T: Copy + Default>(values: impl Iterator<Item = T>, places: &[u32]) -> Vec<T> {
    let mut placed = vec![T::default(); places.len()];
    places.iter().zip(values).for_each(|(&place, value)| placed[place as usize] = value);
    placed
}
