//! Shows a call's status and its result.

use axum::Json;
use axum::response::{IntoResponse, Response};
use fissile_durable::{Job, JobState};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use jiff::Timestamp;
use serde::Serialize;

use super::lookup::{has_ended, no_such_call};
use crate::api::Refusal;
use crate::calls::envelope::{Condition, Envelope, invocation_id};
use crate::calls::{lane::split_qualifier, outcome::Outcome};
use crate::context::Work;

/// Who is shown a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    /// An administrator, or a function of its namespace.
    Owner,
    /// The holder of its ticket, who learns nothing of what is behind the route.
    Public,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Status {
    invocation_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<String>,
    pub(super) state: &'static str,
    attempts: u32,
    enqueued_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_attempt_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finished_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_code: Option<u16>,
    #[serde(skip_serializing_if = "String::is_empty")]
    reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    cause: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    result_bytes: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    result_truncated: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    result_dropped: bool,
}

impl Status {
    pub(super) fn new(job: &Job, audience: Audience, now: Timestamp) -> Self {
        let outcome = Outcome::of(job);
        // A call of an ordered lane is held by its worker while it waits to be tried again.
        let retry_at = outcome.retry_at.filter(|time| *time > now);
        let state = match (job.state, outcome.condition) {
            (JobState::Running, _) if retry_at.is_none() => "running",
            (JobState::Pending | JobState::Running, _) => "pending",
            (_, Some(Condition::Success)) => "succeeded",
            (_, Some(Condition::Cancelled)) => "cancelled",
            _ => "failed",
        };
        let is_running = state == "running";
        let due_at = Some(job.due_at).filter(|time| job.state == JobState::Pending && *time > now);
        let is_owner = audience == Audience::Owner;
        let result_dropped = why_dropped(job, &outcome).is_some();
        Self {
            invocation_id: invocation_id(job.id),
            namespace: is_owner.then(|| job.queue.namespace().to_owned()),
            function: is_owner.then(|| function_of(job)),
            state,
            attempts: job.attempts + u32::from(is_running),
            enqueued_at: job.created_at,
            next_attempt_at: retry_at.or(due_at),
            started_at: if is_running { Some(job.changed_at) } else { outcome.started_at },
            finished_at: has_ended(job).then_some(job.changed_at),
            expires_at: has_ended(job).then_some(job.due_at),
            status_code: outcome.status_code,
            result_bytes: outcome.response.is_some().then_some(job.result_bytes),
            result_truncated: outcome.is_truncated(job) && !result_dropped,
            result_dropped,
            reason: outcome.reason,
            cause: if is_owner { outcome.cause } else { String::new() },
        }
    }
}

impl IntoResponse for Status {
    fn into_response(self) -> Response {
        ([(header::CACHE_CONTROL, "no-store")], Json(self)).into_response()
    }
}

/// The function that a job calls, without its alias or version. It is empty for a publication.
pub(super) fn function_of(job: &Job) -> String {
    Envelope::of(job).map(|envelope| split_qualifier(&envelope.function).0.to_owned()).unwrap_or_default()
}

/// The cause, if the function sent a body and none of it is kept.
fn why_dropped(job: &Job, outcome: &Outcome) -> Option<&'static str> {
    match (outcome.response.as_ref()?.length, job.result_bytes) {
        (None, 0) => Some("the call's result was too long to be kept"),
        (Some(1..), 0) => Some("the call's result has been dropped, because there was no room to keep it"),
        _ => None,
    }
}

fn check_not_dropped(job: &Job) -> Result<(), Refusal> {
    why_dropped(job, &Outcome::of(job)).map_or(Ok(()), |cause| Err(Refusal::new(StatusCode::GONE, cause)))
}

pub(super) fn status(work: &Work, job: &Job, audience: Audience) -> Response {
    Status::new(job, audience, work.store().clock().now()).into_response()
}

pub(super) async fn result(work: &Work, job: &Job, audience: Audience) -> Result<Response, Refusal> {
    if !has_ended(job) {
        return Ok((StatusCode::ACCEPTED, status(work, job, audience)).into_response());
    }
    let outcome = Outcome::of(job);
    let Some(response) = &outcome.response else {
        let mut cause = "the call has ended with no response".to_owned();
        let details = [Some(&outcome.reason), Some(&outcome.cause).filter(|_| audience == Audience::Owner)];
        for detail in details.into_iter().flatten().filter(|detail| !detail.is_empty()) {
            cause = format!("{cause}: {detail}");
        }
        return Err(Refusal::new(StatusCode::CONFLICT, cause));
    };

    check_not_dropped(job)?;
    let body = work.store().job_result(job.id).await?.unwrap_or_default();
    // The job has been swept, purged or redriven since it was read.
    if body.len() as u64 != job.result_bytes {
        if let Some(job) = work.store().job(job.id).await? {
            check_not_dropped(&job)?;
        }
        return Err(no_such_call());
    }

    // All functions' results come from one path, where none may act as a page of that origin.
    let mut headers = HeaderMap::new();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    for (name, text) in [
        (header::CONTENT_TYPE, &response.content_type),
        (header::CONTENT_ENCODING, &response.content_encoding),
    ] {
        if let Some(value) = HeaderValue::from_str(text).ok().filter(|value| !value.is_empty()) {
            headers.insert(name, value);
        }
    }
    if let Some(status) = outcome.status_code {
        headers.insert("x-fissile-status", status.into());
    }
    if outcome.is_truncated(job) {
        headers.insert("x-fissile-truncated", HeaderValue::from_static("true"));
    }
    Ok((headers, body).into_response())
}
