//! Sends a request to one HTTP/2 instance, and waits for the head of its response.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use h2::{Reason, RecvStream, client::ResponseFuture};
use http::{Request, Response};
use scopeguard::ScopeGuard;
use tokio::time::{Instant, sleep_until};

use super::{
    discard::NextPart,
    download::Http2Download,
    exchange::{ConnectionUse, Http2Exchange},
    request::{build_head, is_small_enough_to_share},
    response_stream::ResponseStream,
    upload::{self, SharedProgress, UploadTask},
};
use crate::{
    admission::lease::{Lease, Outcome},
    forward::{
        deadline::Deadline,
        delivery::Delivery,
        error::ForwardError,
        event_stream::{self, EventStream},
        request::{AttemptError, ForwardedRequest},
        request_body::RequestBody,
        response_body::ResponseBody,
        transport::{
            connect::connect,
            http2_connection::{Http2Connection, MAX_SHARING_BODY_BYTES},
            pool::Pool,
        },
        upload::Upload,
    },
    shared::headers::ROUTE_MISS,
};

/// Sends the request and reads the response's head.
///
/// The loop runs a second time, with a new connection, if the first turns out to take no more requests.
pub(crate) async fn send<B: RequestBody>(
    pool: &Arc<Pool>,
    mut lease: Lease,
    request: &mut ForwardedRequest<'_, B>,
) -> Result<Response<ResponseBody>, AttemptError> {
    let whole_body = poll_fn(|cx| Poll::Ready(request.upload.peek_whole_body(cx))).await;
    let has_small_body = whole_body.as_ref().is_some_and(|body| body.len() <= MAX_SHARING_BODY_BYTES);

    let mut is_second_try = false;
    loop {
        let head = match build_head(&lease, request) {
            Ok(head) => head,
            Err(error) => return Err(fatal(lease, ForwardError::Broken(error))),
        };
        let may_share = has_small_body && is_small_enough_to_share(&head);
        let mut connection = match find_connection(pool, &lease, may_share, is_second_try).await {
            Ok(connection) => connection,
            Err(error) => return Err(AttemptError::Unreachable(lease, error)),
        };

        request.attempt_started_at = Instant::now();
        let deadline = Deadline::new(&lease.matched().function_spec(), request.attempt_started_at);
        let progress = SharedProgress::new(deadline);
        let started =
            start_stream(&mut connection.connection, head, &whole_body, &mut request.upload, &progress);
        let (response, upload) = match started {
            Ok(started) => started,
            Err(StartError::Refused(_)) if !is_second_try => {
                is_second_try = true;
                continue;
            }
            Err(StartError::Refused(error)) if error.is_io() || error.is_go_away() => {
                return Err(AttemptError::Unreachable(lease, io::Error::other(error)));
            }
            // The connection is sound, and `h2` won't send this head.
            Err(StartError::Refused(error)) => return Err(fatal(lease, ForwardError::Broken(error.into()))),
            Err(StartError::BodyGone) => {
                return Err(fatal(lease, ForwardError::Broken("the body is gone".into())));
            }
        };
        let timer = Box::pin(sleep_until(deadline.expiry()));
        let exchange = Http2Exchange { lease, progress, timer, connection, upload };

        // A caller who leaves drops this future, but the instance works on. The guard keeps its slot.
        let mut guarded = scopeguard::guard(PendingResponse { exchange, response }, PendingResponse::abandon);
        let outcome = poll_fn(|cx| guarded.poll_head(cx)).await;
        let PendingResponse { exchange, response } = ScopeGuard::into_inner(guarded);

        let error = match outcome {
            Ok(Ok(response)) => return Ok(build_response(response, exchange, request)),
            Ok(Err(error)) if was_not_processed(&error) && whole_body.is_some() && !is_second_try => {
                is_second_try = true;
                lease = exchange.lease;
                continue;
            }
            Ok(Err(error)) => exchange.progress.attribute_error(error),
            Err(expired) => expired,
        };
        request.delivery = Delivery::MayHaveRun;
        exchange.fail(&error, NextPart::Head(response));
        return Err(AttemptError::Fatal(error));
    }
}

async fn find_connection(
    pool: &Arc<Pool>,
    lease: &Lease,
    may_share: bool,
    must_be_new: bool,
) -> io::Result<ConnectionUse> {
    let pooled = match (must_be_new, may_share) {
        (true, _) => None,
        (false, true) => pool.share_http2(&lease.endpoint, Instant::now()),
        (false, false) => pool.take_http2(&lease.endpoint),
    };
    let connection = match pooled {
        Some(connection) => connection,
        None => {
            let connection =
                Box::pin(async { Http2Connection::handshake(connect(lease).await?).await }).await?;
            if may_share {
                pool.put_http2(&lease.endpoint, connection.clone());
            }
            connection
        }
    };
    Ok(ConnectionUse::new(connection, (!may_share).then(|| pool.clone())))
}

/// Why nothing was sent.
enum StartError {
    Refused(h2::Error),
    /// An attempt over HTTP/1.1 has taken some of it.
    BodyGone,
}

/// Sends the head, and the body if it is whole. Any other body goes to a task, and can't be sent again.
fn start_stream<B: RequestBody>(
    connection: &mut Http2Connection,
    head: Request<()>,
    whole_body: &Option<Bytes>,
    upload: &mut Upload<B>,
    progress: &SharedProgress,
) -> Result<(ResponseFuture, Option<UploadTask>), StartError> {
    let has_no_body = whole_body.as_ref().is_some_and(Bytes::is_empty);
    let (response, mut stream) =
        connection.sender.send_request(head, has_no_body).map_err(StartError::Refused)?;

    let Some(body) = whole_body else {
        let (peeked, body) = upload.take_body().ok_or(StartError::BodyGone)?;
        return Ok((response, Some(upload::spawn(body, peeked, stream, progress))));
    };
    if !has_no_body {
        // If the stream has failed already, its response gives the error.
        _ = stream.send_data(body.clone(), true);
    }
    Ok((response, None))
}

/// Whether the instance has promised that it didn't start on the request (RFC 9113, section 8.7).
fn was_not_processed(error: &h2::Error) -> bool {
    let is_past_last_stream = error.is_go_away() && error.reason() == Some(Reason::NO_ERROR);
    error.is_remote() && (is_past_last_stream || error.reason() == Some(Reason::REFUSED_STREAM))
}

/// An exchange whose response has no head yet.
struct PendingResponse {
    exchange: Http2Exchange,
    response: ResponseFuture,
}

impl PendingResponse {
    /// What became of the request, or else the limit that has passed.
    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Result<Response<RecvStream>, h2::Error>, ForwardError>> {
        match Pin::new(&mut self.response).poll(cx) {
            Poll::Ready(outcome) => Poll::Ready(Ok(outcome)),
            Poll::Pending => self.exchange.poll_expired(cx).map(Err),
        }
    }

    fn abandon(self) {
        self.exchange.abandon(NextPart::Head(self.response));
    }
}

/// Frees the slot, and counts a failure.
fn fatal(mut lease: Lease, error: ForwardError) -> AttemptError {
    lease.record(Outcome::Failed);
    AttemptError::Fatal(error)
}

fn build_response<B: RequestBody>(
    response: Response<RecvStream>,
    mut exchange: Http2Exchange,
    request: &mut ForwardedRequest<'_, B>,
) -> Response<ResponseBody> {
    let (mut head, body) = response.into_parts();
    let body = ResponseStream::new(body, &head.headers);

    request.record_answer(&mut exchange.lease, head.status);
    let is_event_stream = event_stream::is_event_stream(&head.headers);
    exchange.progress.lock().deadline.note_response(is_event_stream, request.answered_at);
    let is_open_ended = body.remaining.is_none() && !body.is_end_stream();
    let event_stream = (is_event_stream && is_open_ended).then(|| EventStream::begin(&mut exchange.lease));

    head.headers.remove(ROUTE_MISS);
    // The caller's connection may not be HTTP/2.
    head.version = http::Version::default();
    Response::from_parts(head, ResponseBody::http2(Http2Download::new(exchange, body), event_stream))
}
