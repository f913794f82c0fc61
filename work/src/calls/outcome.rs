//! What is recorded of how a call has gone. Its JSON is the job's outcome, and is part of the durable format.

use std::time::Duration;

use bytes::Bytes;
use fissile_durable::{Append, Ending, Enqueue, Job, Name, Write};
use fissile_invoke::{Invocation, RetryPolicy};
use fissile_resources::InvocationPolicy;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::envelope::{CallRecord, Condition, Envelope, ResponseTopic, invocation_id};
use super::lane::Lane;

pub(super) const DEAD_LETTER_RETENTION: Duration = Duration::from_secs(14 * 24 * 3600);
const MAX_CAUSE_CHARACTERS: usize = 1000;
const SCHEDULED_HEADER: &str = "x-fission-timer-scheduled";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Outcome {
    /// How the call has ended, if it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) condition: Option<Condition>,
    /// Why it was given up, in a word or two.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) reason: String,
    /// What went wrong last. It may name parts of the platform, so it is not for public callers.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) cause: String,
    /// The status of the last response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) status_code: Option<u16>,
    /// When the last attempt began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) started_at: Option<Timestamp>,
    /// For a call that keeps its place at the front of its lane: when it may be tried again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) retry_at: Option<Timestamp>,
    /// The platform's faults since the function last ran.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) faults: u32,
    /// Describes the job's result, if the call has ended with a response from its function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) response: Option<ResponseHead>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ResponseHead {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) content_type: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) content_encoding: String,
    /// The length of the whole body, unless that was too long to be read.
    pub(super) length: Option<u64>,
}

impl Outcome {
    /// It is empty for a job that no worker has reported on.
    pub(super) fn of(job: &Job) -> Self {
        if job.outcome.is_empty() {
            return Self::default();
        }
        serde_json::from_slice(&job.outcome).unwrap_or_default()
    }

    pub(super) fn to_bytes(&self) -> Bytes {
        serde_json::to_vec(self).expect("an outcome has only text keys").into()
    }

    pub(super) fn set_cause(&mut self, cause: &str) {
        self.cause = cause.chars().take(MAX_CAUSE_CHARACTERS).collect();
    }

    pub(super) fn end(&mut self, condition: Condition) {
        self.condition = Some(condition);
        self.reason = condition.reason().to_owned();
        self.retry_at = None;
        self.faults = 0;
    }

    /// Whether the job's result is less than the function sent.
    pub(super) fn is_truncated(&self, job: &Job) -> bool {
        self.response.as_ref().is_some_and(|response| response.length != Some(job.result_bytes))
    }

    /// The write that adds a call that has ended to its trigger's history, if it has one.
    pub(super) fn history_record(&self, job: &Job, envelope: &Envelope, now: Timestamp) -> Option<Write> {
        let log = Name::new(job.queue.namespace(), envelope.history.as_ref()?);
        let scheduled = envelope.headers.iter().find(|(name, _)| name == SCHEDULED_HEADER);
        let record = CallRecord {
            invocation_id: invocation_id(job.id),
            condition: self.condition?,
            attempts: job.attempts,
            status_code: self.status_code,
            cause: self.cause.clone(),
            enqueued_at: job.created_at,
            ended_at: now,
            scheduled_at: scheduled.and_then(|(_, time)| time.parse().ok()),
        };
        let body = serde_json::to_vec(&record).expect("a record has only text keys").into();
        Some(Write::Append(Append { log, header: Bytes::new(), body, quota: None }))
    }
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// What went wrong last with a call, if anything has. It is not for public callers.
pub fn last_cause(job: &Job) -> String {
    Outcome::of(job).cause
}

/// The write that makes a dead letter of an event that a topic's trigger has given up. If it is redriven,
/// it has the default retries of an asynchronous call.
pub fn dead_letter(
    trigger: &str,
    invocation: &Invocation,
    response_topic: Option<ResponseTopic>,
    reason: &str,
    cause: &str,
    attempts: u32,
) -> Enqueue {
    let condition = Condition::ALL.into_iter().find(|known| !reason.is_empty() && known.reason() == reason);
    let mut outcome = Outcome {
        condition: Some(condition.unwrap_or(Condition::RetriesExhausted)),
        reason: reason.to_owned(),
        ..Outcome::default()
    };
    outcome.set_cause(cause);
    let ending = Ending {
        is_dead: true,
        attempts: Some(attempts),
        outcome: outcome.to_bytes(),
        keep_for: DEAD_LETTER_RETENTION,
        ..Ending::default()
    };

    // Redriven events run one at a time, so the last of many has a long wait.
    let mut envelope = Envelope::new(invocation, RetryPolicy::default(), InvocationPolicy::LONGEST_MAX_AGE);
    envelope.response_topic = response_topic;
    let lane = Lane::TopicTrigger(trigger.to_owned());
    let enqueue = envelope.enqueue(&invocation.namespace, &lane, invocation.body.clone());
    Enqueue { ending: Some(ending), ..enqueue }
}
