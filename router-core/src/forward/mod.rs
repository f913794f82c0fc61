//! Sends leased requests to instances, streaming bodies both ways.
//!
//! Towards HTTP/1.1 instances the forwarder writes straight to a pooled socket from the request's
//! own task. That saves the channels and task switches of a general-purpose client, which cost a
//! fifth of a small request.

mod body;
mod connection;
mod deadline;
mod decode;
mod error;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod head;
mod http1;
mod http2;
mod pool;
mod tunnel;
mod upload;

use std::{pin::Pin, sync::Arc};

pub use body::ResponseBody;
use bytes::Bytes;
pub use error::ForwardError;
use http::{Request, Response, request::Parts};
use tokio::time::Instant;

use self::{connection::Connection, deadline::Deadline, pool::Pool, upload::Upload};
use crate::{Lease, Outcome, Peer, RequestId};

/// Attempts that end in a failed connection before the request itself fails. With the pauses of
/// a lone endpoint between them, they span two seconds.
const MAX_CONNECT_ATTEMPTS: u32 = 11;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Detached<'a> = Pin<Box<dyn Future<Output = Result<Response<ResponseBody>, ForwardError>> + Send + 'a>>;

/// What the forwarder asks of a request's body. Box one that isn't `Unpin`.
pub trait RequestBody: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static {}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static> RequestBody for B {}

/// Forwards requests over a pool of connections, which its clones share.
///
/// The pool has a lock, held for a push or a pop. Give each worker thread its own forwarder and
/// it is never contended.
#[derive(Clone, Debug, Default)]
pub struct Forwarder {
    pool: Arc<Pool>,
}

/// One request on its way, across attempts.
pub(crate) struct Call<'a, B> {
    request: &'a mut Parts,
    upload: Upload<B>,
    peer: Option<&'a Peer>,
    id: &'a RequestId,
    wants_upgrade: bool,
    /// When the current lease was granted.
    granted: Instant,
    /// When the response's head arrived.
    pub(crate) answered: Instant,
    /// Whether it is in a task of its own.
    detached: bool,
}

/// Why an attempt gave no response.
enum Setback {
    /// Nothing ran, and the instance can't be reached. Try another.
    Unreachable(std::io::Error),
    Fatal(ForwardError),
}

impl Forwarder {
    /// A forwarder with an empty pool.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sends `request` to the leased instance, within the function's time limits. The lease
    /// travels with the response's body, or with the tunnel after a protocol upgrade.
    ///
    /// If the instance can't be reached, the request waits for another. If a pooled connection
    /// turns out to be dead, the request is sent again only if none of it was written, or if its
    /// method is idempotent and its body is at most 64 KiB.
    pub async fn forward<B: RequestBody>(
        &self,
        lease: Lease,
        request: Request<B>,
        peer: Option<&Peer>,
        id: &RequestId,
    ) -> Result<Response<ResponseBody>, ForwardError> {
        let (mut request, body) = request.into_parts();
        self.send(lease, &mut Call::new(&mut request, body, peer, id, Instant::now())).await
    }

    /// An instance keeps working when its caller leaves, so the slot must stay taken.
    fn detach<'a, B: RequestBody>(&self, lease: Lease, call: &'a mut Call<'_, B>) -> Detached<'a> {
        let (forwarder, peer, id) = (self.clone(), call.peer.copied(), call.id.clone());
        let (mut request, upload) = (call.request.clone(), std::mem::take(&mut call.upload));
        let (wants_upgrade, granted, answered) = (call.wants_upgrade, call.granted, &mut call.answered);
        let task = tokio::spawn(async move {
            let (request, peer, id) = (&mut request, peer.as_ref(), &id);
            let mut call =
                Call { request, upload, peer, id, wants_upgrade, granted, answered: granted, detached: true };
            forwarder.send(lease, &mut call).await
        });
        Box::pin(async move {
            let outcome = task.await.unwrap_or_else(|error| Err(ForwardError::Broken(error.into())));
            *answered = Instant::now();
            outcome
        })
    }

    pub(crate) async fn send<B: RequestBody>(
        &self,
        mut lease: Lease,
        call: &mut Call<'_, B>,
    ) -> Result<Response<ResponseBody>, ForwardError> {
        let (deadline, strict) = {
            let view = lease.matched().state().view.load();
            (Deadline::new(&view.spec), view.spec.strict)
        };
        if strict && !call.detached {
            return self.detach(lease, call).await;
        }
        if call.wants_upgrade && !deadline.is_streaming() {
            lease = Box::pin(lease.gather()).await;
        }
        let mut attempts = 1;
        loop {
            let deadline = deadline.starting_at(call.granted);
            let setback = if lease.is_http2() {
                match Box::pin(http2::exchange(&self.pool, &lease, call, deadline)).await {
                    Ok(response) => return Ok(http2::respond(response, lease, call, deadline)),
                    Err(setback) => setback,
                }
            } else {
                match http1::exchange(&self.pool, &lease, call, deadline).await {
                    Ok((head, connection)) => {
                        return http1::respond(head, connection, lease, call, deadline, &self.pool);
                    }
                    Err(setback) => setback,
                }
            };
            let error = match setback {
                Setback::Fatal(error) => error,
                Setback::Unreachable(error) => {
                    lease.record(Outcome::ConnectFailed);
                    if attempts < MAX_CONNECT_ATTEMPTS {
                        let matched = lease.matched().clone();
                        drop(lease);
                        lease = Box::pin(matched.acquire()).await?;
                        (attempts, call.granted) = (attempts + 1, Instant::now());
                        continue;
                    }
                    ForwardError::Connect(error)
                }
            };
            match error {
                ForwardError::Caller(_) => {}
                ForwardError::TimedOut => lease.record(Outcome::TimedOut),
                _ => lease.record(Outcome::Failed),
            }
            return Err(error);
        }
    }
}

impl<'a, B: RequestBody> Call<'a, B> {
    pub(crate) fn new(
        request: &'a mut Parts,
        body: B,
        peer: Option<&'a Peer>,
        id: &'a RequestId,
        granted: Instant,
    ) -> Self {
        let (upload, wants_upgrade) = (Upload::new(body, &request.headers), tunnel::is_wanted(request));
        Self { request, upload, peer, id, wants_upgrade, granted, answered: granted, detached: false }
    }

    fn record_answer(&mut self, lease: &mut Lease, status: http::StatusCode) {
        self.answered = Instant::now();
        lease.record(Outcome::Responded { status, elapsed: self.answered - self.granted });
    }
}

async fn connect(lease: &Lease) -> Result<Box<Connection>, Setback> {
    Box::pin(Connection::open(lease.address())).await.map_err(Setback::Unreachable)
}
