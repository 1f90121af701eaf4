//! Conditionals and arithmetic.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions::expr_fn::{coalesce, greatest, least, round};
use datafusion::logical_expr::{Expr, Operator, cast, lit, when};

use super::rows::DATETIME;
use super::typed::TypedCall;
use super::{ANY, Rewrite, alias, sql, typed};
use crate::functions::row_filter::join_all;

pub const REWRITES: &[Rewrite] = &[
    typed("_condition", 1, |mut call| match call.type_at(0) {
        number if number.is_numeric() => Ok(call.take(0).not_eq(lit(0))),
        _ => Ok(call.take(0)),
    }),
    typed("_number", 1, |mut call| match call.type_at(0) {
        DataType::Boolean | DataType::Null => Ok(cast(call.take(0), DataType::Int64)),
        text if text.is_string() => Ok(cast(call.take(0), DataType::Float64)),
        _ => Ok(call.take(0)),
    }),
    sql("if", 2, "CASE WHEN _condition($1) THEN $2 END"),
    sql("if", 3, "CASE WHEN _condition($1) THEN $2 ELSE $3 END"),
    typed("_coalesce", ANY, coalesce_with_text),
    sql("isnull", 1, "$1 IS NULL"),
    sql("null_or_empty", 1, "coalesce(_text($1), '') = ''"),
    sql("not_null_or_empty", 1, "coalesce(_text($1), '') <> ''"),
    typed("greatest", ANY, |call| unless_null(call, greatest)),
    typed("least", ANY, |call| unless_null(call, least)),
    sql("ln log", 1, "ln(CASE WHEN $1 > 0 THEN $1 END)"),
    sql("log", 2, "ln($2) / ln($1)"),
    sql("log2", 1, "log2(CASE WHEN $1 > 0 THEN $1 END)"),
    sql("log10", 1, "log10(CASE WHEN $1 > 0 THEN $1 END)"),
    sql("sqrt", 1, "sqrt(CASE WHEN $1 >= 0 THEN $1 END)"),
    sql("mod fmod", 2, "$1 % $2"),
    sql("pmod", 2, "($1 % $2 + $2) % $2"),
    sql("sign", 1, "CAST(signum($1) AS TINYINT)"),
    sql("negative", 1, "-$1"),
    sql("positive", 1, "$1"),
    sql("e", 0, "exp(1)"),
    // DataFusion gives a decimal one type while it casts the digits, and another afterwards.
    typed("round", 2, |mut call| {
        let written =
            call.arguments[1].as_literal().and_then(|digits| digits.cast_to(&DataType::Int32).ok());
        Ok(round(vec![call.take(0), written.map_or_else(|| call.take(1), lit)]))
    }),
    sql("ceiling dceil", 1, "ceil($1)"),
    sql("dfloor", 1, "floor($1)"),
    // By way of round, since 1.15 * 100 is less than 115.
    sql("ceiling dceil", 2, "round(round($1, $2) + if(round($1, $2) < $1, pow(10.0, -$2), 0), $2)"),
    sql("dfloor", 2, "round(round($1, $2) - if(round($1, $2) > $1, pow(10.0, -$2), 0), $2)"),
    alias("truncate", "trunc"),
    alias("is_nan", "isnan"),
];

/// Written text becomes a time beside a time. Beside numbers, text that is none makes them text.
fn coalesce_with_text(mut call: TypedCall) -> Result<Expr> {
    let all = 0..call.arguments.len();
    let types = Vec::from_iter(all.clone().map(|at| call.type_at(at)));
    let has_word =
        all.clone().filter_map(|at| call.text_at(at)).any(|text| text.parse::<f64>().is_err());
    let has_clock = all.clone().filter_map(|at| call.text_at(at)).any(|text| text.contains(':'));
    let is_timestamp = |known: &&DataType| matches!(known, DataType::Timestamp(..));
    let time = types.iter().find(is_timestamp).or_else(|| {
        types.contains(&DataType::Date32).then_some(if has_clock {
            &DATETIME
        } else {
            &DataType::Date32
        })
    });
    let common = |at: usize| match time {
        Some(time) if call.text_at(at).is_some() || types[at] == DataType::Date32 => {
            cast(call.take(at), time.clone())
        }
        None if has_word && types[at].is_numeric() => cast(call.take(at), DataType::Utf8View),
        _ => call.take(at),
    };
    Ok(coalesce(all.map(common).collect()))
}

pub fn unless_null(call: TypedCall, function: fn(Vec<Expr>) -> Expr) -> Result<Expr> {
    let known = (0..call.arguments.len()).map(|index| Ok(call.copy(index)?.is_not_null()));
    let known = known.collect::<Result<Vec<_>>>()?;
    when(join_all(&known, Operator::And), function(call.arguments)).end()
}
