//! What the operators above an aggregation do with the row of a user who met no condition.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

/// One way in which a row can fail to matter. The expressions read the columns of the node below.
#[derive(Clone)]
pub enum Discard {
    /// A filter drops the row unless this is true.
    UnlessTrue(Expr),
    /// UNNEST gives no row for an empty list.
    IfEmpty(Expr),
    /// An aggregation without GROUP BY ignores the row if each of its calls does.
    IfIgnored(Vec<Total>),
}

/// A call such as `sum(value) FILTER (WHERE filter)`, which ignores NULL.
#[derive(Clone)]
pub struct Total {
    pub is_sum: bool,
    pub value: Expr,
    pub filter: Expr,
}

impl Total {
    pub fn of(call: &Expr) -> Option<Self> {
        let Expr::AggregateFunction(call) = call.clone().unalias() else { return None };
        let name = call.func.name();
        let [value] = &call.params.args[..] else { return None };
        matches!(name, "count" | "sum" | "avg" | "min" | "max" | "median").then(|| Self {
            is_sum: name == "sum",
            value: value.clone(),
            filter: call.params.filter.as_deref().cloned().unwrap_or(lit(true)),
        })
    }
}

impl Discard {
    pub fn reads_only(&self, schema: &DFSchema) -> bool {
        let is_within = |expr: &Expr| expr.column_refs().iter().all(|read| schema.has_column(read));
        match self {
            Self::UnlessTrue(expr) | Self::IfEmpty(expr) => is_within(expr),
            Self::IfIgnored(totals) => {
                totals.iter().all(|total| is_within(&total.value) && is_within(&total.filter))
            }
        }
    }

    /// The same test on the input of a node that computes its columns as `sources` says.
    pub fn below(&self, sources: &HashMap<Column, Expr>) -> Result<Self> {
        Ok(match self {
            Self::UnlessTrue(condition) => Self::UnlessTrue(substitute(condition, sources)?),
            Self::IfEmpty(list) => Self::IfEmpty(substitute(list, sources)?),
            Self::IfIgnored(totals) => {
                let below = |total: &Total| {
                    let (value, filter) =
                        (substitute(&total.value, sources)?, substitute(&total.filter, sources)?);
                    Ok(Total { value, filter, ..*total })
                };
                Self::IfIgnored(totals.iter().map(below).collect::<Result<_>>()?)
            }
        })
    }
}

pub fn substitute(expr: &Expr, sources: &HashMap<Column, Expr>) -> Result<Expr> {
    let replace = |expr: Expr| {
        let source = expr.try_as_col().and_then(|column| sources.get(column));
        Ok(source.cloned().map_or(Transformed::no(expr), Transformed::yes))
    };
    expr.clone().transform_up(replace).data()
}

/// The row of a group that would be dropped: the calls' answers are known, and its keys are not.
pub struct DroppedRow {
    pub answers: HashMap<Column, Expr>,
    pub schema: DFSchemaRef,
}

impl DroppedRow {
    /// `None` if the value depends on the keys, or cannot be computed now.
    pub fn value(&self, expr: &Expr) -> Option<ScalarValue> {
        let context = SimplifyContext::builder().with_schema(Arc::clone(&self.schema)).build();
        let value =
            ExprSimplifier::new(context).simplify(substitute(expr, &self.answers).ok()?).ok()?;
        value.unalias().as_literal().cloned()
    }

    pub fn fails(&self, condition: &Expr) -> bool {
        self.value(condition).is_some_and(|value| value != ScalarValue::from(true))
    }

    pub fn is_empty(&self, list: &Expr) -> bool {
        matches!(self.value(list), Some(ScalarValue::List(lists)) if lists.is_valid(0) && lists.value_length(0) == 0)
    }

    /// What the row gives a call: NULL if nothing.
    pub fn contribution(&self, total: &Total) -> Option<ScalarValue> {
        if self.fails(&total.filter) {
            return Some(ScalarValue::Null);
        }
        self.value(&total.value)
            .filter(|value| value.is_null() || self.value(&total.filter).is_some())
    }
}
