//! Serves the feed to routers.

mod recording;
mod session;

use std::sync::{Arc, OnceLock};

use fissile_executor::Executor;
use fissile_protocol::feed::feed_server::{Feed, FeedServer};
use fissile_protocol::feed::recording_server::RecordingServer;
use fissile_protocol::feed::{HEARTBEAT, Report, SILENCE_LIMIT, Update};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::server::NamedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};
use tower::Service as _;

use crate::canary::Calls;
use crate::insight::Insight;
use crate::routes::Routes;

/// Updates that may wait for one router's connection.
const UPDATES_IN_FLIGHT: usize = 8;
/// Enough for a report on 100,000 busy functions.
const MAX_REPORT_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) token: String,
    pub(crate) gate: Gate,
}

/// What a leader's feed draws on, and reports to.
#[derive(Clone)]
pub(crate) struct Sources {
    pub(crate) executor: Executor,
    pub(crate) routes: Routes,
    pub(crate) calls: Calls,
    pub(crate) insight: Insight,
}

/// Refuses routers until this daemon leads.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<OnceLock<Sources>>);

impl Gate {
    pub(crate) fn open(&self, sources: Sources) {
        _ = self.0.set(sources);
    }
}

/// A server for [`Service::serve`], with TLS if it has an identity.
pub(crate) fn server(identity: Option<Identity>) -> Result<Server, tonic::transport::Error> {
    let server = Server::builder().http2_keepalive_interval(Some(HEARTBEAT * 5));
    match identity {
        Some(identity) => server.tls_config(ServerTlsConfig::new().identity(identity).timeout(SILENCE_LIMIT)),
        None => Ok(server),
    }
}

impl Service {
    pub(crate) async fn serve(self, server: Server, listener: TcpListener) {
        let feed = FeedServer::new(self.clone()).max_decoding_message_size(MAX_REPORT_BYTES);
        let recording = RecordingServer::new(self);
        let service = tower::service_fn(move |request: http::Request<tonic::body::Body>| {
            match request.uri().path().split('/').nth(1) {
                Some(RecordingServer::<Self>::NAME) => recording.clone().call(request),
                _ => feed.clone().call(request),
            }
        });
        let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
        if let Err(error) = server.serve_with_incoming(service, connections).await {
            tracing::error!("the feed has stopped: {error}");
        }
    }

    fn admit<T>(&self, request: &Request<T>) -> Result<Sources, Status> {
        let header = request.metadata().get("authorization");
        let offered = header.and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        if !offered.is_some_and(|offered| offered.ct_eq(self.token.as_bytes()).into()) {
            return Err(Status::unauthenticated("the feed's token is missing or wrong"));
        }
        self.gate.0.get().cloned().ok_or_else(|| Status::unavailable("this daemon is a standby"))
    }
}

#[tonic::async_trait]
impl Feed for Service {
    type WatchStream = ReceiverStream<Result<Update, Status>>;

    async fn watch(
        &self,
        request: Request<Streaming<Report>>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let sources = self.admit(&request)?;
        let (updates, stream) = mpsc::channel(UPDATES_IN_FLIGHT);
        tokio::spawn(session::run(sources, request.into_inner(), updates));
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}
