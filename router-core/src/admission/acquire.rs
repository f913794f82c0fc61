//! The ways to get a [`Lease`] for a [`Match`].

use std::time::Duration;

use tokio::time::Instant;

use super::{call_counts::CallResult, error::AcquireError, lease::Lease, matched::Match};
use crate::shared::clock::capped_add;

impl Match {
    /// Takes a free slot, if there is one and nobody is waiting for it.
    pub fn try_acquire(&self) -> Option<Lease> {
        if self.awaits_policy {
            return None;
        }
        let endpoint = self.target_function().try_take_slot(self.sticky_key)?;
        Some(Lease::new(self.clone(), endpoint, Duration::ZERO))
    }

    /// Takes a slot, waiting in the function's queue for up to its hold timeout.
    ///
    /// Cancel-safe: dropping the future leaves the queue and passes on any slot it was granted.
    /// Waiting needs a Tokio runtime with its timer enabled.
    pub async fn acquire(&self) -> Result<Lease, AcquireError> {
        match self.try_acquire() {
            Some(lease) => Ok(lease),
            None => self.hold(Instant::now(), None).await,
        }
    }

    /// Like [`acquire`](Self::acquire), with a deadline in place of the hold timeout.
    pub async fn acquire_until(&self, deadline: Instant) -> Result<Lease, AcquireError> {
        match self.try_acquire() {
            Some(lease) => Ok(lease),
            None => self.hold(Instant::now(), Some(deadline)).await,
        }
    }

    /// Waits in the function's queue from `now` until `deadline`, or else for its hold timeout.
    pub(crate) async fn hold(&self, now: Instant, deadline: Option<Instant>) -> Result<Lease, AcquireError> {
        if self.awaits_policy {
            return Err(AcquireError::PolicyNotChecked);
        }
        let function = self.target_function();
        let deadline = deadline.unwrap_or_else(|| capped_add(now, function.view().spec.hold_timeout));
        match function.wait_for_slot(now, deadline).await {
            Ok(endpoint) => Ok(Lease::new(self.clone(), endpoint, now.elapsed())),
            Err(error) => {
                self.count_call(CallResult::REFUSED);
                Err(error)
            }
        }
    }
}
