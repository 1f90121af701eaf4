//! Moves the conditions on a text column into the scan, where the column may still be a dictionary.
//!
//! The scan then gives one byte for up to eight conditions instead of the text, and each condition
//! becomes a test of one bit.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, InListExpr, LambdaExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;

use super::dictionary;
use super::mask::{self, Mask};
use super::util::{PlanRef, intern, is_volatile};

/// Another plan with the same rows, and what `exprs` are over it. `None` if nothing is gained.
pub fn push_down(
    plan: &PlanRef,
    exprs: &[PhysicalExprRef],
) -> Result<Option<(PlanRef, Vec<PhysicalExprRef>)>> {
    // A lambda finds its variables by their position after the input's columns, which would change.
    let has_lambda =
        |expr: &PhysicalExprRef| expr.exists(|expr| Ok(expr.is::<LambdaExpr>())).unwrap_or(true);
    if is_volatile(plan.as_ref()) || exprs.iter().any(has_lambda) {
        return Ok(None);
    }
    let (schema, mut atoms) = (plan.schema(), Vec::new());
    for expr in exprs {
        replace_atoms(expr, &schema, |atom| {
            intern(&mut atoms, atom.clone());
            atom
        })?;
    }
    let pushed = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        through_filter(filter, &atoms)?
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        through_projection(projection, &atoms)?
    } else {
        into_scan(plan, &atoms)?
    };
    let Some((plan, replacements)) = pushed else { return Ok(None) };
    let rewrite =
        |expr| replace_atoms(expr, &schema, |atom| replacements[intern(&mut atoms, atom)].clone());
    Ok(Some((plan, exprs.iter().map(rewrite).collect::<Result<_>>()?)))
}

/// An *atom* is a condition on one text column, or a column outside any such condition.
fn replace_atoms(
    expr: &PhysicalExprRef,
    schema: &Schema,
    mut replace: impl FnMut(PhysicalExprRef) -> PhysicalExprRef,
) -> Result<PhysicalExprRef> {
    let visit = |expr: PhysicalExprRef| match expr.is::<Column>()
        || tested_column(&expr, schema).is_some()
    {
        true => Ok(Transformed::new(replace(expr), true, TreeNodeRecursion::Jump)),
        false => Ok(Transformed::no(expr)),
    };
    expr.clone().transform_down(visit).data()
}

fn replace_columns(
    expr: &PhysicalExprRef,
    mut replace: impl FnMut(&Column) -> PhysicalExprRef,
) -> Result<PhysicalExprRef> {
    let visit = |expr: PhysicalExprRef| {
        Ok(expr
            .downcast_ref::<Column>()
            .map(&mut replace)
            .map_or(Transformed::no(expr), Transformed::yes))
    };
    expr.clone().transform_up(visit).data()
}

fn column(schema: &Schema, index: usize) -> PhysicalExprRef {
    Arc::new(Column::new(schema.field(index).name(), index))
}

/// The text column that `expr` compares with constants. Such a condition never fails, so it may be
/// evaluated for rows that a filter drops; and it is NULL exactly where the column is.
fn tested_column(expr: &PhysicalExprRef, schema: &Schema) -> Option<Column> {
    fn is_test(expr: &PhysicalExprRef) -> bool {
        use Operator::*;
        let is_value = |expr: &PhysicalExprRef| {
            expr.downcast_ref::<Literal>().is_some_and(|literal| !literal.value().is_null())
        };
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            return match binary.op() {
                And | Or => is_test(binary.left()) && is_test(binary.right()),
                Eq | NotEq | Lt | LtEq | Gt | GtEq | RegexMatch | RegexIMatch | RegexNotMatch
                | RegexNotIMatch => binary.left().is::<Column>() && is_value(binary.right()),
                _ => false,
            };
        }
        match &expr.children()[..] {
            [inner] if expr.is::<NotExpr>() => is_test(inner),
            [tested, values @ ..] if expr.is::<InListExpr>() || expr.is::<LikeExpr>() => {
                tested.is::<Column>() && !values.is_empty() && values.iter().copied().all(is_value)
            }
            _ => false,
        }
    }
    let mut columns = is_test(expr).then(|| collect_columns(expr))?.into_iter();
    let is_text = |column: &Column| {
        schema.fields().get(column.index()).is_some_and(|field| field.data_type().is_string())
    };
    columns.next().filter(|column| columns.next().is_none() && is_text(column))
}

fn through_filter(
    filter: &FilterExec,
    atoms: &[PhysicalExprRef],
) -> Result<Option<(PlanRef, Vec<PhysicalExprRef>)>> {
    let input = filter.input().schema();
    let source = |output: &Column| {
        column(
            &input,
            filter.projection().as_ref().map_or(output.index(), |kept| kept[output.index()]),
        )
    };
    let mut exprs =
        atoms.iter().map(|atom| replace_columns(atom, source)).collect::<Result<Vec<_>>>()?;
    exprs.push(filter.predicate().clone());
    let Some((input, exprs)) =
        push_down(filter.input(), &exprs)?.filter(|_| filter.fetch().is_none())
    else {
        return Ok(None);
    };

    let mut kept = Vec::new();
    let mut keep = |column: &Column| {
        Arc::new(Column::new(column.name(), intern(&mut kept, column.index()))) as PhysicalExprRef
    };
    let atoms = exprs[..atoms.len()]
        .iter()
        .map(|atom| replace_columns(atom, &mut keep))
        .collect::<Result<Vec<_>>>()?;
    // A filter copies its rows again to fill batches of this size, and ours fills its own.
    let builder = FilterExecBuilder::new(exprs[atoms.len()].clone(), input)
        .with_batch_size(filter.batch_size().div_ceil(8));
    Ok(Some((Arc::new(builder.apply_projection(Some(kept))?.build()?), atoms)))
}

/// What the projection computed, it still computes. The rest passes through.
fn through_projection(
    projection: &ProjectionExec,
    atoms: &[PhysicalExprRef],
) -> Result<Option<(PlanRef, Vec<PhysicalExprRef>)>> {
    let source = |output: &Column| projection.expr()[output.index()].expr.clone();
    let exprs =
        atoms.iter().map(|atom| replace_columns(atom, source)).collect::<Result<Vec<_>>>()?;
    let Some((input, mut exprs)) = push_down(projection.input(), &exprs)? else { return Ok(None) };

    let schema = input.schema();
    let mut outputs: Vec<_> = (0..schema.fields().len())
        .map(|index| (column(&schema, index), schema.field(index).name().clone()))
        .collect();
    for (atom, expr) in atoms.iter().zip(&mut exprs) {
        if collect_columns(atom).iter().any(|output| !source(output).is::<Column>()) {
            let name = format!("__computed_{}", outputs.len());
            let computed = std::mem::replace(expr, Arc::new(Column::new(&name, outputs.len())));
            outputs.push((computed, name));
        }
    }
    Ok(Some((Arc::new(ProjectionExec::try_new(outputs, input)?), exprs)))
}

fn into_scan(
    scan: &PlanRef,
    atoms: &[PhysicalExprRef],
) -> Result<Option<(PlanRef, Vec<PhysicalExprRef>)>> {
    let schema = scan.schema();
    let mut outputs = Vec::new();
    let mut replacements = Vec::new();
    let mut masks = Vec::<(usize, Column, Vec<PhysicalExprRef>)>::new();
    for atom in atoms {
        let Some(tested) = tested_column(atom, &schema) else {
            let name = atom.downcast_ref::<Column>().map_or("", Column::name);
            replacements.push(Arc::new(Column::new(name, outputs.len())) as PhysicalExprRef);
            outputs.push(ProjectionExpr::new(atom.clone(), name));
            continue;
        };
        let open = masks
            .iter()
            .position(|(_, column, conditions)| *column == tested && conditions.len() < 8);
        let open = open.unwrap_or_else(|| {
            masks.push((outputs.len(), tested.clone(), Vec::new()));
            outputs.push(ProjectionExpr::new(atom.clone(), format!("__mask_{}", outputs.len())));
            masks.len() - 1
        });
        let (output, _, conditions) = &mut masks[open];
        let mask = Arc::new(Column::new(&outputs[*output].alias, *output));
        replacements.push(mask::condition(mask, conditions.len() as u8));
        conditions.push(replace_columns(atom, |column| Arc::new(Column::new(column.name(), 0)))?);
    }
    let tested: Vec<_> = masks.iter().map(|(_, column, _)| column.name().to_owned()).collect();
    for (output, column, conditions) in masks {
        let field = schema.field(column.index()).clone().with_nullable(true);
        outputs[output].expr = Arc::new(Mask { text: Arc::new(column), field, conditions });
    }
    Ok(dictionary::scan(scan, outputs, tested)?.map(|scan| (scan, replacements)))
}
