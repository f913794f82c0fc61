//! Loads a function into a pod, or unloads it, through the pod's fetcher and with no call to the API server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fissile_resources::{ByteString, Resource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cluster::{Cluster, HostPod};
use super::desired::detach_patch;
use super::group::PendingDetach;
use super::labels::owner_reference;
use super::template::USER_CODE_FOLDER;
use crate::fetcher::{self, CONFIGS_FOLDER, LoadRequest, RuntimeCall, SECRETS_FOLDER, UnloadRequest};
use crate::load_extras::{Headers, LoadExtras};
use crate::runtime_client::{specialize_body, specialize_path};
use crate::{Endpoint, Fault, Files, HostId, Reason, Workload};

/// A pod is detached this long after its load begins, or sooner if a claim needs its replacement.
const DETACH_DELAY: Duration = Duration::from_millis(300);
const FINISH_SECONDS_HEADER: &str = "x-fissile-finish-seconds";
/// The end of a pod's grace period is kept for an application's shutdown.
const SHUTDOWN_TIME: Duration = Duration::from_secs(3);

/// What a fetcher keeps about each of its instances, so that the next daemon can adopt it.
///
/// Pods outlive an upgrade of the daemon, so fields may be added here but not changed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct AdoptionNote {
    pub(super) function: String,
    #[serde(rename = "revision")]
    pub(super) fingerprint: String,
    pub(super) http2: bool,
    /// How often the runtime's container had restarted at the load.
    pub(super) restarts: u64,
    /// The patch that takes the pod out of its pool. Null if the pod stays in its Deployment.
    #[serde(rename = "detachment")]
    pub(super) detach_patch: Value,
}

pub(super) async fn load(cluster: &Cluster, host: HostId, workload: &Workload) -> Result<Endpoint, Fault> {
    let Some(pod) = cluster.state.lock().hosts.get(&host).cloned() else {
        return Err(Fault::new(Reason::SpecializationFailed, "the pod is gone"));
    };
    let plan = &workload.environment;
    let selector = if plan.shared { format!("{:016x}", fastrand::u64(..)) } else { String::new() };
    let endpoint = pod.summary.endpoint(&selector, workload.http2);
    // A container function has nothing to load.
    let Some(fetcher) = cluster.fetcher_of(&pod.summary) else { return Ok(endpoint) };

    let mut note = AdoptionNote {
        function: workload.name.name.to_string(),
        fingerprint: workload.fingerprint.to_string(),
        http2: workload.http2,
        restarts: pod.summary.restarts,
        detach_patch: Value::Null,
    };
    let leaves_pool = !plan.shared && plan.dedicated.is_none();
    if leaves_pool {
        let owner = next_owner(cluster, &pod, workload);
        note.detach_patch =
            detach_patch(&workload.function, workload.version.as_deref(), &endpoint.address, owner);
        schedule_detach(cluster, &pod, note.detach_patch.clone());
    }

    let extras = LoadExtras::new(workload, cluster.config.calls.as_ref(), Path::new(SECRETS_FOLDER));
    match fetcher.load(load_request(workload, extras, selector, &note)).await {
        Ok(()) => Ok(endpoint),
        Err(error) => Err(load_fault(workload, error)),
    }
}

pub(super) async fn unload(cluster: &Cluster, host: HostId, endpoint: &Endpoint) {
    let Some(pod) = cluster.state.lock().hosts.get(&host).cloned() else { return };
    let Some(fetcher) = cluster.fetcher_of(&pod.summary) else { return };

    let selector = endpoint.selector.clone();
    let call = pod.summary.can_unload.then(|| RuntimeCall {
        path: "/v2/unload".into(),
        body: json!({"selector": selector}),
        ..RuntimeCall::default()
    });
    if let Err(error) = fetcher.unload(&UnloadRequest { selector, call }).await {
        tracing::warn!(endpoint = endpoint.id, "a function could not be unloaded: {error}");
    }
}

/// The function, unless that is in another namespace. The pool's Deployment then stands in for it.
fn next_owner(cluster: &Cluster, pod: &HostPod, workload: &Workload) -> Option<OwnerReference> {
    if workload.environment.pod_namespace.is_none() {
        return Some(owner_reference(&*workload.function));
    }
    let state = cluster.state.lock();
    let deployment = state.groups.get(&pod.group)?.objects.deployment.get()?;
    kube::Resource::owner_ref(deployment, &())
}

fn schedule_detach(cluster: &Cluster, host_pod: &HostPod, patch: Value) {
    let mut state = cluster.state.lock();
    let Some(group) = state.groups.get_mut(&host_pod.group) else { return };
    let Some(pod) = group.pods.get_mut(&host_pod.summary.name) else { return };
    pod.pending_detach = Some(PendingDetach { patch, due: Instant::now() + DETACH_DELAY });
    group.wake_reconciler.notify_one();
}

fn load_fault(workload: &Workload, error: fetcher::Error) -> Fault {
    match error {
        fetcher::Error::Archive(cause) => {
            let message = format!("package {:?} can't be used: {cause}", workload.package.name());
            Fault::new(Reason::PackageUnusable, message)
        }
        error if workload.workers.is_some() => {
            let message =
                format!("{error}\n(fissile/workers is set, which needs Fissile's own Python image)");
            Fault::new(Reason::SpecializationFailed, message)
        }
        error if workload.variables.is_some() => {
            let message = format!(
                "{error}\n(the function has variables of its own, which in a pool needs one of Fissile's own \
                 images, or one made from them; with another image, use the newdeploy executor)"
            );
            Fault::new(Reason::SpecializationFailed, message)
        }
        error => Fault::new(Reason::SpecializationFailed, error),
    }
}

fn load_request(
    workload: &Workload,
    extras: LoadExtras,
    selector: String,
    note: &AdoptionNote,
) -> LoadRequest {
    let file = if !selector.is_empty() {
        // The selector is in the name because two versions of a function share the host while the old
        // one drains.
        format!("{}-{selector}", workload.function.uid())
    } else if uses_protocol_v1(workload, &selector) {
        "user".into()
    } else {
        "deployarchive".into()
    };
    // Each sandbox has its own folder of secrets and of configs, and is shown no others.
    let prefix = if workload.sandbox.is_some() { format!("{file}/") } else { String::new() };
    let mut secrets = encode_files(&prefix, &workload.secrets);
    secrets.extend(encode_files(&prefix, &extras.secrets));

    LoadRequest {
        note: json!(note),
        archive: Some(workload.package.spec.deployment.clone()),
        keep_archive: workload.environment.resource.spec.keep_archive,
        entry_point: Some(workload.entry_point.clone()),
        secrets,
        configs: encode_files(&prefix, &workload.configs),
        call: specialize_call(workload, extras.headers, &selector, &file),
        selector,
        file,
        egress: Default::default(),
    }
}

/// Version 1 of the environment protocol has no body, and so no way to pass a selector or variables.
fn uses_protocol_v1(workload: &Workload, selector: &str) -> bool {
    workload.environment.resource.spec.version == 1 && selector.is_empty() && workload.variables.is_none()
}

/// The call that has the runtime load the code named `file` in the shared volume.
fn specialize_call(workload: &Workload, mut headers: Headers, selector: &str, file: &str) -> RuntimeCall {
    let grace_period = workload.environment.resource.spec.effective_grace_period();
    let finish_time = finish_time(workload.function.spec.effective_timeout(), grace_period);
    headers.insert(FINISH_SECONDS_HEADER.into(), finish_time.as_secs().to_string());

    let sandbox = workload.sandbox.as_ref().map(|sandbox| {
        let secrets = sandbox_folder(SECRETS_FOLDER, file, &workload.secrets);
        let configs = sandbox_folder(CONFIGS_FOLDER, file, &workload.configs);
        sandbox.order(secrets.as_deref(), configs.as_deref())
    });
    let code_path = Path::new(USER_CODE_FOLDER).join(file);
    let mut body = specialize_body(workload, &code_path, selector, sandbox);
    let request_limit = workload.request_limit;

    if let Some(workers) = workload.workers {
        body["workers"] = workers.count.into();
        body["timeoutSeconds"] = workers.timeout.as_secs_f64().into();
        // Workers have a path of their own, so that a runtime which doesn't know them refuses the load.
        // It would otherwise be sent many requests at once.
        RuntimeCall { path: "/v2/workers".into(), body, request_limit, headers }
    } else if uses_protocol_v1(workload, selector) {
        RuntimeCall { path: "/specialize".into(), body: Value::Null, request_limit, headers }
    } else {
        RuntimeCall { path: specialize_path(workload).into(), body, request_limit, headers }
    }
}

/// How long a runtime may wait for its running calls after SIGTERM.
fn finish_time(function_timeout: Duration, grace_period: Duration) -> Duration {
    function_timeout.min(grace_period.saturating_sub(SHUTDOWN_TIME))
}

/// `None` if there are no files, since the fetcher then makes no folder.
fn sandbox_folder(root: &str, name: &str, files: &Files) -> Option<PathBuf> {
    (!files.is_empty()).then(|| Path::new(root).join(name))
}

fn encode_files(prefix: &str, files: &Files) -> BTreeMap<String, ByteString> {
    files.iter().map(|(name, content)| (format!("{prefix}{name}"), ByteString(content.to_vec()))).collect()
}

#[cfg(test)]
mod tests {
    use super::{Duration, finish_time};

    #[test]
    fn calls_get_the_timeout_but_leave_some_grace_for_the_shutdown() {
        for (timeout, grace, expected) in [(60, 90, 60), (600, 90, 87), (60, 0, 0)] {
            assert_eq!(
                finish_time(Duration::from_secs(timeout), Duration::from_secs(grace)).as_secs(),
                expected
            );
        }
    }
}
