//! What a watch trigger's spec asks to watch.

use fissile_resources::{Kind, KubernetesWatchTrigger, Query, Resource};

const WATCHABLE_KINDS: [Kind; 4] = [
    Kind::POD,
    Kind::SERVICE,
    Kind::new("v1", "ReplicationController", "replicationcontrollers"),
    Kind::new("batch/v1", "Job", "jobs"),
];

/// The objects that a trigger watches.
pub(super) struct WatchTarget {
    pub(super) kind: Kind,
    pub(super) query: Query,
}

impl WatchTarget {
    /// Fission's CRDs admit specs that we must refuse, so this validates the spec again.
    pub(super) fn of(trigger: &KubernetesWatchTrigger) -> Result<Self, String> {
        let namespace = trigger.namespace();
        let spec = &trigger.spec;
        if !spec.namespace.is_empty() && spec.namespace != namespace {
            return Err(format!("a trigger in namespace {namespace:?} can't watch {:?}", spec.namespace));
        }

        let kind = WATCHABLE_KINDS.into_iter().find(|kind| kind.name.eq_ignore_ascii_case(&spec.type_));
        let Some(kind) = kind else {
            return Err(format!("{:?} is not pod, service, replicationcontroller or job", spec.type_));
        };

        let labels: Vec<_> =
            spec.label_selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Ok(Self { kind, query: Query::namespace(namespace).labels(labels.join(",")) })
    }
}
