//! Each group's task, which makes all of the group's writes to the cluster.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures_util::future::join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{Pod, Service};
use parking_lot::{MappedMutexGuard, MutexGuard};
use serde_json::json;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::api::ApiError;
use super::cluster::{Cluster, ClusterState};
use super::desired::{DesiredGroup, Manifest, restrict_deployment};
use super::due::{
    DetachStep, due_detach_steps, leave_pods_to_garbage_collector, next_deadline, next_write_may_remove_pods,
    pods_due_for_deletion,
};
use super::group::{Group, PodRole};
use super::observed::{GroupKind, Observed};
use super::summary::PodSummary;
use crate::{Fault, Name, Reason};

const RETRY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();
/// How long a new leader has to find a plan for a group, before the group counts as left over.
const ORPHAN_GRACE: Duration = Duration::from_secs(15);
/// A Deployment that has been scaled down gets this long to remove the pods that we marked.
const SCALE_DOWN_GRACE: Duration = Duration::from_secs(2);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// A Deployment that shrinks removes the pods with the lowest cost first. The default is 0.
const DELETION_COST_ANNOTATION: &str = "controller.kubernetes.io/pod-deletion-cost";

/// The group of this name. A new one gets its reconciler, unless the backend is closed.
pub(super) fn get_or_start_group<'a>(
    cluster: &Arc<Cluster>,
    state: &'a mut ClusterState,
    name: &Name,
) -> &'a mut Group {
    state.groups.entry(name.clone()).or_insert_with(|| {
        let group = Group::new(state.opened_at + ORPHAN_GRACE);

        // A task that has ended keeps its memory until it is joined.
        while state.tasks.try_join_next().is_some() {}

        if state.notices.is_some() {
            let reconciler = Reconciler { cluster: cluster.clone(), name: name.clone() };
            let wake = group.wake_reconciler.clone();
            let run = move || reconciler.clone().run(wake.clone());
            state.tasks.spawn(fissile_tasks::restart_on_panic("pod group", run));
        }
        group
    })
}

#[derive(Clone)]
pub(super) struct Reconciler {
    pub(super) cluster: Arc<Cluster>,
    /// The name of the group, and so of its objects.
    pub(super) name: Name,
}

impl Reconciler {
    /// Runs until nothing is wanted of the group and nothing is left of it.
    async fn run(self, wake: Arc<Notify>) {
        loop {
            let began = self.reconcile_until_success().await;

            // The group is checked and removed under one lock, so a change that comes later makes a new
            // group with a new reconciler.
            let deadline = {
                let mut state = self.cluster.state.lock();
                let Some(group) = state.groups.get(&self.name) else { return };
                if group.is_gone() {
                    state.groups.remove(&self.name);
                    return;
                }
                next_deadline(group, began)
            };

            // `Notify` keeps a notification that came during the pass, so no change is missed.
            match deadline {
                Some(deadline) => _ = timeout_at(deadline, wake.notified()).await,
                None => wake.notified().await,
            }
        }
    }

    /// Returns when the pass that succeeded began.
    async fn reconcile_until_success(&self) -> Instant {
        let attempt = || async {
            let began = Instant::now();
            self.reconcile(began).await?;
            Ok(began)
        };
        let warn = |error: &ApiError, _delay| {
            tracing::warn!(group = %self.name, "can't bring pods in line: {error}");
        };
        attempt.retry(RETRY_BACKOFF).notify(warn).await.expect("the retries have no limit")
    }

    /// Makes one pass. A step that fails keeps the later ones from running only if they could remove a
    /// pod that is in use.
    ///
    /// The order matters. Pods in use leave the Deployment before it shrinks and picks pods to remove.
    /// It shrinks before we delete pods, which it would otherwise replace.
    #[tracing::instrument(
        level = "debug",
        skip_all,
        fields(namespace = %self.name.namespace, name = %self.name.name)
    )]
    pub(super) async fn reconcile(&self, now: Instant) -> Result<(), ApiError> {
        let (desired, apply_result) = {
            let Some(mut group) = self.lock_group() else { return Ok(()) };
            group.restrict_if_demanded();
            group.retire_pods_of_lost_nodes();
            (group.desired.clone(), group.apply_result.take())
        };
        let desired = desired.as_deref();

        let detached = self.detach_pods(desired, now).await;
        let may_remove_pods =
            |group: MappedMutexGuard<'_, Group>| next_write_may_remove_pods(&group, desired, now);
        if detached.is_err() && self.lock_group().is_some_and(may_remove_pods) {
            if let Some(apply_result) = apply_result {
                self.report_in_next_pass(apply_result);
            }
            return detached;
        }

        let written = self.write_objects(desired, now).await;
        if let Some(apply_result) = apply_result {
            self.report_apply_result(apply_result, &written);
        }
        let deleted = self.delete_pods(desired, now).await;

        deleted.and(detached).and(written)
    }

    /// Takes the lock on the whole of the cluster's state. `None` if the backend has been closed.
    fn lock_group(&self) -> Option<MappedMutexGuard<'_, Group>> {
        MutexGuard::try_map(self.cluster.state.lock(), |state| state.groups.get_mut(&self.name)).ok()
    }

    fn report_apply_result(
        &self,
        sender: oneshot::Sender<Result<(), Fault>>,
        written: &Result<(), ApiError>,
    ) {
        match written {
            Ok(()) => _ = sender.send(Ok(())),
            Err(error) if error.is_permanent() => {
                let fault = Fault::new(Reason::InvalidSpec, format!("the cluster refused: {error}"));
                _ = sender.send(Err(fault));
            }
            Err(_) => self.report_in_next_pass(sender),
        }
    }

    /// Puts the sender back, unless a newer plan has brought one of its own.
    fn report_in_next_pass(&self, sender: oneshot::Sender<Result<(), Fault>>) {
        if let Some(mut group) = self.lock_group() {
            group.apply_result.get_or_insert(sender);
        }
    }

    /// When an environment or a function is deleted, we may first hear that its Deployment has gone or
    /// that its hosts are to stop. Acting on either would start new pods, so the owner is looked up first.
    /// Returns whether it has gone.
    async fn abandon_if_owner_is_gone(&self, desired: &DesiredGroup) -> Result<bool, ApiError> {
        let owner = desired.owner();
        let metadata = self.cluster.api.get_metadata(owner.kind, &owner.name).await?.unwrap_or_default();
        let exists = metadata.uid.as_deref() == Some(owner.uid);
        // In a foreground deletion the owner stays until its dependents have gone.
        let mut finalizers = metadata.finalizers.iter().flatten();
        let is_being_deleted = finalizers.any(|finalizer| finalizer == "foregroundDeletion");

        let is_gone = !exists || is_being_deleted;
        if is_gone {
            let Some(mut group) = self.lock_group() else { return Ok(true) };
            group.service_target = None;
            group.abandon();
        }
        Ok(is_gone)
    }

    /// Takes the pods that have been given a function out of their pool.
    async fn detach_pods(&self, desired: Option<&DesiredGroup>, now: Instant) -> Result<(), ApiError> {
        let steps = match self.lock_group() {
            Some(group) => due_detach_steps(&group, desired, now),
            None => return Ok(()),
        };
        let calls = steps.iter().map(|step| self.take_detach_step(step));
        join_all(calls).await.into_iter().collect()
    }

    async fn take_detach_step(&self, step: &DetachStep) -> Result<(), ApiError> {
        self.cluster.api.merge_patch::<Pod>(&self.name.sibling(&step.pod_name), &step.patch).await?;
        if let Some(pod) = self.cluster.state.lock().pod_mut(&self.name, &step.pod_name) {
            pod.summary.detached = true;
            if step.is_last {
                pod.pending_detach = None;
            }
        }
        Ok(())
    }

    async fn write_objects(&self, desired: Option<&DesiredGroup>, now: Instant) -> Result<(), ApiError> {
        let Some(desired) = desired else {
            self.delete_if_abandoned::<Deployment>(now).await?;
            self.write_service(now).await?;
            return self.delete_if_abandoned::<HorizontalPodAutoscaler>(now).await;
        };

        self.write_deployment(desired, now).await?;
        self.scale_deployment(desired, now).await?;
        self.write_service(now).await?;
        self.write_or_delete::<HorizontalPodAutoscaler>(desired).await
    }

    /// A function's Service stays with the group whose name it has, even after that has lost its Deployment.
    /// So its name and address outlast updates.
    async fn write_service(&self, now: Instant) -> Result<(), ApiError> {
        let target = self.lock_group().and_then(|group| group.service_target.clone());
        match target {
            Some(target) => self.write_or_delete::<Service>(&target).await,
            None => self.delete_if_abandoned::<Service>(now).await,
        }
    }

    async fn write_deployment(&self, desired: &DesiredGroup, now: Instant) -> Result<(), ApiError> {
        let manifest = {
            let Some(group) = self.lock_group() else { return Ok(()) };
            if !group.objects.deployment.needs_write() {
                return Ok(());
            }

            let mut manifest = desired.deployment.clone();
            // Existing replicas are kept, since `scale_deployment` must mark pods before any are removed.
            let replicas = group.observed_replicas().unwrap_or_else(|| group.desired_replicas(desired, now));
            manifest.spec["replicas"] = replicas.into();
            if group.restricted {
                restrict_deployment(&mut manifest);
            }
            manifest
        };
        if let Some(secret) = &desired.token_secret {
            self.cluster.api.create_secret(&self.name.namespace, secret).await?;
        }
        self.write::<Deployment>(desired, &manifest).await
    }

    async fn write_or_delete<K: GroupKind>(&self, desired: &DesiredGroup) -> Result<(), ApiError> {
        let Some(manifest) = K::manifest(desired) else { return self.delete_if_present::<K>().await };
        let needs_write =
            self.lock_group().is_some_and(|mut group| K::tracked(&mut group.objects).needs_write());
        if needs_write {
            self.write::<K>(desired, manifest).await?;
        }
        Ok(())
    }

    /// Overwrites the object, or creates it if there is none.
    async fn write<K: GroupKind>(&self, desired: &DesiredGroup, manifest: &Manifest) -> Result<(), ApiError> {
        let api = &self.cluster.api;
        let reply = match api.overwrite::<K>(&self.name, manifest).await? {
            Some(reply) => reply,
            None => {
                if self.abandon_if_owner_is_gone(desired).await? {
                    return Ok(());
                }
                api.create::<K>(&self.name, manifest).await?
            }
        };

        let Some(mut group) = self.lock_group() else { return Ok(()) };
        // If the plan has changed during the call, the object has to be written again.
        let is_still_desired = group.desires_same::<K>(desired);
        let tracked = K::tracked(&mut group.objects);
        tracked.written = is_still_desired.then_some(reply.fingerprint);
        tracked.observe(reply);
        Ok(())
    }

    async fn delete_if_abandoned<K: GroupKind>(&self, now: Instant) -> Result<(), ApiError> {
        // A plan may have come for the group since this pass began.
        let is_abandoned = self.lock_group().is_some_and(|group| group.is_abandoned(now));
        if is_abandoned {
            self.delete_if_present::<K>().await?;
        }
        Ok(())
    }

    async fn delete_if_present<K: GroupKind>(&self) -> Result<(), ApiError> {
        let exists =
            self.lock_group().is_some_and(|mut group| K::tracked(&mut group.objects).latest.is_some());
        if !exists {
            return Ok(());
        }

        self.cluster.api.delete::<K>(&self.name).await?;
        if let Some(mut group) = self.lock_group() {
            K::tracked(&mut group.objects).latest = None;
        }
        Ok(())
    }

    /// Sets the Deployment's replicas. If it shrinks, retired pods are first marked as the ones to remove.
    async fn scale_deployment(&self, desired: &DesiredGroup, now: Instant) -> Result<(), ApiError> {
        let (replicas, surplus_pods) = {
            let Some(group) = self.lock_group() else { return Ok(()) };
            let replicas = group.desired_replicas(desired, now);
            let observed = group.observed_replicas().unwrap_or(0);
            if replicas == observed {
                return Ok(());
            }

            let surplus = observed.saturating_sub(replicas) as usize;
            let retired = group.current_pods().filter(|pod| pod.role == PodRole::Retired);
            let surplus_pods: Vec<_> = retired.take(surplus).map(|pod| pod.summary.clone()).collect();
            (replicas, surplus_pods)
        };

        for marked in join_all(surplus_pods.iter().map(|pod| self.mark_for_scale_down(pod))).await {
            marked?;
        }

        let patch = json!({"spec": {"replicas": replicas}});
        let reply = self.cluster.api.merge_patch::<Observed<Deployment>>(&self.name, &patch).await?;
        if let Some(reply) = reply
            && let Some(mut group) = self.lock_group()
        {
            group.objects.deployment.observe(reply);
        }
        Ok(())
    }

    async fn mark_for_scale_down(&self, summary: &PodSummary) -> Result<(), ApiError> {
        self.tell_fetcher_drained(summary).await;

        let patch = json!({"metadata": {"annotations": {DELETION_COST_ANNOTATION: "-1000"}}});
        self.cluster.api.merge_patch::<Pod>(&self.name.sibling(&summary.name), &patch).await?;
        if let Some(pod) = self.cluster.state.lock().pod_mut(&self.name, &summary.name) {
            pod.role = PodRole::AwaitingRemoval { deadline: Instant::now() + SCALE_DOWN_GRACE };
        }
        Ok(())
    }

    async fn delete_pods(&self, desired: Option<&DesiredGroup>, now: Instant) -> Result<(), ApiError> {
        let pods = {
            let Some(mut group) = self.lock_group() else { return Ok(()) };
            // The group may have been abandoned during this pass, and so later than `now`.
            if group.is_abandoned(Instant::now()) {
                leave_pods_to_garbage_collector(&mut group, now);
            }
            pods_due_for_deletion(&group, now)
        };

        let would_be_replaced = pods.iter().any(|pod| !pod.detached && !pod.terminating);
        if would_be_replaced
            && let Some(desired) = desired
            && self.abandon_if_owner_is_gone(desired).await?
        {
            return Ok(());
        }

        let calls = pods.iter().map(|pod| self.delete_pod(pod));
        join_all(calls).await.into_iter().collect()
    }

    async fn delete_pod(&self, pod: &PodSummary) -> Result<(), ApiError> {
        self.tell_fetcher_drained(pod).await;

        self.cluster.api.delete::<Pod>(&self.name.sibling(&pod.name)).await?;
        if let Some(mut group) = self.lock_group() {
            group.mark_pod_deleted(&pod.name);
        }
        Ok(())
    }

    /// Tells the pod's fetcher that the pod has drained. If this fails the pod still stops, but only at
    /// the end of its grace period.
    async fn tell_fetcher_drained(&self, pod: &PodSummary) {
        if let Some(fetcher) = self.cluster.fetcher_of(pod) {
            _ = timeout(RELEASE_TIMEOUT, fetcher.release()).await;
        }
    }
}
