//! Starts a run for a request to a route.

use axum::Json;
use axum::response::{IntoResponse, Response};
use fissile_durable::JobId;
use fissile_protocol::feed::{Submission, WorkHeader};
use fissile_resources::FunctionReference;
use fissile_work::api::Refusal;
use fissile_work::calls::{Ticket, option_value};
use http::{StatusCode, header};
use serde_json::json;

use super::RUN_ID_HEADER;
use crate::start::{NewRun, parse_document};
use crate::workflows::Workflows;

/// Starts the run that a router has passed on, and gives the 202 or the refusal for its caller.
pub async fn submit(workflows: &Workflows, submission: Submission) -> Response {
    accept(workflows, submission).await.into_response()
}

async fn accept(workflows: &Workflows, submission: Submission) -> Result<Response, Refusal> {
    let id =
        submission.id[..].try_into().map_err(|_| Refusal::bad_request("a run's id must have 16 bytes"))?;
    let target = submission.workflow.unwrap_or_default();
    let workflow = FunctionReference::workflow_in(&target.name).unwrap_or_default();
    let (_namespace, route) = submission.route.split_once('/').unwrap_or_default();
    let own_ticket = Ticket::issue(&submission.request_digest);
    refuse_options_of_calls(&submission.options)?;

    let mut run = NewRun::new(&target.namespace, workflow, &format!("route/{route}"));
    run.id = JobId(id);
    run.key = key(&submission.options)?.map(<[u8]>::to_vec);
    run.input = parse_document(&submission.body)?;
    run.ticket = Some(own_ticket.clone());
    let started = workflows.start(run).await.map_err(without_details)?;

    let id = started.id.to_string();
    let ticket = started.ticket.filter(|first| own_ticket.is_for_same_request(first));
    let location = ticket.map(|ticket| [(header::LOCATION, ticket.location(format_args!("run-{id}")))]);
    let duplicate = started.is_duplicate.then_some([("x-fissile-duplicate", "true")]);
    let body = Json(json!({"runId": id}));
    Ok((StatusCode::ACCEPTED, [(RUN_ID_HEADER, id)], duplicate, location, body).into_response())
}

fn refuse_options_of_calls(options: &[WorkHeader]) -> Result<(), Refusal> {
    for (name, reason) in [
        ("X-Fissile-Delay", "a workflow can begin with a Wait"),
        ("X-Fissile-Dedup-Window", "a key counts for as long as its run is kept"),
    ] {
        if option_value(options, name)?.is_some() {
            return Err(Refusal::bad_request(format!("a route to a workflow takes no {name}; {reason}")));
        }
    }
    Ok(())
}

fn key(options: &[WorkHeader]) -> Result<Option<&[u8]>, Refusal> {
    match (option_value(options, "X-Fission-Dedup-Key")?, option_value(options, "Idempotency-Key")?) {
        (Some(one), Some(other)) if one != other => {
            Err(Refusal::bad_request("X-Fission-Dedup-Key and Idempotency-Key have different values"))
        }
        (one, other) => Ok(one.or(other)),
    }
}

/// The faults of a workflow quote its spec, and are not the caller's to mend.
fn without_details(refusal: Refusal) -> Refusal {
    if refusal.status != StatusCode::UNPROCESSABLE_ENTITY {
        return refusal;
    }
    Refusal::new(
        StatusCode::INTERNAL_SERVER_ERROR,
        "the route's workflow is invalid; its status has the cause",
    )
}
