//! Chooses how many instances one function should have now. It picks the scaling rule that suits the
//! function, applies the function's limits and the memory's, and logs the decision.

use std::time::Duration;

use fissile_protocol::feed::{Load, UNLIMITED_SLOTS};
use tokio::time::Instant;

use super::demand::Demand;
use super::failures::StartFailures;
use super::instances::Instances;
use super::saturation::SaturatedInstances;
use crate::Workload;
use crate::plan::{ScalingPolicy, ScalingTarget, SlotSharing};
use crate::strategy::context::Context;
use crate::strategy::scaling::{CostEstimate, QueueInputs, QueueScaler, ReplicaScaler, ScalingDecision};
use crate::strategy::timers::NextWakeup;

/// How soon a function that memory holds back looks again.
const MEMORY_RECHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The parts of a function that its size follows from.
pub(super) struct SizingInputs<'a> {
    pub(super) policy: &'a ScalingPolicy,
    pub(super) workload: &'a Workload,
    pub(super) instances: &'a Instances,
    pub(super) demand: &'a Demand,
    pub(super) saturated: &'a SaturatedInstances,
    pub(super) failures: &'a StartFailures,
}

#[derive(Default)]
pub(super) struct Sizer {
    pub(super) queue_scaler: QueueScaler,
    pub(super) replica_scaler: ReplicaScaler,
    pub(super) load_cost: CostEstimate,
    /// The instances that were busy when the function was updated. It returns to that size without trials.
    busy_before_update: u32,
    /// The size that was last logged as the aim, until the function has reached it.
    logged_target: u32,
    /// The reason for the last decision, which is logged with each load that follows from it.
    pub(super) last_reason: &'static str,
}

impl Sizer {
    /// Forgets what was measured of the earlier revision's requests. `busy` is how many of its instances
    /// were in use.
    pub(super) fn on_new_fingerprint(&mut self, busy: u32) {
        self.busy_before_update = self.busy_before_update.max(busy);
        self.queue_scaler = QueueScaler::default();
        self.replica_scaler.autoscaled_hosts = 0;
    }

    pub(super) fn on_function_deleted(&mut self) {
        self.busy_before_update = 0;
    }

    /// Takes in the completed requests of one router's report.
    pub(super) fn observe(&mut self, load: &Load, now: Instant) {
        let completed = load.endpoints.iter().map(|endpoint| u64::from(endpoint.completed)).sum();
        let busy = Duration::from_micros(load.busy_micros);
        self.queue_scaler.observe(now, completed, busy);
        self.replica_scaler.observe(completed, busy);
    }

    pub(super) fn decide(
        &mut self,
        inputs: &SizingInputs<'_>,
        cx: &Context,
        wakeup: &mut NextWakeup,
    ) -> ScalingDecision {
        let SizingInputs { policy, workload, instances, demand, .. } = inputs;
        let start_cost = cx.pools.host_cost(&workload.environment.name) + self.load_cost.get();

        let by_demand = if policy.sharing == SlotSharing::SingleUse {
            decide_for_single_use(inputs)
        } else if let Some(target) = policy.target {
            self.replica_scaler.decide(cx.now, target, demand.requests(), instances.serving_count(), wakeup)
        } else {
            self.decide_by_queue(inputs, start_cost, cx.now, wakeup)
        };
        let decision = limit_by_memory(by_demand, instances, cx, wakeup)
            .at_least(policy.min, "that is its minimum")
            .at_most(policy.max, "that is its maximum");

        self.last_reason = decision.reason;
        self.log(decision, inputs, start_cost);
        decision
    }

    fn decide_by_queue(
        &mut self,
        inputs: &SizingInputs<'_>,
        start_cost: Duration,
        now: Instant,
        wakeup: &mut NextWakeup,
    ) -> ScalingDecision {
        let serving = inputs.instances.serving_count();
        let needed = instances_needed(inputs).min(inputs.policy.max);
        if serving == 0 {
            return ScalingDecision::new(needed.min(1), "a request waits, and there is no instance");
        }

        if serving >= self.busy_before_update.min(needed) {
            self.busy_before_update = 0;
        }
        let decision = self.queue_scaler.decide(now, QueueInputs { serving, needed, start_cost }, wakeup);
        decision.at_least(self.busy_before_update.min(needed), "that many were busy before its update")
    }

    /// Logs a decision to change the number of instances, unless one to grow as far has been logged.
    fn log(&mut self, decision: ScalingDecision, inputs: &SizingInputs<'_>, start_cost: Duration) {
        let instances = inputs.instances;
        let is_shrinking = decision.instances < instances.serving_count();
        let is_growing = decision.instances > instances.size();
        if !is_shrinking && !is_growing {
            self.logged_target = 0;
            return;
        }
        if is_growing && decision.instances <= self.logged_target {
            return;
        }

        self.logged_target = decision.instances;
        tracing::info!(
            function = %instances.function,
            from = instances.size(),
            to = decision.instances,
            reason = decision.reason,
            held = inputs.demand.held(),
            request_time = self.queue_scaler.request_time().map(tracing::field::debug),
            ?start_cost,
            "scaling"
        );
    }
}

fn decide_for_single_use(inputs: &SizingInputs<'_>) -> ScalingDecision {
    let waiting = inputs.demand.held_without_grant();
    // A broken function must not empty the pool, so it gets one attempt at a time.
    let added = if inputs.failures.is_failing() { waiting.min(1) } else { waiting };
    let size = inputs.instances.serving_count().saturating_add(added);
    ScalingDecision::new(size, "each request gets an instance of its own")
}

/// How many instances the running and held requests would fill, or 0 if no request is held.
///
/// A report may predate the newest instance, and still show as held the requests that went to it. The
/// sum of running and held requests is right either way, so such a report asks for no further instance.
fn instances_needed(inputs: &SizingInputs<'_>) -> u32 {
    let SizingInputs { instances, demand, saturated, .. } = inputs;
    if demand.held() == 0 {
        return 0;
    }
    if instances.has_granted_slots() {
        return demand.requests().div_ceil(instances.slots);
    }

    // Every router may use all the slots, so the router that needs the most decides.
    let mut needed = 0;
    for (router, router_demand) in &demand.by_router {
        if router_demand.held > 0 {
            let for_its_requests = router_demand.requests().div_ceil(instances.slots);
            let closed_to_it = saturated.count_closed_to(router, instances);
            needed = needed.max(for_its_requests.saturating_add(closed_to_it));
        }
    }
    needed
}

/// Holds back growth for which memory has no room. It never takes an instance away, or denies the first.
fn limit_by_memory(
    decision: ScalingDecision,
    instances: &Instances,
    cx: &Context,
    wakeup: &mut NextWakeup,
) -> ScalingDecision {
    let Some(&memory_limit) = cx.memory.instance_limits.get(&instances.function) else { return decision };
    let limit = (memory_limit as u32).max(instances.size()).max(1);
    if decision.instances <= limit {
        return decision;
    }

    wakeup.schedule(cx.now + MEMORY_RECHECK_INTERVAL);
    ScalingDecision::new(limit, "memory has no room for more of its instances")
}

/// The slots that each router gets on an instance, where every router may use them all.
///
/// A replica's target concurrency is a limit while more replicas can come, so that a backlog waits for
/// them rather than piling onto the first. At the maximum there is nothing to wait for.
pub(super) fn slots_per_instance(policy: &ScalingPolicy, serving: u32) -> u32 {
    match policy.target {
        Some(ScalingTarget::Concurrency(requests_per_replica)) if serving < policy.max => {
            requests_per_replica
        }
        Some(_) => UNLIMITED_SLOTS,
        None => policy.slots,
    }
}
