//! Pauses between attempts.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

/// The work was told to stop.
#[derive(Debug)]
pub(crate) struct Stopped;

/// Pauses that double up to a limit.
pub(crate) struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    /// For attempts that are counted, which should span a short outage.
    pub(crate) fn counted() -> Self {
        Self { next: Duration::from_millis(250), longest: Duration::from_secs(30) }
    }

    /// For attempts that go on until they succeed, which should notice a recovery soon.
    pub(crate) fn endless() -> Self {
        Self { next: Duration::from_millis(100), longest: Duration::from_secs(5) }
    }

    pub(crate) async fn pause(&mut self, stop: &CancellationToken) -> Result<(), Stopped> {
        let pause = self.next.mul_f64(1.0 + fastrand::f64() / 5.0);
        self.next = (self.next * 2).min(self.longest);
        stop.run_until_cancelled(tokio::time::sleep(pause)).await.ok_or(Stopped)
    }
}
