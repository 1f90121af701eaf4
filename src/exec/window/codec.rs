//! The operator as Protocol Buffers.

use std::sync::Arc;

use datafusion::common::{Result, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalPlanNode;
use prost::Message;

use super::collect;
use super::operator::BucketedWindowExec;
use super::steps::WindowSteps;
use crate::exec::util::PlanRef;

#[derive(Message)]
struct WindowMessage {
    /// DataFusion's plan over an empty input. The aggregate's message does not have this tag.
    #[prost(message, optional, tag = "100")]
    steps: Option<PhysicalPlanNode>,
}

pub fn encode(
    operator: &BucketedWindowExec,
    codec: &dyn PhysicalExtensionCodec,
    converter: &dyn PhysicalProtoConverterExtension,
) -> Result<Vec<u8>> {
    let plan =
        operator.steps.over(Arc::new(EmptyExec::new(operator.steps.window.input.clone())))?;
    let steps = Some(converter.execution_plan_to_proto(&plan, codec)?);
    Ok(WindowMessage { steps }.encode_to_vec())
}

/// `None` if the bytes are not this operator's.
pub fn decode(
    bytes: &[u8],
    inputs: &[PlanRef],
    task: &TaskContext,
    codec: &dyn PhysicalExtensionCodec,
    converter: &dyn PhysicalProtoConverterExtension,
) -> Result<Option<PlanRef>> {
    let (Ok(WindowMessage { steps: Some(plan) }), [input]) = (WindowMessage::decode(bytes), inputs)
    else {
        return Ok(None);
    };
    let context = PhysicalPlanDecodeContext::new(task, codec);
    let steps = WindowSteps::new(&converter.proto_to_execution_plan(&plan, &context)?)?;
    Ok(steps.map(|steps| Arc::new(BucketedWindowExec::new(input.clone(), Arc::new(steps))) as _))
}

/// The aggregate below the operator, which no session has registered.
pub fn decode_udaf(name: &str) -> Result<Arc<AggregateUDF>> {
    match name {
        collect::NAME => Ok(collect::udaf()),
        _ => not_impl_err!("the decoding session has no aggregate function {name}"),
    }
}
