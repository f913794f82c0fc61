//! Errors, as the Kubernetes API's `Status` objects.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fissile_resources::{Error, Kind};
use serde_json::{Value, json};

/// Why a request failed. As a response it is a `Status` object.
pub(crate) struct ApiError {
    pub(super) cause: Error,
}

impl From<Error> for ApiError {
    fn from(cause: Error) -> Self {
        Self { cause }
    }
}

impl ApiError {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Error::Refused { status: status.as_u16(), message: message.to_string() }.into()
    }

    pub(super) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn method_not_allowed(message: impl Display) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, message)
    }

    pub(super) fn not_found(kind: Kind, name: &str) -> Self {
        Error::NotFound { kind, name: name.to_owned() }.into()
    }

    pub(super) fn no_such_path() -> Self {
        Self::new(StatusCode::NOT_FOUND, "the server could not find the requested resource")
    }

    pub(super) fn status_code(&self) -> StatusCode {
        match &self.cause {
            Error::NotFound { .. } => StatusCode::NOT_FOUND,
            Error::AlreadyExists { .. } | Error::Conflict { .. } => StatusCode::CONFLICT,
            Error::Invalid { .. } => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Expired => StatusCode::GONE,
            Error::Refused { status, .. } => StatusCode::from_u16(*status).unwrap_or(StatusCode::BAD_REQUEST),
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    pub(super) fn to_status_object(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": {},
            "status": "Failure",
            "message": self.cause.to_string(),
            "reason": self.reason(),
            "details": self.details(),
            "code": self.status_code().as_u16(),
        })
    }

    fn reason(&self) -> &'static str {
        match self.status_code() {
            StatusCode::BAD_REQUEST => "BadRequest",
            StatusCode::UNAUTHORIZED => "Unauthorized",
            StatusCode::FORBIDDEN => "Forbidden",
            StatusCode::NOT_FOUND => "NotFound",
            StatusCode::METHOD_NOT_ALLOWED => "MethodNotAllowed",
            StatusCode::CONFLICT if self.cause.is_already_exists() => "AlreadyExists",
            StatusCode::CONFLICT => "Conflict",
            StatusCode::GONE => "Expired",
            StatusCode::PAYLOAD_TOO_LARGE => "RequestEntityTooLarge",
            StatusCode::UNSUPPORTED_MEDIA_TYPE => "UnsupportedMediaType",
            StatusCode::UNPROCESSABLE_ENTITY => "Invalid",
            StatusCode::INTERNAL_SERVER_ERROR => "InternalError",
            _ => "",
        }
    }

    /// As in a cluster, `kind` is the kind's name for an invalid object, and its plural otherwise.
    fn details(&self) -> Value {
        match &self.cause {
            Error::NotFound { kind, name }
            | Error::AlreadyExists { kind, name }
            | Error::Conflict { kind, name } => {
                json!({"name": name, "group": kind.group(), "kind": kind.plural})
            }
            Error::Invalid { kind, name, faults } => {
                let mut causes = Vec::new();
                for fault in &faults.0 {
                    causes.push(json!({"reason": "FieldValueInvalid", "field": fault.field, "message": fault.message}));
                }
                json!({"name": name, "group": kind.group(), "kind": kind.name, "causes": causes})
            }
            _ => json!({}),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status_code(), Json(self.to_status_object())).into_response()
    }
}
