//! What happens to a request before and after router-core: checks, the router's own paths, login.

use std::sync::atomic::Ordering::Relaxed;

use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::body::Incoming;
use router_core::{Miss, forward::ResponseBody};

use crate::{accept::Door, connection::Caller, framing, observe::Observation, reply, server::Shared};

/// `saw_length` is whether the request's head had a `Content-Length` on the wire.
pub(crate) async fn handle(
    caller: &Caller,
    mut request: Request<Incoming>,
    saw_length: bool,
    observation: &mut Option<Box<Observation>>,
) -> Response<ResponseBody> {
    let (worker, shared) = (&caller.worker, &*caller.worker.shared);
    let (ambiguity, http1) = (framing::ambiguity(&request, saw_length), request.version() < Version::HTTP_2);
    let mut response = if let Some(ambiguity) = ambiguity {
        reply::text(StatusCode::BAD_REQUEST, &format!("400 bad request: {ambiguity}"))
    } else if let Some(response) = probe(shared, &caller.door, &request) {
        response
    } else if let Door::Metrics = caller.door {
        scrape(shared, &request).await
    } else {
        *observation = shared.observer.as_ref().map(|observer| observer.begin(&mut request, caller.address));
        if let Door::Internal = caller.door {
            Box::pin(shared.verifier.serve(&worker.internal, request, &caller.peer)).await
        } else if let Some(login) = &shared.login
            && !login.admits(&request, &shared.router)
        {
            Box::pin(login.answer(request)).await
        } else if request.uri().path() == "/_version" {
            own_path(&request, version)
        } else {
            let is_root = request.uri().path() == "/" && request.method() == Method::GET;
            let response = worker.public.handle(request, Some(&caller.peer)).await;
            match response.extensions().get::<Miss>() {
                Some(_) if is_root => reply::empty(StatusCode::OK),
                // A 404 would be cached, and believed.
                Some(_) if !shared.router.is_ready() => {
                    reply::text(StatusCode::SERVICE_UNAVAILABLE, "503 the routes are not loaded yet")
                }
                _ => response,
            }
        }
    };
    if let Some(observation) = observation {
        observation.saw_head(&mut response);
    }
    let last = ambiguity.is_some() || shared.leaving.load(Relaxed);
    if last && http1 && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Health and readiness, on every listener and ahead of any route.
fn probe<B>(shared: &Shared, door: &Door, request: &Request<B>) -> Option<Response<ResponseBody>> {
    let healthy = match request.uri().path() {
        "/router-healthz" => true,
        "/healthz" if matches!(door, Door::Internal | Door::Metrics) => true,
        "/readyz" => shared.router.is_ready() && !shared.leaving.load(Relaxed),
        _ => return None,
    };
    Some(own_path(request, || {
        reply::empty(if healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    }))
}

fn own_path<B>(
    request: &Request<B>,
    answer: impl FnOnce() -> Response<ResponseBody>,
) -> Response<ResponseBody> {
    match *request.method() {
        Method::GET | Method::HEAD => answer(),
        _ if is_preflight(request) => reply::empty(StatusCode::FORBIDDEN),
        _ => miss(Miss::MethodNotAllowed),
    }
}

pub(crate) fn is_preflight<B>(request: &Request<B>) -> bool {
    request.method() == Method::OPTIONS
        && request.headers().contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}

pub(crate) fn miss(miss: Miss) -> Response<ResponseBody> {
    reply::text(miss.status(), &miss.to_string())
}

fn version() -> Response<ResponseBody> {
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

async fn scrape(shared: &Shared, request: &Request<Incoming>) -> Response<ResponseBody> {
    if request.uri().path() != "/metrics" {
        return miss(Miss::NotFound);
    }
    // The feed runs on this runtime, and many series take long to render.
    let (metrics, router) = (shared.metrics.clone(), shared.router.clone());
    match tokio::task::spawn_blocking(move || metrics.render(&router)).await {
        Ok(text) => reply::typed(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text),
        Err(_) => reply::empty(StatusCode::INTERNAL_SERVER_ERROR),
    }
}
