//! The labels, annotations and owner references of the objects that the backend makes.

use std::collections::BTreeMap;

use fissile_resources::{Environment, Resource, Tenancy};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

/// Labels or annotations.
pub(super) type StringMap = BTreeMap<String, String>;

/// Selects the objects, pods among them, that this backend makes.
pub const LABEL_SELECTOR: &str = "app.kubernetes.io/managed-by=fissile,fissile/group";

pub(super) const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
/// The name of the Deployment that made a pod. It stays when the pod is detached.
pub(super) const GROUP_LABEL: &str = "fissile/group";
/// The name of a function's Service, on the pods of a group that has another name.
pub(super) const SERVICE_LABEL: &str = "fissile/service";
/// The fingerprint of the plan that a pod was made for.
pub(super) const FINGERPRINT_LABEL: &str = "fissile/revision";
/// `true` in a pool. The pool's Deployment selects on it, so setting it to `false` detaches a pod.
pub(super) const MANAGED_LABEL: &str = "managed";
pub(super) const EXECUTOR_TYPE_LABEL: &str = "executorType";
pub(super) const FUNCTION_NAME_LABEL: &str = "functionName";

/// By this an environment says that its runtime knows `/v2/unload`.
pub(super) const UNLOADS_ANNOTATION: &str = "fissile/unloads";
/// Marks the pod template of a Deployment that has been made to meet Pod Security's `restricted` level.
pub(super) const RESTRICTED_ANNOTATION: &str = "fissile/restricted";

const MAX_LABEL_VALUE_LENGTH: usize = 63;
/// Tools keep their own state under these. A pod that inherited it would be replaced at each change.
const TOOL_PREFIXES: [&str; 4] = ["kubectl.kubernetes.io/", "fissile/", "fission.io/", "fission-"];
/// We or Kubernetes read these from a pod, so a user's object must not set them.
const RESERVED_KEYS: [&str; 3] = [MANAGED_LABEL, FUNCTION_NAME_LABEL, "pod-template-hash"];

/// The labels that an object passes on to its pods.
pub(crate) fn inherited_labels(object: &impl Resource) -> StringMap {
    inheritable(&object.meta().labels)
}

/// The annotations that an object passes on to its pods: all but those that tools keep there, and
/// those that are reserved.
pub fn inherited_annotations(object: &impl Resource) -> BTreeMap<String, String> {
    inheritable(&object.meta().annotations)
}

/// All the annotations that a runtime's pod gets from its environment.
pub(crate) fn annotations_from(environment: &Environment, sandboxed: bool) -> StringMap {
    let mut annotations = inherited_annotations(environment);
    if environment.spec.allow_access_to_external_network {
        annotations.insert("sidecar.istio.io/inject".into(), "false".into());
    }
    if sandboxed || environment.annotation(UNLOADS_ANNOTATION) == Some("true") {
        annotations.insert(UNLOADS_ANNOTATION.into(), "true".into());
    }
    annotations
}

fn inheritable(entries: &Option<StringMap>) -> StringMap {
    let mut entries = entries.clone().unwrap_or_default();
    entries.retain(|key, _| {
        let belongs_to_tool = TOOL_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
        !belongs_to_tool && !RESERVED_KEYS.contains(&key.as_str())
    });
    entries
}

/// The labels `<prefix>Name`, `<prefix>Namespace` and `<prefix>Uid`.
pub(super) fn identity_labels(prefix: &str, object: &impl Resource) -> StringMap {
    StringMap::from([
        (format!("{prefix}Name"), truncate_name(object.name(), MAX_LABEL_VALUE_LENGTH).into()),
        (format!("{prefix}Namespace"), object.namespace().into()),
        (format!("{prefix}Uid"), object.uid().into()),
    ])
}

/// Shortens a name, which must still end in a letter or a digit.
pub(super) fn truncate_name(name: &str, max_length: usize) -> &str {
    let end = name.floor_char_boundary(max_length);
    name[..end].trim_end_matches(['-', '.'])
}

pub(super) fn owner_reference<T: Resource>(owner: &T) -> OwnerReference {
    OwnerReference {
        api_version: T::KIND.api_version.into(),
        kind: T::KIND.name.into(),
        name: owner.name().into(),
        uid: owner.uid().into(),
        ..OwnerReference::default()
    }
}

/// The namespace of a pod's function or environment, as its labels have it. Whoever may make pods can forge this.
pub(super) fn labelled_namespace(pod: &ObjectMeta) -> Option<&str> {
    let has_function = value_of(&pod.labels, FUNCTION_NAME_LABEL).is_some();
    value_of(&pod.labels, if has_function { "functionNamespace" } else { "environmentNamespace" })
}

/// Believes a pod's label only if the pods of that namespace do run where this one is.
pub(super) fn verified_namespace<'a>(labelled: Option<&'a str>, own: &'a str, tenancy: &Tenancy) -> &'a str {
    labelled.filter(|labelled| tenancy.function_namespace(labelled) == own).unwrap_or(own)
}

/// The namespace of a pod's function or environment, which may not be the pod's own.
pub fn owner_namespace<'a>(pod: &'a ObjectMeta, tenancy: &Tenancy) -> &'a str {
    verified_namespace(labelled_namespace(pod), pod.namespace.as_deref().unwrap_or_default(), tenancy)
}

/// The value of a label or an annotation.
pub(super) fn value_of<'a>(entries: &'a Option<StringMap>, key: &str) -> Option<&'a str> {
    entries.as_ref()?.get(key).map(String::as_str)
}
