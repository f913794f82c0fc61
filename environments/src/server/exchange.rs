//! One request's passage to the server and back, which holds a slot until the server has finished.
//!
//! A hang-up drops the [`Exchange`] or the [`ServerBody`], while the server's handler may be running. The
//! server is then told as the router tells a runtime, by closing our sending half of the connection. The
//! slot is free at its next sign of life: an answer, a further piece of one, or the connection's end.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::client::conn::TrySendError;

use super::pool::{Connection, Pool, RequestBody};
use crate::native::lease::SlotLease;

pub(super) type SendError = TrySendError<Request<RequestBody>>;
type PendingResponse = Pin<Box<dyn Future<Output = Result<Response<Incoming>, SendError>> + Send>>;

/// A connection that carries a request, and the slot that the request occupies.
pub(super) struct LeasedConnection {
    pub(super) connection: Connection,
    pub(super) lease: SlotLease,
}

/// Sends a request, and waits for the head of its response.
pub(super) fn send(request: Request<RequestBody>, mut leased: LeasedConnection) -> Exchange {
    let response = Box::pin(leased.connection.sender.try_send_request(request));
    Exchange { unanswered: Some((response, leased)) }
}

/// A request that the server has not answered yet.
pub(super) struct Exchange {
    unanswered: Option<(PendingResponse, LeasedConnection)>,
}

impl Future for Exchange {
    type Output = (Result<Response<Incoming>, SendError>, LeasedConnection);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some((mut response, leased)) = self.unanswered.take() else { return Poll::Pending };
        match response.as_mut().poll(cx) {
            Poll::Ready(outcome) => Poll::Ready((outcome, leased)),
            Poll::Pending => {
                self.unanswered = Some((response, leased));
                Poll::Pending
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let Some((response, leased)) = self.unanswered.take() else { return };
        abandon(leased, async move {
            // A server may send a stream's head at once, and only then do its work.
            if let Ok(response) = response.await {
                response.into_body().frame().await;
            }
        });
    }
}

/// The body of the server's response. At its end the slot is free, and the connection goes back to the pool.
pub(super) struct ServerBody {
    /// `None` once it has ended.
    unfinished: Option<(Incoming, LeasedConnection)>,
    pool: Arc<Pool>,
}

impl ServerBody {
    pub(super) fn new(body: Incoming, leased: LeasedConnection, pool: Arc<Pool>) -> Self {
        let is_empty = body.is_end_stream();
        let mut server_body = Self { unfinished: Some((body, leased)), pool };
        if is_empty {
            server_body.finish();
        }
        server_body
    }

    fn finish(&mut self) {
        if let Some((_, leased)) = self.unfinished.take() {
            self.pool.put(leased.connection);
        }
    }
}

impl Body for ServerBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some((body, _)) = &mut self.unfinished else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        match &frame {
            Some(Ok(frame)) if frame.is_data() && !body.is_end_stream() => {}
            // hyper doesn't ask again after trailers, or after the last byte of a known length.
            Some(Ok(_)) | None => self.finish(),
            // The error breaks the router's connection too, so that the body can't pass for complete.
            Some(Err(_)) => self.unfinished = None,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.unfinished.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.unfinished.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}

impl Drop for ServerBody {
    fn drop(&mut self) {
        let Some((mut body, leased)) = self.unfinished.take() else { return };
        abandon(leased, async move {
            body.frame().await;
        });
    }
}

/// Tells the server of a hang-up. After `server_has_responded`, closes the connection and frees the slot.
fn abandon(leased: LeasedConnection, server_has_responded: impl Future<Output = ()> + Send + 'static) {
    // Without a Tokio runtime the host is exiting.
    let Ok(tokio_runtime) = tokio::runtime::Handle::try_current() else { return };
    leased.connection.close_sending_half();
    tokio_runtime.spawn(async move {
        server_has_responded.await;
        drop(leased);
    });
}
