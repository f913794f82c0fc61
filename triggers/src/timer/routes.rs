//! The API through which an administrator runs a timer now, or reads its history.

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use fissile_durable::{Job, JobState, Write};
use fissile_resources::{Resource, TimeTrigger, is_dns_label};
use fissile_work::Work;
use fissile_work::api::{Caller, Refusal};
use fissile_work::calls::{CallRecord, Condition, Envelope, last_cause};
use http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::call::{SCHEDULED_HEADER, TimerCall};
use crate::lane::{self, HISTORY_LENGTH, LaneError, Record, TriggerLane};

const MAX_WAITING_CALLS: usize = 10;
/// As many as can be in the history, waiting and running at once.
const REMEMBERED_MANUAL_CALLS: usize = HISTORY_LENGTH + MAX_WAITING_CALLS + 1;
/// Of the writers that race for a record one wins each round, so the lane is full before these run out.
const CONFLICT_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(std::time::Duration::from_millis(10)).with_max_times(50);

/// The API of timers.
pub fn timer_routes(work: Work) -> Router {
    Router::new()
        .route("/v1/timers/{namespace}/{name}/run", post(run))
        .route("/v1/timers/{namespace}/{name}/history", get(history))
        .with_state(work)
}

async fn find_timer(
    work: &Work,
    caller: &Caller,
    namespace: &str,
    name: &str,
) -> Result<TimeTrigger, Refusal> {
    caller.require_administrator()?;
    let namespace = caller.namespace(Some(namespace))?;
    if !name.split('.').all(is_dns_label) {
        return Err(Refusal::bad_request(format!("{name:?} is not the name of a timer")));
    }
    let timer = work.resources().find(&namespace, name).await?;
    timer.ok_or_else(|| Refusal::not_found(format!("the namespace {namespace:?} has no timer {name:?}")))
}

pub(super) async fn run(
    State(work): State<Work>,
    caller: Caller,
    Path((namespace, name)): Path<(String, String)>,
) -> Result<Response, Refusal> {
    let timer = find_timer(&work, &caller, &namespace, &name).await?;
    let call = TimerCall::of(&timer).map_err(|cause| Refusal::new(StatusCode::CONFLICT, cause))?;
    let lane = TriggerLane::of(&work, &timer);

    let queue = || queue_manual_call(&lane, &timer, &call);
    let Some(id) = queue.retry(CONFLICT_RETRIES).when(LaneError::is_conflict).await? else {
        let cause = format!("the timer {name:?} has {MAX_WAITING_CALLS} calls waiting already");
        return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, cause));
    };
    let body = Json(json!({"invocationId": id}));
    Ok((StatusCode::ACCEPTED, [("x-fission-invocation-id", id)], body).into_response())
}

/// Gives the invocation's id, or `None` if too many calls wait.
async fn queue_manual_call(
    lane: &TriggerLane,
    timer: &TimeTrigger,
    call: &TimerCall,
) -> Result<Option<String>, LaneError> {
    let mut record = lane.open(timer).await?;
    if lane.counters().await?.pending() >= MAX_WAITING_CALLS as u64 {
        return Ok(None);
    }

    let enqueue = lane.enqueue(call.manual(lane.store().clock().now()), Bytes::new());
    let id = lane::invocation_id(enqueue.id);
    record.manual_calls.insert(0, id.clone());
    record.manual_calls.truncate(REMEMBERED_MANUAL_CALLS);
    lane.commit(&mut record, vec![Write::Enqueue(enqueue)]).await?;
    Ok(Some(id))
}

#[derive(Serialize)]
pub(super) struct History {
    /// Newest first.
    calls: Vec<HistoryEntry>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct HistoryEntry {
    invocation_id: String,
    state: &'static str,
    manual: bool,
    attempts: u32,
    enqueued_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    scheduled_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finished_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_code: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Condition>,
    #[serde(skip_serializing_if = "String::is_empty")]
    cause: String,
}

impl HistoryEntry {
    fn of_ended(call: CallRecord, record: &Record) -> Self {
        let (state, reason) = match call.condition {
            Condition::Success => ("succeeded", None),
            Condition::Cancelled => ("cancelled", None),
            failure => ("failed", Some(failure)),
        };
        Self {
            manual: record.manual_calls.contains(&call.invocation_id),
            invocation_id: call.invocation_id,
            state,
            attempts: call.attempts,
            enqueued_at: call.enqueued_at,
            scheduled_at: call.scheduled_at,
            finished_at: Some(call.ended_at),
            status_code: call.status_code,
            reason,
            cause: call.cause,
        }
    }

    fn of_unfinished(job: &Job, record: &Record) -> Self {
        let invocation_id = lane::invocation_id(job.id);
        let envelope = serde_json::from_slice::<Envelope>(&job.header).ok();
        let mut headers = envelope.iter().flat_map(|envelope| &envelope.headers);
        let scheduled = headers.find(|(name, _)| name == SCHEDULED_HEADER);
        Self {
            manual: record.manual_calls.contains(&invocation_id),
            invocation_id,
            state: if job.state == JobState::Running { "running" } else { "pending" },
            attempts: job.attempts,
            enqueued_at: job.created_at,
            scheduled_at: scheduled.and_then(|(_, time)| time.parse().ok()),
            cause: last_cause(job),
            ..Self::default()
        }
    }
}

pub(super) async fn history(
    State(work): State<Work>,
    caller: Caller,
    Path((namespace, name)): Path<(String, String)>,
) -> Result<Json<History>, Refusal> {
    let timer = find_timer(&work, &caller, &namespace, &name).await?;
    let lane = TriggerLane::of(&work, &timer);

    // The states are read in the order in which a call passes through them, so that none is missed.
    let pending = lane.jobs(JobState::Pending, HISTORY_LENGTH).await?;
    let running = lane.jobs(JobState::Running, HISTORY_LENGTH).await?;
    let record = lane.record().await?;
    if record.uid != timer.uid() {
        return Ok(Json(History { calls: Vec::new() }));
    }
    let ended = lane.history(&record).await?;

    let mut calls: Vec<_> = ended.into_iter().map(|call| HistoryEntry::of_ended(call, &record)).collect();
    for job in running.iter().chain(&pending) {
        let entry = HistoryEntry::of_unfinished(job, &record);
        // A call that has moved on between two of the reads is listed once, in its later state.
        let is_listed = calls.iter().any(|listed| {
            listed.invocation_id == entry.invocation_id
                && listed.finished_at.is_none_or(|finished_at| finished_at >= job.queued_at)
        });
        if !is_listed && !record.inherited_calls.contains(&entry.invocation_id) {
            calls.push(entry);
        }
    }
    calls.reverse();
    Ok(Json(History { calls }))
}
