//! Checks constants during analysis, and fills in the session's time zone.
//!
//! A `FunctionRewrite` is the one hook that sees the session's configuration, window calls, and
//! aggregates that the optimizer will later remove.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFunctionDefinition, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::aggregate::Aggregate;
use crate::state::{Arguments, Kind, Parameter, constant_value};
use datafusion::execution::context::ExecutionProps;
use datafusion::physical_expr::create_physical_expr;

#[derive(Debug)]
pub struct BindConstants;

impl FunctionRewrite for BindConstants {
    fn name(&self) -> &str {
        "behavior_bind_constants"
    }

    fn rewrite(
        &self,
        mut expr: Expr,
        schema: &DFSchema,
        config: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let (function, args, distinct) = match &mut expr {
            Expr::AggregateFunction(call) => {
                (&call.func, &mut call.params.args, call.params.distinct)
            }
            Expr::WindowFunction(call) => match &call.fun {
                WindowFunctionDefinition::AggregateUDF(function) => {
                    (function, &mut call.params.args, call.params.distinct)
                }
                WindowFunctionDefinition::WindowUDF(_) => return Ok(Transformed::no(expr)),
            },
            _ => return Ok(Transformed::no(expr)),
        };
        let Some(aggregate) = Aggregate::of(function) else { return Ok(Transformed::no(expr)) };
        aggregate.refuse_distinct(distinct)?;
        let types = args.iter().map(|arg| arg.get_type(schema)).collect::<Result<Vec<_>>>()?;
        let (parameters, _) = aggregate.signature.resolve(&types)?;
        // A prepared statement is analysed again once its parameters are bound.
        let awaits_value = |(parameter, arg): (&Parameter, &Expr)| {
            parameter.kind != Kind::Condition && has_placeholder(arg)
        };
        if parameters.iter().zip(args.iter()).any(awaits_value) {
            return Ok(Transformed::no(expr));
        }
        let arguments = Arguments::new(&aggregate.signature, &types, |i| fold(&args[i], config))?;
        (aggregate.bind)(&arguments)?;

        let has_own_zone =
            matches!(arguments.data_type(Parameter::TIME.name), DataType::Timestamp(_, Some(_)));
        let zone = config.execution.time_zone.as_ref().filter(|_| !has_own_zone);
        match zone.zip(aggregate.signature.omitted("zone", args.len())) {
            Some((zone, position)) => {
                args.insert(position, lit(zone));
                Ok(Transformed::yes(expr))
            }
            None => Ok(Transformed::no(expr)),
        }
    }
}

fn has_placeholder(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(matches!(expr, Expr::Placeholder(_)))).unwrap_or(false)
}

/// The value of `expr`, if it is constant.
fn fold(expr: &Expr, config: &ConfigOptions) -> Result<Option<ScalarValue>> {
    if let Expr::Literal(value, _) = expr {
        return Ok(Some(value.clone()));
    }
    if expr.any_column_refs() {
        return Ok(None);
    }
    let context = SimplifyContext::builder().with_config_options(Arc::new(config.clone()));
    let simplifier = ExprSimplifier::new(context.with_current_time().build());
    let coerced = simplifier.coerce(expr.clone().unalias(), &DFSchema::empty())?;
    // The simplifier leaves `1 / 0` alone; evaluating it tells why. A subquery cannot be planned here.
    let simplified = simplifier.simplify(coerced)?;
    create_physical_expr(
        &simplified,
        &DFSchema::empty(),
        &ExecutionProps::new(),
        &Default::default(),
    )
    .map_or(Ok(None), |expr| constant_value(&expr))
}
