//! The connections to the server, and which of the idle ones a request may use.
//!
//! A server may close an idle connection just as a request is written to it, and it is then unknown
//! whether the request ran. Two rules keep requests out of that race:
//!
//! - A connection is closed after half a second of idleness at most, sooner than servers close theirs.
//! - Some simple servers close after each response without saying that they will. So until the server is
//!   seen to keep a connection, only a request that can be sent again uses an old one.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::startup::ServerAddress;
use crate::native::connection::MAX_HEADERS;

/// A connection that is idle at two sweeps in a row is closed. That also frees a server that attends to
/// one connection at a time.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

pub(super) type RequestBody = Either<Incoming, Empty<Bytes>>;

pub(super) struct Pool {
    address: ServerAddress,
    state: Mutex<PoolState>,
    refusal: Notify,
}

#[derive(Default)]
struct PoolState {
    /// The most recently used is last.
    idle: Vec<IdleConnection>,
    server_keeps_connections: bool,
    is_sweeping: bool,
}

struct IdleConnection {
    connection: Connection,
    was_idle_at_last_sweep: bool,
}

/// Dropping it closes the connection, once any exchange on it has ended or been dropped too.
pub(super) struct Connection {
    pub(super) sender: SendRequest<RequestBody>,
    /// A duplicate of the socket that hyper has.
    socket: std::net::TcpStream,
    /// Whether it has been taken from the pool before.
    pub(super) is_reused: bool,
}

impl Connection {
    /// Tells the server that the caller has left, and leaves it able to answer.
    pub(super) fn close_sending_half(&self) {
        _ = self.socket.shutdown(Shutdown::Write);
    }
}

impl Pool {
    pub(super) fn new(address: ServerAddress) -> Arc<Self> {
        Arc::new(Self { address, state: Mutex::default(), refusal: Notify::new() })
    }

    pub(super) async fn connect(&self) -> io::Result<Connection> {
        let stream = TcpStream::connect(self.address.socket).await.inspect_err(|error| {
            if error.kind() == io::ErrorKind::ConnectionRefused {
                self.refusal.notify_one();
            }
        })?;
        stream.set_nodelay(true)?;
        let socket = stream.as_fd().try_clone_to_owned()?.into();

        let mut builder = http1::Builder::new();
        builder.title_case_headers(true).max_headers(MAX_HEADERS);
        let (sender, driver) = builder.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(driver.with_upgrades());
        Ok(Connection { sender, socket, is_reused: false })
    }

    /// Returns once the server has refused a connection.
    pub(super) async fn refused(&self) {
        self.refusal.notified().await;
    }

    pub(super) fn take(&self, can_send_again: bool) -> Option<Connection> {
        let mut state = self.state.lock();
        if !can_send_again && !state.server_keeps_connections {
            return None;
        }
        // One that isn't ready has been closed, or is still sending a body that was answered early.
        let position = state.idle.iter().rposition(|idle| idle.connection.sender.is_ready())?;
        Some(Connection { is_reused: true, ..state.idle.remove(position).connection })
    }

    /// Takes back a connection whose response has ended.
    pub(super) fn put(self: &Arc<Self>, connection: Connection) {
        let mut state = self.state.lock();
        state.server_keeps_connections |= connection.is_reused;
        // One idle connection is enough to find out whether the server keeps them.
        let is_of_use = state.server_keeps_connections || state.idle.is_empty();
        if !is_of_use || connection.sender.is_closed() {
            return;
        }

        state.idle.push(IdleConnection { connection, was_idle_at_last_sweep: false });
        if !state.is_sweeping {
            state.is_sweeping = true;
            tokio::spawn(self.clone().sweep_until_empty());
        }
    }

    pub(super) fn close_idle(&self) {
        self.state.lock().idle.clear();
    }

    async fn sweep_until_empty(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let mut state = self.state.lock();
            state.sweep();
            if state.idle.is_empty() {
                state.is_sweeping = false;
                return;
            }
        }
    }
}

impl PoolState {
    fn sweep(&mut self) {
        for expired in self.idle.extract_if(.., |idle| idle.was_idle_at_last_sweep) {
            self.server_keeps_connections |= expired.connection.sender.is_ready();
        }
        for idle in &mut self.idle {
            idle.was_idle_at_last_sweep = true;
        }
    }
}
