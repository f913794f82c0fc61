//! How a control plane describes an access policy.

use std::time::Duration;

use fissile_egress::{EgressRules, IpNet};
use sha2::{Digest, Sha256};

/// Who may call the routes that name it. A request must pass every rule that is set, except that a key
/// or a token is enough where both are taken.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PolicySpec {
    /// What [`RouteSpec::policy`](crate::RouteSpec::policy) names.
    pub id: String,
    /// The ranges that callers must be in. Empty means any address.
    pub allow_addresses: Vec<IpNet>,
    /// The ranges that they must not be in.
    pub deny_addresses: Vec<IpNet>,
    /// The keys that are taken in `X-Api-Key`. With an empty list, a key is required and none is right.
    pub api_keys: Option<Vec<ApiKey>>,
    /// The bearer tokens that are taken.
    pub tokens: Option<TokenRules>,
    /// A service that is asked about each request.
    pub auth_url: Option<String>,
    /// A limit on each caller's rate, which all the policy's routes share.
    pub rate_limit: Option<RateLimit>,
    /// The longest body.
    pub max_body_bytes: Option<u64>,
    /// The addresses at which the provider and the service may be reached.
    pub egress: EgressRules,
}

impl PolicySpec {
    /// A policy with no rules, which lets everybody in.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            allow_addresses: Vec::new(),
            deny_addresses: Vec::new(),
            api_keys: None,
            tokens: None,
            auth_url: None,
            rate_limit: None,
            max_body_bytes: None,
            egress: EgressRules::default(),
        }
    }
}

/// One caller's key, by its digest.
#[derive(Clone, Debug)]
pub struct ApiKey {
    /// The caller's name.
    pub name: String,
    /// The SHA-256 of the key.
    pub sha256: [u8; 32],
}

impl ApiKey {
    /// Keeps only the digest of `key`.
    pub fn new(name: impl Into<String>, key: impl AsRef<[u8]>) -> Self {
        Self { name: name.into(), sha256: Sha256::digest(key).into() }
    }
}

/// Which JSON Web Tokens are taken.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenRules {
    /// What `iss` must be, with or without a final slash.
    pub issuer: String,
    /// Where the provider's keys are. Without it, that is found by OpenID Connect discovery at the issuer.
    pub jwks_url: Option<String>,
    /// `aud` must have one of these. `*` stands for any audience, or none.
    pub audiences: Vec<String>,
    /// A token must meet all of these.
    pub required_claims: Vec<RequiredClaim>,
}

impl TokenRules {
    /// Any token that this provider has issued for this audience.
    pub fn new(issuer: impl Into<String>, audience: impl Into<String>) -> Self {
        Self {
            issuer: issuer.into(),
            jwks_url: None,
            audiences: vec![audience.into()],
            required_claims: Vec::new(),
        }
    }
}

/// A claim that must be one of some values, or a list that has one of them.
#[derive(Clone, Debug)]
pub struct RequiredClaim {
    /// The claim's name, or a path such as `realm_access.roles`.
    pub name: String,
    /// Any one of these is enough.
    pub values: Vec<String>,
}

/// How often one caller may call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RateLimit {
    /// How many requests each `period` allows. They come back one by one, evenly spaced.
    pub requests: u32,
    /// See `requests`.
    pub period: Duration,
    /// How many requests a caller who has been quiet may send at once. Default: `requests`.
    pub burst: u32,
    /// Count by address. By default only callers without an identity are.
    pub by_address: bool,
}

impl RateLimit {
    /// So many requests in each period, for each caller.
    pub fn new(requests: u32, period: Duration) -> Self {
        Self { requests, period, burst: requests, by_address: false }
    }
}
