//! How many connections each listener may have open.

use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::Semaphore;

const METRICS_CONNECTIONS: usize = 64;
const MIN_INTERNAL_CONNECTIONS: usize = 64;
/// The internal listener and the call listener may each have one connection for this many of the public ones.
const PUBLIC_CONNECTIONS_PER_INTERNAL: usize = 8;

const WANTED_OPEN_FILES: u64 = 1 << 20;
/// macOS refuses a limit above this, even when the hard limit is infinite.
const MACOS_MAX_OPEN_FILES: u64 = 10_240;

/// One permit for each open connection. The limits are separate so that a flood of callers stops
/// neither the triggers, nor the functions' own calls, nor the probes.
pub(crate) struct ConnectionLimits {
    /// Shared by the public and the TLS listener.
    pub(crate) public: Arc<Semaphore>,
    pub(crate) internal: Arc<Semaphore>,
    pub(crate) calls: Arc<Semaphore>,
    pub(crate) metrics: Arc<Semaphore>,
}

impl ConnectionLimits {
    /// Raises the process's open-file limit, and lets callers have at most three quarters of it.
    pub(crate) fn new(max_connections: usize) -> Self {
        let open_files = raise_open_file_limit();
        let public = max_connections.min(open_files / 4 * 3);
        let internal = public.div_ceil(PUBLIC_CONNECTIONS_PER_INTERNAL).max(MIN_INTERNAL_CONNECTIONS);

        Self {
            public: Arc::new(Semaphore::new(public)),
            internal: Arc::new(Semaphore::new(internal)),
            calls: Arc::new(Semaphore::new(internal)),
            metrics: Arc::new(Semaphore::new(METRICS_CONNECTIONS)),
        }
    }
}

/// Returns the limit that is then in force. The usual soft limit of 1,024 is far below one queue of
/// held requests.
fn raise_open_file_limit() -> usize {
    // `None` means that there is no limit.
    let Rlimit { current: soft_limit, maximum: hard_limit } = getrlimit(Resource::Nofile);

    for candidate in [WANTED_OPEN_FILES, MACOS_MAX_OPEN_FILES] {
        let wanted = candidate.min(hard_limit.unwrap_or(u64::MAX));
        if soft_limit.is_none_or(|limit| limit >= wanted) {
            break;
        }
        let raised = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum: hard_limit });
        if raised.is_ok() {
            break;
        }
    }

    let in_force = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    in_force.min(WANTED_OPEN_FILES) as usize
}
