//! The routes under `/v1/eventing/topic`. Functions may publish and peek; the rest is for administrators.

mod list;
mod parameters;
mod peek;
mod publish;
mod replay;

use std::sync::Arc;

use axum::routing::{get, post};
use axum::{Extension, Router};

use super::broker::BrokerPublisher;
use crate::context::Work;

/// The API of topics.
pub fn routes(work: Work, brokers: Arc<dyn BrokerPublisher>) -> Router {
    Router::new()
        .route("/v1/eventing/topic/publish", post(publish::publish).layer(Extension(brokers)))
        .route("/v1/eventing/topic/peek", get(peek::peek))
        .route("/v1/eventing/topic/list", get(list::list))
        .route("/v1/eventing/topic/replay", post(replay::replay))
        .route("/v1/eventing/topic/purge", post(replay::purge))
        .with_state(work)
}
