//! The body of an HTTP/1.1 response, while it is still arriving.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use fissile_http1::BodyDecoder;
use http_body::{Frame, SizeHint};
use tokio::time::Instant;

use super::{
    discard::NextPart,
    exchange::{Http1Exchange, UploadState},
};
use crate::forward::{error::ForwardError, transport::pool::Pool, upload::AnyUpload};

/// The most that one call asks to splice. It keeps a body's remaining length within any `usize`.
#[cfg(target_os = "linux")]
const MAX_SPLICE_BYTES: u64 = 1 << 30;

pub(crate) struct Http1Download {
    /// `None` once the body has ended or failed.
    exchange: Option<Http1Exchange>,
    decoder: BodyDecoder,
    /// The request's body, if the instance answered before it had all been sent.
    upload: Option<Box<dyn AnyUpload>>,
    /// Where the connection goes afterwards, if it can be used again.
    pool: Option<Arc<Pool>>,
    /// When the caller was given the last piece, if it hasn't asked for the next.
    awaiting_caller_since: Option<Instant>,
}

impl Http1Download {
    pub(super) fn new(
        exchange: Http1Exchange,
        decoder: BodyDecoder,
        upload: Option<Box<dyn AnyUpload>>,
        pool: Option<Arc<Pool>>,
    ) -> Self {
        Self { exchange: Some(exchange), decoder, upload, pool, awaiting_caller_since: Some(Instant::now()) }
    }

    pub(crate) fn is_end_stream(&self) -> bool {
        self.decoder.is_done()
    }

    pub(crate) fn size_hint(&self) -> SizeHint {
        self.decoder.remaining().map(SizeHint::with_exact).unwrap_or_default()
    }

    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ForwardError>>> {
        self.exclude_wait_for_caller();
        let frame = ready!(self.poll_exchange(cx));
        match &frame {
            Ok(_) => self.after_piece(),
            Err(error) => self.fail(error),
        }
        Poll::Ready(frame.transpose())
    }

    /// Ends the body here, closes the connection and frees the slot.
    pub(crate) fn close(&mut self) {
        self.exchange = None;
        self.decoder = BodyDecoder::for_length(0);
    }

    /// Goes on with any upload, and gives the next frame or the limit that has passed.
    fn poll_exchange(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, ForwardError>> {
        let Some(exchange) = &mut self.exchange else { return Poll::Ready(Ok(None)) };
        if let Some(upload) = &mut self.upload {
            exchange.poll_upload(&mut **upload, cx)?;
        }

        // The timer is checked before the read, or an instance that never pauses would never time out.
        if exchange.connection.timer.is_elapsed()
            && let Poll::Ready(error) = exchange.poll_expired(cx)
        {
            return Poll::Ready(Err(error));
        }
        match exchange.connection.poll_frame(&mut self.decoder, cx) {
            Poll::Ready(frame) => Poll::Ready(frame),
            Poll::Pending => exchange.poll_expired(cx).map(Err),
        }
    }

    /// Moves the next piece into `pipe`, and gives its size.
    ///
    /// It gives 0 for whatever is out of the ordinary, which [`Self::poll_frame`] then handles or reports.
    #[cfg(target_os = "linux")]
    pub(crate) fn poll_splice(
        &mut self,
        cx: &mut Context<'_>,
        pipe: std::os::fd::BorrowedFd<'_>,
    ) -> Poll<Result<usize, ForwardError>> {
        self.exclude_wait_for_caller();
        let Some(exchange) = &mut self.exchange else { return Poll::Ready(Ok(0)) };
        let Some(remaining @ 1..) = self.decoder.remaining() else { return Poll::Ready(Ok(0)) };
        let is_uploading = exchange.upload_state == UploadState::Sending;
        let connection = &mut exchange.connection;
        if is_uploading || !connection.input.bytes.is_empty() || connection.timer.is_elapsed() {
            return Poll::Ready(Ok(0));
        }

        match connection.socket.poll_splice(cx, pipe, remaining.min(MAX_SPLICE_BYTES) as usize) {
            Poll::Pending => connection.timer.as_mut().poll(cx).map(|()| Ok(0)),
            Poll::Ready(Ok(0)) => Poll::Ready(Ok(0)),
            Poll::Ready(Ok(moved)) => {
                self.decoder = BodyDecoder::for_length(remaining - moved as u64);
                self.after_piece();
                Poll::Ready(Ok(moved))
            }
            Poll::Ready(Err(error)) => {
                let error = ForwardError::Broken(error.into());
                self.fail(&error);
                Poll::Ready(Err(error))
            }
        }
    }

    /// Starts the wait for the caller. After the last piece, it frees the slot and pools the connection.
    fn after_piece(&mut self) {
        let now = Instant::now();
        self.awaiting_caller_since = Some(now);
        if !self.decoder.is_done() {
            return;
        }

        let Some(exchange) = self.exchange.take() else { return };
        if let Some(pool) = &self.pool
            && exchange.upload_state == UploadState::Sent
            && exchange.connection.input.bytes.is_empty()
        {
            pool.put_http1(&exchange.lease.endpoint, exchange.connection, now);
        }
    }

    fn fail(&mut self, error: &ForwardError) {
        if let Some(exchange) = self.exchange.take() {
            exchange.fail(error, NextPart::Body(self.decoder));
        }
    }

    /// The time that the caller took to ask for more is not the function's.
    fn exclude_wait_for_caller(&mut self) {
        if let Some(since) = self.awaiting_caller_since.take()
            && let Some(exchange) = &mut self.exchange
        {
            exchange.deadline.exclude_wait(since, Instant::now());
        }
    }
}

impl Drop for Http1Download {
    fn drop(&mut self) {
        self.exclude_wait_for_caller();
        if let Some(exchange) = self.exchange.take() {
            exchange.abandon(NextPart::Body(self.decoder), self.pool.take());
        }
    }
}
