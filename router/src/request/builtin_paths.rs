//! The paths that the router answers itself: the probes, `/_version` and `/metrics`.

use http::{Method, Response, StatusCode, request::Parts};
use router_core::{Miss, forward::ResponseBody};

use crate::{
    context::{ListenerKind, ServerContext},
    message::reply,
};

pub(crate) const VERSION_PATH: &str = "/_version";
const PROMETHEUS_TEXT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Answers a liveness or readiness probe, ahead of any route. `None` if the request is not one.
pub(super) fn probe(
    server: &ServerContext,
    listener: &ListenerKind,
    request: &Parts,
) -> Option<Response<ResponseBody>> {
    // On the public listeners, `/healthz` is left to the users' routes.
    let is_private_listener = matches!(listener, ListenerKind::Internal | ListenerKind::Metrics);
    let passes = match request.uri.path() {
        "/router-healthz" => true,
        "/healthz" if is_private_listener => server.health.problem().is_none(),
        "/readyz" => server.router.is_ready() && !server.is_shutting_down(),
        _ => return None,
    };

    if !is_get_or_head(request) {
        return Some(reply::wrong_method(request));
    }
    let status = if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    Some(reply::empty(status))
}

/// The build and the time, in the shape that Fission's router gives them.
pub(super) fn version(request: &Parts) -> Response<ResponseBody> {
    if !is_get_or_head(request) {
        return reply::wrong_method(request);
    }

    let now = jiff::Zoned::now();
    let body = serde_json::json!({
        "Build": {
            "GitCommit": option_env!("FISSILE_GIT_COMMIT").unwrap_or_default(),
            "BuildDate": option_env!("FISSILE_BUILD_DATE").unwrap_or_default(),
            "Version": concat!("v", env!("CARGO_PKG_VERSION")),
        },
        "ServerTime": {
            "Timezone": now.strftime("%Z").to_string(),
            "CurrentTime": now.timestamp().display_with_offset(now.offset()).to_string(),
        },
    });
    reply::json(StatusCode::OK, &body)
}

/// Answers any request on the metrics listener that is not a probe.
pub(super) async fn metrics(server: &ServerContext, request: &Parts) -> Response<ResponseBody> {
    if request.uri.path() != "/metrics" {
        return reply::miss(Miss::NotFound);
    }

    // Many series take long to render, and the feed runs on this Tokio runtime too.
    let metrics = server.metrics.clone();
    let router = server.router.clone();
    match tokio::task::spawn_blocking(move || metrics.render(&router)).await {
        Ok(text) => reply::with_body(StatusCode::OK, PROMETHEUS_TEXT_TYPE, text),
        Err(_) => reply::empty(StatusCode::INTERNAL_SERVER_ERROR),
    }
}

fn is_get_or_head(request: &Parts) -> bool {
    matches!(request.method, Method::GET | Method::HEAD)
}
