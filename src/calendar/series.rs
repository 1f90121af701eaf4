//! Series of days in a zone with daylight saving. DataFusion's end without a word at a local time
//! that is skipped or repeated, so these are made on the wall clock and then placed in the zone.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::catalog::{TableFunction, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::functions::datetime::expr_fn::to_local_time;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::convert::convert_time;
use super::walk::zone_with_dst;

/// The arguments on the wall clock, and their zone; `None` if the series needs no help.
fn on_wall_clock(arguments: &[Expr], schema: &DFSchema) -> Option<(Vec<Expr>, Arc<str>)> {
    let [start, stop, step @ Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(length)), _)] =
        arguments
    else {
        return None;
    };
    let (_, zone) =
        zone_with_dst(start, schema).filter(|_| (length.months, length.days) != (0, 0))?;
    let wall = |time: &Expr| to_local_time(vec![cast(time.clone(), instants(&zone))]);
    Some((vec![wall(start), wall(stop), step.clone()], zone))
}

fn instants(zone: &Arc<str>) -> DataType {
    DataType::Timestamp(TimeUnit::Nanosecond, Some(zone.clone()))
}

/// For the functions that give a list.
pub fn by_wall_clock(call: &ScalarFunction, schema: &DFSchema) -> Option<Expr> {
    let (arguments, zone) = on_wall_clock(&call.args, schema)?;
    Some(convert_time(
        call.func.call(arguments),
        &DataType::new_list(instants(&zone), true),
        &zone,
        false,
        &[],
    ))
}

/// For those that give a table.
pub fn table_by_wall_clock(stock: &TableFunction) -> TableFunction {
    TableFunction::new(stock.name().into(), Arc::new(WallClockSeries(stock.function().clone())))
}

#[derive(Debug)]
struct WallClockSeries(Arc<dyn TableFunctionImpl>);

impl TableFunctionImpl for WallClockSeries {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let Some((arguments, zone)) = on_wall_clock(call.exprs(), &DFSchema::empty()) else {
            return self.0.call_with_args(call);
        };
        let simplifier = ExprSimplifier::new(SimplifyContext::builder().build());
        let arguments = arguments.into_iter().map(|argument| simplifier.simplify(argument));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let series = self.0.call_with_args(TableFunctionArgs::new(&arguments, call.session()))?;
        let series = LogicalPlanBuilder::scan("series", provider_as_source(series), None)?;
        let columns = series.schema().columns().into_iter();
        let columns = Vec::from_iter(
            columns.map(|column| cast(column.clone().into(), instants(&zone)).alias(column.name)),
        );
        Ok(Arc::new(ViewTable::new(series.project(columns)?.build()?, None)))
    }
}
