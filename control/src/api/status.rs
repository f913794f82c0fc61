//! Errors, as the Kubernetes API's `Status` objects.

use std::fmt::Display;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use fissile_resources::{Error, Kind};
use serde_json::{Value, json};

pub(super) struct Refusal(pub(super) Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self(Error::Refused { status: status.as_u16(), message: message.to_string() })
    }

    pub(super) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn not_found(kind: Kind, name: &str) -> Self {
        Self(Error::NotFound { kind, name: name.to_owned() })
    }

    pub(super) fn no_such_path() -> Self {
        Self::new(StatusCode::NOT_FOUND, "the server could not find the requested resource")
    }

    pub(super) fn code(&self) -> StatusCode {
        match &self.0 {
            Error::NotFound { .. } => StatusCode::NOT_FOUND,
            Error::AlreadyExists { .. } | Error::Conflict { .. } => StatusCode::CONFLICT,
            Error::Invalid { .. } => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Expired => StatusCode::GONE,
            Error::Refused { status, .. } => StatusCode::from_u16(*status).unwrap_or(StatusCode::BAD_REQUEST),
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    pub(super) fn to_status(&self) -> Value {
        let code = self.code().as_u16();
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            409 if self.0.is_already_exists() => "AlreadyExists",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            500 => "InternalError",
            _ => "",
        };
        let details = match &self.0 {
            Error::NotFound { kind, name }
            | Error::AlreadyExists { kind, name }
            | Error::Conflict { kind, name } => {
                json!({"name": name, "group": kind.group(), "kind": kind.plural})
            }
            Error::Invalid { kind, name, faults } => {
                let causes = faults.0.iter();
                let causes = causes.map(
                    |it| json!({"reason": "FieldValueInvalid", "field": it.field, "message": it.message}),
                );
                json!({"name": name, "group": kind.group(), "kind": kind.name, "causes": causes.collect::<Value>()})
            }
            _ => json!({}),
        };
        json!({
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": {},
            "status": "Failure",
            "message": self.0.to_string(),
            "reason": reason,
            "details": details,
            "code": code,
        })
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.code(), Json(self.to_status())).into_response()
    }
}
