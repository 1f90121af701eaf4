//! The size of a set that follows a window frame, without building the set for each row.

use datafusion::common::HashMap;
use roaring::RoaringTreemap;

use super::budget::Budget;
use super::group_state::Membership;
use super::sets::read_entry;
use crate::kernel::bitmap::decode;

/// So many ids of one bitmap are always worth counting.
const FEW_IDS: usize = 4_096;
/// A larger bitmap with fewer bytes for each id is dense, and Roaring merges it faster.
const SCATTERED_BYTES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Move {
    Enter,
    Leave,
}

/// For each id and slot, how many rows of the frame have it.
pub struct IdCounts {
    is_member: Membership,
    rows: HashMap<(u64, usize), usize>,
    pub members: i64,
}

impl IdCounts {
    pub fn new(is_member: Membership) -> Self {
        Self { is_member, rows: HashMap::default(), members: 0 }
    }

    /// Adds the rows of partial states of `Sets`. `None` if a bitmap is dense or damaged, or `budget`
    /// does not let the counts grow: they are then of no use.
    pub fn enter<'a>(
        &mut self,
        mut states: impl Iterator<Item = &'a [u8]>,
        budget: &mut Budget,
    ) -> Option<()> {
        let held = self.heap_bytes();
        states.try_for_each(|state| {
            for_each_id(state, |id, slot| {
                self.count(id, slot, Move::Enter);
                // The table doubles beside its old self.
                budget.scratch(3 * (self.heap_bytes() - held)).ok()
            })
        })
    }

    /// Removes the rows of a state that has entered.
    pub fn leave(&mut self, state: &[u8]) -> Option<()> {
        for_each_id(state, |id, slot| {
            self.count(id, slot, Move::Leave);
            Some(())
        })
    }

    fn count(&mut self, id: u64, slot: usize, way: Move) {
        let rows = self.rows.entry((id, slot)).or_default();
        let was_in_slot = *rows > 0;
        *rows = if way == Move::Enter { *rows + 1 } else { rows.saturating_sub(1) };
        let is_in_slot = *rows > 0;
        if !is_in_slot {
            self.rows.remove(&(id, slot));
        }
        if was_in_slot != is_in_slot {
            let counts = |in_slot| {
                let holds = |other| match other == slot {
                    true => in_slot,
                    false => self.rows.contains_key(&(id, other)),
                };
                i64::from((self.is_member)(&holds))
            };
            self.members += counts(is_in_slot) - counts(was_in_slot);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.rows.allocation_size()
    }
}

fn for_each_id(mut state: &[u8], mut visit: impl FnMut(u64, usize) -> Option<()>) -> Option<()> {
    while !state.is_empty() {
        let (slot, bytes) = read_entry(&mut state)?;
        let mut set = decode(bytes).ok()?;
        if let Some(ids) = set.sorted_list() {
            ids.iter().try_for_each(|&id| visit(id, slot))?;
        } else {
            let most_ids = FEW_IDS.max(bytes.len() / SCATTERED_BYTES) as u64;
            let ids = Some(RoaringTreemap::from(set)).filter(|ids| ids.len() <= most_ids)?;
            ids.iter().try_for_each(|id| visit(id, slot))?;
        }
    }
    Some(())
}
