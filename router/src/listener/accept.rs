//! Accepts connections, and gives each to the worker that has the fewest.
//!
//! One task accepts for all workers. Unlike `SO_REUSEPORT`, that spreads a few long-lived connections
//! evenly, and a second router on the same port is an error.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
};

use crate::{
    connection,
    context::{ConnectionPermit, ListenerKind, Worker},
};

const DELAY_AFTER_ERROR: Duration = Duration::from_millis(50);

/// A new connection, which is registered with its worker's Tokio runtime.
struct Accepted<'a> {
    stream: TcpStream,
    peer_address: SocketAddr,
    worker: &'a Arc<Worker>,
}

/// The accept loop of one listener.
pub(crate) struct Acceptor {
    pub(crate) kind: ListenerKind,
    /// One permit for each connection that may still be opened.
    pub(crate) connection_limit: Arc<Semaphore>,
    /// Never empty.
    pub(crate) workers: Arc<[Arc<Worker>]>,
}

impl Acceptor {
    /// Accepts until the router stops accepting, and then closes the listener.
    pub(crate) async fn run(self, listener: std::net::TcpListener) {
        let listener = match TcpListener::from_std(listener) {
            Ok(listener) => listener,
            Err(error) => {
                tracing::error!(%error, "can't listen");
                return;
            }
        };

        let accepting = self.accept_forever(&listener);
        if let ListenerKind::Metrics | ListenerKind::Calls = self.kind {
            // Probes and scrapes are answered throughout a shutdown. So are functions, which may need to
            // call others in order to finish the requests that the shutdown waits for.
            accepting.await;
        } else {
            let stop_accepting = &self.workers[0].server.stop_accepting;
            stop_accepting.run_until_cancelled(accepting).await;
        }

        self.accept_backlog(listener);
    }

    /// At the connection limit, or out of file descriptors, callers wait in the kernel's backlog.
    async fn accept_forever(&self, listener: &TcpListener) {
        let mut has_warned = false;
        while let Ok(permit) = self.connection_limit.clone().acquire_owned().await {
            match poll_fn(|cx| self.poll_accept(listener, cx)).await {
                Ok(accepted) => {
                    has_warned = false;
                    self.give_to_worker(accepted, Some(permit));
                }
                // The caller left while it was in the backlog.
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !has_warned {
                        tracing::warn!(%error, "can't accept a connection; slowing down");
                        has_warned = true;
                    }
                    tokio::time::sleep(DELAY_AFTER_ERROR).await;
                }
            }
        }
    }

    fn poll_accept(&self, listener: &TcpListener, cx: &mut Context<'_>) -> Poll<io::Result<Accepted<'_>>> {
        let worker = self.least_loaded_worker();
        // Tokio registers a new stream with the current runtime. Moving it later would take two system calls.
        let _workers_runtime = worker.tokio_runtime.enter();
        let (stream, peer_address) = ready!(listener.poll_accept(cx))?;
        Poll::Ready(Ok(Accepted { stream, peer_address, worker }))
    }

    /// Serves the connections that the kernel has already completed, as far as the limit allows.
    /// Closing the listener would reset them.
    fn accept_backlog(&self, listener: TcpListener) {
        let Ok(listener) = listener.into_std() else { return };

        for _ in 0..self.connection_limit.available_permits() {
            // The listener doesn't block, so an empty backlog is an error.
            let Ok((stream, peer_address)) = listener.accept() else { break };
            let worker = self.least_loaded_worker();
            let _workers_runtime = worker.tokio_runtime.enter();
            if let Ok(stream) = stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)) {
                self.give_to_worker(Accepted { stream, peer_address, worker }, None);
            }
        }
    }

    fn least_loaded_worker(&self) -> &Arc<Worker> {
        self.workers.iter().min_by_key(|worker| worker.open_connections()).unwrap_or(&self.workers[0])
    }

    fn give_to_worker(&self, accepted: Accepted<'_>, listener_permit: Option<OwnedSemaphorePermit>) {
        let Accepted { stream, peer_address, worker } = accepted;
        let permit = ConnectionPermit::new(worker, listener_permit);
        worker.tokio_runtime.spawn(connection::serve(stream, peer_address, self.kind.clone(), permit));
    }
}
