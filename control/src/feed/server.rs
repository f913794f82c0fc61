//! The feed's gRPC server and its certificate.

use std::error::Error as _;
use std::path::PathBuf;
use std::time::Duration;

use fissile_protocol::certificate::Certificate;
use fissile_protocol::credential::router_proof;
use fissile_protocol::feed::recording_server::RecordingServer;
use fissile_protocol::feed::work_server::WorkServer;
use fissile_protocol::feed::{
    HEARTBEAT, MAX_WORK_MESSAGE_BYTES, SILENCE_LIMIT, WORK_CONNECTION_WINDOW_BYTES, WORK_STREAM_WINDOW_BYTES,
};
use tokio::net::TcpListener;
use tonic::server::NamedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tower::Service as _;

use super::gate::FeedGate;
use super::service::{FeedService, check_router_proof, check_token};
use crate::config::FeedTls;
use crate::error::Error;
use crate::work::WorkService;

const KEEPALIVE_INTERVAL: Duration = HEARTBEAT.saturating_mul(5);
/// A router resets a stream for each caller who hangs up. Past this many at once, HTTP/2 closes the connection,
/// with everybody else's requests on it. The default is 20.
const MAX_PENDING_RESETS: usize = 4096;

pub(crate) struct FeedServer {
    server: Server,
    token: String,
    router_proofs: Vec<String>,
}

impl FeedServer {
    /// Routers must present `token`, and for durable work also prove that they have one of `signing_secrets`.
    /// Without `tls` the feed is not encrypted.
    pub(crate) fn new(tls: Option<FeedTls>, token: &str, signing_secrets: &[&str]) -> Result<Self, Error> {
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .initial_stream_window_size(WORK_STREAM_WINDOW_BYTES)
            .initial_connection_window_size(WORK_CONNECTION_WINDOW_BYTES)
            .http2_max_pending_accept_reset_streams(Some(MAX_PENDING_RESETS));
        if let Some(tls) = tls {
            let config = ServerTlsConfig::new().identity(identity(tls, token)?).timeout(SILENCE_LIMIT);
            server = server.tls_config(config).map_err(|error| {
                // tonic's own message is only "transport error".
                let cause = error.source().unwrap_or(&error);
                Error::FeedTls(cause.to_string())
            })?;
        }
        let secrets = signing_secrets.iter().filter(|secret| !secret.is_empty());
        let router_proofs = secrets.map(|secret| router_proof(secret.as_bytes())).collect();
        Ok(Self { server, token: token.to_owned(), router_proofs })
    }

    pub(crate) async fn serve(self, listener: TcpListener, gate: FeedGate, work: WorkService) {
        let token = self.token;
        let router_proofs = self.router_proofs;
        let service = FeedService { gate };
        let recording = RecordingServer::new(service.clone());
        let work = WorkServer::new(work).max_decoding_message_size(MAX_WORK_MESSAGE_BYTES);

        // A gRPC path is `/<service>/<method>`.
        let dispatch = tower::service_fn(move |request: http::Request<tonic::body::Body>| {
            let service_name = request.uri().path().split('/').nth(1);

            // Credentials are checked before any message is read, since one may be large.
            let mut permission = check_token(request.headers(), &token);
            if permission.is_ok() && service_name == Some(WorkServer::<WorkService>::NAME) {
                permission = check_router_proof(request.headers(), &router_proofs);
            }
            if let Err(refusal) = permission {
                return Box::pin(std::future::ready(Ok(refusal.into_http()))) as _;
            }

            match service_name {
                Some(RecordingServer::<FeedService>::NAME) => recording.clone().call(request),
                Some(WorkServer::<WorkService>::NAME) => work.clone().call(request),
                _ => Box::pin(service.clone().serve_watch(request)),
            }
        });

        let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
        if let Err(error) = self.server.serve_with_incoming(dispatch, connections).await {
            tracing::error!("the feed has stopped: {error}");
        }
    }
}

fn identity(tls: FeedTls, token: &str) -> Result<Identity, Error> {
    let read = |path: PathBuf| std::fs::read(&path).map_err(|error| Error::File(path, error));
    match tls {
        FeedTls::Files(certificate, key) => Ok(Identity::from_pem(read(certificate)?, read(key)?)),
        FeedTls::Derived(hostname) => {
            let derived =
                Certificate::of_feed(token, &hostname).map_err(|error| Error::FeedTls(error.to_string()))?;
            Ok(Identity::from_pem(derived.pem, derived.key_pem))
        }
    }
}
