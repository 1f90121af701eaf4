//! DataFusion's three kinds of accumulator, over any [`GroupState`].

use std::fmt::{self, Debug};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::budget::Budget;
use super::frame_rows::FrameRows;
use super::group_state::{GroupState, Membership};
use super::id_counts::IdCounts;
use super::row_groups::RowGroups;
use super::rows::InputRows;
use super::shortcuts::Shortcuts;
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
    pub counted: Option<Membership>,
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
        self.state.update(
            &InputRows::new(&self.layout, values, filter),
            &RowGroups::Each(groups),
            total,
        )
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
    shortcuts: Shortcuts,
}

impl OneGroup {
    pub fn new(mut groups: ManyGroups, usage: Usage) -> Result<Self> {
        // The group exists even if no row ever arrives.
        groups.state.merge(&LargeBinaryArray::new_null(1), &[0], 1)?;
        let shortcuts = Shortcuts::new(groups.counted.take());
        Ok(Self { groups, usage, rows: 0, shortcuts })
    }

    /// Holds the state, and the copy that emitting it makes.
    fn count(&mut self) -> Result<()> {
        self.hold(2 * self.groups.state.heap_bytes())
    }

    /// Holds `bytes` and the counts of ids, which may double. They only save time, so they give way.
    fn hold(&mut self, bytes: usize) -> Result<()> {
        match self.groups.budget.hold(bytes + 3 * self.shortcuts.heap_bytes()) {
            Err(_) if self.shortcuts.free() => self.groups.budget.hold(bytes),
            outcome => outcome,
        }
    }

    /// The value of a `result` for a frame of so many `rows`.
    fn value(&self, result: &ArrayRef, rows: usize) -> Result<ScalarValue> {
        if let Usage::Window(results) = &self.usage {
            results.add(result, rows)?;
        }
        ScalarValue::try_from_array(result, 0)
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
            let groups = &mut self.groups;
            groups.update_batch(&values, &vec![0; piece.len()], None, 1)?;
            self.shortcuts.change(|counts| {
                let states = groups.convert_to_state(&values, None)?;
                Ok(counts.enter(states[0].as_binary::<i64>().iter().flatten(), &mut groups.budget))
            })?;
            self.count()?;
        }
        self.rows += rows;
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.groups.merge_batch(states, &vec![0; states[0].len()], 1)?;
        self.shortcuts.change(|_| Ok(None))?;
        self.count()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let states = self.groups.state.take_states(EmitTo::All)?;
        self.shortcuts.change(|_| Ok(None))?;
        self.count()?;
        Ok(vec![ScalarValue::try_from_array(&states, 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let ManyGroups { state, budget, .. } = &mut self.groups;
        let fill = |counts: &mut IdCounts| {
            Ok(counts.enter(state.clone().take_states(EmitTo::All)?.iter().flatten(), budget))
        };
        let result = if let Some(result) = self.shortcuts.result(fill)? {
            result
        } else if matches!(self.usage, Usage::Aggregate) {
            state.take_results(EmitTo::All, budget)?
        } else {
            // A window evaluates after every row, so the state must survive. Counts that were given
            // up no longer take memory.
            budget.hold(3 * state.heap_bytes())?;
            self.shortcuts.keep(state.clone().take_results(EmitTo::All, budget)?)
        };
        self.count()?;
        self.value(&result, self.rows)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.groups.size() + self.shortcuts.heap_bytes()
    }
}

/// For window frames whose start moves: keeps each row's own state, so that it can leave.
#[derive(Debug)]
pub struct SlidingFrame {
    blank: OneGroup,
    rows: FrameRows,
}

impl SlidingFrame {
    pub fn new(groups: ManyGroups, usage: Usage) -> Result<Self> {
        Ok(Self { blank: OneGroup::new(groups, usage)?, rows: FrameRows::default() })
    }

    /// Holds the rows, and the copy that merging them makes.
    fn count(&mut self) -> Result<()> {
        self.blank.hold(2 * self.rows.heap_bytes())
    }

    fn merged(&mut self) -> Result<Box<dyn GroupState>> {
        let merge = |states: &LargeBinaryArray| {
            let mut state = self.blank.groups.state.clone();
            state.merge(states, &vec![0; states.len()], 1).map(|()| state)
        };
        merge(&self.rows.states(|parts| merge(parts)?.take_states(EmitTo::All))?)
    }
}

impl Accumulator for SlidingFrame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.merge_batch(&self.blank.groups.convert_to_state(values, None)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let states = states[0].as_binary();
        self.rows.push(states);
        let OneGroup { shortcuts, groups, .. } = &mut self.blank;
        shortcuts.change(|counts| Ok(counts.enter(states.iter().flatten(), &mut groups.budget)))?;
        self.count()
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() {
            let state = self.rows.pop().unwrap_or_default();
            self.blank.shortcuts.change(|counts| Ok(counts.leave(&state)))?;
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.merged()?.take_states(EmitTo::All)?, 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let OneGroup { shortcuts, groups, .. } = &mut self.blank;
        let fill = |counts: &mut IdCounts| Ok(counts.enter(self.rows.iter(), &mut groups.budget));
        let result = match shortcuts.result(fill)? {
            Some(result) => result,
            None => {
                let mut state = self.merged()?;
                let budget = &mut self.blank.groups.budget;
                budget.hold(2 * (self.rows.heap_bytes() + state.heap_bytes()))?;
                self.blank.shortcuts.keep(state.take_results(EmitTo::All, budget)?)
            }
        };
        self.count()?;
        self.blank.value(&result, self.rows.len())
    }

    fn size(&self) -> usize {
        self.blank.size() + self.rows.heap_bytes()
    }
}
