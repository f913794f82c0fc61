//! A function's active revision, and the making of the next before the breaking of that one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fissile_protocol::feed::UNLIMITED_SLOTS;
use tokio::time::Instant;

use super::instance::ServingInstance;
use super::instances::Instances;
use super::own_pools::OwnPools;
use super::rollout::{Rollout, RolloutState};
use super::updates::{self, ActiveHealth, Updates};
use crate::ids::InstanceId;
use crate::plan::{FunctionPlan, RevisionPlan, ScalingPolicy, ScalingTarget};
use crate::revision::ServingRevision;
use crate::strategy::context::Context;
use crate::strategy::outbox::MetricEvent;
use crate::strategy::timers::NextWakeup;
use crate::{DedicatedRole, Fault, UpdateProgress, Workload};

/// A request that finds a function without instances must wait for some load. For this long after an update
/// it waits for the new code alone, so that a call straight after a quick update doesn't get the old.
const COLD_UPDATE_HEAD_START: Duration = Duration::from_millis(500);

/// A plan that is to become the active one, with the instances that have been loaded for it.
pub(super) struct Switch {
    pub(super) plan: Arc<RevisionPlan>,
    pub(super) loaded: BTreeMap<InstanceId, ServingInstance>,
}

#[derive(Default)]
pub(super) struct Revisions {
    /// The plan whose instances take requests.
    pub(super) active: Option<Arc<RevisionPlan>>,
    /// Whether an instance of the active revision has ever loaded.
    pub(super) has_loaded: bool,
    /// The sequence number of the last revision that could run.
    pub(super) sequence: i64,
    pub(super) rollout: Option<Rollout>,
    pub(super) updates: Updates,
    own_pools: OwnPools,
}

impl Revisions {
    pub(super) fn workload(&self) -> Option<&Arc<Workload>> {
        self.active.as_ref()?.workload.as_ref().ok()
    }

    /// The plan to make active without a load, if that is not the active one.
    pub(super) fn immediate_switch(
        &self,
        plan: &FunctionPlan,
        has_instances: bool,
        is_failing: bool,
    ) -> Option<Switch> {
        let has_never_worked = is_failing && !has_instances && !self.has_loaded;
        let health = ActiveHealth { has_instances, has_never_worked };
        let chosen = self.updates.choose_active(plan, self.active.as_ref(), health);
        let is_active = self.active.as_ref().is_some_and(|active| Arc::ptr_eq(active, chosen));
        (!is_active).then(|| Switch { plan: chosen.clone(), loaded: BTreeMap::new() })
    }

    /// Makes a plan the active one. The caller sees to the instances.
    pub(super) fn set_active(&mut self, plan: Arc<RevisionPlan>, has_instances: bool, cx: &mut Context) {
        let runs_the_same = self.active.as_ref().is_some_and(|active| updates::runs_the_same(active, &plan));
        let loaded_earlier = plan.revision.as_ref().is_some_and(|revision| revision.has_loaded);
        self.has_loaded = has_instances || loaded_earlier || (runs_the_same && self.has_loaded);

        if let Ok(workload) = &plan.workload {
            self.own_pools.put(&workload.environment, DedicatedRole::Serving, cx);
        }
        self.active = Some(plan);
        self.report_revision(cx);
    }

    /// Records that the active revision has an instance.
    pub(super) fn on_instance_loaded(&mut self, cx: &mut Context) {
        if !self.has_loaded {
            self.has_loaded = true;
            self.report_revision(cx);
        }
    }

    fn report_revision(&mut self, cx: &mut Context) {
        let Some(active) = &self.active else { return };
        let (Some(revision), Ok(workload)) = (&active.revision, &active.workload) else { return };
        self.sequence = revision.sequence;
        let function = workload.name.clone();
        cx.outbox.revisions.push(ServingRevision {
            function,
            revision: revision.clone(),
            has_loaded: self.has_loaded,
        });
    }

    /// Begins, refreshes or cancels the rollout, so that it is for the plan that should be loaded next.
    pub(super) fn choose_rollout(&mut self, plan: &FunctionPlan, cx: &mut Context, wakeup: &mut NextWakeup) {
        let current = self.rollout.as_ref().map(|rollout| rollout.workload.fingerprint);
        let active = self.active.as_ref().filter(|_| !cx.is_shutting_down);
        let candidate =
            active.and_then(|active| self.updates.choose_candidate(plan, active, current, cx.now, wakeup));

        if candidate.and_then(|candidate| candidate.fingerprint()) != current
            && let Some(rollout) = self.rollout.take()
        {
            rollout.cancel(cx);
        }
        let Some(candidate) = candidate else { return };
        let Ok(workload) = &candidate.workload else { return };

        self.own_pools.put(&workload.environment, DedicatedRole::Standby, cx);
        match &mut self.rollout {
            Some(rollout) => {
                rollout.plan = candidate.clone();
                rollout.workload = workload.clone();
            }
            None => {
                tracing::debug!(function = %plan.name, "loading an update");
                self.rollout = Some(Rollout::begin(candidate.clone(), workload.clone(), cx));
            }
        }
    }

    /// Moves the rollout on towards `target` instances. Returns the switch to make if it is ready.
    pub(super) fn advance_rollout(
        &mut self,
        target: u32,
        cx: &mut Context,
        wakeup: &mut NextWakeup,
    ) -> Option<Switch> {
        match self.rollout.as_mut()?.reconcile(target, cx, wakeup) {
            RolloutState::Loading => None,
            RolloutState::Ready => {
                let rollout = self.rollout.take()?;
                tracing::info!(function = %rollout.workload.name, "an update has loaded, and takes the requests");
                self.updates.on_succeeded(rollout.workload.fingerprint);
                Some(Switch { plan: rollout.plan.clone(), loaded: rollout.finish(cx) })
            }
            RolloutState::Failed(fault) => {
                let rollout = self.rollout.take()?;
                let function = rollout.workload.name.clone();
                let is_new_fault =
                    self.updates.on_failed(rollout.workload.fingerprint, fault.clone(), cx.now);
                if is_new_fault {
                    tracing::warn!(%function, cause = fault.message, "an update didn't load, and gets no requests");
                }
                cx.outbox.metric_events.push(MetricEvent::FailedStart { function });
                rollout.cancel(cx);
                None
            }
        }
    }

    /// Whether a function without instances should leave its requests to the rollout for now.
    pub(super) fn has_head_start(&self, now: Instant, wakeup: &mut NextWakeup) -> bool {
        self.first_attempt()
            .is_some_and(|rollout| !wakeup.is_due_else_schedule(rollout.began + COLD_UPDATE_HEAD_START, now))
    }

    /// The rollout, unless it is the retry of one that has failed.
    pub(super) fn first_attempt(&self) -> Option<&Rollout> {
        self.rollout.as_ref().filter(|rollout| self.updates.fault_of(&rollout.plan).is_none())
    }

    /// How far the function is from its wanted plan, unless that is the active one.
    pub(super) fn pending_update(&self, plan: &FunctionPlan) -> Option<UpdateProgress> {
        let earlier_serves = self.workload().is_some();
        let blocked = |fault: &Fault| Some(UpdateProgress::Blocked { fault: fault.clone(), earlier_serves });

        let own_fault = plan.wanted.workload.as_ref().err();
        if let Some(fault) = own_fault.or(plan.package_fault.as_ref()) {
            return blocked(fault);
        }
        if self.active.as_ref().is_some_and(|active| updates::runs_the_same(active, &plan.wanted)) {
            return None;
        }
        match self.updates.fault_of(&plan.wanted) {
            Some(fault) => blocked(fault),
            None => {
                let delay = self.rollout.as_ref().and_then(|rollout| rollout.delay.clone());
                Some(UpdateProgress::Loading { delay })
            }
        }
    }

    pub(super) fn remove_unused_pools(
        &mut self,
        is_draining: bool,
        cx: &mut Context,
        wakeup: &mut NextWakeup,
    ) {
        let active = self.active.as_ref().and_then(|active| active.workload.as_ref().ok());
        let loading = self.rollout.as_ref().map(|rollout| &rollout.workload);
        let in_use = [active, loading].map(|workload| workload.map(|workload| &workload.environment.name));
        self.own_pools.remove_unused(&in_use, is_draining, cx, wakeup);
    }

    /// Ends everything, because the function has been deleted.
    pub(super) fn clear(&mut self, cx: &mut Context) {
        if let Some(rollout) = self.rollout.take() {
            rollout.cancel(cx);
        }
        self.own_pools.remove_all(cx);
        *self = Self::default();
    }
}

/// How many instances under a new policy it takes to carry on with the work of the present ones.
pub(super) fn instances_to_take_over(
    instances: &Instances,
    requests: u32,
    new: &ScalingPolicy,
    now: Instant,
) -> u32 {
    let in_use = instances.recently_used_count(now);
    match new.target {
        Some(ScalingTarget::Concurrency(per_replica)) => in_use.max(requests.div_ceil(per_replica)),
        Some(_) => in_use,
        None if instances.slots == UNLIMITED_SLOTS => in_use.max(requests.div_ceil(new.slots)),
        None => {
            // Held requests don't count, since more instances may not be what they lack.
            let slots_in_use = in_use.saturating_mul(instances.slots);
            let running = requests.max(in_use).min(slots_in_use);
            let same_room = slots_in_use.div_ceil(new.slots).min(in_use);
            same_room.max(running.div_ceil(new.slots))
        }
    }
}
