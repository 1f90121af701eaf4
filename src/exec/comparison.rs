//! Compares times, integers and short texts with constants. Arrow takes a pass for each bound, and
//! DataFusion hashes each text for IN.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, make_view};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Int32Type, Int64Type, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, Literal};

use super::util::conform;
use crate::vectors::passing;

/// Each takes a pass. For more, hashing is faster.
const MOST_TEXTS: usize = 16;

#[derive(Clone)]
pub enum Comparison {
    /// The least and the most that a number may be.
    Between(i64, i64),
    /// Texts that fit into their views.
    OneOf(Vec<u128>),
}

impl Comparison {
    /// The value that `condition` compares with constants, and how.
    pub fn of<'a>(
        condition: &'a PhysicalExprRef,
        input: &Schema,
    ) -> Option<(&'a PhysicalExprRef, Self)> {
        use DataType::*;
        let (value, operator, constants) = match condition.downcast_ref::<InListExpr>() {
            Some(list) if !list.negated() => (list.expr(), Operator::Eq, list.list()),
            _ => {
                let binary = condition.downcast_ref::<BinaryExpr>()?;
                (binary.left(), *binary.op(), std::slice::from_ref(binary.right()))
            }
        };
        let data_type = value.data_type(input).ok()?;
        let constant = |constant: &'a PhysicalExprRef| {
            let constant = constant.downcast_ref::<Literal>()?.value();
            (constant.data_type() == data_type).then_some(constant)
        };
        let constants = constants.iter().map(constant).collect::<Option<Vec<_>>>()?;
        let comparison = match (&data_type, operator, &constants[..]) {
            (Int32 | Int64 | Date32 | Timestamp(..), _, [bound]) => Self::between(operator, bound),
            (Utf8View, Operator::Eq, texts) if texts.len() <= MOST_TEXTS => Self::one_of(texts),
            _ => None,
        };
        Some((value, comparison?))
    }

    fn between(operator: Operator, bound: &ScalarValue) -> Option<Self> {
        let bound = conform(&bound.to_array().ok()?, &DataType::Int64).ok()?;
        let bound = bound.as_primitive::<Int64Type>().iter().next()??;
        Some(match operator {
            Operator::Eq => Self::Between(bound, bound),
            Operator::Lt => Self::Between(i64::MIN, bound.checked_sub(1)?),
            Operator::LtEq => Self::Between(i64::MIN, bound),
            Operator::Gt => Self::Between(bound.checked_add(1)?, i64::MAX),
            Operator::GtEq => Self::Between(bound, i64::MAX),
            _ => return None,
        })
    }

    fn one_of(texts: &[&ScalarValue]) -> Option<Self> {
        let view = |text: &&ScalarValue| {
            let text = text.try_as_str()??.as_bytes();
            (text.len() <= MAX_INLINE_VIEW_LEN as usize).then(|| make_view(text, 0, 0))
        };
        texts.iter().map(view).collect::<Option<_>>().map(Self::OneOf)
    }

    /// Two comparisons of one value as one, if both are bounds.
    pub fn and(&self, other: &Self) -> Option<Self> {
        let (&Self::Between(a, b), &Self::Between(c, d)) = (self, other) else { return None };
        Some(Self::Between(a.max(c), b.min(d)))
    }

    /// The rows whose value passes.
    pub fn passes(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let passed = match *self {
            Self::Between(least, most) => {
                let is_within = move |number: i64| (least <= number) & (number <= most);
                if values.data_type().primitive_width() == Some(size_of::<i32>()) {
                    let numbers = conform(values, &DataType::Int32)?;
                    passing(numbers.as_primitive::<Int32Type>().values(), |n| is_within(n.into()))
                } else {
                    let numbers = conform(values, &DataType::Int64)?;
                    passing(numbers.as_primitive::<Int64Type>().values(), is_within)
                }
            }
            Self::OneOf(ref texts) => {
                let views = values.as_string_view().views();
                // As pairs of words, which the compiler can compare many at a time.
                let views: &[[u64; 2]] = bytemuck::cast_slice(views);
                texts.iter().fold(BooleanBuffer::new_unset(views.len()), |passed, &text| {
                    let [first, second]: [u64; 2] = bytemuck::cast(text);
                    &passed | &passing(views, |view| (view[0] ^ first) | (view[1] ^ second) == 0)
                })
            }
        };
        Ok(values.nulls().map_or(passed.clone(), |known| &passed & known.inner()))
    }
}
