//! Calls a function for one message until it succeeds or the trigger's retries are used up.

use std::time::Duration;

use fissile_invoke::{Attempts, Decision, FunctionResponse, Invocation, InvokeError, Invoker, RetryPolicy};
use fissile_resources::MessageQueueTriggerSpec;
use tokio_util::sync::CancellationToken;

use crate::status::StatusReporter;

/// For a trigger that sets neither `maxRetries` nor an error topic.
const DEFAULT_RETRIES: u32 = 3;
/// The least number of retries for calls that were cut off, which may be no fault of the message.
const MIN_INTERRUPTED_RETRIES: u32 = 5;
const BACKOFF_BASE: Duration = Duration::from_millis(250);
const BACKOFF_CAP: Duration = Duration::from_secs(30);

/// How the calls for one message have ended.
pub(crate) enum Ended {
    Succeeded {
        response: FunctionResponse,
        attempts: u32,
    },
    GivenUp {
        cause: String,
        attempts: u32,
    },
    /// The work was told to stop, so the message is still to be delivered.
    Stopped,
}

/// When a trigger's messages are tried again.
#[derive(Clone, Copy)]
pub(crate) struct Retries {
    failures: RetryPolicy,
    /// If it is set, calls that were cut off are counted against it, apart from failures.
    interruptions: Option<RetryPolicy>,
}

impl Retries {
    /// Only the function's own failures count.
    pub(crate) fn of(spec: &MessageQueueTriggerSpec) -> Self {
        // Fission's CLI writes 0 when it is given no number, so 0 counts as a choice only if the
        // trigger also names an error topic.
        let retries = if spec.max_retries == 0 && spec.error_topic.is_empty() {
            DEFAULT_RETRIES
        } else {
            spec.max_retries.max(0).try_into().unwrap_or(u32::MAX)
        };
        let failures = RetryPolicy {
            max_attempts: retries.saturating_add(1),
            backoff_base: BACKOFF_BASE,
            backoff_cap: BACKOFF_CAP,
            jitter: false,
            retries_client_errors: true,
            at_most_once: false,
        };
        Self { failures, interruptions: None }
    }

    /// Also gives up a message whose calls are cut off again and again. A broker's trigger needs that,
    /// since it has no replay by which to skip such a message.
    pub(crate) fn with_limited_interruptions(self) -> Self {
        let max_attempts = self.failures.max_attempts.max(MIN_INTERRUPTED_RETRIES + 1);
        Self { interruptions: Some(RetryPolicy { max_attempts, ..self.failures }), ..self }
    }

    /// `request` is given the number of the attempt, from 1. A stop cuts a pause short, but not a call.
    pub(crate) async fn invoke(
        &self,
        invoker: &dyn Invoker,
        request: impl Fn(u32) -> Invocation,
        reporter: &StatusReporter,
        stop: &CancellationToken,
    ) -> Ended {
        let mut counted = Attempts::default();
        let mut interrupted = Attempts::default();
        loop {
            let attempts = counted.failures + 1;
            let error = match invoker.invoke(&request(attempts)).await {
                Ok(response) => return Ended::Succeeded { response, attempts },
                Err(error) => error,
            };
            // A platform that is shutting down ends its instances, which is no fault of the message.
            if stop.is_cancelled() {
                return Ended::Stopped;
            }

            let decision = match (&error, &self.interruptions) {
                (InvokeError::Interrupted(cause), Some(policy)) => {
                    policy.decide(&InvokeError::failed(cause), &mut interrupted)
                }
                (InvokeError::Failed(_), _) => self.failures.decide(&error, &mut counted),
                _ => {
                    reporter.not_delivering("FunctionUnavailable", &error.to_string());
                    self.failures.decide(&error, &mut counted)
                }
            };
            let Decision::RetryAfter(delay) = decision else {
                return Ended::GivenUp { cause: error.to_string(), attempts };
            };
            if stop.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
                return Ended::Stopped;
            }
        }
    }
}
