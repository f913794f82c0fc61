//! The body of every response that the forwarder gives.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::{ForwardError, decode::Decoder, http1, http2};

/// A response's body. One that is still arriving holds its lease until it ends or is dropped.
///
/// If the instance fails part-way the body yields an error, never an early end, so that the
/// server aborts the caller's connection.
pub struct ResponseBody(Kind);

enum Kind {
    Whole(Bytes),
    Http1(Box<http1::Download>),
    Http2(Box<http2::Download>),
}

impl ResponseBody {
    pub(super) fn http1(download: http1::Download) -> Self {
        Self(Kind::Http1(Box::new(download)))
    }

    pub(super) fn http2(download: http2::Download) -> Self {
        Self(Kind::Http2(Box::new(download)))
    }
}

#[cfg(target_os = "linux")]
impl ResponseBody {
    /// Moves the next piece of the body into `pipe`, which must be empty, without copying it.
    ///
    /// Gives the number of bytes moved. 0 means that the next piece, or the end, must be taken as a
    /// frame: only a body of known length, from an HTTP/1.1 instance, can be moved this way.
    pub fn poll_splice(
        &mut self,
        cx: &mut Context<'_>,
        pipe: std::os::fd::BorrowedFd<'_>,
    ) -> Poll<Result<usize, ForwardError>> {
        match &mut self.0 {
            Kind::Http1(download) => download.poll_splice(cx, pipe),
            _ => Poll::Ready(Ok(0)),
        }
    }
}

impl Default for ResponseBody {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl From<Bytes> for ResponseBody {
    fn from(bytes: Bytes) -> Self {
        Self(Kind::Whole(bytes))
    }
}

impl From<String> for ResponseBody {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = ForwardError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ForwardError>>> {
        match &mut self.get_mut().0 {
            Kind::Whole(bytes) => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))))
            }
            Kind::Http1(download) => download.poll_frame(cx),
            Kind::Http2(download) => download.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole(bytes) => bytes.is_empty(),
            Kind::Http1(download) => download.decoder == Decoder::Done,
            Kind::Http2(download) => download.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Kind::Http1(download) => match download.decoder {
                Decoder::Length(left) => SizeHint::with_exact(left),
                Decoder::Done => SizeHint::with_exact(0),
                _ => SizeHint::default(),
            },
            Kind::Http2(download) => download.body.size_hint(),
        }
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").field("size", &self.size_hint().exact()).finish_non_exhaustive()
    }
}
