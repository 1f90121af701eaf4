//! One hash table of groups, with an accumulator for each call.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{SchemaRef, UInt8Type, UInt64Type};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_plan::aggregates::group_values::GroupValues;

use super::ascending_keys::{AscendingKeys, distinct_stretches, stretches};
use super::keys::key_table;
use super::prepared::{CallInputs, PreparedAggregation, StockArgument};
use super::run::Content;
use super::util::conform;
use crate::state::{Budget, GroupState, InputRows, Masks, RowGroups, true_rows};

enum CallState {
    /// Takes the masks as they are, where a `GroupsAccumulator` would need them unpacked.
    Behavior(Box<dyn GroupState>),
    Stock(Box<dyn GroupsAccumulator>),
}

/// How the rows of a table with one key arrive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyOrder {
    Any,
    /// Each batch is sorted by the key, so a key is looked up once for all its rows there.
    ManyRuns,
    /// The batches make up a few sorted runs, whose keys are merged instead of hashed.
    FewRuns,
    /// All rows are sorted by the key, which then needs no hashing.
    Ascending,
}

pub struct GroupTable {
    prepared: Arc<PreparedAggregation>,
    order: KeyOrder,
    /// `None` without GROUP BY.
    keys: Option<Box<dyn GroupValues>>,
    accumulators: Vec<CallState>,
    /// The group of each row of the current batch, or of each stretch of its rows.
    groups: Vec<usize>,
}

impl GroupTable {
    pub fn new(prepared: &Arc<PreparedAggregation>) -> Result<Self> {
        Self::for_keys(prepared, KeyOrder::Any)
    }

    pub fn for_keys(prepared: &Arc<PreparedAggregation>, order: KeyOrder) -> Result<Self> {
        let order = if prepared.keys == 1 { order } else { KeyOrder::Any };
        let keys: Option<Box<dyn GroupValues>> = match order {
            _ if prepared.keys == 0 => None,
            KeyOrder::Ascending => Some(Box::new(AscendingKeys::of_one_run())),
            KeyOrder::FewRuns => Some(Box::new(AscendingKeys::of_several_runs())),
            KeyOrder::ManyRuns | KeyOrder::Any => Some(key_table(&prepared.key_types)?),
        };
        let accumulator = |inputs: &CallInputs| {
            Ok(match inputs {
                CallInputs::Behavior { blank, .. } => CallState::Behavior(blank.clone()),
                CallInputs::Stock { call, .. } if call.groups_accumulator_supported() => {
                    CallState::Stock(call.create_groups_accumulator()?)
                }
                CallInputs::Stock { call, .. } => {
                    let call = call.clone();
                    CallState::Stock(Box::new(GroupsAccumulatorAdapter::new(move || {
                        call.create_accumulator()
                    })))
                }
            })
        };
        Ok(Self {
            prepared: prepared.clone(),
            order,
            keys,
            accumulators: prepared
                .calls
                .iter()
                .map(|call| accumulator(&call.inputs))
                .collect::<Result<_>>()?,
            groups: Vec::new(),
        })
    }

    pub fn groups(&self) -> usize {
        self.keys.as_ref().map_or(self.groups.len().min(1), |keys| keys.len())
    }

    /// The memory that it takes to emit the groups, which copies their keys and state.
    pub fn peak_bytes(&self) -> usize {
        let size = |accumulator: &CallState| match accumulator {
            CallState::Behavior(state) => state.heap_bytes(),
            CallState::Stock(accumulator) => accumulator.size(),
        };
        let keys = self.keys.as_ref().map_or(0, |keys| keys.size());
        2 * (keys + self.accumulators.iter().map(size).sum::<usize>())
    }

    pub fn add(&mut self, content: Content, batch: &RecordBatch) -> Result<()> {
        let (columns, mut bounds) = (&batch.columns()[..self.prepared.keys], None);
        match &mut self.keys {
            Some(keys) if self.order == KeyOrder::Any => keys.intern(columns, &mut self.groups)?,
            Some(_) if batch.num_rows() == 0 => return Ok(()),
            Some(keys) => {
                let (starts, values) = match self.order {
                    KeyOrder::ManyRuns => stretches(&columns[0])?,
                    _ => distinct_stretches(&columns[0])?,
                };
                keys.intern(&[values], &mut self.groups)?;
                bounds.insert(starts).push(batch.num_rows() as u32);
            }
            None => self.groups.resize(batch.num_rows(), 0),
        }
        match content {
            Content::Rows => self.update(batch, bounds.as_deref()),
            Content::States if bounds.is_none() => self.merge(batch),
            Content::States => internal_err!("partial states come in no order"),
        }
    }

    /// With `bounds`, the rows come in stretches.
    fn update(&mut self, rows: &RecordBatch, bounds: Option<&[u32]>) -> Result<()> {
        let (groups, total) = (RowGroups::new(&self.groups, bounds), self.groups());
        let plain =
            |&column: &usize| conform(rows.column(column), &self.prepared.plain_types[column]);
        for (call, accumulator) in self.prepared.calls.iter().zip(&mut self.accumulators) {
            let filter = call.filter.as_ref().map(plain).transpose()?;
            let filter = filter.as_ref().map(|filter| filter.as_boolean());
            match (&call.inputs, accumulator) {
                (CallInputs::Behavior { columns, masks, .. }, CallState::Behavior(state)) => {
                    let typed = |masks: &ArrayRef| match masks.as_primitive_opt::<UInt8Type>() {
                        Some(narrow) => Masks::Narrow(narrow.values().clone()),
                        None => Masks::Wide(masks.as_primitive::<UInt64Type>().values().clone()),
                    };
                    let rows = InputRows {
                        columns: columns.iter().map(plain).collect::<Result<_>>()?,
                        masks: masks.iter().map(|&column| typed(rows.column(column))).collect(),
                        selected: filter.map(|filter| true_rows(filter).into()),
                    };
                    state.update(&rows, &groups, total)?;
                }
                (CallInputs::Stock { arguments, .. }, CallState::Stock(accumulator)) => {
                    let value = |argument: &StockArgument| match argument {
                        StockArgument::Constant(value) => value.to_array_of_size(rows.num_rows()),
                        StockArgument::Column(column, data_type) => {
                            conform(rows.column(*column), data_type)
                        }
                    };
                    let values = arguments.iter().map(value).collect::<Result<Vec<_>>>()?;
                    accumulator.update_batch(&values, groups.of_rows(), filter, total)?;
                }
                _ => return internal_err!("an accumulator does not belong to its call"),
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &RecordBatch) -> Result<()> {
        let (groups, total) = (&self.groups, self.groups());
        let mut columns = states.columns()[self.prepared.keys..].iter();
        for (call, accumulator) in self.prepared.calls.iter().zip(&mut self.accumulators) {
            let own = call
                .state_fields
                .iter()
                .zip(&mut columns)
                .map(|(field, column)| conform(column, field.data_type()));
            let own = own.collect::<Result<Vec<_>>>()?;
            match accumulator {
                CallState::Behavior(state) => state.merge(own[0].as_binary(), groups, total)?,
                CallState::Stock(accumulator) => accumulator.merge_batch(&own, groups, total)?,
            }
        }
        Ok(())
    }

    pub fn into_states(self) -> Result<RecordBatch> {
        let schema = self.prepared.states.clone();
        self.emit(schema, |accumulator| match accumulator {
            CallState::Behavior(mut state) => Ok(vec![Arc::new(state.take_states(EmitTo::All)?)]),
            CallState::Stock(mut accumulator) => accumulator.state(EmitTo::All),
        })
    }

    /// `budget` holds [`Self::peak_bytes`], and is asked for what the results take beyond that.
    pub fn into_results(self, budget: &mut Budget) -> Result<RecordBatch> {
        let schema = self.prepared.results.clone();
        self.emit(schema, |accumulator| match accumulator {
            CallState::Behavior(mut state) => Ok(vec![state.take_results(EmitTo::All, budget)?]),
            CallState::Stock(mut accumulator) => Ok(vec![accumulator.evaluate(EmitTo::All)?]),
        })
    }

    fn emit(
        self,
        schema: SchemaRef,
        mut take: impl FnMut(CallState) -> Result<Vec<ArrayRef>>,
    ) -> Result<RecordBatch> {
        let mut columns = self.keys.map_or(Ok(Vec::new()), |mut keys| keys.emit(EmitTo::All))?;
        for accumulator in self.accumulators {
            columns.extend(take(accumulator)?);
        }
        let columns = columns
            .iter()
            .zip(schema.fields())
            .map(|(column, field)| conform(column, field.data_type()));
        Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
    }
}
