//! Function state.

use crate::context::Work;

/// The state API.
pub fn routes(_work: Work) -> axum::Router {
    axum::Router::new()
}

/// Erases the keyspaces of deleted functions, for ever. Only the leading daemon runs it.
pub async fn erase_forever(_work: Work) {}
