//! The steps of a request before and after router-core.
//!
//! In order: the probes, the signature, token or login, the relay of the API, routing, the route's policy and
//! recording, and then router-core itself, an asynchronous call or a workflow's run.

use http::{Method, Response, StatusCode, request::Parts};
use router_core::forward::ResponseBody;

use super::{access, asynchronous, builtin_paths, exchange::Exchange, function_call, relay, workflow};
use crate::{
    auth::{self, LoginVerdict},
    context::{ListenerKind, ServerContext},
    message::{IncomingBody, reply, ticket},
    recording, work,
};

pub(crate) async fn handle(
    exchange: &mut Exchange,
    request: &mut Parts,
    body: IncomingBody,
) -> Response<ResponseBody> {
    let mut response = dispatch(exchange, request, body).await;

    if let Some(summary) = &mut exchange.summary {
        summary.note_response_head(&mut response);
    }
    if let Some(recording) = &mut exchange.recording {
        recording.note_response_head(&mut response);
    }
    response
}

/// Finds who answers the request: the router itself, the daemon, or a function.
///
/// The futures of the rarer steps are boxed, so that an ordinary request's future stays small.
async fn dispatch(
    exchange: &mut Exchange,
    request: &mut Parts,
    mut body: IncomingBody,
) -> Response<ResponseBody> {
    let connection = &*exchange.connection;
    let server = connection.server();

    // Probes and scrapes need no credentials, and are neither logged nor traced.
    if let Some(response) = builtin_paths::probe(server, &connection.listener, request) {
        return response;
    }
    if let ListenerKind::Metrics = connection.listener {
        return Box::pin(builtin_paths::metrics(server, request)).await;
    }
    if let Some(observer) = &server.observer {
        exchange.summary = Some(observer.begin(request, connection.peer_address));
    }

    let is_internal = matches!(connection.listener, ListenerKind::Internal);
    let mut service = &connection.worker.public_service;
    let mut is_replay = false;
    let mut is_delivery = false;
    let mut known_match = None;
    let asks_to_be_queued = asynchronous::is_asked_for(request);
    if is_internal {
        match Box::pin(server.signature_verifier.verify(request, body)).await {
            Ok(verified_body) => body = IncomingBody::Buffered(verified_body),
            Err(status) => return auth::signature_refusal(status),
        }
        if work::is_api_path(request.uri.path()) {
            return Box::pin(relay::for_administrator(&connection.worker, request, body)).await;
        }
        is_replay = recording::is_marked_as_replay(&request.headers);
        // A replay of a request that came through a route is routed again. All others name their function.
        match recording::original_target(&request.uri) {
            Some(target) => request.uri = target,
            None => {
                service = &connection.worker.internal_service;
                is_delivery = asynchronous::is_delivery(request);
            }
        }
    } else if let ListenerKind::Calls = connection.listener {
        if work::is_api_path(request.uri.path()) {
            return Box::pin(relay::for_function(&connection.worker, request, body)).await;
        }
        match function_call::admit(server, request, asks_to_be_queued) {
            Ok((matched, permit)) => {
                known_match = Some(matched);
                exchange.call_permit = permit;
            }
            Err(refusal) => return refusal.response(request),
        }
    } else if ticket::is_invocation_path(request.uri.path()) {
        // The ticket is the credential. A caller who came through a policy has no other that would do here.
        return Box::pin(relay::for_anybody(&connection.worker, request)).await;
    } else {
        if let Some(login) = &server.login {
            match login.admit(request, &server.router) {
                LoginVerdict::HasToken => {}
                LoginVerdict::Exempt(matched) => known_match = Some(matched),
                LoginVerdict::Refused => {
                    let proxies = &server.options.trusted_proxies;
                    let client = proxies.client_address(connection.peer_address.ip(), &request.headers);
                    return Box::pin(login.answer(request, body, client)).await;
                }
            }
        }
        if request.uri.path() == builtin_paths::VERSION_PATH {
            return builtin_paths::version(request);
        }
    }

    // A replay carries the forwarding headers of the original request, which the function should see. So does
    // a delivery.
    let peer = if is_replay || is_delivery { connection.peer.trusted() } else { connection.peer };

    if !is_replay {
        recording::remove_forged_markers(&mut request.headers);
    }
    let mut routed = match known_match {
        Some(matched) => Ok(matched),
        None => service.route(request),
    };
    if let Ok(matched) = &mut routed {
        if is_internal {
            // Only a replay matches a route here. It is signed, and its recording has lost its credentials.
            matched.waive_policy();
        } else if matched.policy().is_some()
            && let Err(denial) = access::authorize(connection, matched, request, &mut body).await
        {
            return Box::pin(access::refuse(denial, matched, request)).await;
        }
        if server.recorder.is_on() && !is_replay {
            exchange.recording = server.recorder.begin(matched, request, &mut body, &peer);
        }
        if matched.starts_workflow() && matched.preflight(request).is_none() {
            return Box::pin(workflow::answer(connection, matched.clone(), request, body)).await;
        }
        if (asks_to_be_queued && !is_delivery) || asynchronous::is_required(matched, request) {
            return Box::pin(asynchronous::submit(connection, matched.clone(), request, body, peer)).await;
        }
    } else if !is_internal && let Some(response) = answer_in_place_of_miss(server, request) {
        return response;
    }

    service.serve(routed, request, body, Some(&peer)).await
}

/// The answer to a public request that matches no route, if it is not router-core's 404 or 405.
fn answer_in_place_of_miss(server: &ServerContext, request: &Parts) -> Option<Response<ResponseBody>> {
    // Some load balancers check health at `/`.
    if request.uri.path() == "/" && request.method == Method::GET {
        return Some(reply::empty(StatusCode::OK));
    }
    // Until the first snapshot arrives the route may well exist, and a 404 could be cached.
    if !server.router.is_ready() {
        return Some(reply::text(StatusCode::SERVICE_UNAVAILABLE, "503 the routes are not loaded yet"));
    }
    None
}
