//! A run's history: in pages, or whole as Fission serves it.

use axum::Json;
use axum::extract::{Path, Query, State};
use fissile_durable::JobId;
use fissile_work::api::{Caller, Refusal};
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::callers_job;
use crate::interpreter::{Event, EventType};
use crate::record::Header;
use crate::{status::no_such_run, workflows::Workflows};

const MAX_PAGE_EVENTS: usize = 10_000;
/// A page ends with the event that reaches this. Escapes may make its text longer.
const MAX_PAGE_BYTES: u64 = 4 << 20;
const MAX_WHOLE_BYTES: u64 = 16 << 20;
/// In Fission's history, a larger output is left out unless `io` is set.
const INLINE_OUTPUT_BYTES: u64 = 64 << 10;
/// About what an event takes beside its documents.
const EVENT_OVERHEAD_BYTES: u64 = 150;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Parameters {
    after: u64,
    limit: usize,
    io: bool,
    uid: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Page {
    events: Vec<Event>,
    has_more: bool,
    #[serde(skip)]
    bytes: u64,
}

impl Page {
    fn add(&mut self, event: Event, max_events: usize, max_bytes: u64) {
        if self.events.len() >= max_events || self.bytes >= max_bytes {
            self.has_more = true;
            return;
        }
        let documents = [&event.spec, &event.input, &event.output, &event.cause].into_iter().flatten();
        self.bytes += EVENT_OVERHEAD_BYTES + documents.map(|document| document.size()).sum::<u64>();
        self.events.push(event);
    }
}

pub(super) async fn page(
    State(workflows): State<Workflows>,
    caller: Caller,
    Path(id): Path<String>,
    Query(Parameters { after, limit, io, .. }): Query<Parameters>,
) -> Result<Json<Page>, Refusal> {
    let job = callers_job(&workflows, &caller, &id).await?;
    let limit = if limit == 0 { MAX_PAGE_EVENTS } else { limit.min(MAX_PAGE_EVENTS) };
    let add = move |page: &mut Page, mut event: Event| {
        if event.seq <= after {
            return;
        }
        if !io {
            event.spec = None;
            event.input = None;
            event.output = None;
        }
        page.add(event, limit, MAX_PAGE_BYTES);
    };
    workflows.fold_history(job.id, Page::default(), add).await.map(Json)
}

pub(super) async fn whole(
    State(workflows): State<Workflows>,
    caller: Caller,
    Path((namespace, name)): Path<(String, String)>,
    Query(Parameters { uid, io, .. }): Query<Parameters>,
) -> Result<Json<Vec<Event>>, Refusal> {
    if uid.is_empty() {
        return Err(Refusal::bad_request("the parameter `uid` is missing"));
    }
    let job = callers_job(&workflows, &caller, &uid).await?;
    let has_name =
        Header::of(&job).object.is_some_and(|object| object == name) || JobId::parse(&name) == Some(job.id);
    if job.queue.namespace() != namespace || !has_name {
        return Err(no_such_run());
    }

    let add = move |page: &mut Page, mut event: Event| {
        if event.type_ == EventType::StepScheduled {
            event.input = None;
        }
        if event.output.take_if(|output| !io && output.size() > INLINE_OUTPUT_BYTES).is_some() {
            event.output_ref = Some(event.seq.to_string());
        }
        page.add(event, usize::MAX, MAX_WHOLE_BYTES);
    };
    let page = workflows.fold_history(job.id, Page::default(), add).await?;
    if page.has_more {
        let cause =
            format!("the history is too long for one answer; read /v1/workflow/runs/{}/history", job.id);
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    Ok(Json(page.events))
}
