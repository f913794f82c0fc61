//! The two lock-free primitives: an endpoint's slot counter and a function's queue.
//!
//! Their files take every shared cell from `super::sync`, so `tests/loom.rs` compiles the same
//! source against loom's cells and explores its interleavings.

pub(crate) mod queue;
pub(crate) mod slots;

mod sync {
    pub(super) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

    pub(super) use crossbeam_queue::SegQueue;
    pub(super) use tokio::sync::oneshot;

    /// Cancelled waiters are left in the line until there are this many.
    pub(super) const SWEEP_FLOOR: usize = 64;
}
