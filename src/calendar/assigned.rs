//! Text or a wall clock that is written to a zoned column is read in the session's zone. DataFusion
//! would read it in the column's, which in a stored table is UTC.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, Limit, LogicalPlan, Sort, Values, cast};

use super::walk::type_of;

/// Takes any `plan` before its analysis, and changes only an INSERT or an UPDATE.
pub fn assign_in_zone(mut plan: LogicalPlan, zone: Option<&str>) -> LogicalPlan {
    if let (LogicalPlan::Dml(change), Some(zone)) = (&mut plan, zone)
        && let LogicalPlan::Projection(columns) = Arc::make_mut(&mut change.input)
    {
        for (value, field) in columns.expr.iter_mut().zip(columns.schema.fields()) {
            read_in_zone(zone, value, field.data_type(), columns.input.schema());
        }
        if let Some(rows) = written_rows(&mut columns.input) {
            let fields = rows.schema.fields();
            for (value, field) in rows.values.iter_mut().flat_map(|row| row.iter_mut().zip(fields))
            {
                read_in_zone(zone, value, field.data_type(), &DFSchema::empty());
            }
        }
    }
    plan
}

/// The VALUES that `plan` gives, perhaps sorted or limited.
pub fn written_rows(plan: &mut Arc<LogicalPlan>) -> Option<&mut Values> {
    match Arc::make_mut(plan) {
        LogicalPlan::Values(rows) => Some(rows),
        LogicalPlan::Limit(Limit { input, .. }) | LogicalPlan::Sort(Sort { input, .. }) => {
            written_rows(input)
        }
        _ => None,
    }
}

/// Does the same for one `value` of a `column`.
pub fn read_in_zone(zone: &str, value: &mut Expr, column: &DataType, input: &DFSchema) {
    use DataType::{Date32, Date64, Null, Timestamp};
    // A cast to nanoseconds may be the statement's own AT TIME ZONE.
    let Timestamp(unit @ (TimeUnit::Millisecond | TimeUnit::Microsecond), Some(_)) = column else {
        return;
    };
    match value {
        Expr::Alias(named) => read_in_zone(zone, &mut named.expr, column, input),
        Expr::Cast(planned) if planned.field.data_type() == column => {
            read_in_zone(zone, &mut planned.expr, column, input)
        }
        _ => {
            // A union of parameters has no type until the analysis.
            let given = type_of(value, input);
            if given.is_string() || matches!(given, Timestamp(_, None) | Date32 | Date64 | Null) {
                let instant = cast(std::mem::take(value), Timestamp(*unit, Some(zone.into())));
                *value = cast(instant, column.clone());
            }
        }
    }
}
