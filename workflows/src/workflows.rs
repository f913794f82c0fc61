//! What all parts of the crate work with.

use std::sync::Arc;

use fissile_durable::Store;
use fissile_resources::Workflow;
use fissile_work::{Mirror, Work};

use crate::{threads::Threads, watchers::Watchers};

/// Starts, reads and controls the runs of all workflows. Clones share it.
#[derive(Clone)]
pub struct Workflows(Arc<Shared>);

struct Shared {
    work: Work,
    definitions: Mirror<Workflow>,
    watchers: Watchers,
    threads: Threads,
}

impl Workflows {
    /// It begins to follow the workflows and the durable store, so it needs a tokio runtime.
    pub fn new(work: Work) -> Self {
        let definitions = Mirror::follow(work.resources());
        let watchers = Watchers::follow(work.store());
        Self(Arc::new(Shared { work, definitions, watchers, threads: Threads::default() }))
    }

    /// The stores and the settings.
    pub fn work(&self) -> &Work {
        &self.0.work
    }

    /// The workflows, as this daemon last heard of them.
    pub fn definitions(&self) -> &Mirror<Workflow> {
        &self.0.definitions
    }

    pub(crate) fn store(&self) -> &Store {
        self.0.work.store()
    }

    pub(crate) fn watchers(&self) -> &Watchers {
        &self.0.watchers
    }

    /// Runs the interpreter off the async threads, since large documents and Maps take it a while.
    pub(crate) async fn off_thread<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.0.threads.run(work).await
    }
}
