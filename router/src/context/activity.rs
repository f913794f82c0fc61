//! What a caller's connection is doing, as counters and flags that its timeouts read.
//!
//! The socket and the requests only update them. A slow timer in connection/timeouts.rs compares them
//! now and then, so a request neither reads the clock nor sets a timer for this.

use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    task::Poll,
};

/// Only the connection's worker thread touches this. It is atomic so that tasks can be `Send`.
#[derive(Default)]
pub(crate) struct Activity {
    requests_begun: AtomicU32,
    requests_ended: AtomicU32,
    writes: AtomicU32,
    is_write_blocked: AtomicBool,
    is_flush_blocked: AtomicBool,
    is_reading_head: AtomicBool,
    is_closing: AtomicBool,
    is_lingering: AtomicBool,
}

/// What a connection is waiting for. Each phase that has a timeout carries a counter, so two equal
/// phases mean that the connection made no progress in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The connection is new, or part of a request's head has arrived.
    AwaitingHead { requests: u32 },
    /// The connection is between requests.
    Idle { requests: u32 },
    /// A request is under way, and its function's timeout applies.
    Busy,
    /// The caller isn't taking what the router sends.
    SendBlocked { writes: u32 },
}

/// A load and a store cost less than `fetch_add`, and are enough because only one thread writes.
fn increment(counter: &AtomicU32) {
    let next = counter.load(Relaxed).wrapping_add(1);
    counter.store(next, Relaxed);
}

impl Activity {
    pub(crate) fn begin_request(&self) {
        increment(&self.requests_begun);
        self.is_reading_head.store(false, Relaxed);
    }

    pub(crate) fn end_request(&self) {
        increment(&self.requests_ended);
    }

    pub(crate) fn has_had_request(&self) -> bool {
        self.requests_begun.load(Relaxed) > 0
    }

    fn is_busy(&self) -> bool {
        self.requests_begun.load(Relaxed) != self.requests_ended.load(Relaxed)
    }

    /// Notes that a piece of an HTTP/1 request's head has been read.
    pub(crate) fn set_reading_head(&self) {
        self.is_reading_head.store(true, Relaxed);
    }

    /// Asks the connection to finish the requests that it has and take no more.
    pub(crate) fn set_closing(&self) {
        self.is_closing.store(true, Relaxed);
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }

    /// Notes that the last response has been sent, and that input is being discarded.
    pub(crate) fn set_lingering(&self) {
        self.is_lingering.store(true, Relaxed);
    }

    /// Notes the outcome of a write to the socket.
    pub(crate) fn note_write<T>(&self, outcome: &Poll<T>) {
        self.is_write_blocked.store(outcome.is_pending(), Relaxed);
        if outcome.is_ready() {
            increment(&self.writes);
        }
    }

    /// Notes the outcome of a flush of the socket.
    pub(crate) fn note_flush<T>(&self, outcome: &Poll<T>) {
        self.is_flush_blocked.store(outcome.is_pending(), Relaxed);
    }

    pub(crate) fn phase(&self) -> Phase {
        let requests = self.requests_begun.load(Relaxed);

        // A lingering connection counts as idle, so that it doesn't hold up a shutdown.
        if self.is_lingering.load(Relaxed) {
            return Phase::Idle { requests };
        }
        if self.is_write_blocked.load(Relaxed) || self.is_flush_blocked.load(Relaxed) {
            return Phase::SendBlocked { writes: self.writes.load(Relaxed) };
        }
        if self.is_busy() {
            return Phase::Busy;
        }

        if requests == 0 || self.is_reading_head.load(Relaxed) {
            Phase::AwaitingHead { requests }
        } else {
            Phase::Idle { requests }
        }
    }
}
