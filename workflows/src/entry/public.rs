//! What the holder of a run's ticket may read. It can't change the run.

use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use fissile_documents::Json;
use fissile_durable::JobId;
use fissile_resources::parse_duration;
use fissile_work::api::{Caller, Refusal};
use http::{StatusCode, header};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::RUN_ID_HEADER;
use crate::interpreter::Phase;
use crate::status::{RunStatus, no_such_run};
use crate::workflows::Workflows;

/// A run's id, and its ticket.
type TicketPath = Path<(String, String)>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    wait: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PublicStatus {
    run_id: String,
    phase: Phase,
    #[serde(skip_serializing_if = "Option::is_none")]
    started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finished_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Json>,
}

/// They lie among the paths of asynchronous calls, which routers reserve, relay, and keep out of logs.
pub(crate) fn ticket_routes() -> axum::Router<Workflows> {
    axum::Router::new()
        .route("/_fissile/invocations/run-{id}/{ticket}", get(status))
        .route("/_fissile/invocations/run-{id}/{ticket}/result", get(result))
}

async fn status(State(workflows): State<Workflows>, path: TicketPath) -> Result<Response, Refusal> {
    let (id, run) = ticketed_run(&workflows, path).await?;
    let status = PublicStatus {
        run_id: run.id,
        phase: run.phase,
        started_at: Some(run.started_at),
        finished_at: run.finished_at,
        error_type: run.error_type,
        cause: None,
    };
    Ok(([(RUN_ID_HEADER, id.to_string())], axum::Json(status)).into_response())
}

async fn result(
    State(workflows): State<Workflows>,
    caller: Caller,
    Query(parameters): Query<Parameters>,
    path: TicketPath,
) -> Result<Response, Refusal> {
    let (id, _) = ticketed_run(&workflows, path).await?;
    // Only a router may wait here, since it bounds how many callers it waits for.
    let wait = parse_duration(&parameters.wait).filter(|_| caller == Caller::Administrator);
    let run = workflows.status(id, wait.unwrap_or(Duration::ZERO)).await?;
    Ok(([(RUN_ID_HEADER, id.to_string())], outcome(run)).into_response())
}

fn outcome(run: RunStatus) -> Response {
    let code = match run.phase {
        Phase::Pending | Phase::Running => {
            let body = axum::Json(serde_json::json!({"runId": run.id}));
            return (StatusCode::ACCEPTED, [(header::RETRY_AFTER, "1")], body).into_response();
        }
        Phase::Succeeded => match run.output {
            Some(output) => return axum::Json(output).into_response(),
            // Its history is damaged.
            None => StatusCode::INTERNAL_SERVER_ERROR,
        },
        Phase::TimedOut => StatusCode::GATEWAY_TIMEOUT,
        Phase::Failed | Phase::Cancelled => StatusCode::INTERNAL_SERVER_ERROR,
    };

    // The cause of one of the platform's errors may hold a stack trace, or an address.
    let is_own_error = run.error_type.as_ref().is_some_and(|name| !name.starts_with("Fission."));
    let failure = PublicStatus {
        run_id: run.id,
        phase: run.phase,
        started_at: None,
        finished_at: None,
        error_type: run.error_type,
        cause: run.cause.filter(|cause| is_own_error && !cause.is_null()),
    };
    (code, axum::Json(failure)).into_response()
}

async fn ticketed_run(
    workflows: &Workflows,
    Path((id, secret)): TicketPath,
) -> Result<(JobId, RunStatus), Refusal> {
    let id = JobId::parse(&id).ok_or_else(no_such_run)?;
    let has_ticket = |run: &RunStatus| run.ticket.as_ref().is_some_and(|ticket| ticket.has_secret(&secret));
    let run = workflows.brief_status(id).await?.filter(has_ticket).ok_or_else(no_such_run)?;
    Ok((id, run))
}
