//! Reservations in DataFusion's memory pool, for work that can do with less.
//!
//! **The rule:** a refusal is never an error. Scans and writes reserve what they hold, and when
//! they are refused they go on with the least that they need. That least stays outside the pool,
//! like the batch that any operator is working on, so it can never make a sort or a join fail.

use std::sync::Arc;

use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// A budget takes at most one part in this many of what the pool's other consumers leave.
///
/// A pool cannot ask for memory back. A scan that read ahead into all of it would starve the sort
/// that it feeds, which cannot do with less. This way the scan gives way as the sort grows.
const SHARE_DIVISOR: usize = 4;

/// One consumer of a memory pool, such as a scan.
#[derive(Clone)]
pub(crate) struct Budget {
    pool: Arc<dyn MemoryPool>,
    /// The sum of its grants.
    reservation: Arc<MemoryReservation>,
}

impl Budget {
    /// Registers a consumer, which the pool's own messages call `name`.
    ///
    /// It is never registered as one that can spill. A `FairSpillPool` would set an equal share
    /// aside for it, at the cost of every sort, even while it holds nothing.
    pub fn new(name: &str, pool: &Arc<dyn MemoryPool>) -> Self {
        Self {
            pool: pool.clone(),
            reservation: Arc::new(MemoryConsumer::new(name).register(pool)),
        }
    }

    /// A grant of no bytes yet.
    pub fn empty_grant(&self) -> Grant {
        Grant {
            budget: self.clone(),
            bytes: 0,
        }
    }

    fn try_grow(&self, bytes: usize) -> bool {
        if let MemoryLimit::Finite(limit) = self.pool.memory_limit() {
            let own = self.reservation.size();
            let others = self.pool.reserved().saturating_sub(own);
            if own.saturating_add(bytes) > limit.saturating_sub(others) / SHARE_DIVISOR {
                return false;
            }
        }
        self.reservation.try_grow(bytes).is_ok()
    }
}

/// Bytes of a [`Budget`], which go back to the pool when the grant is dropped.
pub(crate) struct Grant {
    budget: Budget,
    bytes: usize,
}

impl Grant {
    /// Makes the grant this large. If that is refused, it stays as it was and the answer is false.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        if bytes > self.bytes && !self.budget.try_grow(bytes - self.bytes) {
            return false;
        }
        if bytes < self.bytes {
            self.budget.reservation.shrink(self.bytes - bytes);
        }
        self.bytes = bytes;
        true
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.try_resize(0);
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::FairSpillPool;

    use super::*;

    #[test]
    fn a_budget_takes_a_quarter_of_what_others_leave() {
        let pool: Arc<dyn MemoryPool> = Arc::new(FairSpillPool::new(1000));
        let budget = Budget::new("scan", &pool);
        let mut first = budget.empty_grant();
        let mut second = budget.empty_grant();
        assert!(first.try_resize(200));
        assert!(!second.try_resize(51));
        assert!(second.try_resize(50));
        assert_eq!(pool.reserved(), 250);

        let sort = MemoryConsumer::new("sort").with_can_spill(true);
        let sort = sort.register(&pool);
        sort.try_grow(600).unwrap();
        drop(first);
        assert!(!second.try_resize(101));
        assert!(second.try_resize(100));
        drop(second);
        assert_eq!(pool.reserved(), 600);
    }
}
