//! Passes a call on to the server, and its response back.

use std::io;
use std::sync::Arc;

use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderName, Request, Response, StatusCode, Version};
use http_body_util::{Either, Empty};
use hyper::body::{Body, Incoming};
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;

use super::exchange::{self, LeasedConnection, ServerBody};
use super::forwarded::{self, Mount};
use super::pool::{Pool, RequestBody};
use super::startup::ServerAddress;
use crate::native::lease::{ConnectionGuard, SlotLease};
use crate::native::response::{self, ResponseBody};
use crate::native::slots::{Admission, Slots};

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

/// The runtime's own, or the server's.
pub(super) type ProxyBody = Either<ResponseBody, ServerBody>;

pub(super) struct Proxy {
    pub(super) pool: Arc<Pool>,
    slots: Slots,
}

#[derive(Debug, thiserror::Error)]
enum ForwardError {
    #[error("the server can't be reached: {0}")]
    Connect(io::Error),
    #[error("the server gave no valid response: {0}")]
    Exchange(hyper::Error),
}

impl Proxy {
    pub(super) fn new(address: ServerAddress, slots: Slots) -> Self {
        Self { pool: Pool::new(address), slots }
    }

    pub(super) async fn call(
        &self,
        mut request: Request<Incoming>,
        connection: ConnectionGuard,
    ) -> Response<ProxyBody> {
        let lease = match self.slots.admit(request.headers_mut(), connection).await {
            Admission::Admitted(lease) => lease,
            Admission::Refused(response) => return response.map(Either::Left),
        };

        forwarded::restore_host(request.headers_mut());
        let mount = Mount::of(request.headers());
        let callers_upgrade = request.headers().contains_key(UPGRADE).then(|| upgrade::on(&mut request));
        if callers_upgrade.is_none() {
            remove_connection_headers(request.headers_mut());
        }

        let (mut response, leased) = match self.forward(request, lease).await {
            Ok(answered) => answered,
            Err(error) => {
                eprintln!("{error}");
                return response::text(StatusCode::BAD_GATEWAY, error.to_string()).map(Either::Left);
            }
        };

        // If the server speaks HTTP/1.0, the router's connection can still be kept.
        *response.version_mut() = Version::HTTP_11;
        if let Some(callers_upgrade) = callers_upgrade
            && response.status() == StatusCode::SWITCHING_PROTOCOLS
        {
            // The slot is free from here on.
            tokio::spawn(tunnel(callers_upgrade, upgrade::on(&mut response)));
            return response.map(|_| Either::Left(response::whole_body(Default::default())));
        }

        remove_connection_headers(response.headers_mut());
        if let Some(mount) = mount {
            mount.correct_location(response.headers_mut());
        }
        response.map(|body| Either::Right(ServerBody::new(body, leased, self.pool.clone())))
    }

    /// Tries an idle connection, and then a new one if that is sure to do no harm.
    async fn forward(
        &self,
        request: Request<Incoming>,
        mut lease: SlotLease,
    ) -> Result<(Response<Incoming>, LeasedConnection), ForwardError> {
        let can_send_again = request.method().is_safe() && request.body().is_end_stream();
        let mut request = request.map(Either::Left);

        if let Some(connection) = self.pool.take(can_send_again) {
            let copy = can_send_again.then(|| copy_without_body(&request));
            let (outcome, leased) = exchange::send(request, LeasedConnection { connection, lease }).await;
            let mut failure = match outcome {
                Ok(response) => return Ok((response, leased)),
                Err(failure) => failure,
            };
            // hyper gives the request back if it has written none of it.
            let Some(again) = failure.take_message().or(copy) else {
                return Err(ForwardError::Exchange(failure.into_error()));
            };
            request = again;
            lease = leased.lease;
        }

        let connection = self.pool.connect().await.map_err(ForwardError::Connect)?;
        let (outcome, leased) = exchange::send(request, LeasedConnection { connection, lease }).await;
        let response = outcome.map_err(|failure| ForwardError::Exchange(failure.into_error()))?;
        Ok((response, leased))
    }
}

fn copy_without_body(request: &Request<RequestBody>) -> Request<RequestBody> {
    let mut copy = Request::new(Either::Right(Empty::new()));
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}

/// The router's connection and the server's are kept or closed each by itself.
fn remove_connection_headers(headers: &mut HeaderMap) {
    if headers.remove(CONNECTION).is_some() {
        headers.remove(KEEP_ALIVE);
    }
}

/// Copies bytes both ways after a `101`, until both sides have closed or one fails.
async fn tunnel(caller: OnUpgrade, server: OnUpgrade) {
    let Ok((caller, server)) = tokio::try_join!(caller, server) else { return };
    _ = tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(server)).await;
}
