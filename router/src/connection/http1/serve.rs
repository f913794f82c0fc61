//! The loop of an HTTP/1 connection: wait for a request, parse it, handle it, and write its response.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use fissile_http1::{
    Malformed, RequestHead, RequestParser,
    encode::{self, Framing, InReplyTo},
};
use http::{Method, Request, StatusCode, Uri, Version, request::Parts};
use http_body::Body;
use http_body_util::BodyExt;
use router_core::forward::{RunsTunnels, Tunnel};
use tokio::io::AsyncWriteExt;

use super::{duplex::Duplex, request_body, response_body};
use crate::{
    connection::socket::{Socket, Transport},
    context::ConnectionContext,
    message::{IncomingBody, reply},
    request::{Exchange, handle},
};

/// Enough of HTTP/2's connection preface to tell it from an HTTP/1 request.
const HTTP2_PREFACE_START: &[u8] = b"PRI ";

/// Why a connection carries no more HTTP/1.
pub(in crate::connection) enum Http1Exit {
    /// Nothing more is expected from the caller.
    Closed,
    /// The last response has been sent, and the caller may not have finished sending.
    CallerMayBeSending,
    /// The connection starts with it, and it is still in the socket's input.
    FoundHttp2Preface,
    /// A 101 has been sent.
    Upgraded(Box<Tunnel>),
}

enum NextRequest {
    Head(RequestHead),
    Malformed(Malformed),
    Http2Preface,
    /// The caller has left, or the connection has been asked to close.
    None,
}

pub(in crate::connection) async fn serve<S: Transport>(
    socket: &mut Socket<S>,
    connection: &Arc<ConnectionContext>,
) -> io::Result<Http1Exit> {
    let mut parser = RequestParser::new(connection.server().options.limits.max_header_bytes as usize);
    let mut duplex = Duplex::new(socket);
    // Every request of the connection reuses this, so that none has to allocate a header map.
    let (mut parts, ()) = Request::new(()).into_parts();
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;

    // The futures of the rarer steps are boxed, to keep the connection's task small.
    loop {
        let next = poll_fn(|cx| poll_next_request(duplex.socket, &mut parser, &mut parts, connection, cx));
        let head = match next.await {
            NextRequest::Head(head) => head,
            NextRequest::Malformed(error) => return Box::pin(refuse(&mut duplex, error)).await,
            NextRequest::Http2Preface => return Ok(Http1Exit::FoundHttp2Preface),
            NextRequest::None => {
                duplex.socket.shutdown().await?;
                return Ok(Http1Exit::Closed);
            }
        };

        let exchange = Exchange::begin(connection);
        if let Some(length) = request_body::length_worth_waiting_for(&head, &duplex.socket.input.bytes) {
            Box::pin(request_body::wait_for_small_body(duplex.socket, length)).await?;
        }
        let body = match request_body::begin(&head, &mut duplex.socket.input.bytes, &waker) {
            Ok((body, upload)) => {
                duplex.upload = upload;
                body
            }
            Err(error) => return Box::pin(refuse(&mut duplex, error)).await,
        };

        if let Some(exit) = respond(&mut duplex, exchange, &mut parts, head, body).await? {
            return Ok(exit);
        }
        duplex.finish_request();
    }
}

fn poll_next_request(
    socket: &mut Socket<impl Transport>,
    parser: &mut RequestParser,
    parts: &mut Parts,
    connection: &ConnectionContext,
    cx: &mut Context<'_>,
) -> Poll<NextRequest> {
    let activity = &connection.activity;
    loop {
        let input = &mut socket.input.bytes;
        if !input.is_empty() {
            if !activity.has_had_request() && input.starts_with(HTTP2_PREFACE_START) {
                return Poll::Ready(NextRequest::Http2Preface);
            }
            match parser.parse(input, parts) {
                Ok(Some(head)) => return Poll::Ready(NextRequest::Head(head)),
                Err(error) => return Poll::Ready(NextRequest::Malformed(error)),
                // The parser has skipped a stray line break.
                Ok(None) if input.is_empty() => {}
                Ok(None) => activity.set_reading_head(),
            }
        }

        // The read comes first, so that a closing connection still serves a request that has arrived.
        match socket.poll_read_more(cx) {
            Poll::Ready(Ok(())) => {}
            Poll::Ready(Err(_)) => return Poll::Ready(NextRequest::None),
            Poll::Pending if activity.is_closing() && socket.input.bytes.is_empty() => {
                return Poll::Ready(NextRequest::None);
            }
            Poll::Pending => return Poll::Pending,
        }
    }
}

/// Handles one request and sends its response. `None` means that another request may follow.
async fn respond<S: Transport>(
    duplex: &mut Duplex<'_, S>,
    mut exchange: Exchange,
    parts: &mut Parts,
    head: RequestHead,
    request_body: IncomingBody,
) -> io::Result<Option<Http1Exit>> {
    if head.may_upgrade {
        parts.extensions.insert(RunsTunnels);
    }

    // These blocks end the lives of the handler's future and of the response's head. The connection's
    // task would otherwise keep room for both while it sends the body.
    let is_upgrade;
    let framing;
    let mut keep_alive;
    let mut body = {
        let mut response = {
            let mut handling = pin!(handle(&mut exchange, parts, request_body));
            // A hang-up drops the handler's future, which takes a held request out of its queue.
            poll_fn(|cx| duplex.poll_step(cx, |cx| handling.as_mut().poll(cx))).await?
        };

        is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        keep_alive =
            head.keep_alive && duplex.has_read_request() && !exchange.connection.server().is_shutting_down();
        duplex.withhold_continue();
        let request = InReplyTo { method: &parts.method, version: parts.version, keep_alive };
        let length = response.body().size_hint().exact();
        framing =
            encode::response_head(&mut duplex.output, response.status(), response.headers(), length, request);
        keep_alive &= framing != Framing::UntilClose;

        // The next request reuses the response's header map. The URI and the header values point into
        // read buffers, which can't be reused until they are dropped.
        parts.headers = std::mem::take(response.headers_mut());
        parts.headers.clear();
        parts.uri = Uri::default();
        parts.extensions.clear();
        response.into_body()
    };

    let body_outcome =
        response_body::send(duplex, &mut exchange, &mut body, framing, head.accepts_trailers).await;

    // The body holds the lease. It is dropped before the last write, so that the slot is free by the
    // time that the caller can send its next request.
    let tunnel = body.into_tunnel();
    drop(exchange);

    if let Err(error) = body_outcome {
        Box::pin(abort(duplex, framing)).await?;
        return Err(error);
    }
    if keep_alive || is_upgrade {
        duplex.write_with(Bytes::new()).await?;
        return Ok(is_upgrade.then(|| tunnel.map_or(Http1Exit::Closed, Http1Exit::Upgraded)));
    }

    close(duplex).await?;
    let has_finished_sending =
        !head.keep_alive && duplex.has_read_request() && duplex.socket.input.bytes.is_empty();
    Ok(Some(if has_finished_sending { Http1Exit::Closed } else { Http1Exit::CallerMayBeSending }))
}

/// Sends what came before a body's failure. The response must then not look whole.
async fn abort(duplex: &mut Duplex<'_, impl Transport>, framing: Framing) -> io::Result<()> {
    if framing == Framing::UntilClose {
        // Closing now resets the connection.
        duplex.socket.stream.tcp().set_zero_linger()?;
    }
    duplex.write_with(Bytes::new()).await
}

/// Answers a request that can't be read. Nobody knows where the next one would start.
async fn refuse(duplex: &mut Duplex<'_, impl Transport>, error: Malformed) -> io::Result<Http1Exit> {
    let (head, body) = reply::malformed(error).into_parts();
    let text = body.collect().await.map_err(io::Error::other)?.to_bytes();

    let request = InReplyTo { method: &Method::GET, version: Version::HTTP_11, keep_alive: false };
    encode::response_head(&mut duplex.output, head.status, &head.headers, Some(text.len() as u64), request);
    duplex.output.extend_from_slice(&text);
    close(duplex).await?;
    Ok(Http1Exit::CallerMayBeSending)
}

/// Writes the rest of the output, and shuts the writing side down.
async fn close(duplex: &mut Duplex<'_, impl Transport>) -> io::Result<()> {
    let written = duplex.socket.try_write_last(&duplex.output);
    duplex.output.drain(..written);
    duplex.write_with(Bytes::new()).await?;
    duplex.socket.shutdown().await
}
