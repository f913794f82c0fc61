//! Why a request got no lease.

use http::StatusCode;

use crate::shared::start_failure::{FailureReason, StartFailure};

/// Why a request got no lease.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AcquireError {
    /// The function, its namespace or the router holds as many requests as its [limit](crate::Limits) allows.
    #[error("too many requests are waiting for this function")]
    QueueFull,
    /// No slot came free before the deadline.
    #[error("no instance was free in time")]
    TimedOut,
    /// The function has no instance and the control plane can't start one.
    #[error(transparent)]
    StartFailed(StartFailure),
    /// The function was removed after the request had matched.
    #[error("the function was removed")]
    Removed,
    /// The route has an [access policy](crate::Match::policy), and the proxy hasn't checked it.
    #[error("the route has an access policy, which this proxy doesn't check")]
    PolicyNotChecked,
}

impl AcquireError {
    /// The status to answer with. Send `Retry-After` with a 429.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::QueueFull | Self::StartFailed(StartFailure { reason: FailureReason::Capacity, .. }) => {
                StatusCode::TOO_MANY_REQUESTS
            }
            Self::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            Self::StartFailed(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Removed => StatusCode::NOT_FOUND,
            Self::PolicyNotChecked => StatusCode::FORBIDDEN,
        }
    }
}
