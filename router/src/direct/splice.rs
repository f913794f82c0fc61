//! Moves a large body from the instance's socket to the caller's inside the kernel.

use std::{
    future::poll_fn,
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll, ready},
};

use http_body::Body;
use router_core::forward::ResponseBody;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::{
    io::Interest,
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
};

use crate::{
    exchange::Exchange,
    socket::{Socket, Transport},
};

/// Below this, copying is as cheap.
const LEAST_BYTES: u64 = 32 * 1024;
const PIPE_BYTES: usize = 1 << 20;
/// A quarter of what Linux lets one user's pipes hold. While all are in use, bodies are copied.
const MAX_PIPES: usize = 16;

/// Empty pipes. One is in use only while it holds bytes that a caller has yet to take.
pub(crate) struct Pipes {
    idle: Mutex<Vec<Pipe>>,
    allowance: Arc<Semaphore>,
}

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    _permit: OwnedSemaphorePermit,
}

impl Default for Pipes {
    fn default() -> Self {
        Self { idle: Mutex::default(), allowance: Arc::new(Semaphore::new(MAX_PIPES)) }
    }
}

impl Pipes {
    fn take(&self) -> Option<Pipe> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        idle.or_else(|| {
            let _permit = self.allowance.clone().try_acquire_owned().ok()?;
            let (reader, writer) = pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC).ok()?;
            // A smaller one works too.
            _ = fcntl_setpipe_size(&writer, PIPE_BYTES);
            Some(Pipe { reader, writer, _permit })
        })
    }

    fn put(&self, pipe: Pipe) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(pipe);
    }
}

pub(super) fn is_worthwhile<S: Transport>(exchange: &Exchange, body: &ResponseBody) -> bool {
    !S::IS_ENCRYPTED && exchange.recording.is_none() && body.size_hint().lower() >= LEAST_BYTES
}

/// Returns when the body has ended, or its next piece has to be copied.
pub(super) async fn relay<S: Transport>(
    socket: &mut Socket<S>,
    exchange: &mut Exchange,
    body: &mut ResponseBody,
) -> io::Result<()> {
    let Exchange { caller, observation, .. } = exchange;
    let pipes = &caller.worker.shared.pipes;
    while !body.is_end_stream() {
        let filled = poll_fn(|cx| {
            let Some(pipe) = pipes.take() else { return Poll::Ready(Ok(None)) };
            let moved = body.poll_splice(cx, pipe.writer.as_fd());
            if let (Some(observation), Poll::Ready(moved)) = (&mut *observation, &moved) {
                observation.saw_piece(moved.as_ref().copied());
            }
            if let Poll::Ready(Ok(moved @ 1..)) = moved {
                return Poll::Ready(Ok(Some((pipe, moved))));
            }
            pipes.put(pipe);
            match moved {
                Poll::Ready(moved) => Poll::Ready(moved.map(|_| None).map_err(io::Error::other)),
                Poll::Pending => socket.poll_hang_up(cx).map(Err),
            }
        });
        let Some((pipe, mut left)) = filled.await? else { break };
        while left > 0 {
            left -=
                poll_fn(|cx| caller.activity.wrote(poll_drain(&pipe, socket.stream.tcp(), left, cx))).await?;
        }
        pipes.put(pipe);
    }
    Ok(())
}

fn poll_drain(pipe: &Pipe, to: &TcpStream, bytes: usize, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
    let splice = || Ok(splice(&pipe.reader, None, to, None, bytes, SpliceFlags::NONBLOCK)?);
    loop {
        ready!(to.poll_write_ready(cx))?;
        match to.try_io(Interest::WRITABLE, splice) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            outcome => return Poll::Ready(outcome),
        }
    }
}
