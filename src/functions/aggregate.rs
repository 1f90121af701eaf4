//! Turns the declaration of an aggregate into an `AggregateUDF`.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::LargeBinaryArray;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{
    AccumulatorArgs, AggregateFunctionSimplification, StateFieldsArgs,
};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    self, Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, Expr, GroupsAccumulator,
    Volatility,
};
use datafusion::physical_expr::PhysicalExpr;

use super::reference;
use crate::state::accumulator::{ManyGroups, OneGroup, SlidingFrame, Usage};
use crate::state::{Allowance, Arguments, GroupState, Layout, Signature};

pub type Bind = fn(&Arguments) -> Result<Box<dyn GroupState>>;

/// All that is particular to one aggregate function.
#[derive(Debug)]
pub struct Aggregate {
    pub signature: Signature,
    /// The result's type, given the coerced arguments' types.
    pub returns: fn(&[DataType]) -> DataType,
    /// The result for no rows, where DataFusion does not ask an accumulator.
    pub empty: fn(&DataType) -> Result<ScalarValue>,
    /// Checks the constants, and makes the state.
    pub bind: Bind,
    /// Puts a cheaper argument with the same meaning in place of the first.
    pub simplify_first: Option<fn(Expr, &logical_expr::simplify::SimplifyContext) -> Result<Expr>>,
}

impl Aggregate {
    /// An aggregate that gives NULL for no rows.
    pub const fn new(
        signature: Signature,
        returns: fn(&[DataType]) -> DataType,
        bind: Bind,
    ) -> Self {
        Self { signature, returns, empty: ScalarValue::try_new_null, bind, simplify_first: None }
    }

    /// An aggregate that gives a BIGINT, 0 for no rows.
    pub const fn counting(signature: Signature, bind: Bind) -> Self {
        Self { empty: ScalarValue::new_zero, ..Self::new(signature, |_| DataType::Int64, bind) }
    }

    pub fn udaf(&'static self) -> Arc<AggregateUDF> {
        let signature = logical_expr::Signature::user_defined(Volatility::Immutable);
        let (allowance, usage) = Default::default();
        Arc::new(Udaf { declared: self, signature, allowance, usage }.into())
    }

    /// The declaration behind `function`, if it is one of ours.
    pub fn of(function: &AggregateUDF) -> Option<&'static Self> {
        Udaf::of(function).map(|udaf| udaf.declared)
    }

    pub fn refuse_distinct(&self, distinct: bool) -> Result<()> {
        if distinct {
            let name = self.signature.name;
            return plan_err!("{name} does not take DISTINCT: remove duplicates in a subquery");
        }
        Ok(())
    }

    pub fn bind_physical(
        &self,
        exprs: &[Arc<dyn PhysicalExpr>],
        types: &[DataType],
        distinct: bool,
    ) -> Result<(Layout, Box<dyn GroupState>)> {
        self.refuse_distinct(distinct)?;
        let arguments = Arguments::from_physical(&self.signature, exprs, types)?;
        Ok((arguments.layout(), (self.bind)(&arguments)?))
    }
}

/// Holds nothing that changes a result, so that a plan can name it and another process look it up.
#[derive(Clone, Debug)]
pub struct Udaf {
    pub declared: &'static Aggregate,
    signature: logical_expr::Signature,
    pub allowance: Allowance,
    pub usage: Usage,
}

impl Udaf {
    pub fn of(function: &AggregateUDF) -> Option<&Self> {
        function.inner().downcast_ref()
    }

    fn groups(&self, args: &AccumulatorArgs) -> Result<ManyGroups> {
        let types: Vec<_> =
            args.expr_fields.iter().map(|field| field.data_type().clone()).collect();
        let (layout, state) = self.declared.bind_physical(args.exprs, &types, args.is_distinct)?;
        Ok(ManyGroups {
            layout,
            state,
            budget: self.allowance.budget(self.declared.signature.name),
        })
    }
}

impl PartialEq for Udaf {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Udaf {}

impl Hash for Udaf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl AggregateUDFImpl for Udaf {
    fn name(&self) -> &str {
        self.declared.signature.name
    }

    fn signature(&self) -> &logical_expr::Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.declared.signature.coerce_or_keep(types))
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let (_, types) = self.declared.signature.resolve(types)?;
        Ok((self.declared.returns)(&types))
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        (self.declared.empty)(data_type)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let name = format_state_name(args.name, "state");
        Ok(vec![Arc::new(Field::new(name, LargeBinaryArray::DATA_TYPE, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup::new(self.groups(&args)?, self.usage.clone())?))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(SlidingFrame::new(self.groups(&args)?, self.usage.clone())?))
    }

    fn groups_accumulator_supported(&self, _args: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.groups(&args)?))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn simplify(&self) -> Option<AggregateFunctionSimplification> {
        let simplify = self.declared.simplify_first?;
        Some(Box::new(move |mut call, context| {
            if let Some(first) = call.params.args.first_mut() {
                *first = simplify(std::mem::take(first), context)?;
            }
            Ok(Expr::AggregateFunction(call))
        }))
    }

    fn documentation(&self) -> Option<&Documentation> {
        reference::documentation(self.name())
    }
}
