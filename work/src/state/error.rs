//! The state API's errors, which are JSON with a code.

use axum::Json;
use axum::response::{IntoResponse, Response};
use fissile_durable::{Error, QuotaKind};
use http::{HeaderValue, StatusCode, header};
use serde_json::json;

use crate::api::Refusal;

#[derive(Debug)]
pub(super) struct StateError {
    refusal: Refusal,
    code: &'static str,
}

impl StateError {
    pub(super) fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Refusal::new(status, cause).into()
    }

    pub(super) fn bad_request(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub(super) fn forbidden(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, cause)
    }

    pub(super) fn of_write(error: Error, keyspace: &str) -> Self {
        let code = match error {
            Error::QuotaExceeded { kind: QuotaKind::Items, .. } => "quota_keys",
            Error::QuotaExceeded { kind: QuotaKind::NamespaceCollections, .. } => "quota_keyspaces",
            Error::QuotaExceeded { .. } => "quota_bytes",
            _ => return error.into(),
        };
        let collection = format!("the keyspace {keyspace:?}");
        Self { refusal: Refusal::of_write(error, &collection, "keys", "keyspaces"), code }
    }
}

impl From<Refusal> for StateError {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.status {
            StatusCode::BAD_REQUEST | StatusCode::METHOD_NOT_ALLOWED => "bad_request",
            StatusCode::UNAUTHORIZED => "unauthorized",
            StatusCode::FORBIDDEN => "forbidden",
            StatusCode::NOT_FOUND => "not_found",
            StatusCode::CONFLICT => "not_an_integer",
            StatusCode::PRECONDITION_FAILED => "version_conflict",
            StatusCode::PAYLOAD_TOO_LARGE => "quota_value_bytes",
            StatusCode::SERVICE_UNAVAILABLE => "capability_unavailable",
            _ => "internal",
        };
        Self { refusal, code }
    }
}

impl From<Error> for StateError {
    fn from(error: Error) -> Self {
        Refusal::from(error).into()
    }
}

impl From<fissile_resources::Error> for StateError {
    fn from(error: fissile_resources::Error) -> Self {
        Refusal::from(error).into()
    }
}

impl IntoResponse for StateError {
    fn into_response(self) -> Response {
        let Refusal { status, cause } = self.refusal;
        let mut response = (status, Json(json!({"error": cause, "code": self.code}))).into_response();
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
