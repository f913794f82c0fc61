//! Keeps one function's instances in line with its plan and its demand.
//!
//! The methods in [`events`] and [`routers`] record what has happened. [`FunctionController::reconcile`] then
//! acts on it: [`switching`] settles which revision is active, and [`scaling`] how many instances that one has.

mod events;
mod routers;
mod scaling;
mod switching;

use std::sync::Arc;

use fissile_protocol::feed::change::Kind;
use tokio::time::Instant;

use super::demand::Demand;
use super::failures::StartFailures;
use super::instances::Instances;
use super::minimum::{self, Minimum};
use super::revisions::Revisions;
use super::saturation::SaturatedInstances;
use super::sizing::Sizer;
use super::status::StatusReporter;
use super::updates::{self, Updates};
use crate::ids::InstanceId;
use crate::plan::{FunctionPlan, RevisionPlan};
use crate::strategy::context::Context;
use crate::strategy::outbox::Command;
use crate::strategy::timers::NextWakeup;
use crate::{Fault, Fingerprint, FunctionState, Name, Reason, Status, UpdateProgress, Workload};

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

        cx.outbox.broadcast(&self.name, Kind::RemoveFunction((&self.name).into()));
        cx.outbox.commands.push(Command::RemoveFunction(self.name.clone()));
        cx.outbox.statuses.push(Status::Removed(self.name.clone()));

        self.demand = Demand::default();
        self.status.on_function_deleted();
        self.sizer.on_function_deleted();
        self.instances.clear_policy();
        self.plan = None;
    }

    /// Brings the instances in line with the plan and the demand, and returns when to do so again.
    pub(crate) fn reconcile(&mut self, cx: &mut Context) -> Option<Instant> {
        let mut wakeup = NextWakeup::default();
        self.instances.expire_subscribers(cx, &mut wakeup);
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

    pub(crate) fn waiting_aliases(&self) -> impl Iterator<Item = &Name> {
        self.minimum.for_aliases.keys()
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
}
