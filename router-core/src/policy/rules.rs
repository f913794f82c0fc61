//! A compiled policy, and the order in which it checks a request: the cheap rules first.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use fissile_egress::IpNet;
use http::{HeaderMap, HeaderName, header, request::Parts};
use sha2::{Digest, Sha256};

use super::{
    auth_service::{AuthService, Question},
    denial::Denial,
    http_client::HttpClient,
    rate_limit::{RateKey, RateLimiter},
    spec::{ApiKey, PolicySpec, RateLimit},
    tokens::{TokenState, TokenVerifier, bearer_token},
};
use crate::shared::{clock::Clock, fault::Fault, identity::Identity};

const API_KEY_HEADER: HeaderName = HeaderName::from_static("x-api-key");

/// Callers by the SHA-256 of their keys. The time of a lookup says nothing of a key, since nobody can choose
/// a digest.
type ApiKeys = HashMap<[u8; 32], Identity, foldhash::fast::RandomState>;

pub(crate) struct Policy {
    allow_addresses: Vec<IpNet>,
    deny_addresses: Vec<IpNet>,
    pub(crate) max_body_bytes: Option<u64>,
    api_keys: Option<ApiKeys>,
    tokens: Option<TokenVerifier>,
    service: Option<AuthService>,
    limiter: Option<Arc<RateLimiter>>,
}

/// What all of a router's policies share.
pub(crate) struct SharedState {
    clock: Clock,
    tokens: TokenState,
    /// It follows no redirect, since a service's redirect is for the caller.
    services: HttpClient,
}

/// Where a request comes from.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    /// In its canonical form.
    pub(crate) address: Option<IpAddr>,
    pub(crate) uses_tls: bool,
}

impl SharedState {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, tokens: TokenState::new(), services: HttpClient::new(0) }
    }
}

impl Policy {
    /// `earlier` is the policy that this one replaces.
    pub(crate) fn compile(spec: PolicySpec, earlier: Option<&Self>) -> Result<Self, Fault> {
        let earlier_tokens = earlier.and_then(|earlier| earlier.tokens.as_ref());
        let tokens = spec.tokens.map(|rules| TokenVerifier::new(rules, &spec.egress, earlier_tokens));
        let service = spec.auth_url.map(|url| AuthService::new(&url, &spec.egress));
        let earlier_limiter = earlier.and_then(|earlier| earlier.limiter.as_ref());
        let limiter = spec.rate_limit.map(|limit| limiter(limit, earlier_limiter));
        Ok(Self {
            allow_addresses: spec.allow_addresses,
            deny_addresses: spec.deny_addresses,
            max_body_bytes: spec.max_body_bytes,
            api_keys: spec.api_keys.map(|keys| keys.iter().map(digest_and_identity).collect()),
            tokens: tokens.transpose().map_err(Fault::Policy)?,
            service: service.transpose().map_err(Fault::Policy)?,
            limiter: limiter.transpose()?,
        })
    }

    /// Gives the caller's identity, if the policy has a way to learn it. It takes an API key out of the request.
    ///
    /// The futures that do I/O are boxed, so that this one stays small.
    pub(crate) async fn check(
        &self,
        request: &mut Parts,
        caller: Caller,
        state: &SharedState,
    ) -> Result<Option<Identity>, Denial> {
        self.check_address(caller.address)?;
        self.check_announced_length(&request.headers)?;

        let now = state.clock.now_nanos();
        let by_address = RateKey::of_address(caller.address);
        let mut limiter = self.limiter.as_deref();
        if let Some(limiter) = limiter.take_if(|limiter| limiter.limit.by_address) {
            limiter.take(by_address, now)?;
        }

        let mut identity = self.authenticate(&mut request.headers, caller, state, now).await?;
        // The limit comes as early as it can, so that it protects the service too.
        if let Some(identity) = &identity
            && let Some(limiter) = limiter.take()
        {
            limiter.take(RateKey::of_identity(identity), now)?;
        }

        if let Some(service) = &self.service {
            let Caller { address, uses_tls } = caller;
            let question = Question { request, address, uses_tls, identity: identity.as_ref() };
            let named = Box::pin(service.ask(question, &state.services)).await?;
            identity = identity.or(named);
        }
        if let Some(limiter) = limiter {
            limiter.take(identity.as_ref().map_or(by_address, RateKey::of_identity), now)?;
        }
        Ok(identity)
    }

    fn check_address(&self, address: Option<IpAddr>) -> Result<(), Denial> {
        if self.allow_addresses.is_empty() && self.deny_addresses.is_empty() {
            return Ok(());
        }
        let address = address.ok_or(Denial::Address)?;
        let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
        let is_allowed = self.allow_addresses.is_empty() || is_in(&self.allow_addresses);
        if is_allowed && !is_in(&self.deny_addresses) { Ok(()) } else { Err(Denial::Address) }
    }

    fn check_announced_length(&self, headers: &HeaderMap) -> Result<(), Denial> {
        let Some(max_bytes) = self.max_body_bytes else { return Ok(()) };
        let length = headers.get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        if length > Some(max_bytes) { Err(Denial::BodyTooLarge(max_bytes)) } else { Ok(()) }
    }

    async fn authenticate(
        &self,
        headers: &mut HeaderMap,
        caller: Caller,
        state: &SharedState,
        now: u64,
    ) -> Result<Option<Identity>, Denial> {
        if let Some(api_keys) = &self.api_keys
            && let Some(key) = headers.remove(&API_KEY_HEADER)
        {
            let digest: [u8; 32] = Sha256::digest(key.as_bytes()).into();
            return api_keys.get(&digest).cloned().ok_or(Denial::UnknownKey).map(Some);
        }

        if let Some(verifier) = &self.tokens
            && let Some(token) = bearer_token(headers)?
        {
            let verdict = match verifier.recall(token, &state.tokens, now) {
                Some(verdict) => verdict,
                None => Box::pin(verifier.verify(token, caller.address, &state.tokens, &state.clock)).await,
            };
            return verdict.map(Some);
        }

        let takes_keys = self.api_keys.is_some();
        let takes_tokens = self.tokens.is_some();
        if takes_keys || takes_tokens {
            Err(Denial::NoCredentials { takes_keys, takes_tokens })
        } else {
            Ok(None)
        }
    }
}

fn digest_and_identity(key: &ApiKey) -> ([u8; 32], Identity) {
    (key.sha256, Identity::new("api-key", key.name.as_bytes(), None))
}

/// A change to another of the policy's rules, such as a new key, gives nobody a new burst.
fn limiter(limit: RateLimit, earlier: Option<&Arc<RateLimiter>>) -> Result<Arc<RateLimiter>, Fault> {
    if limit.requests == 0 || limit.burst == 0 || limit.period.is_zero() {
        return Err(Fault::Policy("a rate limit's requests, period and burst must be above 0".into()));
    }
    match earlier {
        Some(earlier) if earlier.limit == limit => Ok(earlier.clone()),
        _ => Ok(Arc::new(RateLimiter::new(limit))),
    }
}
