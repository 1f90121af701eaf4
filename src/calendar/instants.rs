//! Before type coercion: gives every instant the session's zone, and makes the sides of a
//! comparison agree on what kind of time they are.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, IntervalUnit, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::datetime::date_bin;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    BinaryExpr, DmlStatement, Expr, ExprSchemable, LogicalPlan, Operator, Projection,
    WindowFunctionDefinition, WriteOp, cast,
};

use super::convert::convert_time;
use super::is_utc;
use super::walk::{Rewrite, type_of};
use crate::functions::aggregate::Aggregate;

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
        LogicalPlan::Values(mut values) => {
            let mut changed = false;
            for row in &mut values.values {
                for (value, field) in row.iter_mut().zip(values.schema.fields()) {
                    let given = type_of(value, &DFSchema::empty());
                    if !given.is_null() && given != *field.data_type() {
                        *value = cast(std::mem::take(value), field.data_type().clone());
                        changed = true;
                    }
                }
            }
            Ok(Transformed::new_transformed(LogicalPlan::Values(values), changed))
        }
        plan => Ok(Transformed::no(plan)),
    }
}

fn rewrite_call(expr: Expr, schema: &DFSchema, zone: Option<&str>) -> Result<Transformed<Expr>> {
    let replacement = match (&expr, zone) {
        (Expr::ScalarFunction(call), _) => in_any_session(call, schema, zone)
            .or_else(|| zone.and_then(|zone| in_zoned_session(call, schema, zone))),
        // DataFusion takes a BIGINT for seconds, but an INT for nanoseconds.
        (Expr::Cast(to), _)
            if matches!(to.field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _))
                && matches!(type_of(&to.expr, schema), DataType::Int32 | DataType::UInt32) =>
        {
            let seconds = DataType::Timestamp(TimeUnit::Second, Some(zone.unwrap_or("UTC").into()));
            Some(cast(cast(*to.expr.clone(), seconds), to.field.data_type().clone()))
        }
        (Expr::AggregateFunction(_) | Expr::WindowFunction(_), Some(zone)) => {
            return Ok(zone_text_time(expr, schema, zone));
        }
        _ => None,
    };
    Ok(replacement.map_or_else(|| Transformed::no(expr), Transformed::yes))
}

fn in_any_session(call: &ScalarFunction, schema: &DFSchema, zone: Option<&str>) -> Option<Expr> {
    match (call.name(), &call.args[..]) {
        // In nanoseconds it could not be compared with a time after the year 2262.
        // By way of UTC, since a view may have been planned under another zone.
        ("now", []) => {
            let micros = |zone: Option<&str>| {
                DataType::Timestamp(TimeUnit::Microsecond, zone.map(Arc::from))
            };
            Some(cast(cast(Expr::ScalarFunction(call.clone()), micros(Some("UTC"))), micros(zone)))
        }
        ("date_bin", [stride, time, origin @ ..]) => bin_wall_clock(stride, time, origin, schema),
        _ => None,
    }
}

fn in_zoned_session(call: &ScalarFunction, schema: &DFSchema, zone: &str) -> Option<Expr> {
    use DataType::{Date32, Date64, Timestamp};
    use TimeUnit::*;
    let zoned = |unit| Timestamp(unit, Some(zone.into()));
    let (first, rest) = call.args.split_first()?;
    let given = type_of(first, schema);
    let is_wall_clock = |time: &DataType| matches!(time, Timestamp(_, None) | Date32 | Date64);
    let with = |args| Expr::ScalarFunction(ScalarFunction::new_udf(call.func.clone(), args));
    let as_instant = |time: &Expr| {
        let unit = if let Timestamp(unit, _) = type_of(time, schema) { unit } else { Second };
        cast(time.clone(), zoned(unit))
    };
    let unit = match (call.name(), rest) {
        ("from_unixtime", []) => return Some(with(vec![first.clone(), zone_literal(zone)])),
        ("to_date", _) if given.is_string() => {
            return Some(convert_time(first.clone(), &Date32, zone, false, rest));
        }
        ("to_unixtime", _) if given.is_string() => {
            return Some(with(vec![convert_time(
                first.clone(),
                &zoned(Second),
                zone,
                false,
                rest,
            )]));
        }
        ("to_unixtime", []) if is_wall_clock(&given) => return Some(with(vec![as_instant(first)])),
        ("date_part", [time]) if is_epoch(first) && is_wall_clock(&type_of(time, schema)) => {
            return Some(with(vec![first.clone(), as_instant(time)]));
        }
        ("to_timestamp" | "to_timestamp_nanos", _) => Nanosecond,
        ("to_timestamp_micros", _) => Microsecond,
        ("to_timestamp_millis", _) => Millisecond,
        ("to_timestamp_seconds", _) => Second,
        _ => return None,
    };
    match rest {
        _ if given.is_string() => {
            Some(convert_time(first.clone(), &zoned(unit), zone, false, rest))
        }
        [] if call.name() == "to_timestamp" && given.is_integer() => {
            Some(cast(cast(first.clone(), zoned(Second)), zoned(unit)))
        }
        [] if call.name() == "to_timestamp" && given.is_numeric() => {
            // A decimal keeps the digits that a product of doubles would lose.
            let seconds = match given.is_decimal() {
                true => cast(first.clone(), DataType::Decimal128(28, 9)),
                false => cast(first.clone(), DataType::Float64),
            };
            let nanos =
                cast(seconds * Expr::Literal(1_000_000_000_i32.into(), None), DataType::Int64);
            Some(cast(nanos, zoned(unit)))
        }
        [] if given.is_numeric() => Some(cast(cast(first.clone(), DataType::Int64), zoned(unit))),
        [] if matches!(given, Timestamp(..)) => Some(cast(first.clone(), zoned(unit))),
        _ => None,
    }
}

fn zone_literal(zone: &str) -> Expr {
    Expr::Literal(zone.into(), None)
}

fn is_epoch(part: &Expr) -> bool {
    let name = part.as_literal().and_then(ScalarValue::try_as_str).flatten();
    name.is_some_and(|name| name.trim_matches(['\'', '"']).eq_ignore_ascii_case("epoch"))
}

/// DataFusion counts bins from midnight in UTC, whatever the zone.
fn bin_wall_clock(stride: &Expr, time: &Expr, origin: &[Expr], schema: &DFSchema) -> Option<Expr> {
    const NANOS_PER_HOUR: i64 = 3_600_000_000_000;
    let DataType::Timestamp(unit, Some(zone)) = type_of(time, schema) else { return None };
    if is_utc(&zone) {
        return None;
    }
    let zoned = |unit| DataType::Timestamp(unit, Some(zone.clone()));
    let wall =
        |time: &Expr, unit| cast(cast(time.clone(), zoned(unit)), DataType::Timestamp(unit, None));
    let origin = origin.iter().map(|origin| wall(origin, TimeUnit::Nanosecond));
    let bin =
        date_bin().call([stride.clone(), wall(time, unit)].into_iter().chain(origin).collect());
    let month_day_nano = DataType::Interval(IntervalUnit::MonthDayNano);
    let is_short = matches!(
        stride.as_literal().and_then(|stride| stride.cast_to(&month_day_nano).ok()),
        Some(ScalarValue::IntervalMonthDayNano(Some(stride)))
            if (stride.months, stride.days) == (0, 0) && stride.nanoseconds <= NANOS_PER_HOUR
    );
    // Short bins keep each time's own offset, so that the hour which DST repeats stays two hours.
    Some(if is_short { time.clone() - (wall(time, unit) - bin) } else { cast(bin, zoned(unit)) })
}

/// Text as the `time` of one of our aggregates becomes instants, so that durations are true.
fn zone_text_time(mut expr: Expr, schema: &DFSchema, zone: &str) -> Transformed<Expr> {
    let (function, args) = match &mut expr {
        Expr::AggregateFunction(call) => (&call.func, &mut call.params.args),
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &mut call.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return Transformed::no(expr),
        },
        _ => return Transformed::no(expr),
    };
    let Some(aggregate) = Aggregate::of(function) else { return Transformed::no(expr) };
    let types: Vec<_> = args.iter().map(|arg| type_of(arg, schema)).collect();
    let Ok((parameters, _)) = aggregate.signature.resolve(&types) else {
        return Transformed::no(expr);
    };
    let position = |name| parameters.iter().position(|parameter| parameter.name == name);
    let Some(time) = position("time").filter(|&time| types[time].is_string()) else {
        return Transformed::no(expr);
    };
    // A `zone` argument takes a wall clock for UTC.
    let has_zone_option =
        |options: usize| crate::state::option_type(&types[options], "zone").is_some();
    let names_zone = position("zone").is_some() || position("options").is_some_and(has_zone_option);
    let zone = if names_zone { "UTC" } else { zone };
    let instants = DataType::Timestamp(TimeUnit::Nanosecond, Some(zone.into()));
    args[time] = cast(std::mem::take(&mut args[time]), instants);
    Transformed::yes(expr)
}

/// Casts dates, text and wall clocks to the type of the timestamp that they meet.
///
/// DataFusion would cast the timestamp instead: to nanoseconds, which end in 2262, and beside a
/// date to a wall clock, after which no file's statistics can be used.
fn align_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (operands, subtracts): (Vec<&mut Expr>, _) = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if *op == Operator::Minus || super::intervals::compares(*op) =>
        {
            (vec![left, right], *op == Operator::Minus)
        }
        Expr::Between(between) => {
            (vec![&mut between.expr, &mut between.low, &mut between.high], false)
        }
        Expr::InList(list) => {
            ([list.expr.as_mut()].into_iter().chain(&mut list.list).collect(), false)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    // Asking for the type of a long sum at each of its terms would take quadratic time.
    let is_number = |operand: &&mut Expr| {
        matches!(operand, Expr::Column(_) | Expr::Literal(..))
            && type_of(operand, schema).is_numeric()
    };
    if operands.iter().any(is_number) {
        return Ok(Transformed::no(expr));
    }
    let types: Vec<_> = operands.iter().map(|operand| type_of(operand, schema)).collect();
    let timestamps = types.iter().filter_map(|data_type| match data_type {
        DataType::Timestamp(unit, zone) => Some((*unit, zone.clone())),
        _ => None,
    });
    let Some((unit, zone)) = timestamps.max_by_key(|(_, zone)| zone.is_some()) else {
        return Ok(Transformed::no(expr));
    };
    let mut changed = false;
    for (operand, given) in operands.into_iter().zip(&types) {
        let unit = match given {
            DataType::Timestamp(own, None) if zone.is_some() => *own,
            DataType::Date32 if !subtracts => unit,
            _ if !subtracts && fits_microseconds(operand) => unit.max(TimeUnit::Microsecond),
            _ => continue,
        };
        *operand = cast(std::mem::take(operand), DataType::Timestamp(unit, zone.clone()));
        changed = true;
    }
    Ok(Transformed::new_transformed(expr, changed))
}

/// Whether this is text, written out, with at most six digits after a decimal point.
fn fits_microseconds(operand: &Expr) -> bool {
    let text = operand.as_literal().and_then(ScalarValue::try_as_str).flatten();
    text.is_some_and(|text| {
        let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
        fraction.bytes().take_while(u8::is_ascii_digit).count() <= 6
    })
}
