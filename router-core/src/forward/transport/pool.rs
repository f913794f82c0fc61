//! Idle connections, kept by endpoint so that they are closed when their instance goes.
//!
//! The functions of one host share theirs, so that a rarely called one seldom has to connect.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{connection::Connection, http2_connection::Http2Connection};
use crate::{admission::endpoint::Endpoint, shared::address::Address};

/// Under the 5 s after which Node.js and uvicorn close an idle connection.
const LONGEST_IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const SHORTEST_IDLE_TIMEOUT: Duration = Duration::from_millis(10);
const MAX_IDLE_PER_ENDPOINT: usize = 1024;
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Pool {
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    /// For endpoints that have a host to themselves, by [`endpoint_key`].
    by_endpoint: HashMap<usize, IdleConnections, FixedState>,
    /// For endpoints that share their host, by its address.
    by_shared_host: HashMap<Address, IdleConnections, FixedState>,
    /// Whether a [`sweep_until_empty`] task is running.
    has_sweeper: bool,
}

struct IdleConnections {
    /// Whose connections these are. On a shared host, it is the last to have used one.
    endpoint: Arc<Endpoint>,
    /// The most recently used is last.
    #[expect(clippy::vec_box, reason = "a connection moves with every request")]
    http1: Vec<Box<Connection>>,
    /// Those that small requests share stay here while they are in use.
    http2: Vec<PooledHttp2Connection>,
    /// Falls when the instance is seen to close connections sooner.
    idle_timeout: Duration,
}

struct PooledHttp2Connection {
    connection: Http2Connection,
    last_used: Instant,
}

/// The endpoint's address in memory. Its entry holds an `Arc`, so no other endpoint can get that address.
fn endpoint_key(endpoint: &Arc<Endpoint>) -> usize {
    Arc::as_ptr(endpoint).addr()
}

/// A selector is what tells the functions of one host apart.
fn shares_its_host(endpoint: &Endpoint) -> bool {
    !endpoint.selector.is_empty()
}

impl Pool {
    pub(crate) fn take_http1(&self, endpoint: &Arc<Endpoint>, now: Instant) -> Option<Box<Connection>> {
        let mut state = self.state.lock();
        let idle = state.find(endpoint)?;
        while let Some(connection) = idle.http1.pop() {
            let idle_time = now.duration_since(connection.idle_since);
            if idle_time >= idle.idle_timeout {
                continue;
            }
            if connection.socket.is_quiet() {
                return Some(connection);
            }
            // The instance has closed it, so its own idle timeout is no more than `idle_time`. We stay
            // well below that, because a close that crosses a POST can't be told from a crash.
            idle.idle_timeout = (idle_time / 2).max(SHORTEST_IDLE_TIMEOUT);
        }
        None
    }

    pub(crate) fn put_http1(
        self: &Arc<Self>,
        endpoint: &Arc<Endpoint>,
        mut connection: Box<Connection>,
        now: Instant,
    ) {
        connection.shrink_buffers();
        connection.idle_since = now;
        self.edit_if_open(endpoint, |idle| {
            if idle.http1.len() < MAX_IDLE_PER_ENDPOINT {
                idle.http1.push(connection);
            }
        });
    }

    /// A connection that the request has to itself, until it is put back.
    pub(crate) fn take_http2(&self, endpoint: &Arc<Endpoint>) -> Option<Http2Connection> {
        let mut state = self.state.lock();
        let pooled = &mut state.find(endpoint)?.http2;
        let is_unused = |pooled: &PooledHttp2Connection| {
            !pooled.connection.is_retired() && pooled.connection.streams() == 0
        };
        let position = pooled.iter().rposition(is_unused)?;
        Some(pooled.remove(position).connection)
    }

    /// The first connection that has room, so that requests leave in few writes and the others go idle.
    pub(crate) fn share_http2(&self, endpoint: &Arc<Endpoint>, now: Instant) -> Option<Http2Connection> {
        let mut state = self.state.lock();
        let pooled = &mut state.find(endpoint)?.http2;
        pooled.retain(|pooled| !pooled.connection.is_retired());
        let shared = pooled.iter_mut().find(|pooled| pooled.connection.has_room_to_share())?;
        shared.last_used = now;
        Some(shared.connection.clone())
    }

    pub(crate) fn put_http2(self: &Arc<Self>, endpoint: &Arc<Endpoint>, connection: Http2Connection) {
        self.edit_if_open(endpoint, |idle| {
            if idle.http2.len() < MAX_IDLE_PER_ENDPOINT {
                idle.http2.push(PooledHttp2Connection { connection, last_used: Instant::now() });
            }
        });
    }

    /// Edits an endpoint's entry, which is made if need be. One that takes no more requests gets none.
    fn edit_if_open(self: &Arc<Self>, endpoint: &Arc<Endpoint>, edit: impl FnOnce(&mut IdleConnections)) {
        if !endpoint.is_open() {
            return;
        }
        let mut state = self.state.lock();
        if let Some(idle) = state.find(endpoint) {
            edit(idle);
            return;
        }

        let mut idle = IdleConnections::new(endpoint.clone());
        edit(&mut idle);
        state.insert(idle);
        if !state.has_sweeper {
            state.has_sweeper = true;
            tokio::spawn(sweep_until_empty(Arc::downgrade(self)));
        }
    }
}

impl PoolState {
    fn find(&mut self, endpoint: &Arc<Endpoint>) -> Option<&mut IdleConnections> {
        if !shares_its_host(endpoint) {
            return self.by_endpoint.get_mut(&endpoint_key(endpoint));
        }

        let idle = self.by_shared_host.get_mut(&endpoint.address)?;
        // Once the last endpoint to use them has been drained, the address may be another host's.
        if !idle.endpoint.is_open() {
            return None;
        }
        idle.endpoint = endpoint.clone();
        Some(idle)
    }

    fn insert(&mut self, idle: IdleConnections) {
        if shares_its_host(&idle.endpoint) {
            self.by_shared_host.insert(idle.endpoint.address.clone(), idle);
        } else {
            self.by_endpoint.insert(endpoint_key(&idle.endpoint), idle);
        }
    }
}

impl IdleConnections {
    fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, http1: Vec::new(), http2: Vec::new(), idle_timeout: LONGEST_IDLE_TIMEOUT }
    }

    /// Closes expired connections, and returns whether the entry is still of use.
    fn sweep(&mut self) -> bool {
        let is_fresh = |idle_since: Instant| idle_since.elapsed() < self.idle_timeout;
        self.http1.retain(|connection| is_fresh(connection.idle_since));
        self.http2.retain(|PooledHttp2Connection { connection, last_used }| {
            !connection.is_retired() && (connection.streams() > 0 || is_fresh(*last_used))
        });

        // A busy endpoint keeps its entry, and with it the idle timeout that has been learnt.
        let is_in_use = !self.http1.is_empty() || !self.http2.is_empty() || !self.endpoint.is_idle();
        is_in_use && self.endpoint.is_open()
    }
}

/// Closes expired connections, until the pool is empty or dropped.
async fn sweep_until_empty(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP_PERIOD).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut state = pool.state.lock();
        state.by_endpoint.retain(|_, idle| idle.sweep());
        state.by_shared_host.retain(|_, idle| idle.sweep());
        if state.by_endpoint.is_empty() && state.by_shared_host.is_empty() {
            state.has_sweeper = false;
            return;
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}
