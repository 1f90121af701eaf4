//! Records as they leave the event buffer.

use datafusion::arrow::array::LargeBinaryArray;
use datafusion::arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};

use super::buffer::FixedRecord;
use super::rows::includes;

/// The records of consecutive groups, side by side.
#[derive(Debug)]
pub struct Grouped<R> {
    pub offsets: Vec<usize>,
    pub records: Vec<R>,
    /// NULL for the groups without a usable row.
    pub nulls: Option<NullBuffer>,
}

impl<R: FixedRecord> Grouped<R> {
    /// One group for each row, holding its record if it is `usable` and `needed`.
    pub fn from_rows(
        rows: impl ExactSizeIterator<Item = R>,
        usable: Option<NullBuffer>,
        needed: Option<&NullBuffer>,
    ) -> Self {
        let mut offsets = Vec::with_capacity(rows.len() + 1);
        let mut records = Vec::with_capacity(rows.len());
        offsets.push(0);
        for (row, record) in rows.enumerate() {
            if includes(usable.as_ref(), row) && includes(needed, row) {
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
