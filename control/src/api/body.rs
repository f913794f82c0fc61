//! Request bodies, within limits.

use std::time::Duration;

use axum::{
    extract::Request,
    http::{StatusCode, header},
};
use bytes::Bytes;
use serde_json::Value;

use super::{Refusal, protobuf};

/// The same as a cluster's.
const MAX_BYTES: usize = 3 << 20;
const DEADLINE: Duration = Duration::from_secs(60);

pub(super) struct Payload {
    pub(super) media_type: String,
    bytes: Bytes,
}

impl Payload {
    pub(super) async fn read(request: Request) -> Result<Self, Refusal> {
        let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let media_type =
            content_type.and_then(|it| it.split(';').next()).unwrap_or_default().trim().to_lowercase();
        match tokio::time::timeout(DEADLINE, axum::body::to_bytes(request.into_body(), MAX_BYTES)).await {
            Ok(Ok(bytes)) => Ok(Self { media_type, bytes }),
            Ok(Err(_)) => {
                Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is cut short or over 3 MiB"))
            }
            Err(_) => Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body took over a minute to arrive")),
        }
    }

    /// The body as JSON; `null` if there is none. The parsers bound its nesting.
    pub(super) fn json(&self) -> Result<Value, Refusal> {
        let bytes = self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes);
        match self.media_type.as_str() {
            _ if bytes.is_empty() => Ok(Value::Null),
            "application/vnd.kubernetes.protobuf" => protobuf::to_json(bytes),
            "application/yaml" | "application/apply-patch+yaml" => {
                let message = "send JSON; server-side apply is not supported on the local platform";
                Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message))
            }
            _ => serde_json::from_slice(bytes)
                .map_err(|error| Refusal::bad_request(format!("invalid JSON: {error}"))),
        }
    }
}
