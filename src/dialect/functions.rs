//! Doris's helpers for arrays and dates. Where DataFusion has the name for something else, calls
//! are renamed: `a[i:j]` plans to its own `array_slice`, which must stay.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, IntervalDayTimeArray, ListBuilder, StringViewBuilder,
    UInt32Array,
};
use datafusion::arrow::compute::kernels::length::length;
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options, take};
use datafusion::arrow::datatypes::{DataType, IntervalDayTime};
use datafusion::common::{DataFusionError, Result};
use datafusion::logical_expr::ScalarUDF;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Expr, Ident, VisitorMut};

use super::bitmap_counts::IS_BITMAP;
use super::digits::DIGITS_TO_TIME;
use super::tree::{Flow, walk};
use crate::calendar::add_interval;
use crate::call::{Parameter, Role, Syntax};
use crate::functions::scalar::{ScalarCall, ScalarSpec};
use crate::functions::{list, list_type};

const ARRAY: Parameter = Parameter::new("array", Role::List);
const OFFSET: Parameter = Parameter::new("offset", Role::Integer);

static ALL: [ScalarSpec; 5] = [
    size("size"),
    size("array_size"),
    ScalarSpec {
        syntax: Syntax {
            name: "split_by_string",
            forms: &[&[
                Parameter::new("text", Role::Text),
                Parameter::new("delimiter", Role::Text),
            ]],
        },
        returns: |_| list_type(DataType::Utf8View),
        invoke: split,
    },
    ScalarSpec {
        syntax: Syntax {
            name: "days_add",
            forms: &[&[Parameter::TIME, Parameter::new("days", Role::Integer)]],
        },
        returns: |types| types[0].clone(),
        invoke: days_add,
    },
    ScalarSpec {
        syntax: Syntax {
            name: "doris_array_slice",
            forms: &[&[ARRAY, OFFSET], &[ARRAY, OFFSET, Parameter::new("length", Role::Integer)]],
        },
        returns: |types| match &types[0] {
            DataType::List(element) => list_type(element.data_type().clone()),
            other => other.clone(),
        },
        invoke: slice,
    },
];

const RENAMED: [(&str, &str); 2] =
    [("array_slice", "doris_array_slice"), ("array_remove", "array_remove_all")];

pub fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    ALL.iter().chain([&DIGITS_TO_TIME, &IS_BITMAP]).map(ScalarSpec::udf)
}

pub fn rename(statement: &mut Statement) -> Result<()> {
    walk(statement, &mut Renamer)
}

struct Renamer;

impl VisitorMut for Renamer {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        if let Expr::Function(call) = expr
            && let Some(name) = call.name.0.last().and_then(|part| part.as_ident())
            && let Some(&(_, ours)) =
                RENAMED.iter().find(|(doris, _)| name.value.eq_ignore_ascii_case(doris))
        {
            call.name = vec![Ident::new(ours)].into();
        }
        Flow::Continue(())
    }
}

const fn size(name: &'static str) -> ScalarSpec {
    ScalarSpec {
        syntax: Syntax { name, forms: &[&[ARRAY]] },
        returns: |_| DataType::Int64,
        invoke: |call| Ok(cast(&length(&call.column(0)?)?, &DataType::Int64)?),
    }
}

fn split(call: &ScalarCall) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for (text, delimiter) in call.texts(0)?.iter().zip(&call.texts(1)?) {
        let pieces = text.zip(delimiter).map(|(text, delimiter)| {
            // Rust cuts at the empty delimiter before the first character and after the last, too.
            let is_piece =
                move |piece: &&str| !piece.is_empty() || !(text.is_empty() || delimiter.is_empty());
            text.split(delimiter).filter(is_piece).map(Some)
        });
        lists.append_option(pieces);
    }
    Ok(Arc::new(lists.finish()))
}

fn days_add(call: &ScalarCall) -> Result<ArrayRef> {
    let times = call.column(0)?;
    if times.data_type().is_integer() {
        return Err(call.fail("time must be a date or a timestamp, not an integer"));
    }
    let days = cast_with_options(
        &call.column(1)?,
        &DataType::Int32,
        &CastOptions { safe: false, ..Default::default() },
    )?;
    let days: &Int32Array = days.as_primitive();
    let intervals: IntervalDayTimeArray = days.unary(|days| IntervalDayTime::new(days, 0));
    add_interval(&times, &(Arc::new(intervals) as ArrayRef))
        .map_err(|error| call.fail(error.message()))
}

fn slice(call: &ScalarCall) -> Result<ArrayRef> {
    let (lists, offsets) = (call.column(0)?, call.integers(1)?);
    let (lists, lengths) =
        (lists.as_list::<i32>(), (call.arity() > 2).then(|| call.integers(2)).transpose()?);
    let (mut picked, mut ends, mut valid) = (Vec::new(), vec![0], Vec::new());
    for (row, bounds) in lists.value_offsets().windows(2).enumerate() {
        let (start, end) = (i128::from(bounds[0]), i128::from(bounds[1]));
        let (offset, length) =
            (offsets.value(row), lengths.as_ref().map_or(end, |lengths| lengths.value(row)));
        let first = if offset < 0 { end + offset } else { start + offset - 1 };
        let is_valid = lists.is_valid(row)
            && offsets.is_valid(row)
            && lengths.as_ref().is_none_or(|l| l.is_valid(row));
        if is_valid && first >= start {
            picked.extend((first..end.min(first + length)).map(|index| index as u32));
        }
        ends.push(picked.len());
        valid.push(is_valid);
    }
    list(ends, take(lists.values(), &UInt32Array::from(picked), None)?, Some(valid.into()))
}
