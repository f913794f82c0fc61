//! The templates that hosts are forked from: one for each environment, and one for each function whose
//! dependencies are slow to import.
//!
//! A template that is missing, broken or failed to start costs only time.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use super::key::TemplateKey;
use super::template::Template;
use crate::{Fault, Name};

/// A template that has had no fork for this long is stopped.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(60);
pub(crate) const TEMPLATE_START_TIMEOUT: Duration = Duration::from_secs(60);
/// How many functions' templates import their dependencies at one time.
const MAX_CONCURRENT_IMPORTS: usize = 2;

type TemplatesByOwner = HashMap<TemplateOwner, CachedTemplate>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TemplateOwner {
    Environment(Name),
    Function(Name),
}

#[derive(Clone, Debug)]
enum TemplateState {
    /// It waits for other templates to finish their imports.
    Queued,
    Starting,
    Ready(Arc<Template>),
    /// It would not start, or found nothing that is safe to import ahead.
    Failed,
}

#[derive(Debug)]
struct CachedTemplate {
    key: TemplateKey,
    state: watch::Receiver<TemplateState>,
    last_used: Instant,
    /// The task that starts the template, and later removes it if it is idle.
    task: AbortHandle,
}

impl Drop for CachedTemplate {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl CachedTemplate {
    /// Its memory, if it is ready and has no fork. Each fork holds a reference to its template.
    fn unused_bytes(&self) -> Option<u64> {
        match &*self.state.borrow() {
            TemplateState::Ready(template) if Arc::strong_count(template) == 1 => Some(template.memory_bytes),
            _ => None,
        }
    }

    fn has_forks(&self) -> bool {
        matches!(&*self.state.borrow(), TemplateState::Ready(template) if Arc::strong_count(template) > 1)
    }

    fn holds(&self, template: &Arc<Template>) -> bool {
        matches!(&*self.state.borrow(), TemplateState::Ready(held) if Arc::ptr_eq(held, template))
    }

    fn has_failed(&self) -> bool {
        matches!(*self.state.borrow(), TemplateState::Failed)
    }

    fn is_broken(&self) -> bool {
        matches!(&*self.state.borrow(), TemplateState::Ready(template) if template.is_broken())
    }
}

/// A template that could be stopped to free memory.
struct UnusedTemplate {
    owner: TemplateOwner,
    last_used: Instant,
    bytes: u64,
}

#[derive(Debug)]
pub(crate) struct TemplateCache {
    entries: Arc<Mutex<TemplatesByOwner>>,
    import_permits: Arc<Semaphore>,
}

impl TemplateCache {
    pub(crate) fn new() -> Self {
        Self { entries: Arc::default(), import_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_IMPORTS)) }
    }

    /// Runs `start` in the background, unless this key has a template or has failed to get one.
    pub(crate) fn ensure(
        &self,
        owner: &TemplateOwner,
        key: TemplateKey,
        start: impl Future<Output = Result<Template, Fault>> + Send + 'static,
    ) {
        let mut entries = self.entries.lock();
        if entries.get(owner).is_some_and(|entry| entry.key == key && !entry.is_broken()) {
            return;
        }

        // Only a function's template imports dependencies, so only that kind needs a permit.
        let import_permits = match owner {
            TemplateOwner::Function(_) => Some(self.import_permits.clone()),
            TemplateOwner::Environment(_) => None,
        };
        // The first state is set here, so that a `get` that comes before the task has run knows
        // whether to wait.
        let must_queue = import_permits.as_ref().is_some_and(|permits| permits.available_permits() == 0);
        let first_state = if must_queue { TemplateState::Queued } else { TemplateState::Starting };
        let (state_sender, state) = watch::channel(first_state);

        let task = tokio::spawn({
            let entries = Arc::downgrade(&self.entries);
            let owner = owner.clone();
            async move {
                start_template(&owner, import_permits, start, state_sender).await;
                remove_when_idle(entries, &owner).await;
            }
        });
        let entry = CachedTemplate { key, state, last_used: Instant::now(), task: task.abort_handle() };
        entries.insert(owner.clone(), entry);
    }

    /// The template of this key's settings, whatever its archive. It waits up to `max_wait` for one that is
    /// starting, and not at all for one that is queued.
    pub(crate) async fn get(
        &self,
        owner: &TemplateOwner,
        key: TemplateKey,
        max_wait: Duration,
    ) -> Option<Arc<Template>> {
        let mut states = {
            let mut entries = self.entries.lock();
            let entry = entries.get_mut(owner).filter(|entry| entry.key.settings == key.settings)?;
            // A failure must expire even while its function is in use, so that there is another attempt.
            if !entry.has_failed() {
                entry.last_used = Instant::now();
            }
            entry.state.clone()
        };

        let start_ended = states.wait_for(|state| !matches!(state, TemplateState::Starting));
        let Ok(Ok(state)) = timeout(max_wait, start_ended).await else { return None };
        match &*state {
            TemplateState::Ready(template) if !template.is_broken() => Some(template.clone()),
            _ => None,
        }
    }

    /// Whether this template is still the owner's, and is known to suit this key.
    pub(crate) fn has_key(&self, owner: &TemplateOwner, template: &Arc<Template>, key: TemplateKey) -> bool {
        self.entries.lock().get(owner).is_some_and(|entry| entry.key == key && entry.holds(template))
    }

    /// Records that a template suits this key too, unless another has taken its place meanwhile.
    pub(crate) fn set_key(&self, owner: &TemplateOwner, template: &Arc<Template>, key: TemplateKey) {
        let mut entries = self.entries.lock();
        let Some(entry) = entries.get_mut(owner) else { return };
        if entry.holds(template) {
            entry.key = key;
        }
    }

    pub(crate) fn remove(&self, owner: &TemplateOwner) {
        self.entries.lock().remove(owner);
    }

    /// Drops the owner's template unless it is of this key.
    pub(crate) fn remove_if_outdated(&self, owner: &TemplateOwner, current: TemplateKey) {
        let mut entries = self.entries.lock();
        if entries.get(owner).is_some_and(|entry| entry.key != current) {
            entries.remove(owner);
        }
    }

    /// Drops templates that have no fork, longest unused first, until the rest of them fit in `budget` bytes.
    pub(crate) fn trim_unused(&self, budget: u64) {
        let mut entries = self.entries.lock();
        let mut unused = Vec::new();
        for (owner, entry) in entries.iter() {
            if let Some(bytes) = entry.unused_bytes() {
                unused.push(UnusedTemplate { owner: owner.clone(), last_used: entry.last_used, bytes });
            }
        }
        unused.sort_by_key(|template| Reverse(template.last_used));

        let mut total_bytes = 0;
        for template in unused {
            total_bytes += template.bytes;
            if total_bytes > budget {
                entries.remove(&template.owner);
            }
        }
    }

    /// Stops every template, and any fork that one still has.
    pub(crate) async fn close(&self) {
        let entries = std::mem::take(&mut *self.entries.lock());
        let stops = entries.into_values().map(async |entry| {
            let state = entry.state.borrow().clone();
            if let TemplateState::Ready(template) = state {
                template.process().stop().await;
            }
        });
        futures_util::future::join_all(stops).await;
    }
}

async fn start_template(
    owner: &TemplateOwner,
    import_permits: Option<Arc<Semaphore>>,
    start: impl Future<Output = Result<Template, Fault>>,
    state: watch::Sender<TemplateState>,
) {
    let _permit = match &import_permits {
        Some(permits) => permits.acquire().await.ok(),
        None => None,
    };
    state.send_replace(TemplateState::Starting);
    let result = match timeout(TEMPLATE_START_TIMEOUT, start).await {
        Ok(result) => result.map_err(|fault| fault.message),
        Err(_) => Err(format!("it didn't start within {} s", TEMPLATE_START_TIMEOUT.as_secs())),
    };

    let (kind, name) = match owner {
        TemplateOwner::Environment(name) => ("environment", name),
        TemplateOwner::Function(name) => ("function", name),
    };
    match result {
        Ok(template) => {
            let printed = template.process().output.tail();
            let detail = printed.as_deref();
            tracing::info!(kind, %name, detail, "instances will be forked from a template");
            state.send_replace(TemplateState::Ready(Arc::new(template)));
        }
        Err(cause) => {
            tracing::info!(kind, %name, cause, "instances will start without a template of their own");
            state.send_replace(TemplateState::Failed);
        }
    }
}

/// Runs until the owner's entry is dropped, which aborts the task that this runs in.
async fn remove_when_idle(entries: Weak<Mutex<TemplatesByOwner>>, owner: &TemplateOwner) {
    loop {
        tokio::time::sleep(IDLE_CHECK_INTERVAL).await;
        let Some(entries) = entries.upgrade() else { return };
        remove_if_idle(&mut entries.lock(), owner);
    }
}

fn remove_if_idle(entries: &mut TemplatesByOwner, owner: &TemplateOwner) {
    let Some(entry) = entries.get_mut(owner) else { return };
    if entry.has_forks() {
        entry.last_used = Instant::now();
        return;
    }

    // A failure expires like an idle template, and the template is then tried again. An environment's
    // failure expires at the first check, since its cause is likely to have passed.
    let is_failed_environment = entry.has_failed() && matches!(owner, TemplateOwner::Environment(_));
    if is_failed_environment || entry.last_used.elapsed() >= IDLE_TIMEOUT {
        entries.remove(owner);
    }
}
