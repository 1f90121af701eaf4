//! DataFusion's three kinds of accumulator, over any [`GroupState`].

use std::fmt::{self, Debug};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray};
use datafusion::arrow::compute::kernels::concat::concat;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::budget::Budget;
use super::group_state::GroupState;
use super::rows::InputRows;
use super::weight::pieces;
use super::window::WindowResults;
use crate::call::ArgumentLayout;

/// A single group is counted after every so many bytes of input.
const PIECE_BYTES: usize = 4 << 20;

/// How a call's accumulator is going to be evaluated.
#[derive(Clone, Debug, Default)]
pub enum Usage {
    /// Perhaps many times.
    #[default]
    Unknown,
    /// Once, at the end.
    Aggregate,
    Window(WindowResults),
}

/// For GROUP BY.
pub struct ManyGroups {
    pub layout: ArgumentLayout,
    pub state: Box<dyn GroupState>,
    pub budget: Budget,
}

impl Debug for ManyGroups {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("ManyGroups").field("layout", &self.layout).finish_non_exhaustive()
    }
}

impl GroupsAccumulator for ManyGroups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.state.update(&InputRows::new(&self.layout, values, filter), groups, total)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.state.merge(states[0].as_binary(), groups, total)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.state.row_states(&InputRows::new(&self.layout, values, filter))?)])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.state.take_states(emit)?)])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        // DataFusion has counted the state, but not its copy.
        self.budget.hold(self.state.heap_bytes())?;
        let results = self.state.take_results(emit, &mut self.budget)?;
        self.budget.hold(0)?;
        Ok(results)
    }

    fn size(&self) -> usize {
        self.state.heap_bytes()
    }
}

/// For a query without GROUP BY, and for window frames that only grow.
#[derive(Debug)]
pub struct OneGroup {
    groups: ManyGroups,
    usage: Usage,
    rows: usize,
}

impl OneGroup {
    pub fn new(mut groups: ManyGroups, usage: Usage) -> Result<Self> {
        // The group exists even if no row ever arrives.
        groups.state.merge(&LargeBinaryArray::new_null(1), &[0], 1)?;
        Ok(Self { groups, usage, rows: 0 })
    }

    /// Holds the state, and the copy that emitting it makes.
    fn count(&mut self) -> Result<()> {
        self.groups.budget.hold(2 * self.groups.state.heap_bytes())
    }

    /// The value of a `result` for a frame of so many `rows`.
    fn value(&self, mut result: ArrayRef, rows: usize) -> Result<ScalarValue> {
        if let Usage::Window(results) = &self.usage {
            // A list's value keeps the result's buffers alive.
            result.shrink_to_fit();
            results.add(&result, rows)?;
        }
        ScalarValue::try_from_array(&result, 0)
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (rows, layout) = (values[0].len(), &self.groups.layout);
        let columns = Vec::from_iter(layout.columns.iter().map(|&index| values[index].clone()));
        for (piece, _) in pieces(&columns, 0..rows, PIECE_BYTES / 64, PIECE_BYTES) {
            let cut = |values: &ArrayRef| match piece.len() == rows {
                true => values.clone(),
                false => values.slice(piece.start, piece.len()),
            };
            let values = Vec::from_iter(values.iter().map(cut));
            self.groups.update_batch(&values, &vec![0; piece.len()], None, 1)?;
            self.count()?;
        }
        self.rows += rows;
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.groups.merge_batch(states, &vec![0; states[0].len()], 1)?;
        self.count()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let states = self.groups.state.take_states(EmitTo::All)?;
        self.count()?;
        Ok(vec![ScalarValue::try_from_array(&states, 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let ManyGroups { state, budget, .. } = &mut self.groups;
        let result = if matches!(self.usage, Usage::Aggregate) {
            state.take_results(EmitTo::All, budget)?
        } else {
            // A window evaluates after every row, so the state must survive.
            budget.spend(state.heap_bytes())?;
            state.clone().take_results(EmitTo::All, budget)?
        };
        self.count()?;
        self.value(result, self.rows)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.groups.size()
    }
}

/// For window frames whose start moves: keeps each row's own state, and merges them for a result.
#[derive(Debug)]
pub struct SlidingFrame {
    blank: OneGroup,
    rows: ArrayRef,
}

impl SlidingFrame {
    pub fn new(groups: ManyGroups, usage: Usage) -> Result<Self> {
        Ok(Self {
            blank: OneGroup::new(groups, usage)?,
            rows: Arc::new(LargeBinaryArray::new_null(0)),
        })
    }

    /// Holds the rows, and the copy that adding one makes.
    fn count(&mut self) -> Result<()> {
        self.blank.groups.budget.hold(2 * self.rows.get_buffer_memory_size())
    }

    fn merged(&self) -> Result<Box<dyn GroupState>> {
        let mut state = self.blank.groups.state.clone();
        state.merge(self.rows.as_binary(), &vec![0; self.rows.len()], 1)?;
        Ok(state)
    }
}

impl Accumulator for SlidingFrame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.merge_batch(&self.blank.groups.convert_to_state(values, None)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.rows = concat(&[&self.rows, &states[0]])?;
        self.count()
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let oldest = values[0].len();
        self.rows = self.rows.slice(oldest, self.rows.len() - oldest);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.merged()?.take_states(EmitTo::All)?, 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut state = self.merged()?;
        let budget = &mut self.blank.groups.budget;
        budget.spend(2 * state.heap_bytes())?;
        let result = state.take_results(EmitTo::All, budget)?;
        self.count()?;
        self.blank.value(result, self.rows.len())
    }

    fn size(&self) -> usize {
        self.blank.size() + self.rows.get_array_memory_size()
    }
}
