//! The body of an HTTP/2 response, while it is still arriving.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::time::Instant;

use super::{discard::NextPart, exchange::Http2Exchange, response_stream::ResponseStream};
use crate::forward::error::ForwardError;

pub(crate) struct Http2Download {
    /// `None` once the body has ended or failed.
    stream: Option<OpenStream>,
    /// Whether it has ended without failing.
    is_complete: bool,
    /// When the caller was given the last piece, if it hasn't asked for the next.
    awaiting_caller_since: Option<Instant>,
}

struct OpenStream {
    exchange: Http2Exchange,
    body: ResponseStream,
}

impl Http2Download {
    pub(super) fn new(exchange: Http2Exchange, body: ResponseStream) -> Self {
        if body.is_end_stream() {
            exchange.finish();
            return Self { stream: None, is_complete: true, awaiting_caller_since: None };
        }
        Self {
            stream: Some(OpenStream { exchange, body }),
            is_complete: false,
            awaiting_caller_since: Some(Instant::now()),
        }
    }

    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ForwardError>>> {
        self.exclude_wait_for_caller();
        let Some(stream) = &mut self.stream else { return Poll::Ready(None) };

        let frame = ready!(stream.poll_frame(cx));
        match &frame {
            Some(Ok(frame)) if frame.is_data() && !stream.body.is_end_stream() => {
                self.awaiting_caller_since = Some(Instant::now());
            }
            // The last data, the trailers, or the end.
            Some(Ok(_)) | None => self.finish(),
            Some(Err(error)) => self.fail(error),
        }
        Poll::Ready(frame)
    }

    pub(crate) fn is_end_stream(&self) -> bool {
        match &self.stream {
            Some(stream) => stream.body.is_end_stream(),
            None => self.is_complete,
        }
    }

    pub(crate) fn size_hint(&self) -> SizeHint {
        match &self.stream {
            Some(stream) => stream.body.remaining.map(SizeHint::with_exact).unwrap_or_default(),
            None => SizeHint::with_exact(0),
        }
    }

    /// Ends the body here, resets the stream and frees the slot.
    pub(crate) fn close(&mut self) {
        self.stream = None;
        self.is_complete = true;
    }

    fn finish(&mut self) {
        if let Some(stream) = self.stream.take() {
            stream.exchange.finish();
        }
        self.is_complete = true;
    }

    fn fail(&mut self, error: &ForwardError) {
        if let Some(stream) = self.stream.take() {
            stream.exchange.fail(error, NextPart::Body(stream.body));
        }
    }

    /// The time that the caller took to ask for more is not the function's.
    fn exclude_wait_for_caller(&mut self) {
        if let Some(since) = self.awaiting_caller_since.take()
            && let Some(stream) = &self.stream
        {
            stream.exchange.progress.lock().deadline.exclude_wait(since, Instant::now());
        }
    }
}

impl OpenStream {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ForwardError>>> {
        // The timer is checked before the read, or an instance that never pauses would never time out.
        if let Poll::Ready(error) = self.exchange.poll_expired(cx) {
            return Poll::Ready(Some(Err(error)));
        }
        self.body.poll_frame(cx).map_err(|error| self.exchange.progress.attribute_error(error))
    }
}

impl Drop for Http2Download {
    fn drop(&mut self) {
        self.exclude_wait_for_caller();
        if let Some(stream) = self.stream.take()
            && !stream.body.is_end_stream()
        {
            stream.exchange.abandon(NextPart::Body(stream.body));
        }
    }
}
