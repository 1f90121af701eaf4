//! The state of a function over events that carry values of any type.
//!
//! A partial state is a run of records, each followed by its labels.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use datafusion::arrow::array::{Array, ArrayRef, LargeBinaryArray};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use super::budget::Budget;
use super::buffer::{EventBuffer, FixedRecord, Grouped};
use super::group_state::{BoundCall, GroupState, NeededRows};
use super::label_codec::{LabelCodec, read_labels};
use super::rows::{InputRows, includes};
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

/// To double would briefly take three times the memory, and only twice is allowed for.
fn make_room(bytes: &mut Vec<u8>, most: usize) {
    if bytes.capacity() - bytes.len() < most {
        bytes.reserve_exact(most.max(bytes.len() / 2));
    }
}

/// The rows of the groups that are being emitted.
pub struct LabeledGroups<const N: usize> {
    groups: Grouped<LabeledRecord>,
    bytes: Vec<u8>,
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
            rows.clear();
            rows.extend(self.groups.records[bounds[0]..bounds[1]].iter().map(|entry| {
                let labels = read_labels(&self.bytes[entry.labels as usize..]).0;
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
    bytes: Vec<u8>,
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
        let (buffer, bytes) = Default::default();
        Ok(BoundCall::new(
            Self { buffer, bytes, codecs, needs: needs.clone(), payload, finish },
            needs,
        ))
    }

    /// The needed ones among `rows`; `None` for all.
    fn needed(&self, rows: &InputRows) -> Option<NullBuffer> {
        match self.needs {
            NeededRows::All | NeededRows::WithKey(_) => None,
            NeededRows::WithCondition => {
                let masks = &rows.masks[0];
                Some(BooleanBuffer::collect_bool(masks.len(), |row| masks[row] != 0).into())
            }
            NeededRows::WithValue => {
                let present = rows.columns[1..].iter().map(|column| column.logical_nulls());
                present.reduce(|a, b| Some((a?.inner() | b?.inner()).into()))?
            }
        }
    }

    /// An entry for each row, and which of them matter. The labels of those are appended to `bytes`.
    fn entries(
        &self,
        rows: &InputRows,
        bytes: &mut Vec<u8>,
    ) -> Result<(Vec<LabeledRecord>, Option<NullBuffer>)> {
        let (times, payload) = (to_ticks(&rows.columns[0])?, (self.payload)(rows)?);
        let wanted = NullBuffer::union(self.needed(rows).as_ref(), payload.wanted.as_ref());
        let wanted = NullBuffer::union(rows.usable(&times).as_ref(), wanted.as_ref());
        let columns = self.codecs.iter().zip(&payload.labels);
        let columns = columns.map(|(codec, values)| codec.encode(values.as_ref()));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        make_room(bytes, columns.iter().map(|column| column.most_bytes(times.len())).sum());
        let entry = |(row, &time): (usize, &i64)| {
            let labels = bytes.len() as u64;
            if includes(wanted.as_ref(), row) {
                columns.iter().for_each(|column| column.write(row, bytes));
            }
            let mask = rows.masks.first().map_or(0, |masks| masks[row]);
            LabeledRecord {
                event: Event { time, mask },
                word: payload.words.as_ref().map_or(0, |words| words[row]),
                labels,
            }
        };
        Ok((times.values().iter().enumerate().map(entry).collect(), wanted))
    }

    fn states(groups: &Grouped<LabeledRecord>, bytes: &[u8]) -> LargeBinaryArray {
        let mut states = Vec::<u8>::with_capacity(groups.records.len() * HEAD + bytes.len());
        let lengths = groups.offsets.windows(2).map(|bounds| {
            let start = states.len();
            for entry in &groups.records[bounds[0]..bounds[1]] {
                states.extend(&bytemuck::bytes_of(entry)[..HEAD]);
                states.extend(read_labels::<N>(&bytes[entry.labels as usize..]).1);
            }
            states.len() - start
        });
        LargeBinaryArray::new(OffsetBuffer::from_lengths(lengths), states.into(), None)
    }

    fn take(&mut self, emit: EmitTo) -> LabeledGroups<N> {
        let (groups, bytes) = (self.buffer.take(emit), std::mem::take(&mut self.bytes));
        for entry in self.buffer.records_mut() {
            let labels = read_labels::<N>(&bytes[entry.labels as usize..]).1;
            entry.labels = self.bytes.len() as u64;
            self.bytes.extend(labels);
        }
        LabeledGroups { groups, bytes, codecs: self.codecs.clone() }
    }
}

impl<const N: usize, P, F> GroupState for LabeledEvents<N, P, F>
where
    P: Fn(&InputRows) -> Result<Payload<N>> + Clone + Send + Sync + 'static,
    F: FnMut(&LabeledGroups<N>, &mut Budget) -> Result<ArrayRef> + Clone + Send + Sync + 'static,
{
    fn update(&mut self, rows: &InputRows, groups: &[usize], total: usize) -> Result<()> {
        let mut bytes = std::mem::take(&mut self.bytes);
        let entries = self.entries(rows, &mut bytes);
        self.bytes = bytes;
        let (entries, wanted) = entries?;
        self.buffer.append(entries.into_iter(), groups, wanted.as_ref(), total, |_, _| true)
    }

    fn merge(&mut self, states: &LargeBinaryArray, groups: &[usize], total: usize) -> Result<()> {
        self.buffer.mark(groups, None, total)?;
        make_room(&mut self.bytes, states.offsets().lengths().sum());
        let mut entries = Vec::new();
        for (state, &group) in states.iter().zip(groups) {
            let mut state = state.unwrap_or_default();
            while let Some((head, rest)) = state.split_at_checked(HEAD) {
                let (mut entry, labels) = (
                    LabeledRecord { labels: self.bytes.len() as u64, ..LabeledRecord::zeroed() },
                    read_labels::<N>(rest).1,
                );
                bytemuck::bytes_of_mut(&mut entry)[..HEAD].copy_from_slice(head);
                self.bytes.extend(labels);
                entries.push(entry);
                state = &rest[labels.len()..];
            }
            self.buffer.extend(group, entries.drain(..));
        }
        Ok(())
    }

    fn row_states(&self, rows: &InputRows) -> Result<LargeBinaryArray> {
        let mut bytes = Vec::new();
        let (entries, wanted) = self.entries(rows, &mut bytes)?;
        Ok(Self::states(&Grouped::from_rows(entries.into_iter(), wanted, |_| true), &bytes))
    }

    fn take_states(&mut self, emit: EmitTo) -> Result<LargeBinaryArray> {
        let taken = self.take(emit);
        Ok(Self::states(&taken.groups, &taken.bytes))
    }

    fn take_results(&mut self, emit: EmitTo, budget: &mut Budget) -> Result<ArrayRef> {
        let taken = self.take(emit);
        (self.finish)(&taken, budget)
    }

    fn heap_bytes(&self) -> usize {
        self.buffer.heap_bytes() + self.bytes.capacity()
    }
}
