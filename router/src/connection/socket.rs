//! A caller's socket. It buffers input, notices a hang-up, and reports its progress to the timeouts.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Buf;
use fissile_http1::ReadBuffer;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::server::TlsStream;

use super::linger;
use crate::context::ConnectionContext;

/// A vectored write of up to this size is copied into one piece, which the kernel takes more cheaply.
const MAX_JOINED_WRITE_BYTES: usize = 1024;

/// A plain or encrypted stream.
pub(super) trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    const IS_ENCRYPTED: bool;

    fn tcp(&self) -> &TcpStream;
}

impl Transport for TcpStream {
    const IS_ENCRYPTED: bool = false;

    fn tcp(&self) -> &TcpStream {
        self
    }
}

impl Transport for Box<TlsStream<TcpStream>> {
    const IS_ENCRYPTED: bool = true;

    fn tcp(&self) -> &TcpStream {
        let (tcp, _tls_session) = self.get_ref();
        tcp
    }
}

pub(super) struct Socket<S> {
    pub(super) stream: S,
    /// Input that has been taken from the stream and not yet used. Reading the socket gives this first.
    pub(super) input: ReadBuffer,
    connection: Arc<ConnectionContext>,
}

impl<S: Transport> Socket<S> {
    pub(super) fn new(stream: S, connection: Arc<ConnectionContext>) -> Self {
        Self { stream, input: ReadBuffer::default(), connection }
    }

    /// Adds to `input`, which grows if need be. The end of the stream is an error.
    pub(super) fn poll_read_more(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.input.make_room();
        ready!(self.poll_read_into_spare_capacity(cx))?;
        self.input.note_read();
        Poll::Ready(Ok(()))
    }

    /// Waits for the caller to hang up. What it sends meanwhile is kept, as far as `input` has room.
    pub(super) fn poll_hang_up(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        while self.input.spare_capacity() > 0 {
            if let Err(error) = ready!(self.poll_read_into_spare_capacity(cx)) {
                return Poll::Ready(error);
            }
        }

        if self.has_hung_up(cx) {
            Poll::Ready(io::ErrorKind::ConnectionAborted.into())
        } else {
            Poll::Pending
        }
    }

    /// Lets the caller finish sending, once the writing side has been shut down. A connection that
    /// is closed for being idle, or because the router stops, doesn't wait.
    pub(super) async fn linger(&mut self) {
        let activity = &self.connection.activity;
        if !activity.is_closing() {
            activity.set_lingering();
            linger::discard_input(&mut self.stream).await;
        }
    }

    /// Writes what it can of the connection's last bytes at once, and returns how many that was. The kernel
    /// keeps the end of them for the packet that closes the connection, so a shutdown must follow.
    #[cfg(target_os = "linux")]
    pub(super) fn try_write_last(&self, bytes: &[u8]) -> usize {
        use rustix::net::{SendFlags, send};

        if S::IS_ENCRYPTED {
            return 0;
        }
        // An ordinary write then waits for room, or reports the error.
        send(self.stream.tcp(), bytes, SendFlags::MORE | SendFlags::NOSIGNAL).unwrap_or(0)
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn try_write_last(&self, _bytes: &[u8]) -> usize {
        0
    }

    fn poll_read_into_spare_capacity(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let bytes_read = ready!(pin!(self.stream.read_buf(&mut self.input.bytes)).poll(cx))?;
        if bytes_read == 0 {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        Poll::Ready(Ok(()))
    }

    /// Asks Tokio's reactor, so it reads nothing and makes no system call.
    ///
    /// While the kernel holds unread input, the socket is already readable and a hang-up doesn't wake
    /// the task. It is then seen at the next tick of the connection's timeouts.
    fn has_hung_up(&self, cx: &mut Context<'_>) -> bool {
        let tcp = self.stream.tcp();
        if tcp.poll_read_ready(cx).is_pending() {
            return false;
        }

        match pin!(tcp.ready(Interest::READABLE)).poll(cx) {
            Poll::Ready(Ok(readiness)) => readiness.is_read_closed(),
            Poll::Ready(Err(_)) | Poll::Pending => false,
        }
    }
}

impl<S: Transport> AsyncRead for Socket<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let socket = self.get_mut();
        let input = &mut socket.input.bytes;
        if input.is_empty() {
            return Pin::new(&mut socket.stream).poll_read(cx, buffer);
        }

        let length = input.len().min(buffer.remaining());
        buffer.put_slice(&input[..length]);
        input.advance(length);
        // HTTP/2 and tunnels have read buffers of their own, so this one is freed.
        if input.is_empty() {
            socket.input = ReadBuffer::default();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Transport> AsyncWrite for Socket<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.connection.activity.note_write(&outcome);
        outcome
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let total_bytes: usize = slices.iter().map(|slice| slice.len()).sum();
        if total_bytes <= MAX_JOINED_WRITE_BYTES {
            let mut joined = [0; MAX_JOINED_WRITE_BYTES];
            let mut length = 0;
            for slice in slices {
                joined[length..][..slice.len()].copy_from_slice(slice);
                length += slice.len();
            }
            return self.poll_write(cx, &joined[..length]);
        }

        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.connection.activity.note_write(&outcome);
        outcome
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // TLS buffers what it couldn't write, so over TLS a slow caller blocks the flush.
        let outcome = Pin::new(&mut self.stream).poll_flush(cx);
        self.connection.activity.note_flush(&outcome);
        outcome
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
