//! One function's endpoints and queue: where slots are taken, waited for and freed.

use std::{
    fmt,
    sync::{
        Arc, Weak,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use arc_swap::{ArcSwap, Guard};
use http::request::Parts;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{
    activity::{Activity, ActivityLevel},
    call_counts::CallCounts,
    context::{HeldInNamespace, RouterContext},
    endpoint::Endpoint,
    error::AcquireError,
    notice_queue::NoticeQueue,
    queue::{GrantSource, Queue},
    slots::SlotState,
    sticky::StickyKey,
};
use crate::shared::{function_name::FunctionName, spec::FunctionSpec, start_failure::StartFailure};

/// Nothing announces the end of an ejection, so waiters look for a slot at least this often.
const RECHECK_PERIOD: Duration = Duration::from_secs(1);

/// What ends a wait: a slot on an endpoint, or the reason why there will be none.
type Grant = Result<Arc<Endpoint>, AcquireError>;

/// Lives as long as the function exists or a route names it, so its queue survives updates.
pub(crate) struct Function {
    pub(crate) name: FunctionName,
    view: ArcSwap<FunctionView>,
    /// Whether it has been put, and not removed since. It is `SeqCst` to pair with the queue. A removal
    /// clears this and then serves the waiters, while a waiter joins and then reads this. So no
    /// request stays in the queue of a removed function.
    exists: AtomicBool,
    /// Whether its spec has a sticky key, which is quicker to read here. `Relaxed`, and pairs with nothing:
    /// a request that reads an older value is routed as it would have been a moment before.
    is_sticky: AtomicBool,
    pub(crate) queue: Queue<Grant>,
    pub(crate) activity: Activity,
    /// When the latest ejection of one of its endpoints ends, by the router's clock. `Relaxed`, and
    /// pairs with nothing: a waiter that reads an older time looks again after [`RECHECK_PERIOD`].
    ejection_ends_at: AtomicU64,
    pub(crate) context: Arc<RouterContext>,
    held_in_namespace: Arc<HeldInNamespace>,
    pub(super) notices: Arc<NoticeQueue<Notice>>,
    #[cfg(feature = "service")]
    pub(crate) hold_seconds: once_cell::race::OnceBox<metrics::Histogram>,
}

/// The part of a function that updates replace. Requests read it without a lock.
#[derive(Clone)]
pub(crate) struct FunctionView {
    pub(crate) spec: Arc<FunctionSpec>,
    /// In this router's order of preference. Draining ones stay until they are idle.
    pub(crate) endpoints: Vec<Arc<Endpoint>>,
    pub(crate) start_failure: Option<StartFailure>,
}

/// Something that the reporter should look at.
pub(crate) enum Notice {
    /// The function's [`ActivityLevel`] has risen.
    FunctionActive(Weak<Function>),
    /// A weighted route has calls to report.
    RouteCalled(Weak<CallCounts>),
    /// The endpoint may have finished draining, or come within a decreased number of slots.
    CheckEndpoint(Arc<Endpoint>),
    /// The control plane has drained an id that this router doesn't know.
    UnknownEndpointDrained(String),
    SnapshotApplied,
}

impl Function {
    /// A function that doesn't [exist](Self::exists) yet.
    pub(crate) fn new(
        name: FunctionName,
        context: Arc<RouterContext>,
        held_in_namespace: Arc<HeldInNamespace>,
        notices: Arc<NoticeQueue<Notice>>,
    ) -> Self {
        let spec = Arc::new(FunctionSpec::new(name.clone()));
        Self {
            name,
            view: ArcSwap::from_pointee(FunctionView { spec, endpoints: Vec::new(), start_failure: None }),
            exists: AtomicBool::new(false),
            is_sticky: AtomicBool::new(false),
            queue: Queue::new(),
            activity: Activity::default(),
            ejection_ends_at: AtomicU64::new(0),
            context,
            held_in_namespace,
            notices,
            #[cfg(feature = "service")]
            hold_seconds: Default::default(),
        }
    }

    pub(crate) fn exists(&self) -> bool {
        self.exists.load(SeqCst)
    }

    pub(crate) fn set_exists(&self, exists: bool) {
        self.exists.store(exists, SeqCst);
    }

    #[inline]
    pub(crate) fn view(&self) -> Guard<Arc<FunctionView>> {
        self.view.load()
    }

    /// Replaces the view with an edited copy. Only one thread may do so at a time.
    pub(crate) fn edit_view(&self, edit: impl FnOnce(&mut FunctionView)) {
        let mut view = FunctionView::clone(&self.view());
        edit(&mut view);
        self.is_sticky.store(view.spec.sticky.is_some(), Relaxed);
        self.view.store(Arc::new(view));
    }

    /// The request's key, if this function is sticky and the request has one.
    #[inline]
    pub(super) fn sticky_key(&self, request: &Parts) -> Option<StickyKey> {
        if !self.is_sticky.load(Relaxed) {
            return None;
        }
        StickyKey::of(request, self.view().spec.sticky.as_ref()?)
    }

    /// The warm path: takes a slot without waiting, and returns its endpoint.
    pub(super) fn try_take_slot(self: &Arc<Self>, key: Option<StickyKey>) -> Option<Arc<Endpoint>> {
        // A new request never overtakes one that is waiting.
        if self.queue.held() > 0 {
            return None;
        }
        let endpoint = match key {
            Some(key) => self.take_slot_by_key(&self.view(), key)?,
            None => self.take_any_slot(&self.view())?,
        };
        self.signal_activity(ActivityLevel::InUse);
        Some(endpoint)
    }

    /// Takes a slot on the endpoint that the key ranks highest among those that have one free.
    fn take_slot_by_key(&self, view: &FunctionView, key: StickyKey) -> Option<Arc<Endpoint>> {
        let clock = &self.context.clock;
        // Another thread may take the slot between the look and the attempt. A request that loses every such
        // race joins the queue, which gives it any slot that is free.
        for _ in 0..view.endpoints.len() {
            let free = view.endpoints.iter().filter(|endpoint| endpoint.has_free_slot(clock));
            let best = free.max_by_key(|endpoint| key.score(endpoint.id_hash))?;
            if best.try_take_slot(clock) {
                return Some(best.clone());
            }
        }
        None
    }

    /// Tries each endpoint once, in order, from the preferred one on.
    fn take_any_slot(&self, view: &FunctionView) -> Option<Arc<Endpoint>> {
        let should_spread = view.spec.spread && view.endpoints.len() > 1;
        let first_to_try = if should_spread { less_loaded_of_two(&view.endpoints) } else { 0 };

        let (tried_last, tried_first) = view.endpoints.split_at(first_to_try);
        for endpoint in tried_first.iter().chain(tried_last) {
            if endpoint.try_take_slot(&self.context.clock) {
                return Some(endpoint.clone());
            }
        }
        None
    }

    /// Why waiting is pointless, if it is.
    fn reason_not_to_wait(&self, view: &FunctionView) -> Option<AcquireError> {
        if !self.exists() {
            return Some(AcquireError::Removed);
        }
        let failure = view.start_failure.as_ref()?;
        if view.endpoints.iter().any(|endpoint| endpoint.is_open()) {
            return None;
        }
        Some(AcquireError::StartFailed(failure.clone()))
    }

    /// Waits in the queue for a slot. Dropping the future leaves the queue, and passes on any slot
    /// that it was granted.
    pub(super) async fn wait_for_slot(self: &Arc<Self>, mut now: Instant, deadline: Instant) -> Grant {
        let mut request = self.join_queue(now)?;
        loop {
            let wake_at = self.next_recheck(now).min(deadline);
            let Some(receiver) = &mut request.receiver else { return Err(AcquireError::Removed) };
            if let Ok(received) = timeout_at(wake_at, receiver).await {
                request.receiver = None;
                return received.unwrap_or(Err(AcquireError::Removed));
            }

            now = Instant::now();
            if now >= deadline {
                return Err(AcquireError::TimedOut);
            }
            self.serve_waiters();
        }
    }

    /// When an ejection may have ended.
    fn next_recheck(&self, now: Instant) -> Instant {
        let ejection_end = self.context.clock.instant_at(self.ejection_ends_at.load(Relaxed));
        if ejection_end > now { ejection_end } else { now + RECHECK_PERIOD }
    }

    fn join_queue(self: &Arc<Self>, now: Instant) -> Result<HeldRequest<'_>, AcquireError> {
        if let Some(error) = self.reason_not_to_wait(&self.view()) {
            return Err(error);
        }

        if !self.held_in_namespace.try_add() {
            return Err(AcquireError::QueueFull);
        }
        // From here on, dropping `request` takes it off the namespace's count and the router's again.
        let max_held = self.context.add_held();
        let mut request = HeldRequest { function: self, receiver: None };
        request.receiver = self.queue.join(max_held, self.context.clock.micros_at(now), &**self);
        if request.receiver.is_none() {
            return Err(AcquireError::QueueFull);
        }

        self.activity.mark_queued();
        self.signal_activity(ActivityLevel::Queueing);
        Ok(request)
    }

    /// Call it after anything that frees or adds a slot, or makes waiting pointless.
    pub(crate) fn serve_waiters(&self) {
        self.queue.serve_waiters(self);
    }

    /// Frees a slot, and counts its request as completed.
    pub(super) fn release_slot(&self, endpoint: &Arc<Endpoint>) {
        let before = endpoint.slots.release();
        self.notify_if_drained_or_yielded(endpoint, before);
        self.serve_waiters();
    }

    /// Frees a slot whose request never reached the instance.
    pub(super) fn release_unused_slot(&self, endpoint: &Arc<Endpoint>) {
        let before = endpoint.slots.put_back();
        self.notify_if_drained_or_yielded(endpoint, before);
        self.serve_waiters();
    }

    /// `before` is the state just before one of the endpoint's slots was freed.
    fn notify_if_drained_or_yielded(&self, endpoint: &Arc<Endpoint>, before: SlotState) {
        let freed_last_slot_of_drain = !before.is_open() && before.running() == 1;
        let came_within_limit = before.running() == before.limit() + 1;
        if freed_last_slot_of_drain || came_within_limit {
            self.notices.push(Notice::CheckEndpoint(endpoint.clone()));
        }
    }

    /// Keeps requests away from `endpoint` for a moment.
    pub(super) fn eject(&self, endpoint: &Endpoint) {
        let ends_at = endpoint.ejection.start(self.context.clock.now_micros());
        self.ejection_ends_at.store(ends_at, Relaxed);
    }

    /// Wakes the reporter, unless it already knows that the function is this busy.
    pub(crate) fn signal_activity(self: &Arc<Self>, level: ActivityLevel) {
        if self.activity.raise_level(level) {
            self.notices.push(Notice::FunctionActive(Arc::downgrade(self)));
        }
    }
}

/// The power of two choices: draws two of at least two endpoints, and gives the less loaded one's index.
fn less_loaded_of_two(endpoints: &[Arc<Endpoint>]) -> usize {
    let load = |index: &usize| {
        let endpoint = &endpoints[*index];
        let state = endpoint.slots.state();
        if state.is_open() { state.running() + endpoint.approximate_tunnels() } else { u32::MAX }
    };
    let first = fastrand::usize(..endpoints.len());
    let second = (first + fastrand::usize(1..endpoints.len())) % endpoints.len();
    std::cmp::min_by_key(first, second, load)
}

impl GrantSource<Grant> for Function {
    fn take(&self) -> Option<Grant> {
        let view = self.view();
        match self.take_any_slot(&view) {
            Some(endpoint) => Some(Ok(endpoint)),
            None => self.reason_not_to_wait(&view).map(Err),
        }
    }

    fn put_back(&self, grant: Grant) {
        if let Ok(endpoint) = grant {
            let before = endpoint.slots.put_back();
            self.notify_if_drained_or_yielded(&endpoint, before);
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// A request that counts towards the limits on held requests. Dropping it leaves the queue.
struct HeldRequest<'a> {
    function: &'a Function,
    /// Set while the request is in the queue.
    receiver: Option<oneshot::Receiver<Grant>>,
}

impl Drop for HeldRequest<'_> {
    fn drop(&mut self) {
        self.function.context.remove_held();
        self.function.held_in_namespace.remove();
        if let Some(receiver) = &mut self.receiver {
            self.function.queue.leave(receiver, self.function);
        }
    }
}
