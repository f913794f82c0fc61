//! Takes one request through matching, admission and forwarding, and finishes its response.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{HeaderMap, HeaderValue, Method, Request, Response, header, request::Parts};
use tokio::time::Instant;

use super::{
    error_context::ErrorContext,
    metrics::{self, InFlightRequest},
};
use crate::{
    admission::matched::Match,
    edits::{peer::Peer, request_id::RequestId},
    forward::{Delivery, ForwardError, Forwarder, RequestBody, ResponseBody, request::ForwardedRequest},
    matching::{cors::add_security_headers, miss::Miss},
    router::Router,
    shared::{headers::ROUTE_MISS, route_metrics::RouteMetrics},
};

/// Routes requests to functions. It is always ready and never fails: waiting happens in the call,
/// and errors become Fission's responses.
///
/// Clones share a connection pool. The caller's address comes from a [`Peer`] in the request's
/// extensions. A response to a request that had no route has its [`Miss`] as an extension.
///
/// ```
/// use http_body_util::Empty;
/// use router_core::{Router, service::RouterService};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let service = RouterService::new(Router::new()).server_timing(true);
/// let response = service.handle(http::Request::new(Empty::new()), None).await;
/// assert_eq!(response.status(), 404);
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct RouterService {
    router: Router,
    forwarder: Forwarder,
    misses: Arc<RouteMetrics>,
    internal: bool,
    debug: bool,
    server_timing: bool,
    annotate: bool,
}

/// How a request was served. See [`RouterService::annotate`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Served {
    /// Its route and function.
    pub matched: Match,
    /// How long it was held.
    pub held: Duration,
}

/// For a request that matched, and that the proxy has answered by itself.
impl From<Match> for Served {
    fn from(matched: Match) -> Self {
        Self { matched, held: Duration::ZERO }
    }
}

impl RouterService {
    /// Serves the router's routes, with a new connection pool.
    pub fn new(router: Router) -> Self {
        Self {
            router,
            forwarder: Forwarder::new(),
            misses: Arc::default(),
            internal: false,
            debug: false,
            server_timing: false,
            annotate: false,
        }
    }

    /// Serves [`/fission-function/`](Router::route_internal) instead of the routes, and puts the
    /// cause in every error. Authenticate its callers yourself.
    ///
    /// It replays no request, and says in the header [`Delivery::HEADER`] what became of each.
    #[must_use]
    pub fn internal(self) -> Self {
        Self { internal: true, ..self }
    }

    /// Puts the cause in the errors of requests that have `X-Fission-Debug: true`.
    #[must_use]
    pub fn debug(self, debug: bool) -> Self {
        Self { debug, ..self }
    }

    /// Adds a `Server-Timing` header that splits time held from time in the function.
    #[must_use]
    pub fn server_timing(self, server_timing: bool) -> Self {
        Self { server_timing, ..self }
    }

    /// Adds [`Served`] to the extensions of responses, for logs and traces.
    #[must_use]
    pub fn annotate(self, annotate: bool) -> Self {
        Self { annotate, ..self }
    }

    /// Serves one request. Unlike the tower call, this doesn't box its future.
    pub async fn handle<B: RequestBody>(
        &self,
        request: Request<B>,
        peer: Option<&Peer>,
    ) -> Response<ResponseBody> {
        let (mut request, body) = request.into_parts();
        // `AccessLayer` leaves its match here. Another lookup could find a route that it hasn't checked.
        let routed = match request.extensions.remove::<Match>() {
            Some(matched) if !self.internal => Ok(matched),
            _ => self.route(&request),
        };
        self.serve(routed, &mut request, body, peer).await
    }

    /// The first half of [`handle`](Self::handle), for a proxy that acts on the match.
    pub fn route(&self, request: &Parts) -> Result<Match, Miss> {
        if self.internal {
            Ok(self.route_internal(request)?.with_sticky_key(request))
        } else {
            self.router.route_request(request)
        }
    }

    /// `/fission-function/shop/f` can also be read as the function `shop` of `default`, which would get the
    /// call if `shop/f` were missing. A sender rules that out by naming the namespace in a header too.
    fn route_internal(&self, request: &Parts) -> Result<Match, Miss> {
        let path = request.uri.path();
        let Some(namespace) = request.headers.get("x-fission-function-namespace") else {
            return self.router.route_internal(path);
        };
        let namespace = namespace.to_str().map_err(|_| Miss::NotFound)?;
        self.router.route_in_namespace(namespace, path).map_err(|_| Miss::NotFound)
    }

    /// The second half of [`handle`](Self::handle). It may take the request's headers and extensions.
    pub async fn serve<B: RequestBody>(
        &self,
        routed: Result<Match, Miss>,
        request: &mut Parts,
        body: B,
        peer: Option<&Peer>,
    ) -> Response<ResponseBody> {
        let started_at = Instant::now();
        let id = RequestId::of(&request.headers);
        let matched = match routed {
            Ok(matched) => matched,
            Err(miss) => return with_request_id(self.miss_response(miss, request), id),
        };
        if let Some(preflight) = matched.preflight(request) {
            return with_request_id(preflight.map(|()| ResponseBody::default()), id);
        }

        // Forwarding takes the request's headers, so what the response needs of them is read now.
        let origin = match matched.cors() {
            Some(_) => request.headers.get(header::ORIGIN).cloned(),
            None => None,
        };
        let error_context = ErrorContext::of(&request.headers);
        let in_flight = InFlightRequest::begin(&matched, &request.method, started_at);

        // Admission. A request that finds a free slot doesn't read the clock again for it.
        let mut granted_at = started_at;
        let acquired = match matched.try_acquire() {
            Some(lease) => Ok(lease),
            None => {
                let acquired = matched.hold(started_at, None).await;
                granted_at = match &acquired {
                    Ok(lease) => started_at + lease.time_held(),
                    Err(_) => Instant::now(),
                };
                metrics::record_hold(&matched, granted_at - started_at);
                acquired
            }
        };

        // Forwarding.
        let mut delivery = Delivery::NeverSent;
        let mut answered_at = granted_at;
        let mut time_held = granted_at - started_at;
        let outcome = match acquired {
            Ok(lease) => {
                let mut forwarded = ForwardedRequest::new(request, body, peer, &id, granted_at);
                // Triggers, which call the internal route, keep their own count of attempts.
                forwarded.may_replay &= !self.internal;
                let outcome = self.forwarder.send(lease, &mut forwarded).await;
                delivery = forwarded.delivery;
                answered_at = forwarded.answered_at;
                time_held = forwarded.time_held;
                outcome
            }
            Err(error) => Err(error.into()),
        };
        let mut response = match outcome {
            Ok(response) => response,
            Err(error) => {
                answered_at = Instant::now();
                self.error_response(&error, &error_context, &id)
            }
        };

        in_flight.end(response.status(), answered_at);
        metrics::record_if_body_fails(&mut response, &matched, &request.method);

        if self.internal {
            response.headers_mut().insert(Delivery::HEADER, delivery.into());
        }
        matched.edit_response(origin.as_ref(), response.headers_mut());
        if self.server_timing {
            let time_in_function = (answered_at - started_at).saturating_sub(time_held);
            add_server_timing(response.headers_mut(), time_held, time_in_function);
        }
        if self.annotate {
            response.extensions_mut().insert(Served { matched, held: time_held });
        }
        with_request_id(response, id)
    }

    /// Counts a request that the proxy answers by itself, such as one that it refuses or one to a
    /// [workflow's route](Match::starts_workflow), in the metrics of requests.
    pub async fn measure<B>(
        matched: &Match,
        method: &Method,
        answer: impl Future<Output = Response<B>>,
    ) -> Response<B> {
        let in_flight = InFlightRequest::begin(matched, method, Instant::now()).without_function();
        let response = answer.await;
        in_flight.end(response.status(), Instant::now());
        response
    }

    #[cold]
    fn error_response(
        &self,
        error: &ForwardError,
        context: &ErrorContext,
        id: &RequestId,
    ) -> Response<ResponseBody> {
        metrics::record_failure(error);
        let with_cause = self.internal || (self.debug && context.asks_for_cause);
        context.response(error, id, with_cause)
    }

    #[cold]
    fn miss_response(&self, miss: Miss, request: &Parts) -> Response<ResponseBody> {
        metrics::record_miss(&self.misses, &request.method, miss.status());
        let mut response = Response::new(format!("{miss}\n").into());
        *response.status_mut() = miss.status();
        response.extensions_mut().insert(miss);

        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        add_security_headers(headers);
        if self.internal {
            headers.insert(ROUTE_MISS, HeaderValue::from_static("1"));
            headers.insert(Delivery::HEADER, Delivery::NeverSent.into());
        }
        response
    }
}

fn add_server_timing(headers: &mut HeaderMap, time_held: Duration, time_in_function: Duration) {
    let held_millis = time_held.as_secs_f64() * 1000.0;
    let function_millis = time_in_function.as_secs_f64() * 1000.0;
    let timing = format!("held;dur={held_millis:.3}, function;dur={function_millis:.3}");
    if let Ok(value) = HeaderValue::try_from(timing) {
        headers.append("server-timing", value);
    }
}

fn with_request_id(mut response: Response<ResponseBody>, id: RequestId) -> Response<ResponseBody> {
    let mut id = HeaderValue::from(id);
    // This keeps it out of HTTP/2's header table, where it would push out the values that do repeat.
    id.set_sensitive(true);
    response.headers_mut().insert(RequestId::HEADER, id);
    response
}

impl<B: RequestBody> tower_service::Service<Request<B>> for RouterService {
    type Response = Response<ResponseBody>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let service = self.clone();
        let peer = request.extensions().get::<Peer>().copied();
        Box::pin(async move { Ok(service.handle(request, peer.as_ref()).await) })
    }
}
