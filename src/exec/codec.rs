//! The operator and its expressions as Protocol Buffers.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err, not_impl_err};
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr_common::physical_expr::proto_decode::PhysicalExprDecodeCtx;
use datafusion::physical_expr_common::physical_expr::proto_encode::PhysicalExprEncodeCtx;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion_proto::physical_plan::{
    DefaultPhysicalProtoConverter, PhysicalExtensionCodec, PhysicalPlanDecodeContext,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::{self, PhysicalExprNode, PhysicalPlanNode};
use prost::Message;

use super::day::UtcDay;
use super::dictionary::with_dictionaries;
use super::mask::{self, HasBit, Mask};
use super::operator::BucketedAggregateExec;
use super::prepared::PreparedAggregation;
use super::util::{PlanRef, with_child};
use super::window;

/// Lets `datafusion-proto` serialize the plans that [`BehaviorAggregates`](super::BehaviorAggregates)
/// makes. Pass it to `physical_plan_to_bytes_with_extension_codec` and its inverse.
///
/// Functions travel by name, so the decoding session must have them registered. Both sides must run
/// the same version of this crate. A scalar subquery among the operator's own keys and arguments
/// cannot be decoded, because DataFusion does not show a codec the subqueries' results.
#[derive(Clone, Copy, Debug, Default)]
pub struct BehaviorCodec;

#[derive(Message)]
struct OperatorMessage {
    /// The stock aggregation over an empty input, from which the operator is prepared again.
    #[prost(message, required, tag = "1")]
    aggregation: PhysicalPlanNode,
    #[prost(message, repeated, tag = "2")]
    exprs: Vec<PhysicalExprNode>,
    #[prost(message, required, tag = "3")]
    results: protobuf::Schema,
    #[prost(uint64, tag = "4")]
    partitions: u64,
}

/// One of a [`UtcDay`], a [`HasBit`] and a [`Mask`]. DataFusion encodes the expression's child.
#[derive(Message)]
struct ExprMessage {
    #[prost(message, optional, tag = "1")]
    day_cast: Option<PhysicalExprNode>,
    #[prost(uint32, optional, tag = "2")]
    bit: Option<u32>,
    #[prost(message, optional, tag = "3")]
    mask_field: Option<protobuf::Field>,
    #[prost(message, repeated, tag = "4")]
    mask_conditions: Vec<PhysicalExprNode>,
}

fn damaged() -> DataFusionError {
    internal_datafusion_err!(
        "the plan is damaged, or another version of datafusion-behavior encoded it"
    )
}

impl PhysicalExtensionCodec for BehaviorCodec {
    fn try_encode(
        &self,
        node: PlanRef,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(operator) = node.downcast_ref::<window::BucketedWindowExec>() {
            bytes.extend(window::codec::encode(operator, self, converter)?);
            return Ok(());
        }
        let Some(operator) = node.downcast_ref::<BucketedAggregateExec>() else {
            return not_impl_err!("BehaviorCodec cannot encode {}", node.name());
        };
        let source = &operator.prepared.source;
        let aggregation = with_child(
            Arc::new(source.clone()),
            Arc::new(EmptyExec::new(source.input().schema())),
        )?;
        let exprs = operator.exprs.iter().map(|expr| converter.physical_expr_to_proto(expr, self));
        let message = OperatorMessage {
            aggregation: converter.execution_plan_to_proto(&aggregation, self)?,
            exprs: exprs.collect::<Result<_>>()?,
            results: operator.schema().as_ref().try_into()?,
            partitions: operator.partitions() as u64,
        };
        bytes.extend(message.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[PlanRef],
        task: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<PlanRef> {
        if let Some(operator) = window::codec::decode(bytes, inputs, task, self, converter)? {
            return Ok(operator);
        }
        let (Ok(message), [input]) = (OperatorMessage::decode(bytes), inputs) else {
            return Err(damaged());
        };
        let (context, schema) = (PhysicalPlanDecodeContext::new(task, self), input.schema());
        let aggregation = converter.proto_to_execution_plan(&message.aggregation, &context)?;
        let aggregation = aggregation.downcast_ref::<AggregateExec>().ok_or_else(damaged)?;
        let (prepared, original) =
            PreparedAggregation::new(aggregation, Arc::new(Schema::try_from(&message.results)?))?;
        if original.len() != message.exprs.len() || message.partitions == 0 {
            return Err(damaged());
        }
        let exprs = message
            .exprs
            .iter()
            .map(|expr| converter.proto_to_physical_expr(expr, &schema, &context));
        Ok(Arc::new(BucketedAggregateExec::new(
            input.clone().transform_up(restore_dictionaries).data()?,
            exprs.collect::<Result<_>>()?,
            Arc::new(prepared),
            message.partitions as usize,
        )))
    }

    fn try_decode_udaf(&self, name: &str, _bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        window::codec::decode_udaf(name)
    }

    fn try_encode_expr(
        &self,
        expr: &PhysicalExprRef,
        bytes: &mut Vec<u8>,
        context: &PhysicalExprEncodeCtx<'_>,
    ) -> Result<()> {
        let mut message = ExprMessage::default();
        if let Some(UtcDay(cast)) = expr.downcast_ref() {
            message.day_cast =
                Some(context.encode_child(&(Arc::new(cast.clone()) as PhysicalExprRef))?);
        } else if let Some(has_bit) = expr.downcast_ref::<HasBit>() {
            message.bit = Some(has_bit.bit.into());
        } else if let Some(mask) = expr.downcast_ref::<Mask>() {
            message.mask_field = Some((&mask.field).try_into()?);
            message.mask_conditions = mask
                .conditions
                .iter()
                .map(|test| context.encode_child(test))
                .collect::<Result<_>>()?;
        } else {
            return not_impl_err!("BehaviorCodec cannot encode {expr}");
        }
        bytes.extend(message.encode_to_vec());
        Ok(())
    }

    fn try_decode_expr(
        &self,
        bytes: &[u8],
        inputs: &[PhysicalExprRef],
        context: &PhysicalExprDecodeCtx<'_>,
    ) -> Result<PhysicalExprRef> {
        let (Ok(message), [input]) = (ExprMessage::decode(bytes), inputs) else {
            return Err(damaged());
        };
        match message {
            ExprMessage { day_cast: Some(cast), .. } => {
                let cast = context.decode(&cast)?;
                Ok(Arc::new(UtcDay(cast.downcast_ref::<CastExpr>().ok_or_else(damaged)?.clone())))
            }
            ExprMessage { bit: Some(bit @ 0..8), .. } => {
                Ok(mask::condition(input.clone(), bit as u8))
            }
            ExprMessage { mask_field: Some(field), mask_conditions, .. } => {
                // The conditions see only their own column, and call no function.
                let (field, task) = (Field::try_from(&field)?, TaskContext::default());
                let (schema, context) =
                    (Schema::new(vec![field.clone()]), PhysicalPlanDecodeContext::new(&task, self));
                let decode = |test| {
                    DefaultPhysicalProtoConverter {}.proto_to_physical_expr(test, &schema, &context)
                };
                let conditions = mask_conditions.iter().map(decode).collect::<Result<_>>()?;
                Ok(Arc::new(Mask { text: input.clone(), field, conditions }))
            }
            _ => Err(damaged()),
        }
    }
}

/// DataFusion does not serialize a scan's reader, so a decoded scan would give its masks plain text.
fn restore_dictionaries(plan: PlanRef) -> Result<Transformed<PlanRef>> {
    let scan = plan
        .downcast_ref::<DataSourceExec>()
        .and_then(DataSourceExec::downcast_to_file_source::<ParquetSource>);
    let outputs = scan
        .and_then(|(_, source)| source.projection())
        .into_iter()
        .flat_map(|outputs| outputs.iter());
    let masks = outputs.filter_map(|output| output.expr.downcast_ref::<Mask>());
    Ok(match with_dictionaries(&plan, masks.map(|mask| mask.field.name().clone()).collect()) {
        Some(scan) => Transformed::yes(DataSourceExec::from_data_source(scan) as PlanRef),
        None => Transformed::no(plan),
    })
}
