//! The one policy by which every kind of call is tried again.
//!
//! Only a function's own failures use up attempts. While the platform can't run it, a call waits.

use std::time::Duration;

use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::invoker::InvokeError;

/// The first and the longest wait after a fault of the platform, whose end should be noticed soon.
const FAULT_BACKOFF_BASE: Duration = Duration::from_millis(100);
const FAULT_BACKOFF_CAP: Duration = Duration::from_secs(5);

/// When a call is tried again. Queued calls store theirs, so its JSON is part of the durable format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RetryPolicy {
    /// How often the function may fail, the first attempt included.
    pub max_attempts: u32,
    /// The wait after the first failure, which doubles with each further one.
    #[serde(with = "milliseconds", rename = "backoffBaseMs")]
    pub backoff_base: Duration,
    /// The longest wait.
    #[serde(with = "milliseconds", rename = "backoffCapMs")]
    pub backoff_cap: Duration,
    /// Draws each wait at random, between nothing and its full length.
    pub jitter: bool,
    /// Also tries again after a status of 400 to 499. Without it, only 408 and 429 of those are retried.
    pub retries_client_errors: bool,
    /// Never repeats an attempt that was interrupted, since the function may have run.
    pub at_most_once: bool,
}

/// Fission's policy for asynchronous calls.
impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            max_attempts: 3,
            backoff_base: Duration::from_secs(1),
            backoff_cap: Duration::from_secs(300),
            jitter: true,
            retries_client_errors: false,
            at_most_once: false,
        }
    }
}

/// What has gone wrong with one call so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attempts {
    /// The function's own failures.
    pub failures: u32,
    /// The platform's faults since the last of those.
    pub faults: u32,
}

/// What follows an attempt that didn't succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Try again after this long.
    RetryAfter(Duration),
    /// Don't.
    GiveUp(GiveUp),
}

/// Why a call is not tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GiveUp {
    /// The status says that the request itself is at fault.
    ClientError,
    /// The function has failed as often as it may.
    AttemptsExhausted,
    /// The function may have run, and must not run twice.
    Interrupted,
}

impl RetryPolicy {
    /// Counts the error in `attempts`, and decides. A fault of the platform is retried without end, so the
    /// caller needs a limit of its own, such as the call's age.
    pub fn decide(&self, error: &InvokeError, attempts: &mut Attempts) -> Decision {
        let failure = match error {
            InvokeError::Interrupted(_) if self.at_most_once => return Decision::GiveUp(GiveUp::Interrupted),
            InvokeError::NotFound(_) | InvokeError::NotRun(_) | InvokeError::Interrupted(_) => {
                attempts.faults = attempts.faults.saturating_add(1);
                return Decision::RetryAfter(Self::fault_delay(attempts.faults));
            }
            InvokeError::Failed(failure) => failure,
        };

        attempts.failures = attempts.failures.saturating_add(1);
        attempts.faults = 0;
        let status = failure.response.as_ref().map(|response| response.status);
        if status.is_some_and(is_lasting_client_error) && !self.retries_client_errors {
            return Decision::GiveUp(GiveUp::ClientError);
        }
        if attempts.failures >= self.max_attempts {
            return Decision::GiveUp(GiveUp::AttemptsExhausted);
        }

        Decision::RetryAfter(self.backoff(attempts.failures, fastrand::f64()))
    }

    /// The wait after this many of a function's own failures. `draw` is a random number from 0 to 1.
    pub fn backoff(&self, failures: u32, draw: f64) -> Duration {
        let full_delay = doubled(self.backoff_base, failures).min(self.backoff_cap);
        if self.jitter { full_delay.mul_f64(draw) } else { full_delay }
    }

    /// The wait after this many faults of the platform in a row. Up to a fifth is added at random.
    pub fn fault_delay(faults: u32) -> Duration {
        doubled(FAULT_BACKOFF_BASE, faults).min(FAULT_BACKOFF_CAP).mul_f64(1.0 + fastrand::f64() / 5.0)
    }
}

fn is_lasting_client_error(status: StatusCode) -> bool {
    status.is_client_error() && !matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

/// `base` after the first error, and twice as long after each further one.
fn doubled(base: Duration, errors: u32) -> Duration {
    base.saturating_mul(2u32.saturating_pow(errors.saturating_sub(1)))
}

mod milliseconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(duration.as_millis().try_into().unwrap_or(u64::MAX))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        u64::deserialize(deserializer).map(Duration::from_millis)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::invoker::FunctionResponse;

    fn answered(status: u16) -> InvokeError {
        InvokeError::answered(FunctionResponse::new(StatusCode::from_u16(status).unwrap(), ""))
    }

    #[test]
    fn failures_double_the_wait_up_to_the_cap_and_then_run_out() {
        let policy = RetryPolicy {
            max_attempts: 5,
            backoff_cap: Duration::from_secs(5),
            jitter: false,
            ..RetryPolicy::default()
        };
        let mut attempts = Attempts::default();
        for (error, seconds) in
            [(answered(500), 1), (answered(429), 2), (answered(408), 4), (answered(302), 5)]
        {
            assert_eq!(
                policy.decide(&error, &mut attempts),
                Decision::RetryAfter(Duration::from_secs(seconds))
            );
        }
        let last = policy.decide(&InvokeError::failed("crashed"), &mut attempts);
        assert_eq!(last, Decision::GiveUp(GiveUp::AttemptsExhausted));
    }

    #[test]
    fn a_client_error_is_final_unless_the_policy_retries_those() {
        let decide = |policy: RetryPolicy| policy.decide(&answered(404), &mut Attempts::default());
        assert_eq!(decide(RetryPolicy::default()), Decision::GiveUp(GiveUp::ClientError));
        let retrying = RetryPolicy { retries_client_errors: true, ..RetryPolicy::default() };
        assert!(matches!(decide(retrying), Decision::RetryAfter(_)));
    }

    #[test]
    fn faults_use_no_attempts_and_only_an_interruption_ends_a_call_that_runs_at_most_once() {
        let policy = RetryPolicy { max_attempts: 1, at_most_once: true, ..RetryPolicy::default() };
        let mut attempts = Attempts::default();
        for _ in 0..100 {
            let decision = policy.decide(&InvokeError::NotRun("away".into()), &mut attempts);
            assert!(matches!(decision, Decision::RetryAfter(delay) if delay.as_secs() <= 6));
        }
        assert_eq!(attempts, Attempts { failures: 0, faults: 100 });

        let reset = InvokeError::Interrupted("reset".into());
        assert_eq!(policy.decide(&reset, &mut attempts), Decision::GiveUp(GiveUp::Interrupted));
        assert!(matches!(RetryPolicy::default().decide(&reset, &mut attempts), Decision::RetryAfter(_)));
    }
}
