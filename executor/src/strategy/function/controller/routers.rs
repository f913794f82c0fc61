//! Records what routers report of a function, and their coming and going.

use fissile_feed_log::{Epoch, Interest, RouterId};
use fissile_protocol::feed::{Load, change::Kind};
use tokio::time::Instant;

use super::FunctionController;
use crate::ids::InstanceId;
use crate::strategy::context::Context;
use crate::strategy::function::instance::ServingInstance;

impl FunctionController {
    /// Whether a router's coming or going could matter to it.
    pub(crate) fn concerns_routers(&self) -> bool {
        self.instances.serving_count() > 0
            || self.instances.is_any_draining()
            || !self.instances.subscribers.is_empty()
            || !self.demand.by_router.is_empty()
    }

    /// Returns what a router of this function's shard needs beside the log, at the end of its snapshot.
    /// `has_endpoints` says that it takes endpoints on demand, and still has some of this function.
    pub(crate) fn on_router_connected(
        &mut self,
        router: &RouterId,
        interest: &Interest,
        has_endpoints: bool,
        now: Instant,
    ) -> Vec<Kind> {
        let instances = &mut self.instances;
        let mut changes = Vec::new();
        instances.subscribers.remove(router);
        if has_endpoints {
            instances.subscribers.renew(router, Epoch::default(), now);
            changes.extend(instances.announcements());
        }

        if instances.subscribers.may_have_endpoints(router, interest) {
            instances.await_drains_from(router);
        }
        changes.extend(instances.drains_awaiting(router));
        changes
    }

    /// Call it for each load from a router that takes endpoints on demand, before [`Self::on_report`].
    pub(crate) fn subscribe(
        &mut self,
        router: &RouterId,
        applied_epoch: Epoch,
        load: &mut Load,
        cx: &mut Context,
    ) {
        let instances = &mut self.instances;
        if instances.subscribers.renew(router, cx.outbox.epoch, cx.now) {
            for change in instances.announcements().chain(instances.drains_awaiting(router)) {
                cx.outbox.send_to(vec![router.clone()], &self.name, change);
            }
        }

        // Its requests wait for news of the instances, and not for more of them. Any that still wait once it has
        // that news are in its next report.
        let will_have_slots = instances.serving_count() > 0 && !instances.has_granted_slots();
        if will_have_slots && instances.subscribers.is_behind(router, applied_epoch) {
            load.held = 0;
        }
    }

    pub(crate) fn on_drained(
        &mut self,
        id: InstanceId,
        router: &RouterId,
        applied_epoch: Epoch,
        cx: &mut Context,
    ) {
        // This answers the drain that ended an earlier subscription. The endpoint has been put again since.
        if !self.instances.subscribers.is_behind(router, applied_epoch) {
            self.instances.on_drained(id, router, cx);
        }
    }

    /// Takes in what a router reports of this function, having applied the changes up to `applied_epoch`.
    pub(crate) fn on_report(
        &mut self,
        router: &RouterId,
        applied_epoch: Epoch,
        load: &Load,
        cx: &mut Context,
    ) {
        let was_unused = self.demand.requests() == 0;
        if was_unused {
            self.sizer.queue_scaler.reset_completion_gap(cx.now);
        }

        for broken in self.demand.record(router, applied_epoch, load, &mut self.instances, cx) {
            self.instances.withdraw(broken.id, broken.reason, cx);
        }
        self.instances.record_streams(router, load);
        self.track_saturation(router, load, cx);
        self.sizer.observe(load, cx.now);

        let has_answered = load.endpoints.iter().any(|endpoint| endpoint.completed > 0);
        if has_answered && self.is_delaying_refill {
            self.is_delaying_refill = false;
            if let Some(workload) = self.workload() {
                cx.pools.refill_now(&workload.environment.name);
            }
        }
    }

    /// Saturation matters only where several routers share the slots of a poolmgr function.
    fn track_saturation(&mut self, router: &RouterId, load: &Load, cx: &mut Context) {
        let is_newdeploy = self.revisions.active.as_ref().is_some_and(|plan| plan.policy.target.is_some());
        let routers_share_slots =
            cx.routers.are_several_in(&self.name.namespace) && !self.instances.has_granted_slots();
        if routers_share_slots && !is_newdeploy {
            self.saturated.track(router, load, &self.instances, cx);
        } else {
            self.saturated.reopen_all(router, &self.instances, cx);
        }
    }

    /// Returns whether the function must be reconciled.
    pub(crate) fn on_router_lost(&mut self, router: &RouterId, cx: &mut Context) -> bool {
        let mut changed = false;
        self.saturated.reopen_all(router, &self.instances, cx);

        if self.instances.has_granted_slots() {
            // The router can't give its slots back, and may go on using them, so those instances must end.
            let is_granted = |instance: &ServingInstance| instance.grants.contains_key(router);
            self.instances.withdraw_if(is_granted, "a router that held its slots is lost", cx);
            changed |= self.forget_router(router, cx.now);
        }
        changed |= self.instances.stop_awaiting_grants_of(router);

        // The router can't learn of new instances, so its queue calls for none. Its running requests
        // still keep their instances from going idle.
        if let Some(router_demand) = self.demand.by_router.get_mut(router) {
            router_demand.held = 0;
            changed = true;
        }
        changed
    }

    /// Discards a router's last report, and returns whether there was one.
    pub(crate) fn forget_router(&mut self, router: &RouterId, now: Instant) -> bool {
        self.demand.remove_router(router, &mut self.instances, now).is_some()
    }
}
