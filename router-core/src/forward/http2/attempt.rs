//! Sends a request to one HTTP/2 instance, and waits for the head of its response.

use std::{
    future::poll_fn,
    io,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use scopeguard::ScopeGuard;
use tokio::time::{Instant, sleep_until};

use super::{
    discard::{DiscardedResponse, ResponseFuture, SendResult},
    download::Http2Download,
    exchange::Http2Exchange,
    upload::SharedProgress,
};
use crate::{
    admission::lease::{Lease, Outcome},
    edits::reserved,
    forward::{
        deadline::Deadline,
        delivery::Delivery,
        error::{BoxError, ForwardError},
        event_stream::{self, EventStream},
        request::{AttemptError, ForwardedRequest},
        request_body::RequestBody,
        response_body::ResponseBody,
        transport::{
            connect::connect,
            pool::{Http2RequestBody, Http2Sender, Pool},
        },
    },
    shared::headers::{ROUTE_MISS, list_contains},
};

/// Sends the request and reads the response's head.
///
/// The loop runs a second time, with a new connection, if the first closed before any of the request
/// was written.
pub(crate) async fn send<B: RequestBody>(
    pool: &Arc<Pool>,
    mut lease: Lease,
    request: &mut ForwardedRequest<'_, B>,
) -> Result<Response<ResponseBody>, AttemptError> {
    let mut sender = match pool.take_http2(&lease.endpoint) {
        Some(sender) => sender,
        None => match open_connection(&lease).await {
            Ok(sender) => sender,
            Err(error) => return Err(AttemptError::Unreachable(lease, error)),
        },
    };

    request.attempt_started_at = Instant::now();
    let deadline = Deadline::new(&lease.matched().function_spec(), request.attempt_started_at);
    let progress = SharedProgress::new(deadline);
    // From here on the body belongs to `outgoing`, so no other instance can be tried.
    let mut outgoing = match build_request(&lease, request, &progress) {
        Ok(outgoing) => outgoing,
        Err(error) => return Err(fatal(lease, ForwardError::Broken(error))),
    };

    let mut has_reconnected = false;
    loop {
        let timer = Box::pin(sleep_until(deadline.expiry()));
        let response: ResponseFuture = Box::pin(sender.try_send_request(outgoing));
        let exchange = Http2Exchange { lease, progress: progress.clone(), timer, sender, pool: pool.clone() };

        // A caller who leaves drops this future, but the instance works on. The guard keeps its slot.
        let mut guarded = scopeguard::guard(PendingResponse { exchange, response }, PendingResponse::abandon);
        let outcome = poll_fn(|cx| guarded.poll_head(cx)).await;
        let PendingResponse { exchange, response } = ScopeGuard::into_inner(guarded);

        let mut send_error = match outcome {
            Ok(Ok(response)) => return Ok(build_response(response, exchange, request)),
            Ok(Err(send_error)) => send_error,
            Err(expired) => {
                request.delivery = Delivery::MayHaveRun;
                exchange.fail(&expired, DiscardedResponse::Head(response));
                return Err(AttemptError::Fatal(expired));
            }
        };
        lease = exchange.lease;

        // hyper gives the request back only if none of it was written.
        let Some(unsent) = send_error.take_message() else {
            request.delivery = Delivery::MayHaveRun;
            return Err(fatal(lease, progress.attribute_error(send_error.into_error())));
        };
        if has_reconnected {
            return Err(fatal(lease, ForwardError::Connect(io::Error::other(send_error.into_error()))));
        }

        has_reconnected = true;
        outgoing = unsent;
        sender = match open_connection(&lease).await {
            Ok(sender) => sender,
            Err(error) => return Err(fatal(lease, ForwardError::Connect(error))),
        };
    }
}

/// An exchange whose response has no head yet.
struct PendingResponse {
    exchange: Http2Exchange,
    response: ResponseFuture,
}

impl PendingResponse {
    /// What became of the request, or else the limit that has passed.
    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<SendResult, ForwardError>> {
        match self.response.as_mut().poll(cx) {
            Poll::Ready(outcome) => Poll::Ready(Ok(outcome)),
            Poll::Pending => self.exchange.poll_expired(cx).map(Err),
        }
    }

    fn abandon(self) {
        self.exchange.abandon(DiscardedResponse::Head(self.response));
    }
}

/// Frees the slot, and counts a failure unless the caller is at fault.
fn fatal(mut lease: Lease, error: ForwardError) -> AttemptError {
    if !error.is_callers_fault() {
        lease.record(Outcome::Failed);
    }
    AttemptError::Fatal(error)
}

async fn open_connection(lease: &Lease) -> io::Result<Http2Sender> {
    let socket = TokioIo::new(connect(lease).await?);
    let (sender, connection) =
        http2::handshake(TokioExecutor::new(), socket).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}

fn build_request<B: RequestBody>(
    lease: &Lease,
    request: &mut ForwardedRequest<'_, B>,
    progress: &SharedProgress,
) -> Result<Request<Http2RequestBody>, BoxError> {
    let body = match request.upload.take_body()? {
        Some(body) => progress.track(body).map_frame(remove_reserved_trailers).boxed_unsync(),
        None => Http2RequestBody::default(),
    };
    let edits = lease.edits(request.head, request.peer, request.id);

    let mut headers = edits.headers();
    // HTTP/2 carries the authority in the URI.
    headers.remove(header::HOST);
    // The server on the caller's side answers this when the body is first read.
    headers.remove(header::EXPECT);
    // `TE` is hop-by-hop, but gRPC servers require it.
    let mut te_values = request.head.headers.get_all(header::TE).iter();
    if te_values.any(|value| list_contains(value, b"trailers")) {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }

    let mut outgoing = Request::new(body);
    *outgoing.method_mut() = request.head.method.clone();
    *outgoing.uri_mut() = Uri::try_from(format!("http://{}{}", lease.endpoint.authority, edits.uri()))?;
    *outgoing.headers_mut() = headers;
    Ok(outgoing)
}

/// Some servers merge trailers into the headers, so none may have a reserved name.
fn remove_reserved_trailers(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    if let Some(trailers) = frame.trailers_mut() {
        let reserved_names: Vec<_> = trailers
            .keys()
            .filter(|name| reserved::allowed_sender(name.as_str()).is_some())
            .cloned()
            .collect();
        for name in reserved_names {
            trailers.remove(name);
        }
    }
    frame
}

fn build_response<B: RequestBody>(
    mut response: Response<Incoming>,
    mut exchange: Http2Exchange,
    request: &mut ForwardedRequest<'_, B>,
) -> Response<ResponseBody> {
    request.record_answer(&mut exchange.lease, response.status());
    let is_event_stream = event_stream::is_event_stream(response.headers());
    exchange.progress.lock().deadline.note_response(is_event_stream, request.answered_at);
    let is_open_ended = response.body().size_hint().exact().is_none();
    let event_stream = (is_event_stream && is_open_ended).then(|| EventStream::begin(&mut exchange.lease));

    response.headers_mut().remove(ROUTE_MISS);
    // The caller's connection may not be HTTP/2.
    *response.version_mut() = http::Version::default();
    response.map(|body| ResponseBody::http2(Http2Download::new(exchange, body), event_stream))
}
