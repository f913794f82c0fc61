//! What calls, topics and state all work with.

use std::{sync::Arc, time::Duration};

use fissile_durable::{FinishedLimit, Quota};
use fissile_resources::{Function, MessageQueueTrigger};

use crate::mirror::Mirror;

const MAX_FINISHED_CALLS: u64 = 100_000;
/// However small the quota is, a function can keep a few of the largest results.
const MIN_FINISHED_BYTES: u64 = 32 << 20;
const IN_MEMORY_BYTES: u64 = 256 << 10;
const MAX_COLLECTIONS: u64 = 100_000;

/// The operator's choices.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The bytes that a namespace may keep in queues, unless its tenant says otherwise. It may
    /// keep as many again in topics, and in state.
    pub namespace_quota_bytes: u64,
    /// How long a finished call's status and result are kept.
    pub result_retention: Duration,
    /// Whether the API refuses all work, because the store would lose it with the process.
    pub refuses_work: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace_quota_bytes: 2 << 30,
            result_retention: Duration::from_secs(24 * 3600),
            refuses_work: false,
        }
    }
}

impl Settings {
    /// How much of its finished calls each queue keeps.
    pub fn finished_limit(&self) -> FinishedLimit {
        // Such a store is in memory, and nobody can ask it for a result.
        if self.refuses_work {
            return FinishedLimit {
                jobs: MAX_FINISHED_CALLS,
                bytes: IN_MEMORY_BYTES,
                namespace_bytes: IN_MEMORY_BYTES,
            };
        }
        let bytes = (self.namespace_quota_bytes / 8).max(MIN_FINISHED_BYTES);
        FinishedLimit { jobs: MAX_FINISHED_CALLS, bytes, namespace_bytes: 2 * bytes }
    }
}

/// The two stores, and the settings. Clones share them.
#[derive(Clone)]
pub struct Work(Arc<Shared>);

struct Shared {
    store: fissile_durable::Store,
    resources: fissile_resources::Store,
    functions: Mirror<Function>,
    queue_triggers: Mirror<MessageQueueTrigger>,
    settings: Settings,
}

impl Work {
    /// It begins to follow the functions, so it needs a tokio runtime.
    pub fn new(
        store: fissile_durable::Store,
        resources: fissile_resources::Store,
        settings: Settings,
    ) -> Self {
        let functions = Mirror::follow(&resources);
        let queue_triggers = Mirror::follow(&resources);
        Self(Arc::new(Shared { store, resources, functions, queue_triggers, settings }))
    }

    /// The durable store.
    pub fn store(&self) -> &fissile_durable::Store {
        &self.0.store
    }

    /// The resource store.
    pub fn resources(&self) -> &fissile_resources::Store {
        &self.0.resources
    }

    /// The functions, as this daemon last heard of them.
    pub fn functions(&self) -> &Mirror<Function> {
        &self.0.functions
    }

    /// The message queue triggers, as this daemon last heard of them.
    pub(crate) fn queue_triggers(&self) -> &Mirror<MessageQueueTrigger> {
        &self.0.queue_triggers
    }

    /// The quota of one of a namespace's queues, topics or keyspaces. It may take half of the namespace's bytes,
    /// so that no single one keeps the others from being written.
    pub fn quota(&self, namespace: &str, items: u64) -> Quota {
        let own_bytes =
            self.resources().tenancy().tenant(namespace).and_then(|tenant| tenant.max_durable_bytes);
        let namespace_bytes = own_bytes.unwrap_or(self.settings().namespace_quota_bytes);
        Quota { items, bytes: namespace_bytes / 2, namespace_bytes, namespace_collections: MAX_COLLECTIONS }
    }

    /// The operator's choices.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }
}
