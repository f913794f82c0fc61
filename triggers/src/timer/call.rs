//! The calls that a timer queues.

use std::time::Duration;

use fissile_invoke::RetryPolicy;
use fissile_resources::{Resource, TimeTrigger};
use fissile_work::calls::{Envelope, retry_policy};
use jiff::Timestamp;

use crate::lane::{self, MANUAL_HEADER};

pub(super) const SCHEDULED_HEADER: &str = "x-fission-timer-scheduled";

/// A tick may wait until the next one is due, but within these bounds. The lower outlasts a restart.
const SHORTEST_MAX_AGE: Duration = Duration::from_secs(5 * 60);
const LONGEST_MAX_AGE: Duration = Duration::from_secs(3600);
/// With `spec.retry`, the age covers every attempt and the waits between them.
const RETRIED_MAX_AGE: Duration = Duration::from_secs(24 * 3600);

/// What all calls of one spec have in common.
pub(super) struct TimerCall(Envelope);

impl TimerCall {
    /// Fails with a message if the spec's method can't be sent.
    pub(super) fn of(trigger: &TimeTrigger) -> Result<Self, String> {
        let spec = &trigger.spec;
        let mut invocation = lane::invocation_of(trigger);
        invocation.method = spec
            .effective_method()
            .parse()
            .map_err(|_| format!("{:?} is not an HTTP method", spec.method))?;
        invocation.subpath = spec.effective_subpath().to_owned();
        invocation.set_header("x-fission-timer-name", trigger.name());

        let envelope = match &spec.retry {
            Some(retry) => Envelope::new(&invocation, retry_policy(retry), RETRIED_MAX_AGE),
            None => {
                // A tick that is repeated starts no second run, so one that was interrupted need not be lost.
                let at_most_once = !spec.function_ref.is_workflow();
                let once = RetryPolicy { max_attempts: 1, at_most_once, ..RetryPolicy::default() };
                Envelope { keeps_dead_letter: false, ..Envelope::new(&invocation, once, LONGEST_MAX_AGE) }
            }
        };
        Ok(Self(envelope))
    }

    pub(super) fn tick(&self, tick: Timestamp, next_tick: Option<Timestamp>) -> Envelope {
        let mut envelope = self.scheduled_at(tick);
        let has_retry_policy = envelope.keeps_dead_letter;
        if let Some(next_tick) = next_tick
            && !has_retry_policy
        {
            let interval = next_tick.duration_since(tick).unsigned_abs();
            envelope.max_age_ms = interval.clamp(SHORTEST_MAX_AGE, LONGEST_MAX_AGE).as_secs() * 1000;
        }
        envelope
    }

    /// It has a scheduled time too, since functions count on that header.
    pub(super) fn manual(&self, now: Timestamp) -> Envelope {
        let mut envelope = self.scheduled_at(now);
        envelope.headers.push((MANUAL_HEADER.to_owned(), "true".to_owned()));
        envelope
    }

    fn scheduled_at(&self, time: Timestamp) -> Envelope {
        let mut envelope = self.0.clone();
        envelope.headers.push((SCHEDULED_HEADER.to_owned(), format!("{time:.0}")));
        envelope
    }
}
