//! Accepts connections, and gives each to the worker that has the fewest.
//!
//! One task accepts for all workers. Unlike `SO_REUSEPORT`, that spreads a few long-lived connections
//! evenly, and a second router on the same port is an error.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    net::TcpListener,
    sync::{OwnedSemaphorePermit, Semaphore},
};

use crate::{
    connection,
    context::{ConnectionPermit, ListenerKind, Worker},
};

const DELAY_AFTER_ERROR: Duration = Duration::from_millis(50);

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
            match accept_std(listener).await {
                Ok((stream, peer_address)) => {
                    has_warned = false;
                    self.give_to_worker(stream, peer_address, Some(permit));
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

    /// Serves the connections that the kernel has already completed, as far as the limit allows.
    /// Closing the listener would reset them.
    fn accept_backlog(&self, listener: TcpListener) {
        let Ok(listener) = listener.into_std() else { return };

        for _ in 0..self.connection_limit.available_permits() {
            // The listener doesn't block, so an empty backlog is an error.
            let Ok((stream, peer_address)) = listener.accept() else { break };
            if stream.set_nonblocking(true).is_ok() {
                self.give_to_worker(stream, peer_address, None);
            }
        }
    }

    fn give_to_worker(
        &self,
        stream: std::net::TcpStream,
        peer_address: SocketAddr,
        listener_permit: Option<OwnedSemaphorePermit>,
    ) {
        let least_loaded = self.workers.iter().min_by_key(|worker| worker.open_connections());
        let Some(worker) = least_loaded else { return };

        let permit = ConnectionPermit::new(worker, listener_permit);
        worker.tokio_runtime.spawn(connection::serve(stream, peer_address, self.kind.clone(), permit));
    }
}

/// Accepts a connection as std's stream, so that a worker can register it with its own Tokio runtime.
async fn accept_std(listener: &TcpListener) -> io::Result<(std::net::TcpStream, SocketAddr)> {
    let (stream, peer_address) = listener.accept().await?;
    Ok((stream.into_std()?, peer_address))
}
