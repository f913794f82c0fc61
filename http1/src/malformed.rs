//! What can be wrong with a message.

use http::StatusCode;

/// What is wrong with a request or a response. Its connection can't be used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// The head or the trailers can't be parsed.
    #[error("the message is not HTTP/1: {0}")]
    Syntax(httparse::Error),
    /// It names the part that is invalid.
    #[error("the message has an invalid {0}")]
    Invalid(&'static str),
    /// Two servers could read the request differently, which is how requests are smuggled.
    #[error("the request has {0}")]
    Ambiguous(&'static str),
    /// The head or the trailers have too many bytes or too many fields.
    #[error("the message's headers are too large or too many")]
    TooLarge,
    /// The request's target is over 64 KiB.
    #[error("the request's target is too long")]
    TargetTooLong,
    /// The input ended in the middle of the message.
    #[error("the connection closed before the message was complete")]
    Truncated,
}

impl Malformed {
    /// The status with which to refuse such a request.
    pub fn status(self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::TargetTooLong => StatusCode::URI_TOO_LONG,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}

impl From<httparse::Error> for Malformed {
    fn from(error: httparse::Error) -> Self {
        match error {
            httparse::Error::TooManyHeaders => Self::TooLarge,
            other => Self::Syntax(other),
        }
    }
}
