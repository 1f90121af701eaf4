//! Up to eight conditions on a text column as one byte, evaluated once for each value of a dictionary.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt8Array, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Int32Type, Schema, UInt8Type};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{CastExpr, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use super::recipe::Expr;
use crate::functions::scalar::{Call, Scalar};
use crate::state::{Kind, Parameter, Signature, pack_narrow};

/// Gives one condition of a [`Mask`] back.
pub fn condition(mask: Expr, bit: usize) -> Expr {
    let (name, arguments) = (HAS_BIT.signature.name, vec![mask, lit(bit as i64)]);
    let returns = Arc::new(Field::new(name, DataType::Boolean, true));
    Arc::new(ScalarFunctionExpr::new(name, HAS_BIT.udf(), arguments, returns, Arc::default()))
}

static HAS_BIT: Scalar = Scalar {
    signature: Signature {
        name: "has_bit",
        forms: &[&[Parameter::new("mask", Kind::Key), Parameter::constant("bit")]],
    },
    returns: |_| DataType::Boolean,
    invoke: has_bit,
};

fn has_bit(call: &Call) -> Result<ArrayRef> {
    let &ColumnarValue::Scalar(ScalarValue::Int64(Some(bit))) = call.argument(1) else {
        return internal_err!("has_bit takes a constant");
    };
    let masks = call.column(0)?;
    // Eight rows at once: the product lines up the lowest bits of all bytes in the highest.
    let gather = |masks: [u8; 8]| {
        ((u64::from_le_bytes(masks) >> bit & 0x0101_0101_0101_0101)
            .wrapping_mul(0x0102_0408_1020_4080)
            >> 56) as u8
    };
    let (words, rest) = masks.as_primitive::<UInt8Type>().values().as_chunks();
    let last = std::array::from_fn(|row| rest.get(row).copied().unwrap_or_default());
    let bits: Vec<_> = words.iter().copied().chain([last]).map(gather).collect();
    Ok(Arc::new(BooleanArray::new(
        BooleanBuffer::new(bits.into(), 0, masks.len()),
        masks.nulls().cloned(),
    )))
}

/// Bit `i` says whether `text` meets condition `i`.
#[derive(Debug, Eq)]
pub struct Mask {
    pub text: Expr,
    /// The only column that the conditions see.
    pub field: Field,
    pub conditions: Vec<Expr>,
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
        let conditions: Vec<_> = self.conditions.iter().map(Expr::to_string).collect();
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
        let is_dictionary = |expr: &&Expr| {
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

    fn children(&self) -> Vec<&Expr> {
        vec![&self.text]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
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
