//! What an aggregation needs of each input row, and how its calls read that.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt8Array, UInt64Array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::grouping_sets::{GroupingSet, results_without_rows};
use crate::functions::aggregate::Aggregate;
use crate::kernel::event::MAX_CONDITIONS;
use crate::state::{GroupState, pack_narrow, pack_wide};

pub type Expr = Arc<dyn PhysicalExpr>;

/// A *row* holds the keys, then each argument once. Conditions are packed into masks, and constants
/// are left out, so a funnel's row is a key, a time and one byte.
#[derive(Debug)]
pub struct Recipe {
    /// With grouping sets, the set's id is the last key.
    pub keys: usize,
    sets: Vec<GroupingSet>,
    columns: Vec<Source>,
    pub calls: Vec<Call>,
    pub rows: SchemaRef,
    /// The keys, then the partial state of each call.
    pub states: SchemaRef,
    pub results: SchemaRef,
    pub without_rows: Option<RecordBatch>,
    /// About what a group takes before it has a row.
    pub group_bytes: usize,
    /// The calls, for EXPLAIN.
    pub description: String,
}

/// Where a column of a row comes from, by position among the operator's expressions.
#[derive(Debug, PartialEq)]
enum Source {
    Value(usize),
    Mask(Vec<usize>),
    SetId(DataType),
}

/// Positions here are columns of a row.
#[derive(Debug)]
pub struct Call {
    pub function: Function,
    pub filter: Option<usize>,
    pub state_fields: Vec<FieldRef>,
}

pub enum Function {
    Ours { blank: Box<dyn GroupState>, columns: Vec<usize>, masks: Vec<usize> },
    Other { call: Arc<AggregateFunctionExpr>, arguments: Vec<Argument> },
}

impl fmt::Debug for Function {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if matches!(self, Self::Ours { .. }) { "Ours" } else { "Other" })
    }
}

#[derive(Debug)]
pub enum Argument {
    Constant(ScalarValue),
    Column(usize, DataType),
}

/// Collects expressions and columns, each only once.
#[derive(Default)]
struct Builder {
    exprs: Vec<Expr>,
    columns: Vec<Source>,
    /// The leading columns that no call may read: keys that a grouping set turns to NULL.
    hidden: usize,
}

/// The position of `item`, which is added if it is new.
pub fn intern<T: PartialEq>(known: &mut Vec<T>, item: T) -> usize {
    known.iter().position(|other| *other == item).unwrap_or_else(|| {
        known.push(item);
        known.len() - 1
    })
}

impl Builder {
    fn column(&mut self, source: Source) -> usize {
        let known = (self.hidden..self.columns.len()).find(|&index| self.columns[index] == source);
        known.unwrap_or_else(|| {
            self.columns.push(source);
            self.columns.len() - 1
        })
    }

    fn value(&mut self, expr: &Expr) -> usize {
        let source = Source::Value(intern(&mut self.exprs, expr.clone()));
        self.column(source)
    }

    fn mask(&mut self, conditions: impl Iterator<Item = Expr>) -> usize {
        let source = Source::Mask(conditions.map(|expr| intern(&mut self.exprs, expr)).collect());
        self.column(source)
    }

    fn function(&mut self, call: &Arc<AggregateFunctionExpr>, input: &Schema) -> Result<Function> {
        let exprs = call.expressions();
        let types = exprs.iter().map(|expr| expr.data_type(input)).collect::<Result<Vec<_>>>()?;
        let Some(aggregate) = Aggregate::of(call.fun()) else {
            let argument = |(expr, data_type): (&Expr, _)| match expr.downcast_ref::<Literal>() {
                Some(literal) => Argument::Constant(literal.value().clone()),
                None => Argument::Column(self.value(expr), data_type),
            };
            return Ok(Function::Other {
                call: call.clone(),
                arguments: exprs.iter().zip(types).map(argument).collect(),
            });
        };
        let (layout, blank) = aggregate.bind_physical(&exprs, &types, call.is_distinct())?;
        let columns = layout.columns.iter().map(|&index| self.value(&exprs[index])).collect();
        let words = layout.conditions.chunks(MAX_CONDITIONS);
        let masks =
            words.map(|word| self.mask(word.iter().map(|&index| exprs[index].clone()))).collect();
        Ok(Function::Ours { blank, columns, masks })
    }
}

/// Dictionaries of different batches do not mix well, so rows hold their values.
fn stored(data_type: &DataType) -> Field {
    let plain = if let DataType::Dictionary(_, values) = data_type { values } else { data_type };
    Field::new("", plain.clone(), true)
}

/// `array` as the type that was stored or planned.
pub fn conform(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if array.data_type() == data_type {
        return Ok(array.clone());
    }
    Ok(cast_with_options(array, data_type, &CastOptions { safe: false, ..Default::default() })?)
}

impl Recipe {
    /// The recipe for the stage of an aggregation that reads raw rows, and the expressions that it
    /// needs evaluated. `results` is the schema of the last stage.
    pub fn new(first: &AggregateExec, results: SchemaRef) -> Result<(Self, Vec<Expr>)> {
        let (input, mut builder) = (first.input().schema(), Builder::default());
        for (key, _) in first.group_expr().expr() {
            builder.columns.push(Source::Value(intern(&mut builder.exprs, key.clone())));
        }
        let sets = GroupingSet::all(first.group_expr())?;
        builder.columns.extend(sets.first().map(|set| Source::SetId(set.id_type())));
        let keys = builder.columns.len();
        builder.hidden = if sets.is_empty() { 0 } else { keys };
        let (mut calls, mut group_bytes) = (Vec::new(), 0);
        for (call, filter) in first.aggr_expr().iter().zip(first.filter_expr()) {
            let (function, filter) = (
                builder.function(call, &input)?,
                filter.as_ref().map(|filter| builder.value(filter)),
            );
            group_bytes += call.create_accumulator().map_or(0, |blank| blank.size());
            calls.push(Call { function, filter, state_fields: call.state_fields()? });
        }

        let Builder { exprs, columns, .. } = builder;
        let field = |source: &Source| match source {
            Source::Value(expr) => Ok(stored(&exprs[*expr].data_type(&input)?)),
            Source::Mask(conditions) if conditions.len() <= 8 => Ok(stored(&DataType::UInt8)),
            Source::Mask(_) => Ok(stored(&DataType::UInt64)),
            Source::SetId(data_type) => Ok(stored(data_type)),
        };
        let rows = columns.iter().map(field).collect::<Result<Vec<_>>>()?;
        let states =
            calls.iter().flat_map(|call| &call.state_fields).map(|field| stored(field.data_type()));
        let states =
            Arc::new(Schema::new(Vec::from_iter(rows[..keys].iter().cloned().chain(states))));

        let key_names = first.group_expr().expr().iter().map(|(_, name)| name.as_str());
        let call_names =
            first.aggr_expr().iter().map(|call| call.human_display().unwrap_or(call.name()));
        let description = format!(
            "gby=[{}], aggr=[{}]",
            Vec::from_iter(key_names).join(", "),
            Vec::from_iter(call_names).join(", ")
        );
        Ok((
            Self {
                without_rows: results_without_rows(&sets, first, &results)?,
                group_bytes,
                keys,
                sets,
                columns,
                calls,
                rows: Arc::new(Schema::new(rows)),
                states,
                results,
                description,
            },
            exprs,
        ))
    }

    /// The rows for a batch of the input: one batch, or one for each grouping set.
    pub fn evaluate(&self, exprs: &[Expr], input: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let evaluate = |expr: &Expr| expr.evaluate(input)?.into_array(input.num_rows());
        let values = exprs.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        let column = |(source, field): (&Source, &FieldRef)| match source {
            Source::Value(expr) => Some(conform(&values[*expr], field.data_type())),
            Source::Mask(conditions) => {
                let conditions: Vec<_> =
                    conditions.iter().map(|&expr| values[expr].as_boolean()).collect();
                Some(Ok(match field.data_type() {
                    DataType::UInt8 => Arc::new(UInt8Array::from(pack_narrow(&conditions))) as _,
                    _ => Arc::new(UInt64Array::from(pack_wide(&conditions))) as _,
                }))
            }
            Source::SetId(_) => None,
        };
        let columns = self.columns.iter().zip(self.rows.fields()).filter_map(column);
        let columns = columns.collect::<Result<Vec<_>>>()?;
        if self.sets.is_empty() {
            return Ok(vec![RecordBatch::try_new(self.rows.clone(), columns)?]);
        }
        self.sets.iter().map(|set| set.rows(columns.clone(), &self.rows)).collect()
    }
}
