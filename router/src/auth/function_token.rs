//! Verifies the tokens with which functions call one another.

use fissile_protocol::credential::{TOKEN_HEADER, TokenKey};
use http::{HeaderMap, header};
use router_core::{FunctionName, Router};

/// Why a request has no calling function. The text is the answer's.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TokenError {
    #[error("the call has no X-Fissile-Token header; send the variable FISSILE_CALL_TOKEN in it")]
    Missing,
    #[error("the X-Fissile-Token header is not a token of this platform, or its signing secret has changed")]
    Invalid,
    #[error(
        "the request has no token; send the variable FISSILE_CALL_TOKEN as `Authorization: Bearer <token>`"
    )]
    NoBearer,
    #[error("the bearer token is not a token of this platform, or its signing secret has changed")]
    InvalidBearer,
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
        self.function_of(token, router, TokenError::Invalid)
    }

    /// Like [`Self::verify`], for the API, which takes `Authorization: Bearer` too. In a call, that header is
    /// meant for the callee.
    pub(crate) fn verify_for_api(
        &self,
        headers: &HeaderMap,
        router: &Router,
    ) -> Result<FunctionName, TokenError> {
        if headers.contains_key(TOKEN_HEADER) {
            return self.verify(headers, router);
        }
        let token = bearer_token(headers).ok_or(TokenError::NoBearer)?;
        self.function_of(token, router, TokenError::InvalidBearer)
    }

    fn function_of(
        &self,
        token: &str,
        router: &Router,
        if_invalid: TokenError,
    ) -> Result<FunctionName, TokenError> {
        let identity = self.keys.iter().find_map(|key| key.verify(token)).ok_or(if_invalid)?;

        // A later function of the same name has another UID.
        let name = FunctionName::new(identity.namespace, identity.function);
        match router.function_spec(&name) {
            Some(function) if function.uid == identity.uid => Ok(name),
            _ => Err(TokenError::FunctionDeleted(name)),
        }
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
