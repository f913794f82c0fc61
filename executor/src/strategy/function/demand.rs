//! What routers have last reported about one function, and the broken instances that their reports show.

use std::collections::BTreeMap;
use std::time::Duration;

use fissile_feed_log::{Epoch, RouterId};
use fissile_protocol::feed::{EndpointLoad, Load, UNLIMITED_SLOTS};
use tokio::time::Instant;

use super::instance::ServingInstance;
use super::instances::Instances;
use crate::ids::InstanceId;
use crate::strategy::context::Context;

/// An instance that has refused every connection for this long is replaced.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(3);

/// One router's last report.
#[derive(Default)]
pub(super) struct RouterDemand {
    /// The requests in its queue.
    pub(super) held: u32,
    /// The sum of the `leases` in `usages`.
    running: u32,
    usages: Vec<InstanceUsage>,
    /// The epochs in which it was sent single-use endpoints that its report doesn't reflect yet.
    pub(super) unseen_grants: Vec<Epoch>,
    /// When it was last granted a slot, or else when it began to use the function.
    pub(super) last_turn: Option<Instant>,
}

/// One router's use of one instance.
struct InstanceUsage {
    instance: InstanceId,
    /// The slots that its requests hold.
    leases: u32,
    /// The requests that the runtime is working on. It is below `leases` if it has declined some.
    accepted: u32,
}

/// An instance that a report has shown to be of no more use.
pub(super) struct BrokenInstance {
    pub(super) id: InstanceId,
    pub(super) reason: &'static str,
}

/// How many of a router's requests at an endpoint the runtime is working on.
pub(super) fn accepted_requests(endpoint: &EndpointLoad) -> u32 {
    endpoint.running.saturating_sub(endpoint.declined)
}

impl RouterDemand {
    /// The requests that are held or running.
    pub(super) fn requests(&self) -> u32 {
        self.held.saturating_add(self.running)
    }

    /// The held requests for which no single-use endpoint is on its way.
    pub(super) fn held_without_grant(&self) -> u32 {
        self.held.saturating_sub(self.unseen_grants.len() as u32)
    }

    fn is_active(&self) -> bool {
        self.held > 0 || !self.usages.is_empty() || !self.unseen_grants.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Demand {
    /// The routers on which the function is in use.
    pub(super) by_router: BTreeMap<RouterId, RouterDemand>,
}

impl Demand {
    /// The requests that all routers hold.
    pub(super) fn held(&self) -> u32 {
        saturating_sum(self.by_router.values().map(|demand| demand.held))
    }

    /// The requests that are held or running on all routers.
    pub(super) fn requests(&self) -> u32 {
        saturating_sum(self.by_router.values().map(RouterDemand::requests))
    }

    /// The held requests for which no single-use endpoint is on its way.
    pub(super) fn held_without_grant(&self) -> u32 {
        saturating_sum(self.by_router.values().map(RouterDemand::held_without_grant))
    }

    /// Replaces a router's last report, and returns the instances that the new one shows to be broken.
    /// `applied_epoch` is the last epoch that the router had applied.
    pub(super) fn record(
        &mut self,
        router: &RouterId,
        applied_epoch: Epoch,
        load: &Load,
        instances: &mut Instances,
        cx: &Context,
    ) -> Vec<BrokenInstance> {
        // The router stays out of `by_router` until the end, so that `is_hung` sees only the others.
        let mut demand = self.remove_router(router, instances, cx.now).unwrap_or_default();
        demand.unseen_grants.retain(|epoch| *epoch > applied_epoch);
        demand.last_turn.get_or_insert(cx.now);
        demand.held = load.held;
        demand.running = 0;

        let mut broken = Vec::new();
        for endpoint in &load.endpoints {
            let Some(id) = cx.endpoints.get(&endpoint.id).map(|target| target.instance) else { continue };
            let Some(instance) = instances.serving.get_mut(&id) else { continue };

            instance.last_used = cx.now;
            if endpoint.running > 0 || endpoint.tunnels > 0 {
                instance.active_routers += 1;
                let accepted = accepted_requests(endpoint);
                demand.usages.push(InstanceUsage { instance: id, leases: endpoint.running, accepted });
                demand.running = demand.running.saturating_add(endpoint.running);
            }

            let is_unreachable = track_reachability(instance, endpoint, cx.now);
            if self.is_hung(id, endpoint, instances.slots) {
                let function = &instances.function;
                tracing::warn!(%function, instance = endpoint.id, "replacing an instance that is hung");
                broken.push(BrokenInstance { id, reason: "it is hung" });
            } else if is_unreachable {
                broken.push(BrokenInstance { id, reason: "it refuses connections" });
            }
        }

        if demand.is_active() {
            self.by_router.insert(router.clone(), demand);
        }
        broken
    }

    /// Whether a router's timeouts at an endpoint show that the instance is hung.
    ///
    /// A router keeps the slot of a request that timed out. If that was the only slot, or the handler
    /// shows no sign of ending, the instance is of no more use. But the request may only have waited for
    /// room, behind long requests of other routers. Those routers will report their own timeouts.
    fn is_hung(&self, id: InstanceId, endpoint: &EndpointLoad, slots: u32) -> bool {
        let is_stuck = endpoint.stuck > 0 && slots != UNLIMITED_SLOTS;
        if is_stuck {
            if endpoint.declined == 0 {
                return true;
            }
            // A runtime that declines requests is sound only if known requests account for all its slots.
            let known_requests = self.accepted_at(id).saturating_add(accepted_requests(endpoint));
            return known_requests < slots;
        }

        let lost_only_slot = endpoint.timeouts > 0 && slots == 1;
        lost_only_slot && self.accepted_at(id) == 0
    }

    /// How many requests an instance is working on, for the routers in `by_router`.
    fn accepted_at(&self, id: InstanceId) -> u32 {
        let usages = self.by_router.values().flat_map(|demand| &demand.usages);
        saturating_sum(usages.filter(|usage| usage.instance == id).map(|usage| usage.accepted))
    }

    /// Removes a router's last report. The instances that it was using count as used until now.
    pub(super) fn remove_router(
        &mut self,
        router: &RouterId,
        instances: &mut Instances,
        now: Instant,
    ) -> Option<RouterDemand> {
        let mut demand = self.by_router.remove(router)?;
        for usage in demand.usages.drain(..) {
            if let Some(instance) = instances.serving.get_mut(&usage.instance) {
                instance.active_routers -= 1;
                instance.last_used = now;
            }
        }
        Some(demand)
    }

    /// Stops counting the requests on instances that have been withdrawn. They fill no slot of a
    /// serving instance, so they call for none.
    pub(super) fn recount(&mut self, instances: &mut Instances) {
        if !instances.demand_needs_recount {
            return;
        }
        instances.demand_needs_recount = false;

        for demand in self.by_router.values_mut() {
            demand.usages.retain(|usage| instances.serving.contains_key(&usage.instance));
            demand.running = saturating_sum(demand.usages.iter().map(|usage| usage.leases));
        }
    }

    /// Forgets the single-use endpoints that are on their way to routers, since they have been withdrawn.
    pub(super) fn forget_unseen_grants(&mut self) {
        for demand in self.by_router.values_mut() {
            demand.unseen_grants.clear();
        }
    }
}

/// Updates how long an instance has been unreachable, and returns whether that is too long.
fn track_reachability(instance: &mut ServingInstance, endpoint: &EndpointLoad, now: Instant) -> bool {
    if endpoint.completed > 0 {
        instance.unreachable_since = None;
        return false;
    }
    if endpoint.connect_failures == 0 {
        return false;
    }

    let since = *instance.unreachable_since.get_or_insert(now);
    now - since >= UNREACHABLE_TIMEOUT
}

/// The numbers come from routers, so their sum must not be trusted to fit.
fn saturating_sum(numbers: impl Iterator<Item = u32>) -> u32 {
    numbers.fold(0, u32::saturating_add)
}
