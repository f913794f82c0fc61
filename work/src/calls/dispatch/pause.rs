//! Holds a lane back while the platform can't run its function, so that its backlog stays untouched.

use fissile_durable::Name;
use fissile_invoke::RetryPolicy;
use tokio::time::Instant;

use super::settlement::Finding;

/// After a fault, the lane starts one call after each pause, until one has run.
#[derive(Default)]
pub(super) struct Pause {
    faults: u32,
    /// `None` while calls may start freely.
    until: Option<Instant>,
    /// Whether this pause has followed a fault, rather than the start of a probe.
    follows_fault: bool,
}

impl Pause {
    pub(super) fn until(&self) -> Option<Instant> {
        self.until.filter(|until| *until > Instant::now())
    }

    /// The most calls that may start now.
    pub(super) fn allowance(&self) -> usize {
        match self.until {
            None => usize::MAX,
            Some(_) => usize::from(self.until().is_none()),
        }
    }

    /// A probe may take long. Another then follows it after a further pause.
    pub(super) fn note_start(&mut self) {
        if self.until.is_some() {
            self.until = Some(Instant::now() + RetryPolicy::fault_delay(self.faults));
            self.follows_fault = false;
        }
    }

    pub(super) fn note(&mut self, finding: &Finding, queue: &Name) {
        match finding {
            Finding::Ran => *self = Self::default(),
            // Calls that were in flight together count as one fault.
            Finding::Fault(_) if self.follows_fault => {}
            Finding::Fault(cause) => {
                self.faults = self.faults.saturating_add(1);
                self.until = Some(Instant::now() + RetryPolicy::fault_delay(self.faults));
                self.follows_fault = true;
                // A function at its limit has single faults all the time.
                if self.faults == 3 {
                    tracing::warn!(%queue, cause, "queued calls are waiting, because they can't be delivered");
                }
            }
            // The probe had expired, for example. So may many behind it, and they are not kept waiting.
            Finding::Nothing if !self.follows_fault => self.until = None,
            Finding::Nothing => {}
        }
    }
}
