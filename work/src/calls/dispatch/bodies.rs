//! Bounds the bodies in memory, apart from those that are small enough to come with their claim.
//!
//! A body is held for as long as its call runs. So each lane may hold one for free, no lane may take more than
//! its share, and lanes don't queue behind one another.

use std::sync::Arc;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};

const MAX_BYTES: u32 = 256 << 20;
const MAX_BYTES_PER_LANE: u32 = MAX_BYTES / 4;

/// What all of a daemon's lanes may hold together.
pub(super) struct BodyBudget {
    bytes: Semaphore,
    freed: Notify,
}

impl BodyBudget {
    pub(super) fn new() -> Self {
        Self { bytes: Semaphore::new(MAX_BYTES as usize), freed: Notify::new() }
    }

    /// It never joins the semaphore's queue, where a large body would hold up all smaller ones.
    async fn take(&self, bytes: u32) -> SemaphorePermit<'_> {
        loop {
            let freed = self.freed.notified();
            if let Ok(permit) = self.bytes.try_acquire_many(bytes) {
                return permit;
            }
            freed.await;
        }
    }
}

/// One lane's part of the budget.
pub(super) struct LaneBodies {
    budget: Arc<BodyBudget>,
    free_body: Semaphore,
    share: Semaphore,
}

impl LaneBodies {
    pub(super) fn new(budget: Arc<BodyBudget>) -> Self {
        Self { budget, free_body: Semaphore::new(1), share: Semaphore::new(MAX_BYTES_PER_LANE as usize) }
    }

    /// Waits until a body of this size may be read into memory.
    pub(super) async fn reserve(&self, bytes: u64) -> BodyPermit<'_> {
        let bytes = bytes.min(MAX_BYTES_PER_LANE.into()) as u32;
        let counted = async {
            let of_lane = self.share.acquire_many(bytes).await.expect("the semaphore is never closed");
            (of_lane, Some(self.budget.take(bytes).await))
        };
        let (of_lane, of_budget) = tokio::select! {
            biased;
            Ok(free_body) = self.free_body.acquire() => (free_body, None),
            permits = counted => permits,
        };
        BodyPermit { budget: &self.budget, _of_lane: of_lane, of_budget }
    }
}

/// The room for one body, until it is dropped.
pub(super) struct BodyPermit<'a> {
    budget: &'a BodyBudget,
    _of_lane: SemaphorePermit<'a>,
    of_budget: Option<SemaphorePermit<'a>>,
}

impl Drop for BodyPermit<'_> {
    fn drop(&mut self) {
        if let Some(permit) = self.of_budget.take() {
            drop(permit);
            self.budget.freed.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    const LARGE: u64 = 10 << 20;

    fn take_all(lane: &LaneBodies) -> Vec<BodyPermit<'_>> {
        std::iter::from_fn(|| lane.reserve(LARGE).now_or_never()).collect()
    }

    #[tokio::test]
    async fn slow_lanes_hold_up_neither_a_first_body_nor_one_that_fits() {
        let budget = Arc::new(BodyBudget::new());
        let lanes = [(); 6].map(|()| LaneBodies::new(budget.clone()));
        let mut held: Vec<_> = lanes.iter().map(take_all).collect();
        assert_eq!(held.iter().map(Vec::len).collect::<Vec<_>>(), [7, 7, 7, 7, 2, 1]);

        let mut large = pin!(lanes[4].reserve(LARGE));
        assert!(large.as_mut().now_or_never().is_none());
        assert!(lanes[5].reserve(1 << 20).now_or_never().is_some());
        held[0].pop();
        assert!(large.now_or_never().is_some());
    }
}
