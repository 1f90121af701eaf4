//! Parquet's bounds ignore NaN, which SQL sorts beyond every number. So those of floats prove nothing:
//! DataFusion would skip the rows with NaN, and even read 1 and NaN as the constant 1.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::ColumnStatistics;
use datafusion::common::stats::Precision;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, lit};
use datafusion::physical_expr::utils::collect_columns;

use crate::calendar::value_type;

pub fn forget_float_bounds(column: &mut ColumnStatistics) {
    for bound in [&mut column.min_value, &mut column.max_value] {
        if bound.get_value().is_some_and(|value| value.data_type().is_floating()) {
            *bound = Precision::Absent;
        }
    }
}

pub fn skip_nothing_by_floats(scan: &mut FileScanConfig) {
    let source = scan.file_source.downcast_ref::<ParquetSource>();
    let Some((source, predicate)) = source.zip(scan.file_source.filter()) else { return };
    let weaker = without_floats(&predicate, scan.file_source.table_schema().file_schema());
    if Arc::ptr_eq(&weaker, &predicate) {
        return;
    }
    let mut options = source.table_parquet_options().clone();
    // Otherwise the predicate serves only to test statistics, and the plan above filters the rows.
    scan.file_source = Arc::new(if options.global.pushdown_filters {
        (options.global.pruning, options.global.enable_page_index) = (false, false);
        source.clone().with_table_parquet_options(options)
    } else {
        source.with_predicate(weaker)
    });
}

fn without_floats(predicate: &PhysicalExprRef, file: &Schema) -> PhysicalExprRef {
    let is_float = |column: &Column| {
        let field = file.field_with_name(column.name());
        field.is_ok_and(|field| value_type(field.data_type().clone()).is_floating())
    };
    match predicate.downcast_ref::<BinaryExpr>() {
        _ if !collect_columns(predicate).iter().any(is_float) => predicate.clone(),
        Some(both) if matches!(both.op(), Operator::And | Operator::Or) => {
            let [left, right] = [both.left(), both.right()].map(|side| without_floats(side, file));
            Arc::new(BinaryExpr::new(left, *both.op(), right))
        }
        _ => lit(true),
    }
}
