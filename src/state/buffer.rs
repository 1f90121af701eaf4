//! The event buffer: the records of all groups in one flat list, grouped only when they leave.
//!
//! Appending touches no memory that belongs to a group, and a group costs no allocation.

use bytemuck::Pod;
use datafusion::arrow::array::{Array, LargeBinaryArray};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::ArrowNativeType;
use datafusion::common::{Result, resources_err};
use datafusion::logical_expr::EmitTo;

use super::chunks::{Chunk, group};
use super::grouped::Grouped;
use super::row_groups::RowGroups;
use super::seen::Seen;

/// Records in a chunk. Chunks never move, so growing costs neither a copy nor twice the memory.
const CHUNK: usize = 16 * 1024;

/// What the buffer can hold.
pub trait FixedRecord: Pod + Send + Sync {
    /// A number with the record's alignment, so that Arrow can take over a vector of records.
    type Word: ArrowNativeType + Pod;
}

impl FixedRecord for i64 {
    type Word = i64;
}

/// Fixed-size records for any number of groups.
#[derive(Clone, Debug)]
pub struct EventBuffer<R> {
    full: Vec<Chunk<R>>,
    full_bytes: usize,
    /// For single rows, and for stretches.
    open: [Chunk<R>; 2],
    len: usize,
    seen: Seen,
}

const ROWS: usize = 0;
const STRETCHES: usize = 1;

impl<R: Pod> Default for EventBuffer<R> {
    fn default() -> Self {
        let open = [ROWS, STRETCHES].map(|_| Chunk::with_capacity(0));
        Self { full: Vec::new(), full_bytes: 0, open, len: 0, seen: Seen::default() }
    }
}

impl<R: FixedRecord> EventBuffer<R> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn groups(&self) -> usize {
        self.seen.groups()
    }

    /// Adds the record of each row that is `usable` and `needed`; `None` is all rows. A group whose
    /// usable rows are not needed is empty, but not NULL.
    #[inline]
    pub fn append(
        &mut self,
        records: impl ExactSizeIterator<Item = R>,
        groups: &RowGroups,
        usable: Option<&NullBuffer>,
        needed: Option<&NullBuffer>,
        total: usize,
    ) -> Result<()> {
        let wanted = NullBuffer::union(usable, needed).filter(|rows| rows.null_count() > 0);
        let (wanted, rows) = (wanted.map(NullBuffer::into_inner), records.len());
        let open = match groups {
            RowGroups::InStretches(stretches) if usable.is_none() => {
                self.mark(stretches.groups, None, total)?;
                let open = self.make_room(STRETCHES, rows);
                open.groups.extend(stretches.groups.iter().map(|&group| group as u32));
                stretches.count(wanted.as_ref(), &mut open.lengths);
                if open.records.is_empty() {
                    // The last user's rows mostly go on in the next batch.
                    open.records.reserve_exact(rows + rows / 16);
                }
                open
            }
            _ => {
                self.mark(groups.of_rows(), usable, total)?;
                let open = self.make_room(ROWS, rows);
                let groups = groups.of_rows().iter().map(|&group| group as u32);
                extend_with_wanted(&mut open.groups, groups, wanted.as_ref());
                open
            }
        };
        self.len += extend_with_wanted(&mut open.records, records, wanted.as_ref());
        Ok(())
    }

    /// Adds the records in `states`, which [`Grouped::into_states`] wrote.
    pub fn merge(
        &mut self,
        states: &LargeBinaryArray,
        groups: &[usize],
        total: usize,
    ) -> Result<()> {
        self.mark(groups, states.nulls(), total)?;
        for (state, &group) in states.iter().zip(groups) {
            let records = state.unwrap_or_default().chunks_exact(size_of::<R>());
            self.extend(group, records.map(bytemuck::pod_read_unaligned));
        }
        Ok(())
    }

    pub fn records_mut(&mut self) -> impl Iterator<Item = &mut R> {
        self.full.iter_mut().chain(&mut self.open).flat_map(|chunk| &mut chunk.records)
    }

    /// Makes the groups of some rows known.
    pub fn mark(
        &mut self,
        groups: &[usize],
        usable: Option<&NullBuffer>,
        total: usize,
    ) -> Result<()> {
        if u32::try_from(total).is_err() {
            return resources_err!("more than 2^32 groups in one partition: use more partitions");
        }
        self.seen.mark(groups, usable, total);
        Ok(())
    }

    #[inline]
    pub fn extend(&mut self, group: usize, records: impl ExactSizeIterator<Item = R>) {
        let length = records.len();
        if length > 0 {
            let open = self.make_room(STRETCHES, length);
            open.groups.push(group as u32);
            open.lengths.push(length);
            open.records.extend(records);
            self.len += length;
        }
    }

    #[inline]
    fn make_room(&mut self, kind: usize, most: usize) -> &mut Chunk<R> {
        let open = &mut self.open[kind];
        let end = open.records.len() + most;
        if end > CHUNK.max(open.records.capacity()) && !open.records.is_empty() {
            let mut full = std::mem::replace(open, Chunk::with_capacity(CHUNK.max(most)));
            full.groups.shrink_to_fit();
            full.lengths.shrink_to_fit();
            full.records.shrink_to_fit();
            self.full_bytes += full.heap_bytes();
            self.full.push(full);
        }
        open
    }

    /// Removes groups, and renumbers the ones that stay.
    pub fn take(&mut self, emit: EmitTo) -> Grouped<R> {
        let (count, nulls) = self.seen.take(emit);
        let mut all = self.take_records(count + self.groups());
        if self.groups() > 0 {
            for (group, records) in all.slices().skip(count).enumerate() {
                self.extend(group, records.iter().copied());
            }
            all.offsets.truncate(count + 1);
            all.records.truncate(all.offsets[count]);
            all.records.shrink_to_fit();
        }
        Grouped { nulls, ..all }
    }

    /// Lets `shorten` reorder each group's records, and keeps as many as it says.
    pub fn compact(&mut self, mut shorten: impl FnMut(usize, &mut [R]) -> usize) {
        let mut all = self.take_records(self.groups());
        for (group, records) in all.slices().enumerate() {
            let kept = shorten(group, records);
            self.extend(group, records[..kept].iter().copied());
        }
    }

    fn take_records(&mut self, count: usize) -> Grouped<R> {
        let emptied = Self { seen: std::mem::take(&mut self.seen), ..Self::default() };
        let Self { full: mut chunks, open, .. } = std::mem::replace(self, emptied);
        chunks.extend(open);
        group(chunks, count)
    }

    pub fn heap_bytes(&self) -> usize {
        let chunk_list = self.full.capacity() * size_of::<Chunk<R>>();
        self.full_bytes
            + self.open.iter().map(Chunk::heap_bytes).sum::<usize>()
            + chunk_list
            + self.seen.heap_bytes()
    }
}

/// Says how many of the `values` it has added.
#[inline]
fn extend_with_wanted<T: Copy>(
    all: &mut Vec<T>,
    values: impl Iterator<Item = T>,
    wanted: Option<&BooleanBuffer>,
) -> usize {
    let start = all.len();
    all.extend(values);
    if let Some(wanted) = wanted {
        let (added, mut kept) = (&mut all[start..], 0);
        for row in wanted.set_indices() {
            added[kept] = added[row];
            kept += 1;
        }
        all.truncate(start + kept);
    }
    all.len() - start
}
