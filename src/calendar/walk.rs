//! A pass over a plan that may change the types of expressions.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ExprSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Union};

pub struct Rewrite<'a> {
    /// Sees each expression after its parts, with the columns that it may use.
    pub expr: &'a dyn Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
    /// Sees each node after its inputs and its expressions.
    pub node: &'a dyn Fn(LogicalPlan) -> Result<Transformed<LogicalPlan>>,
}

impl Rewrite<'_> {
    pub fn apply(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(self.within(plan, &DFSchema::empty())?.data)
    }

    /// `outer` has the columns of the queries around this one.
    fn within(&self, plan: LogicalPlan, outer: &DFSchema) -> Result<Transformed<LogicalPlan>> {
        // A new type in an input can change the type of anything above it.
        let mut types_may_differ = false;
        plan.transform_up(|plan| {
            // A scan's filters stand above it too, and are rewritten there.
            if matches!(plan, LogicalPlan::TableScan(_)) {
                let scan = (self.node)(plan)?;
                types_may_differ |= scan.transformed;
                return Ok(scan);
            }
            let mut schema = merge_schema(&plan.inputs());
            schema.merge(outer);
            let names = NamePreserver::new(&plan);
            let mut plan = plan
                .map_subqueries(|subquery| self.within(subquery, &schema))?
                .transform_data(|plan| {
                    plan.map_expressions(|expr| {
                        let name = names.save(&expr);
                        let expr = expr.transform_up(|expr| {
                            refresh_outer_column(expr, outer)
                                .transform_data(|expr| (self.expr)(expr, &schema))
                        })?;
                        Ok(expr.update_data(|expr| name.restore(expr)))
                    })
                })?;
            if types_may_differ || plan.transformed {
                plan = plan.map_data(with_fresh_schema)?;
            }
            let plan = plan.transform_data(self.node)?;
            types_may_differ |= plan.transformed;
            Ok(plan)
        })
    }
}

/// A correlated column remembers its type.
fn refresh_outer_column(expr: Expr, outer: &DFSchema) -> Transformed<Expr> {
    if let Expr::OuterReferenceColumn(known, column) = &expr
        && let Ok(field) = outer.field_from_column(column)
        && field.data_type() != known.data_type()
    {
        return Transformed::yes(Expr::OuterReferenceColumn(field.clone(), column.clone()));
    }
    Transformed::no(expr)
}

fn with_fresh_schema(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_stale = |union: &Union| {
        let first = union.inputs[0].schema().fields().iter();
        first.zip(union.schema.fields()).any(|(a, b)| a.data_type() != b.data_type())
    };
    match plan {
        // `recompute_schema` leaves a union's types as they were.
        LogicalPlan::Union(union) if is_stale(&union) => {
            Union::try_new_with_loose_types(union.inputs).map(LogicalPlan::Union)
        }
        plan => plan.recompute_schema(),
    }
}

/// The type of the values of `expr`. Where there is none, DataFusion's own checks will say why.
pub fn type_of(expr: &Expr, schema: &DFSchema) -> DataType {
    expr.get_type(schema).map_or(DataType::Null, super::value_type)
}

/// The unit and the zone of a timestamp whose clock may be set forward or back.
pub fn zone_with_dst(time: &Expr, schema: &DFSchema) -> Option<(TimeUnit, Arc<str>)> {
    match type_of(time, schema) {
        DataType::Timestamp(unit, Some(zone))
            if !super::is_utc(&zone) && !zone.starts_with(['+', '-']) =>
        {
            Some((unit, zone))
        }
        _ => None,
    }
}
