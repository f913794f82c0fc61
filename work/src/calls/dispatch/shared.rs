//! What all of a daemon's lanes share, and the bounds on what they hold together.

use std::{sync::Arc, time::Duration};

use fissile_invoke::Invoker;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use super::bodies::{BodyBudget, LaneBodies};
use crate::calls::missing::Targets;
use crate::{context::Work, topics::BrokerPublisher};

/// How long the calls in flight may go on once the daemon is stopping. The chart allows for it.
pub(super) const STOP_GRACE: Duration = Duration::from_secs(20);
/// The calls in flight, apart from each lane's first.
const MAX_CALLS_IN_FLIGHT: usize = 2048;

pub(super) struct Shared {
    pub(super) work: Work,
    pub(super) invoker: Arc<dyn Invoker>,
    pub(super) brokers: Arc<dyn BrokerPublisher>,
    pub(super) stop: CancellationToken,
    /// Notified when a queue's length may have changed.
    pub(super) activity: Notify,
    call_slots: Arc<Semaphore>,
    bodies: Arc<BodyBudget>,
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
            bodies: Arc::new(BodyBudget::new()),
        }
    }

    pub(super) fn slots(&self) -> Slots {
        Slots { free: self.call_slots.clone(), taken: 0 }
    }

    pub(super) fn for_lane(&self) -> LaneShared {
        LaneShared { bodies: LaneBodies::new(self.bodies.clone()), targets: Targets::default() }
    }

    /// Returns once calls in flight are to be dropped.
    pub(super) async fn grace_over(&self) {
        self.stop.cancelled().await;
        tokio::time::sleep(STOP_GRACE).await;
    }
}

/// What one lane's worker and attempts share.
pub(super) struct LaneShared {
    pub(super) bodies: LaneBodies,
    pub(super) targets: Targets,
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
