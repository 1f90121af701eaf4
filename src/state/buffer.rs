//! The event buffer: the records of all groups in one flat list, grouped only when they leave.
//!
//! ```text
//! arrival order         group   2  0  2  1  0        counting sort     offsets  0     2  3     5
//!                       record  a  b  c  d  e       ------------->     records  b  e  d  a  c
//! ```
//!
//! Appending touches no memory that belongs to a group, and a group costs no allocation.

use bytemuck::Pod;
use datafusion::arrow::array::{Array, LargeBinaryArray};
use datafusion::arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::ArrowNativeType;
use datafusion::common::{Result, resources_err};
use datafusion::logical_expr::EmitTo;

use super::rows::includes;
use super::seen::Seen;
use super::stretches::Stretches;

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

#[derive(Clone, Debug)]
struct Chunk<R> {
    /// The group of each record or, if there are `lengths`, of each stretch of records.
    groups: Vec<u32>,
    lengths: Vec<usize>,
    records: Vec<R>,
}

const ROWS: usize = 0;
const STRETCHES: usize = 1;

impl<R: Pod> Chunk<R> {
    fn with_capacity(capacity: usize) -> Self {
        Self {
            groups: Vec::with_capacity(capacity),
            lengths: Vec::new(),
            records: Vec::with_capacity(capacity),
        }
    }

    fn heap_bytes(&self) -> usize {
        self.groups.capacity() * size_of::<u32>()
            + self.lengths.capacity() * size_of::<usize>()
            + self.records.capacity() * size_of::<R>()
    }

    fn count(&self, counts: &mut [usize]) {
        if self.lengths.is_empty() {
            self.groups.iter().for_each(|&group| counts[group as usize] += 1);
        }
        self.groups
            .iter()
            .zip(&self.lengths)
            .for_each(|(&group, length)| counts[group as usize] += length);
    }

    /// Moves the records to each group's `next` place. Finding all places first lets the cache misses
    /// of either step overlap, and saves a third of the time.
    fn place(self, next: &mut [usize], places: &mut Vec<usize>, grouped: &mut [R]) {
        let mut claim = |group: u32, length| {
            let next = &mut next[group as usize];
            std::mem::replace(next, *next + length)
        };
        places.clear();
        if self.lengths.is_empty() {
            places.extend(self.groups.iter().map(|&group| claim(group, 1)));
            return places
                .iter()
                .zip(self.records)
                .for_each(|(&place, record)| grouped[place] = record);
        }
        places.extend(
            self.groups.iter().zip(&self.lengths).map(|(&group, &length)| claim(group, length)),
        );
        let mut rest = &self.records[..];
        for (&place, &length) in places.iter().zip(&self.lengths) {
            grouped[place..][..length].copy_from_slice(&rest[..length]);
            rest = &rest[length..];
        }
    }
}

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

    /// Adds one record for each row that is `usable` and that `keep(group, record)` accepts.
    #[inline]
    pub fn append(
        &mut self,
        records: impl Iterator<Item = R>,
        groups: &[usize],
        usable: Option<&NullBuffer>,
        total: usize,
        keep: impl Fn(usize, &R) -> bool,
    ) -> Result<()> {
        self.mark(groups, usable, total)?;
        let open = self.make_room(ROWS, groups.len());
        let start = open.records.len();
        open.groups.extend(groups.iter().map(|&group| group as u32));
        open.records.extend(records);
        let (groups, records) = (&mut open.groups[start..], &mut open.records[start..]);
        let mut kept = records.len();
        if usable.is_some()
            || !groups.iter().zip(&*records).all(|(&group, record)| keep(group as usize, record))
        {
            kept = 0;
            // No branch on whether a row is kept: that could not be predicted.
            for row in 0..records.len() {
                let (group, record) = (groups[row], records[row]);
                (groups[kept], records[kept]) = (group, record);
                kept += usize::from(includes(usable, row) & keep(group as usize, &record));
            }
        }
        open.groups.truncate(start + kept);
        open.records.truncate(start + kept);
        self.len += kept;
        Ok(())
    }

    /// Adds a record for every row.
    #[inline]
    pub fn append_stretches(
        &mut self,
        records: impl ExactSizeIterator<Item = R>,
        stretches: &Stretches,
        total: usize,
    ) -> Result<()> {
        self.mark(stretches.groups, None, total)?;
        self.len += records.len();
        let open = self.make_room(STRETCHES, records.len());
        open.groups.extend(stretches.groups.iter().map(|&group| group as u32));
        open.lengths.extend(stretches.lengths());
        if open.records.is_empty() {
            // The last user's rows mostly go on in the next batch.
            open.records.reserve_exact(records.len() + records.len() / 16);
        }
        open.records.extend(records);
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
        if are_grouped(&chunks) {
            return Grouped::joined(chunks, count);
        }

        // `offsets[group + 1]` is a group's length, then its start, and at last its end.
        let mut offsets = vec![0; count + 1];
        chunks.iter().for_each(|chunk| chunk.count(&mut offsets[1..]));
        let length =
            offsets.iter_mut().fold(0, |start, slot| start + std::mem::replace(slot, start));
        let (mut records, mut places) = (bytemuck::zeroed_vec(length), Vec::new());
        chunks
            .into_iter()
            .for_each(|chunk| chunk.place(&mut offsets[1..], &mut places, &mut records));
        Grouped { offsets, records, nulls: None }
    }

    pub fn heap_bytes(&self) -> usize {
        let chunk_list = self.full.capacity() * size_of::<Chunk<R>>();
        self.full_bytes
            + self.open.iter().map(Chunk::heap_bytes).sum::<usize>()
            + chunk_list
            + self.seen.heap_bytes()
    }
}

/// Whether the records arrived group by group, as those of a sorted table do.
fn are_grouped<R>(chunks: &[Chunk<R>]) -> bool {
    let ends = chunks.iter().flat_map(|chunk| [chunk.groups.first(), chunk.groups.last()]);
    ends.flatten().is_sorted() && chunks.iter().all(|chunk| chunk.groups.is_sorted())
}

/// The records of consecutive groups, side by side.
#[derive(Debug)]
pub struct Grouped<R> {
    pub offsets: Vec<usize>,
    pub records: Vec<R>,
    /// NULL for the groups without a usable row.
    pub nulls: Option<NullBuffer>,
}

impl<R: FixedRecord> Grouped<R> {
    /// The records of `count` groups, from `chunks` that [`are_grouped`].
    fn joined(chunks: Vec<Chunk<R>>, count: usize) -> Self {
        let length: usize = chunks.iter().map(|chunk| chunk.records.len()).sum();
        let (mut offsets, mut records) = (vec![0; count + 1], Vec::new());
        for chunk in chunks {
            let (mut end, mut lengths) = (records.len(), chunk.lengths.iter());
            for group in chunk.groups {
                end += lengths.next().unwrap_or(&1);
                offsets[group as usize + 1] = end;
            }
            if records.is_empty() {
                records = chunk.records;
            } else {
                records.reserve_exact(length - records.len());
                records.extend(chunk.records);
            }
        }
        // A group without records ends where the one before it does.
        (1..=count).for_each(|group| offsets[group] = offsets[group].max(offsets[group - 1]));
        Self { offsets, records, nulls: None }
    }

    /// One group for each row, holding its record if it is `usable` and `keep` accepts it.
    pub fn from_rows(
        rows: impl ExactSizeIterator<Item = R>,
        usable: Option<NullBuffer>,
        keep: impl Fn(&R) -> bool,
    ) -> Self {
        let mut offsets = Vec::with_capacity(rows.len() + 1);
        let mut records = Vec::with_capacity(rows.len());
        offsets.push(0);
        for (row, record) in rows.enumerate() {
            if includes(usable.as_ref(), row) && keep(&record) {
                records.push(record);
            }
            offsets.push(records.len());
        }
        Self { offsets, records, nulls: usable }
    }

    /// The number of records of the largest group.
    pub fn longest(&self) -> usize {
        self.offsets.windows(2).map(|bounds| bounds[1] - bounds[0]).max().unwrap_or(0)
    }

    pub fn slices(&mut self) -> impl ExactSizeIterator<Item = &mut [R]> {
        let mut rest = self.records.as_mut_slice();
        self.offsets.windows(2).map(move |bounds| {
            let (group, others) = std::mem::take(&mut rest).split_at_mut(bounds[1] - bounds[0]);
            rest = others;
            group
        })
    }

    /// Lets `shorten` rewrite each group's records, and keeps as many as it says.
    pub fn shorten(&mut self, mut shorten: impl FnMut(&mut [R]) -> usize) {
        let (mut read, mut written) = (0, 0);
        for end in &mut self.offsets[1..] {
            let kept = shorten(&mut self.records[read..*end]);
            if written < read {
                self.records.copy_within(read..read + kept, written);
            }
            written += kept;
            read = std::mem::replace(end, written);
        }
        self.records.truncate(written);
    }

    /// The records' own bytes, without a copy.
    pub fn into_states(self) -> LargeBinaryArray {
        let offsets = self.offsets.into_iter().map(|offset| (offset * size_of::<R>()) as i64);
        let bytes = Buffer::from_vec(bytemuck::cast_vec::<R, R::Word>(self.records));
        LargeBinaryArray::new(OffsetBuffer::new(offsets.collect()), bytes, self.nulls)
    }
}
