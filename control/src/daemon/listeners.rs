//! The ports that a daemon listens on, whether or not it leads.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::serve::ListenerExt;
use fissile_metrics::Registry;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::api::Api;
use crate::error::Error;
use crate::feed::FeedServer;

/// The addresses that a [`Daemon`](crate::Daemon) is listening on.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Addresses {
    /// The resource API and the storage service, over TLS.
    pub api: SocketAddr,
    /// The feed.
    pub feed: SocketAddr,
    /// Metrics, health and readiness.
    pub metrics: Option<SocketAddr>,
}

/// The bound ports, and what each will serve.
pub(super) struct Listeners {
    pub(super) feed: BoundListener,
    pub(super) feed_server: FeedServer,
    pub(super) http: BoundListener,
    pub(super) http_service: HttpService,
    /// The storage service, which authenticates its own requests. The HTTP port serves it.
    pub(super) archive_routes: Router,
    pub(super) probes: Option<ProbeListener>,
}

/// How the HTTP port serves archives, and the queries for logs, recordings and live figures.
pub(super) enum HttpService {
    /// Beside the resource API, over TLS. Queries need the API's token.
    ResourceApi { tls: Arc<ServerConfig>, api: Box<Api> },
    /// By themselves, because the cluster has the resource API. Queries are signed with one of these.
    Storage { signing_secrets: Vec<String> },
}

impl Listeners {
    pub(super) fn addresses(&self) -> Addresses {
        Addresses {
            api: self.http.address,
            feed: self.feed.address,
            metrics: self.probes.as_ref().map(|probes| probes.listener.address),
        }
    }
}

pub(super) struct BoundListener {
    pub(super) socket: TcpListener,
    /// It has the real port, if port 0 was asked for.
    pub(super) address: SocketAddr,
}

impl BoundListener {
    /// An error names `flag` as the way to choose another address.
    pub(super) async fn bind(flag: &'static str, address: SocketAddr) -> Result<Self, Error> {
        let mut choices = vec![address];
        // `[::]` stands for every address, on a kernel without IPv6 too.
        if address.ip() == Ipv6Addr::UNSPECIFIED {
            choices.push((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }

        let listen_error = |error| Error::Listen(flag, address, error);
        let socket = TcpListener::bind(choices.as_slice()).await.map_err(listen_error)?;
        let address = socket.local_addr().map_err(listen_error)?;
        Ok(Self { socket, address })
    }
}

/// The port of `/metrics`, `/healthz` and `/readyz`.
pub(super) struct ProbeListener {
    pub(super) listener: BoundListener,
    pub(super) registry: Registry,
}

impl ProbeListener {
    pub(super) async fn bind(metrics: Option<(SocketAddr, Registry)>) -> Result<Option<Self>, Error> {
        let Some((address, registry)) = metrics else { return Ok(None) };
        let listener = BoundListener::bind("--metrics-listen", address).await?;
        Ok(Some(Self { listener, registry }))
    }
}

/// Serves plain HTTP until `stopping` is cancelled and the requests under way have ended.
pub(super) async fn serve_plain_http(socket: TcpListener, routes: Router, stopping: CancellationToken) {
    let socket = socket.tap_io(|connection| _ = connection.set_nodelay(true));
    _ = axum::serve(socket, routes).with_graceful_shutdown(stopping.cancelled_owned()).await;
}
