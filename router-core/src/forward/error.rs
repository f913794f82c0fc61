//! Why forwarding failed.

use std::io;

use http::StatusCode;
use http_body_util::LengthLimitError;

use crate::{admission::error::AcquireError, shared::start_failure::FailureReason};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a request got no response, or its response was cut short.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ForwardError {
    /// No instance was to be had. The request was never sent.
    #[error(transparent)]
    Acquire(#[from] AcquireError),
    /// Every attempt to connect failed. The request was never sent.
    #[error("can't connect to the instance: {0}")]
    Connect(io::Error),
    /// The instance closed the connection, or didn't speak HTTP.
    #[error("the exchange with the instance broke: {0}")]
    Broken(BoxError),
    /// The function's timeout passed.
    #[error("the function didn't answer within its timeout")]
    TimedOut,
    /// A stream was silent for too long.
    #[error("the stream was idle for too long")]
    StreamIdle,
    /// A stream reached its maximum duration.
    #[error("the stream reached its maximum duration")]
    StreamTooLong,
    /// The caller sent none of its body for as long as the function's timeout.
    #[error("the request's body stopped arriving")]
    UploadStalled,
    /// The request's body, whose length was not announced, has grown past the limit of its route's policy.
    #[error("the request's body is too large")]
    BodyTooLarge,
    /// The request's body could not be read.
    #[error("can't read the request's body: {0}")]
    Caller(BoxError),
}

impl ForwardError {
    pub(super) fn of_request_body(cause: BoxError) -> Self {
        if cause.is::<LengthLimitError>() { Self::BodyTooLarge } else { Self::Caller(cause) }
    }

    /// The status to answer with.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Acquire(error) => error.status(),
            Self::Connect(_) | Self::Broken(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::TimedOut | Self::StreamIdle | Self::StreamTooLong => StatusCode::GATEWAY_TIMEOUT,
            Self::UploadStalled => StatusCode::REQUEST_TIMEOUT,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            // Only a caller whose body was malformed is still there to read this.
            Self::Caller(_) => StatusCode::BAD_REQUEST,
        }
    }

    /// The `component` and `reason` of Fission's error bodies.
    pub fn blame(&self) -> (&'static str, &'static str) {
        match self {
            Self::Acquire(AcquireError::QueueFull) => ("executor", "capacity_exceeded"),
            Self::Acquire(AcquireError::TimedOut) => ("timeout", "specialization_timeout"),
            Self::Acquire(AcquireError::Removed) => ("router", "function_removed"),
            Self::Acquire(AcquireError::PolicyNotChecked) => ("router", "policy_not_checked"),
            Self::Acquire(AcquireError::StartFailed(failure)) => match failure.reason {
                FailureReason::Specialization => ("executor", "specialization_failed"),
                FailureReason::Unavailable => ("executor", "executor_unavailable"),
                FailureReason::Capacity => ("executor", "capacity_exceeded"),
            },
            Self::Connect(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                ("function", "connection_refused")
            }
            Self::Connect(_) => ("function", "dial_error"),
            Self::Broken(_) => ("function", "function_error"),
            Self::TimedOut => ("timeout", "function_timeout"),
            Self::StreamIdle => ("timeout", "stream_idle"),
            Self::StreamTooLong => ("timeout", "stream_max_duration"),
            Self::UploadStalled => ("router", "upload_timeout"),
            Self::BodyTooLarge => ("router", "body_too_large"),
            Self::Caller(_) => ("router", "client_disconnect"),
        }
    }

    pub(super) fn is_function_timeout(&self) -> bool {
        matches!(self, Self::TimedOut | Self::StreamIdle | Self::StreamTooLong)
    }

    pub(crate) fn is_callers_fault(&self) -> bool {
        matches!(self, Self::UploadStalled | Self::BodyTooLarge | Self::Caller(_))
    }
}
