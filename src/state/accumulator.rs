//! DataFusion's three kinds of accumulator, over any [`GroupState`].

use std::fmt::{self, Debug};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray};
use datafusion::arrow::compute::kernels::concat::concat;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::{GroupState, Layout};

/// For GROUP BY.
pub struct ManyGroups {
    pub layout: Layout,
    pub state: Box<dyn GroupState>,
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
        self.state.update(&self.layout.rows(values, filter), groups, total)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.state.merge(states[0].as_binary(), groups, total)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.state.row_states(&self.layout.rows(values, filter))?)])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.state.take_states(emit)?)])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        self.state.take_results(emit)
    }

    fn size(&self) -> usize {
        self.state.heap_bytes()
    }
}

/// For a query without GROUP BY, and for window frames that only grow.
#[derive(Debug)]
pub struct OneGroup(ManyGroups);

impl OneGroup {
    pub fn new(mut groups: ManyGroups) -> Result<Self> {
        // The group exists even if no row ever arrives.
        groups.state.merge(&LargeBinaryArray::new_null(1), &[0], 1)?;
        Ok(Self(groups))
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let states = self.0.state.take_states(EmitTo::All)?;
        Ok(vec![ScalarValue::try_from_array(&states, 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        // A window evaluates after every row, so the state must survive.
        ScalarValue::try_from_array(&self.0.state.clone_state().take_results(EmitTo::All)?, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.0.size()
    }
}

/// For window frames whose start moves: keeps each row's own state, and merges them for a result.
#[derive(Debug)]
pub struct SlidingFrame {
    blank: OneGroup,
    rows: ArrayRef,
}

impl SlidingFrame {
    pub fn new(groups: ManyGroups) -> Result<Self> {
        Ok(Self { blank: OneGroup::new(groups)?, rows: Arc::new(LargeBinaryArray::new_null(0)) })
    }

    fn merged(&self) -> Result<Box<dyn GroupState>> {
        let mut state = self.blank.0.state.clone_state();
        state.merge(self.rows.as_binary(), &vec![0; self.rows.len()], 1)?;
        Ok(state)
    }
}

impl Accumulator for SlidingFrame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.merge_batch(&self.blank.0.convert_to_state(values, None)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.rows = concat(&[&self.rows, &states[0]])?;
        Ok(())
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
        ScalarValue::try_from_array(&self.merged()?.take_results(EmitTo::All)?, 0)
    }

    fn size(&self) -> usize {
        self.blank.size() + self.rows.get_array_memory_size()
    }
}
