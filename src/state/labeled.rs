//! The state of a function over events that carry values of any type.
//!
//! A partial state is a run of records, each followed by its labels.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use datafusion::arrow::array::{Array, ArrayRef, LargeBinaryArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use super::budget::Budget;
use super::buffer::{EventBuffer, FixedRecord};
use super::group_state::{BoundCall, GroupState, NeededRows};
use super::grouped::Grouped;
use super::label_codec::{LabelCodec, read_labels};
use super::label_store::LabelStore;
use super::row_groups::RowGroups;
use super::rows::{InputRows, Masks};
use crate::call::to_ticks;
use crate::kernel::UserKernel;
use crate::kernel::event::{Event, LabelBytes};

/// What a function takes from a batch besides times and conditions.
pub struct Payload<const N: usize> {
    /// `None` for an option that the call leaves out.
    pub labels: [Option<ArrayRef>; N],
    /// One more word for each row.
    pub words: Option<ScalarBuffer<u64>>,
    /// Leaves out more rows than the call's [`NeededRows`] do. `None` leaves out none.
    pub wanted: Option<NullBuffer>,
}

/// A row on its way to a kernel.
#[derive(Clone, Copy)]
pub struct Labeled<'a, const N: usize> {
    pub event: Event,
    pub word: u64,
    pub labels: [LabelBytes<'a>; N],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LabeledRecord {
    event: Event,
    word: u64,
    /// Where its labels start.
    labels: u64,
}

impl FixedRecord for LabeledRecord {
    type Word = u64;
}

/// The bytes of a [`LabeledRecord`] that a partial state holds.
const HEAD: usize = size_of::<LabeledRecord>() - size_of::<u64>();

/// The rows of the groups that are being emitted.
pub struct LabeledGroups<const N: usize> {
    groups: Grouped<LabeledRecord>,
    labels: LabelStore,
    codecs: Arc<[LabelCodec]>,
}

impl<const N: usize> LabeledGroups<N> {
    /// Runs `kernel` on each group, and gives the answers to `emit`. `to_row` makes the kernel's rows.
    pub fn run<'a, R, K: UserKernel<R>>(
        &'a self,
        to_row: impl Fn(Labeled<'a, N>) -> R,
        kernel: &mut K,
        budget: &mut Budget,
        mut emit: impl FnMut(K::Answer, &mut Budget) -> Result<()>,
    ) -> Result<()> {
        let longest = self.groups.longest();
        budget.spend(longest * size_of::<R>())?;
        let mut rows = Vec::with_capacity(longest);
        for bounds in self.groups.offsets.windows(2) {
            let records = &self.groups.records[bounds[0]..bounds[1]];
            let met = records.iter().fold(0, |met, entry| met | entry.event.mask);
            if let Some(answer) = kernel.obvious(met) {
                emit(answer, budget)?;
                continue;
            }
            rows.clear();
            rows.extend(records.iter().map(|entry| {
                let labels = read_labels(self.labels.at(entry.labels)).0;
                to_row(Labeled { event: entry.event, word: entry.word, labels })
            }));
            K::sort(&mut rows);
            budget.scratch(kernel.scratch_bytes(&rows))?;
            emit(kernel.answer(&rows), budget)?;
        }
        Ok(())
    }

    /// The values that some labels of one `column` stand for.
    pub fn values(
        &self,
        column: usize,
        labels: &[LabelBytes],
        budget: &mut Budget,
    ) -> Result<ArrayRef> {
        self.codecs[column].decode(labels, budget)
    }
}

#[derive(Clone)]
pub struct LabeledEvents<const N: usize, P, F> {
    buffer: EventBuffer<LabeledRecord>,
    labels: LabelStore,
    codecs: Arc<[LabelCodec]>,
    needs: NeededRows,
    payload: P,
    finish: F,
}

impl<const N: usize, P, F> LabeledEvents<N, P, F>
where
    P: Fn(&InputRows) -> Result<Payload<N>> + Clone + Send + Sync + 'static,
    F: FnMut(&LabeledGroups<N>, &mut Budget) -> Result<ArrayRef> + Clone + Send + Sync + 'static,
{
    pub fn bind(
        types: [&DataType; N],
        needs: NeededRows,
        payload: P,
        finish: F,
    ) -> Result<BoundCall> {
        let codecs = types.into_iter().map(LabelCodec::new).collect::<Result<_>>()?;
        let (buffer, labels) = Default::default();
        Ok(BoundCall::new(
            Self { buffer, labels, codecs, needs: needs.clone(), payload, finish },
            needs,
        ))
    }

    /// The needed ones among `rows`; `None` for all.
    fn needed(&self, rows: &InputRows) -> Option<NullBuffer> {
        match self.needs {
            NeededRows::All | NeededRows::WithKey(_) => None,
            NeededRows::WithCondition => rows.masks[0].with_condition(),
            NeededRows::WithValue => {
                let present = rows.columns[1..].iter().map(|column| column.logical_nulls());
                present.reduce(|a, b| Some((a?.inner() | b?.inner()).into()))?
            }
        }
    }

    /// An entry for each row, and which of them matter. The labels of those go to the `store`.
    fn entries(
        &self,
        rows: &InputRows,
        store: &mut LabelStore,
    ) -> Result<(impl ExactSizeIterator<Item = LabeledRecord> + use<N, P, F>, Option<NullBuffer>)>
    {
        let (times, payload) = (to_ticks(&rows.columns[0])?, (self.payload)(rows)?);
        let wanted = NullBuffer::union(self.needed(rows).as_ref(), payload.wanted.as_ref());
        let wanted = NullBuffer::union(rows.usable(&times).as_ref(), wanted.as_ref());
        let wanted = wanted.filter(|wanted| wanted.null_count() > 0);
        let columns = self.codecs.iter().zip(&payload.labels);
        let columns = columns.map(|(codec, values)| codec.encode(values.as_ref()));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let places = store.add_rows(&columns, times.len(), wanted.as_ref());
        let (masks, words) = (rows.masks.first().map(Masks::wide), payload.words);
        let entry = move |(row, labels)| LabeledRecord {
            event: Event {
                time: times.value(row),
                mask: masks.as_ref().map_or(0, |masks| masks[row]),
            },
            word: words.as_ref().map_or(0, |words| words[row]),
            labels,
        };
        Ok((places.into_iter().enumerate().map(entry), wanted))
    }

    /// The same for this state's own store.
    fn own_entries(
        &mut self,
        rows: &InputRows,
    ) -> Result<(impl ExactSizeIterator<Item = LabeledRecord> + use<N, P, F>, Option<NullBuffer>)>
    {
        let mut store = std::mem::take(&mut self.labels);
        let entries = self.entries(rows, &mut store);
        self.labels = store;
        entries
    }

    fn states(groups: &Grouped<LabeledRecord>, labels: &LabelStore) -> LargeBinaryArray {
        let bytes = groups.records.len() * HEAD + labels.unshared_bytes();
        let mut states = Vec::<u8>::with_capacity(bytes);
        let lengths = groups.offsets.windows(2).map(|bounds| {
            let start = states.len();
            for entry in &groups.records[bounds[0]..bounds[1]] {
                states.extend(&bytemuck::bytes_of(entry)[..HEAD]);
                states.extend(read_labels::<N>(labels.at(entry.labels)).1);
            }
            states.len() - start
        });
        LargeBinaryArray::new(OffsetBuffer::from_lengths(lengths), states.into(), None)
    }

    fn take(&mut self, emit: EmitTo) -> LabeledGroups<N> {
        let (groups, labels) = (self.buffer.take(emit), std::mem::take(&mut self.labels));
        for entry in self.buffer.records_mut() {
            entry.labels = self.labels.add(read_labels::<N>(labels.at(entry.labels)).1);
        }
        LabeledGroups { groups, labels, codecs: self.codecs.clone() }
    }
}

impl<const N: usize, P, F> GroupState for LabeledEvents<N, P, F>
where
    P: Fn(&InputRows) -> Result<Payload<N>> + Clone + Send + Sync + 'static,
    F: FnMut(&LabeledGroups<N>, &mut Budget) -> Result<ArrayRef> + Clone + Send + Sync + 'static,
{
    fn update(&mut self, rows: &InputRows, groups: &RowGroups, total: usize) -> Result<()> {
        let (entries, wanted) = self.own_entries(rows)?;
        self.buffer.append(entries, groups, None, wanted.as_ref(), total)
    }

    fn merge(&mut self, states: &LargeBinaryArray, groups: &[usize], total: usize) -> Result<()> {
        self.buffer.mark(groups, None, total)?;
        self.labels.make_room(states.offsets().lengths().sum());
        let mut entries = Vec::new();
        for (state, &group) in states.iter().zip(groups) {
            let mut state = state.unwrap_or_default();
            while let Some((head, rest)) = state.split_at_checked(HEAD) {
                let labels = read_labels::<N>(rest).1;
                let mut entry =
                    LabeledRecord { labels: self.labels.add(labels), ..LabeledRecord::zeroed() };
                bytemuck::bytes_of_mut(&mut entry)[..HEAD].copy_from_slice(head);
                entries.push(entry);
                state = &rest[labels.len()..];
            }
            self.buffer.extend(group, entries.drain(..));
        }
        Ok(())
    }

    fn row_states(&self, rows: &InputRows) -> Result<LargeBinaryArray> {
        let mut labels = LabelStore::default();
        let (entries, wanted) = self.entries(rows, &mut labels)?;
        Ok(Self::states(&Grouped::from_rows(entries, wanted, None), &labels))
    }

    fn take_states(&mut self, emit: EmitTo) -> Result<LargeBinaryArray> {
        let taken = self.take(emit);
        Ok(Self::states(&taken.groups, &taken.labels))
    }

    fn take_results(&mut self, emit: EmitTo, budget: &mut Budget) -> Result<ArrayRef> {
        let taken = self.take(emit);
        (self.finish)(&taken, budget)
    }

    fn heap_bytes(&self) -> usize {
        self.buffer.heap_bytes() + self.labels.heap_bytes()
    }
}
