//! The body of every response that the forwarder gives.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::{
    error::ForwardError, event_stream::EventStream, http1::download::Http1Download,
    http2::download::Http2Download, tunnel::Tunnel,
};

/// A response's body. One that is still arriving holds its lease until it ends. If it is dropped
/// sooner, a task keeps the lease until the instance has finished.
///
/// If the instance fails part-way the body yields an error, never an early end, so that the
/// server aborts the caller's connection. Only an event stream ends early, when it is
/// [told to close](crate::Change::CloseStreams).
pub struct ResponseBody {
    source: BodySource,
}

enum BodySource {
    /// All of it is in memory, and the lease has ended.
    Buffered(Bytes),
    Http1(Box<StreamedBody<Http1Download>>),
    Http2(Box<StreamedBody<Http2Download>>),
    /// The body of a 101, which is empty.
    Tunnel(Box<Tunnel>),
}

type FailureHook = Box<dyn FnOnce(&ForwardError) + Send + Sync>;

struct StreamedBody<D> {
    download: D,
    event_stream: Option<EventStream>,
    on_failure: Option<FailureHook>,
}

impl<D> StreamedBody<D> {
    fn new(download: D, event_stream: Option<EventStream>) -> Box<Self> {
        Box::new(Self { download, event_stream, on_failure: None })
    }

    /// Whether this is an event stream that must end now.
    fn must_close(&mut self, cx: &mut Context<'_>) -> bool {
        self.event_stream.take_if(|stream| stream.poll_end(cx).is_ready()).is_some()
    }

    fn note_frame(&mut self, frame: &mut Option<Result<Frame<Bytes>, ForwardError>>) {
        match frame {
            Some(Ok(frame)) => {
                if let Some(stream) = &mut self.event_stream
                    && let Some(data) = frame.data_mut()
                {
                    stream.note_data(data);
                }
            }
            Some(Err(error)) => {
                // A stream that has failed must not be ended as if it were whole.
                self.event_stream = None;
                self.report_failure(error);
            }
            None => {}
        }
    }

    fn report_failure(&mut self, error: &ForwardError) {
        if let Some(hook) = self.on_failure.take() {
            hook(error);
        }
    }
}

impl ResponseBody {
    pub(super) fn http1(download: Http1Download, event_stream: Option<EventStream>) -> Self {
        Self { source: BodySource::Http1(StreamedBody::new(download, event_stream)) }
    }

    pub(super) fn http2(download: Http2Download, event_stream: Option<EventStream>) -> Self {
        Self { source: BodySource::Http2(StreamedBody::new(download, event_stream)) }
    }

    pub(super) fn tunnel(tunnel: Tunnel) -> Self {
        Self { source: BodySource::Tunnel(Box::new(tunnel)) }
    }

    /// The tunnel of a 101 response to a request that had [`RunsTunnels`](super::RunsTunnels).
    pub fn into_tunnel(self) -> Option<Box<Tunnel>> {
        match self.source {
            BodySource::Tunnel(tunnel) => Some(tunnel),
            _ => None,
        }
    }

    /// Where to put a function that is called if the body fails. A buffered body can't fail, and has none.
    #[cfg(feature = "service")]
    pub(crate) fn failure_hook(&mut self) -> Option<&mut Option<FailureHook>> {
        match &mut self.source {
            BodySource::Buffered(_) | BodySource::Tunnel(_) => None,
            BodySource::Http1(body) => Some(&mut body.on_failure),
            BodySource::Http2(body) => Some(&mut body.on_failure),
        }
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
        let BodySource::Http1(body) = &mut self.source else { return Poll::Ready(Ok(0)) };
        let moved = ready!(body.download.poll_splice(cx, pipe));
        if let Err(error) = &moved {
            body.report_failure(error);
        }
        Poll::Ready(moved)
    }
}

impl Default for ResponseBody {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl From<Bytes> for ResponseBody {
    fn from(bytes: Bytes) -> Self {
        Self { source: BodySource::Buffered(bytes) }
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
        match &mut self.get_mut().source {
            BodySource::Tunnel(_) => Poll::Ready(None),
            BodySource::Buffered(bytes) if bytes.is_empty() => Poll::Ready(None),
            BodySource::Buffered(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            BodySource::Http1(body) => {
                if body.must_close(cx) {
                    body.download.close();
                }
                let mut frame = ready!(body.download.poll_frame(cx));
                body.note_frame(&mut frame);
                Poll::Ready(frame)
            }
            BodySource::Http2(body) => {
                if body.must_close(cx) {
                    body.download.close();
                }
                let mut frame = ready!(body.download.poll_frame(cx));
                body.note_frame(&mut frame);
                Poll::Ready(frame)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            BodySource::Buffered(bytes) => bytes.is_empty(),
            BodySource::Tunnel(_) => true,
            BodySource::Http1(body) => body.download.is_end_stream(),
            BodySource::Http2(body) => body.download.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            BodySource::Buffered(bytes) => SizeHint::with_exact(bytes.len() as u64),
            BodySource::Tunnel(_) => SizeHint::with_exact(0),
            BodySource::Http1(body) => body.download.size_hint(),
            BodySource::Http2(body) => body.download.size_hint(),
        }
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").field("size", &self.size_hint().exact()).finish_non_exhaustive()
    }
}
