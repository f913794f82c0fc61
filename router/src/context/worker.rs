//! A thread that serves connections, and the count of those that it has open.
//!
//! Each worker has a single-threaded Tokio runtime and its own connections to instances and to the
//! daemon, so a request never changes threads.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use router_core::service::RouterService;
use tokio::{runtime::Handle, sync::OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::server::ServerContext;
use crate::work::WorkClient;

pub(crate) struct Worker {
    pub(crate) tokio_runtime: Handle,
    pub(crate) server: Arc<ServerContext>,
    /// Finds a request's function by the routes.
    pub(crate) public_service: RouterService,
    /// Finds a request's function by the name in its path.
    pub(crate) internal_service: RouterService,
    pub(crate) work_client: WorkClient,
    open_connections: AtomicUsize,
}

impl Worker {
    /// Starts a worker on a new thread, which drops its connections and ends when `exit` is cancelled.
    pub(crate) fn spawn(
        number: usize,
        server: &Arc<ServerContext>,
        exit: CancellationToken,
    ) -> io::Result<Arc<Self>> {
        let tokio_runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let worker = Self::new(tokio_runtime.handle().clone(), server);

        let thread = std::thread::Builder::new().name(format!("router-{number}"));
        thread.spawn(move || tokio_runtime.block_on(exit.cancelled()))?;
        Ok(worker)
    }

    /// A worker without a thread of its own, which serves on the current Tokio runtime.
    pub(crate) fn on_current_runtime(server: &Arc<ServerContext>) -> Arc<Self> {
        Self::new(Handle::current(), server)
    }

    fn new(tokio_runtime: Handle, server: &Arc<ServerContext>) -> Arc<Self> {
        let telemetry = &server.options.telemetry;
        let public_service = RouterService::new(server.router.clone())
            .debug(telemetry.debug_errors)
            .server_timing(telemetry.server_timing)
            .annotate(server.observer.is_some());
        let internal_service = public_service.clone().internal();

        Arc::new(Self {
            tokio_runtime,
            server: server.clone(),
            public_service,
            internal_service,
            work_client: WorkClient::new(server.daemon.clone(), &server.router_proofs),
            open_connections: AtomicUsize::new(0),
        })
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.open_connections.load(Relaxed)
    }
}

/// Counts a connection against its worker and its listener's limit, until it is dropped.
pub(crate) struct ConnectionPermit {
    pub(crate) worker: Arc<Worker>,
    /// `None` for a connection that was taken from the backlog at shutdown.
    _listener_permit: Option<OwnedSemaphorePermit>,
}

impl ConnectionPermit {
    pub(crate) fn new(worker: &Arc<Worker>, listener_permit: Option<OwnedSemaphorePermit>) -> Self {
        worker.open_connections.fetch_add(1, Relaxed);
        Self { worker: worker.clone(), _listener_permit: listener_permit }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.worker.open_connections.fetch_sub(1, Relaxed);
    }
}
