//! Ways to a window frame's result that need no pass over its state.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Int64Array};
use datafusion::common::Result;

use super::group_state::Membership;
use super::id_counts::IdCounts;

/// Up to so many results, a pass for each is cheaper than counting every id.
const FEW_RESULTS: usize = 16;

#[derive(Default)]
pub struct Shortcuts {
    /// The result, until the frame changes. All peers in a RANGE frame ask for the same.
    latest: Option<ArrayRef>,
    results: usize,
    /// For a function that counts ids, until counting is tried.
    membership: Option<Membership>,
    counts: Option<IdCounts>,
}

impl fmt::Debug for Shortcuts {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Shortcuts").field("results", &self.results).finish_non_exhaustive()
    }
}

impl Shortcuts {
    pub fn new(membership: Option<Membership>) -> Self {
        Self { membership, ..Self::default() }
    }

    /// Notes that the frame changes. If ids are counted, `follow` does so, or gives up for good.
    pub fn change(
        &mut self,
        follow: impl FnOnce(&mut IdCounts) -> Result<Option<()>>,
    ) -> Result<()> {
        self.latest = None;
        if let Some(counts) = &mut self.counts
            && follow(counts)?.is_none()
        {
            self.counts = None;
        }
        Ok(())
    }

    /// The result, if there is a shortcut. Once it is time to count ids, `fill` adds the whole frame.
    pub fn result(
        &mut self,
        fill: impl FnOnce(&mut IdCounts) -> Result<Option<()>>,
    ) -> Result<Option<ArrayRef>> {
        if self.latest.is_none()
            && let Some(membership) = self.membership.take_if(|_| self.results >= FEW_RESULTS)
        {
            self.counts = Some(IdCounts::new(membership));
            self.change(fill)?;
        }
        Ok(match &self.counts {
            Some(counts) => Some(Arc::new(Int64Array::from(vec![counts.members]))),
            None => self.latest.clone(),
        })
    }

    /// Keeps a result that took a pass.
    pub fn keep(&mut self, mut result: ArrayRef) -> ArrayRef {
        // A list's value keeps the result's buffers alive.
        result.shrink_to_fit();
        self.results += 1;
        self.latest.insert(result).clone()
    }

    /// Stops counting ids. False if they were not counted.
    pub fn free(&mut self) -> bool {
        self.counts.take().is_some()
    }

    pub fn heap_bytes(&self) -> usize {
        self.counts.as_ref().map_or(0, IdCounts::heap_bytes)
    }
}
