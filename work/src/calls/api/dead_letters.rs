//! Fission's routes for dead letters, which are for administrators.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Query, State};
use bytes::Bytes;
use fissile_durable::{Job, JobId, JobState, Name, Write, Written};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::dead_letter_json::{details, summary};
use super::lookup::{BATCH, find, has_expired, page_size};
use super::status::function_of;
use crate::api::{Caller, Refusal};
use crate::calls::envelope::{invocation_id, parse_invocation_id};
use crate::calls::lane::Lane;
use crate::context::Work;

const MAX_REQUEST_BYTES: usize = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Parameters {
    queue: String,
    namespace: String,
    function: String,
    id: String,
    limit: String,
    token: String,
}

/// The dead letters that a request's parameters select.
struct Filter {
    namespace: Option<String>,
    function: Option<String>,
    /// Selects publications to this type of queue, instead of calls.
    publication_type: Option<String>,
}

impl Filter {
    fn new(caller: &Caller, parameters: &Parameters) -> Result<Self, Refusal> {
        caller.require_administrator()?;
        let publication_type = match (parameters.queue.as_str(), parameters.queue.strip_prefix("mq-egress-"))
        {
            ("" | "asyncinv", _) => None,
            (_, Some(queue_type)) if !queue_type.is_empty() => Some(queue_type.to_owned()),
            (other, _) => {
                return Err(Refusal::bad_request(format!(
                    "`queue` must be asyncinv or mq-egress-<type>, not {other:?}"
                )));
            }
        };
        Ok(Self {
            namespace: caller.optional_namespace(Some(&parameters.namespace))?,
            function: Some(parameters.function.clone()).filter(|name| !name.is_empty()),
            publication_type,
        })
    }

    fn matches(&self, job: &Job) -> bool {
        let publication_type = match Lane::of(&job.queue) {
            Some(Lane::Publication { queue_type, .. }) => Some(queue_type),
            _ => None,
        };
        job.state == JobState::Dead
            && publication_type == self.publication_type
            && self.namespace.as_ref().is_none_or(|namespace| namespace == job.queue.namespace())
            && self.function.as_ref().is_none_or(|function| *function == function_of(job))
    }

    /// The next matches, in the order of their ids. Fewer than `limit` means that there are no more.
    async fn page(&self, work: &Work, mut after: Option<JobId>, limit: usize) -> Result<Vec<Job>, Refusal> {
        let mut matches = Vec::new();
        loop {
            // A function's dead letters may be in its triggers' queues, so no one queue can be asked.
            let jobs = work.store().dead_jobs(self.namespace.as_deref(), None, after, BATCH).await?;
            let is_last_page = jobs.len() < BATCH;
            after = jobs.last().map(|job| job.id);
            matches.extend(jobs.into_iter().filter(|job| self.matches(job) && !has_expired(work, job)));
            if is_last_page || matches.len() >= limit {
                matches.truncate(limit);
                return Ok(matches);
            }
        }
    }
}

/// The body of a redrive or a purge. A misspelt field is refused, since a purge would otherwise take all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    ids: Option<Vec<String>>,
    #[serde(default)]
    all: bool,
}

impl Selection {
    /// The ids, or `None` for all.
    fn parse(body: &[u8]) -> Result<Option<Vec<String>>, Refusal> {
        const EXPECTED: &str = r#"the body must be {"ids": [...]} with at least one id, or {"all": true}"#;
        if body.len() > MAX_REQUEST_BYTES {
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "the body may have 1 MiB"));
        }
        let selection: Self = serde_json::from_slice(body)
            .map_err(|error| Refusal::bad_request(format!("{EXPECTED}: {error}")))?;
        let ids = selection.ids.filter(|ids| !ids.is_empty());
        if ids.is_some() == selection.all {
            return Err(Refusal::bad_request(EXPECTED));
        }
        Ok(ids)
    }
}

pub(super) async fn list(
    State(work): State<Work>,
    caller: Caller,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Value>, Refusal> {
    let filter = Filter::new(&caller, &parameters)?;
    let limit = page_size(&parameters.limit);
    let after = parse_invocation_id(&parameters.token);
    if after.is_none() && !parameters.token.is_empty() {
        return Err(Refusal::bad_request("`token` is not a page's `nextToken`"));
    }

    let jobs = filter.page(&work, after, limit).await?;
    let next_token = jobs.get(limit - 1).map(|job| invocation_id(job.id)).unwrap_or_default();
    let messages: Option<Vec<Value>> = (!jobs.is_empty()).then(|| jobs.iter().map(summary).collect());
    Ok(Json(json!({ "messages": messages, "nextToken": next_token })))
}

pub(super) async fn show(
    State(work): State<Work>,
    caller: Caller,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Value>, Refusal> {
    let filter = Filter::new(&caller, &parameters)?;
    if parameters.id.is_empty() {
        return Err(Refusal::bad_request("the parameter `id` is missing"));
    }
    let job = find(&work, &parameters.id).await?.filter(|job| filter.matches(job));
    let job = job.ok_or_else(|| Refusal::not_found("there is no such dead letter"))?;
    let body = work.store().job_body(job.id).await?.unwrap_or_default();
    Ok(Json(details(&job, &body)))
}

pub(super) async fn redrive(
    State(work): State<Work>,
    caller: Caller,
    Query(parameters): Query<Parameters>,
    body: Bytes,
) -> Result<Json<Value>, Refusal> {
    let filter = Filter::new(&caller, &parameters)?;
    change(&work, &filter, Selection::parse(&body)?, Write::Redrive).await
}

pub(super) async fn purge(
    State(work): State<Work>,
    caller: Caller,
    Query(parameters): Query<Parameters>,
    body: Bytes,
) -> Result<Json<Value>, Refusal> {
    let filter = Filter::new(&caller, &parameters)?;
    let ids = if body.trim_ascii().is_empty() { None } else { Selection::parse(&body)? };
    change(&work, &filter, ids, Write::DeleteJob).await
}

/// Makes one write for each selected dead letter, and counts those that took effect.
async fn change(
    work: &Work,
    filter: &Filter,
    ids: Option<Vec<String>>,
    write: fn(Name, JobId) -> Write,
) -> Result<Json<Value>, Refusal> {
    let mut changes = Changes { work, write, ordered: BTreeMap::new(), count: 0 };
    if let Some(ids) = ids {
        for ids in ids.chunks(BATCH) {
            let mut jobs = Vec::new();
            for id in ids {
                jobs.extend(find(work, id).await?.filter(|job| filter.matches(job)));
            }
            changes.add(jobs).await?;
        }
        return changes.finish().await;
    }

    // Ids only rise, so a call that dies again at once is not met twice.
    let started_at = work.store().clock().now();
    let mut after = None;
    loop {
        let mut jobs = filter.page(work, after, BATCH).await?;
        let is_last_page = jobs.len() < BATCH;
        after = jobs.last().map(|job| job.id);
        jobs.retain(|job| job.created_at <= started_at);
        // A whole page of calls that have arrived since means that only such calls follow.
        let has_caught_up = jobs.is_empty();
        changes.add(jobs).await?;
        if is_last_page || has_caught_up {
            return changes.finish().await;
        }
    }
}

/// The writes of one redrive or purge.
struct Changes<'a> {
    work: &'a Work,
    write: fn(Name, JobId) -> Write,
    /// The jobs of lanes that keep an order, by their queue and their place in it. They are written last,
    /// since neither a request's ids nor those of one millisecond are in that order.
    ordered: BTreeMap<(Name, u64), JobId>,
    count: usize,
}

impl Changes<'_> {
    async fn add(&mut self, jobs: Vec<Job>) -> Result<(), Refusal> {
        let mut writes = Vec::new();
        for job in jobs {
            if let Some(Lane::Function(_)) = Lane::of(&job.queue) {
                writes.push((self.write)(job.queue, job.id));
            } else {
                self.ordered.insert((job.queue, job.sequence), job.id);
            }
        }
        self.commit(writes).await
    }

    async fn finish(mut self) -> Result<Json<Value>, Refusal> {
        while !self.ordered.is_empty() {
            let batch = std::iter::from_fn(|| self.ordered.pop_first()).take(BATCH);
            let writes = batch.map(|((queue, _), id)| (self.write)(queue, id)).collect();
            self.commit(writes).await?;
        }
        Ok(Json(json!({ "count": self.count })))
    }

    async fn commit(&mut self, writes: Vec<Write>) -> Result<(), Refusal> {
        if !writes.is_empty() {
            let written = self.work.store().commit(writes).await?;
            self.count += written.iter().filter(|written| **written == Written::Done).count();
        }
        Ok(())
    }
}
