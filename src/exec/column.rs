//! A column of a run, in the form that suits its type.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, StructArray, UInt8Array, UInt16Array, UInt32Array,
    new_empty_array,
};
use datafusion::arrow::compute::{cast, concat, take};
use datafusion::arrow::datatypes::{DataType, UInt16Type};
use datafusion::common::Result;

use super::packed::{Numbers, PackedColumn};
use super::util::conform;
use crate::vectors::mapped;

#[derive(Debug)]
pub enum RunColumn {
    Packed(PackedColumn),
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
    /// The `columns`, with each row moved to its place. `words` is scratch space.
    pub fn all(columns: &[ArrayRef], places: &[u32], words: &mut Vec<u64>) -> Result<Vec<Self>> {
        let numbers = Vec::from_iter(columns.iter().map(Numbers::of));
        let mut packed =
            PackedColumn::all(&Vec::from_iter(numbers.iter().flatten()), places, words).into_iter();
        let packed = numbers.iter().map(|numbers| numbers.as_ref().and_then(|_| packed.next()));
        let column = |(values, packed): (_, Option<_>)| match packed {
            Some(packed) => Ok(Self::Packed(packed)),
            None => Self::unpacked(values, places, words),
        };
        columns.iter().zip(packed).map(column).collect()
    }

    fn unpacked(values: &ArrayRef, places: &[u32], words: &mut Vec<u64>) -> Result<Self> {
        if let Some(labels) = values
            .as_dictionary_opt::<UInt16Type>()
            .filter(|labels| labels.null_count() == 0 && labels.values().data_type().is_string())
        {
            let codes = placed(labels.keys().values().iter().copied(), places).into();
            return Ok(Self::Labels { codes, entries: labels.values().clone() });
        }
        if let Some(fields) = values.as_struct_opt().filter(|fields| fields.null_count() == 0) {
            return Self::all(fields.columns(), places, words).map(Self::Fields);
        }
        let values = take(values, &UInt32Array::from(placed(0.., places)), None)?;
        // `take` moves only the views of long texts. Their bytes should lie in the buckets' order too.
        Ok(Self::Plain(match values.as_string_view_opt() {
            Some(texts) if !texts.data_buffers().is_empty() => Arc::new(texts.gc()),
            _ => values,
        }))
    }

    /// The first value as it came, if this holds 64-bit numbers.
    pub fn base(&self) -> Option<i64> {
        if let Self::Packed(packed) = self { packed.first } else { None }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.bytes(),
            Self::Labels { codes, entries } => {
                codes.get_array_memory_size() + entries.get_array_memory_size()
            }
            Self::Fields(fields) => fields.iter().map(Self::bytes).sum(),
            Self::Plain(values) => values.get_array_memory_size(),
        }
    }

    /// One array of some rows of each of several columns.
    pub fn gather(parts: &[(&Self, Range<usize>)], data_type: &DataType) -> Result<ArrayRef> {
        for (column, rows) in parts {
            if let Self::Packed(packed) = column {
                packed.prefetch(rows);
            }
        }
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
            (Self::Packed(_), Self::Packed(_)) | (Self::Fields(_), Self::Fields(_))
        )
    }

    fn gather_alike(parts: &[(&Self, Range<usize>)], data_type: &DataType) -> Result<ArrayRef> {
        let count = parts.iter().map(|(_, rows)| rows.len()).sum();
        let (mut numbers, mut structs) = (Vec::new(), Vec::new());
        if let Self::Packed(_) = parts[0].0 {
            // They are unpacked eight at a time.
            numbers.reserve_exact(count + 8);
        }
        for (column, rows) in parts {
            match column {
                Self::Packed(packed) => packed.unpack(rows, &mut numbers),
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
            DataType::UInt8 => Arc::new(UInt8Array::from(mapped(&numbers, |mask| mask as u8))),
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

/// Reading in order and writing to a few hundred moving places is kinder to the cache than the reverse.
pub fn placed<T: Copy + Default>(values: impl Iterator<Item = T>, places: &[u32]) -> Vec<T> {
    let mut placed = vec![T::default(); places.len()];
    places.iter().zip(values).for_each(|(&place, value)| placed[place as usize] = value);
    placed
}
