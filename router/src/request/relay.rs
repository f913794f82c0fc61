//! Passes a request for the API of invocations, topics, state or timers to the daemon, with who has sent it.

use bytes::Bytes;
use fissile_protocol::{
    credential::TOKEN_HEADER,
    feed::{self, MAX_WORK_REQUEST_BODY_BYTES, WorkRequest, work_request::Caller},
};
use http::{HeaderName, HeaderValue, Response, StatusCode, header, request::Parts};
use router_core::{RequestId, forward::ResponseBody};

use crate::{
    auth::TokenError,
    context::Worker,
    message::{IncomingBody, reply},
    work::{self, Refusal},
};

/// What every answer on a public listener has. The ticket is the credential, so any origin may use it.
const PUBLIC_HEADERS: [(HeaderName, &str); 5] = [
    (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
    (header::ACCESS_CONTROL_EXPOSE_HEADERS, "*"),
    (header::CACHE_CONTROL, "no-store"),
    // Any function's result can be fetched under any of the router's hostnames. If it is a page, it must not
    // run as one of that site's.
    (header::CONTENT_SECURITY_POLICY, "sandbox"),
    (header::REFERRER_POLICY, "no-referrer"),
];
const PREFLIGHT_HEADERS: [(HeaderName, &str); 3] = [
    (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, HEAD, DELETE"),
    // The wildcard doesn't cover `Authorization`, which a page's client may send with every request.
    (header::ACCESS_CONTROL_ALLOW_HEADERS, "*, Authorization"),
    (header::ACCESS_CONTROL_MAX_AGE, "7200"),
];

/// For the internal listener. The request's signature must have been verified.
pub(super) async fn for_administrator(
    worker: &Worker,
    request: &Parts,
    body: IncomingBody,
) -> Response<ResponseBody> {
    finish(request, relay_with_body(worker, Caller::Administrator(true), request, body).await)
}

/// For the call listener.
pub(super) async fn for_function(
    worker: &Worker,
    request: &Parts,
    body: IncomingBody,
) -> Response<ResponseBody> {
    let outcome = match calling_function(worker, request) {
        Ok(caller) => relay_with_body(worker, caller, request, body).await,
        Err(refusal) => Err(refusal),
    };
    finish(request, outcome)
}

/// For the public listeners. None of their paths takes a body, so none is read.
pub(super) async fn for_anybody(worker: &Worker, request: &Parts) -> Response<ResponseBody> {
    let outcome = if reply::is_cors_preflight(request) {
        let mut response = reply::empty(StatusCode::NO_CONTENT);
        insert_all(&mut response, PREFLIGHT_HEADERS);
        Ok(response)
    } else {
        worker.work_client.relay(to_message(None, request, Bytes::new())).await
    };

    let mut response = finish(request, outcome);
    insert_all(&mut response, PUBLIC_HEADERS);
    response
}

fn calling_function(worker: &Worker, request: &Parts) -> Result<Caller, Refusal> {
    let server = &worker.server;
    // Until the first snapshot arrives, every function would seem to have been deleted.
    if !server.router.is_ready() {
        return Err(Refusal::unavailable("the router has not loaded the functions yet"));
    }

    let function =
        server.token_verifier.verify_for_api(&request.headers, &server.router).map_err(|error| {
            // Fission's state API tells a wrong token from a missing one.
            let is_forbidden =
                work::is_state_path(request.uri.path()) && !matches!(error, TokenError::NoBearer);
            let status = if is_forbidden { StatusCode::FORBIDDEN } else { StatusCode::UNAUTHORIZED };
            Refusal::new(status, error.to_string())
        })?;
    Ok(Caller::Function(feed::FunctionName {
        namespace: function.namespace().into(),
        name: function.name().into(),
    }))
}

async fn relay_with_body(
    worker: &Worker,
    caller: Caller,
    request: &Parts,
    body: IncomingBody,
) -> Result<Response<ResponseBody>, Refusal> {
    let body = worker.server.private_bodies.read(body, MAX_WORK_REQUEST_BODY_BYTES).await?;
    worker.work_client.relay(to_message(Some(caller), request, body.bytes.clone())).await
}

fn to_message(caller: Option<Caller>, request: &Parts, body: Bytes) -> WorkRequest {
    let headers = request.headers.iter().filter(|(name, _)| is_relayed(name.as_str()));
    WorkRequest {
        caller,
        method: request.method.as_str().into(),
        target: request.uri.path_and_query().map_or("/", |target| target.as_str()).into(),
        headers: headers.map(work::to_work_header).collect(),
        body,
    }
}

fn is_relayed(name: &str) -> bool {
    let is_credential = matches!(name, "authorization" | "proxy-authorization" | "cookie" | TOKEN_HEADER)
        || name.starts_with("x-fission-auth-");
    let is_framing =
        matches!(name, "connection" | "content-length" | "expect" | "transfer-encoding" | "upgrade");
    !is_credential && !is_framing
}

fn finish(request: &Parts, outcome: Result<Response<ResponseBody>, Refusal>) -> Response<ResponseBody> {
    let mut response = match outcome {
        Ok(response) => response,
        Err(refusal) if work::is_state_path(request.uri.path()) => refusal.into_state_error(),
        Err(refusal) => refusal.into_text(),
    };
    response.headers_mut().insert(RequestId::HEADER, RequestId::of(&request.headers).into());
    response
}

fn insert_all(
    response: &mut Response<ResponseBody>,
    headers: impl IntoIterator<Item = (HeaderName, &'static str)>,
) {
    for (name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
}
