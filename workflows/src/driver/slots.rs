//! Bounds the calls in flight, so that no workflow and no namespace takes all of a daemon's.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use fissile_durable::Name;
use tokio::sync::{Semaphore, SemaphorePermit};

const MAX_CALLS_PER_WORKFLOW: usize = 1024;
const MAX_CALLS_PER_NAMESPACE: usize = 2048;
const MAX_CALLS: usize = 8192;

/// The semaphores that are in use. A call may outlast its run and its lane, and keeps its semaphores until it ends.
pub(super) struct SlotRegistry {
    daemon: Arc<Semaphore>,
    /// Under a namespace's name, or a queue's with its namespace.
    by_name: HashMap<String, Weak<Semaphore>>,
}

/// The semaphores of one workflow, its namespace and the daemon.
pub(super) struct Slots([Arc<Semaphore>; 3]);

impl SlotRegistry {
    pub(super) fn new() -> Self {
        Self { daemon: Arc::new(Semaphore::new(MAX_CALLS)), by_name: HashMap::new() }
    }

    pub(super) fn slots_of(&mut self, queue: &Name) -> Slots {
        self.by_name.retain(|_, semaphore| semaphore.strong_count() > 0);
        Slots([
            self.semaphore(queue.to_string(), MAX_CALLS_PER_WORKFLOW),
            self.semaphore(queue.namespace().to_owned(), MAX_CALLS_PER_NAMESPACE),
            self.daemon.clone(),
        ])
    }

    fn semaphore(&mut self, name: String, permits: usize) -> Arc<Semaphore> {
        let entry = self.by_name.entry(name).or_default();
        let semaphore = entry.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(permits)));
        *entry = Arc::downgrade(&semaphore);
        semaphore
    }
}

impl Slots {
    /// Waits for room for one call, which lasts until the permits are dropped.
    pub(super) async fn acquire(&self) -> Vec<SemaphorePermit<'_>> {
        let mut permits = Vec::new();
        for semaphore in &self.0 {
            permits.extend(semaphore.acquire().await.ok());
        }
        permits
    }
}
