//! The two gRPC calls that routers make: one for the feed itself, and one for recordings.

use std::convert::Infallible;
use std::future::ready;

use fissile_feed_log::EncodedUpdate;
use fissile_protocol::credential::ROUTER_PROOF_METADATA;
use fissile_protocol::feed::recording_server::Recording;
use fissile_protocol::feed::{Exchange, Report, Subjects};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use subtle::ConstantTimeEq;
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, WatchStream};
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

use super::gate::{FeedGate, FeedSources};
use super::session;

const WATCH_PATH: &str = "/fissile.feed.v1.Feed/Watch";
/// Enough for a report on 100,000 busy functions.
const MAX_REPORT_BYTES: usize = 64 << 20;
/// Updates that may wait for one router's connection. A thousand routers may fill theirs with snapshots at once.
const MAX_QUEUED_UPDATES: usize = 2;

#[derive(Clone)]
pub(super) struct FeedService {
    pub(super) gate: FeedGate,
}

pub(super) fn check_token(headers: &http::HeaderMap, token: &str) -> Result<(), Status> {
    let header = headers.get(http::header::AUTHORIZATION);
    let offered_token = header.and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let has_token = offered_token.is_some_and(|offered| offered.ct_eq(token.as_bytes()).into());
    if !has_token {
        return Err(Status::unauthenticated("the feed's token is missing or wrong"));
    }
    Ok(())
}

pub(super) fn check_router_proof(headers: &http::HeaderMap, proofs: &[String]) -> Result<(), Status> {
    let is_valid = |offered: &[u8]| proofs.iter().any(|proof| offered.ct_eq(proof.as_bytes()).into());
    if !headers.get_all(ROUTER_PROOF_METADATA).iter().any(|offered| is_valid(offered.as_bytes())) {
        return Err(Status::permission_denied("durable work needs a proof of the signing secret"));
    }
    Ok(())
}

impl FeedService {
    fn leader_sources(&self) -> Result<&FeedSources, Status> {
        self.gate.sources().ok_or_else(|| Status::unavailable("this daemon is a standby"))
    }

    /// This takes the place of the generated server, which would encode every change again for each router.
    pub(super) async fn serve_watch(
        self,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Infallible> {
        if request.uri().path() != WATCH_PATH {
            return Ok(Status::unimplemented("the feed has no such method").into_http());
        }
        let mut grpc = Grpc::new(ProstCodec::<EncodedUpdate, Report>::default())
            .max_decoding_message_size(MAX_REPORT_BYTES);
        Ok(grpc.streaming(tower::service_fn(move |request| ready(self.watch(request))), request).await)
    }

    fn watch(
        &self,
        request: Request<Streaming<Report>>,
    ) -> Result<Response<ReceiverStream<Result<EncodedUpdate, Status>>>, Status> {
        let sources = self.leader_sources()?.clone();
        let (update_sender, updates) = mpsc::channel(MAX_QUEUED_UPDATES);
        tokio::spawn(session::run(sources, request.into_inner(), update_sender));
        Ok(Response::new(ReceiverStream::new(updates)))
    }
}

#[tonic::async_trait]
impl Recording for FeedService {
    type RecordStream = BoxStream<'static, Result<Subjects, Status>>;

    /// Tells a router what to record, and takes its recordings.
    async fn record(
        &self,
        request: Request<Streaming<Exchange>>,
    ) -> Result<Response<Self::RecordStream>, Status> {
        let recordings = self.leader_sources()?.recordings.clone();
        let subjects = WatchStream::new(recordings.watch_subjects());
        let mut exchanges = request.into_inner();
        let store_exchanges = async move {
            while let Ok(Some(exchange)) = exchanges.message().await {
                recordings.add(exchange);
            }
        };

        // Polling the response also drives `store_exchanges`, so the two directions end together.
        Ok(Response::new(subjects.map(Ok).take_until(store_exchanges).boxed()))
    }
}
