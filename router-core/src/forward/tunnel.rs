//! Protocol upgrades, such as WebSocket: bytes are copied both ways until both sides have ended, or the
//! router ends the tunnel.

use std::{fmt, io, time::Duration};

use bytes::{Buf, BytesMut};
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use http::{HeaderMap, HeaderValue, header, request::Parts};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf},
    time::{Instant, sleep_until, timeout, timeout_at},
};

use super::{
    deadline::Deadline,
    response_body::ResponseBody,
    transport::{connection::Connection, socket::Socket},
    websocket::{CloseReason, FrameTracker},
};
use crate::{admission::lease::Lease, shared::headers::list_contains};

const BUFFER_BYTES: usize = 8 * 1024;
/// The time for each of the two steps of a close: sending our close frames, and reading the replies.
const CLOSE_STEP_TIMEOUT: Duration = Duration::from_secs(1);

/// Put this in a request's extensions if your server isn't hyper, and can give up its connection. After
/// sending a 101, it must run [the response's tunnel](ResponseBody::into_tunnel).
#[derive(Clone, Copy, Debug)]
pub struct RunsTunnels;

/// Whether the request asks for an upgrade that the router is willing and able to pass on.
pub fn is_upgrade_request(request: &Parts) -> bool {
    let headers = &request.headers;
    let extensions = &request.extensions;
    let can_give_up_connection =
        extensions.get::<RunsTunnels>().is_some() || extensions.get::<OnUpgrade>().is_some();
    can_give_up_connection
        && headers.contains_key(header::UPGRADE)
        && headers.get_all(header::CONNECTION).iter().any(|value| list_contains(value, b"upgrade"))
        && !headers.get_all(header::UPGRADE).iter().any(names_http_or_tls)
}

/// Inside a tunnel that carried HTTP, callers could send the instance any path and header.
fn names_http_or_tls(upgrade: &HeaderValue) -> bool {
    upgrade.as_bytes().split(|&byte| byte == b',').any(|protocol| {
        let protocol = protocol.trim_ascii().to_ascii_lowercase();
        protocol.starts_with(b"h2") || protocol.starts_with(b"http") || protocol.starts_with(b"tls")
    })
}

/// An instance's connection that has switched protocols. Its lease lasts as long as it does.
pub struct Tunnel {
    instance: Side<Box<dyn Socket>>,
    is_websocket: bool,
    lease: Lease,
    deadline: Deadline,
}

impl Tunnel {
    pub(super) fn new(
        response_headers: &HeaderMap,
        connection: Connection,
        mut lease: Lease,
        mut deadline: Deadline,
    ) -> Self {
        lease.mark_as_stream();
        // Only the tunnels of a function that has streaming limits keep their slots.
        if !deadline.is_streaming() {
            lease.release_slot();
        }
        deadline.note_tunnel();

        let protocol = response_headers.get(header::UPGRADE);
        let is_websocket = protocol.is_some_and(|protocol| list_contains(protocol, b"websocket"));
        let instance = Side::new(connection.socket, connection.input.bytes, is_websocket);
        Self { instance, is_websocket, lease, deadline }
    }

    /// Returns the body of the 101. Under hyper, a task runs the tunnel once the caller has been sent that.
    pub(super) fn hand_over(self, request: &mut Parts) -> ResponseBody {
        let Some(upgrade) = request.extensions.remove::<OnUpgrade>() else {
            return ResponseBody::tunnel(self);
        };
        tokio::spawn(async move {
            let expiry = self.deadline.expiry_after(Instant::now());
            if let Ok(Ok(caller)) = timeout_at(expiry, upgrade).await {
                self.run(TokioIo::new(caller)).await;
            }
        });
        ResponseBody::default()
    }

    /// Copies between the caller and the instance until both have ended, or the router ends the tunnel.
    pub async fn run(self, caller: impl AsyncRead + AsyncWrite) {
        let caller = Side::new(caller, BytesMut::new(), self.is_websocket);
        copy_and_close(caller, self.instance, self.lease, self.deadline).await;
    }
}

impl fmt::Debug for Tunnel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tunnel").field("is_websocket", &self.is_websocket).finish_non_exhaustive()
    }
}

async fn copy_and_close(
    mut caller: Side<impl AsyncRead + AsyncWrite>,
    mut instance: Side<Box<dyn Socket>>,
    lease: Lease,
    deadline: Deadline,
) {
    let last_progress = Mutex::new(Instant::now());
    let copy_both_ways = async {
        tokio::try_join!(
            caller.reader.copy_to(&mut instance.writer, &last_progress),
            instance.reader.copy_to(&mut caller.writer, &last_progress),
        )
    };
    // Each of these is polled only when it has been woken, and not for every message.
    let reasons = [
        wait_for_expiry(&deadline, &last_progress).left_future(),
        lease.close_order().map(|()| CloseReason::Stopping).right_future(),
    ];
    let mut reasons = FuturesUnordered::from_iter(reasons);
    let reason = tokio::select! {
        _ = copy_both_ways => return,
        reason = reasons.select_next_some() => reason,
    };

    // These join and don't try, so that a side which has gone doesn't cost the other its proper close.
    let send_close_frames = async {
        tokio::join!(
            caller.reader.close_after_frame(&mut instance.writer, reason.frame_for_instance()),
            instance.reader.close_after_frame(&mut caller.writer, reason.frame_for_caller()),
        )
    };
    _ = timeout(CLOSE_STEP_TIMEOUT, send_close_frames).await;
    _ = timeout(CLOSE_STEP_TIMEOUT, async { tokio::join!(caller.finish(), instance.finish()) }).await;
}

async fn wait_for_expiry(deadline: &Deadline, last_progress: &Mutex<Instant>) -> CloseReason {
    loop {
        // Traffic during the last sleep has moved the expiry later.
        let expiry = deadline.expiry_after(*last_progress.lock());
        if Instant::now() >= expiry {
            let is_too_long = expiry == deadline.end_of_total_limit();
            return if is_too_long { CloseReason::TooLong } else { CloseReason::Idle };
        }
        sleep_until(expiry).await;
    }
}

/// The connection to the caller, or to the instance.
struct Side<S> {
    reader: Reader<S>,
    writer: WriteHalf<S>,
}

struct Reader<S> {
    stream: ReadHalf<S>,
    /// Read, and shown to `frames`, but not yet passed on.
    unsent: BytesMut,
    /// Read after the last frame that was passed on, and not yet shown to `frames`.
    surplus: BytesMut,
    /// `None` unless the tunnel is a WebSocket.
    frames: Option<FrameTracker>,
}

impl<S: AsyncRead + AsyncWrite> Side<S> {
    /// `already_read` is what this side sent straight after the handshake.
    fn new(stream: S, already_read: BytesMut, is_websocket: bool) -> Self {
        let mut frames = is_websocket.then(FrameTracker::default);
        if let Some(frames) = &mut frames {
            frames.advance(&already_read);
        }
        let (stream, writer) = tokio::io::split(stream);
        Self { reader: Reader { stream, unsent: already_read, surplus: BytesMut::new(), frames }, writer }
    }

    /// Waits for a WebSocket's reply to our close frame, and then shuts the connection down. Closing a
    /// socket that has unread input would reset it, and the peer might then lose our frame.
    async fn finish(&mut self) -> io::Result<()> {
        self.reader.discard_until_close_frame().await?;
        self.writer.shutdown().await
    }
}

impl<S: AsyncRead> Reader<S> {
    /// Cancel-safe: what has been read and not written stays in `unsent`.
    async fn copy_to(
        &mut self,
        to: &mut (impl AsyncWrite + Unpin),
        last_progress: &Mutex<Instant>,
    ) -> io::Result<()> {
        loop {
            // `write_all_buf` would make a vectored write, which costs the kernel more.
            while !self.unsent.is_empty() {
                match to.write(&self.unsent).await? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    written => self.unsent.advance(written),
                }
            }
            to.flush().await?;

            self.unsent.reserve(BUFFER_BYTES);
            if self.stream.read_buf(&mut self.unsent).await? == 0 {
                return to.shutdown().await;
            }
            if let Some(frames) = &mut self.frames {
                frames.advance(&self.unsent);
            }
            *last_progress.lock() = Instant::now();
        }
    }

    /// Passes on what has been read. In a WebSocket, the rest of the present frame and `close_frame` follow.
    async fn close_after_frame(
        &mut self,
        to: &mut (impl AsyncWrite + Unpin),
        close_frame: Vec<u8>,
    ) -> io::Result<()> {
        to.write_all_buf(&mut self.unsent).await?;
        let Some(frames) = &mut self.frames else { return Ok(()) };

        while !frames.is_between_frames() {
            self.surplus.reserve(BUFFER_BYTES);
            if self.stream.read_buf(&mut self.surplus).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let frame_bytes = frames.advance_within_frame(&self.surplus);
            to.write_all(&self.surplus.split_to(frame_bytes)).await?;
        }

        // If this side has sent a close frame of its own, nothing may follow it.
        if !frames.is_closed() {
            to.write_all(&close_frame).await?;
        }
        to.flush().await
    }

    async fn discard_until_close_frame(&mut self) -> io::Result<()> {
        let Some(frames) = &mut self.frames else { return Ok(()) };
        loop {
            frames.advance(&self.surplus);
            self.surplus.clear();
            self.surplus.reserve(BUFFER_BYTES);
            if frames.is_closed() || self.stream.read_buf(&mut self.surplus).await? == 0 {
                return Ok(());
            }
        }
    }
}
