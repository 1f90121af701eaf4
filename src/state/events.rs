//! The state of a function over each group's events in standard order.

use datafusion::arrow::array::{ArrayRef, Int64Array, LargeBinaryArray};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use super::buffer::{EventBuffer, Grouped};
use super::time::to_ticks;
use super::{GroupState, Rows};
use crate::kernel::event::Event;

/// Buffers `(time, conditions)` rows, and gives them to `finish` at the end.
#[derive(Clone)]
pub struct Events<F> {
    buffer: EventBuffer<Event>,
    keep_foreign: bool,
    finish: F,
}

impl<F> Events<F>
where
    F: FnMut(&mut Grouped<Event>) -> Result<ArrayRef> + Clone + Send + Sync + 'static,
{
    /// Rows that meet no condition are dropped on arrival, unless `keep_foreign`.
    pub fn boxed(keep_foreign: bool, finish: F) -> Box<dyn GroupState> {
        Box::new(Self { buffer: EventBuffer::default(), keep_foreign, finish })
    }
}

impl Grouped<Event> {
    /// Runs a kernel on each group's events in standard order.
    pub fn map<T>(&mut self, mut kernel: impl FnMut(&[Event]) -> T) -> Vec<T> {
        let run = |events: &mut [Event]| {
            events.sort_unstable();
            kernel(events)
        };
        self.slices().map(run).collect()
    }
}

fn events<'a>(times: &'a Int64Array, rows: &'a Rows) -> impl ExactSizeIterator<Item = Event> + 'a {
    times.values().iter().zip(rows.masks[0].iter()).map(|(&time, &mask)| Event { time, mask })
}

impl<F> GroupState for Events<F>
where
    F: FnMut(&mut Grouped<Event>) -> Result<ArrayRef> + Clone + Send + Sync + 'static,
{
    fn update(&mut self, rows: &Rows, groups: &[usize], total: usize) -> Result<()> {
        let times = to_ticks(&rows.columns[0])?;
        let keep = |_, event: &Event| self.keep_foreign | (event.mask != 0);
        self.buffer.append(events(&times, rows), groups, rows.usable(&times).as_ref(), total, keep)
    }

    fn merge(&mut self, states: &LargeBinaryArray, groups: &[usize], total: usize) -> Result<()> {
        self.buffer.merge(states, groups, total)
    }

    fn row_states(&self, rows: &Rows) -> Result<LargeBinaryArray> {
        let times = to_ticks(&rows.columns[0])?;
        let keep = |event: &Event| self.keep_foreign || event.mask != 0;
        Ok(Grouped::from_rows(events(&times, rows), rows.usable(&times), keep).into_states())
    }

    fn take_states(&mut self, emit: EmitTo) -> Result<LargeBinaryArray> {
        Ok(self.buffer.take(emit).into_states())
    }

    fn take_results(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        (self.finish)(&mut self.buffer.take(emit))
    }

    fn heap_bytes(&self) -> usize {
        self.buffer.heap_bytes()
    }
}
