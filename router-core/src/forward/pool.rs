//! Idle connections, by endpoint, so that they go when their instance does.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use foldhash::fast::FixedState;
use tokio::time::Instant;

use super::{connection::Connection, http2};
use crate::endpoint::Endpoint;

/// Under the 5 s after which Node.js and uvicorn close an idle connection.
const LONGEST_IDLE: Duration = Duration::from_secs(4);
const SHORTEST_IDLE: Duration = Duration::from_millis(10);
const MAX_IDLE_PER_ENDPOINT: usize = 1024;
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    /// By the endpoint's address in memory, which the entry keeps from being reused.
    endpoints: HashMap<usize, Idle, FixedState>,
    sweeping: bool,
}

struct Idle {
    endpoint: Arc<Endpoint>,
    /// The most recently used is last.
    #[expect(clippy::vec_box, reason = "a connection moves with every request")]
    connections: Vec<Box<Connection>>,
    /// Falls when the instance is seen to close connections sooner.
    longest_idle: Duration,
    multiplexed: Option<http2::Sender>,
}

fn key(endpoint: &Arc<Endpoint>) -> usize {
    Arc::as_ptr(endpoint).addr()
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take(&self, endpoint: &Arc<Endpoint>, now: Instant) -> Option<Box<Connection>> {
        let mut state = self.lock();
        let idle = state.endpoints.get_mut(&key(endpoint))?;
        while let Some(connection) = idle.connections.pop() {
            let age = now.duration_since(connection.idle_since);
            if age >= idle.longest_idle {
                continue;
            }
            if connection.socket.is_quiet() {
                return Some(connection);
            }
            // A close that crosses a POST can't be told from a crash, so stay clear of the
            // instance's idle limit, which is no more than this age.
            idle.longest_idle = (age / 2).max(SHORTEST_IDLE);
        }
        None
    }

    pub(super) fn put(
        self: &Arc<Self>,
        endpoint: &Arc<Endpoint>,
        mut connection: Box<Connection>,
        now: Instant,
    ) {
        connection.shrink();
        connection.idle_since = now;
        self.with_idle(endpoint, |idle| {
            if idle.connections.len() < MAX_IDLE_PER_ENDPOINT {
                idle.connections.push(connection);
            }
        });
    }

    pub(super) fn multiplexed(&self, endpoint: &Arc<Endpoint>) -> Option<http2::Sender> {
        self.lock().endpoints.get(&key(endpoint))?.multiplexed.clone().filter(|sender| !sender.is_closed())
    }

    pub(super) fn put_multiplexed(self: &Arc<Self>, endpoint: &Arc<Endpoint>, sender: http2::Sender) {
        self.with_idle(endpoint, |idle| idle.multiplexed = Some(sender));
    }

    fn with_idle(self: &Arc<Self>, endpoint: &Arc<Endpoint>, edit: impl FnOnce(&mut Idle)) {
        if !endpoint.slots.state().is_open() {
            return;
        }
        let mut state = self.lock();
        edit(state.endpoints.entry(key(endpoint)).or_insert_with(|| Idle {
            endpoint: endpoint.clone(),
            connections: Vec::new(),
            longest_idle: LONGEST_IDLE,
            multiplexed: None,
        }));
        if !std::mem::replace(&mut state.sweeping, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }
}

/// Closes expired connections, until there are none left to watch.
async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP_PERIOD).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut state = pool.lock();
        state.endpoints.retain(|_, idle| {
            idle.connections.retain(|connection| connection.idle_since.elapsed() < idle.longest_idle);
            idle.multiplexed.take_if(|sender| sender.is_closed());
            let in_use =
                !idle.connections.is_empty() || idle.multiplexed.is_some() || !idle.endpoint.is_idle();
            in_use && idle.endpoint.slots.state().is_open()
        });
        if state.endpoints.is_empty() {
            state.sweeping = false;
            return;
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}
