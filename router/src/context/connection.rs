//! The state of one caller's connection, which its socket and its requests share.

use std::{net::SocketAddr, sync::Arc};

use router_core::Peer;
use tokio_rustls::TlsAcceptor;

use super::{activity::Activity, server::ServerContext, worker::Worker};

/// Which of the router's listeners a connection came through.
#[derive(Clone)]
pub(crate) enum ListenerKind {
    /// `--listen`.
    Public,
    /// `--tls-listen`, which serves the same as the public listener.
    Tls(TlsAcceptor),
    /// `--internal-listen`.
    Internal,
    /// `--call-listen`.
    Calls,
    /// `--metrics-listen`.
    Metrics,
}

pub(crate) struct ConnectionContext {
    pub(crate) worker: Arc<Worker>,
    pub(crate) listener: ListenerKind,
    pub(crate) peer_address: SocketAddr,
    /// What router-core needs to know of the caller to write the forwarding headers.
    pub(crate) peer: Peer,
    pub(crate) activity: Activity,
}

impl ConnectionContext {
    pub(crate) fn new(worker: Arc<Worker>, listener: ListenerKind, peer_address: SocketAddr) -> Self {
        let mut peer = Peer::new(peer_address.ip());
        if matches!(listener, ListenerKind::Tls(_)) {
            peer = peer.over_tls();
        }
        // A function is no proxy, even if the trusted ranges include its address.
        let is_function = matches!(listener, ListenerKind::Calls);
        if !is_function && worker.server.options.trusted_proxies.contains(peer_address.ip()) {
            peer = peer.trusted();
        }

        Self { worker, listener, peer_address, peer, activity: Activity::default() }
    }

    pub(crate) fn server(&self) -> &ServerContext {
        &self.worker.server
    }
}
