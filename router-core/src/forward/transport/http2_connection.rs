//! An HTTP/2 connection to an instance, and the rules by which requests share one.
//!
//! Streams share their connection's flow-control windows and its limit on streams, which are partly the
//! instance's choice, and an instance may close the whole connection over one stream. So that no caller can
//! stall or break another's request:
//!
//! - Only small, whole requests share. Together they fit in the least window that an instance can have.
//! - Our own window has room for every stream's, so a slow reader holds up only itself.
//! - Once a stream has ended badly, its connection gets no more. That keeps the resets on one connection
//!   below what servers take for an attack.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use h2::client::{Builder, SendRequest};

use super::socket::Socket;

const MAX_SHARING_STREAMS: usize = 16;
/// Every connection starts with this window.
const INITIAL_WINDOW_BYTES: usize = 65_535;
pub(crate) const MAX_SHARING_BODY_BYTES: usize = INITIAL_WINDOW_BYTES / MAX_SHARING_STREAMS;
/// Servers take at least this much.
pub(crate) const MAX_SHARING_HEAD_BYTES: usize = 6 * 1024;

const STREAM_WINDOW_BYTES: u32 = 2 << 20;
const CONNECTION_WINDOW_BYTES: u32 = MAX_SHARING_STREAMS as u32 * STREAM_WINDOW_BYTES;
const MAX_RESPONSE_HEAD_BYTES: u32 = 128 * 1024;

/// The pool has one handle, and each request that uses the connection has another. The connection closes
/// once the last handle and the last stream are gone.
#[derive(Clone)]
pub(crate) struct Http2Connection {
    pub(crate) sender: SendRequest<Bytes>,
    /// Its count of references is that of the handles. `Relaxed`, and pairs with nothing: a stale value lets
    /// one more request on.
    is_retired: Arc<AtomicBool>,
}

impl Http2Connection {
    pub(crate) async fn handshake(socket: Box<dyn Socket>) -> io::Result<Self> {
        let mut builder = Builder::new();
        builder.enable_push(false);
        builder.initial_window_size(STREAM_WINDOW_BYTES);
        builder.initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        builder.max_header_list_size(MAX_RESPONSE_HEAD_BYTES);
        // This holds until the instance has stated its own limit.
        builder.initial_max_send_streams(1);
        let (sender, connection) = builder.handshake(socket).await.map_err(io::Error::other)?;

        let is_retired = Arc::new(AtomicBool::new(false));
        let retired_when_closed = Arc::downgrade(&is_retired);
        tokio::spawn(async move {
            // Its streams get the error too.
            _ = connection.await;
            if let Some(is_retired) = retired_when_closed.upgrade() {
                is_retired.store(true, Relaxed);
            }
        });
        Ok(Self { sender, is_retired })
    }

    /// Keeps new requests off it.
    pub(crate) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    /// How many requests use it. Ask the pool's handle.
    pub(super) fn streams(&self) -> usize {
        Arc::strong_count(&self.is_retired) - 1
    }

    /// Ask the pool's handle.
    pub(super) fn has_room_to_share(&self) -> bool {
        let streams = self.streams();
        streams < MAX_SHARING_STREAMS && streams < self.sender.current_max_send_streams()
    }
}
