//! The router's own answer to durable work that it could not pass on.

use http::{HeaderValue, Response, StatusCode, header};
use router_core::forward::ResponseBody;

use crate::message::reply;

#[derive(Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    cause: String,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self { status, cause: cause.into() }
    }

    pub(crate) fn unavailable(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    /// A line of plain text.
    pub(crate) fn into_text(self) -> Response<ResponseBody> {
        with_retry_after(reply::text(self.status, &self.cause))
    }

    /// An error as the state API gives it.
    pub(crate) fn into_state_error(self) -> Response<ResponseBody> {
        let code = match self.status {
            StatusCode::UNAUTHORIZED => "unauthorized",
            StatusCode::FORBIDDEN => "forbidden",
            StatusCode::PAYLOAD_TOO_LARGE => "quota_value_bytes",
            StatusCode::SERVICE_UNAVAILABLE => "capability_unavailable",
            _ => "bad_request",
        };
        with_retry_after(reply::json(self.status, &serde_json::json!({"error": self.cause, "code": code})))
    }
}

fn with_retry_after(mut response: Response<ResponseBody>) -> Response<ResponseBody> {
    if response.status() == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
