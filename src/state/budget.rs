//! Memory that a function asks for before it builds something large.

use std::sync::Arc;

use datafusion::common::{Result, human_readable_size, resources_err};
use datafusion::execution::memory_pool::{
    GreedyMemoryPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// A running total of bytes, backed by a memory pool. Spending is an addition and a comparison:
/// the pool is asked only when the total has grown by an eighth.
#[derive(Debug)]
pub struct Budget {
    /// Who spends, for the error.
    spender: &'static str,
    /// `None` grants everything.
    reservation: Option<MemoryReservation>,
    /// What is reserved even while nothing is spent.
    floor: usize,
    /// What may be spent, however much the pool would grant.
    pub ceiling: usize,
    spent: usize,
    scratch: usize,
}

impl Budget {
    pub fn new(spender: &'static str, reservation: Option<MemoryReservation>) -> Self {
        let floor = reservation.as_ref().map_or(0, MemoryReservation::size);
        Self { spender, reservation, floor, ceiling: usize::MAX, spent: 0, scratch: 0 }
    }

    pub fn total(&self) -> usize {
        self.spent.saturating_add(self.scratch)
    }

    /// Adds `bytes` to the total.
    #[inline]
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        self.cover()
    }

    /// Asks for space that is reused from group to group, so that only the largest request counts.
    #[inline]
    pub fn scratch(&mut self, bytes: usize) -> Result<()> {
        self.scratch = self.scratch.max(bytes);
        self.cover()
    }

    /// Starts over with a total of `bytes`, and gives back what that no longer needs.
    pub fn hold(&mut self, bytes: usize) -> Result<()> {
        (self.spent, self.scratch) = (bytes, 0);
        if let Some(reservation) = &self.reservation {
            let surplus = reservation.size().saturating_sub(padded(bytes).max(self.floor));
            if surplus > 0 {
                reservation.shrink(surplus);
            }
        }
        self.cover()
    }

    #[inline]
    fn cover(&self) -> Result<()> {
        match &self.reservation {
            Some(reservation) if self.total() > reservation.size().min(self.ceiling) => {
                self.grow(reservation)
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn grow(&self, reservation: &MemoryReservation) -> Result<()> {
        let (total, ceiling) = (self.total(), self.ceiling.min(isize::MAX as usize));
        let grants = |bytes| reservation.try_resize(bytes).is_ok();
        if total <= ceiling && (grants(padded(total).min(ceiling)) || grants(total)) {
            return Ok(());
        }
        resources_err!(
            "{} needs at least {}, which is more than the memory limit leaves: raise the limit, or \
             give it fewer rows, for example by filtering out bots",
            self.spender,
            human_readable_size(total)
        )
    }
}

fn padded(bytes: usize) -> usize {
    bytes.saturating_add(bytes / 8)
}

/// The memory limit, for functions that run inside DataFusion's own operators.
///
/// Those operators show a function no pool, count neither its scratch space nor its results, and
/// cannot be asked to make room for them. So the functions of a session share a pool of their own.
#[derive(Clone, Debug, Default)]
pub struct Allowance(Option<(usize, Arc<MemoryReservation>)>);

impl Allowance {
    /// As much as the limit of the session's `pool`, if it has one.
    pub fn like(pool: &dyn MemoryPool) -> Self {
        let MemoryLimit::Finite(bytes) = pool.memory_limit() else { return Self(None) };
        let own: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(bytes));
        Self(Some((bytes, Arc::new(MemoryConsumer::new("behaviour functions").register(&own)))))
    }

    pub fn bytes(&self) -> Option<usize> {
        self.0.as_ref().map(|&(bytes, _)| bytes)
    }

    pub fn budget(&self, function: &'static str) -> Budget {
        Budget::new(function, self.0.as_ref().map(|(_, shared)| shared.new_empty()))
    }
}
