//! Both directions of an HTTP/1 connection during one request.
//!
//! Whatever the connection waits for, it goes on with the request's body. Otherwise a caller that sends
//! everything before it reads, and a function that answers as it reads, would wait for each other.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use fissile_http1::encode;
use tokio::io::AsyncWrite;

use super::request_body::Upload;
use crate::connection::socket::{Socket, Transport};

/// The most capacity that the output buffer keeps between requests.
const KEPT_OUTPUT_BYTES: usize = 8 * 1024;

pub(super) struct Duplex<'a, S> {
    pub(super) socket: &'a mut Socket<S>,
    /// What has yet to be written.
    pub(super) output: Vec<u8>,
    /// Set if the request's body didn't come with its head.
    pub(super) upload: Option<Box<Upload>>,
}

impl<'a, S: Transport> Duplex<'a, S> {
    pub(super) fn new(socket: &'a mut Socket<S>) -> Self {
        Self { socket, output: Vec::new(), upload: None }
    }

    /// Whether the input has got past the request, so that the next one could be read.
    pub(super) fn has_read_request(&self) -> bool {
        self.upload.as_ref().is_none_or(|upload| upload.is_complete())
    }

    /// Call it before the response's head is written, since nothing may come between that and its body.
    pub(super) fn withhold_continue(&mut self) {
        if let Some(upload) = &mut self.upload {
            upload.awaits_continue = false;
        }
    }

    /// Polls `step`, which may read the request's body. While it waits, the output is written. A hang-up is
    /// an error.
    #[inline]
    pub(super) fn poll_step<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            if let Poll::Ready(outcome) = step(cx) {
                return Poll::Ready(Ok(outcome));
            }
            if self.upload.is_some() && self.poll_upload(cx)?.is_ready() {
                continue;
            }

            if !self.output.is_empty() || S::IS_ENCRYPTED {
                _ = self.poll_write(&mut Bytes::new(), cx)?;
            }
            // An upload that is waiting for input sees a hang-up by itself.
            if self.upload.as_ref().is_some_and(|upload| upload.is_wanted()) {
                return Poll::Pending;
            }
            return self.socket.poll_hang_up(cx).map(Err);
        }
    }

    /// Writes the output and then `data`, without copying them together.
    pub(super) async fn write_with(&mut self, mut data: Bytes) -> io::Result<()> {
        let writing = poll_fn(|cx| {
            let written = self.poll_write(&mut data, cx);
            if written.is_pending() {
                // A reader in another task may be waiting for a piece.
                _ = self.poll_upload(cx)?;
            }
            written
        });
        let outcome = writing.await;
        if outcome.is_err() {
            // Nothing may be written after a gap.
            self.output.clear();
        }
        outcome
    }

    /// Lets go of the request's body, and of the memory that a large request or response needed.
    pub(super) fn finish_request(&mut self) {
        self.upload = None;
        self.output.shrink_to(KEPT_OUTPUT_BYTES);
        self.socket.input.shrink();
    }

    /// Ready when the body's reader has been given something. If it wants nothing, this registers no waker.
    fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(upload) = self.upload.as_mut().filter(|upload| upload.is_wanted()) else {
            return Poll::Pending;
        };
        if std::mem::take(&mut upload.awaits_continue) {
            self.output.extend_from_slice(encode::CONTINUE);
        }
        upload.poll_send_piece(self.socket, cx)
    }

    fn poll_write(&mut self, data: &mut Bytes, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() || !data.is_empty() {
            let socket = Pin::new(&mut *self.socket);
            let written = if data.is_empty() {
                ready!(socket.poll_write(cx, &self.output))?
            } else {
                ready!(socket.poll_write_vectored(cx, &[IoSlice::new(&self.output), IoSlice::new(data)]))?
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }

            let from_output = written.min(self.output.len());
            self.output.drain(..from_output);
            data.advance(written - from_output);
        }
        // TLS keeps what the socket wouldn't take.
        Pin::new(&mut *self.socket).poll_flush(cx)
    }
}
