//! The state of a function over each group's events in standard order.

use bytemuck::{Pod, Zeroable};
use datafusion::arrow::array::{ArrayRef, LargeBinaryArray};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use super::budget::Budget;
use super::buffer::{EventBuffer, FixedRecord};
use super::group_state::{BoundCall, GroupState, NeededRows};
use super::grouped::Grouped;
use super::row_groups::RowGroups;
use super::rows::{InputRows, Masks};
use crate::call::to_ticks;
use crate::kernel::UserKernel;
use crate::kernel::event::{Event, sort};

/// An [`Event`] of up to eight conditions, in 9 bytes instead of 16. Most of the buffer's time goes
/// into touching new memory, so smaller records are faster.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Narrow {
    time: i64,
    mask: u8,
}

impl FixedRecord for Narrow {
    type Word = u8;
}

impl FixedRecord for Event {
    type Word = u64;
}

/// An event as the buffer holds it. Its mask is a [`FixedRecord::Word`].
trait EventRecord: FixedRecord + Into<Event> {
    fn masks(masks: &Masks) -> ScalarBuffer<Self::Word>;

    fn new(time: i64, mask: Self::Word) -> Self;
}

impl EventRecord for Narrow {
    fn masks(masks: &Masks) -> ScalarBuffer<u8> {
        masks.narrow()
    }

    fn new(time: i64, mask: u8) -> Self {
        Self { time, mask }
    }
}

impl EventRecord for Event {
    fn masks(masks: &Masks) -> ScalarBuffer<u64> {
        masks.wide()
    }

    fn new(time: i64, mask: u64) -> Self {
        Self { time, mask }
    }
}

impl From<Narrow> for Event {
    fn from(Narrow { time, mask }: Narrow) -> Self {
        Self { time, mask: mask.into() }
    }
}

/// The events of the groups that are being emitted.
pub struct Histories {
    records: EventRecords,
    /// NULL for the groups without a usable row.
    pub nulls: Option<NullBuffer>,
}

enum EventRecords {
    Narrow(Grouped<Narrow>),
    Wide(Grouped<Event>),
}

impl Histories {
    /// Runs `kernel` on each group's events in standard order, and gives the answers to `emit`.
    pub fn run<K: UserKernel<Event>>(
        &mut self,
        kernel: &mut K,
        budget: &mut Budget,
        emit: impl FnMut(K::Answer, &mut Budget) -> Result<()>,
    ) -> Result<()> {
        match &mut self.records {
            EventRecords::Narrow(groups) => run(groups, kernel, budget, emit),
            EventRecords::Wide(groups) => run(groups, kernel, budget, emit),
        }
    }

    /// The same for answers of a fixed size: one `value` for each group.
    pub fn values<K: UserKernel<Event>, T>(
        &mut self,
        kernel: &mut K,
        budget: &mut Budget,
        value: impl Fn(K::Answer) -> T,
    ) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(match &self.records {
            EventRecords::Narrow(groups) => groups.offsets.len() - 1,
            EventRecords::Wide(groups) => groups.offsets.len() - 1,
        });
        self.run(kernel, budget, |answer, _| {
            values.push(value(answer));
            Ok(())
        })?;
        Ok(values)
    }
}

fn run<R: FixedRecord + Into<Event>, K: UserKernel<Event>>(
    groups: &mut Grouped<R>,
    kernel: &mut K,
    budget: &mut Budget,
    mut emit: impl FnMut(K::Answer, &mut Budget) -> Result<()>,
) -> Result<()> {
    let mut events = bytemuck::zeroed_vec::<Event>(groups.longest());
    for records in groups.slices() {
        if let Some(answer) = kernel.at_a_glance(records.iter().copied().map(R::into)) {
            emit(answer, budget)?;
            continue;
        }
        // The rows of a sorted table need no sort, unless two of them are tied.
        let (mut met, mut rises, mut latest) = (0, true, i64::MIN);
        // One loop for both, since the end of each is mispredicted.
        let events = &mut events[..records.len()];
        for (event, &record) in events.iter_mut().zip(&*records) {
            *event = record.into();
            (met, rises, latest) = (met | event.mask, rises & (latest < event.time), event.time);
        }
        let answer = match kernel.obvious(met) {
            Some(answer) => answer,
            None => {
                if !rises {
                    sort(events);
                }
                budget.scratch(kernel.scratch_bytes(events))?;
                kernel.answer(events)
            }
        };
        emit(answer, budget)?;
    }
    Ok(())
}

/// A call whose state buffers the time and the conditions of each row that it `needs`, and gives them
/// to `finish` at the end.
pub fn events<F>(conditions: usize, needs: NeededRows, finish: F) -> BoundCall
where
    F: FnMut(Histories, &mut Budget) -> Result<ArrayRef> + Clone + Send + Sync + 'static,
{
    if conditions <= 8 {
        Events::bind(EventRecords::Narrow, needs, finish)
    } else {
        Events::bind(EventRecords::Wide, needs, finish)
    }
}

#[derive(Clone)]
struct Events<R, F> {
    buffer: EventBuffer<R>,
    wrap: fn(Grouped<R>) -> EventRecords,
    needs: NeededRows,
    finish: F,
}

impl<R: FixedRecord + Into<Event>, F> Events<R, F> {
    fn bind(wrap: fn(Grouped<R>) -> EventRecords, needs: NeededRows, finish: F) -> BoundCall
    where
        Self: GroupState + 'static,
    {
        BoundCall::new(
            Self { buffer: EventBuffer::default(), wrap, needs: needs.clone(), finish },
            needs,
        )
    }

    /// The needed ones among `rows`; `None` for all.
    fn needed(&self, rows: &InputRows) -> Option<NullBuffer> {
        (self.needs == NeededRows::WithCondition).then(|| rows.masks[0].with_condition())?
    }
}

fn records<R: EventRecord>(times: &[i64], masks: &[R::Word]) -> impl ExactSizeIterator<Item = R> {
    times.iter().zip(masks).map(|(&time, &mask)| R::new(time, mask))
}

impl<R, F> GroupState for Events<R, F>
where
    R: EventRecord,
    F: FnMut(Histories, &mut Budget) -> Result<ArrayRef> + Clone + Send + Sync + 'static,
{
    fn update(&mut self, rows: &InputRows, groups: &RowGroups, total: usize) -> Result<()> {
        let (times, masks) = (to_ticks(&rows.columns[0])?, R::masks(&rows.masks[0]));
        let (records, usable) = (records(times.values(), &masks), rows.usable(&times));
        self.buffer.append(records, groups, usable.as_ref(), self.needed(rows).as_ref(), total)
    }

    fn merge(&mut self, states: &LargeBinaryArray, groups: &[usize], total: usize) -> Result<()> {
        self.buffer.merge(states, groups, total)
    }

    fn row_states(&self, rows: &InputRows) -> Result<LargeBinaryArray> {
        let (times, masks) = (to_ticks(&rows.columns[0])?, R::masks(&rows.masks[0]));
        let (records, needed) = (records::<R>(times.values(), &masks), self.needed(rows));
        Ok(Grouped::from_rows(records, rows.usable(&times), needed.as_ref()).into_states())
    }

    fn take_states(&mut self, emit: EmitTo) -> Result<LargeBinaryArray> {
        Ok(self.buffer.take(emit).into_states())
    }

    fn take_results(&mut self, emit: EmitTo, budget: &mut Budget) -> Result<ArrayRef> {
        let mut groups = self.buffer.take(emit);
        let (longest, nulls) = (groups.longest(), groups.nulls.take());
        // One group's events are widened, and then sorted with as much room again.
        budget.spend(longest * 2 * size_of::<Event>() + size_of_val(&groups.offsets[..]))?;
        (self.finish)(Histories { records: (self.wrap)(groups), nulls }, budget)
    }

    fn heap_bytes(&self) -> usize {
        self.buffer.heap_bytes()
    }
}
