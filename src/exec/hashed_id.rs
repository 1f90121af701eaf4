//! The id that `bitmap_hash64` puts into a bitmap, for an aggregate that would only take it out again.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef, ScalarFunctionExpr};

use super::util::conform;
use crate::functions::scalar::Udf;
use crate::kernel::bitmap::{hash32, hash64};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IdHash {
    Bits32,
    Bits64,
}

/// The text that `expr` makes a bitmap of, and how.
pub fn hashed_text(expr: &PhysicalExprRef) -> Option<(&PhysicalExprRef, IdHash)> {
    let call =
        expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| Udf::of(call.fun()).is_some())?;
    match (call.fun().name(), call.args()) {
        ("bitmap_hash", [text]) => Some((text, IdHash::Bits32)),
        ("bitmap_hash64", [text]) => Some((text, IdHash::Bits64)),
        _ => None,
    }
}

/// NULL for NULL. It is made while a plan runs, and so is never serialized.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct HashedId {
    text: [PhysicalExprRef; 1],
    hash: IdHash,
}

impl HashedId {
    pub fn of(text: PhysicalExprRef, hash: IdHash) -> PhysicalExprRef {
        Arc::new(Self { text: [text], hash })
    }
}

impl fmt::Display for HashedId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "hashed_id({})", self.text[0])
    }
}

impl PhysicalExpr for HashedId {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::new(Field::new("hashed_id", DataType::UInt64, true)))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let texts = self.text[0].evaluate(batch)?.into_array(batch.num_rows())?;
        let texts = conform(&texts, &DataType::Utf8View)?;
        let hash = if self.hash == IdHash::Bits32 { hash32 } else { hash64 };
        let ids = UInt64Array::from_unary(texts.as_string_view(), |text| hash(text.as_bytes()));
        Ok(ColumnarValue::Array(Arc::new(ids)))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.text.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(Self::of(children[0].clone(), self.hash))
    }

    fn fmt_sql(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
