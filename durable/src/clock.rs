//! The wall clock by which jobs fall due and keys expire.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;

/// Sleeps run on the monotonic clock, so a step of the wall clock is noticed only between them.
const MAX_SLEEP: Duration = Duration::from_secs(30);

/// A source of the time of day.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Timestamp + Send + Sync>);

impl Clock {
    /// The machine's clock.
    pub fn system() -> Self {
        Self::new(Timestamp::now)
    }

    /// A clock that starts at `start` and follows tokio's, so that a test can pause it.
    pub fn following_tokio(start: Timestamp) -> Self {
        let started = tokio::time::Instant::now();
        Self::new(move || later(start, started.elapsed()))
    }

    /// A clock that reads the time from `now`.
    pub fn new(now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    /// The time, in the whole microseconds that the store keeps.
    pub fn now(&self) -> Timestamp {
        from_micros((self.0)().as_microsecond())
    }

    /// The time after `delay`.
    pub fn after(&self, delay: Duration) -> Timestamp {
        later(self.now(), delay)
    }

    /// Returns once it is `time`.
    pub async fn sleep_until(&self, time: Timestamp) {
        loop {
            let remaining = time.duration_since(self.now());
            if !remaining.is_positive() {
                return;
            }
            tokio::time::sleep(remaining.unsigned_abs().min(MAX_SLEEP)).await;
        }
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Clock")
    }
}

pub(crate) fn later(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}

pub(crate) fn from_micros(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX)
}
