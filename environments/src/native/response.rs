//! The runtime's responses, whose bodies are either whole or sent as they come.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame};
use tokio::sync::mpsc;

pub(crate) const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub(crate) type ResponseBody = Either<Full<Bytes>, StreamedBody>;

/// An error from the sender breaks the connection, so that a failed body can't pass for complete.
pub(crate) struct StreamedBody {
    pieces: mpsc::Receiver<io::Result<Bytes>>,
}

impl Body for StreamedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.pieces.poll_recv(cx).map_ok(Frame::data)
    }
}

pub(crate) fn new(
    status: StatusCode,
    content_type: &'static str,
    body: ResponseBody,
) -> Response<ResponseBody> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) fn text(status: StatusCode, message: String) -> Response<ResponseBody> {
    new(status, PLAIN_TEXT, whole_body(message.into()))
}

pub(crate) fn not_loaded() -> Response<ResponseBody> {
    text(StatusCode::INTERNAL_SERVER_ERROR, "the function is not loaded".into())
}

pub(crate) fn whole_body(content: Bytes) -> ResponseBody {
    Either::Left(Full::new(content))
}

/// The body ends when the channel's sender is dropped.
pub(crate) fn streamed_body(pieces: mpsc::Receiver<io::Result<Bytes>>) -> ResponseBody {
    Either::Right(StreamedBody { pieces })
}

/// A body without content, which ends when `event` has happened.
pub(crate) fn empty_body_until(event: impl Future<Output: Send> + Send + 'static) -> ResponseBody {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        tokio::select! {
            _ = event => {}
            () = sender.closed() => {}
        }
    });
    streamed_body(receiver)
}
