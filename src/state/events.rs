//! The state of a function over each group's events in standard order.

use bytemuck::{Pod, Zeroable};
use datafusion::arrow::array::{ArrayRef, Int64Array, LargeBinaryArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use super::buffer::{EventBuffer, Grouped, Record};
use super::time::to_ticks;
use super::{Budget, GroupState, Rows};
use crate::kernel::event::{Event, sort};

/// An [`Event`] of up to eight conditions. Fresh memory is the buffer's main cost, and this needs little more than half.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Narrow {
    time: i64,
    mask: u8,
}

impl Record for Narrow {
    type Word = u8;
}

impl Record for Event {
    type Word = u64;
}

impl From<Event> for Narrow {
    fn from(Event { time, mask }: Event) -> Self {
        Self { time, mask: mask as u8 }
    }
}

impl From<Narrow> for Event {
    fn from(Narrow { time, mask }: Narrow) -> Self {
        Self { time, mask: mask.into() }
    }
}

/// The events of the groups that are being emitted.
pub struct Histories {
    records: Records,
    /// The number of events of the largest group.
    pub longest: usize,
    /// NULL for the groups without a usable row.
    pub nulls: Option<NullBuffer>,
}

enum Records {
    Narrow(Grouped<Narrow>),
    Wide(Grouped<Event>),
}

impl Histories {
    /// Runs a kernel on each group's events in standard order. Most users never take the later steps,
    /// so `obvious` may answer first, from the conditions that any event meets.
    pub fn map<T>(
        &mut self,
        obvious: impl Fn(u64) -> Option<T>,
        kernel: impl FnMut(&[Event]) -> T,
    ) -> Vec<T> {
        match &mut self.records {
            Records::Narrow(groups) => map(groups, obvious, kernel),
            Records::Wide(groups) => map(groups, obvious, kernel),
        }
    }
}

fn map<R: Record + Into<Event>, T>(
    groups: &mut Grouped<R>,
    obvious: impl Fn(u64) -> Option<T>,
    mut kernel: impl FnMut(&[Event]) -> T,
) -> Vec<T> {
    let mut events = Vec::new();
    let run = |records: &mut [R]| {
        let records = records.iter().copied().map(R::into);
        obvious(records.clone().fold(0, |met, event| met | event.mask)).unwrap_or_else(|| {
            events.clear();
            events.reserve_exact(records.len());
            events.extend(records);
            sort(&mut events);
            kernel(&events)
        })
    };
    groups.slices().map(run).collect()
}

/// The state that buffers `(time, conditions)` rows, and gives them to `finish` at the end. Rows that
/// meet no condition are dropped on arrival, unless `keep_foreign`.
pub fn events<F>(conditions: usize, keep_foreign: bool, finish: F) -> Box<dyn GroupState>
where
    F: FnMut(Histories, &mut Budget) -> Result<ArrayRef> + Clone + Send + Sync + 'static,
{
    if conditions <= 8 {
        Box::new(Events {
            buffer: EventBuffer::default(),
            wrap: Records::Narrow,
            keep_foreign,
            finish,
        })
    } else {
        Box::new(Events {
            buffer: EventBuffer::default(),
            wrap: Records::Wide,
            keep_foreign,
            finish,
        })
    }
}

#[derive(Clone)]
struct Events<R, F> {
    buffer: EventBuffer<R>,
    wrap: fn(Grouped<R>) -> Records,
    keep_foreign: bool,
    finish: F,
}

fn records<'a, R: From<Event>>(
    times: &'a Int64Array,
    rows: &'a Rows,
) -> impl ExactSizeIterator<Item = R> + 'a {
    times
        .values()
        .iter()
        .zip(rows.masks[0].iter())
        .map(|(&time, &mask)| Event { time, mask }.into())
}

impl<R, F> GroupState for Events<R, F>
where
    R: Record + From<Event> + Into<Event>,
    F: FnMut(Histories, &mut Budget) -> Result<ArrayRef> + Clone + Send + Sync + 'static,
{
    fn update(&mut self, rows: &Rows, groups: &[usize], total: usize) -> Result<()> {
        let (times, keep_foreign) = (to_ticks(&rows.columns[0])?, self.keep_foreign);
        let keep = |_, &record: &R| keep_foreign | (record.into().mask != 0);
        self.buffer.append(records(&times, rows), groups, rows.usable(&times).as_ref(), total, keep)
    }

    fn merge(&mut self, states: &LargeBinaryArray, groups: &[usize], total: usize) -> Result<()> {
        self.buffer.merge(states, groups, total)
    }

    fn row_states(&self, rows: &Rows) -> Result<LargeBinaryArray> {
        let times = to_ticks(&rows.columns[0])?;
        let keep = |&record: &R| self.keep_foreign || record.into().mask != 0;
        Ok(Grouped::from_rows(records(&times, rows), rows.usable(&times), keep).into_states())
    }

    fn take_states(&mut self, emit: EmitTo) -> Result<LargeBinaryArray> {
        Ok(self.buffer.take(emit).into_states())
    }

    fn take_results(&mut self, emit: EmitTo, budget: &mut Budget) -> Result<ArrayRef> {
        let mut groups = self.buffer.take(emit);
        let (longest, nulls) = (groups.longest(), groups.nulls.take());
        // One group's events are widened, and then sorted with as much room again.
        budget.spend(longest * 2 * size_of::<Event>() + size_of_val(&groups.offsets[..]))?;
        (self.finish)(Histories { records: (self.wrap)(groups), longest, nulls }, budget)
    }

    fn heap_bytes(&self) -> usize {
        self.buffer.heap_bytes()
    }
}
