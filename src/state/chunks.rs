//! The pieces of the event buffer, and how their records are brought together by group.
//!
//! ```text
//! arrival order         group   2  0  2  1  0        counting sort     offsets  0     2  3     5
//!                       record  a  b  c  d  e       ------------->     records  b  e  d  a  c
//! ```

use bytemuck::Pod;

use super::grouped::Grouped;

/// So many records and their copy fit the cache, where it is fastest to gather stretches.
const MOST_GATHERED: usize = 128 * 1024;
/// Most stretches have at most so many bytes. To copy that many and drop the rest takes no branch
/// on their length, which would be mispredicted.
const SHORT_STRETCH_BYTES: usize = 192;

#[derive(Clone, Debug)]
pub struct Chunk<R> {
    /// The group of each record or, if there are `lengths`, of each stretch of records.
    pub groups: Vec<u32>,
    pub lengths: Vec<usize>,
    pub records: Vec<R>,
}

impl<R: Pod> Chunk<R> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            groups: Vec::with_capacity(capacity),
            lengths: Vec::new(),
            records: Vec::with_capacity(capacity),
        }
    }

    pub fn heap_bytes(&self) -> usize {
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

/// The records of so many `groups`. Those of each keep their order.
pub fn group<R: Pod>(chunks: Vec<Chunk<R>>, groups: usize) -> Grouped<R> {
    let length = chunks.iter().map(|chunk| chunk.records.len()).sum();
    let mut offsets = vec![0; groups + 1];
    let records = if are_grouped(&chunks) {
        joined(chunks, length, &mut offsets)
    } else if length <= MOST_GATHERED && chunks.iter().all(|c| c.lengths.len() == c.groups.len()) {
        gathered(&chunks, length, &mut offsets)
    } else {
        scattered(chunks, length, &mut offsets)
    };
    Grouped { offsets, records, nulls: None }
}

/// Whether the records arrived group by group, as those of a sorted table do.
fn are_grouped<R>(chunks: &[Chunk<R>]) -> bool {
    let ends = chunks.iter().flat_map(|chunk| [chunk.groups.first(), chunk.groups.last()]);
    ends.flatten().is_sorted() && chunks.iter().all(|chunk| chunk.groups.is_sorted())
}

fn joined<R: Pod>(chunks: Vec<Chunk<R>>, length: usize, offsets: &mut [usize]) -> Vec<R> {
    let mut records = Vec::new();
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
    (1..offsets.len()).for_each(|group| offsets[group] = offsets[group].max(offsets[group - 1]));
    records
}

/// Sorts the stretches of a few sorted runs, and then copies one after another.
fn gathered<R: Pod>(chunks: &[Chunk<R>], length: usize, offsets: &mut [usize]) -> Vec<R> {
    let mut next = vec![0; offsets.len()];
    chunks.iter().flat_map(|chunk| &chunk.groups).for_each(|&group| next[group as usize] += 1);
    let mut stretches = vec![[0; 3]; into_starts(&mut next)];
    for (number, chunk) in (0..).zip(chunks) {
        let mut start = 0;
        for (&group, &length) in chunk.groups.iter().zip(&chunk.lengths) {
            let place = &mut next[group as usize];
            stretches[*place] = [number, start, length as u32];
            (*place, start) = (*place + 1, start + length as u32);
            offsets[group as usize] += length;
        }
    }
    into_starts(offsets);

    let short = SHORT_STRETCH_BYTES / size_of::<R>();
    let mut records = Vec::with_capacity(length + short);
    for [chunk, start, length] in stretches.into_iter().map(|stretch| stretch.map(|n| n as usize)) {
        let (rest, end) = (&chunks[chunk].records[start..], records.len() + length);
        match rest.get(..short) {
            Some(enough) if length <= short => records.extend_from_slice(enough),
            _ => records.extend_from_slice(&rest[..length]),
        }
        records.truncate(end);
    }
    records
}

fn scattered<R: Pod>(chunks: Vec<Chunk<R>>, length: usize, offsets: &mut [usize]) -> Vec<R> {
    // `offsets[group + 1]` is a group's length, then its start, and at last its end.
    chunks.iter().for_each(|chunk| chunk.count(&mut offsets[1..]));
    into_starts(offsets);
    let (mut records, mut places) = (bytemuck::zeroed_vec(length), Vec::new());
    chunks.into_iter().for_each(|chunk| chunk.place(&mut offsets[1..], &mut places, &mut records));
    records
}

/// Replaces each of the `lengths` by the sum of those before it, and gives the sum of all.
fn into_starts(lengths: &mut [usize]) -> usize {
    lengths.iter_mut().fold(0, |start, length| start + std::mem::replace(length, start))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn each_group_gets_its_records_in_their_order() {
        let mut random = StdRng::seed_from_u64(1);
        for case in 0..300 {
            let (mut chunks, mut expected) = (Vec::new(), vec![Vec::new(); 20]);
            for _ in 0..random.random_range(0..4) {
                let (mut chunk, has_stretches) =
                    (Chunk::<i64>::with_capacity(0), case % 3 > 0 || random.random());
                chunk.groups = Vec::from_iter((0..20).filter(|_| random.random()));
                for &group in &chunk.groups {
                    let length = if has_stretches { random.random_range(0..40) } else { 1 };
                    let records = Vec::from_iter((0..length).map(|_| random.random::<i64>()));
                    chunk.lengths.extend(has_stretches.then_some(length));
                    chunk.records.extend(&records);
                    expected[group as usize].extend(records);
                }
                chunks.push(chunk);
            }
            assert_eq!(Vec::from_iter(group(chunks, 20).slices()), expected, "case {case}");
        }
    }
}
