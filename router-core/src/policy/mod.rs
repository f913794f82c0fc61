//! Judges a caller by one access policy.
//!
//! - `spec` is how a control plane describes a policy, and `denial` is why one refuses a request.
//! - `rules` is a compiled policy, and has the order of its checks.
//! - `tokens` verifies bearer tokens, with the keys that `key_set` fetches and the rules of `claims`.
//! - `auth_service` asks somebody else's service, and `rate_limit` counts each caller's requests.
//! - `expiring_map` bounds the memory of tokens and rates, and `http_client` makes the outgoing requests.

mod auth_service;
mod claims;
mod denial;
mod expiring_map;
mod http_client;
mod key_set;
mod rate_limit;
mod rules;
mod spec;
mod tokens;

pub use denial::{Denial, ServiceRefusal, TokenError};
pub(crate) use rules::{Caller, Policy, SharedState};
pub use spec::{ApiKey, PolicySpec, RateLimit, RequiredClaim, TokenRules};
