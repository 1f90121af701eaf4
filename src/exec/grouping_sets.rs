//! Grouping sets as a plain GROUP BY: each row counts once for each set, with NULL for the keys
//! that the set leaves out, and the set's id as one more key.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_plan::aggregates::{AggregateExec, PhysicalGroupBy, evaluate_group_by};

#[derive(Debug)]
pub struct KeySubset {
    /// For each key, whether it is left out.
    omits: Vec<bool>,
    id: ScalarValue,
}

impl KeySubset {
    /// None for a plain GROUP BY.
    pub fn all(keys: &PhysicalGroupBy) -> Result<Vec<Self>> {
        if !keys.has_grouping_set() {
            return Ok(Vec::new());
        }
        // DataFusion shows how it numbers the sets only by evaluating them.
        let nulls = keys.null_expr().to_vec();
        let constant = PhysicalGroupBy::new(nulls.clone(), nulls, keys.groups().to_vec(), true);
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &one_row)?;
        let set = |(omits, values): (&Vec<bool>, Vec<ArrayRef>)| {
            let id = ScalarValue::try_from_array(&values[omits.len()], 0)?;
            Ok(Self { omits: omits.clone(), id })
        };
        keys.groups().iter().zip(evaluate_group_by(&constant, &row)?).map(set).collect()
    }

    pub fn id_type(&self) -> DataType {
        self.id.data_type()
    }

    /// This set's copy of some `columns`, which start with the keys and lack the id.
    pub fn columns(&self, mut columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let rows = columns[0].len();
        for (key, _) in columns.iter_mut().zip(&self.omits).filter(|&(_, &omitted)| omitted) {
            *key = new_null_array(key.data_type(), rows);
        }
        columns.insert(self.omits.len(), self.id.to_array_of_size(rows)?);
        Ok(columns)
    }
}

/// A set without keys has a result even if there is no row, and so has a query without GROUP BY.
pub fn results_without_rows(
    sets: &[KeySubset],
    aggregation: &AggregateExec,
    results: &SchemaRef,
) -> Result<Option<RecordBatch>> {
    let keys = &results.fields()[..aggregation.group_expr().expr().len()];
    let total = || {
        let mut columns = Vec::from_iter(keys.iter().map(|key| new_null_array(key.data_type(), 1)));
        for call in aggregation.aggr_expr() {
            columns.push(call.create_accumulator()?.evaluate()?.to_array()?);
        }
        Result::<_>::Ok(columns)
    };
    if sets.is_empty() && keys.is_empty() {
        return Ok(Some(RecordBatch::try_new(results.clone(), total()?)?));
    }
    let mut totals = Vec::new();
    for set in sets.iter().filter(|set| !set.omits.contains(&false)) {
        totals.push(RecordBatch::try_new(results.clone(), set.columns(total()?)?)?);
    }
    Ok((!totals.is_empty()).then(|| concat_batches(results, &totals)).transpose()?)
}
