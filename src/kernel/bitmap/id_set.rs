//! A set of ids that is quick to build whether the ids are dense or scattered.
//!
//! Roaring spends several allocations on each distinct high half, which is ruinous for hashed ids
//! and for millions of tiny sets. So a set starts as a plain list, sorted whenever it fills up, and
//! turns into a Roaring bitmap only once its ids have proved to be dense.

use roaring::RoaringTreemap;

use super::dense_range::DenseRange;

/// Below this length a list is not worth sorting early.
const SHORT_LIST: usize = 64;
/// So many ids fit the first level of the cache.
const RECENT: usize = 4_096;
/// Ids for each Roaring container, on average, at which Roaring takes less room than a list.
const DENSE: usize = 32;
/// The bookkeeping of one Roaring container, or of one bucket of them.
const NODE_BYTES: usize = 64;

/// A set of 64-bit ids.
#[derive(Clone, Debug)]
pub struct IdSet(Form);

#[derive(Clone, Debug)]
enum Form {
    /// In any order, with repeats.
    List(Vec<u64>),
    Roaring(Box<Measured>),
}

impl Default for IdSet {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<u64>> for IdSet {
    fn from(ids: Vec<u64>) -> Self {
        Self(Form::List(ids))
    }
}

impl From<RoaringTreemap> for IdSet {
    fn from(bitmap: RoaringTreemap) -> Self {
        let mut measured = Measured { bitmap, dense: DenseRange::default(), bytes: 0, credit: 0 };
        measured.measure();
        Self(Form::Roaring(Box::new(measured)))
    }
}

impl From<IdSet> for RoaringTreemap {
    fn from(set: IdSet) -> Self {
        match set.0 {
            Form::List(mut ids) => {
                sort_and_dedup(&mut ids);
                roaring_from_sorted(&ids)
            }
            Form::Roaring(measured) => measured.into_bitmap(),
        }
    }
}

impl IdSet {
    /// Adds one id.
    #[inline]
    pub fn insert(&mut self, id: u64) {
        match &mut self.0 {
            Form::List(ids) if ids.len() < ids.capacity().max(SHORT_LIST) => ids.push(id),
            Form::List(_) => {
                self.make_room();
                self.insert(id);
            }
            Form::Roaring(measured) => {
                if !measured.dense.insert(id) {
                    measured.insert(id);
                }
            }
        }
    }

    /// The same for many ids, faster.
    pub fn insert_all(&mut self, ids: &[u64]) {
        let mut ids = ids.iter();
        loop {
            let next = match &mut self.0 {
                Form::Roaring(measured) => ids.find(|&&id| !measured.dense.insert(id)),
                Form::List(_) => ids.next(),
            };
            let Some(&id) = next else { return };
            self.insert(id);
        }
    }

    #[cold]
    fn make_room(&mut self) {
        let Form::List(ids) = &mut self.0 else { return };
        sort_and_dedup(ids);
        let containers = ids.chunk_by(|a, b| a >> 16 == b >> 16).count();
        if ids.len() >= DENSE * containers {
            *self = roaring_from_sorted(ids).into();
        } else {
            // At least half of each sort is new work, so sorting costs O(log n) for each id.
            ids.reserve_exact(ids.len());
        }
    }

    /// Adds the members of `other`.
    pub fn unite(&mut self, other: Self) {
        match (&mut self.0, other.0) {
            (Form::List(ids), other) if ids.is_empty() => self.0 = other,
            (_, Form::List(others)) => others.into_iter().for_each(|id| self.insert(id)),
            (Form::Roaring(measured), Form::Roaring(other)) => {
                let bytes = other.bytes;
                measured.bitmap |= other.into_bitmap();
                measured.grew(bytes);
            }
            (Form::List(_), other) => {
                let list = std::mem::replace(self, Self(other));
                self.unite(list);
            }
        }
    }

    /// Keeps only the members that `other` has too.
    pub fn intersect(&mut self, other: Self) {
        *self = match (std::mem::take(self).0, other.0) {
            (Form::Roaring(a), Form::Roaring(b)) => (a.into_bitmap() & b.into_bitmap()).into(),
            (Form::List(mut ids), Form::Roaring(other))
            | (Form::Roaring(other), Form::List(mut ids)) => {
                let other = other.into_bitmap();
                ids.retain(|&id| other.contains(id));
                ids.into()
            }
            (Form::List(mut ids), Form::List(mut others)) => {
                sort_and_dedup(&mut ids);
                sort_and_dedup(&mut others);
                let mut others = others.into_iter().peekable();
                ids.retain(|id| {
                    while others.next_if(|other| other < id).is_some() {}
                    others.peek() == Some(id)
                });
                ids.into()
            }
        };
    }

    /// Keeps the ids that exactly one of the two sets has.
    pub fn toggle(&mut self, other: Self) {
        let other = RoaringTreemap::from(other);
        match &mut self.0 {
            Form::Roaring(measured) => {
                measured.dense.close(&mut measured.bitmap);
                measured.bitmap ^= &other;
                measured.grew(other.serialized_size());
            }
            Form::List(_) => *self = (RoaringTreemap::from(std::mem::take(self)) ^ other).into(),
        }
    }

    /// The number of members.
    pub fn count(self) -> u64 {
        match self.0 {
            Form::List(mut ids) => {
                sort_and_dedup(&mut ids);
                ids.len() as u64
            }
            Form::Roaring(measured) => measured.into_bitmap().len(),
        }
    }

    /// The ids in ascending order, if they are still kept as a list.
    pub fn sorted_list(&mut self) -> Option<&[u64]> {
        let Form::List(ids) = &mut self.0 else { return None };
        sort_and_dedup(ids);
        Some(ids)
    }

    /// About what the set takes as a Roaring bitmap: for scattered ids, thirty times its list.
    pub fn roaring_bytes(&mut self) -> usize {
        /// A bucket starts with room for four containers.
        const BUCKET_BYTES: usize = 3 * NODE_BYTES;
        match &mut self.0 {
            Form::List(ids) if ids.len() <= SHORT_LIST => ids.len() * (BUCKET_BYTES + NODE_BYTES),
            Form::List(ids) => {
                sort_and_dedup(ids);
                let parts = |bits: u32| ids.chunk_by(|a, b| a >> bits == b >> bits).count();
                parts(32) * BUCKET_BYTES + parts(16) * NODE_BYTES + ids.len() * size_of::<u16>()
            }
            Form::Roaring(_) => self.heap_bytes(),
        }
    }

    /// Heap memory in use, in O(1).
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::List(ids) => ids.capacity() * size_of::<u64>(),
            Form::Roaring(measured) => measured.bytes + measured.dense.heap_bytes(),
        }
    }
}

fn sort_and_dedup(ids: &mut Vec<u64>) {
    if ids.len() > RECENT {
        drop_recent_repeats(ids);
    }
    // The stable sort finds the part that the last call left sorted.
    ids.sort();
    ids.dedup();
}

/// In a log an id comes many times within minutes. To drop those repeats costs far less than to sort them.
fn drop_recent_repeats(ids: &mut Vec<u64>) {
    let (mut recent, mut kept) = (vec![ids[0]; RECENT], 1);
    for row in 1..ids.len() {
        let id = ids[row];
        let slot = id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - RECENT.ilog2());
        ids[kept] = id;
        kept += usize::from(std::mem::replace(&mut recent[slot as usize], id) != id);
    }
    ids.truncate(kept);
}

fn roaring_from_sorted(ids: &[u64]) -> RoaringTreemap {
    RoaringTreemap::from_sorted_iter(ids.iter().copied()).expect("the ids are sorted and distinct")
}

/// A Roaring bitmap with a running estimate of its size.
#[derive(Clone, Debug)]
struct Measured {
    bitmap: RoaringTreemap,
    /// More members.
    dense: DenseRange,
    bytes: usize,
    /// Estimated growth left before the next measurement, which walks every container.
    credit: usize,
}

impl Measured {
    fn insert(&mut self, id: u64) {
        if self.bitmap.insert(id) {
            self.grew(size_of::<u16>());
        }
        self.dense.missed(&mut self.bitmap);
    }

    fn into_bitmap(mut self) -> RoaringTreemap {
        self.dense.close(&mut self.bitmap);
        self.bitmap
    }

    #[inline]
    fn grew(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.credit = self.credit.saturating_sub(bytes);
        if self.credit == 0 {
            self.measure();
        }
    }

    #[cold]
    fn measure(&mut self) {
        let buckets = self.bitmap.bitmaps();
        let nodes: usize = buckets.map(|(_, b)| 1 + b.statistics().n_containers as usize).sum();
        self.bytes = self.bitmap.serialized_size() + nodes * NODE_BYTES;
        self.credit = (nodes + DENSE) * size_of::<u64>();
    }
}
