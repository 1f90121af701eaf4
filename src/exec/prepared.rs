//! An aggregation, prepared for the operator: which columns it keeps of each input row, and which of
//! those each call reads.
//!
//! The operator copies and perhaps spills every row, so rows should be narrow. A row holds the keys,
//! and then each argument once. Constants are left out, and conditions are packed into a mask.
//!
//! ```text
//! SELECT user, window_funnel(60, 'default', ts, e = 'a', e = 'b'), max(ts) FROM log GROUP BY user
//!
//! expressions   0: user   1: ts   2: e = 'a'   3: e = 'b'       evaluated on the input
//! row           0: Value(0)   1: Value(1)   2: Mask([2, 3])     8 + 8 + 1 bytes
//! calls         window_funnel reads column 1 and mask 2; max reads column 1
//! ```
//!
//! The operator keeps the expressions, so that the rule can replace them with faster ones.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::grouping_sets::{KeySubset, results_without_rows};
use super::hashed_id::{IdHash, hashed_text};
use super::keys::is_coded;
use super::unmatched::StepWatch;
use super::util::intern;
use crate::functions::aggregate::AggregateSpec;
use crate::functions::row_filter::{RowFilter, join_all};
use crate::kernel::event::MAX_CONDITIONS;
use crate::state::GroupState;

#[derive(Debug)]
pub struct PreparedAggregation {
    /// What this was prepared from, which is how it is serialized.
    #[cfg(feature = "proto")]
    pub source: AggregateExec,
    /// The number of key columns. With grouping sets, the set's id is the last key.
    pub keys: usize,
    /// As a table of groups gives them.
    pub key_types: Vec<DataType>,
    /// Whether runs hold their keys apart from their rows. The keys in `rows` are then dictionaries.
    pub is_coded: bool,
    pub sets: Vec<KeySubset>,
    pub columns: Vec<ColumnSource>,
    /// Two expressions, unless some call needs all rows. A row that meets the first and not the second
    /// tells the calls only what any other such row of its group would.
    pub needs: Option<[usize; 2]>,
    pub calls: Vec<PreparedCall>,
    pub rows: SchemaRef,
    /// The columns of `rows` as calls read them, with nothing coded.
    pub plain_types: Vec<DataType>,
    /// The keys, then the partial state of each call.
    pub states: SchemaRef,
    pub results: SchemaRef,
    /// The results if the input is empty, which only aggregations without a key have.
    pub without_rows: Option<RecordBatch>,
    /// About what a group takes before it has a row.
    pub group_bytes: usize,
    /// The calls, for EXPLAIN.
    pub description: String,
    pub steps: StepWatch,
}

/// Where a column of a row comes from, by position among the operator's expressions.
#[derive(Debug, PartialEq)]
pub enum ColumnSource {
    Value(usize),
    /// The one id of the bitmap that would be made of this text.
    HashedId(usize, IdHash),
    Mask(Vec<usize>),
    SetId(DataType),
}

/// Positions here are columns of a row.
#[derive(Debug)]
pub struct PreparedCall {
    pub inputs: CallInputs,
    pub filter: Option<usize>,
    pub state_fields: Vec<FieldRef>,
}

/// The columns of a row that a call reads.
pub enum CallInputs {
    /// One of our functions. `blank` is its state without any group.
    Behavior { blank: Box<dyn GroupState>, columns: Vec<usize>, masks: Vec<usize> },
    /// Any other aggregate, such as `count`.
    Stock { call: Arc<AggregateFunctionExpr>, arguments: Vec<StockArgument> },
}

impl fmt::Debug for CallInputs {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if matches!(self, Self::Behavior { .. }) {
            "Behavior"
        } else {
            "Stock"
        })
    }
}

#[derive(Debug)]
pub enum StockArgument {
    Constant(ScalarValue),
    Column(usize, DataType),
}

/// Collects expressions and columns, each only once.
#[derive(Default)]
struct RowBuilder {
    exprs: Vec<PhysicalExprRef>,
    columns: Vec<ColumnSource>,
    /// The leading columns that no call may read: keys that a grouping set turns to NULL.
    hidden: usize,
}

impl RowBuilder {
    fn column(&mut self, source: ColumnSource) -> usize {
        let known = (self.hidden..self.columns.len()).find(|&index| self.columns[index] == source);
        known.unwrap_or_else(|| {
            self.columns.push(source);
            self.columns.len() - 1
        })
    }

    fn value(&mut self, expr: &PhysicalExprRef) -> usize {
        let source = ColumnSource::Value(intern(&mut self.exprs, expr.clone()));
        self.column(source)
    }

    fn mask(&mut self, conditions: impl Iterator<Item = PhysicalExprRef>) -> usize {
        let source =
            ColumnSource::Mask(conditions.map(|expr| intern(&mut self.exprs, expr)).collect());
        self.column(source)
    }

    fn inputs(&mut self, call: &Arc<AggregateFunctionExpr>, input: &Schema) -> Result<CallInputs> {
        let exprs = call.expressions();
        let types = exprs.iter().map(|expr| expr.data_type(input)).collect::<Result<Vec<_>>>()?;
        let Some(aggregate) = AggregateSpec::of(call.fun()) else {
            let argument =
                |(expr, data_type): (&PhysicalExprRef, _)| match expr.downcast_ref::<Literal>() {
                    Some(literal) => StockArgument::Constant(literal.value().clone()),
                    None => StockArgument::Column(self.value(expr), data_type),
                };
            return Ok(CallInputs::Stock {
                call: call.clone(),
                arguments: exprs.iter().zip(types).map(argument).collect(),
            });
        };
        let (arguments, bound) = aggregate.bind_physical(&exprs, &types, call.is_distinct())?;
        let (layout, blank) = (arguments.layout(), bound.state);
        // The calls that do without `to_bitmap` take an id for its bitmap, and NULL for an empty one.
        let takes_ids = aggregate.simplify_first.is_some();
        let mut column = |&index: &usize| match hashed_text(&exprs[index]) {
            Some((text, hash)) if takes_ids && index == 0 => {
                let source = ColumnSource::HashedId(intern(&mut self.exprs, text.clone()), hash);
                self.column(source)
            }
            _ => self.value(&exprs[index]),
        };
        let columns = layout.columns.iter().map(&mut column).collect();
        let words = layout.conditions.chunks(MAX_CONDITIONS);
        let masks =
            words.map(|word| self.mask(word.iter().map(|&index| exprs[index].clone()))).collect();
        Ok(CallInputs::Behavior { blank, columns, masks })
    }
}

/// The expressions of [`PreparedAggregation::needs`].
fn needs(aggregation: &AggregateExec, input: &Schema) -> Result<Option<[PhysicalExprRef; 2]>> {
    let (mut usable, mut needed) = (Vec::new(), Vec::new());
    for (call, filter) in aggregation.aggr_expr().iter().zip(aggregation.filter_expr()) {
        let Some(rows) = RowFilter::of_physical(call, filter.clone(), input)? else {
            return Ok(None);
        };
        usable.extend((rows.unmatched != rows.without_rows).then_some(rows.usable));
        needed.push(rows.needed);
    }
    Ok(Some([join_all(&usable, Operator::And), join_all(&needed, Operator::Or)]))
}

/// Dictionaries of different batches do not mix well, so rows hold their values.
fn stored(data_type: &DataType) -> Field {
    let plain = if let DataType::Dictionary(_, values) = data_type { values } else { data_type };
    Field::new("", plain.clone(), true)
}

impl PreparedAggregation {
    /// Prepares the stage of an aggregation that reads raw rows, and gives the expressions that it
    /// needs evaluated. `results` is the schema of the last stage.
    pub fn new(first: &AggregateExec, results: SchemaRef) -> Result<(Self, Vec<PhysicalExprRef>)> {
        let (input, mut builder) = (first.input().schema(), RowBuilder::default());
        for (key, _) in first.group_expr().expr() {
            builder.columns.push(ColumnSource::Value(intern(&mut builder.exprs, key.clone())));
        }
        let sets = KeySubset::all(first.group_expr())?;
        builder.columns.extend(sets.first().map(|set| ColumnSource::SetId(set.id_type())));
        let keys = builder.columns.len();
        builder.hidden = if sets.is_empty() { 0 } else { keys };
        let (mut calls, mut group_bytes) = (Vec::new(), 0);
        for (call, filter) in first.aggr_expr().iter().zip(first.filter_expr()) {
            let (inputs, filter) = (
                builder.inputs(call, &input)?,
                filter.as_ref().map(|filter| builder.value(filter)),
            );
            group_bytes += call.create_accumulator().map_or(0, |blank| blank.size());
            calls.push(PreparedCall { inputs, filter, state_fields: call.state_fields()? });
        }

        let steps = StepWatch::new(first.aggr_expr(), &calls, &input)?;
        let RowBuilder { mut exprs, columns, .. } = builder;
        let needs = needs(first, &input)?.map(|tests| tests.map(|test| intern(&mut exprs, test)));
        let field = |source: &ColumnSource| match source {
            ColumnSource::Value(expr) => Ok(stored(&exprs[*expr].data_type(&input)?)),
            ColumnSource::Mask(conditions) if conditions.len() <= 8 => Ok(stored(&DataType::UInt8)),
            ColumnSource::Mask(_) | ColumnSource::HashedId(..) => Ok(stored(&DataType::UInt64)),
            ColumnSource::SetId(data_type) => Ok(stored(data_type)),
        };
        let mut rows = columns.iter().map(field).collect::<Result<Vec<_>>>()?;
        let plain_types = Vec::from_iter(rows.iter().map(|field| field.data_type().clone()));
        let mut key_types = plain_types[..keys].to_vec();
        let is_coded = is_coded(&key_types);
        for (key, field) in key_types.iter_mut().zip(&mut rows).filter(|_| is_coded) {
            if key.is_string() {
                *key = DataType::LargeUtf8;
            }
            field.set_data_type(DataType::Dictionary(DataType::Int32.into(), key.clone().into()));
        }
        let states =
            calls.iter().flat_map(|call| &call.state_fields).map(|field| field.data_type());
        let states =
            Arc::new(Schema::new(Vec::from_iter(key_types.iter().chain(states).map(stored))));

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
                #[cfg(feature = "proto")]
                source: first.clone(),
                without_rows: results_without_rows(&sets, first, &results)?,
                group_bytes,
                keys,
                key_types,
                is_coded,
                plain_types,
                needs,
                sets,
                columns,
                calls,
                rows: Arc::new(Schema::new(rows)),
                states,
                results,
                description,
                steps,
            },
            exprs,
        ))
    }
}
