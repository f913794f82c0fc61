//! Brings the active revision to the right number of instances.

use std::time::Duration;

use tokio::time::Instant;

use super::FunctionController;
use crate::Workload;
use crate::plan::{FunctionPlan, RevisionPlan, ScalingPolicy, SlotSharing};
use crate::strategy::context::Context;
use crate::strategy::function::rollout::MAX_CONCURRENT_LOADS;
use crate::strategy::function::sizing::{SizingInputs, slots_per_instance};
use crate::strategy::function::{grants, idle, updates};
use crate::strategy::pools::HostRequest;
use crate::strategy::timers::NextWakeup;

/// How soon a function that is warming up looks again for spare hosts.
const WARMING_RECHECK_INTERVAL: Duration = Duration::from_millis(20);

impl FunctionController {
    /// The active revision's policy, with the fewest instances that it needs at this moment.
    pub(super) fn policy_in_effect(
        &self,
        plan: &FunctionPlan,
        active: &RevisionPlan,
        now: Instant,
        wakeup: &mut NextWakeup,
    ) -> ScalingPolicy {
        let mut policy = active.policy.clone();
        policy.min = self.minimum.instances(&active.policy, now, wakeup);

        let must_load = self.minimum.is_load_requested
            && !self.instances.has_loaded_instance()
            && updates::runs_the_same(active, &plan.wanted);
        // An outdated instance can't be started again, so the last one isn't given up for being idle.
        if must_load || updates::is_outdated(active, plan) {
            policy.min = policy.min.max(1);
        }
        policy
    }

    /// How many of the `missing` hosts to ask for now. Provisioned instances that no request waits for leave
    /// a spare host in the pool, for other functions' cold starts.
    pub(super) fn pace_warming(
        &self,
        missing: u32,
        policy: &ScalingPolicy,
        workload: &Workload,
        cx: &mut Context,
        wakeup: &mut NextWakeup,
    ) -> u32 {
        let pool = &workload.environment.name;
        let is_warming = policy.provisioning.is_some() && missing > 0 && self.demand.held() == 0;
        // While fair shares hold hosts back, they keep room for cold starts themselves.
        let is_throttled = cx.fair_share.smallest_throttled_size().is_some();
        match cx.pools.spare_beyond_one(pool).filter(|_| !is_throttled) {
            Some(spare) if is_warming && spare < missing && self.instances.size() > 0 => {
                cx.pools.refill_now(pool);
                wakeup.schedule(cx.now + WARMING_RECHECK_INTERVAL);
                spare
            }
            Some(_) if is_warming && self.instances.size() == 0 => 1,
            _ => missing,
        }
    }

    /// Withdraws surplus instances and deals out slots. Returns how many more instances to start.
    pub(super) fn scale(
        &mut self,
        policy: &ScalingPolicy,
        workload: &Workload,
        cx: &mut Context,
        wakeup: &mut NextWakeup,
    ) -> u32 {
        if cx.is_shutting_down {
            self.instances.withdraw_all("the daemon is shutting down", cx);
            return 0;
        }

        self.instances.serve_standing_by(self.max_size(policy), cx);
        idle::withdraw_timed_out(&mut self.instances, &self.demand, policy, cx, wakeup);
        self.demand.recount(&mut self.instances);
        if policy.sharing == SlotSharing::SingleUse {
            // This comes before sizing, which adds an instance for each request that still has none.
            self.deal_out_single_use_instances(policy, cx);
        }

        let inputs = SizingInputs {
            policy,
            workload,
            instances: &self.instances,
            demand: &self.demand,
            saturated: &self.saturated,
            failures: &self.failures,
        };
        let decision = self.sizer.decide(&inputs, cx, wakeup);
        self.instances.withdraw_down_to(decision.instances, decision.reason, cx);

        match policy.sharing {
            SlotSharing::Shared => {
                let slots = slots_per_instance(policy, self.instances.serving_count());
                self.instances.set_slots(slots, cx);
            }
            SlotSharing::Strict => {
                grants::rebalance_strict(&mut self.instances, &mut self.demand, cx, wakeup)
            }
            SlotSharing::SingleUse => {}
        }

        if self.instances.has_granted_slots() {
            // Streams on old instances must not keep an exact limit used up for the whole of a long drain.
            if self.instances.serving_count() >= self.max_size(policy) && self.demand.held() > 0 {
                self.instances.end_long_drains();
            }
            self.instances.finish_drains(cx, wakeup);
        }
        let max_size = self.max_size(policy);
        let missing = decision.instances.min(max_size).saturating_sub(self.instances.size());
        let loads_allowed = MAX_CONCURRENT_LOADS.saturating_sub(self.instances.loading_count());
        missing.min(loads_allowed)
    }

    /// An exact limit also covers the requests that are still running on withdrawn instances.
    fn max_size(&self, policy: &ScalingPolicy) -> u32 {
        let terminating =
            if self.instances.has_granted_slots() { self.instances.terminating_count() } else { 0 };
        policy.max.saturating_sub(terminating)
    }

    fn deal_out_single_use_instances(&mut self, policy: &ScalingPolicy, cx: &mut Context) {
        grants::grant_single_use(&mut self.instances, &mut self.demand, cx);
        let is_at_limit = self.instances.size() >= policy.max;
        if is_at_limit && self.demand.held_without_grant() > 0 {
            grants::withdraw_unneeded_single_use(&mut self.instances, &self.demand, cx);
        }
    }

    pub(super) fn request_hosts(
        &self,
        hosts: u32,
        policy: &ScalingPolicy,
        workload: &Workload,
        cx: &mut Context,
    ) {
        let pool = &workload.environment.name;
        // An instance on a shared host takes no room of its own, so it counts towards no fair share.
        if workload.environment.shared {
            cx.pools.set_wanted(pool, &self.name, hosts);
            return;
        }

        let current_size = self.instances.size();
        let waits_for_first_instance = current_size == 0 && hosts > 0;
        let cold_requests = if waits_for_first_instance { self.demand.held() } else { 0 };
        cx.pools.set_cold_requests(pool, &self.name, cold_requests);

        let essential = policy.min.max(1).saturating_sub(current_size).min(hosts);
        let request = HostRequest { pool: pool.clone(), hosts, essential, current_size, is_update: false };
        cx.fair_share.set_request(&self.name, request, &mut cx.pools);
    }
}
