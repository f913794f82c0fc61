//! The requests that concern one run.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use fissile_resources::parse_duration;
use fissile_work::api::{Caller, Refusal};
use http::StatusCode;
use serde::Deserialize;

use super::callers_job;
use crate::start::{NewRun, parse_document};
use crate::status::{RunGraph, RunStatus};
use crate::workflows::Workflows;

/// A router waits a little longer than this for an answer.
const MAX_WAIT: Duration = Duration::from_secs(10);
const MAX_SIGNAL_BYTES: usize = 256 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Parameters {
    namespace: String,
    workflow: String,
    key: String,
    wait: String,
}

impl Parameters {
    /// How long to wait for the run's end.
    fn patience(&self) -> Result<Duration, Refusal> {
        if self.wait.is_empty() {
            return Ok(Duration::ZERO);
        }
        let refusal =
            || Refusal::bad_request(format!("`wait` must be a duration such as 10s, not {:?}", self.wait));
        Ok(parse_duration(&self.wait).ok_or_else(refusal)?.min(MAX_WAIT))
    }
}

pub(super) async fn start(
    State(workflows): State<Workflows>,
    caller: Caller,
    Query(parameters): Query<Parameters>,
    body: Bytes,
) -> Result<Response, Refusal> {
    let namespace = caller.namespace(Some(&parameters.namespace))?;
    if parameters.workflow.is_empty() {
        return Err(Refusal::bad_request("the parameter `workflow` is missing"));
    }
    let patience = parameters.patience()?;
    let source = match &caller {
        Caller::Function { name, .. } => format!("function/{name}"),
        _ => "api".to_owned(),
    };
    let mut run = NewRun::new(&namespace, &parameters.workflow, &source);
    run.input = parse_document(&body)?;
    run.key = Some(parameters.key.into_bytes()).filter(|key| !key.is_empty());

    let started = workflows.start(run).await?;
    let status = workflows.status(started.id, patience).await?;
    let code = if status.phase.has_ended() { StatusCode::OK } else { StatusCode::ACCEPTED };
    let duplicate = started.is_duplicate.then_some([("x-fissile-duplicate", "true")]);
    Ok((code, duplicate, Json(status)).into_response())
}

pub(super) async fn status(
    State(workflows): State<Workflows>,
    caller: Caller,
    Path(id): Path<String>,
    Query(parameters): Query<Parameters>,
) -> Result<Json<RunStatus>, Refusal> {
    let job = callers_job(&workflows, &caller, &id).await?;
    workflows.status(job.id, parameters.patience()?).await.map(Json)
}

pub(super) async fn graph(
    State(workflows): State<Workflows>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<RunGraph>, Refusal> {
    let job = callers_job(&workflows, &caller, &id).await?;
    workflows.graph(job.id).await.map(Json)
}

pub(super) async fn signal(
    State(workflows): State<Workflows>,
    caller: Caller,
    Path((id, name)): Path<(String, String)>,
    Query(parameters): Query<Parameters>,
    body: Bytes,
) -> Result<StatusCode, Refusal> {
    let job = callers_job(&workflows, &caller, &id).await?;
    if body.len() > MAX_SIGNAL_BYTES {
        let cause = format!("a signal has {} bytes, and may have {MAX_SIGNAL_BYTES}", body.len());
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    workflows.signal(&job, &name, parse_document(&body)?.unwrap_or_default(), &parameters.key).await?;
    Ok(StatusCode::ACCEPTED)
}

pub(super) async fn cancel(
    State(workflows): State<Workflows>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<RunStatus>, Refusal> {
    let job = callers_job(&workflows, &caller, &id).await?;
    workflows.cancel(job.id).await.map(Json)
}

pub(super) async fn retry(
    State(workflows): State<Workflows>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<RunStatus>, Refusal> {
    let job = callers_job(&workflows, &caller, &id).await?;
    workflows.retry(&job).await.map(Json)
}

pub(super) async fn delete(
    State(workflows): State<Workflows>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<StatusCode, Refusal> {
    caller.require_administrator()?;
    let job = callers_job(&workflows, &caller, &id).await?;
    workflows.delete(job.id).await?;
    Ok(StatusCode::NO_CONTENT)
}
