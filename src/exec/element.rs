//! `list[n]` on the results of our functions. DataFusion copies each row's element by itself.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, ListArray, UInt32Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::operator::BucketedAggregateExec;
use super::util::{PlanRef, is_builtin, source_of};

/// A faster `plan`, if it projects or aggregates elements of our operator's results.
pub fn speed_up_elements(plan: &PlanRef) -> Result<Option<PlanRef>> {
    if !matches!(plan.children()[..], [input] if source_of(input).is::<BucketedAggregateExec>()) {
        return Ok(None);
    }
    let mut is_changed = false;
    let mut tune = |expr: PhysicalExprRef| {
        let tuned = expr.transform_up(wrap);
        is_changed |= tuned.as_ref().is_ok_and(|tuned| tuned.transformed);
        tuned.data()
    };
    let tuned: PlanRef = if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let output =
            |output: &ProjectionExpr| Ok((tune(output.expr.clone())?, output.alias.clone()));
        let outputs = projection.expr().iter().map(output).collect::<Result<Vec<_>>>()?;
        Arc::new(ProjectionExec::try_new(outputs, projection.input().clone())?)
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let call = |call: &Arc<AggregateFunctionExpr>| {
            let exprs = call.expressions().into_iter().map(&mut tune).collect::<Result<_>>()?;
            Ok(call.with_new_expressions(exprs, Vec::new()).map_or(call.clone(), Arc::new))
        };
        let calls = aggregate.aggr_expr().iter().map(call).collect::<Result<Vec<_>>>()?;
        Arc::new(aggregate.with_new_aggr_exprs(calls))
    } else {
        return Ok(None);
    };
    Ok((is_changed && tuned.schema() == plan.schema()).then_some(tuned))
}

fn wrap(expr: PhysicalExprRef) -> Result<Transformed<PhysicalExprRef>> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>();
    let Some(call) = call.filter(|call| is_builtin(call, "ArrayElement")) else {
        return Ok(Transformed::no(expr));
    };
    Ok(Transformed::yes(Arc::new(ScalarFunctionExpr::new(
        call.name(),
        Arc::new(Element(call.fun().clone()).into()),
        call.args().to_vec(),
        expr.return_field(&Schema::empty())?,
        Arc::new(call.config_options().clone()),
    ))))
}

/// It has the name of DataFusion's function, which so takes its place in a serialized plan.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Element(ScalarUDF);

impl ScalarUDFImpl for Element {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let [ColumnarValue::Array(lists), ColumnarValue::Scalar(position)] = &args.args[..]
            && let (Some(lists), &ScalarValue::Int64(Some(position))) =
                (lists.as_list_opt(), position)
            && let Ok(position @ 1..) = i32::try_from(position)
        {
            return Ok(ColumnarValue::Array(take(lists.values(), &places(lists, position), None)?));
        }
        self.0.invoke_with_args(args)
    }
}

/// Where each list has its element of this `position`, counted from 1.
fn places(lists: &ListArray, position: i32) -> UInt32Array {
    let bounds = lists.value_offsets();
    let is_long = |row: usize| bounds[row + 1] - bounds[row] >= position;
    let long = NullBuffer::new(BooleanBuffer::collect_bool(lists.len(), is_long));
    let place = |row: usize| if is_long(row) { (bounds[row] + (position - 1)) as u32 } else { 0 };
    let known = NullBuffer::union(Some(&long), lists.nulls());
    UInt32Array::new((0..lists.len()).map(place).collect(), known)
}
