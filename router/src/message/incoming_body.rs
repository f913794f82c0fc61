//! A request's body, however it reaches the router.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Limited;
use hyper::body::Incoming;

use super::{body_capture::SharedBodyCapture, body_channel::BodyReceiver};

pub(crate) type BodyError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) enum IncomingBody {
    /// All in memory: it is empty, came with its head, or was read to check its signature.
    Buffered(Bytes),
    /// Still arriving over HTTP/1.
    Http1(BodyReceiver),
    /// Still arriving over HTTP/2.
    Http2(Incoming),
    /// Still arriving, and cut off at the limit of its route's policy.
    Limited(Box<Limited<IncomingBody>>),
    /// Still arriving, and copied for a recording as it is read.
    Captured { body: Box<IncomingBody>, capture: SharedBodyCapture },
}

impl IncomingBody {
    /// Makes the body fail when it grows past `max_bytes`.
    pub(crate) fn limit(&mut self, max_bytes: usize) {
        let is_known_to_fit = self.size_hint().upper().is_some_and(|length| length <= max_bytes as u64);
        if !is_known_to_fit {
            let body = std::mem::replace(self, Self::Buffered(Bytes::new()));
            *self = Self::Limited(Box::new(Limited::new(body, max_bytes)));
        }
    }

    /// Starts copying the body. A body that is in memory is copied at once.
    pub(crate) fn capture(&mut self) -> SharedBodyCapture {
        let capture = SharedBodyCapture::default();

        if let Self::Buffered(bytes) = self {
            let mut captured = capture.lock();
            captured.append(bytes);
            captured.has_ended = true;
        } else if self.is_end_stream() {
            capture.lock().has_ended = true;
        } else {
            let body = std::mem::replace(self, Self::Buffered(Bytes::new()));
            *self = Self::Captured { body: Box::new(body), capture: capture.clone() };
        }
        capture
    }
}

impl Body for IncomingBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        match self.get_mut() {
            Self::Buffered(bytes) if bytes.is_empty() => Poll::Ready(None),
            Self::Buffered(bytes) => {
                let frame = Frame::data(std::mem::take(bytes));
                Poll::Ready(Some(Ok(frame)))
            }
            Self::Http1(body) => body.poll_frame(cx).map_err(Into::into),
            Self::Http2(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Self::Limited(body) => Pin::new(&mut **body).poll_frame(cx),
            Self::Captured { body, capture } => {
                let frame = ready!(Pin::new(&mut **body).poll_frame(cx));
                capture.lock().note_frame(frame.as_ref(), body.is_end_stream());
                Poll::Ready(frame)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Buffered(bytes) => bytes.is_empty(),
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(body) => body.is_end_stream(),
            Self::Limited(body) => body.is_end_stream(),
            Self::Captured { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Buffered(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Http1(body) => body.size_hint(),
            Self::Http2(body) => body.size_hint(),
            // `Limited` would give its limit as the exact length of a longer body.
            Self::Limited(_) => SizeHint::default(),
            Self::Captured { body, .. } => body.size_hint(),
        }
    }
}
