//! One function's endpoints and queue: where slots are taken, waited for and given back.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU8, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::{sync::oneshot, time::Instant};

use crate::{
    change::{FunctionName, FunctionSpec, StartFailure},
    endpoint::Endpoint,
    error::AcquireError,
    hold::{
        queue::{Queue, Supply},
        slots::State,
    },
    shared::{Notice, Shared},
};

/// Nothing announces the end of an ejection, so waiters look again at least this often.
const RECHECK: Duration = Duration::from_secs(1);

/// How closely the reporter is following a function.
pub(crate) mod attention {
    pub(crate) const NONE: u8 = 0;
    pub(crate) const IN_USE: u8 = 1;
    pub(crate) const QUEUEING: u8 = 2;
}

/// A slot on an endpoint, or the reason why there will be none.
type Grant = Result<Arc<Endpoint>, AcquireError>;

/// Lives as long as the function exists or a route names it, so its queue survives updates.
pub(crate) struct Function {
    pub(crate) name: FunctionName,
    pub(crate) view: ArcSwap<View>,
    pub(crate) exists: AtomicBool,
    pub(crate) queue: Queue<Grant>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) attention: AtomicU8,
    /// Whether a request has joined the queue since the last report.
    pub(crate) queued: AtomicBool,
    pub(crate) errors: AtomicU64,
    pub(crate) busy_micros: AtomicU64,
    /// When the latest ejection ends.
    recheck_at: AtomicU64,
    #[cfg(feature = "service")]
    pub(crate) hold_seconds: once_cell::race::OnceBox<metrics::Histogram>,
}

/// The part of a function that updates replace.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) spec: Arc<FunctionSpec>,
    /// In this router's order of preference. Draining ones stay until they are idle.
    pub(crate) endpoints: Vec<Arc<Endpoint>>,
    pub(crate) failure: Option<StartFailure>,
}

impl Function {
    pub(crate) fn new(name: FunctionName, shared: Arc<Shared>) -> Self {
        let spec = Arc::new(FunctionSpec::new(name.clone()));
        Self {
            name,
            view: ArcSwap::from_pointee(View { spec, endpoints: Vec::new(), failure: None }),
            exists: AtomicBool::new(false),
            queue: Queue::new(),
            shared,
            attention: AtomicU8::new(attention::NONE),
            queued: AtomicBool::new(false),
            errors: AtomicU64::new(0),
            busy_micros: AtomicU64::new(0),
            recheck_at: AtomicU64::new(0),
            #[cfg(feature = "service")]
            hold_seconds: Default::default(),
        }
    }

    pub(crate) fn exists(&self) -> bool {
        self.exists.load(SeqCst)
    }

    /// Replaces the view. Writers take turns.
    pub(crate) fn edit(&self, edit: impl FnOnce(&mut View)) {
        let mut view = View::clone(&self.view.load());
        edit(&mut view);
        self.view.store(Arc::new(view));
    }

    /// The warm path. A newcomer never overtakes a waiter.
    pub(crate) fn try_take(self: &Arc<Self>) -> Option<Arc<Endpoint>> {
        if self.queue.held() > 0 {
            return None;
        }
        let endpoint = self.pick(&self.view.load())?;
        self.call_attention(attention::IN_USE);
        Some(endpoint)
    }

    fn pick(&self, view: &View) -> Option<Arc<Endpoint>> {
        let endpoints = &view.endpoints[..];
        let mut start = 0;
        if view.spec.spread && endpoints.len() > 1 {
            let load = |at: &usize| match endpoints[*at].slots.state() {
                state if state.is_open() => state.running() + endpoints[*at].tunnels.load(Relaxed),
                _ => u32::MAX,
            };
            let first = fastrand::usize(..endpoints.len());
            let second = (first + fastrand::usize(1..endpoints.len())) % endpoints.len();
            start = std::cmp::min_by_key(first, second, load);
        }
        let (before, from_start) = endpoints.split_at(start);
        from_start.iter().chain(before).find(|endpoint| endpoint.take(&self.shared)).cloned()
    }

    /// Why waiting is pointless, if it is.
    fn verdict(&self, view: &View) -> Option<AcquireError> {
        if !self.exists() {
            return Some(AcquireError::Removed);
        }
        let failure = view.failure.as_ref()?;
        let none_open = !view.endpoints.iter().any(|endpoint| endpoint.slots.state().is_open());
        none_open.then(|| AcquireError::StartFailed(failure.clone()))
    }

    /// Waits in the queue for a slot. Dropping the future gives up the place, or the slot.
    pub(crate) async fn wait(self: &Arc<Self>, mut now: Instant, deadline: Instant) -> Grant {
        let mut place = self.join(now)?;
        loop {
            let ejection_ends = self.shared.instant(self.recheck_at.load(Relaxed));
            let recheck = if ejection_ends > now { ejection_ends } else { now + RECHECK };
            let Some(ticket) = &mut place.ticket else { return Err(AcquireError::Removed) };
            if let Ok(grant) = tokio::time::timeout_at(recheck.min(deadline), ticket).await {
                place.ticket = None;
                return grant.unwrap_or(Err(AcquireError::Removed));
            }
            now = Instant::now();
            if now >= deadline {
                return Err(AcquireError::TimedOut);
            }
            self.hand_over();
        }
    }

    fn join(self: &Arc<Self>, now: Instant) -> Result<Place<'_>, AcquireError> {
        if let Some(error) = self.verdict(&self.view.load()) {
            return Err(error);
        }
        let limits = self.shared.limits;
        let free = limits.held_total.saturating_sub(self.shared.held.fetch_add(1, Relaxed));
        let mut place = Place { function: self, ticket: None };
        place.ticket = self.queue.join(limits.held_per_function.min(free), self.shared.micros(now), &**self);
        if place.ticket.is_none() {
            return Err(AcquireError::QueueFull);
        }
        self.queued.store(true, SeqCst);
        self.call_attention(attention::QUEUEING);
        Ok(place)
    }

    pub(crate) fn hand_over(&self) {
        self.queue.hand_over(self);
    }

    /// Frees a slot, counting its request as completed if it `ran`.
    pub(crate) fn release(&self, endpoint: &Arc<Endpoint>, ran: bool) {
        self.note_release(endpoint, if ran { endpoint.slots.release() } else { endpoint.slots.put_back() });
        self.hand_over();
    }

    fn note_release(&self, endpoint: &Arc<Endpoint>, before: State) {
        let drained = !before.is_open() && before.running() == 1;
        if drained || before.running() == before.limit() + 1 {
            self.shared.notify(Notice::Endpoint(endpoint.clone()));
        }
    }

    pub(crate) fn eject(&self, endpoint: &Endpoint) {
        self.recheck_at.store(endpoint.eject(self.shared.now()), Relaxed);
    }

    /// Costs one load while the reporter is already paying that much attention.
    pub(crate) fn call_attention(self: &Arc<Self>, level: u8) {
        if self.attention.load(SeqCst) < level && self.attention.fetch_max(level, SeqCst) < level {
            self.shared.notify(Notice::Function(Arc::downgrade(self)));
        }
    }
}

impl Supply<Grant> for Function {
    fn take(&self) -> Option<Grant> {
        let view = self.view.load();
        self.pick(&view).map(Ok).or_else(|| self.verdict(&view).map(Err))
    }

    fn put_back(&self, grant: Grant) {
        if let Ok(endpoint) = grant {
            self.note_release(&endpoint, endpoint.slots.put_back());
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// A request's share of the overall bound, and its ticket until that yields a grant.
struct Place<'a> {
    function: &'a Function,
    ticket: Option<oneshot::Receiver<Grant>>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.function.shared.held.fetch_sub(1, Relaxed);
        if let Some(ticket) = &mut self.ticket {
            self.function.queue.leave(ticket, self.function);
        }
    }
}
