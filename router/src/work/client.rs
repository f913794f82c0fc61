//! One worker's client of the daemon's service `Work`.

use std::{error::Error, iter::successors, sync::OnceLock, time::Duration};

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use fissile_protocol::credential::ROUTER_PROOF_METADATA;
use fissile_protocol::feed::{
    MAX_WORK_MESSAGE_BYTES, Submission, WORK_CONNECTION_WINDOW_BYTES, WORK_STREAM_WINDOW_BYTES, WorkHeader,
    WorkReply, WorkRequest, work_client,
};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use metrics::counter;
use router_core::forward::ResponseBody;
use tokio::time::{Instant, timeout};
use tonic::{Code, ConnectError, Status, metadata::AsciiMetadataValue, transport::Channel};

use super::refusal::Refusal;
use crate::{feed::DaemonClient, message::reply};

/// For all attempts together.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
/// From the first failure. It covers a daemon's restart.
const RETRY_PERIOD: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// These two end a connection to a frozen daemon early enough for an attempt at another.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(5);

type GrpcClient = work_client::WorkClient<Channel>;

pub(crate) struct WorkClient {
    daemon: DaemonClient,
    /// There are two while the signing secret is being rotated.
    proofs: Vec<AsciiMetadataValue>,
    /// Made by the first request, so that the connection's tasks run on the worker's thread.
    grpc: OnceLock<GrpcClient>,
}

/// Which failed attempts may be repeated.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Repeat {
    /// It does no harm if the daemon gets the request twice.
    Always,
    IfNeverSent,
}

impl WorkClient {
    pub(crate) fn new(daemon: DaemonClient, proofs: &[String]) -> Self {
        let proofs = proofs.iter().filter_map(|proof| proof.parse().ok()).collect();
        Self { daemon, proofs, grpc: OnceLock::new() }
    }

    /// The daemon knows a repeated submission by its id.
    pub(crate) async fn submit(&self, submission: Submission) -> Result<Response<ResponseBody>, Refusal> {
        let attempt = || async { self.grpc().submit(self.authorized(submission.clone())).await };
        call(attempt, Repeat::Always).await
    }

    pub(crate) async fn relay(&self, request: WorkRequest) -> Result<Response<ResponseBody>, Refusal> {
        let only_reads = matches!(request.method.as_str(), "GET" | "HEAD");
        let attempt = || async { self.grpc().relay(self.authorized(request.clone())).await };
        call(attempt, if only_reads { Repeat::Always } else { Repeat::IfNeverSent }).await
    }

    fn grpc(&self) -> GrpcClient {
        let make = || {
            let endpoint = self
                .daemon
                .grpc
                .clone()
                .initial_stream_window_size(WORK_STREAM_WINDOW_BYTES)
                .initial_connection_window_size(WORK_CONNECTION_WINDOW_BYTES)
                .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
                .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
                .keep_alive_while_idle(true);
            GrpcClient::new(endpoint.connect_lazy()).max_decoding_message_size(MAX_WORK_MESSAGE_BYTES)
        };
        self.grpc.get_or_init(make).clone()
    }

    fn authorized<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        request.metadata_mut().insert("authorization", self.daemon.authorization.clone());
        for proof in &self.proofs {
            request.metadata_mut().append(ROUTER_PROOF_METADATA, proof.clone());
        }
        request
    }
}

async fn call<F>(attempt: impl FnMut() -> F, repeat: Repeat) -> Result<Response<ResponseBody>, Refusal>
where
    F: Future<Output = Result<tonic::Response<WorkReply>, Status>>,
{
    let mut first_failed_at = None;
    let mut may_have_arrived = false;
    let should_retry = |status: &Status| {
        let was_never_sent = was_never_sent(status);
        may_have_arrived |= !was_never_sent;
        let may_repeat = was_never_sent || (repeat == Repeat::Always && is_transport_failure(status));
        may_repeat && first_failed_at.get_or_insert_with(Instant::now).elapsed() < RETRY_PERIOD
    };
    let pauses = ConstantBuilder::new().with_delay(RETRY_DELAY).without_max_times();
    let outcome = timeout(ANSWER_TIMEOUT, attempt.retry(pauses).when(should_retry)).await;

    // A status may name addresses inside the platform, so it goes to the log and not to the caller.
    let (reason, cause) = match outcome {
        Ok(Ok(reply)) => return to_response(reply.into_inner()),
        Ok(Err(status)) => {
            tracing::debug!(%status, "the daemon didn't answer a request for durable work");
            explain(&status, may_have_arrived)
        }
        Err(_elapsed) => ("timeout", "the daemon didn't answer in time; the request may have taken effect"),
    };
    counter!("fissile_router_work_failures_total", "reason" => reason).increment(1);
    Err(Refusal::unavailable(cause))
}

/// The reason for the metric, and the cause for the caller.
fn explain(status: &Status, may_have_arrived: bool) -> (&'static str, &'static str) {
    match status.code() {
        Code::Unimplemented => {
            ("unimplemented", "the daemon is of a release that has no asynchronous calls, topics or state")
        }
        Code::Unauthenticated => ("unauthenticated", "the daemon refuses the router's feed token"),
        Code::PermissionDenied => ("unauthenticated", "the router lacks the daemon's signing secret"),
        _ if may_have_arrived => ("broken", "the daemon gave no answer; the request may have taken effect"),
        _ => ("unreachable", "the router can't reach the daemon; the request has had no effect"),
    }
}

fn was_never_sent(status: &Status) -> bool {
    successors(status.source(), |&cause| cause.source()).any(|cause| cause.is::<ConnectError>())
}

/// A status that came over the wire has no source. Of those, `Unavailable` is from a proxy on the way.
fn is_transport_failure(status: &Status) -> bool {
    status.source().is_some() || status.code() == Code::Unavailable
}

fn to_response(answer: WorkReply) -> Result<Response<ResponseBody>, Refusal> {
    let malformed = || Refusal::unavailable("the daemon's answer is malformed");
    let status = u16::try_from(answer.status).ok().and_then(|code| StatusCode::from_u16(code).ok());
    let mut response = reply::empty(status.ok_or_else(malformed)?);
    *response.body_mut() = answer.body.into();

    for header in answer.headers {
        let name = HeaderName::try_from(header.name).map_err(|_| malformed())?;
        let value = HeaderValue::from_maybe_shared(header.value).map_err(|_| malformed())?;
        // The router has set this one, and browsers want it only once.
        if name != http::header::X_CONTENT_TYPE_OPTIONS {
            response.headers_mut().try_append(name, value).map_err(|_| malformed())?;
        }
    }
    Ok(response)
}

pub(crate) fn to_work_header((name, value): (&HeaderName, &HeaderValue)) -> WorkHeader {
    WorkHeader { name: name.as_str().to_owned(), value: Bytes::copy_from_slice(value.as_bytes()) }
}
