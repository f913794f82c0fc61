//! Decides when a group's pods are due to be detached or deleted. The reconciler makes the calls.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::desired::DesiredGroup;
use super::group::{Group, PodRole};
use super::summary::{Controller, PodSummary};

/// The garbage collector gets this long to remove the pods of a Deployment that has been deleted.
const GARBAGE_COLLECTION_GRACE: Duration = Duration::from_secs(30);

/// The first time after `last_pass` at which a pass is due even if nothing changes.
pub(super) fn next_deadline(group: &Group, last_pass: Instant) -> Option<Instant> {
    let pod_deadlines = group.pods.values().filter_map(|pod| match pod.role {
        PodRole::AwaitingRemoval { deadline } => Some(deadline),
        PodRole::Retired => None,
        _ => pod.pending_detach.as_ref().map(|detach| detach.due),
    });
    let deadlines = pod_deadlines.chain([group.keep_until]);
    deadlines.filter(|deadline| *deadline > last_pass).min()
}

/// One of the two patches that take a pod out of its pool.
///
/// The first changes the pod's labels, which has its ReplicaSet release it. Only then does the second make the
/// function its owner. A ReplicaSet may be deleting the pod at that very time, and it doesn't see the end of a
/// pod that has another owner. It would then make no pods until its wait times out, after five minutes.
pub(super) struct DetachStep {
    pub(super) pod_name: String,
    pub(super) patch: Value,
    pub(super) is_last: bool,
}

/// The patches to send now.
///
/// Detaching a pod starts its replacement, which competes with the function's first request for the
/// CPU. So a patch waits until it is due, unless a claim needs the replacement, or the Deployment is about
/// to shrink or be rewritten and could remove the pod.
pub(super) fn due_detach_steps(
    group: &Group,
    desired: Option<&DesiredGroup>,
    now: Instant,
) -> Vec<DetachStep> {
    let is_urgent = next_write_may_remove_pods(group, desired, now) || group.pending_claims > 0;

    let mut steps = Vec::new();
    for (name, pod) in &group.pods {
        let (PodRole::Claimed { .. }, Some(detach)) = (pod.role, &pod.pending_detach) else { continue };
        let is_last = pod.summary.detached;
        let is_due = if is_last {
            pod.summary.controller != Controller::ReplicaSet
        } else {
            is_urgent || detach.due <= now
        };
        if !is_due {
            continue;
        }

        let mut patch = detach.patch.clone();
        if !is_last && let Some(Value::Object(metadata)) = patch.get_mut("metadata") {
            metadata.remove("ownerReferences");
        }
        steps.push(DetachStep { pod_name: name.clone(), patch, is_last });
    }
    steps
}

/// Whether the Deployment is about to shrink, be rewritten or be deleted.
pub(super) fn next_write_may_remove_pods(
    group: &Group,
    desired: Option<&DesiredGroup>,
    now: Instant,
) -> bool {
    let will_shrink = match desired {
        Some(desired) => group.desired_replicas(desired, now) < group.observed_replicas().unwrap_or(0),
        None => true,
    };
    let will_be_rewritten = group.objects.deployment.written.is_none();
    will_shrink || will_be_rewritten
}

/// A ReplicaSet outlives its Deployment for a moment, and would replace a pod that we deleted.
pub(super) fn leave_pods_to_garbage_collector(group: &mut Group, now: Instant) {
    for pod in group.pods.values_mut() {
        if pod.role == PodRole::Retired && !pod.summary.detached {
            pod.role = PodRole::AwaitingRemoval { deadline: now + GARBAGE_COLLECTION_GRACE };
        }
    }
}

pub(super) fn pods_due_for_deletion(group: &Group, now: Instant) -> Vec<PodSummary> {
    let due = group.pods.values().filter(|pod| match pod.role {
        PodRole::Retired => true,
        // A pod that Kubernetes has begun to remove still needs its fetcher released.
        PodRole::AwaitingRemoval { deadline } => pod.summary.terminating || deadline <= now,
        _ => false,
    });
    due.map(|pod| pod.summary.clone()).collect()
}
