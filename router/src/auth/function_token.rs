//! Verifies the tokens with which functions call one another.

use fissile_protocol::credential::{TOKEN_HEADER, TokenKey};
use http::HeaderMap;
use router_core::{FunctionName, Router};

/// Why a request has no calling function. Each is answered with 401 and this text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TokenError {
    #[error("the call has no X-Fissile-Token header; send the variable FISSILE_CALL_TOKEN in it")]
    Missing,
    #[error("the X-Fissile-Token header is not a token of this platform, or its signing secret has changed")]
    Invalid,
    #[error("the token is that of the function {0}, which has been deleted")]
    FunctionDeleted(FunctionName),
}

pub(crate) struct TokenVerifier {
    /// There are two while the secret is being rotated. With none, every token is refused.
    keys: Vec<TokenKey>,
}

impl TokenVerifier {
    pub(crate) fn new(secrets: &[String]) -> Self {
        let secrets = secrets.iter().filter(|secret| !secret.is_empty());
        Self { keys: secrets.map(|secret| TokenKey::new(secret.as_bytes())).collect() }
    }

    /// The function whose token is among these headers.
    pub(crate) fn verify(&self, headers: &HeaderMap, router: &Router) -> Result<FunctionName, TokenError> {
        let token = headers.get(TOKEN_HEADER).ok_or(TokenError::Missing)?;
        let token = token.to_str().map_err(|_| TokenError::Invalid)?;
        let identity = self.keys.iter().find_map(|key| key.verify(token)).ok_or(TokenError::Invalid)?;

        // A later function of the same name has another UID.
        let name = FunctionName::new(identity.namespace, identity.function);
        match router.function_spec(&name) {
            Some(function) if function.uid == identity.uid => Ok(name),
            _ => Err(TokenError::FunctionDeleted(name)),
        }
    }
}
