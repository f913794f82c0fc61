//! Serves an HTTP/2 connection with hyper, and applies the send timeout to each of its streams.

use std::{
    cell::Cell,
    convert::Infallible,
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use fissile_http1::Malformed;
use http::{Method, Request, Response, header, request::Parts};
use http_body::{Body, Frame, SizeHint};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::TokioIo;
use router_core::forward::{ForwardError, ResponseBody};
use tokio::time::{Sleep, sleep};

use super::socket::{Socket, Transport};
use crate::{
    context::ConnectionContext,
    message::{IncomingBody, reply},
    request::{self, Exchange},
};

const MAX_STREAMS: u32 = 256;
/// How much of an upload a caller may send ahead of its function.
const STREAM_WINDOW_BYTES: u32 = 256 * 1024;
/// Room for every stream's window, so that held uploads can't stall the connection's other streams.
const CONNECTION_WINDOW_BYTES: u32 = MAX_STREAMS * STREAM_WINDOW_BYTES;

pub(super) async fn serve(socket: &mut Socket<impl Transport>, connection: &Arc<ConnectionContext>) {
    let limits = &connection.server().options.limits;
    let mut builder = http2::Builder::new(StreamExecutor { send_timeout: limits.send_timeout });
    builder.max_concurrent_streams(MAX_STREAMS);
    builder.max_header_list_size(limits.max_header_bytes);
    builder.initial_stream_window_size(STREAM_WINDOW_BYTES);
    builder.initial_connection_window_size(CONNECTION_WINDOW_BYTES);

    let service = service_fn(|request| handle(Exchange::begin(connection), request));
    let mut serving = pin!(builder.serve_connection(TokioIo::new(socket), service));

    // No waker is needed for a request to close: `timeouts::enforce` polls again after making it.
    let mut has_started_closing = false;
    poll_fn(|cx| {
        // hyper is polled before it is told to close, so that it takes up a request that has already arrived.
        while serving.as_mut().poll(cx).is_pending() {
            if has_started_closing || !connection.activity.is_closing() {
                return Poll::Pending;
            }
            has_started_closing = true;
            serving.as_mut().graceful_shutdown();
        }
        Poll::Ready(())
    })
    .await;
}

/// The exchange has begun before the stream's task first runs, so the connection counts as busy from the
/// moment that hyper has a request.
async fn handle(
    mut exchange: Exchange,
    request: Request<Incoming>,
) -> Result<Response<ExchangeBody>, Infallible> {
    let (mut head, body) = request.into_parts();
    let body =
        if body.is_end_stream() { IncomingBody::Buffered(Bytes::new()) } else { IncomingBody::Http2(body) };

    let mut response = match check_host_headers(&head) {
        Ok(()) => request::handle(&mut exchange, &mut head, body).await,
        Err(error) => reply::malformed(error),
    };
    // Over HTTP/2, hyper would send the body of a response to HEAD.
    if head.method == Method::HEAD {
        replace_body_with_its_length(&mut response);
    }
    Ok(response.map(|body| ExchangeBody { body, exchange }))
}

/// A request may have `Host` in place of an authority, and the same rules then apply as in HTTP/1.
fn check_host_headers(request: &Parts) -> Result<(), Malformed> {
    let mut hosts = request.headers.get_all(header::HOST).iter();
    match (hosts.next(), hosts.next()) {
        (_, Some(_)) => Err(Malformed::Ambiguous("more than one Host header")),
        (Some(host), None) if !host.as_bytes().is_ascii() => Err(Malformed::Invalid("Host header")),
        _ => Ok(()),
    }
}

fn replace_body_with_its_length(response: &mut Response<ResponseBody>) {
    let body = std::mem::take(response.body_mut());
    if let Some(length @ 1..) = body.size_hint().exact() {
        response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    }
}

/// A response's body that owns its exchange, so that the exchange ends when hyper drops the body.
struct ExchangeBody {
    body: ResponseBody,
    exchange: Exchange,
}

impl Body for ExchangeBody {
    type Data = Bytes;
    type Error = ForwardError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ForwardError>>> {
        let Self { body, exchange } = self.get_mut();
        let frame = exchange.poll_response_frame(body, cx);
        LAST_BODY_POLL.set(if frame.is_ready() { BodyPoll::Ready } else { BodyPoll::Pending });
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// What a response's body last answered, during one poll of a stream's task.
#[derive(Clone, Copy)]
enum BodyPoll {
    NotPolled,
    Ready,
    Pending,
}

thread_local! {
    /// Tells [`StreamExecutor`] whether a stream is waiting for the caller or for the instance. hyper's stream
    /// future is opaque, so the executor has no other way to reach the body inside it.
    static LAST_BODY_POLL: Cell<BodyPoll> = const { Cell::new(BodyPoll::NotPolled) };
}

/// Runs each HTTP/2 stream as a task, with a send timeout of its own.
///
/// A caller can stall one stream by flow control without blocking the socket. The connection's timeouts
/// wouldn't notice, and the stream would keep its slot for ever.
#[derive(Clone, Copy)]
struct StreamExecutor {
    send_timeout: Duration,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        // The stream is boxed because spawning moves a task's future several times.
        let mut stream = Box::pin(stream);
        let send_timeout = self.send_timeout;
        let mut send_deadline: Option<Pin<Box<Sleep>>> = None;

        tokio::spawn(poll_fn(move |cx| {
            LAST_BODY_POLL.set(BodyPoll::NotPolled);
            if stream.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }

            match LAST_BODY_POLL.get() {
                // hyper has a frame and didn't ask for the next, so it is waiting for the caller.
                BodyPoll::Ready => send_deadline = Some(Box::pin(sleep(send_timeout))),
                // hyper is waiting for the instance.
                BodyPoll::Pending => send_deadline = None,
                // hyper is waiting for whatever it was waiting for before.
                BodyPoll::NotPolled => {}
            }

            // When the deadline passes, the task ends, and dropping the stream resets it.
            match &mut send_deadline {
                Some(deadline) => deadline.as_mut().poll(cx),
                None => Poll::Pending,
            }
        }));
    }
}
