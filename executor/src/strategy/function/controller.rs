//! Keeps one function's instances in line with its plan and its demand.
//!
//! The `on_` methods record what has happened. [`FunctionController::reconcile`] then acts on it.

use std::sync::Arc;
use std::time::Duration;

use fissile_protocol::feed::{Change, Load, change::Kind};
use tokio::time::Instant;

use super::demand::Demand;
use super::failures::StartFailures;
use super::instance::{LoadingInstance, ServingInstance};
use super::instances::Instances;
use super::minimum::{self, Minimum};
use super::revisions::{self, Revisions, Switch};
use super::rollout::{MAX_CONCURRENT_LOADS, Rollout};
use super::saturation::SaturatedInstances;
use super::sizing::{Sizer, SizingInputs, slots_per_instance};
use super::status::StatusReporter;
use super::updates::{self, Updates};
use super::{grants, idle};
use crate::ids::{InstanceId, RouterId};
use crate::plan::{FunctionPlan, RevisionPlan, ScalingPolicy, SlotSharing};
use crate::strategy::context::{Context, RECONNECT_GRACE};
use crate::strategy::outbox::{Command, MetricEvent};
use crate::strategy::pools::HostRequest;
use crate::strategy::timers::NextWakeup;
use crate::{
    Endpoint, Epoch, Fault, Fingerprint, FunctionState, HostId, Name, Reason, Status, Survivor,
    UpdateProgress, Workload,
};

/// How soon a function that is warming up looks again for spare hosts.
const WARMING_RECHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Whether a version has the instances that an alias waits for.
pub(crate) enum Warmth {
    /// It has them, or as many as it can have.
    Enough,
    /// It has none yet, or more are loading.
    Loading,
    /// It has some, and no host for another.
    WaitingForFurtherHosts,
    /// It has none, for this reason.
    Failed(Fault),
}

pub(crate) struct FunctionController {
    pub(crate) name: Name,
    /// `None` if the function has been deleted, while its last instances drain.
    plan: Option<Arc<FunctionPlan>>,
    revisions: Revisions,
    pub(crate) instances: Instances,
    minimum: Minimum,
    /// What `minimum` came to at the last reconciliation.
    fewest_instances: u32,
    demand: Demand,
    saturated: SaturatedInstances,
    sizer: Sizer,
    failures: StartFailures,
    status: StatusReporter,
    /// Whether it has loaded an instance and has yet to answer a request. The pool's refill waits for that.
    is_delaying_refill: bool,
}

impl FunctionController {
    pub(crate) fn new(name: &Name) -> Self {
        Self {
            name: name.clone(),
            plan: None,
            revisions: Revisions::default(),
            instances: Instances::new(name),
            minimum: Minimum::default(),
            fewest_instances: 0,
            demand: Demand::default(),
            saturated: SaturatedInstances::default(),
            sizer: Sizer::default(),
            failures: StartFailures::default(),
            status: StatusReporter::default(),
            is_delaying_refill: false,
        }
    }

    fn workload(&self) -> Option<&Arc<Workload>> {
        self.revisions.workload()
    }

    fn fingerprint(&self) -> Option<Fingerprint> {
        self.workload().map(|workload| workload.fingerprint)
    }

    pub(crate) fn exists(&self) -> bool {
        self.plan.is_some()
    }

    pub(crate) fn is_deleted_and_drained(&self) -> bool {
        self.plan.is_none() && !self.instances.is_any_draining()
    }

    /// Whether the instance is serving, and the function has more than its minimum.
    pub(crate) fn can_evict(&self, id: InstanceId) -> bool {
        self.instances.serving.contains_key(&id) && self.instances.serving_count() > self.fewest_instances
    }

    /// Since when an instance has been idle, if it can be evicted and no request is held for it.
    pub(crate) fn evictable_idle_since(&self, id: InstanceId) -> Option<Instant> {
        let instance = self.instances.serving.get(&id)?;
        let is_unneeded = instance.is_idle() && self.can_evict(id) && self.demand.held() == 0;
        is_unneeded.then_some(instance.last_used)
    }

    pub(crate) fn put_plan(&mut self, plan: Arc<FunctionPlan>, cx: &mut Context) {
        self.revisions.updates.retain_failures_of(&plan);
        if self.minimum.on_load_request(plan.load_request.as_ref()) {
            // The client wants to know whether it loads now, whatever happened before.
            self.revisions.updates = Updates::default();
            self.failures = StartFailures::default();
        }
        self.plan = Some(plan.clone());
        // This can't wait for `reconcile`, since the instances of an earlier daemon are adopted before that.
        self.choose_revisions(&plan, cx, &mut NextWakeup::default());
    }

    pub(crate) fn remove_plan(&mut self, cx: &mut Context) {
        self.instances.withdraw_all("its function has been deleted", cx);
        self.instances.end_long_drains();
        self.leave_workload(cx);
        self.revisions.clear(cx);
        self.minimum = Minimum::default();

        cx.outbox.broadcast(Kind::RemoveFunction((&self.name).into()));
        cx.outbox.commands.push(Command::RemoveFunction(self.name.clone()));
        cx.outbox.statuses.push(Status::Removed(self.name.clone()));

        self.demand = Demand::default();
        self.status.on_function_deleted();
        self.sizer.on_function_deleted();
        self.instances.clear_policy();
        self.plan = None;
    }

    /// Forgets what was known of the active workload, and leaves its pool.
    fn leave_workload(&mut self, cx: &mut Context) {
        self.failures = StartFailures::default();
        self.status.on_new_fingerprint();
        self.demand.forget_unseen_grants();
        if let Some(workload) = self.workload() {
            cx.fair_share.remove_function(&self.name);
            cx.pools.remove_function(&workload.environment.name, &self.name);
        }
    }

    /// Makes any switch that needs no load, and then begins or cancels a rollout.
    fn choose_revisions(&mut self, plan: &FunctionPlan, cx: &mut Context, wakeup: &mut NextWakeup) {
        let has_instances = self.instances.has_loaded_instance();
        if let Some(switch) = self.revisions.immediate_switch(plan, has_instances, self.failures.is_failing())
        {
            self.switch(switch, plan, cx);
        }
        self.revisions.choose_rollout(plan, cx, wakeup);
    }

    /// Makes a revision the active one. If its fingerprint is another, all instances are replaced.
    fn switch(&mut self, switch: Switch, plan: &FunctionPlan, cx: &mut Context) {
        let Switch { plan: next, loaded } = switch;
        let has_new_fingerprint = next.fingerprint() != self.fingerprint();
        if has_new_fingerprint {
            // Old instances are withdrawn before anything of the new revision is announced, so that no
            // router goes back to the old one. Routers get both in one batch.
            self.sizer.on_new_fingerprint(self.instances.busy_count());
            self.instances.retire_all("its function has changed", cx);
            if next.workload.is_err() {
                self.instances.end_long_drains();
            }
            self.leave_workload(cx);
        }

        if self.revisions.active.as_ref().is_none_or(|active| active.routing != next.routing) {
            cx.outbox.broadcast(Kind::PutFunction(next.routing.clone()));
        }
        self.instances.set_policy(&next.policy);
        self.instances.add_standing_by(loaded);
        self.revisions.set_active(next.clone(), self.instances.has_loaded_instance(), cx);

        if has_new_fingerprint && let Ok(workload) = &next.workload {
            self.sizer.queue_scaler.reset_completion_gap(cx.now);
            cx.pools.add_function(&workload.environment.name, &self.name);
            if plan.is_in_use {
                cx.outbox.commands.push(Command::PrepareWorkload(workload.clone()));
            }
        }
    }

    /// Loads the next revision, if there is one, and switches to it when it is ready.
    fn roll_out(&mut self, plan: &FunctionPlan, cx: &mut Context, wakeup: &mut NextWakeup) {
        self.choose_revisions(plan, cx, wakeup);
        // When one rollout ends, another may be due.
        while let Some(rollout) = &self.revisions.rollout {
            let policy = &rollout.plan.policy;
            let for_traffic =
                revisions::instances_to_take_over(&self.instances, self.demand.requests(), policy, cx.now);
            let target =
                for_traffic.max(self.minimum.instances(policy, cx.now, wakeup)).min(policy.max).max(1);

            if let Some(switch) = self.revisions.advance_rollout(target, cx, wakeup) {
                self.switch(switch, plan, cx);
            } else if self.revisions.rollout.is_some() {
                return;
            }
            self.choose_revisions(plan, cx, wakeup);
        }
    }

    /// Brings the instances in line with the plan and the demand, and returns when to do so again.
    pub(crate) fn reconcile(&mut self, cx: &mut Context) -> Option<Instant> {
        let mut wakeup = NextWakeup::default();
        self.instances.finish_drains(cx, &mut wakeup);
        let Some(plan) = self.plan.clone() else { return wakeup.deadline() };
        self.failures.expire_backoffs(cx.now, &mut wakeup);
        self.roll_out(&plan, cx, &mut wakeup);
        let Some(active) = self.revisions.active.clone() else { return wakeup.deadline() };

        let blocking_fault = self.blocking_fault(cx).cloned();
        if let Ok(workload) = &active.workload {
            let policy = self.policy_in_effect(&plan, &active, cx.now, &mut wakeup);
            self.fewest_instances = policy.min;
            let missing = self.scale(&policy, workload, cx, &mut wakeup);

            let defers_to_update =
                self.instances.size() == 0 && self.revisions.has_head_start(cx.now, &mut wakeup);
            let may_start = blocking_fault.is_none()
                && !self.failures.is_backing_off()
                && !updates::is_outdated(&active, &plan)
                && !defers_to_update;
            let hosts =
                if may_start { self.pace_warming(missing, &policy, workload, cx, &mut wakeup) } else { 0 };
            self.request_hosts(hosts, &active.policy, workload, cx);

            let workers_would_help =
                hosts > 0 && self.instances.serving_count() > 0 && policy.could_use_workers;
            self.status.track_wait_for_host(
                workers_would_help && self.demand.held() > 0,
                cx.now,
                &mut wakeup,
            );
        }

        let blocking_fault = blocking_fault.as_ref();
        let expects_update = self.revisions.first_attempt().is_some();
        self.status.report_start_failure(
            blocking_fault,
            &self.failures,
            &self.instances,
            expects_update,
            &mut cx.outbox,
        );
        self.report_state(&plan, &active, blocking_fault, cx);

        // The drains that have just begun need their timers too.
        self.instances.finish_drains(cx, &mut wakeup);
        self.revisions.remove_unused_pools(self.instances.is_any_draining(), cx, &mut wakeup);
        wakeup.deadline()
    }

    /// What keeps any instance of the active revision from being started, such as a missing secret.
    fn blocking_fault<'a>(&'a self, cx: &'a Context) -> Option<&'a Fault> {
        match &self.revisions.active.as_ref()?.workload {
            Ok(workload) => cx.pools.runtime_fault(&workload.environment.name),
            Err(fault) => Some(fault),
        }
    }

    /// The active revision's policy, with the fewest instances that it needs at this moment.
    fn policy_in_effect(
        &self,
        plan: &FunctionPlan,
        active: &RevisionPlan,
        now: Instant,
        wakeup: &mut NextWakeup,
    ) -> ScalingPolicy {
        let mut policy = active.policy.clone();
        policy.min = self.minimum.instances(&active.policy, now, wakeup);

        let must_load = self.minimum.is_load_requested && updates::runs_the_same(active, &plan.wanted);
        // An outdated instance can't be started again, so the last one isn't given up for being idle.
        if must_load || updates::is_outdated(active, plan) {
            policy.min = policy.min.max(1);
        }
        policy
    }

    /// How many of the `missing` hosts to ask for now. Provisioned instances that no request waits for leave
    /// a spare host in the pool, for other functions' cold starts.
    fn pace_warming(
        &self,
        missing: u32,
        policy: &ScalingPolicy,
        workload: &Workload,
        cx: &mut Context,
        wakeup: &mut NextWakeup,
    ) -> u32 {
        let pool = &workload.environment.name;
        let is_warming = policy.provisioning.is_some() && missing > 0 && self.demand.held() == 0;
        match cx.pools.spare_beyond_one(pool) {
            Some(spare) if is_warming && spare < missing && self.instances.size() > 0 => {
                cx.pools.refill_now(pool);
                wakeup.schedule(cx.now + WARMING_RECHECK_INTERVAL);
                spare
            }
            Some(_) if is_warming && self.instances.size() == 0 => 1,
            _ => missing,
        }
    }

    fn report_state(
        &mut self,
        plan: &FunctionPlan,
        active: &RevisionPlan,
        blocking_fault: Option<&Fault>,
        cx: &mut Context,
    ) {
        let serving = self.instances.serving_count();
        let has_instance = self.instances.has_loaded_instance();
        let fault = if has_instance { None } else { blocking_fault.or(self.failures.fault()) };

        let update = self.revisions.pending_update(plan).unwrap_or_else(|| match fault {
            Some(fault) if blocking_fault.is_some() || self.failures.is_failing() => {
                UpdateProgress::Blocked { fault: fault.clone(), earlier_serves: false }
            }
            _ if self.minimum.is_load_requested && !has_instance => {
                UpdateProgress::Loading { delay: fault.cloned() }
            }
            _ if self.revisions.has_loaded => UpdateProgress::Loaded,
            _ => UpdateProgress::NotLoaded,
        });
        let is_pending = match &update {
            UpdateProgress::Blocked { fault, .. } => fault.reason == Reason::PackageNotBuilt,
            update => matches!(update, UpdateProgress::Loading { .. }),
        };
        self.minimum.is_load_requested &= is_pending;

        let state = FunctionState {
            uid: plan.wanted.routing.uid.clone(),
            generation: plan.generation,
            package_generation: plan.package_generation,
            load_request: self.minimum.load_request.clone(),
            is_client_done: plan.is_client_done,
            revision: self.revisions.sequence,
            update,
            provisioned: minimum::provisioned_state(&active.policy, serving, cx.now),
            instances: serving,
            fault: fault.cloned(),
            package_fault: plan.package_fault.clone(),
            needs_workers: self.status.needs_workers,
        };
        self.status.report_state(&self.name, state, &mut cx.outbox);
    }

    /// Sets how many instances an alias waits for, and returns whether that has changed.
    pub(crate) fn set_minimum_for_alias(&mut self, alias: &Name, instances: u32) -> bool {
        let for_aliases = &mut self.minimum.for_aliases;
        let earlier = if instances == 0 {
            for_aliases.remove(alias)
        } else {
            for_aliases.insert(alias.clone(), instances)
        };
        if earlier.is_none() && instances > 0 {
            self.failures = StartFailures::default();
        }
        earlier.unwrap_or(0) != instances
    }

    pub(crate) fn warmth(&self, needed: u32, cx: &Context) -> Warmth {
        let serving = self.instances.serving_count();
        let start_fault = self.failures.fault().filter(|_| self.failures.is_failing());
        let fault = self.blocking_fault(cx).or(start_fault);
        let most = self.revisions.active.as_ref().map_or(1, |active| active.policy.max);
        match fault {
            Some(fault) if serving == 0 => Warmth::Failed(fault.clone()),
            Some(_) => Warmth::Enough,
            None if serving >= needed.min(most) => Warmth::Enough,
            None if serving == 0 || self.instances.loading_count() > 0 => Warmth::Loading,
            None => Warmth::WaitingForFurtherHosts,
        }
    }

    /// Withdraws surplus instances and deals out slots. Returns how many more instances to start.
    fn scale(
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
            if self.max_size(policy) == 0 && self.demand.held() > 0 {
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

    fn request_hosts(&self, hosts: u32, policy: &ScalingPolicy, workload: &Workload, cx: &mut Context) {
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
        let request = HostRequest { pool: pool.clone(), hosts, essential, current_size };
        cx.fair_share.set_request(&self.name, request, &mut cx.pools);
    }

    /// Loads the function on a host that its pool has set aside for it.
    pub(crate) fn start_load(&mut self, host: HostId, id: InstanceId, cx: &mut Context) {
        let (Some(plan), Some(workload)) = (&self.revisions.active, self.workload()) else {
            cx.pools.hosts.remove_instance(host, id, None, &mut cx.outbox);
            return;
        };

        tracing::debug!(function = %self.name, %host, reason = self.sizer.last_reason, "adding an instance");
        let timeout = plan.policy.load_timeout;
        cx.outbox.commands.push(Command::Load { host, instance: id, workload: workload.clone(), timeout });
        self.instances.loading.insert(id, LoadingInstance { host, since: cx.now });
    }

    /// The update that is being loaded, if there is one.
    pub(crate) fn rollout(&mut self) -> Option<&mut Rollout> {
        self.revisions.rollout.as_mut()
    }

    /// Whether the instance is still wanted, by the active revision or by a rollout.
    pub(crate) fn is_loading(&self, id: InstanceId) -> bool {
        let rollout = self.revisions.rollout.as_ref();
        self.instances.loading.contains_key(&id) || rollout.is_some_and(|rollout| rollout.has_instance(id))
    }

    pub(crate) fn on_loaded(&mut self, id: InstanceId, result: Result<Endpoint, Fault>, cx: &mut Context) {
        if let Some(rollout) = self.rollout().filter(|rollout| rollout.has_instance(id)) {
            if let Some(load_time) = rollout.on_loaded(id, result, cx) {
                self.record_load(load_time, cx);
            }
            return;
        }

        let endpoint = match result {
            Ok(endpoint) => endpoint,
            Err(fault) => {
                self.instances.cancel_load(id, cx);
                self.on_start_failed(fault, cx);
                return;
            }
        };

        let Some(loading) = self.instances.loading.remove(&id) else { return };
        self.record_load(cx.now - loading.since, cx);
        self.failures.on_start_succeeded();
        self.is_delaying_refill = true;
        self.put_into_service(id, ServingInstance::new(loading.host, endpoint, cx.now), cx);
    }

    fn record_load(&mut self, load_time: Duration, cx: &mut Context) {
        let parallelism = cx.uncontended_starts.max(self.instances.loading.len() + 1);
        self.sizer.load_cost.record(load_time, parallelism);
        self.minimum.last_load_time = Some(load_time);
        cx.outbox.metric_events.push(MetricEvent::ColdStart { function: self.name.clone() });
    }

    /// Takes over an instance that an earlier daemon left running.
    pub(crate) fn adopt(&mut self, survivor: Survivor, cx: &mut Context) {
        let id = InstanceId::unique();
        cx.pools.hosts.add_instance(survivor.host, id, &self.name);
        let mut instance = ServingInstance::new(survivor.host, survivor.endpoint, cx.now);
        instance.keep_until = cx.now + RECONNECT_GRACE;

        // Nobody knows any more who held the slots of a strict or single-use instance, so it is replaced.
        let is_adoptable = |plan: &RevisionPlan| {
            plan.fingerprint() == Some(survivor.fingerprint) && plan.policy.sharing == SlotSharing::Shared
        };
        if self.revisions.active.as_deref().is_some_and(is_adoptable) {
            self.put_into_service(id, instance, cx);
        } else if let Some(rollout) = self.rollout().filter(|rollout| is_adoptable(&rollout.plan)) {
            // The earlier daemon stopped during this update, or before it had recorded the new revision.
            rollout.add_loaded(id, instance, cx);
        } else {
            self.instances.add_draining(id, instance, cx);
        }
    }

    fn put_into_service(&mut self, id: InstanceId, instance: ServingInstance, cx: &mut Context) {
        if self.instances.serving.is_empty() {
            self.sizer.queue_scaler.reset_completion_gap(cx.now);
        }
        self.instances.add_serving(id, instance, cx);
        self.revisions.on_instance_loaded(cx);
    }

    /// Records that a load has failed, or that a host which the function was waiting for didn't start.
    pub(crate) fn on_start_failed(&mut self, fault: Fault, cx: &mut Context) {
        cx.outbox.metric_events.push(MetricEvent::FailedStart { function: self.name.clone() });
        let is_new_fault = self.failures.fault() != Some(&fault);
        if is_new_fault {
            tracing::warn!(function = %self.name, cause = fault.message, "an instance failed to start");
        }

        let needs_several_instances = self.demand.held() > self.instances.slots;
        self.failures.on_start_failed(fault, needs_several_instances, cx.now);
    }

    pub(crate) fn on_host_delayed(&mut self, fault: Fault) {
        self.failures.on_start_delayed(fault);
    }

    /// Drops an instance whose host has ended, whatever state the instance was in.
    pub(crate) fn on_host_exited(&mut self, id: InstanceId, cause: &str, cx: &mut Context) {
        let was_loading = self.instances.loading.remove(&id).is_some();
        if was_loading {
            self.on_start_failed(Fault::new(Reason::SpecializationFailed, cause), cx);
            return;
        }

        self.instances.cancel_load(id, cx);
        if let Some(instance) = self.instances.serving.get(&id) {
            tracing::warn!(function = %self.name, cause, "an instance has ended by itself");
            // A single-use instance is meant to be short-lived, so its end is no sign of a crash loop.
            if self.instances.sharing != SlotSharing::SingleUse {
                self.failures.on_crash(cx.now - instance.serving_since, cx.now);
            }
            self.instances.withdraw(id, "its host has ended", cx);
        }
        self.instances.cut_drain_short(id, cx.now);
    }

    pub(crate) fn on_autoscaled(&mut self, fingerprint: Fingerprint, hosts: u32) {
        if self.fingerprint() == Some(fingerprint) {
            self.sizer.replica_scaler.autoscaled_hosts = hosts;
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
        let routers_share_slots = cx.routers.connected.len() > 1 && !self.instances.has_granted_slots();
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

    /// Adds the function to the snapshot of a router that has just connected.
    pub(crate) fn add_to_snapshot(&mut self, router: &RouterId, snapshot: &mut Vec<Change>) {
        if let Some(plan) = &self.revisions.active {
            snapshot.push(Kind::PutFunction(plan.routing.clone()).into());
            self.instances.add_serving_to_snapshot(snapshot);
            self.status.add_to_snapshot(&self.name, snapshot);
        }
        self.instances.add_drains_to_snapshot(router, snapshot);
    }
}
