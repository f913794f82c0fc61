//! Keeps a run with a long journal in memory for a while when it only waits.
//!
//! To take a run up again costs a replay, so a large Map of waits or of sub-workflows would otherwise take
//! quadratic time.

use std::{sync::Arc, time::Duration};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

const LONG_JOURNAL_ENTRIES: u64 = 100;
const TIME_PER_ENTRY: Duration = Duration::from_millis(5);
const MAX_TIME: Duration = Duration::from_secs(60);

pub(super) struct Linger {
    idle_slots: Option<Arc<Semaphore>>,
    slot: Option<OwnedSemaphorePermit>,
    ends_at: Instant,
}

impl Linger {
    /// Without slots, the run never lingers.
    pub(super) fn new(idle_slots: Option<Arc<Semaphore>>) -> Self {
        Self { idle_slots, slot: None, ends_at: Instant::now() }
    }

    /// The run has added to its journal, which has this many entries.
    pub(super) fn note_progress(&mut self, entries: u64) {
        if entries >= LONG_JOURNAL_ENTRIES {
            let time = TIME_PER_ENTRY.saturating_mul(entries.try_into().unwrap_or(u32::MAX));
            self.ends_at = Instant::now() + time.min(MAX_TIME);
        }
    }

    /// Says whether the run may stay until [`ends_at`](Self::ends_at), now that it only waits.
    pub(super) fn begin(&mut self) -> bool {
        if self.ends_at <= Instant::now() {
            return false;
        }
        if self.slot.is_none() {
            self.slot = self.idle_slots.clone().and_then(|slots| slots.try_acquire_owned().ok());
        }
        self.slot.is_some()
    }

    /// The run has a call in flight again.
    pub(super) fn end(&mut self) {
        self.slot = None;
    }

    /// When to look again whether it may stay. Without a slot, that is now.
    pub(super) fn ends_at(&self) -> Instant {
        if self.slot.is_some() { self.ends_at } else { Instant::now() }
    }
}
