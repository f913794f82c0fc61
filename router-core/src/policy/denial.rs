//! Why a policy refuses a request, and what the caller is told.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};

/// Why a request was not let in. Callers see these messages.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Denial {
    /// The route names a policy that the router doesn't have.
    #[error("the route's access policy is missing or invalid")]
    NoPolicy,
    /// The caller's address is outside the policy's ranges, or is unknown.
    #[error("this address may not call the route")]
    Address,
    /// The request announces a longer body than the policy takes.
    #[error("the body may have at most {0} bytes")]
    BodyTooLarge(u64),
    /// The request has neither a key nor a token.
    #[error("send {}", wanted_credentials(*takes_keys, *takes_tokens))]
    NoCredentials {
        /// Whether the policy takes API keys.
        takes_keys: bool,
        /// Whether it takes bearer tokens.
        takes_tokens: bool,
    },
    /// The key is not one of the policy's.
    #[error("the API key is unknown")]
    UnknownKey,
    /// The token is not valid.
    #[error(transparent)]
    Token(#[from] TokenError),
    /// The token is valid, but fails the rule on this claim.
    #[error("the token's claim {0:?} is missing, or doesn't allow this")]
    Claim(String),
    /// The caller is over its rate limit, or has sent too many bad tokens. It may call again after this long.
    #[error("too many requests; try again in {} s", whole_seconds(*.0))]
    RateLimited(Duration),
    /// The token's key can't be fetched. The cause is logged.
    #[error("the identity provider's keys can't be fetched")]
    ProviderUnavailable,
    /// The policy's service has refused the request.
    #[error("the authorization service has refused the request")]
    Service(Box<ServiceRefusal>),
    /// The policy's service has given no verdict. The cause is logged.
    #[error("the authorization service has given no verdict")]
    ServiceUnavailable,
}

/// Why a bearer token is not valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// It is no JSON Web Token, is too long, or comes with another `Authorization` header.
    #[error("the token is malformed")]
    Malformed,
    /// It is signed with a shared secret, which only the provider could check.
    #[error("the token is not signed with a public key")]
    Algorithm,
    /// The provider doesn't publish the key that it names.
    #[error("the token's key is not one of the issuer's")]
    UnknownKey,
    /// Its signature doesn't fit.
    #[error("the token's signature is wrong")]
    Signature,
    /// It lacks `exp`, `iss`, `aud` or `sub`.
    #[error("the token must have an expiry, an issuer, an audience and a subject")]
    MissingClaim,
    /// Its `exp` has passed.
    #[error("the token has expired")]
    Expired,
    /// Its `nbf` has not come.
    #[error("the token is not valid yet")]
    NotValidYet,
    /// Its `iss` is not the policy's.
    #[error("the token has another issuer")]
    Issuer,
    /// Its `aud` has none of the policy's.
    #[error("the token is for another audience")]
    Audience,
}

/// The answer of a policy's service, which the caller gets.
#[derive(Debug)]
pub struct ServiceRefusal {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: String,
}

impl Denial {
    /// The status to answer with.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NoCredentials { .. } | Self::UnknownKey | Self::Token(_) => StatusCode::UNAUTHORIZED,
            Self::Address | Self::Claim(_) => StatusCode::FORBIDDEN,
            Self::BodyTooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::RateLimited(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::Service(refusal) => refusal.status,
            // These are no fault of the caller's, who may well try again.
            Self::NoPolicy | Self::ProviderUnavailable | Self::ServiceUnavailable => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        }
    }

    /// The label `reason` of the metric `fissile_access_denials_total`.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoPolicy => "no_policy",
            Self::Address => "address",
            Self::BodyTooLarge(_) => "body_too_large",
            Self::NoCredentials { .. } => "no_credentials",
            Self::UnknownKey => "unknown_key",
            Self::Token(_) => "invalid_token",
            Self::Claim(_) => "claim",
            Self::RateLimited(_) => "rate_limited",
            Self::ProviderUnavailable => "provider_unavailable",
            Self::Service(_) => "service_refused",
            Self::ServiceUnavailable => "service_unavailable",
        }
    }

    /// The response, without what all of a route's responses have.
    pub(crate) fn into_bare_response(self) -> Response<String> {
        let status = self.status();
        let (headers, body) = match self {
            Self::Service(refusal) => (refusal.headers, refusal.body),
            denial => (denial.headers(), format!("{denial}\n")),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response
    }

    fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        if let Self::RateLimited(wait) = self {
            headers.insert(header::RETRY_AFTER, whole_seconds(*wait).into());
        }

        let challenge = match self {
            Self::NoCredentials { takes_tokens: true, .. } => "Bearer",
            Self::NoCredentials { .. } | Self::UnknownKey => "ApiKey",
            Self::Token(_) => r#"Bearer error="invalid_token""#,
            Self::Claim(_) => r#"Bearer error="insufficient_scope""#,
            _ => return headers,
        };
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
        headers
    }
}

fn wanted_credentials(takes_keys: bool, takes_tokens: bool) -> &'static str {
    match (takes_keys, takes_tokens) {
        (true, true) => "a bearer token in Authorization, or a key in X-Api-Key",
        (true, false) => "a key in X-Api-Key",
        (false, _) => "a bearer token in Authorization",
    }
}

/// Rounds up, so that a caller who waits this long is let in.
fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs() + u64::from(wait.subsec_nanos() > 0)
}
