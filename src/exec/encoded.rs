//! A text column as a dictionary, which costs nothing where a Parquet file has it as one.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, Int32Array, RecordBatch, UInt32Array,
};
use datafusion::arrow::datatypes::{DataType, Schema, UInt32Type};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};

use super::shape::decoded_from;
use super::util::{conform, is_same};

/// A scan's output has one type for all files. So plain text becomes a dictionary too, with an entry
/// for each row.
#[derive(Debug)]
pub struct Encoded {
    pub text: PhysicalExprRef,
    /// The file's latest entries, and the same in the table's type. Each file gets its own expression.
    entries: Mutex<Option<[ArrayRef; 2]>>,
}

impl Encoded {
    pub fn of(text: PhysicalExprRef) -> PhysicalExprRef {
        Arc::new(Self { text, entries: Mutex::default() })
    }

    fn convert(&self, entries: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
        let mut latest = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(match &*latest {
            Some([known, converted]) if is_same(known, entries) => converted.clone(),
            _ => latest.insert([entries.clone(), conform(entries, data_type)?])[1].clone(),
        })
    }
}

impl PartialEq for Encoded {
    fn eq(&self, other: &Self) -> bool {
        self.text.eq(&other.text)
    }
}

impl Eq for Encoded {}

impl Hash for Encoded {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Display for Encoded {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "dictionary({})", self.text)
    }
}

impl PhysicalExpr for Encoded {
    fn data_type(&self, input: &Schema) -> Result<DataType> {
        Ok(DataType::Dictionary(DataType::Int32.into(), self.text.data_type(input)?.into()))
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let (input, rows) = (batch.schema_ref(), batch.num_rows());
        // Where a file gives a dictionary, the scan has put a cast to the table's type around it.
        let (codes, entries) = match decoded_from(&self.text, input, &DataType::UInt32) {
            Some(column) => {
                let column = column.evaluate(batch)?.into_array(rows)?;
                let (codes, entries) = column.as_dictionary::<UInt32Type>().clone().into_parts();
                (codes, self.convert(&entries, &self.text.data_type(input)?)?)
            }
            None => {
                let texts = self.text.evaluate(batch)?.into_array(rows)?;
                (UInt32Array::new((0..texts.len() as u32).collect(), texts.nulls().cloned()), texts)
            }
        };
        if i32::try_from(entries.len()).is_err() {
            return exec_err!("a dictionary has more than 2^31 entries");
        }
        let codes = Int32Array::new(codes.values().inner().clone().into(), codes.nulls().cloned());
        // SAFETY: the codes count the entries, or `convert` has kept their number, which fits an i32.
        // So every code that is not NULL is in range.
        // To check them again would undo the gain of reading them without a sign.
        #[expect(unsafe_code)]
        Ok(ColumnarValue::Array(Arc::new(unsafe {
            DictionaryArray::new_unchecked(codes, entries)
        })))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.text]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(Self::of(children[0].clone()))
    }

    fn fmt_sql(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
