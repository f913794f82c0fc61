//! Times that fit in an atomic, and sums of times that can't overflow.

use std::time::Duration;

use tokio::time::Instant;

const ONE_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// Counts the microseconds since a router was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    epoch: Instant,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { epoch: Instant::now() }
    }

    pub(crate) fn now_micros(&self) -> u64 {
        self.micros_at(Instant::now())
    }

    pub(crate) fn micros_at(&self, instant: Instant) -> u64 {
        instant.duration_since(self.epoch).as_micros() as u64
    }

    #[cfg(feature = "access")]
    pub(crate) fn now_nanos(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    pub(crate) fn instant_at(&self, micros: u64) -> Instant {
        self.epoch + Duration::from_micros(micros)
    }
}

/// `start + duration`, but at most a year after `start`, so that no setting overflows an `Instant`.
pub(crate) fn capped_add(start: Instant, duration: Duration) -> Instant {
    start + duration.min(ONE_YEAR)
}
