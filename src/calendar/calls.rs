//! Before type coercion: rewrites the calls and casts that make or read an instant.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::datetime::date_bin;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Cast, Expr, WindowFunctionDefinition, cast, lit};

use super::convert::convert_time;
use super::walk::type_of;
use super::{is_utc, series};
use crate::functions::aggregate::AggregateSpec;
use crate::kernel::calendar::has_offset;

pub fn rewrite_call(
    expr: Expr,
    schema: &DFSchema,
    zone: Option<&str>,
) -> Result<Transformed<Expr>> {
    let replacement = match (&expr, zone) {
        (Expr::ScalarFunction(call), _) => in_any_session(call, schema, zone)
            .or_else(|| zone.and_then(|zone| in_zoned_session(call, schema, zone))),
        (Expr::Cast(to), _) => cast_to_timestamp(to, schema, zone),
        (Expr::AggregateFunction(_) | Expr::WindowFunction(_), Some(zone)) => {
            return Ok(zone_text_time(expr, schema, zone));
        }
        _ => None,
    };
    Ok(replacement.map_or_else(|| Transformed::no(expr), Transformed::yes))
}

fn cast_to_timestamp(to: &Cast, schema: &DFSchema, zone: Option<&str>) -> Option<Expr> {
    let wanted = to.field.data_type();
    let DataType::Timestamp(TimeUnit::Nanosecond, wanted_zone) = wanted else { return None };
    let given = type_of(&to.expr, schema);
    let in_zone = |time: &Expr, zone: &str| {
        cast(time.clone(), DataType::Timestamp(TimeUnit::Nanosecond, Some(zone.into())))
    };
    let text = to.expr.as_literal().and_then(ScalarValue::try_as_str).flatten();
    match (zone, wanted_zone) {
        // DataFusion takes a BIGINT for seconds, but other numbers for nanoseconds.
        _ if given.is_numeric() && !matches!(given, DataType::Int64 | DataType::UInt64) => {
            Some(cast(from_seconds(&to.expr, &given, zone.unwrap_or("UTC")), wanted.clone()))
        }
        // TIMESTAMP '2024-05-01 10:00:00Z' names an instant.
        (Some(zone), None) if text.is_some_and(has_offset) => Some(in_zone(&to.expr, zone)),
        // AT TIME ZONE must not take an instant that has no zone for a wall clock.
        (None, Some(_))
            if matches!(given, DataType::Timestamp(_, None))
                && is_bare_instant(&to.expr, schema) =>
        {
            Some(cast(in_zone(&to.expr, "UTC"), wanted.clone()))
        }
        _ => None,
    }
}

/// Whether `time` is an epoch number or the present, in a session without a zone.
fn is_bare_instant(time: &Expr, schema: &DFSchema) -> bool {
    match time {
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("now", []) => true,
            (name, [number]) if name == "from_unixtime" || name.starts_with("to_timestamp") => {
                type_of(number, schema).is_numeric()
            }
            _ => false,
        },
        Expr::Cast(inner) if matches!(inner.field.data_type(), DataType::Timestamp(..)) => {
            type_of(&inner.expr, schema).is_numeric() || is_bare_instant(&inner.expr, schema)
        }
        Expr::BinaryExpr(sum) => is_bare_instant(&sum.left, schema),
        _ => false,
    }
}

fn from_seconds(number: &Expr, given: &DataType, zone: &str) -> Expr {
    // A decimal keeps the digits that a product of doubles would lose.
    let seconds =
        cast(number.clone(), DataType::Decimal128(28, if given.is_floating() { 6 } else { 9 }));
    let nanos = match given.is_integer() {
        true => cast(number.clone(), DataType::Timestamp(TimeUnit::Second, Some(zone.into()))),
        false => cast(seconds * lit(1_000_000_000_i32), DataType::Int64),
    };
    cast(nanos, DataType::Timestamp(TimeUnit::Nanosecond, Some(zone.into())))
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
        ("generate_series" | "range", _) => series::by_wall_clock(call, schema),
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
        ("from_unixtime", []) => return Some(with(vec![first.clone(), lit(zone)])),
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
        [] if call.name() == "to_timestamp" && given.is_numeric() => {
            Some(from_seconds(first, &given, zone))
        }
        [] if given.is_numeric() => Some(cast(cast(first.clone(), DataType::Int64), zoned(unit))),
        [] if matches!(given, Timestamp(..)) => Some(cast(first.clone(), zoned(unit))),
        _ => None,
    }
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
    let Some(aggregate) = AggregateSpec::of(function) else { return Transformed::no(expr) };
    let types: Vec<_> = args.iter().map(|arg| type_of(arg, schema)).collect();
    let Ok((parameters, _)) = aggregate.syntax.resolve(&types) else {
        return Transformed::no(expr);
    };
    let position = |name| parameters.iter().position(|parameter| parameter.name == name);
    let Some(time) = position("time").filter(|&time| types[time].is_string()) else {
        return Transformed::no(expr);
    };
    // A `zone` argument takes a wall clock for UTC.
    let has_zone_option =
        |options: usize| crate::call::option_type(&types[options], "zone").is_some();
    let names_zone = position("zone").is_some() || position("options").is_some_and(has_zone_option);
    let zone = if names_zone { "UTC" } else { zone };
    let instants = DataType::Timestamp(TimeUnit::Nanosecond, Some(zone.into()));
    args[time] = cast(std::mem::take(&mut args[time]), instants);
    Transformed::yes(expr)
}
