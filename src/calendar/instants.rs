//! Before type coercion: gives every instant the session's zone.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    DmlStatement, Expr, ExprSchemable, LogicalPlan, Projection, Values, WriteOp, cast,
};

use super::calls::rewrite_call;
use super::operands::align_operands;
use super::walk::{Rewrite, type_of};

pub fn zone(plan: LogicalPlan, zone: Option<&str>) -> Result<LogicalPlan> {
    // DELETE and UPDATE hand their expressions to the table, so no projection may stand between.
    let changes_rows = matches!(
        plan,
        LogicalPlan::Dml(DmlStatement { op: WriteOp::Delete | WriteOp::Update, .. })
    );
    let plan = match zone {
        Some(zone) if changes_rows => zone_columns_in_place(plan, zone)?,
        _ => plan,
    };
    let rewrite = Rewrite {
        expr: &|expr, schema| {
            rewrite_call(expr, schema, zone)?.transform_data(|expr| align_operands(expr, schema))
        },
        node: &|plan| {
            keep_declared_types(plan)?.transform_data(|plan| match (&plan, zone) {
                (LogicalPlan::TableScan(_) | LogicalPlan::RecursiveQuery(_), Some(zone))
                    if !changes_rows =>
                {
                    let fields = plan.schema().fields().iter();
                    let types: Vec<_> = fields.map(|f| in_zone(f.data_type(), zone)).collect();
                    cast_columns(plan, &types)
                }
                _ => Ok(Transformed::no(plan)),
            })
        },
    };
    rewrite.apply(plan)
}

/// The type with `zone` in place of any other, also inside lists, structs and maps.
fn in_zone(data_type: &DataType, zone: &str) -> DataType {
    use DataType::*;
    let field = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(in_zone(field.data_type(), zone)))
    };
    match data_type {
        Timestamp(unit, Some(_)) => Timestamp(*unit, Some(zone.into())),
        Dictionary(keys, values) => Dictionary(keys.clone(), Box::new(in_zone(values, zone))),
        List(element) => List(field(element)),
        LargeList(element) => LargeList(field(element)),
        FixedSizeList(element, length) => FixedSizeList(field(element), *length),
        Map(entries, sorted) => Map(field(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(field).collect()),
        other => other.clone(),
    }
}

/// `plan` with columns of these `types`, under their own names.
fn cast_columns(plan: LogicalPlan, types: &[DataType]) -> Result<Transformed<LogicalPlan>> {
    let schema = plan.schema().clone();
    if schema.fields().iter().map(|field| field.data_type()).eq(types) {
        return Ok(Transformed::no(plan));
    }
    // UPDATE takes its assignments from the topmost projection, so none is put above another.
    let (mut columns, input) = match plan {
        LogicalPlan::Projection(projection) => (projection.expr, projection.input),
        plan => (schema.iter().map(Expr::from).collect(), Arc::new(plan)),
    };
    for ((column, (table, field)), wanted) in columns.iter_mut().zip(schema.iter()).zip(types) {
        if field.data_type() != wanted {
            let value = cast(std::mem::take(column).unalias(), wanted.clone());
            *column = value.alias_qualified(table.cloned(), field.name());
        }
    }
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, input)?)))
}

fn zone_columns_in_place(plan: LogicalPlan, zone: &str) -> Result<LogicalPlan> {
    let rewrite = |plan: LogicalPlan| {
        let Some(schema) = plan.inputs().first().map(|input| input.schema().clone()) else {
            return Ok(Transformed::no(plan));
        };
        plan.map_expressions(|expr| {
            // UPDATE lists every column, and leaves alone those that stand bare.
            if matches!(expr.clone().unalias(), Expr::Column(_)) {
                return Ok(Transformed::no(expr));
            }
            expr.transform_up(|expr| {
                let Expr::Column(_) = expr else { return Ok(Transformed::no(expr)) };
                let zoned = in_zone(&expr.get_type(&schema)?, zone);
                Ok(Transformed::yes(expr.cast_to(&zoned, &schema)?))
            })
        })?
        .map_data(LogicalPlan::recompute_schema)
    };
    Ok(plan.transform_up(rewrite)?.data)
}

/// Some nodes were planned for the types that their inputs had before they got the session's zone.
fn keep_declared_types(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let restore = |input: LogicalPlan, declared: &[FieldRef]| {
        let types: Vec<_> = declared.iter().map(|field| field.data_type().clone()).collect();
        match types.len() == input.schema().fields().len() {
            true => cast_columns(input, &types),
            false => Ok(Transformed::no(input)),
        }
    };
    match plan {
        LogicalPlan::Dml(DmlStatement {
            op: WriteOp::Insert(_) | WriteOp::Update,
            ref target,
            ..
        }) => {
            let declared = target.schema();
            plan.map_children(|input| restore(input, declared.fields()))
        }
        LogicalPlan::RecursiveQuery(ref query) => {
            let mut declared = query.schema.inner().clone();
            query.recursive_term.apply(|plan| {
                if let LogicalPlan::TableScan(scan) = plan
                    && scan.table_name.table() == query.name
                {
                    declared = scan.source.schema();
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
            plan.map_children(|term| restore(term, declared.fields()))?
                .map_data(LogicalPlan::recompute_schema)
        }
        LogicalPlan::Values(values) => retype_values(values),
        plan => Ok(Transformed::no(plan)),
    }
}

/// A column takes the type that all its values have now. Where they differ, it keeps its own.
fn retype_values(Values { schema, mut values }: Values) -> Result<Transformed<LogicalPlan>> {
    let (mut fields, mut changed) = (Vec::new(), false);
    for (column, (table, field)) in schema.iter().enumerate() {
        let types: Vec<_> =
            values.iter().map(|row| type_of(&row[column], &DFSchema::empty())).collect();
        let is_new = |given: &DataType| given.is_temporal() && given != field.data_type();
        let common = match types.first() {
            Some(first) if is_new(first) && types.iter().all(|other| other == first) => first,
            _ => field.data_type(),
        };
        for (row, given) in values.iter_mut().zip(&types).filter(|(_, given)| is_new(given)) {
            changed = true;
            if given != common {
                row[column] = cast(std::mem::take(&mut row[column]), common.clone());
            }
        }
        let own = field.as_ref().clone().with_data_type(common.clone());
        fields.push((table.cloned(), Arc::new(own.with_nullable(field.is_nullable() || changed))));
    }
    let schema = if changed {
        Arc::new(DFSchema::new_with_metadata(fields, schema.metadata().clone())?)
    } else {
        schema
    };
    Ok(Transformed::new_transformed(LogicalPlan::Values(Values { schema, values }), changed))
}
