//! What all of a daemon's lanes share, and the bounds on what they hold together.

use std::{sync::Arc, time::Duration};

use fissile_invoke::Invoker;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use crate::{context::Work, topics::BrokerPublisher};

/// How long the calls in flight may go on once the daemon is stopping.
pub(super) const STOP_GRACE: Duration = Duration::from_secs(5);
/// The calls in flight, apart from each lane's first.
const MAX_CALLS_IN_FLIGHT: usize = 2048;
/// The bodies in memory, apart from those that are small enough to come with their claim.
const MAX_BODY_BYTES_IN_FLIGHT: u32 = 256 << 20;

pub(super) struct Shared {
    pub(super) work: Work,
    pub(super) invoker: Arc<dyn Invoker>,
    pub(super) brokers: Arc<dyn BrokerPublisher>,
    pub(super) stop: CancellationToken,
    /// Notified when a queue's length may have changed.
    pub(super) activity: Notify,
    call_slots: Arc<Semaphore>,
    body_bytes: Semaphore,
}

impl Shared {
    pub(super) fn new(
        work: Work,
        invoker: Arc<dyn Invoker>,
        brokers: Arc<dyn BrokerPublisher>,
        stop: CancellationToken,
    ) -> Self {
        Self {
            work,
            invoker,
            brokers,
            stop,
            activity: Notify::new(),
            call_slots: Arc::new(Semaphore::new(MAX_CALLS_IN_FLIGHT)),
            body_bytes: Semaphore::new(MAX_BODY_BYTES_IN_FLIGHT as usize),
        }
    }

    pub(super) fn slots(&self) -> Slots {
        Slots { free: self.call_slots.clone(), taken: 0 }
    }

    /// Waits until a body of this size may be read into memory.
    pub(super) async fn reserve_body(&self, bytes: u64) -> SemaphorePermit<'_> {
        let bytes = bytes.min(MAX_BODY_BYTES_IN_FLIGHT.into()) as u32;
        self.body_bytes.acquire_many(bytes).await.expect("the semaphore is never closed")
    }

    /// Returns once calls in flight are to be dropped.
    pub(super) async fn grace_over(&self) {
        self.stop.cancelled().await;
        tokio::time::sleep(STOP_GRACE).await;
    }
}

/// One lane's share of the calls in flight. Its first call needs none, so that slow lanes can't stop it.
pub(super) struct Slots {
    free: Arc<Semaphore>,
    taken: usize,
}

impl Slots {
    /// Asks for room for this many calls in all, and says how many it has room for.
    pub(super) fn resize(&mut self, calls: usize) -> usize {
        let wanted = calls.saturating_sub(1);
        if wanted > self.taken {
            self.taken += self.free.forget_permits(wanted - self.taken);
        } else {
            self.free.add_permits(self.taken - wanted);
            self.taken = wanted;
        }
        calls.min(self.taken + 1)
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.free.add_permits(self.taken);
    }
}
