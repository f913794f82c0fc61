//! Requests that nobody waits for any more, since the caller has left or the time has run out.
//!
//! The instance is probably still working on such a request. So a task keeps its slot and discards
//! the response until the instance has finished, and reports an instance that doesn't finish.

use std::{
    future::poll_fn,
    task::{Context, Poll},
    time::Duration,
};

use http::{HeaderMap, StatusCode};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{deadline::Deadline, event_stream::is_event_stream};
use crate::{
    admission::{
        endpoint::Endpoint,
        lease::{Lease, Outcome},
    },
    shared::clock::capped_add,
};

/// The most of a body that is read and thrown away. Past it the connection is closed, which fails
/// the handler's next write.
const MAX_DISCARDED_BYTES: usize = 4 << 20;
/// The least time that an instance gets to show that it isn't hung.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
/// After an instance is reported as stuck, its slot is kept this long for the daemon to drain it.
const DRAIN_WAIT: Duration = Duration::from_secs(2);
const DRAIN_POLL_PERIOD: Duration = Duration::from_millis(50);

/// What is still to come of an instance's response, over HTTP/1.1 or HTTP/2.
pub(super) trait UnreadResponse: Send + 'static {
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<ResponseEvent>;

    /// Tells the instance that nobody waits for the response. It may be called more than once.
    fn cancel(&mut self, cx: &mut Context<'_>);

    /// Keeps the connection for another request, if it can take one. Called after [`ResponseEvent::End`].
    fn return_connection(self, lease: &Lease);
}

pub(super) enum ResponseEvent {
    Head(StatusCode, HeaderMap),
    /// This many bytes of the body.
    Data(usize),
    End,
    /// The connection ended before the response did.
    Closed,
}

/// How far an exchange had got when it was abandoned.
#[derive(Clone, Copy)]
pub(super) struct ExchangeStage {
    /// Whether the instance has been sent the whole request.
    pub(super) is_uploaded: bool,
    /// Whether the response's head has arrived.
    pub(super) is_answered: bool,
    pub(super) cause: AbandonCause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AbandonCause {
    /// The caller has left, or its upload has failed.
    CallerLeft,
    /// The function's time is up.
    TimedOut,
}

/// Why there is no more to wait for.
#[derive(PartialEq, Eq)]
enum ResponseEnding {
    Complete,
    /// The connection is closed, or is about to be.
    CutShort,
}

struct AbandonedRequest<R> {
    response: R,
    lease: Lease,
    deadline: Deadline,
    stage: ExchangeStage,
    abandoned_at: Instant,
    /// How much more of the body may be thrown away before the connection is closed.
    discard_budget: usize,
    is_cancelled: bool,
}

/// Spawns a task that keeps `lease` until the instance has finished.
#[cold]
pub(super) fn keep_lease_until_finished(
    response: impl UnreadResponse,
    mut lease: Lease,
    mut deadline: Deadline,
    stage: ExchangeStage,
) {
    // This runs in destructors, where `tokio::spawn` would panic if the Tokio runtime were gone.
    let Ok(tokio_runtime) = tokio::runtime::Handle::try_current() else { return };

    // A stream that nobody reads is not worth a long drain.
    lease.unmark_as_stream();
    if stage.cause == AbandonCause::CallerLeft {
        lease.note_caller_left();
    }

    let now = Instant::now();
    deadline.set_awaiting_upload(false, now);
    let request = AbandonedRequest {
        response,
        lease,
        deadline,
        stage,
        abandoned_at: now,
        discard_budget: MAX_DISCARDED_BYTES,
        is_cancelled: false,
    };
    tokio_runtime.spawn(request.run());
}

/// Reports the instance as stuck, then waits a little for the daemon to drain it. If the slot were
/// freed at once, the stuck instance would get another request.
pub(super) async fn report_stuck(lease: &mut Lease) {
    lease.record(Outcome::Stuck);
    _ = timeout(DRAIN_WAIT, wait_for_drain(&lease.endpoint)).await;
}

async fn wait_for_drain(endpoint: &Endpoint) {
    while endpoint.is_open() {
        sleep(DRAIN_POLL_PERIOD).await;
    }
}

impl<R: UnreadResponse> AbandonedRequest<R> {
    async fn run(mut self) {
        let ending = match self.wait_until_deadline().await {
            Some(ending) => ending,
            None => self.wait_past_deadline().await,
        };
        if ending == ResponseEnding::Complete {
            self.response.return_connection(&self.lease);
        }
    }

    /// `None` if the function's time is up before the response has ended.
    async fn wait_until_deadline(&mut self) -> Option<ResponseEnding> {
        if self.stage.cause == AbandonCause::TimedOut {
            return None;
        }

        // Many servers close the connection when told that the caller has left, while their handler runs
        // on. So a strict function isn't told, unless it would otherwise wait for the rest of the request.
        let is_strict = self.lease.matched().function_spec().strict;
        if !is_strict || !self.stage.is_uploaded {
            self.cancel().await;
        }

        loop {
            let expiry = self.deadline.expiry().max(self.abandoned_at + GRACE_PERIOD);
            if let Ok(ending) = timeout_at(expiry, self.discard_to_end()).await {
                return Some(ending);
            }
            // If the head of a stream arrived meanwhile, the expiry has moved later.
            if self.deadline.expiry() <= expiry {
                return None;
            }
        }
    }

    async fn wait_past_deadline(&mut self) -> ResponseEnding {
        self.lease.record(Outcome::Failed);
        self.discard_budget = 0;

        // An instance that is still writing isn't hung, and closing the connection stops it.
        if self.stage.is_answered
            && let Ok(ending) = timeout(GRACE_PERIOD, self.discard_to_end()).await
        {
            return ending;
        }

        self.lease.record(Outcome::TimedOut);
        self.cancel().await;
        let endpoint = self.lease.endpoint.clone();
        let stuck_at = capped_add(Instant::now(), self.deadline.longest_silence().max(GRACE_PERIOD));
        tokio::select! {
            ending = self.discard_to_end() => return ending,
            // A drained instance gets no more requests, and keeping the slot would only delay its stop.
            () = wait_for_drain(&endpoint) => return ResponseEnding::CutShort,
            () = sleep_until(stuck_at) => {}
        }

        report_stuck(&mut self.lease).await;
        ResponseEnding::CutShort
    }

    /// Cancel-safe.
    async fn discard_to_end(&mut self) -> ResponseEnding {
        loop {
            // A stream may never end by itself, so its next piece of data closes the connection.
            if self.stage.is_answered && self.deadline.is_streaming() {
                self.discard_budget = 0;
                // Cancelling ends an HTTP/2 stream at once. One that has timed out is not cancelled
                // yet, or a hung instance would pass for healthy.
                if self.stage.cause == AbandonCause::CallerLeft {
                    self.cancel().await;
                }
            }

            match poll_fn(|cx| self.response.poll_event(cx)).await {
                ResponseEvent::Head(status, headers) => {
                    self.stage.is_answered = true;
                    self.deadline.note_response(is_event_stream(&headers), Instant::now());
                    self.lease.record(Outcome::Responded { status, elapsed: self.deadline.elapsed() });
                }
                ResponseEvent::Data(bytes) if bytes > self.discard_budget => return ResponseEnding::CutShort,
                ResponseEvent::Data(bytes) => self.discard_budget -= bytes,
                ResponseEvent::End => return ResponseEnding::Complete,
                ResponseEvent::Closed => {
                    // Closing is a proper answer to a cancellation, and otherwise a failure.
                    if !self.is_cancelled {
                        self.lease.record(Outcome::Failed);
                    }
                    return ResponseEnding::CutShort;
                }
            }
        }
    }

    /// This never waits. It is `async` only to get a `Context`.
    async fn cancel(&mut self) {
        self.is_cancelled = true;
        poll_fn(|cx| {
            self.response.cancel(cx);
            Poll::Ready(())
        })
        .await;
    }
}
