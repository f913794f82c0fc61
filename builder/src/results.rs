//! What earlier builds made, so that an identical one need not run.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use fissile_storage::{ArchiveStore, Digest};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

const MAX_RESULTS: usize = 16 * 1024;

/// Results stay in their namespace, because a builder may put that namespace's credentials to use.
#[derive(PartialEq, Eq, Hash)]
struct BuildKey {
    namespace: String,
    /// Identifies all that the build depends on.
    inputs: String,
}

impl BuildKey {
    fn new(namespace: &str, inputs: &str) -> Self {
        Self { namespace: namespace.to_owned(), inputs: inputs.to_owned() }
    }
}

#[derive(Default)]
pub(crate) struct ResultCache {
    results: Mutex<HashMap<BuildKey, Digest>>,
    /// A lock lives for as long as some build holds it or waits for it.
    build_locks: Mutex<HashMap<BuildKey, Weak<tokio::sync::Mutex<()>>>>,
}

impl ResultCache {
    pub(crate) fn insert(&self, namespace: &str, inputs: &str, result: Digest) {
        let mut results = self.results.lock();
        if results.len() >= MAX_RESULTS {
            // A random half goes. A result that is forgotten costs only another build.
            results.retain(|_, _| fastrand::bool());
        }
        results.insert(BuildKey::new(namespace, inputs), result);
    }

    pub(crate) fn insert_if_unknown(&self, namespace: &str, inputs: &str, result: Digest) {
        let is_known = self.results.lock().contains_key(&BuildKey::new(namespace, inputs));
        if !is_known {
            self.insert(namespace, inputs, result);
        }
    }

    /// An earlier result that is still stored.
    pub(crate) async fn renew(
        &self,
        namespace: &str,
        inputs: &str,
        archives: &ArchiveStore,
    ) -> Option<Digest> {
        let result = self.results.lock().get(&BuildKey::new(namespace, inputs)).copied()?;
        // The archive is renewed because a prune that is under way may have found it unused.
        archives.renew(result).await.ok()?;
        Some(result)
    }

    /// Waits for any identical build that is under way, whose result will then be in the cache. Later
    /// ones wait until the guard is dropped.
    pub(crate) async fn lock_build(&self, namespace: &str, inputs: &str) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.build_locks.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);

            let entry = locks.entry(BuildKey::new(namespace, inputs)).or_default();
            let lock = entry.upgrade().unwrap_or_default();
            *entry = Arc::downgrade(&lock);
            lock
        };
        lock.lock_owned().await
    }
}
