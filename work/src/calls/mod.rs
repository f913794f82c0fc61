//! Asynchronous calls.

mod envelope;
mod lane;

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use fissile_invoke::Invoker;
use fissile_protocol::feed::Submission;
use tokio_util::sync::CancellationToken;

pub use self::envelope::{CallRecord, Condition, Envelope, retry_policy};
pub use self::lane::Lane;
use crate::{context::Work, topics::BrokerPublisher};

/// Queues a call that a router has passed on, and gives the response for its caller.
pub async fn submit(_work: &Work, _submission: Submission) -> Response {
    http::StatusCode::NOT_IMPLEMENTED.into_response()
}

/// The API of invocations and dead letters.
pub fn routes(_work: Work) -> axum::Router {
    axum::Router::new()
}

/// Delivers queued calls until `stop` is cancelled. Any number of daemons may do so at once.
pub async fn dispatch(
    _work: Work,
    _invoker: Arc<dyn Invoker>,
    _brokers: Arc<dyn BrokerPublisher>,
    stop: CancellationToken,
) {
    stop.cancelled().await;
}
