//! Answers a request to a workflow's route: has the daemon start a run, and then waits for the run's end.
//!
//! Those are separate requests to the daemon. So the body is let go before the wait, and whatever ends the wait
//! early, the caller still gets the 202 that says where to find the result.

use std::time::Duration;

use fissile_protocol::feed::{self, Submission, WorkRequest, work_request::Caller};
use http::{HeaderName, Response, StatusCode, header, request::Parts};
use router_core::{Match, RequestId, forward::ResponseBody, service::RouterService};
use tokio::time::{sleep, timeout};

use super::asynchronous;
use crate::{
    context::{ConnectionContext, Worker},
    message::{IncomingBody, reply},
    work::Refusal,
};

/// How many callers may wait at one router. Further ones get their 202 at once.
pub(crate) const MAX_RUN_WAITERS: usize = 1000;
const MAX_WAIT: Duration = Duration::from_secs(60);
/// One request to the daemon waits for this long, which is less than the client allows it.
const POLL_QUERY: &str = "wait=10s";
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
const MAX_INPUT_BYTES: usize = 4 << 20;

const RUN_ID: HeaderName = HeaderName::from_static("x-fissile-run-id");
const DUPLICATE: HeaderName = HeaderName::from_static("x-fissile-duplicate");
const EXPOSED_HEADERS: &str = "Location, X-Fissile-Run-Id, X-Fissile-Duplicate";

pub(super) async fn answer(
    connection: &ConnectionContext,
    matched: Match,
    request: &Parts,
    body: IncomingBody,
) -> Response<ResponseBody> {
    let outcome = async {
        let accepted = start(connection, &matched, request, body).await.unwrap_or_else(Refusal::into_text);
        if matched.is_asynchronous() || asynchronous::is_asked_for(request) {
            return accepted;
        }
        result_if_in_time(&connection.worker, accepted).await
    };
    let response = RouterService::measure(&matched, &request.method, outcome).await;
    let request_id = RequestId::of(&request.headers);
    asynchronous::finish(connection, matched, request, request_id, EXPOSED_HEADERS, response)
}

async fn start(
    connection: &ConnectionContext,
    matched: &Match,
    request: &Parts,
    body: IncomingBody,
) -> Result<Response<ResponseBody>, Refusal> {
    if reply::is_cors_preflight(request) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "the route has no CORS policy"));
    }
    asynchronous::check_head(request)?;
    let server = connection.server();
    let body = server.public_bodies.read(body, MAX_INPUT_BYTES).await?;

    // A request that is not public is the replay of a recording. It is to start a run, whatever its key.
    let is_public = asynchronous::is_public(connection);
    let is_option =
        |name: &str| is_public && (name == "idempotency-key" || asynchronous::OPTIONS.contains(&name));
    let options = request.headers.iter().filter(|(name, _)| is_option(name.as_str()));
    let workflow = matched.function();
    let submission = Submission {
        id: asynchronous::new_id(server)?,
        workflow: Some(feed::FunctionName {
            namespace: workflow.namespace().into(),
            name: workflow.name().into(),
        }),
        route: matched.route_id().into(),
        body: body.bytes.clone(),
        options: options.map(|option| asynchronous::scoped_to_caller(matched, option)).collect(),
        request_digest: asynchronous::digest(matched, request, &body.bytes),
        ..Submission::default()
    };
    connection.worker.work_client.submit(submission).await
}

/// Gives the run's result, or else `accepted`.
async fn result_if_in_time(worker: &Worker, accepted: Response<ResponseBody>) -> Response<ResponseBody> {
    // A refusal has no location. Nor has a request with the key of another, whose result it may not read.
    let Some(location) = accepted.headers().get(header::LOCATION).and_then(|value| value.to_str().ok())
    else {
        return accepted;
    };
    let Ok(_permit) = worker.server.run_waiters.try_acquire() else { return accepted };
    let wait = timeout(MAX_WAIT, poll_result(worker, format!("{location}/result?{POLL_QUERY}")));
    let Some(Ok(Some(mut result))) = worker.server.stop_accepting.run_until_cancelled(wait).await else {
        return accepted;
    };

    for name in [header::LOCATION, DUPLICATE] {
        if let Some(value) = accepted.headers().get(&name) {
            result.headers_mut().insert(name, value.clone());
        }
    }
    result
}

/// Gives `None` if the run has been deleted.
async fn poll_result(worker: &Worker, target: String) -> Option<Response<ResponseBody>> {
    let request = WorkRequest {
        caller: Some(Caller::Administrator(true)),
        method: "GET".into(),
        target,
        ..WorkRequest::default()
    };
    loop {
        match worker.work_client.relay(request.clone()).await {
            Ok(reply) if reply.status() == StatusCode::ACCEPTED => {}
            Ok(reply) if reply.headers().contains_key(RUN_ID) => return Some(reply),
            Ok(refusal) if refusal.status().is_client_error() => return None,
            // The run outlasts the outage of a daemon or of the store.
            Ok(_) | Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
        }
    }
}
