//! The API of invocations and dead letters.

mod cancel;
mod dead_letter_json;
mod dead_letters;
mod invocations;
mod lookup;
mod public;
mod status;

use axum::routing::{get, post};

pub use self::cancel::cancel_jobs;
use crate::context::Work;

/// The API of invocations and dead letters.
pub fn routes(work: Work) -> axum::Router {
    axum::Router::new()
        .route("/v1/async/invocations", get(invocations::list))
        .route("/v1/async/invocations/{*path}", get(invocations::get).delete(invocations::cancel))
        .route("/v1/async/queues", get(invocations::queues))
        .route("/v1/async/cancel", post(invocations::cancel_all))
        .route("/v1/async/dlq/list", get(dead_letters::list))
        .route("/v1/async/dlq/show", get(dead_letters::show))
        .route("/v1/async/dlq/redrive", post(dead_letters::redrive))
        .route("/v1/async/dlq/purge", post(dead_letters::purge))
        .route("/_fissile/invocations/{id}/{ticket}", get(public::status).delete(public::cancel))
        .route("/_fissile/invocations/{id}/{ticket}/result", get(public::result))
        .with_state(work)
}
