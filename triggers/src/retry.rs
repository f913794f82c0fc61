//! The delays between attempts, and a pause that ends when the work is told to stop.
//!
//! Most loops here take delays from backon's iterator and don't use its `Retryable`. A stop must cut
//! a pause short, but let an attempt that is under way finish, and start no further attempt.
//! `Retryable` can only be dropped as a whole.

use std::time::Duration;

use backon::{Backoff, BackoffBuilder, ExponentialBuilder};
use tokio_util::sync::CancellationToken;

/// The most that is added to a delay at random, as a fraction of it. backon's own jitter can double
/// a delay.
const MAX_JITTER: f64 = 0.2;

/// The work was told to stop.
#[derive(Debug)]
pub(crate) struct Stopped;

/// Delays for a limited number of attempts, which should span a short outage.
pub(crate) fn slow_backoff() -> impl Backoff {
    doubling_delays(Duration::from_millis(250), Duration::from_secs(30))
}

/// Delays for attempts that go on until they succeed, which should notice a recovery soon.
pub(crate) fn fast_backoff() -> impl Backoff {
    doubling_delays(Duration::from_millis(100), Duration::from_secs(5))
}

fn doubling_delays(first: Duration, longest: Duration) -> impl Backoff {
    let builder = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times();
    builder.build().map(|delay| delay.mul_f64(1.0 + fastrand::f64() * MAX_JITTER))
}

/// Sleeps for the next delay of `backoff`. Fails if `stop` is cancelled or no delay is left.
pub(crate) async fn pause(backoff: &mut impl Backoff, stop: &CancellationToken) -> Result<(), Stopped> {
    let delay = backoff.next().ok_or(Stopped)?;
    stop.run_until_cancelled(tokio::time::sleep(delay)).await.ok_or(Stopped)
}
