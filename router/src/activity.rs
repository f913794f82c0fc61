//! What a caller's connection is doing, for the timeouts.
//!
//! The socket and the requests only bump counters. A slow timer compares them now and then, so a
//! request neither reads the clock nor arms a timer for this.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::server::TlsStream;

use crate::{accept::Seat, connection::Caller, framing::HeadScanner};

/// Only the connection's worker thread touches this. It is atomic so that tasks can be `Send`.
#[derive(Default)]
pub(crate) struct Activity {
    begun: AtomicU32,
    ended: AtomicU32,
    writes: AtomicU32,
    write_blocked: AtomicBool,
    flush_blocked: AtomicBool,
    reading_head: AtomicBool,
    saw_length: AtomicBool,
}

/// Two equal phases mean that nothing has happened in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    AwaitingHead { after: u32 },
    Idle { after: u32 },
    Busy,
    Blocked { writes: u32 },
}

fn bump(counter: &AtomicU32) {
    counter.store(counter.load(Relaxed).wrapping_add(1), Relaxed);
}

impl Activity {
    /// Returns whether the request's head had a `Content-Length` on the wire.
    pub(crate) fn begin_request(&self) -> bool {
        bump(&self.begun);
        self.reading_head.store(false, Relaxed);
        let saw_length = self.saw_length.load(Relaxed);
        self.saw_length.store(false, Relaxed);
        saw_length
    }

    pub(crate) fn end_request(&self) {
        bump(&self.ended);
    }

    fn is_busy(&self) -> bool {
        self.begun.load(Relaxed) != self.ended.load(Relaxed)
    }

    /// HTTP/2 reads frames between requests, which says nothing about a request's head.
    pub(crate) fn phase(&self, http2: bool) -> Phase {
        let after = self.begun.load(Relaxed);
        if self.write_blocked.load(Relaxed) || self.flush_blocked.load(Relaxed) {
            Phase::Blocked { writes: self.writes.load(Relaxed) }
        } else if self.is_busy() {
            Phase::Busy
        } else if after == 0 || (self.reading_head.load(Relaxed) && !http2) {
            Phase::AwaitingHead { after }
        } else {
            Phase::Idle { after }
        }
    }

    fn wrote<T>(&self, outcome: Poll<T>) -> Poll<T> {
        self.write_blocked.store(outcome.is_pending(), Relaxed);
        if outcome.is_ready() {
            bump(&self.writes);
        }
        outcome
    }
}

/// A plain or encrypted stream.
pub(crate) trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    fn tcp(&self) -> &TcpStream;
}

impl Transport for TcpStream {
    fn tcp(&self) -> &TcpStream {
        self
    }
}

impl Transport for Box<TlsStream<TcpStream>> {
    fn tcp(&self) -> &TcpStream {
        self.get_ref().0
    }
}

/// Asks the reactor, so it reads nothing and makes no system call. Behind unread bytes there is
/// no wake-up for a hang-up, and it is seen at the connection's next timer tick.
fn has_hung_up(socket: &TcpStream, cx: &mut Context<'_>) -> bool {
    socket.poll_read_ready(cx).is_ready()
        && matches!(pin!(socket.ready(Interest::READABLE)).poll(cx), Poll::Ready(Ok(ready)) if ready.is_read_closed())
}

/// A caller's socket that keeps its [`Activity`] current. It outlives the HTTP connection when
/// that becomes a tunnel, so it holds the seat.
pub(crate) struct Watched<S> {
    stream: S,
    caller: Arc<Caller>,
    scanner: HeadScanner,
    _seat: Seat,
}

impl<S> Watched<S> {
    pub(crate) fn new(stream: S, caller: Arc<Caller>, seat: Seat) -> Self {
        Self { stream, caller, scanner: HeadScanner::default(), _seat: seat }
    }
}

impl<S: Transport> AsyncRead for Watched<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, caller, scanner, .. } = self.get_mut();
        let (activity, before) = (&caller.activity, buffer.filled().len());
        let outcome = Pin::new(stream).poll_read(cx, buffer);
        if buffer.filled().len() > before && !activity.is_busy() {
            if !activity.reading_head.load(Relaxed) {
                activity.reading_head.store(true, Relaxed);
                *scanner = HeadScanner::default();
            }
            scanner.scan(&buffer.filled()[before..]);
            activity.saw_length.store(scanner.saw_length, Relaxed);
        }
        outcome
    }
}

impl<S: Transport> AsyncWrite for Watched<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.caller.activity.wrote(outcome)
    }

    /// A small response goes out as one piece, which the kernel takes more cheaply than a list.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        const SMALL: usize = 1024;
        if slices.iter().map(|slice| slice.len()).sum::<usize>() <= SMALL {
            let (mut joined, mut length) = ([0; SMALL], 0);
            for slice in slices {
                joined[length..][..slice.len()].copy_from_slice(slice);
                length += slice.len();
            }
            return self.poll_write(cx, &joined[..length]);
        }
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.caller.activity.wrote(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes whenever it is polled, so this is also where a hang-up ends a request.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.caller.activity.is_busy() && has_hung_up(self.stream.tcp(), cx) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        // TLS holds what it couldn't write, so a flush is where it blocks.
        let outcome = Pin::new(&mut self.stream).poll_flush(cx);
        self.caller.activity.flush_blocked.store(outcome.is_pending(), Relaxed);
        outcome
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
