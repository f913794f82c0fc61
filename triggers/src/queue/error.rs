//! The error of brokers and their settings.

use fissile_invoke::error_chain;
/// Why a broker didn't do what was asked. The text ends up in a status, so it holds no credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum BrokerError {
    /// The trigger's settings or message can never work.
    #[error("{0}")]
    Invalid(String),
    /// A later attempt may work.
    #[error("{0}")]
    Unavailable(String),
}

impl BrokerError {
    pub(super) fn unavailable(error: impl std::error::Error) -> Self {
        Self::Unavailable(error_chain(&error))
    }
}
