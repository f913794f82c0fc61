//! The digests that say whether a running instance is still current.
//!
//! Pods carry these in their labels, and outlive an upgrade of the daemon. So every byte that is hashed
//! is spelled out here, and owes nothing to a Rust name or a derive. A new input may be added only when
//! it is set, so that functions which don't use it keep their digests. `golden.rs` pins the results.

use fissile_resources::{Archive, Environment, Function, Resource};
use serde_json::{Value, json};

use crate::calls::container_makes_calls;
use crate::plan::{ScalingPolicy, SlotSharing};
use crate::pods::{annotations_from, inherited_annotations, inherited_labels};
use crate::variables::Variables;
use crate::{Files, Fingerprint, Sandbox, state};

pub(super) fn of_environment(environment: &Environment, sandboxed: bool) -> Fingerprint {
    let spec = &environment.spec;
    let mut runtime = spec.runtime.extra.clone();
    runtime.insert("image".into(), spec.runtime.image.as_str().into());
    for (key, value) in [("container", &spec.runtime.container), ("podspec", &spec.runtime.podspec)] {
        if !value.is_null() {
            runtime.insert(key.into(), value.clone());
        }
    }
    of_json(json!([
        [environment.uid(), environment.local_command(), spec.version, spec.is_infinite(), spec.keep_archive],
        [runtime, spec.resources, spec.image_pull_secret, spec.termination_grace_period],
        sandboxed,
    ]))
}

/// Adds the values of local variables, which may come from secrets and configmaps.
pub(super) fn with_variables(fingerprint: Fingerprint, variables: &Variables) -> Fingerprint {
    if variables.as_map().is_empty() {
        return fingerprint;
    }
    of_json(json!([fingerprint.to_string(), variables.as_map()]))
}

/// Adds the namespace of an environment's pods, if that is not its own.
pub(super) fn with_pod_namespace(fingerprint: Fingerprint, namespace: Option<&str>) -> Fingerprint {
    namespace.map_or(fingerprint, |namespace| Fingerprint::of([&fingerprint.to_string(), namespace]))
}

/// Adds what else goes into a function's own pods: the labels and annotations that they inherit, and the
/// `sources` of their variables. Kubernetes would replace all the pods at once for a change to the former,
/// and none for a change to the latter.
pub(super) fn with_pod_inputs(
    fingerprint: Fingerprint,
    function: &Function,
    environment: &Environment,
    sources: &[Fingerprint],
) -> Fingerprint {
    let metadata = [
        inherited_labels(function),
        inherited_annotations(function),
        inherited_labels(environment),
        annotations_from(environment, false),
    ];
    if sources.is_empty() && metadata.iter().all(|entries| entries.is_empty()) {
        return fingerprint;
    }
    let sources: Vec<_> = sources.iter().map(Fingerprint::to_string).collect();
    of_json(json!([fingerprint.to_string(), metadata, sources]))
}

pub(super) fn of_archive(archive: &Archive) -> Fingerprint {
    // With a checksum, moving the archive to another URL changes nothing.
    let remote = if archive.checksum.sum.is_empty() { &archive.url } else { &archive.checksum.sum };
    Fingerprint::of([&archive.literal, remote, &archive.oci.to_string()])
}

/// Of an archive as one function uses it. `version` stands for content that has no checksum.
pub(super) fn of_code(archive: Fingerprint, version: &str) -> Fingerprint {
    Fingerprint::of([&archive.to_string(), version])
}

/// What a container function has.
pub(super) fn of_no_code() -> Fingerprint {
    Fingerprint::of([""])
}

/// Of the keys and values of one secret or configmap.
pub(super) fn of_entries(entries: &Files) -> Fingerprint {
    Fingerprint::of(entries.iter().flat_map(|(key, value)| [key.as_bytes(), value]))
}

/// Of a function's secrets or configmaps, each given as its folder and the digest of its entries.
pub(super) fn of_mounts(mounts: Vec<(String, Fingerprint)>) -> Fingerprint {
    Fingerprint::of(mounts.into_iter().flat_map(|(folder, entries)| [folder, entries.to_string()]))
}

/// All that can't change in an instance once it is loaded.
pub(super) struct InstanceInputs<'a> {
    pub(super) function: &'a Function,
    pub(super) policy: &'a ScalingPolicy,
    pub(super) http2: bool,
    pub(super) entry_point: &'a str,
    pub(super) sandbox: Option<&'a Sandbox>,
    pub(super) environment: Fingerprint,
    pub(super) code: Fingerprint,
    pub(super) secrets: Fingerprint,
    pub(super) configs: Fingerprint,
}

pub(super) fn of_instance(instance: &InstanceInputs<'_>) -> Fingerprint {
    let spec = &instance.function.spec;
    // Running pods carry a hash of these strings, so they can never change.
    let sharing = match instance.policy.sharing {
        SlotSharing::Shared => "Loose",
        SlotSharing::Strict => "Strict",
        SlotSharing::SingleUse => "Once",
    };
    let parts = [instance.environment, instance.code, instance.secrets, instance.configs];
    let mut inputs = vec![
        json!([
            instance.function.uid(),
            spec.executor().as_str(),
            sharing,
            instance.policy.slots,
            instance.http2
        ]),
        json!(parts.map(|digest| digest.to_string())),
        json!([instance.entry_point, spec.resources, spec.podspec, spec.env, spec.env_from]),
        json!(instance.sandbox.map(|sandbox| sandbox.order(None, None))),
    ];
    if let Some(workers) = instance.policy.workers {
        inputs.push(json!({"workers": workers.count, "timeoutMs": workers.timeout.as_millis() as u64}));
    }
    if container_makes_calls(instance.function) {
        inputs.push(json!({"calls": true}));
    }
    if let Some(keyspace) = state::keyspace(instance.function).filter(|_| instance.sandbox.is_none()) {
        inputs.push(json!({"keyspace": keyspace}));
    }
    of_json(inputs.into())
}

fn of_json(mut value: Value) -> Fingerprint {
    value.sort_all_objects();
    Fingerprint::of([value.to_string()])
}
