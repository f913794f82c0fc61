//! What is stored with a queued call. Its JSON is the job's header, and is part of the durable format.

use std::{fmt::Display, time::Duration};

use bytes::Bytes;
use fissile_durable::{Enqueue, Job, JobId};
use fissile_invoke::{Invocation, RetryPolicy};
use fissile_resources::{Destination, Function, RetrySpec};
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::lane::Lane;

const ID_PREFIX: &str = "asyncinv/";

/// All that is needed to deliver a call, apart from its body. Later edits of its function don't reach it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    /// The function, perhaps with `:` and an alias or a version, or `workflow/<name>`. It is empty for a
    /// publication, whose lane names the topic.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub function: String,
    /// The request's method.
    pub method: String,
    /// The path and the query that the function sees.
    pub target: String,
    /// The request's headers. Each character of a value stands for one byte, as in Latin-1.
    pub headers: Vec<(String, String)>,
    /// When it is tried again.
    pub retry: RetryPolicy,
    /// How long after it was queued, and its delay has passed, it may still start.
    pub max_age_ms: u64,
    /// Whether it becomes a dead letter if it is given up.
    pub keeps_dead_letter: bool,
    /// A log of the namespace, which gets a [`CallRecord`] in the transaction that ends the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<String>,
    /// How many destinations lie between it and a caller's own call.
    #[serde(default)]
    pub depth: u32,
    /// Where its result goes if it succeeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_success: Option<Destination>,
    /// Where its result goes if it is given up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<Destination>,
    /// Where the response itself goes, if the call is for a topic's event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub response_topic: Option<ResponseTopic>,
    /// Whether the router chose the version in `function`. If that is deleted, the live function is called.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_pinned: bool,
    /// How long its caller has asked it to wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<u64>,
    /// How long its key counts after it has succeeded, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dedup_window_ms: Option<u64>,
    /// What lets a public caller ask after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<Ticket>,
}

/// The topic that gets the response to an event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResponseTopic {
    /// One of the namespace's own topics.
    pub topic: String,
    /// The event's key, which the response gets too.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
}

/// A public caller's right to one call's status and result. Only that caller may ever be shown it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    pub(super) secret: String,
    /// The hexadecimal digest of the request that it was given for.
    pub(super) request_digest: String,
}

impl Ticket {
    /// A new one, for the request that has this digest.
    pub fn issue(request_digest: &[u8]) -> Self {
        Self {
            secret: uuid::Uuid::new_v4().simple().to_string(),
            request_digest: hex::encode(request_digest),
        }
    }

    /// Only the same request may be told the ticket of an earlier one that has its key. Otherwise, whoever
    /// guessed a key could read another caller's result.
    pub fn is_for_same_request(&self, other: &Self) -> bool {
        self.request_digest.as_bytes().ct_eq(other.request_digest.as_bytes()).into()
    }

    /// Whether a caller has given this ticket's secret.
    pub fn has_secret(&self, secret: &str) -> bool {
        self.secret.as_bytes().ct_eq(secret.as_bytes()).into()
    }

    /// The public path of what has this ticket and this id.
    pub fn location(&self, id: impl Display) -> String {
        format!("/_fissile/invocations/{id}/{}", self.secret)
    }
}

impl Envelope {
    /// For a call with no history and no destinations, which becomes a dead letter if it is given up.
    /// The invocation's namespace and body are not part of it.
    pub fn new(invocation: &Invocation, retry: RetryPolicy, max_age: Duration) -> Self {
        let as_text = |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect();
        Self {
            function: invocation.function.clone(),
            method: invocation.method.to_string(),
            target: invocation.subpath.clone(),
            headers: invocation
                .headers
                .iter()
                .map(|(name, value)| (name.to_string(), as_text(value)))
                .collect(),
            retry,
            max_age_ms: milliseconds(max_age),
            keeps_dead_letter: true,
            history: None,
            depth: 0,
            on_success: None,
            on_failure: None,
            response_topic: None,
            is_pinned: false,
            delay_ms: None,
            dedup_window_ms: None,
            ticket: None,
        }
    }

    /// For a call that has its function's policy and destinations.
    pub(super) fn for_function(invocation: &Invocation, function: &Function) -> Self {
        let policy = function.spec.invocation.clone().unwrap_or_default();
        let mut envelope = Self::new(invocation, retry_policy(&policy.retry), policy.effective_max_age());
        envelope.on_success = policy.on_success;
        envelope.on_failure = policy.on_failure;
        envelope
    }

    /// The envelope that a job was queued with.
    pub(super) fn of(job: &Job) -> Result<Self, serde_json::Error> {
        serde_json::from_slice(&job.header)
    }

    /// When the caller wanted the call to start. A redrive has no delay.
    pub(super) fn wanted_at(&self, job: &Job) -> Timestamp {
        let is_redriven = job.queued_at != job.created_at;
        later(job.queued_at, self.delay_ms.filter(|_| !is_redriven).unwrap_or(0))
    }

    /// The last time at which the call may start.
    pub(super) fn deadline(&self, job: &Job) -> Timestamp {
        later(self.wanted_at(job), self.max_age_ms)
    }

    /// The headers as they were given.
    pub fn header_map(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (name, text) in &self.headers {
            let bytes: Vec<u8> = text.chars().map(|character| character as u8).collect();
            if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), HeaderValue::from_bytes(&bytes)) {
                _ = headers.try_append(name, value);
            }
        }
        headers
    }

    /// The write that queues the call. It has a new id and no quota.
    pub fn enqueue(&self, namespace: &str, lane: &Lane, body: Bytes) -> Enqueue {
        let header = serde_json::to_vec(self).expect("an envelope has only text keys");
        let mut enqueue = Enqueue::new(&lane.queue(namespace), header, body);
        // With one due time for all, a clock that is set back can't change their order.
        if lane.is_ordered() {
            enqueue.due_at = Some(Timestamp::UNIX_EPOCH);
        }
        enqueue
    }
}

pub(super) fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn later(time: Timestamp, milliseconds: u64) -> Timestamp {
    time.checked_add(Duration::from_millis(milliseconds)).unwrap_or(Timestamp::MAX)
}

/// The id by which callers and functions know a job.
pub(super) fn invocation_id(id: JobId) -> String {
    format!("{ID_PREFIX}{id}")
}

/// Reads an id, with or without its prefix.
pub(super) fn parse_invocation_id(text: &str) -> Option<JobId> {
    JobId::parse(text.strip_prefix(ID_PREFIX).unwrap_or(text))
}

/// The policy that a function's or a timer's `retry` asks for.
pub fn retry_policy(spec: &RetrySpec) -> RetryPolicy {
    RetryPolicy {
        max_attempts: spec.effective_max_attempts(),
        backoff_base: spec.effective_backoff_base(),
        backoff_cap: spec.effective_backoff_cap(),
        jitter: spec.effective_jitter(),
        ..RetryPolicy::default()
    }
}

/// How a call has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// The function answered 2xx.
    Success,
    /// It answered 4xx, other than 408 and 429, or it doesn't exist.
    Http4xx,
    /// It has failed as often as it may.
    RetriesExhausted,
    /// The call grew older than its maximum age.
    EventAgeExceeded,
    /// The function may have run, and the call must not run twice.
    Interrupted,
    /// Somebody cancelled the call.
    Cancelled,
}

impl Condition {
    pub(super) const ALL: [Self; 6] = [
        Self::Success,
        Self::Http4xx,
        Self::RetriesExhausted,
        Self::EventAgeExceeded,
        Self::Interrupted,
        Self::Cancelled,
    ];

    /// The `reason` of a dead letter or a status. Fission has the three that are failures of a function.
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Success => "",
            Self::Http4xx => "http_4xx",
            Self::RetriesExhausted => "retries exhausted",
            Self::EventAgeExceeded => "expired",
            Self::Interrupted => "interrupted",
            Self::Cancelled => "cancelled",
        }
    }
}

/// One ended call in a trigger's history. Its JSON is the body of an event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallRecord {
    /// `asyncinv/` and 32 hexadecimal digits.
    pub invocation_id: String,
    /// How it ended.
    pub condition: Condition,
    /// How often the function ran, as far as is known.
    pub attempts: u32,
    /// The status of the last response.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status_code: Option<u16>,
    /// What went wrong last.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cause: String,
    /// When it was queued.
    pub enqueued_at: Timestamp,
    /// When it ended.
    pub ended_at: Timestamp,
    /// Its `X-Fission-Timer-Scheduled`, if it is a tick.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled_at: Option<Timestamp>,
}
