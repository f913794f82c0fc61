//! One request on a caller's connection, from its head to the end of its response.

use std::{
    cell::Cell,
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, Version};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use router_core::forward::{ForwardError, ResponseBody};
use tokio::time::{Instant, sleep};

use crate::{connection::Caller, edge, observe::Observation};

pub(crate) fn begin(
    caller: &Arc<Caller>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Reply>, Infallible>> + use<> {
    let (saw_length, http2) = (caller.activity.begin_request(), request.version() == Version::HTTP_2);
    let mut exchange = Exchange { caller: caller.clone(), observation: None };
    async move {
        let response = edge::handle(&exchange.caller, request, saw_length, &mut exchange.observation).await;
        Ok(response.map(|body| Reply { body, exchange, http2 }))
    }
}

/// Lives until the response has been handed over or abandoned.
struct Exchange {
    caller: Arc<Caller>,
    observation: Option<Box<Observation>>,
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.caller.activity.end_request();
        if let Some((observation, observer)) =
            self.observation.take().zip(self.caller.worker.shared.observer.as_ref())
        {
            observer.finish(*observation);
        }
    }
}

pub(crate) struct Reply {
    body: ResponseBody,
    exchange: Exchange,
    http2: bool,
}

impl Body for Reply {
    type Data = Bytes;
    type Error = ForwardError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ForwardError>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        if self.http2 {
            _ = AWAITING_CALLER.try_with(|since| since.set(frame.is_ready().then(Instant::now)));
        }
        if let (Some(observation), Poll::Ready(Some(frame))) = (&mut self.exchange.observation, &frame) {
            observation.saw_frame(frame);
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

tokio::task_local! {
    /// When an HTTP/2 stream's body last gave a frame, if it hasn't been asked for another since.
    static AWAITING_CALLER: Cell<Option<Instant>>;
}

/// Runs HTTP/2 streams. A caller can stall one by flow control without blocking the socket, and
/// would keep its slot for ever, so each has its own send timeout.
#[derive(Clone, Copy)]
pub(crate) struct Streams {
    pub(crate) send_timeout: Duration,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let limit = self.send_timeout;
        let stalled = async move {
            while AWAITING_CALLER.with(Cell::get).is_none_or(|since| since.elapsed() < limit) {
                sleep(limit / 4).await;
            }
        };
        let watched = async {
            tokio::select! { biased; () = stream => {}, () = stalled => {} }
        };
        tokio::spawn(AWAITING_CALLER.scope(Cell::new(None), watched));
    }
}
