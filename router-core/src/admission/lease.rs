//! A request's hold on a slot, and what its outcome tells the router.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use http::StatusCode;

use super::{call_counts::CallResult, endpoint::Endpoint, function::Notice, matched::Match};
use crate::shared::address::Address;

/// How often, and how many times, [`Lease::gather`] tries for a slot on the tunnels' endpoint.
const GATHER_POLL_PERIOD: Duration = Duration::from_millis(5);
const MAX_GATHER_POLLS: u32 = 1000;

/// A slot on one instance, freed on drop.
///
/// Keep it until the instance has finished with the request, even if the caller leaves sooner: while
/// it lives, the instance is neither given more than its limit nor reported as drained.
#[derive(Debug)]
#[must_use = "dropping a lease frees its slot"]
pub struct Lease {
    matched: Match,
    pub(crate) endpoint: Arc<Endpoint>,
    time_held: Duration,
    kind: LeaseKind,
    /// Set once the request has an outcome. It is counted when the slot is freed.
    result: Option<CallResult>,
    /// Whether it counts among the endpoint's streams.
    is_stream: bool,
    has_caller_left: bool,
}

/// What a lease gives back when it is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LeaseKind {
    Slot,
    /// A slot whose request never reached the instance.
    UnusedSlot,
    /// No slot, but a place in the endpoint's count of tunnels.
    Tunnel,
}

/// How an attempt to use a [`Lease`] went.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// The response's head arrived.
    Responded {
        /// Its status.
        status: StatusCode,
        /// The time since the lease was granted.
        elapsed: Duration,
    },
    /// No connection could be made. The endpoint is passed over for 2 ms, doubling to 1 s while
    /// it keeps failing. Nothing was sent, so drop the lease and acquire another.
    ConnectFailed,
    /// The request may have run, but the connection broke, before the response's head or after it.
    Failed,
    /// The time ran out while the instance was silent. It may be stuck.
    TimedOut,
    /// Long after it timed out, the instance is still working on the request.
    Stuck,
}

impl Lease {
    /// Takes over a slot that has been taken on `endpoint`.
    pub(super) fn new(matched: Match, endpoint: Arc<Endpoint>, time_held: Duration) -> Self {
        Self {
            matched,
            endpoint,
            time_held,
            kind: LeaseKind::Slot,
            result: None,
            is_stream: false,
            has_caller_left: false,
        }
    }

    /// Where to send the request.
    pub fn address(&self) -> &Address {
        &self.endpoint.address
    }

    /// The endpoint's id. Key pooled connections on it, since addresses get reused.
    pub fn endpoint_id(&self) -> &str {
        &self.endpoint.id
    }

    /// Whether the instance speaks HTTP/2 without TLS, rather than HTTP/1.1.
    pub fn is_http2(&self) -> bool {
        self.endpoint.http2
    }

    /// The match that this lease is for.
    pub fn matched(&self) -> &Match {
        &self.matched
    }

    /// How long the request waited in the queue.
    pub fn time_held(&self) -> Duration {
        self.time_held
    }

    /// Says how the attempt went. This steers later requests and feeds the [reports](crate::Report).
    ///
    /// Call it again if the response fails after its head. The request counts once, as a failure.
    pub fn record(&mut self, outcome: Outcome) {
        let function = self.matched.target_function();
        // These counters are `Relaxed` and pair with nothing, since only reports read them.
        let counters = &self.endpoint.counters;
        match outcome {
            Outcome::Responded { status, elapsed } => {
                self.endpoint.ejection.reset_backoff();
                function.activity.add_busy_time(elapsed);
                let result = self.result.get_or_insert_default();
                result.is_error |= status.as_u16() >= 400;
                // Many handlers answer 500 when they find that their caller has left.
                result.is_failure |= status.as_u16() >= 500 && !self.has_caller_left;
                result.latency_micros = Some(elapsed.as_micros().try_into().unwrap_or(u32::MAX));
            }
            Outcome::ConnectFailed => {
                counters.connect_failures.fetch_add(1, Relaxed);
                function.eject(&self.endpoint);
                self.mark_unused();
            }
            Outcome::Failed => self.record_failure(),
            Outcome::TimedOut => {
                counters.timeouts.fetch_add(1, Relaxed);
                self.record_failure();
                // A call that has no head by now is slower than any bound.
                self.result.get_or_insert_default().latency_micros.get_or_insert(u32::MAX);
            }
            Outcome::Stuck => {
                counters.stuck.fetch_add(1, Relaxed);
                self.record_failure();
            }
        }
    }

    fn record_failure(&mut self) {
        let result = self.result.get_or_insert_default();
        result.is_error = true;
        // A function that never answers has failed, even if its callers give up first. But once it has
        // answered, it owes nothing more to a caller who has left.
        let has_answered = result.latency_micros.is_some();
        result.is_failure |= !(has_answered && self.has_caller_left);
    }

    /// Keeps what follows from a caller's hanging up from counting as a failure of the function.
    #[cfg(feature = "forward")]
    pub(crate) fn note_caller_left(&mut self) {
        self.has_caller_left = true;
    }

    fn count_call(&mut self) {
        if let Some(result) = self.result.take() {
            self.matched.count_call(result);
        }
    }

    /// Counts the request among its endpoint's [streams](crate::EndpointLoad::streams), for which the control
    /// plane allows a long drain. Call it for an event stream, or a tunnel that keeps its slot.
    pub fn mark_as_stream(&mut self) {
        if !self.is_stream {
            self.is_stream = true;
            self.endpoint.streams.add();
        }
    }

    pub(crate) fn unmark_as_stream(&mut self) {
        if self.is_stream {
            self.is_stream = false;
            self.endpoint.streams.remove();
        }
    }

    /// Resolves when the endpoint's streams must end, because its instance or this router is about to stop.
    /// End the stream as its protocol asks, and drop the lease.
    pub fn close_order(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        let endpoint = self.endpoint.clone();
        async move { endpoint.streams.wait_for_close_order().await }
    }

    fn mark_unused(&mut self) {
        if self.kind == LeaseKind::Slot {
            self.kind = LeaseKind::UnusedSlot;
        }
    }

    /// Frees the slot but keeps the instance in use, for a WebSocket or another long tunnel. The
    /// request counts as a [stream](Self::mark_as_stream) from here on.
    pub fn release_slot(&mut self) {
        if self.kind == LeaseKind::Tunnel {
            return;
        }
        self.count_call();
        self.mark_as_stream();
        self.kind = LeaseKind::Tunnel;
        // The tunnel is added before the slot is freed, so the endpoint never looks idle between the two.
        self.endpoint.add_tunnel();
        self.matched.target_function().release_slot(&self.endpoint);
    }

    /// Trades this lease for one on the instance where the function's tunnels gather, so that a
    /// chat function's clients meet. Keeps this one if that instance stays busy for 5 s.
    pub async fn gather(mut self) -> Self {
        for _ in 0..MAX_GATHER_POLLS {
            let Some(endpoint) = self.endpoint_for_tunnels() else { break };
            if Arc::ptr_eq(&endpoint, &self.endpoint) {
                break;
            }
            if endpoint.try_take_slot(&self.matched.target_function().context.clock) {
                self.mark_unused();
                return Self::new(self.matched.clone(), endpoint, self.time_held);
            }
            tokio::time::sleep(GATHER_POLL_PERIOD).await;
        }
        self
    }

    /// The endpoint of the request's sticky key. Without a key, it is the function's oldest endpoint that has a
    /// tunnel, or else its oldest.
    ///
    /// All routers agree on the oldest, and it doesn't change when the first clients make the function
    /// scale out.
    fn endpoint_for_tunnels(&self) -> Option<Arc<Endpoint>> {
        let view = self.matched.target_function().view();
        let usable = view.endpoints.iter().filter(|endpoint| endpoint.slots.state().offers_slots());
        if let Some(key) = self.matched.sticky_key {
            return usable.max_by_key(|endpoint| key.score(endpoint.id_hash)).cloned();
        }
        let best = usable.min_by_key(|endpoint| {
            let lacks_tunnels = endpoint.approximate_tunnels() == 0;
            (lacks_tunnels, endpoint.serial)
        });
        best.cloned()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.count_call();
        self.unmark_as_stream();
        let function = self.matched.target_function();
        match self.kind {
            LeaseKind::Slot => function.release_slot(&self.endpoint),
            LeaseKind::UnusedSlot => function.release_unused_slot(&self.endpoint),
            LeaseKind::Tunnel => {
                let was_last_tunnel = self.endpoint.remove_tunnel();
                if was_last_tunnel && !self.endpoint.is_open() {
                    function.notices.push(Notice::CheckEndpoint(self.endpoint.clone()));
                }
            }
        }
    }
}
