//! One Deployment and its pods: what is there, what is desired, and which pods are claimed.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentCondition};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::Service;
use serde_json::Value;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

use super::desired::DesiredGroup;
use super::labels::{FINGERPRINT_LABEL, RESTRICTED_ANNOTATION, value_of};
use super::observed::{GroupKind, GroupObjects};
use super::security::demands_restricted;
use super::summary::PodSummary;
use crate::{DedicatedRole, Fault, Fingerprint, HostId, Notices, Reason};

/// After an update or a failover, replicas stay for this long, while routers report their demand.
const SCALE_DOWN_DELAY: Duration = Duration::from_secs(5);
/// Pods that start together on a node share its CPU, and all finish late. A few at a time take as long in
/// all, and the first of them serve far sooner.
const STARTS_PER_NODE: usize = 6;

/// What the backend is doing with a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PodRole {
    /// It may be claimed, once it is usable.
    Free,
    /// It may be serving for an earlier leader, and its fetcher has yet to say.
    AwaitingAdoption,
    /// A claim has chosen it, and is checking that it can take a function.
    Probing,
    /// It is a host. `leaving` is set once the executor has been told to drain it.
    Claimed { host: HostId, leaving: bool },
    /// It is to be deleted.
    Retired,
    /// Kubernetes is expected to delete it. If that hasn't happened by `deadline`, we do.
    AwaitingRemoval { deadline: Instant },
    /// We have deleted it, and the watch has yet to report its end.
    Deleted,
}

pub(super) struct GroupPod {
    pub(super) summary: PodSummary,
    pub(super) role: PodRole,
    /// Whether the watch will report its end.
    pub(super) watched: bool,
    pub(super) pending_detach: Option<PendingDetach>,
    /// Since when its fetcher has answered no claim's probe.
    pub(super) unresponsive_since: Option<Instant>,
}

impl GroupPod {
    pub(super) fn new(summary: PodSummary) -> Self {
        Self { summary, role: PodRole::Free, watched: true, pending_detach: None, unresponsive_since: None }
    }
}

/// The patch that takes a pod out of its pool, until the function owns the pod.
pub(super) struct PendingDetach {
    pub(super) patch: Value,
    pub(super) due: Instant,
}

pub(super) struct Group {
    /// `None` if no plan wants the group, or none has yet.
    pub(super) desired: Option<Arc<DesiredGroup>>,
    /// Set if this group keeps a function's Service, to the group that the Service leads to. That may be
    /// this one.
    pub(super) service_target: Option<Arc<DesiredGroup>>,
    /// Tells `prepare_environment` whether the cluster accepted `desired`.
    pub(super) apply_result: Option<oneshot::Sender<Result<(), Fault>>>,
    /// No function is scaled down, and no unwanted object is deleted, before this time.
    pub(super) keep_until: Instant,
    /// Whether its plan has been removed. One that an earlier leader left may never have had a plan.
    was_abandoned: bool,
    pub(super) objects: GroupObjects,
    /// By the pod's name.
    pub(super) pods: BTreeMap<String, GroupPod>,
    /// Whether its pods must meet Pod Security's `restricted` level.
    pub(super) restricted: bool,
    /// How many hosts are starting, and so need a pod.
    pub(super) pending_claims: u32,
    /// The number of pods that the executor was last told of.
    reported_pods: Option<u32>,
    pub(super) wake_reconciler: Arc<Notify>,
    pub(super) wake_claims: watch::Sender<()>,
}

impl Group {
    pub(super) fn new(keep_until: Instant) -> Self {
        Self {
            desired: None,
            service_target: None,
            apply_result: None,
            keep_until,
            was_abandoned: false,
            objects: GroupObjects::default(),
            pods: BTreeMap::new(),
            restricted: false,
            pending_claims: 0,
            reported_pods: None,
            wake_reconciler: Arc::default(),
            wake_claims: watch::Sender::new(()),
        }
    }

    pub(super) fn notify_changed(&self) {
        self.wake_reconciler.notify_one();
        self.wake_claims.send_replace(());
    }

    /// The receiver hears whether the cluster accepted the objects. It hears nothing if they are
    /// replaced or abandoned first.
    pub(super) fn set_desired(&mut self, desired: Arc<DesiredGroup>) -> oneshot::Receiver<Result<(), Fault>> {
        let old_fingerprint = self.desired.as_ref().map(|old| old.plan.fingerprint);
        if old_fingerprint != Some(desired.plan.fingerprint) {
            self.keep_until = Instant::now() + SCALE_DOWN_DELAY;
        }

        self.request_write_if_changed::<Deployment>(&desired);
        self.request_write_if_changed::<HorizontalPodAutoscaler>(&desired);
        self.desired = Some(desired);

        let (sender, receiver) = oneshot::channel();
        self.apply_result = Some(sender);
        self.reported_pods = None;
        self.notify_changed();
        receiver
    }

    /// Has this group's Service lead to the pods of `target`.
    pub(super) fn set_service_target(&mut self, target: Arc<DesiredGroup>) {
        self.request_write_if_changed::<Service>(&target);
        self.service_target = Some(target);
        self.notify_changed();
    }

    fn request_write_if_changed<K: GroupKind>(&mut self, new: &DesiredGroup) {
        if !self.desires_same::<K>(new) {
            K::tracked(&mut self.objects).written = None;
        }
    }

    /// Whether the object of kind `K` that is desired now is the one in `other`.
    pub(super) fn desires_same<K: GroupKind>(&self, other: &DesiredGroup) -> bool {
        let desired = if K::IS_SHARED { &self.service_target } else { &self.desired };
        desired.as_ref().is_some_and(|desired| K::manifest(desired) == K::manifest(other))
    }

    /// Has the group's objects deleted at once, apart from a Service that still has a target.
    pub(super) fn abandon(&mut self) {
        self.desired = None;
        self.apply_result = None;
        self.was_abandoned = true;
        self.keep_until = Instant::now();
        self.notify_changed();
    }

    /// Whether no plan wants the group, and the time for one to come has passed.
    pub(super) fn is_abandoned(&self, now: Instant) -> bool {
        // No plan names the Deployment of a revision that was draining when the leader changed.
        let is_in_use = |pod: &GroupPod| matches!(pod.role, PodRole::Claimed { .. });
        let is_draining = !self.was_abandoned && self.pods.values().any(is_in_use);
        self.desired.is_none() && now >= self.keep_until && !is_draining
    }

    /// Whether nothing is wanted of the group, and nothing is left of it.
    pub(super) fn is_gone(&self) -> bool {
        self.service_target.is_none() && self.is_vacant() && self.objects.is_empty()
    }

    /// Whether it has neither a plan, nor a Deployment, nor pods.
    pub(super) fn is_vacant(&self) -> bool {
        self.desired.is_none() && self.pods.is_empty() && self.objects.deployment.latest.is_none()
    }

    /// The fingerprint of the plan that its Deployment is for.
    pub(super) fn fingerprint(&self) -> Option<Fingerprint> {
        if let Some(desired) = &self.desired {
            return Some(desired.plan.fingerprint);
        }
        let pod_metadata = self.objects.deployment.get()?.spec.as_ref()?.template.metadata.as_ref()?;
        value_of(&pod_metadata.labels, FINGERPRINT_LABEL)?.parse().ok()
    }

    /// The pods that the Deployment counts as its own and up to date.
    pub(super) fn current_pods(&self) -> impl Iterator<Item = &GroupPod> {
        let fingerprint = self.desired.as_ref().map(|desired| desired.plan.fingerprint);
        self.pods.values().filter(move |pod| {
            let is_up_to_date = fingerprint.is_some() && pod.summary.fingerprint == fingerprint;
            is_up_to_date && !pod.summary.detached && !pod.summary.terminating
        })
    }

    pub(super) fn free_pods(&self) -> impl Iterator<Item = &GroupPod> {
        self.current_pods().filter(|pod| pod.role == PodRole::Free)
    }

    /// Why no pod is on its way, if none is.
    pub(super) fn start_fault(&self) -> Option<Fault> {
        if let Some(last_pod) = self.free_pods().last() {
            let all_are_stuck = self.free_pods().all(|pod| pod.summary.start_fault.is_some());
            return if all_are_stuck { last_pod.summary.start_fault.clone() } else { None };
        }

        let failure = self.replica_failure().filter(|failure| failure.status == "True")?;
        Some(Fault::new(Reason::PodRefused, failure.message.as_deref().unwrap_or_default()))
    }

    /// The condition by which the Deployment says that the API server has refused its pods.
    fn replica_failure(&self) -> Option<&DeploymentCondition> {
        let status = self.objects.deployment.get()?.status.as_ref()?;
        status.conditions.iter().flatten().find(|condition| condition.type_ == "ReplicaFailure")
    }

    /// Has the Deployment rewritten once Pod Security has refused its pods. An annotation in the
    /// Deployment remembers that for the next leader.
    pub(super) fn restrict_if_demanded(&mut self) {
        if self.restricted {
            return;
        }
        let refusal = self.replica_failure().and_then(|failure| failure.message.as_deref());
        let was_refused = refusal.is_some_and(demands_restricted);
        let is_marked = self.objects.deployment.get().and_then(restricted_annotation) == Some("true");
        if was_refused || is_marked {
            self.restricted = true;
            self.objects.deployment.written = None;
        }
    }

    /// The Deployment counts a pod on a lost node as a replica, and so makes no other until it is deleted.
    pub(super) fn retire_pods_of_lost_nodes(&mut self) {
        for pod in self.pods.values_mut() {
            if pod.role == PodRole::Free && pod.summary.node_lost {
                pod.role = PodRole::Retired;
            }
        }
    }

    /// The Deployment's `spec.replicas`.
    pub(super) fn observed_replicas(&self) -> Option<u32> {
        let spec = self.objects.deployment.get()?.spec.as_ref()?;
        spec.replicas?.try_into().ok()
    }

    /// The replicas that the Deployment should have.
    pub(super) fn desired_replicas(&self, desired: &DesiredGroup, now: Instant) -> u32 {
        let is_in_use =
            |pod: &&GroupPod| matches!(pod.role, PodRole::Claimed { .. } | PodRole::AwaitingAdoption);
        let in_use = self.current_pods().filter(is_in_use).count() as u32;
        let needed = in_use + self.pending_claims;

        let plan = &desired.plan;
        let Some(dedicated) = &plan.dedicated else {
            let pool_size = plan.pool_size as u32;
            if plan.shared {
                // One pod runs all of the environment's functions, so no others are kept ready.
                return needed.max(pool_size.min(1));
            }
            let starting = self.pending_claims.min(self.max_starting_pods());
            return (in_use + starting).max(pool_size);
        };

        if dedicated.role == DedicatedRole::Standby {
            return needed;
        }
        let observed = self.observed_replicas().unwrap_or(0);
        let should_run = needed > 0 || dedicated.min > 0;
        let replicas = if dedicated.autoscaled && should_run {
            // An autoscaler can't go to zero or come back, so we do that. The rest of the range is its own.
            observed.min(dedicated.max).max(dedicated.min).max(1)
        } else {
            needed.max(dedicated.min)
        };
        if now < self.keep_until { replicas.max(observed) } else { replicas }
    }

    /// How many of a pool's pods may be starting. Those that can't be scheduled take no node's time, and
    /// a cluster's autoscaler has to see them all.
    fn max_starting_pods(&self) -> u32 {
        let nodes: HashSet<_> = self.pods.values().filter_map(|pod| pod.summary.node.as_deref()).collect();
        let is_unschedulable =
            |pod: &&GroupPod| pod.summary.node.is_none() && pod.summary.start_fault.is_some();
        let unschedulable = self.free_pods().filter(is_unschedulable).count();
        (STARTS_PER_NODE * nodes.len().max(1) + unschedulable) as u32
    }

    /// Records a pod's new state, and tells the executor if its host has ended or must be drained.
    pub(super) fn observe_pod(&mut self, mut summary: PodSummary, notices: &Notices) {
        let Some(pod) = self.pods.get_mut(&summary.name) else {
            self.pods.insert(summary.name.clone(), GroupPod::new(summary));
            return;
        };
        // The watch may lag behind our own patch, and a detached pod never returns to its pool.
        summary.detached |= pod.summary.detached;

        if let PodRole::Claimed { host, leaving } = &mut pod.role {
            let has_restarted = summary.restarts != pod.summary.restarts;
            if summary.ended || has_restarted {
                let cause = summary.last_exit.as_deref().unwrap_or("the runtime was restarted");
                notices.host_exited(*host, cause);
            } else if !summary.usable && !*leaving {
                *leaving = true;
                notices.host_leaving(*host);
            }
        }
        pod.summary = summary;
        pod.watched = true;
    }

    /// Records that we have deleted a pod, so that it isn't claimed before the watch reports its end.
    pub(super) fn mark_pod_deleted(&mut self, name: &str) {
        let Some(pod) = self.pods.get_mut(name) else { return };
        if pod.watched {
            pod.role = PodRole::Deleted;
        } else {
            self.pods.remove(name);
        }
    }

    /// Records that the watch has reported a pod's end.
    pub(super) fn forget_pod(&mut self, name: &str, notices: &Notices) {
        let Some(pod) = self.pods.remove(name) else { return };
        if let PodRole::Claimed { host, .. } = pod.role {
            notices.host_exited(host, format!("pod {name} was deleted"));
        }
    }

    /// Tells the executor how many pods an autoscaler has asked for, so that it puts them to use.
    pub(super) fn report_pod_count(&mut self, notices: &Notices) {
        let Some(desired) = &self.desired else { return };
        let is_staying = |pod: &&GroupPod| {
            !matches!(pod.role, PodRole::Retired | PodRole::AwaitingRemoval { .. } | PodRole::Deleted)
        };
        let count = self.current_pods().filter(is_staying).count() as u32;

        if self.reported_pods != Some(count) {
            self.reported_pods = Some(count);
            notices.autoscaled(&desired.plan, count);
        }
    }
}

fn restricted_annotation(deployment: &Deployment) -> Option<&str> {
    let pod_metadata = deployment.spec.as_ref()?.template.metadata.as_ref()?;
    value_of(&pod_metadata.annotations, RESTRICTED_ANNOTATION)
}
