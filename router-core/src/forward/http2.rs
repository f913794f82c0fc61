//! One exchange with an instance that speaks HTTP/2 without TLS, such as a gRPC server.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::{Instant, Sleep};

use super::{
    BoxError, Call, ForwardError, RequestBody, ResponseBody, Setback, connect, deadline::Deadline, pool::Pool,
};
use crate::{
    Lease,
    edits::{is_routers_own, lists},
};

type Outgoing = UnsyncBoxBody<Bytes, BoxError>;
pub(super) type Sender = http2::SendRequest<Outgoing>;

fn broken(error: impl Into<BoxError>) -> Setback {
    Setback::Fatal(ForwardError::Broken(error.into()))
}

pub(super) async fn exchange<B: RequestBody>(
    pool: &Arc<Pool>,
    lease: &Lease,
    call: &mut Call<'_, B>,
    deadline: Deadline,
) -> Result<Response<Incoming>, Setback> {
    let mut sender = match pool.multiplexed(&lease.endpoint) {
        Some(sender) => sender,
        None => open(pool, lease).await?,
    };
    let request = build_request(lease, call).map_err(broken)?;
    let exchange = async {
        let mut error = match sender.try_send_request(request).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        // The connection closed before any of the request was written.
        let Some(request) = error.take_message() else { return Err(broken(error.into_error())) };
        let mut sender = open(pool, lease).await.map_err(|_| broken(error.into_error()))?;
        sender.send_request(request).await.map_err(broken)
    };
    let exchange = tokio::time::timeout_at(deadline.at(call.granted), exchange);
    exchange.await.unwrap_or_else(|_| Err(Setback::Fatal(deadline.error())))
}

async fn open(pool: &Arc<Pool>, lease: &Lease) -> Result<Sender, Setback> {
    let socket = TokioIo::new(connect(lease).await?.socket);
    let handshake = http2::handshake(TokioExecutor::new(), socket).await;
    let (sender, connection) =
        handshake.map_err(|error| Setback::Unreachable(std::io::Error::other(error)))?;
    tokio::spawn(connection);
    pool.put_multiplexed(&lease.endpoint, sender.clone());
    Ok(sender)
}

fn build_request<B: RequestBody>(
    lease: &Lease,
    call: &mut Call<'_, B>,
) -> Result<Request<Outgoing>, BoxError> {
    let body = call
        .upload
        .take_body()?
        .map(|body| body.map_frame(scrub_trailers).map_err(Into::into).boxed_unsync());
    let edits = lease.edits(call.request, call.peer, call.id);
    let mut request = Request::new(body.unwrap_or_default());
    *request.method_mut() = call.request.method.clone();
    *request.uri_mut() = Uri::try_from(format!("http://{}{}", lease.endpoint.authority, edits.uri()))?;
    *request.headers_mut() = edits.headers();
    request.headers_mut().remove(header::HOST);
    request.headers_mut().remove(header::EXPECT);
    if call.request.headers.get_all(header::TE).iter().any(|value| lists(value, b"trailers")) {
        request.headers_mut().insert(header::TE, HeaderValue::from_static("trailers"));
    }
    Ok(request)
}

fn scrub_trailers(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    if let Some(trailers) = frame.trailers_mut() {
        let forged: Vec<_> = trailers.keys().filter(|name| is_routers_own(name.as_str())).cloned().collect();
        forged.iter().for_each(|name| _ = trailers.remove(name));
    }
    frame
}

pub(super) fn respond<B: RequestBody>(
    mut response: Response<Incoming>,
    mut lease: Lease,
    call: &mut Call<'_, B>,
    deadline: Deadline,
) -> Response<ResponseBody> {
    call.record_answer(&mut lease, response.status());
    response.headers_mut().remove("x-fission-route-miss");
    *response.version_mut() = http::Version::default();
    let deadline = deadline.for_response(response.headers());
    let timer = Box::pin(tokio::time::sleep_until(deadline.at(call.answered)));
    response.map(|body| ResponseBody::http2(Download { body, lease: Some(lease), timer, deadline }))
}

/// A response's body that is still arriving.
pub(super) struct Download {
    pub(super) body: Incoming,
    lease: Option<Lease>,
    timer: Pin<Box<Sleep>>,
    deadline: Deadline,
}

impl Download {
    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ForwardError>>> {
        let frame = match self.timer.as_mut().poll(cx) {
            Poll::Ready(()) => Some(Err(self.deadline.error())),
            Poll::Pending => ready!(Pin::new(&mut self.body).poll_frame(cx))
                .map(|frame| frame.map_err(|error| ForwardError::Broken(error.into()))),
        };
        if !matches!(frame, Some(Ok(_))) {
            self.lease = None;
        } else if self.deadline.is_streaming() {
            self.timer.as_mut().reset(self.deadline.at(Instant::now()));
        }
        Poll::Ready(frame)
    }
}
