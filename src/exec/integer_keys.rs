//! Numbers the groups of one integer, date or time. DataFusion's table is built for sizes beyond the cache,
//! and within it takes over twice as long as plain linear probing.

use std::hash::{BuildHasher, RandomState};
use std::hint::select_unpredictable;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::GroupValues;

use super::util::conform;

const VACANT: u32 = u32::MAX;
/// Slots for each group, at least. Most probes then hit at once, and so are predicted.
const SPARSITY: usize = 4;
/// Up to so many slots are small beside the cache, so a table keeps them four times as sparse.
const SMALL_SLOTS: usize = 16 * 1024;

/// So many keys and their groups fit the second level of the cache.
const RECENT: usize = 8 * 1024;

pub struct IntegerKeys {
    data_type: DataType,
    /// Each group's key.
    keys: Vec<i64>,
    null_group: Option<usize>,
    /// Groups, by the hash of their key. The length is a power of two.
    slots: Vec<u32>,
    /// Random, so that no choice of ids can crowd the slots.
    seed: u64,
    /// `Some` if a key may have several groups: the latest key with each hash, and its group.
    recent: Option<Vec<(i64, u32)>>,
}

impl Default for IntegerKeys {
    fn default() -> Self {
        Self {
            data_type: DataType::Int64,
            keys: Vec::new(),
            null_group: None,
            slots: vec![VACANT; 1_024],
            seed: RandomState::new().hash_one(0),
            recent: None,
        }
    }
}

impl IntegerKeys {
    /// `None` unless every value of the type has a BIGINT of its own.
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let fits = data_type.is_signed_integer()
            || matches!(data_type, UInt8 | UInt16 | UInt32 | Date32 | Timestamp(..));
        fits.then(|| Self { data_type: data_type.clone(), ..Self::default() })
    }

    /// For one run after another. A key that has not come for a while may get another group.
    pub fn for_runs(self) -> Self {
        Self { recent: Some(Vec::new()), ..self }
    }

    /// Fills `groups` with those of the `keys`.
    pub fn group_all(&mut self, keys: &[i64], groups: &mut Vec<usize>) {
        groups.clear();
        let Some(recent) = &mut self.recent else {
            return groups.extend(keys.iter().map(|&key| self.group(key)));
        };
        recent.resize(RECENT, (0, VACANT));
        let mut count = self.keys.len();
        self.keys.resize(count + keys.len(), 0);
        groups.resize(keys.len(), 0);
        let (known, seed) = (&mut self.keys[..], self.seed);
        // No branch on whether a key is new: that could not be predicted.
        for (group, &key) in groups.iter_mut().zip(keys) {
            let slot = &mut recent[hash(key, seed) % RECENT];
            let is_new = (slot.0 != key) | (slot.1 == VACANT);
            *slot = (key, select_unpredictable(is_new, count as u32, slot.1));
            (*group, known[count]) = (slot.1 as usize, key);
            count += usize::from(is_new);
        }
        self.keys.truncate(count);
    }

    /// The slot that holds the group of `key`, or else the one that is to.
    #[inline]
    fn slot(&self, key: i64) -> usize {
        let mut slot = hash(key, self.seed);
        loop {
            slot &= self.slots.len() - 1;
            if self.keys.get(self.slots[slot] as usize).is_none_or(|&known| known == key) {
                return slot;
            }
            slot += 1;
        }
    }

    #[inline]
    pub fn group(&mut self, key: i64) -> usize {
        let slot = self.slot(key);
        if self.slots[slot] == VACANT { self.add(slot, key) } else { self.slots[slot] as usize }
    }

    #[inline(never)]
    fn add(&mut self, slot: usize, key: i64) -> usize {
        self.slots[slot] = self.keys.len() as u32;
        self.keys.push(key);
        let sparsity = if self.slots.len() <= SMALL_SLOTS { 4 * SPARSITY } else { SPARSITY };
        if self.keys.len() * sparsity > self.slots.len() {
            self.slots = vec![VACANT; self.slots.len() * 4];
            for group in (0..self.keys.len()).filter(|&group| Some(group) != self.null_group) {
                let slot = self.slot(self.keys[group]);
                self.slots[slot] = group as u32;
            }
        }
        self.keys.len() - 1
    }

    pub fn null_group(&mut self) -> usize {
        *self.null_group.get_or_insert_with(|| {
            self.keys.push(0);
            self.keys.len() - 1
        })
    }
}

#[inline]
fn hash(key: i64, seed: u64) -> usize {
    let product = u128::from(key.cast_unsigned() ^ seed) * 0xd6e8_feb8_6659_fd93;
    (product as u64 ^ (product >> 64) as u64) as usize
}

impl GroupValues for IntegerKeys {
    fn intern(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        let keys = conform(&columns[0], &DataType::Int64)?;
        let keys = keys.as_primitive::<Int64Type>();
        let Some(known) = keys.nulls().filter(|known| known.null_count() > 0) else {
            self.group_all(keys.values(), groups);
            return Ok(());
        };
        let mut found = Vec::new();
        self.group_all(&Vec::from_iter(keys.iter().flatten()), &mut found);
        groups.clear();
        groups.resize(keys.len(), self.null_group());
        known.valid_indices().zip(found).for_each(|(row, group)| groups[row] = group);
        Ok(())
    }

    fn size(&self) -> usize {
        self.keys.capacity() * size_of::<i64>()
            + size_of_val(&self.slots[..])
            + self.recent.as_deref().map_or(0, size_of_val)
    }

    fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    fn len(&self) -> usize {
        self.keys.len()
    }

    fn emit(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        if emit != EmitTo::All {
            return internal_err!("a bucket's groups leave together");
        }
        let (keys, null_group) = (std::mem::take(&mut self.keys), self.null_group);
        self.clear_shrink(0);
        let nulls = null_group.map(|null| (0..keys.len()).map(|group| group != null).collect());
        let keys: ArrayRef = Arc::new(Int64Array::new(keys.into(), nulls));
        Ok(vec![conform(&keys, &self.data_type)?])
    }

    fn clear_shrink(&mut self, _rows: usize) {
        let recent = self.recent.as_ref().map(|_| Vec::new());
        *self = Self { data_type: self.data_type.clone(), recent, ..Self::default() };
    }
}
