//! The operator and its expressions as Protocol Buffers.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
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
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::{self, PhysicalExprNode, PhysicalPlanNode};
use prost::Message;

use super::day::Day;
use super::dictionary::{read_dictionaries, with_dictionaries};
use super::encoded::Encoded;
use super::narrow::InputExprs;
use super::operator::BucketedAggregateExec;
use super::prepared::PreparedAggregation;
use super::stand_ins::{stand_in, stock_plan};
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

impl BehaviorCodec {
    #[cfg(feature = "ballista")]
    pub(crate) fn encodes(node: &dyn ExecutionPlan) -> bool {
        node.is::<BucketedAggregateExec>() || node.is::<window::BucketedWindowExec>()
    }
}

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
    #[prost(message, optional, tag = "5")]
    filter: Option<PhysicalExprNode>,
    /// The key by which the input is sorted. Only the files of a cluster's scan keep their places.
    #[prost(uint64, optional, tag = "6")]
    sorted_key: Option<u64>,
}

#[derive(Message)]
struct StandInMessage {
    /// An [`OperatorMessage`] does not have this tag.
    #[prost(message, optional, tag = "100")]
    stock: Option<PhysicalPlanNode>,
}

/// A [`Day`] or, if it is empty, an [`Encoded`]. DataFusion encodes the expression's child.
#[derive(Message)]
struct ExprMessage {
    #[prost(message, optional, tag = "1")]
    day_cast: Option<PhysicalExprNode>,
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
        if let Some(plan) = stock_plan(&node)? {
            let stock = Some(converter.execution_plan_to_proto(&plan, self)?);
            bytes.extend(StandInMessage { stock }.encode_to_vec());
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
        let encode = |expr| converter.physical_expr_to_proto(expr, self);
        let message = OperatorMessage {
            aggregation: converter.execution_plan_to_proto(&aggregation, self)?,
            exprs: operator.exprs.exprs.iter().map(encode).collect::<Result<_>>()?,
            filter: operator.exprs.filter.as_ref().map(encode).transpose()?,
            results: operator.schema().as_ref().try_into()?,
            partitions: operator.partitions() as u64,
            sorted_key: operator.runs.as_ref().map(|runs| runs.key as u64),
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
        let [input] = inputs else { return Err(damaged()) };
        let (context, schema) = (PhysicalPlanDecodeContext::new(task, self), input.schema());
        if let Ok(StandInMessage { stock: Some(plan) }) = StandInMessage::decode(bytes) {
            let stock = converter.proto_to_execution_plan(&plan, &context)?;
            return stand_in(&stock, input.clone())?.ok_or_else(damaged);
        }
        let message = OperatorMessage::decode(bytes).map_err(|_| damaged())?;
        let aggregation = converter.proto_to_execution_plan(&message.aggregation, &context)?;
        let aggregation = aggregation.downcast_ref::<AggregateExec>().ok_or_else(damaged)?;
        let (prepared, original) =
            PreparedAggregation::new(aggregation, Arc::new(Schema::try_from(&message.results)?))?;
        if original.len() != message.exprs.len() {
            return Err(damaged());
        }
        let decode = |expr| converter.proto_to_physical_expr(expr, &schema, &context);
        let exprs = InputExprs {
            exprs: message.exprs.iter().map(decode).collect::<Result<_>>()?,
            filter: message.filter.as_ref().map(decode).transpose()?,
        };
        let (partitions, prepared) = (message.partitions as usize, Arc::new(prepared));
        let operator = match message.sorted_key.map(|key| key as usize) {
            Some(key) if key < prepared.keys => {
                let (input, exprs) = read_dictionaries(input.clone(), exprs)?;
                BucketedAggregateExec::streaming(&input, exprs, prepared, key, partitions)
            }
            None if partitions > 0 => {
                let input = input.clone().transform_up(restore_dictionaries).data()?;
                Some(BucketedAggregateExec::new(input, exprs, prepared, partitions))
            }
            _ => None,
        };
        Ok(Arc::new(operator.ok_or_else(damaged)?))
    }

    fn try_decode_udaf(&self, name: &str, _bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        match name {
            // The aggregate below a window, which no session has registered.
            window::collect::NAME => Ok(window::collect::udaf()),
            _ => not_impl_err!("the decoding session has no aggregate function {name}"),
        }
    }

    fn try_encode_expr(
        &self,
        expr: &PhysicalExprRef,
        bytes: &mut Vec<u8>,
        context: &PhysicalExprEncodeCtx<'_>,
    ) -> Result<()> {
        let mut message = ExprMessage::default();
        if let Some(Day(cast)) = expr.downcast_ref() {
            message.day_cast =
                Some(context.encode_child(&(Arc::new(cast.clone()) as PhysicalExprRef))?);
        } else if !expr.is::<Encoded>() {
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
        let Some(cast) = message.day_cast else { return Ok(Encoded::of(input.clone())) };
        let cast = context.decode(&cast)?;
        Ok(Arc::new(Day(cast.downcast_ref::<CastExpr>().ok_or_else(damaged)?.clone())))
    }
}

/// DataFusion does not serialize a scan's reader, so a decoded scan would read plain text.
fn restore_dictionaries(plan: PlanRef) -> Result<Transformed<PlanRef>> {
    let scan = plan
        .downcast_ref::<DataSourceExec>()
        .and_then(DataSourceExec::downcast_to_file_source::<ParquetSource>);
    let outputs = scan
        .and_then(|(_, source)| source.projection())
        .into_iter()
        .flat_map(|outputs| outputs.iter());
    let texts = outputs.filter(|output| output.expr.is::<Encoded>());
    Ok(match with_dictionaries(&plan, texts.map(|output| output.alias.clone()).collect()) {
        Some(scan) => Transformed::yes(DataSourceExec::from_data_source(scan) as PlanRef),
        None => Transformed::no(plan),
    })
}
