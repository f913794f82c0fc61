//! What the functions of a router, or of a namespace, have in common: limits, a clock, and the feed's freshness.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::shared::clock::Clock;

/// Bounds on held requests. Past them, requests fail with
/// [`AcquireError::QueueFull`](crate::AcquireError::QueueFull).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// For each function. Default: 10,000.
    pub held_per_function: usize,
    /// For all together. Default: 50,000. A function may hold only as many as remain free, so
    /// one alone gets half and its neighbours still find room.
    pub held_total: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { held_per_function: 10_000, held_total: 50_000 }
    }
}

pub(crate) struct RouterContext {
    pub(crate) clock: Clock,
    limits: Limits,
    /// Held requests of all functions. `Relaxed`, and pairs with nothing: it is only a count.
    held: AtomicUsize,
    /// Until when the endpoints count as up to date, by `clock`. `Relaxed`, and pairs with nothing:
    /// a stale value only moves that moment a little.
    #[cfg_attr(not(any(feature = "forward", feature = "watch")), allow(dead_code))]
    endpoints_fresh_until: AtomicU64,
}

impl RouterContext {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            clock: Clock::start(),
            limits,
            held: AtomicUsize::new(0),
            endpoints_fresh_until: AtomicU64::new(0),
        }
    }

    pub(crate) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// Counts one more held request, and returns how many its function may hold.
    pub(super) fn add_held(&self) -> usize {
        let held_before = self.held.fetch_add(1, Relaxed);
        let room_in_router = self.limits.held_total.saturating_sub(held_before);
        self.limits.held_per_function.min(room_in_router)
    }

    pub(super) fn remove_held(&self) {
        self.held.fetch_sub(1, Relaxed);
    }

    /// Says for how much longer the endpoints count as up to date.
    #[cfg(feature = "watch")]
    pub(crate) fn set_endpoints_fresh_for(&self, duration: std::time::Duration) {
        let until = self.clock.now_micros() + duration.as_micros() as u64;
        self.endpoints_fresh_until.store(until, Relaxed);
    }

    /// Whether the feed has broken or missed a heartbeat.
    #[cfg(feature = "forward")]
    pub(crate) fn is_cut_off(&self) -> bool {
        self.clock.now_micros() >= self.endpoints_fresh_until.load(Relaxed)
    }
}

/// The requests that are held for all of one namespace's functions. Both numbers are `Relaxed`, and pair with
/// nothing.
pub(crate) struct HeldInNamespace {
    held: AtomicUsize,
    limit: AtomicUsize,
}

impl Default for HeldInNamespace {
    fn default() -> Self {
        Self { held: AtomicUsize::new(0), limit: AtomicUsize::new(usize::MAX) }
    }
}

impl HeldInNamespace {
    pub(crate) fn set_limit(&self, limit: Option<usize>) {
        self.limit.store(limit.unwrap_or(usize::MAX), Relaxed);
    }

    /// Counts one more held request, unless the limit has been reached. Returns whether it did.
    pub(super) fn try_add(&self) -> bool {
        let limit = self.limit.load(Relaxed);
        self.held.fetch_update(Relaxed, Relaxed, |held| (held < limit).then_some(held + 1)).is_ok()
    }

    pub(super) fn remove(&self) {
        self.held.fetch_sub(1, Relaxed);
    }
}
