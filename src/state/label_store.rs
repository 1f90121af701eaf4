//! The labels of many rows in one list of bytes. Rows with the same text may share them.

use datafusion::arrow::buffer::NullBuffer;

use super::label_codec::EncodedLabels;
use super::recent_texts::map_with_recent;
use super::rows::includes;

#[derive(Clone, Default)]
pub struct LabelStore {
    bytes: Vec<u8>,
    /// What sharing has saved. It counts as memory, because partial states share nothing.
    saved: usize,
}

impl LabelStore {
    /// To double would briefly take three times the memory, and only twice is allowed for.
    pub fn make_room(&mut self, most: usize) {
        if self.bytes.capacity() - self.bytes.len() < most {
            self.bytes.reserve_exact(most.max(self.bytes.len() / 2));
        }
    }

    /// Adds the written `labels` of one row, and gives their place.
    pub fn add(&mut self, labels: &[u8]) -> u64 {
        self.bytes.extend(labels);
        (self.bytes.len() - labels.len()) as u64
    }

    /// Adds the labels of the `wanted` ones among so many `rows`, and gives a place for every row.
    pub fn add_rows(
        &mut self,
        columns: &[EncodedLabels],
        rows: usize,
        wanted: Option<&NullBuffer>,
    ) -> Vec<u64> {
        let most = columns.iter().map(|column| column.most_bytes(rows)).sum();
        self.make_room(most);
        let (start, mut places) = (self.bytes.len(), Vec::new());
        let write = |row| {
            let place = self.bytes.len() as u64;
            if includes(wanted, row) {
                columns.iter().for_each(|column| column.write(row, &mut self.bytes));
            }
            place
        };
        let mut given = columns.iter().filter(|column| !matches!(column, EncodedLabels::Absent));
        match (given.next(), given.next(), wanted) {
            (Some(EncodedLabels::Texts(texts)), None, None) => {
                map_with_recent(texts, &mut places, write);
                self.saved += most - (self.bytes.len() - start);
            }
            _ => places.extend((0..rows).map(write)),
        }
        places
    }

    /// The bytes from a row's `place` on.
    #[inline]
    pub fn at(&self, place: u64) -> &[u8] {
        &self.bytes[place as usize..]
    }

    /// At most what the labels take if each row has its own.
    pub fn unshared_bytes(&self) -> usize {
        self.bytes.len() + self.saved
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.capacity().max(self.unshared_bytes())
    }
}
