//! The operator's own filter, which copies only the columns that are read after it.

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;

use super::conditions::{ConditionId, Conditions};
use super::selection::Selection;
use super::steps::Steps;

pub struct InputFilter {
    conditions: Conditions,
    condition: ConditionId,
    /// For each column, whether one of the readers needs it.
    is_read: Vec<bool>,
}

impl InputFilter {
    pub fn new(
        filter: &PhysicalExprRef,
        readers: &[PhysicalExprRef],
        input: SchemaRef,
    ) -> Result<Self> {
        let mut is_read = vec![false; input.fields().len()];
        readers.iter().flat_map(collect_columns).for_each(|column| is_read[column.index()] = true);
        let mut conditions = Conditions::new(Steps::new(input));
        Ok(Self { condition: conditions.add(filter)?, conditions, is_read })
    }

    /// The rows that pass. A column that is not read keeps its place, with the values of other rows.
    pub fn apply(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.conditions.forget();
        let all = BooleanBuffer::new_set(batch.num_rows());
        let rows = Selection::new(self.conditions.met(self.condition, batch, &all)?);
        let kept = |(column, &is_read): (&ArrayRef, &bool)| match is_read {
            true => rows.of(column),
            false => Ok(column.slice(0, rows.count)),
        };
        let columns = batch.columns().iter().zip(&self.is_read).map(kept).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.count));
        Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
    }
}
