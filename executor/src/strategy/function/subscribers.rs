//! The routers that take endpoints on demand, and have asked for one function's.
//!
//! A router subscribes by reporting a load. After a long time without one it is *leaving*: it is told to drain
//! the endpoints, and hears of no new ones. Drains wait for it a little longer, since it may have begun a
//! request just before it was told.

use std::collections::BTreeMap;
use std::time::Duration;

use fissile_feed_log::{Epoch, Interest, RouterId};
use tokio::time::Instant;

use crate::strategy::context::RECONNECT_GRACE;
use crate::strategy::timers::NextWakeup;

const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// By then a router that has begun a request has reported it, or has been lost and forgotten.
const LEAVING_TIME: Duration = RECONNECT_GRACE.saturating_mul(2);

#[derive(Default)]
pub(super) struct Subscribers {
    by_router: BTreeMap<RouterId, Subscriber>,
}

struct Subscriber {
    /// The epoch in which it was sent the endpoints.
    since: Epoch,
    is_leaving: bool,
    /// When it starts to leave, or has left.
    deadline: Instant,
}

impl Subscribers {
    pub(super) fn is_empty(&self) -> bool {
        self.by_router.is_empty()
    }

    /// Keeps a router subscribed for longer. Returns whether it must be sent the endpoints, in `epoch`.
    pub(super) fn renew(&mut self, router: &RouterId, epoch: Epoch, now: Instant) -> bool {
        let deadline = now + IDLE_TIMEOUT;
        if let Some(subscriber) = self.by_router.get_mut(router).filter(|subscriber| !subscriber.is_leaving) {
            subscriber.deadline = deadline;
            return false;
        }
        self.by_router.insert(router.clone(), Subscriber { since: epoch, is_leaving: false, deadline });
        true
    }

    pub(super) fn remove(&mut self, router: &RouterId) {
        self.by_router.remove(router);
    }

    /// Whether a router that has applied only this epoch has yet to get the endpoints that it has asked for.
    pub(super) fn is_behind(&self, router: &RouterId, applied_epoch: Epoch) -> bool {
        self.by_router.get(router).is_some_and(|subscriber| applied_epoch < subscriber.since)
    }

    /// Those that hear of new endpoints.
    pub(super) fn staying(&self) -> Vec<RouterId> {
        let staying = self.by_router.iter().filter(|(_, subscriber)| !subscriber.is_leaving);
        staying.map(|(router, _)| router.clone()).collect()
    }

    /// Those that hear of drains.
    pub(super) fn all(&self) -> Vec<RouterId> {
        self.by_router.keys().cloned().collect()
    }

    /// Whether a router of the function's shard, subscriber or not, hears of new endpoints.
    pub(super) fn is_told_of_endpoints(&self, router: &RouterId, interest: &Interest) -> bool {
        !interest.endpoints_on_demand
            || self.by_router.get(router).is_some_and(|subscriber| !subscriber.is_leaving)
    }

    /// Whether a router of the function's shard, subscriber or not, may be using its endpoints.
    pub(super) fn may_have_endpoints(&self, router: &RouterId, interest: &Interest) -> bool {
        !interest.endpoints_on_demand || self.by_router.contains_key(router)
    }

    /// Forgets the routers that have left, and returns those that now start to leave.
    pub(super) fn expire(
        &mut self,
        must_stay: impl Fn(&RouterId) -> bool,
        now: Instant,
        wakeup: &mut NextWakeup,
    ) -> Vec<RouterId> {
        self.by_router.retain(|_, subscriber| !subscriber.is_leaving || now < subscriber.deadline);

        let mut starting_to_leave = Vec::new();
        for (router, subscriber) in &mut self.by_router {
            if now >= subscriber.deadline && must_stay(router) {
                subscriber.deadline = now + IDLE_TIMEOUT;
            } else if now >= subscriber.deadline {
                subscriber.is_leaving = true;
                subscriber.deadline = now + LEAVING_TIME;
                starting_to_leave.push(router.clone());
            }
            wakeup.schedule(subscriber.deadline);
        }
        starting_to_leave
    }
}
