//! Moves a large body from the instance's socket to the caller's inside the kernel, through a pipe.

use std::{
    future::poll_fn,
    io,
    os::fd::AsFd,
    task::{Context, Poll, ready},
};

use http_body::Body;
use router_core::forward::ResponseBody;
use rustix::pipe::{SpliceFlags, splice};
use tokio::{io::Interest, net::TcpStream};

use super::duplex::Duplex;
use crate::{
    connection::socket::{Socket, Transport},
    context::Pipe,
    request::Exchange,
};

/// Below this, copying is as cheap.
const MIN_SPLICED_BYTES: u64 = 32 * 1024;

/// A pipe that holds the next piece of a body.
struct FilledPipe {
    pipe: Pipe,
    bytes: usize,
}

/// Encrypting and recording both need the bytes in the router's memory. A splice doesn't go on with an upload.
pub(super) fn is_worthwhile<S: Transport>(
    duplex: &Duplex<'_, S>,
    exchange: &Exchange,
    body: &ResponseBody,
) -> bool {
    let is_possible = !S::IS_ENCRYPTED && exchange.recording.is_none() && duplex.has_read_request();
    is_possible && body.size_hint().lower() >= MIN_SPLICED_BYTES
}

/// Returns when the body has ended, or its next piece has to be copied.
pub(super) async fn send<S: Transport>(
    socket: &mut Socket<S>,
    exchange: &mut Exchange,
    body: &mut ResponseBody,
) -> io::Result<()> {
    while !body.is_end_stream() {
        let filled = poll_fn(|cx| poll_fill_pipe(socket, exchange, body, cx)).await?;
        let Some(FilledPipe { pipe, bytes: mut bytes_left }) = filled else { break };

        let connection = &exchange.connection;
        while bytes_left > 0 {
            let writing = poll_fn(|cx| {
                // This write bypasses `Socket`, so it is reported to the send timeout here.
                let outcome = poll_write_from_pipe(&pipe, socket.stream.tcp(), bytes_left, cx);
                connection.activity.note_write(&outcome);
                outcome
            });
            // An error drops the pipe, which still holds bytes and so can't go back to the pool.
            bytes_left -= writing.await?;
        }
        connection.server().pipes.put_back(pipe);
    }
    Ok(())
}

/// Moves the body's next piece into a pipe. `None` means that the piece has to be copied.
///
/// A pipe is taken anew at each poll, so a response that is waiting for its instance holds none.
fn poll_fill_pipe<S: Transport>(
    socket: &mut Socket<S>,
    exchange: &mut Exchange,
    body: &mut ResponseBody,
    cx: &mut Context<'_>,
) -> Poll<io::Result<Option<FilledPipe>>> {
    let pipes = &exchange.connection.server().pipes;
    let Some(pipe) = pipes.take() else { return Poll::Ready(Ok(None)) };

    let Poll::Ready(moved) = body.poll_splice(cx, pipe.writer.as_fd()) else {
        pipes.put_back(pipe);
        return socket.poll_hang_up(cx).map(Err);
    };
    if let Some(summary) = &mut exchange.summary {
        summary.note_body_progress(moved.as_ref().copied());
    }

    match moved {
        Ok(0) => {
            pipes.put_back(pipe);
            Poll::Ready(Ok(None))
        }
        Ok(bytes) => Poll::Ready(Ok(Some(FilledPipe { pipe, bytes }))),
        Err(error) => {
            pipes.put_back(pipe);
            Poll::Ready(Err(io::Error::other(error)))
        }
    }
}

fn poll_write_from_pipe(
    pipe: &Pipe,
    caller: &TcpStream,
    max_bytes: usize,
    cx: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    let splice_once = || Ok(splice(&pipe.reader, None, caller, None, max_bytes, SpliceFlags::NONBLOCK)?);
    loop {
        ready!(caller.poll_write_ready(cx))?;
        match caller.try_io(Interest::WRITABLE, splice_once) {
            // `try_io` has cleared the readiness, so the next turn registers the waker.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            outcome => return Poll::Ready(outcome),
        }
    }
}
