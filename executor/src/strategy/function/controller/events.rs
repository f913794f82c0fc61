//! Records what has happened to a function's hosts.

use std::time::Duration;

use super::FunctionController;
use crate::ids::InstanceId;
use crate::plan::{RevisionPlan, SlotSharing};
use crate::strategy::context::{Context, RECONNECT_GRACE};
use crate::strategy::function::instance::{LoadingInstance, ServingInstance};
use crate::strategy::function::rollout::Rollout;
use crate::strategy::outbox::{Command, MetricEvent};
use crate::{Endpoint, Fault, Fingerprint, HostId, Reason, Survivor};

impl FunctionController {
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
}
