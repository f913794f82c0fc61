//! The API of invocations and dead letters.

use crate::context::Work;

/// The API of invocations and dead letters.
pub fn routes(_work: Work) -> axum::Router {
    axum::Router::new()
}
