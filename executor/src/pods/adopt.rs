//! Takes over the pods that an earlier leader left running.
//!
//! Labels are written after the fact, so they can't be relied on here. Each fetcher is asked instead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use super::cluster::{Cluster, ClusterState, HostPod};
use super::group::{GroupPod, PendingDetach, PodRole};
use super::labels::verified_namespace;
use super::load::AdoptionNote;
use super::summary::{Controller, PodSummary};
use crate::fetcher::{self, FetcherClient, InstanceRecord, UnloadRequest};
use crate::{HostId, Name, Survivor};

const MAX_CONCURRENT_INSPECTIONS: usize = 256;
/// How long the new leader, and so every cold start, waits for a fetcher.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// For how long a fetcher that missed that time is asked again, while the leader is at work.
const LATE_ANSWER_LIMIT: Duration = Duration::from_secs(120);

/// What a pod turns out to be doing.
enum Inspection {
    /// It is generic or still starting, and is left to its Deployment.
    Unused,
    /// It has these instances, by selector.
    Serving(BTreeMap<String, AdoptionNote>),
    /// It serves nothing and can't take a function, as after a load that failed or hasn't finished.
    Unusable,
    /// Its runtime runs and may be serving, but its fetcher hasn't answered.
    NoAnswer,
}

/// Returns the instances of the pods that answer in time. Those of the others are reported later.
pub(super) async fn adopt_pods(cluster: &Arc<Cluster>) -> Vec<Survivor> {
    let mut pods = Vec::new();
    for (group_name, group) in &cluster.state.lock().groups {
        for pod in group.pods.values() {
            pods.push(HostPod { group: group_name.clone(), summary: pod.summary.clone() });
        }
    }

    let inspections = pods.into_iter().map(|pod| async move {
        let inspection = inspect(cluster, &pod.summary).await;
        (pod, inspection)
    });
    let inspections: Vec<_> =
        stream::iter(inspections).buffer_unordered(MAX_CONCURRENT_INSPECTIONS).collect().await;

    let mut state = cluster.state.lock();
    let mut survivors = Vec::new();
    for (pod, inspection) in inspections {
        if let Inspection::NoAnswer = inspection {
            state.tasks.spawn(adopt_late(cluster.clone(), pod.group.clone(), pod.summary.name.clone()));
        }
        apply_inspection(cluster, &mut state, &pod, inspection, |survivor| survivors.push(survivor));
    }
    survivors
}

/// Keeps asking a fetcher that hasn't answered. One that is short of CPU, or is restarting, does in the end.
async fn adopt_late(cluster: Arc<Cluster>, group: Name, pod_name: String) {
    let deadline = Instant::now() + LATE_ANSWER_LIMIT;
    let (summary, inspection) = loop {
        sleep(RETRY_DELAY).await;
        let summary = match cluster.state.lock().pod_mut(&group, &pod_name) {
            Some(pod) => pod.summary.clone(),
            None => return,
        };
        match inspect(&cluster, &summary).await {
            Inspection::NoAnswer if Instant::now() < deadline => {}
            Inspection::NoAnswer => break (summary, Inspection::Unusable),
            inspection => break (summary, inspection),
        }
    };

    let mut state = cluster.state.lock();
    let Some(notices) = state.notices.clone() else { return };
    apply_inspection(&cluster, &mut state, &HostPod { group, summary }, inspection, |survivor| {
        notices.found(survivor)
    });
}

async fn inspect(cluster: &Cluster, pod: &PodSummary) -> Inspection {
    let fetcher = match cluster.fetcher_of(pod) {
        Some(fetcher) if !pod.ended => fetcher,
        _ => return inspect_labels(pod),
    };

    // Only a pod that should be serving is worth holding up the new leader for.
    let should_retry = |error: &fetcher::Error| pod.usable && matches!(error, fetcher::Error::Unreachable(_));
    let backoff = ConstantBuilder::new().with_delay(RETRY_DELAY).without_max_times();
    let ask = (|| fetcher.state(false)).retry(backoff).when(should_retry);

    let may_be_serving = pod.running && !pod.node_lost;
    let state = match timeout(ANSWER_TIMEOUT, ask).await {
        Ok(Ok(state)) if !state.instances.is_empty() => state,
        Ok(Err(fetcher::Error::Unreachable(_))) | Err(_) if may_be_serving => return Inspection::NoAnswer,
        _ => return without_instances(pod),
    };

    let instances = keep_working_instances(&fetcher, pod, state.instances).await;
    if state.runtime_ended || instances.is_empty() {
        return Inspection::Unusable;
    }
    Inspection::Serving(instances)
}

/// For a pod with no fetcher to ask. A container function serves whenever its pod is usable, and its
/// labels come from the Deployment's template, so they are never out of date.
fn inspect_labels(pod: &PodSummary) -> Inspection {
    let fingerprint = match pod.fingerprint {
        Some(fingerprint) if pod.usable => fingerprint,
        _ => return without_instances(pod),
    };
    let note = AdoptionNote {
        function: pod.function.clone(),
        fingerprint: fingerprint.to_string(),
        http2: pod.http2,
        ..AdoptionNote::default()
    };
    Inspection::Serving(BTreeMap::from([(String::new(), note)]))
}

fn without_instances(pod: &PodSummary) -> Inspection {
    if pod.detached || pod.terminating { Inspection::Unusable } else { Inspection::Unused }
}

/// Returns the instances that the runtime still has, and has the fetcher drop its other records.
async fn keep_working_instances(
    fetcher: &FetcherClient,
    pod: &PodSummary,
    records: BTreeMap<String, InstanceRecord>,
) -> BTreeMap<String, AdoptionNote> {
    let mut instances = BTreeMap::new();
    for (selector, record) in records {
        match serde_json::from_value::<AdoptionNote>(record.note) {
            // A runtime that has restarted since the load no longer has the function.
            Ok(note) if record.loaded && note.restarts == pod.restarts => {
                instances.insert(selector, note);
            }
            _ => {
                let request = UnloadRequest { selector, call: None };
                _ = timeout(ANSWER_TIMEOUT, fetcher.unload(&request)).await;
            }
        }
    }
    instances
}

/// Gives an inspected pod its role, and passes each instance that it serves to `report`.
fn apply_inspection(
    cluster: &Cluster,
    state: &mut ClusterState,
    inspected: &HostPod,
    inspection: Inspection,
    mut report: impl FnMut(Survivor),
) {
    let group_name = &inspected.group;
    let Some(group) = state.groups.get_mut(group_name) else { return };
    let Some(pod) = group.pods.get_mut(&inspected.summary.name) else { return };
    // The inspection ran without the lock, so the runtime may have ended since.
    let is_same_runtime = pod.summary.restarts == inspected.summary.restarts && !pod.summary.ended;

    match inspection {
        Inspection::Unused if pod.role == PodRole::AwaitingAdoption => pod.role = PodRole::Free,
        Inspection::Unused => return,
        Inspection::NoAnswer => pod.role = PodRole::AwaitingAdoption,
        Inspection::Serving(instances) if is_same_runtime => {
            let host = HostId::unique();
            let PodSummary { labelled_namespace, namespace, .. } = &inspected.summary;
            let tenancy = cluster.config.tenancy.borrow().clone();
            let namespace = verified_namespace(labelled_namespace.as_deref(), namespace, &tenancy);
            for (selector, note) in instances {
                if let Some(survivor) = adopt_instance(pod, host, namespace, &selector, note) {
                    report(survivor);
                }
            }

            // This comes after `report`, since the executor ignores a host that it doesn't know.
            let leaving = !pod.summary.usable;
            if leaving && let Some(notices) = &state.notices {
                notices.host_leaving(host);
            }
            pod.role = PodRole::Claimed { host, leaving };
            state.hosts.insert(host, HostPod { group: group_name.clone(), summary: pod.summary.clone() });
        }
        Inspection::Serving(_) | Inspection::Unusable => {
            let name = group_name.sibling(&pod.summary.name);
            tracing::info!(pod = %name, "removing a pod that can't be adopted");
            pod.role = PodRole::Retired;
        }
    }
    group.notify_changed();
}

/// `None` if the note can't be read.
fn adopt_instance(
    pod: &mut GroupPod,
    host: HostId,
    function_namespace: &str,
    selector: &str,
    note: AdoptionNote,
) -> Option<Survivor> {
    let survivor = Survivor {
        host,
        function: Name::new(function_namespace, &note.function),
        fingerprint: note.fingerprint.parse().ok()?,
        endpoint: pod.summary.endpoint(selector, note.http2),
    };

    // The earlier leader may have stopped between the load and its patch.
    let needs_detach = pod.summary.controller != Controller::Other && !note.detach_patch.is_null();
    pod.pending_detach =
        needs_detach.then(|| PendingDetach { patch: note.detach_patch, due: Instant::now() });
    Some(survivor)
}
