//! Skips files by what the log says about them.

use std::collections::HashSet;

use datafusion::arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::{Column, ColumnStatistics, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;

use super::{DataFile, ListedTable};
use crate::lake::partition;

impl ListedTable {
    /// The files that may hold rows which pass all `filters`.
    pub fn matching(&self, session: &dyn Session, filters: &[Expr]) -> Result<Vec<DataFile>> {
        if self.files.is_empty() {
            return Ok(Vec::new());
        }
        let (on_partitions, others): (Vec<_>, Vec<_>) = filters
            .iter()
            .cloned()
            .partition(|filter| partition::decide(&self.partition_fields(), filter));
        let values = (0..self.partition_columns.len()).map(|column| {
            ScalarValue::iter_to_array(self.files.iter().map(|file| file.partition[column].clone()))
        });
        let (fields, values) = (self.partition_fields(), values.collect::<Result<_>>()?);
        let mut may_match =
            partition::passes(fields, values, on_partitions, self.files.len(), session)?;

        let schema = DFSchema::try_from(self.schema.clone())?;
        let bounds = Bounds { schema: &self.schema, files: &self.files };
        // A filter that bounds cannot judge skips nothing.
        let judge = |filter: Expr| {
            let filter = session.create_physical_expr(unnormalize_col(filter), &schema).ok()?;
            let builder = PruningPredicateBuilder::new().with_file_schema(self.schema.clone());
            builder.build(filter)?.prune(&bounds).ok()
        };
        for verdicts in others.into_iter().filter_map(judge) {
            may_match.iter_mut().zip(verdicts).for_each(|(all, this)| *all &= this);
        }
        let kept = self.files.iter().zip(may_match).filter(|(_, may_match)| *may_match);
        Ok(kept.map(|(file, _)| file.clone()).collect())
    }
}

struct Bounds<'a> {
    schema: &'a Schema,
    files: &'a [DataFile],
}

impl Bounds<'_> {
    fn of(&self, column: &Column) -> Option<impl Iterator<Item = Option<&ColumnStatistics>>> {
        let index = self.schema.index_of(column.name()).ok()?;
        Some(
            self.files
                .iter()
                .map(move |file| file.statistics.as_ref()?.column_statistics.get(index)),
        )
    }

    fn values(
        &self,
        column: &Column,
        bound: impl Fn(&ColumnStatistics) -> &Precision<ScalarValue>,
    ) -> Option<ArrayRef> {
        let data_type = self.schema.field_with_name(column.name()).ok()?.data_type();
        let unknown = ScalarValue::try_new_null(data_type).ok()?;
        let value = |known: Option<&ColumnStatistics>| {
            known.and_then(|known| bound(known).get_value()).unwrap_or(&unknown).clone()
        };
        ScalarValue::iter_to_array(self.of(column)?.map(value)).ok()
    }
}

fn counts(counts: impl Iterator<Item = Option<usize>>) -> Option<ArrayRef> {
    Some(std::sync::Arc::new(UInt64Array::from_iter(counts.map(|count| Some(count? as u64)))))
}

impl PruningStatistics for Bounds<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.values(column, |known| &known.min_value)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.values(column, |known| &known.max_value)
    }

    fn num_containers(&self) -> usize {
        self.files.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        counts(self.of(column)?.map(|known| known?.null_count.get_value().copied()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        counts(self.files.iter().map(DataFile::stored_rows))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
