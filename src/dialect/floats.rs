//! Casts of floats, as in Doris and MySQL.
//!
//! A float becomes the decimal that it is written as: 1.1 stays 1.1, and 1.005 rounds to 1.01. Arrow
//! multiplies by a power of ten, and gives 1.100000000000000128 and 1.00. A whole number's text has no `.0`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, TryCast};

use crate::call::{Parameter, Syntax};
use crate::functions::scalar::{ScalarCall, ScalarSpec};

/// Later digits matter to no decimal, and Arrow refuses too many.
const MOST_FRACTION_DIGITS: usize = 40;

pub static FLOAT_DIGITS: ScalarSpec = ScalarSpec {
    syntax: Syntax { name: "float_digits", forms: &[&[Parameter::constant("number")]] },
    returns: |_| DataType::Utf8,
    invoke: float_digits,
};

pub static FLOAT_TEXT: ScalarSpec = ScalarSpec {
    syntax: Syntax { name: "float_text", forms: &[&[Parameter::constant("number")]] },
    returns: |_| DataType::Utf8,
    invoke: float_text,
};

pub fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })) =
        &mut expr
    else {
        return Ok(Transformed::no(expr));
    };
    let spelling = match field.data_type() {
        DataType::Decimal128(_, 0..) => &FLOAT_DIGITS,
        // A written 2.0 is a decimal in MySQL, and keeps its zero.
        text if text.is_string() && value.as_literal().is_none() => &FLOAT_TEXT,
        _ => return Ok(Transformed::no(expr)),
    };
    let is_float = matches!(value.get_type(schema), Ok(DataType::Float32 | DataType::Float64));
    if is_float {
        **value = spelling.udf().call(vec![std::mem::take(value.as_mut())]);
    }
    Ok(Transformed::new_transformed(expr, is_float))
}

fn float_text(call: &ScalarCall) -> Result<ArrayRef> {
    let texts = cast(&call.column(0)?, &DataType::Utf8)?;
    let texts = texts.as_string::<i32>().iter();
    let shortened = texts.map(|text| text.map(|text| text.strip_suffix(".0").unwrap_or(text)));
    Ok(Arc::new(StringArray::from_iter(shortened)))
}

fn float_digits(call: &ScalarCall) -> Result<ArrayRef> {
    let numbers = call.column(0)?;
    Ok(Arc::new(if let Some(singles) = numbers.as_primitive_opt::<Float32Type>() {
        StringArray::from_iter(singles.iter().map(|number| number.map(digits)))
    } else if let Some(doubles) = numbers.as_primitive_opt::<Float64Type>() {
        StringArray::from_iter(doubles.iter().map(|number| number.map(digits)))
    } else {
        return Err(call.fail("the number must be a FLOAT or a DOUBLE"));
    }))
}

/// The fewest digits that tell this float from others, with no exponent.
fn digits(number: impl ToString) -> String {
    let mut text = number.to_string();
    if let Some(point) = text.find('.') {
        text.truncate(point + 1 + MOST_FRACTION_DIGITS);
    }
    text
}
