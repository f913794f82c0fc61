//! How a router reaches its daemon: the feed's address, token and certificate authority.

use std::time::Duration;

use fissile_protocol::certificate::Certificate as DerivedCertificate;
use router_core::watch::{Watch, WatchError};
use tonic::{
    metadata::{Ascii, MetadataValue},
    transport::{self, Certificate, ClientTlsConfig},
};

use crate::{error::Error, message::BYTE_ORDER_MARK};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);

/// A daemon's feed: routes and endpoints, and what to record. Durable work goes to the same address.
pub struct Feed {
    pub(crate) watch: Watch,
    pub(crate) daemon: DaemonClient,
}

/// Makes the connections for recordings and durable work, which go to the watch's address, with its token.
#[derive(Clone)]
pub(crate) struct DaemonClient {
    pub(crate) grpc: transport::Endpoint,
    pub(crate) authorization: MetadataValue<Ascii>,
}

impl Feed {
    /// The feed at `url`, which starts with `http://` or `https://`. For the latter it trusts the
    /// certificate that is derived from the token, until [`trust`](Self::trust) names others.
    pub fn new(url: &str, token: &str) -> Result<Self, Error> {
        let token = token.trim_start_matches(BYTE_ORDER_MARK).trim();
        let watch = Watch::new(url, token)?;

        let grpc = transport::Endpoint::from_shared(url.to_owned())
            .map_err(|_| WatchError::Url(url.to_owned()))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL);
        let authorization = format!("Bearer {token}").parse().map_err(|_| WatchError::Token)?;
        let feed = Self { watch, daemon: DaemonClient { grpc, authorization } };

        let uri = feed.daemon.grpc.uri();
        if uri.scheme_str() != Some("https") {
            return Ok(feed);
        }
        let hostname = uri.host().unwrap_or_default();
        let derived = DerivedCertificate::of_feed(token, hostname).map_err(authority_error)?;
        feed.trust(derived.pem.as_bytes())
    }

    /// See [`Watch::namespaces`] and [`Watch::endpoints_on_demand`].
    pub(crate) fn narrow(mut self, namespaces: &[String], endpoints_on_demand: bool) -> Self {
        self.watch = self.watch.namespaces(namespaces).endpoints_on_demand(endpoints_on_demand);
        self
    }

    /// Trusts these PEM certificates, and no others, for an `https://` URL.
    pub fn trust(mut self, authority_pem: &[u8]) -> Result<Self, Error> {
        self.watch = self.watch.trust(authority_pem)?;

        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(authority_pem))
            .timeout(TLS_HANDSHAKE_TIMEOUT);
        self.daemon.grpc = self.daemon.grpc.tls_config(tls).map_err(authority_error)?;
        Ok(self)
    }
}

fn authority_error(cause: impl ToString) -> WatchError {
    WatchError::Authority(cause.to_string())
}
