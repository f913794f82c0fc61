//! What administrators, and functions within their own namespace, may do with calls.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use fissile_durable::{CollectionKind, Job, JobState, Name};
use fissile_resources::is_dns_label;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cancel::{cancel_one, cancel_queue};
use super::lookup::{MAX_PAGE, find, has_expired, no_such_call, page_size};
use super::status::{Audience, Status, result, status};
use crate::api::{Caller, Refusal};
use crate::calls::lane::{Lane, kind_and_name};
use crate::context::Work;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Parameters {
    namespace: String,
    function: String,
    state: String,
    limit: String,
    token: String,
}

impl Parameters {
    fn queue(&self, caller: &Caller) -> Result<Name, Refusal> {
        let namespace = caller.namespace(Some(&self.namespace))?;
        match self.function.as_str() {
            "" => Err(Refusal::bad_request("the parameter `function` is missing")),
            name if is_dns_label(name) => Ok(Lane::Function(name.to_owned()).queue(&namespace)),
            name => Err(Refusal::bad_request(format!("{name:?} is not the name of a function"))),
        }
    }

    fn states(&self) -> Result<&'static [JobState], Refusal> {
        Ok(match self.state.as_str() {
            "" => &[JobState::Pending, JobState::Running, JobState::Finished, JobState::Dead],
            "pending" => &[JobState::Pending],
            "running" => &[JobState::Running],
            "finished" | "succeeded" | "cancelled" => &[JobState::Finished],
            "failed" => &[JobState::Finished, JobState::Dead],
            "dead" => &[JobState::Dead],
            other => {
                let cause = format!(
                    "`state` must be pending, running, succeeded, failed, cancelled, finished or dead, not {other:?}"
                );
                return Err(Refusal::bad_request(cause));
            }
        })
    }

    /// The state, if only a job's outcome tells whether it is in it.
    fn ending(&self) -> Option<&str> {
        Some(self.state.as_str()).filter(|state| matches!(*state, "succeeded" | "failed" | "cancelled"))
    }
}

/// The last job of a page.
struct PageToken {
    state: u8,
    place: (Timestamp, u64),
}

impl PageToken {
    fn after(job: &Job) -> String {
        format!("{}.{}.{}", job.state as u8, job.due_at.as_microsecond(), job.sequence)
    }

    fn parse(text: &str) -> Option<Self> {
        let (state, place) = text.split_once('.')?;
        let (due_at, sequence) = place.split_once('.')?;
        let due_at = Timestamp::from_microsecond(due_at.parse().ok()?).ok()?;
        Some(Self { state: state.parse().ok()?, place: (due_at, sequence.parse().ok()?) })
    }
}

/// The path is an id, which may have its prefix and so a slash, and perhaps `/result`.
pub(super) async fn get(
    State(work): State<Work>,
    caller: Caller,
    Path(path): Path<String>,
) -> Result<Response, Refusal> {
    match path.strip_suffix("/result") {
        Some(id) => result(&work, &owned_job(&work, &caller, id).await?, Audience::Owner).await,
        None => Ok(status(&work, &owned_job(&work, &caller, &path).await?, Audience::Owner)),
    }
}

pub(super) async fn cancel(
    State(work): State<Work>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Response, Refusal> {
    cancel_one(&work, owned_job(&work, &caller, &id).await?, Audience::Owner).await
}

async fn owned_job(work: &Work, caller: &Caller, id: &str) -> Result<Job, Refusal> {
    let own_namespace = caller.optional_namespace(None)?;
    let is_owned = |job: &Job| own_namespace.as_ref().is_none_or(|own| own == job.queue.namespace());
    find(work, id).await?.filter(is_owned).ok_or_else(no_such_call)
}

pub(super) async fn list(
    State(work): State<Work>,
    caller: Caller,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Value>, Refusal> {
    let queue = parameters.queue(&caller)?;
    let limit = page_size(&parameters.limit);
    let token = match parameters.token.as_str() {
        "" => None,
        text => Some(
            PageToken::parse(text)
                .ok_or_else(|| Refusal::bad_request("`token` is not a page's `nextToken`"))?,
        ),
    };

    let ending = parameters.ending();
    let most_read = if ending.is_some() { MAX_PAGE } else { limit };
    let mut jobs = Vec::new();
    for &state in parameters.states()? {
        let is_passed = token.as_ref().is_some_and(|token| token.state > state as u8);
        if !is_passed && jobs.len() < most_read {
            let after = token.as_ref().filter(|token| token.state == state as u8).map(|token| token.place);
            jobs.extend(work.store().jobs(&queue, state, after, most_read - jobs.len()).await?);
        }
    }

    let mut last = jobs.get(most_read - 1);
    let now = work.store().clock().now();
    let mut statuses = Vec::new();
    for job in jobs.iter().filter(|job| !has_expired(&work, job)) {
        let status = Status::new(job, Audience::Owner, now);
        if ending.is_none_or(|ending| status.state == ending) {
            statuses.push(status);
        }
        if statuses.len() == limit {
            last = Some(job);
            break;
        }
    }
    let next_token = last.map(PageToken::after).unwrap_or_default();
    Ok(Json(json!({ "invocations": statuses, "nextToken": next_token })))
}

pub(super) async fn queues(
    State(work): State<Work>,
    caller: Caller,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Value>, Refusal> {
    let namespace = caller.optional_namespace(Some(&parameters.namespace))?;
    let mut queues = Vec::new();
    for queue in work.store().collections(CollectionKind::Queue, namespace.as_deref()).await? {
        let (kind, name) = kind_and_name(&queue.name);
        queues.push(json!({
            "namespace": queue.name.namespace(),
            "kind": kind,
            "name": name,
            "pending": queue.pending(),
            "running": queue.running,
            "dead": queue.dead,
            "finished": queue.finished,
            "bytes": queue.bytes,
        }));
    }
    Ok(Json(json!({ "queues": queues })))
}

pub(super) async fn cancel_all(
    State(work): State<Work>,
    caller: Caller,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Value>, Refusal> {
    let count = cancel_queue(&work, &parameters.queue(&caller)?).await?;
    Ok(Json(json!({ "count": count })))
}
