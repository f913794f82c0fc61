//! Turns a request that has been routed into an asynchronous call, and submits it to the daemon.

use bytes::Bytes;
use fissile_protocol::feed::{self, MAX_SUBMISSION_BODY_BYTES, Submission, WorkHeader};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, header, request::Parts};
use router_core::{
    Match, Peer, RequestId,
    forward::{self, Delivery, ResponseBody},
    request_host,
    service::Served,
};
use sha2::{Digest, Sha256};

use crate::{
    context::{ConnectionContext, ListenerKind, ServerContext},
    message::{IncomingBody, reply},
    recording,
    work::{self, Refusal},
};

const INVOKE_MODE: HeaderName = HeaderName::from_static("x-fission-invoke-mode");
const INVOCATION_ID: HeaderName = HeaderName::from_static("x-fission-invocation-id");
/// These are for the daemon, and not for the function.
pub(super) const OPTIONS: [&str; 3] = ["x-fission-dedup-key", "x-fissile-dedup-window", "x-fissile-delay"];
/// The headers of a 202 that a script of an allowed origin may read.
const EXPOSED_HEADERS: &str = "Location, X-Fission-Invocation-Id, X-Fissile-Duplicate";

/// Whether the request's header asks for anything but a synchronous call. [`submit`] refuses an unknown mode.
#[inline]
pub(super) fn is_asked_for(request: &Parts) -> bool {
    let Some(mode) = request.headers.get(&INVOKE_MODE) else { return false };
    !is_synchronous(mode) && !reply::is_cors_preflight(request)
}

/// Whether the route makes the request asynchronous. A browser's preflight needs its answer now.
#[inline]
pub(super) fn is_required(matched: &Match, request: &Parts) -> bool {
    matched.is_asynchronous() && !reply::is_cors_preflight(request)
}

/// Whether it is an attempt at a call that is queued already. Believe this only on the internal route.
pub(super) fn is_delivery(request: &Parts) -> bool {
    request.headers.contains_key(&INVOCATION_ID)
}

fn is_synchronous(mode: &HeaderValue) -> bool {
    mode.is_empty() || mode.as_bytes().eq_ignore_ascii_case(b"sync")
}

/// The response is the daemon's, or a refusal, with the headers that all of the route's responses have.
pub(super) async fn submit(
    connection: &ConnectionContext,
    matched: Match,
    request: &Parts,
    body: IncomingBody,
    peer: Peer,
) -> Response<ResponseBody> {
    let request_id = RequestId::of(&request.headers);
    let outcome = try_submit(connection, &matched, request, body, &peer, &request_id).await;
    let response = outcome.unwrap_or_else(Refusal::into_text);
    finish(connection, matched, request, request_id, EXPOSED_HEADERS, response)
}

/// Adds the headers that all of the route's responses have. A script may read `exposed_headers`.
pub(super) fn finish(
    connection: &ConnectionContext,
    matched: Match,
    request: &Parts,
    request_id: RequestId,
    exposed_headers: &'static str,
    mut response: Response<ResponseBody>,
) -> Response<ResponseBody> {
    let status = response.status();
    let headers = response.headers_mut();
    matched.edit_response(request.headers.get(header::ORIGIN), headers);
    if headers.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
        headers.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(exposed_headers));
    }
    headers.insert(RequestId::HEADER, request_id.into());
    if !is_public(connection) && !status.is_success() {
        // After a server's error, the call may be queued all the same.
        let delivery = if status.is_server_error() { Delivery::MayHaveRun } else { Delivery::NeverSent };
        headers.insert(Delivery::HEADER, delivery.into());
    }
    response.extensions_mut().insert(Served::from(matched));
    response
}

async fn try_submit(
    connection: &ConnectionContext,
    matched: &Match,
    request: &Parts,
    body: IncomingBody,
    peer: &Peer,
    request_id: &RequestId,
) -> Result<Response<ResponseBody>, Refusal> {
    check_head(request)?;
    let server = connection.server();
    let is_public = is_public(connection);
    let budget = if is_public { &server.public_bodies } else { &server.private_bodies };
    let body = budget.read(body, MAX_SUBMISSION_BODY_BYTES).await?;

    let edits = matched.edits(request, Some(peer), request_id);
    let function = matched.function();
    let options = request.headers.iter().filter(|(name, _)| OPTIONS.contains(&name.as_str()));
    let submission = Submission {
        id: new_id(server)?,
        function: Some(feed::FunctionName {
            namespace: function.namespace().into(),
            name: function.name().into(),
        }),
        method: request.method.as_str().into(),
        target: edits.uri().to_string(),
        headers: stored_headers(&request.method, &edits.headers()),
        body: body.bytes.clone(),
        options: options.map(|option| scoped_to_caller(matched, option)).collect(),
        request_digest: if is_public { digest(matched, request, &body.bytes) } else { Bytes::new() },
        ..Submission::default()
    };
    connection.worker.work_client.submit(submission).await
}

/// Gives a verified caller deduplication keys of its own, so that another's `order-1` doesn't drop its call.
pub(super) fn scoped_to_caller(matched: &Match, option: (&HeaderName, &HeaderValue)) -> WorkHeader {
    let mut option = work::to_work_header(option);
    let is_key = matches!(option.name.as_str(), "x-fission-dedup-key" | "idempotency-key");
    if let Some(identity) = matched.identity().filter(|_| is_key && !option.value.is_empty()) {
        // Neither a method nor a subject has a space.
        let caller = format!("{} {} ", identity.method(), identity.subject());
        option.value = [caller.as_bytes(), &option.value].concat().into();
    }
    option
}

pub(super) fn is_public(connection: &ConnectionContext) -> bool {
    matches!(connection.listener, ListenerKind::Public | ListenerKind::Tls(_))
}

pub(super) fn check_head(request: &Parts) -> Result<(), Refusal> {
    for mode in request.headers.get_all(&INVOKE_MODE) {
        if !is_synchronous(mode) && !mode.as_bytes().eq_ignore_ascii_case(b"async") {
            let cause = format!("X-Fission-Invoke-Mode must be async or sync, not {mode:?}");
            return Err(Refusal::new(StatusCode::BAD_REQUEST, cause));
        }
    }
    if forward::is_upgrade_request(request) {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "a WebSocket or another upgrade can't be asynchronous, or start a workflow",
        ));
    }
    Ok(())
}

/// Six bytes of the Unix time in milliseconds, and ten random ones.
pub(super) fn new_id(server: &ServerContext) -> Result<Bytes, Refusal> {
    let millis = jiff::Timestamp::now().as_millisecond().to_be_bytes();
    let mut random = [0; 10];
    server
        .random
        .fill(&mut random)
        .map_err(|_| Refusal::unavailable("the system gives no random numbers"))?;
    Ok([&millis[2..], &random[..]].concat().into())
}

/// Chooses among the headers that the function would have seen, which have no forged or hop-by-hop ones.
fn stored_headers(method: &Method, edited: &HeaderMap) -> Vec<WorkHeader> {
    let is_stored = |name: &HeaderName| match name.as_str() {
        "authorization" | "cookie" | "proxy-authorization" => false,
        "content-length" | "expect" => false,
        // Whoever reads the result needs all of it, in an encoding that needs no agreement.
        "accept-encoding" | "if-range" | "range" => false,
        // On any other method, these are the conditions of a write.
        "if-modified-since" | "if-none-match" => !matches!(*method, Method::GET | Method::HEAD),
        text => name != INVOKE_MODE && !OPTIONS.contains(&text) && !text.starts_with("x-fission-invocation-"),
    };
    edited.iter().filter(|(name, _)| is_stored(name)).map(work::to_work_header).collect()
}

/// Tells a repetition of a request from somebody else's request that has the same deduplication key.
pub(super) fn digest(matched: &Match, request: &Parts, body: &[u8]) -> Bytes {
    let mut hasher = Sha256::new();
    // Each field has its length first, so that no two requests give the same bytes.
    let mut add = |field: &[u8]| {
        hasher.update((field.len() as u64).to_be_bytes());
        hasher.update(field);
    };
    add(request.method.as_str().as_bytes());
    add(request_host(request).as_bytes());
    add(request.uri.path_and_query().map_or("/", |target| target.as_str()).as_bytes());

    if let Some(identity) = matched.identity() {
        // A caller stays the same when its token is renewed.
        add(identity.method().as_bytes());
        add(identity.subject().as_bytes());
    } else {
        let mut credentials: Vec<_> =
            request.headers.iter().filter(|(name, _)| recording::is_credential(name.as_str())).collect();
        credentials.sort_by_key(|(name, _)| name.as_str());
        for (name, value) in credentials {
            add(name.as_str().as_bytes());
            add(value.as_bytes());
        }
    }
    add(body);
    Bytes::copy_from_slice(&hasher.finalize())
}
