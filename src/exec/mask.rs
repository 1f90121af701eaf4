//! Up to eight conditions on a text column as one byte, evaluated once for each value of a dictionary.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt8Array, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int32Type, Schema, UInt8Type};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};

use crate::state::pack_narrow;

/// Gives one condition of a [`Mask`] back.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct HasBit {
    mask: [PhysicalExprRef; 1],
    pub bit: u8,
}

pub fn condition(mask: PhysicalExprRef, bit: u8) -> PhysicalExprRef {
    Arc::new(HasBit { mask: [mask], bit })
}

impl fmt::Display for HasBit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "has_bit({}, {})", self.mask[0], self.bit)
    }
}

impl PhysicalExpr for HasBit {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::new(Field::new("has_bit", DataType::Boolean, true)))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let masks = self.mask[0].evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(ColumnarValue::Array(has_bit(&masks, self.bit)))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.mask.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(condition(children[0].clone(), self.bit))
    }

    fn fmt_sql(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

fn has_bit(masks: &ArrayRef, bit: u8) -> ArrayRef {
    // Eight rows at once: the product lines up the lowest bits of all bytes in the highest.
    let gather = |masks: [u8; 8]| {
        ((u64::from_le_bytes(masks) >> bit & 0x0101_0101_0101_0101)
            .wrapping_mul(0x0102_0408_1020_4080)
            >> 56) as u8
    };
    let (words, rest) = masks.as_primitive::<UInt8Type>().values().as_chunks();
    let last = std::array::from_fn(|row| rest.get(row).copied().unwrap_or_default());
    let bits: Vec<_> = words.iter().copied().chain([last]).map(gather).collect();
    Arc::new(BooleanArray::new(
        BooleanBuffer::new(bits.into(), 0, masks.len()),
        masks.nulls().cloned(),
    ))
}

/// Bit `i` says whether `text` meets condition `i`.
#[derive(Debug, Eq)]
pub struct Mask {
    pub text: PhysicalExprRef,
    /// The only column that the conditions see.
    pub field: Field,
    pub conditions: Vec<PhysicalExprRef>,
}

impl PartialEq for Mask {
    fn eq(&self, other: &Self) -> bool {
        (&self.text, &self.conditions) == (&other.text, &other.conditions)
    }
}

impl std::hash::Hash for Mask {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.text, &self.conditions).hash(state);
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let conditions: Vec<_> = self.conditions.iter().map(PhysicalExprRef::to_string).collect();
        write!(formatter, "mask({})", conditions.join(", "))
    }
}

impl Mask {
    fn of(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        let schema = Arc::new(Schema::new(vec![self.field.clone()]));
        let batch = RecordBatch::try_new(schema, vec![cast(texts, self.field.data_type())?])?;
        let met = self
            .conditions
            .iter()
            .map(|condition| condition.evaluate(&batch)?.into_array(texts.len()));
        let met = met.collect::<Result<Vec<_>>>()?;
        let masks = pack_narrow(&Vec::from_iter(met.iter().map(|met| met.as_boolean())));
        Ok(Arc::new(UInt8Array::new(masks.into(), batch.column(0).nulls().cloned())))
    }
}

impl PhysicalExpr for Mask {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::UInt8)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        // Where a file gives a dictionary, the scan has put a cast to the table's type around it.
        let is_dictionary = |expr: &&PhysicalExprRef| {
            matches!(expr.data_type(batch.schema_ref()), Ok(DataType::Dictionary(..)))
        };
        let uncast = self.text.downcast_ref::<CastExpr>().map(CastExpr::expr).filter(is_dictionary);
        let texts = uncast.unwrap_or(&self.text).evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(ColumnarValue::Array(match texts.as_dictionary_opt::<Int32Type>() {
            Some(dictionary) if dictionary.values().is_empty() => {
                new_null_array(&DataType::UInt8, texts.len())
            }
            Some(dictionary) if dictionary.values().len() < texts.len() => {
                take(&self.of(dictionary.values())?, dictionary.keys(), None)?
            }
            _ => self.of(&texts)?,
        }))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.text]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self {
            text: children[0].clone(),
            field: self.field.clone(),
            conditions: self.conditions.clone(),
        }))
    }

    fn fmt_sql(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
