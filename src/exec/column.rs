//! A column of a run. Touching new memory takes longer than the work on it, so smaller is faster:
//! 64-bit numbers that lie close together, as the times of a log do, are kept as 32-bit offsets.

use std::ops::{BitXor, Range};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, StructArray, UInt8Array, UInt16Array, UInt32Array,
    new_empty_array,
};
use datafusion::arrow::compute::{cast, concat, take};
use datafusion::arrow::datatypes::{DataType, UInt8Type, UInt16Type};
use datafusion::common::Result;

use super::util::conform;
use crate::call::to_ticks;

#[derive(Debug)]
pub enum RunColumn {
    Offsets {
        base: i64,
        offsets: Vec<u32>,
    },
    /// Numbers that lie further apart, and the first of them as it came.
    Numbers {
        first: i64,
        numbers: Vec<i64>,
    },
    Masks(Vec<u8>),
    /// Each distinct label once, and for each row its position.
    Labels {
        codes: UInt16Array,
        entries: ArrayRef,
    },
    /// A struct without NULLs, such as a call's options.
    Fields(Vec<RunColumn>),
    Plain(ArrayRef),
}

impl RunColumn {
    /// The `values`, each moved to its place.
    pub fn new(values: &ArrayRef, places: &[u32]) -> Result<Self> {
        if matches!(values.data_type(), DataType::Int64 | DataType::Timestamp(..))
            && values.null_count() == 0
            && let ticks = to_ticks(values)?
            && let Some(&first) = ticks.values().first()
        {
            let numbers = || placed(ticks.values().iter().copied(), places);
            let offsets = Self::offsets(ticks.values(), places);
            return Ok(offsets.unwrap_or_else(|| Self::Numbers { first, numbers: numbers() }));
        }
        if let Some(masks) =
            values.as_primitive_opt::<UInt8Type>().filter(|masks| masks.null_count() == 0)
        {
            return Ok(Self::Masks(placed(masks.values().iter().copied(), places)));
        }
        if let Some(labels) = values
            .as_dictionary_opt::<UInt16Type>()
            .filter(|labels| labels.null_count() == 0 && labels.values().data_type().is_string())
        {
            let codes = placed(labels.keys().values().iter().copied(), places).into();
            return Ok(Self::Labels { codes, entries: labels.values().clone() });
        }
        if let Some(fields) = values.as_struct_opt().filter(|fields| fields.null_count() == 0) {
            let fields = fields.columns().iter().map(|field| Self::new(field, places));
            return fields.collect::<Result<_>>().map(Self::Fields);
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

    /// The first value as it came, if this holds 64-bit numbers.
    pub fn base(&self) -> Option<i64> {
        match self {
            Self::Offsets { base, .. } => Some(base.wrapping_add(1 << 31)),
            Self::Numbers { first, .. } => Some(*first),
            _ => None,
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Offsets { offsets, .. } => size_of_val(&offsets[..]),
            Self::Numbers { numbers, .. } => size_of_val(&numbers[..]),
            Self::Masks(masks) => masks.len(),
            Self::Labels { codes, entries } => {
                codes.get_array_memory_size() + entries.get_array_memory_size()
            }
            Self::Fields(fields) => fields.iter().map(Self::bytes).sum(),
            Self::Plain(values) => values.get_array_memory_size(),
        }
    }

    fn prefetch(&self, rows: &Range<usize>) {
        match self {
            Self::Offsets { offsets, .. } => prefetch(&offsets[rows.clone()]),
            Self::Numbers { numbers, .. } => prefetch(&numbers[rows.clone()]),
            _ => {}
        }
    }

    /// One array of some rows of each of several columns.
    pub fn gather(parts: &[(&Self, Range<usize>)], data_type: &DataType) -> Result<ArrayRef> {
        parts.iter().for_each(|(column, rows)| column.prefetch(rows));
        let mut arrays = Vec::new();
        for stretch in parts.chunk_by(|(a, _), (b, _)| a.is_joined_with(b)) {
            arrays.push(Self::gather_alike(stretch, data_type)?);
        }
        if data_type.is_nested() && parts.iter().any(|(column, _)| matches!(column, Self::Plain(_)))
        {
            // `concat` passes a lone slice on, and its lists would take all the run's elements to disk.
            arrays.push(new_empty_array(data_type));
        }
        Ok(concat(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)))?)
    }

    /// Whether slices of the two go into one array directly, which saves making one for each.
    fn is_joined_with(&self, other: &Self) -> bool {
        matches!(
            (self, other),
            (Self::Masks(_), Self::Masks(_)) | (Self::Fields(_), Self::Fields(_))
        ) || (self.base().is_some() && other.base().is_some())
    }

    fn gather_alike(parts: &[(&Self, Range<usize>)], data_type: &DataType) -> Result<ArrayRef> {
        let count = parts.iter().map(|(_, rows)| rows.len()).sum();
        let (mut numbers, mut masks, mut structs) =
            (Vec::<i64>::new(), Vec::<u8>::new(), Vec::new());
        if parts[0].0.base().is_some() {
            numbers.reserve_exact(count);
        }
        for (column, rows) in parts {
            match column {
                Self::Offsets { base, offsets } => numbers.extend(
                    offsets[rows.clone()].iter().map(|&offset| base.wrapping_add(offset.into())),
                ),
                Self::Numbers { numbers: all, .. } => numbers.extend(&all[rows.clone()]),
                Self::Masks(all) => masks.extend(&all[rows.clone()]),
                Self::Fields(fields) => structs.push((fields, rows)),
                Self::Labels { codes, entries } => {
                    return conform(
                        &take(entries, &codes.slice(rows.start, rows.len()), None)?,
                        data_type,
                    );
                }
                Self::Plain(values) => return Ok(values.slice(rows.start, rows.len())),
            }
        }
        Ok(match data_type {
            DataType::UInt8 => Arc::new(UInt8Array::from(masks)),
            DataType::Struct(fields) => {
                let columns = fields.iter().enumerate().map(|(index, field)| {
                    let parts =
                        structs.iter().map(|&(fields, rows)| (&fields[index], rows.clone()));
                    Self::gather(&Vec::from_iter(parts), field.data_type())
                });
                let columns = columns.collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), columns, None, count)?)
            }
            _ => cast(&Int64Array::from(numbers), data_type)?,
        })
    }
}

/// The slices of a bucket are too short for the processor to read ahead. Touching each of their cache
/// lines first lets it wait for many at once.
fn prefetch<T: Copy + Default + BitXor<Output = T>>(values: &[T]) {
    let lines = values.iter().step_by(64 / size_of::<T>());
    std::hint::black_box(lines.fold(T::default(), |all, &value| all ^ value));
}

/// Reading in order and writing to a few hundred moving places is kinder to the cache than the reverse.
pub fn placed<T: Copy + Default>(values: impl Iterator<Item = T>, places: &[u32]) -> Vec<T> {
    let mut placed = vec![T::default(); places.len()];
    places.iter().zip(values).for_each(|(&place, value)| placed[place as usize] = value);
    placed
}
