//! Verifies bearer tokens, and remembers the valid ones, since a signature costs far more than a request.

use std::{
    hash::BuildHasher,
    net::IpAddr,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use fissile_egress::EgressRules;
use http::{HeaderMap, header};
use jsonwebtoken::{Algorithm, AlgorithmFamily, Header, Validation, errors::ErrorKind};
use serde_json::Value;

use super::{
    denial::{Denial, TokenError},
    expiring_map::{Expiring, ExpiringMap},
    http_client::{HttpClient, parse_url},
    key_set::{KeySet, KeySource, Keys},
    rate_limit::{RateKey, RateLimiter},
    spec::{RateLimit, RequiredClaim, TokenRules},
};
use crate::shared::{clock::Clock, identity::Identity};

const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_CACHE_BYTES: usize = 64 << 20;
const CACHE_BYTES_PER_ENTRY: usize = 256;
/// The router's clock doesn't follow corrections of the time of day, so no verdict is kept for longer.
const MAX_CACHE_TIME: Duration = Duration::from_secs(300);
/// A provider's clock may be this far ahead of ours. An expiry gets no such allowance.
const CLOCK_SKEW_SECONDS: u64 = 60;
/// The invalid tokens that one address may send to one policy in each second, and at once.
const FAILURES_PER_SECOND: u32 = 20;
const FAILURE_BURST: u32 = 100;
const MAX_PROVIDER_REDIRECTS: usize = 3;

/// What the verifiers of all a router's policies share.
pub(super) struct TokenState {
    cache: ExpiringMap<VerifiedToken>,
    hasher: foldhash::fast::RandomState,
    http: Arc<HttpClient>,
}

pub(super) struct TokenVerifier {
    /// Tells this verifier's entries in the cache from those of other rules.
    id: u64,
    rules: TokenRules,
    keys: Arc<KeySet>,
    /// Keeps one caller's forgeries from taking the CPU that the others need.
    failures: RateLimiter,
}

struct VerifiedToken {
    token: Box<[u8]>,
    verifier_id: u64,
    keys_version: u64,
    expires_at: u64,
    identity: Identity,
    /// The index of the first required claim that it fails.
    unmet_claim: Option<usize>,
}

impl Expiring for VerifiedToken {
    fn expires_at(&self) -> u64 {
        self.expires_at
    }

    fn bytes(&self) -> usize {
        let identity_bytes = self.identity.subject().len() + self.identity.claims().map_or(0, str::len);
        CACHE_BYTES_PER_ENTRY + self.token.len() + identity_bytes
    }
}

impl TokenState {
    pub(super) fn new() -> Self {
        Self {
            cache: ExpiringMap::new(MAX_CACHE_BYTES),
            hasher: Default::default(),
            http: Arc::new(HttpClient::new(MAX_PROVIDER_REDIRECTS)),
        }
    }
}

/// The token in a request's `Authorization` header, if it has one.
pub(super) fn bearer_token(headers: &HeaderMap) -> Result<Option<&[u8]>, TokenError> {
    let mut values = headers.get_all(header::AUTHORIZATION).iter();
    let Some(value) = values.next() else { return Ok(None) };
    // The function might read the one that we haven't verified.
    if values.next().is_some() {
        return Err(TokenError::Malformed);
    }
    match value.as_bytes().split_at_checked(b"bearer ".len()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => Ok(Some(token.trim_ascii())),
        _ => Ok(None),
    }
}

impl TokenVerifier {
    /// It takes over the keys of `earlier`, if they are from the same place.
    pub(super) fn new(
        rules: TokenRules,
        egress: &EgressRules,
        earlier: Option<&Self>,
    ) -> Result<Self, String> {
        let jwks_url = rules.jwks_url.as_deref().map(parse_url).transpose()?;
        if jwks_url.is_none() {
            parse_url(&rules.issuer)?;
        }
        let source = KeySource { issuer: rules.issuer.clone(), jwks_url, egress: egress.clone() };
        let keys = match earlier {
            Some(earlier) if earlier.keys.source == source => earlier.keys.clone(),
            _ => Arc::new(KeySet::new(source)),
        };

        let mut failure_limit = RateLimit::new(FAILURES_PER_SECOND, Duration::from_secs(1));
        failure_limit.burst = FAILURE_BURST;
        Ok(Self { id: fastrand::u64(..), rules, keys, failures: RateLimiter::new(failure_limit) })
    }

    /// The verdict on a token that has been verified before, if that still holds.
    pub(super) fn recall(
        &self,
        token: &[u8],
        state: &TokenState,
        now: u64,
    ) -> Option<Result<Identity, Denial>> {
        self.keys.refresh_if_due(&state.http, now);

        let hash = state.hasher.hash_one((self.id, token));
        let mut shard = state.cache.shard_of(hash);
        let known = shard.get_mut(hash)?;
        let is_same = known.verifier_id == self.id && *known.token == *token;
        let is_current = known.expires_at > now && known.keys_version == self.keys.version();
        (is_same && is_current).then(|| self.verdict(known))
    }

    pub(super) async fn verify(
        &self,
        token: &[u8],
        address: Option<IpAddr>,
        state: &TokenState,
        clock: &Clock,
    ) -> Result<Identity, Denial> {
        let sender = RateKey::of_address(address);
        self.failures.peek(sender, clock.now_nanos())?;

        let mut keys = self.keys.current();
        let mut outcome = self.decode(token, &keys, clock);
        if let Err(TokenError::UnknownKey) = outcome {
            self.keys.renew(&state.http, &keys).await?;
            // Those who have waited together often have the same token.
            if let Some(verdict) = self.recall(token, state, clock.now_nanos()) {
                return verdict;
            }
            self.failures.peek(sender, clock.now_nanos())?;
            keys = self.keys.current();
            outcome = self.decode(token, &keys, clock);
        }

        let now = clock.now_nanos();
        let verified = outcome.inspect_err(|_| _ = self.failures.take(sender, now))?;
        let verdict = self.verdict(&verified);
        let hash = state.hasher.hash_one((self.id, token));
        state.cache.shard_of(hash).insert(hash, verified, now);
        verdict
    }

    fn verdict(&self, verified: &VerifiedToken) -> Result<Identity, Denial> {
        match verified.unmet_claim.and_then(|index| self.rules.required_claims.get(index)) {
            Some(RequiredClaim { name, .. }) => Err(Denial::Claim(name.clone())),
            None => Ok(verified.identity.clone()),
        }
    }

    fn decode(&self, token: &[u8], keys: &Keys, clock: &Clock) -> Result<VerifiedToken, TokenError> {
        let claims = self.signed_claims(token, &read_header(token)?, keys)?;
        let subject = claims["sub"].as_str().filter(|subject| !subject.is_empty());
        let subject = subject.ok_or(TokenError::MissingClaim)?;

        let unix_now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let seconds_left = claims["exp"].as_f64().ok_or(TokenError::MissingClaim)? - unix_now.as_secs_f64();
        if seconds_left <= 0.0 {
            return Err(TokenError::Expired);
        }
        let cache_time = Duration::from_secs_f64(seconds_left.min(MAX_CACHE_TIME.as_secs_f64()));

        Ok(VerifiedToken {
            token: token.into(),
            verifier_id: self.id,
            keys_version: keys.version,
            expires_at: clock.now_nanos() + cache_time.as_nanos() as u64,
            identity: Identity::new("token", subject.as_bytes(), Some(&claims)),
            unmet_claim: self.rules.required_claims.iter().position(|rule| !rule.is_met_by(&claims)),
        })
    }

    fn signed_claims(&self, token: &[u8], header: &Header, keys: &Keys) -> Result<Value, TokenError> {
        let validation = self.validation(header.alg);
        let mut error = TokenError::UnknownKey;
        for key in keys.candidates(header) {
            match jsonwebtoken::decode(token, key, &validation).map_err(|error| token_error(error.kind())) {
                Ok(decoded) => return Ok(decoded.claims),
                // A token that names no key may be signed with one that we have yet to fetch.
                Err(TokenError::Signature) if header.kid.is_none() => {}
                Err(TokenError::Signature) => error = TokenError::Signature,
                Err(error) => return Err(error),
            }
        }
        Err(error)
    }

    fn validation(&self, algorithm: Algorithm) -> Validation {
        let mut validation = Validation::new(algorithm);
        validation.leeway = CLOCK_SKEW_SECONDS;
        validation.validate_nbf = true;

        // Providers differ on the slash, and people often type an issuer without it.
        let issuer = self.rules.issuer.trim_end_matches('/');
        validation.set_issuer(&[issuer, &format!("{issuer}/")]);
        validation.required_spec_claims.insert("iss".into());

        validation.validate_aud = !self.rules.audiences.iter().any(|audience| audience == "*");
        if validation.validate_aud {
            validation.set_audience(&self.rules.audiences);
            validation.required_spec_claims.insert("aud".into());
        }
        validation
    }
}

fn read_header(token: &[u8]) -> Result<Header, TokenError> {
    if token.len() > MAX_TOKEN_BYTES {
        return Err(TokenError::Malformed);
    }
    let header = jsonwebtoken::decode_header(token).map_err(|_| TokenError::Malformed)?;
    if header.alg.family() == AlgorithmFamily::Hmac {
        return Err(TokenError::Algorithm);
    }
    Ok(header)
}

fn token_error(kind: &ErrorKind) -> TokenError {
    match kind {
        ErrorKind::InvalidSignature | ErrorKind::InvalidEcdsaKey | ErrorKind::InvalidEddsaKey => {
            TokenError::Signature
        }
        ErrorKind::MissingRequiredClaim(_) => TokenError::MissingClaim,
        ErrorKind::ExpiredSignature => TokenError::Expired,
        ErrorKind::ImmatureSignature => TokenError::NotValidYet,
        ErrorKind::InvalidIssuer => TokenError::Issuer,
        ErrorKind::InvalidAudience => TokenError::Audience,
        _ => TokenError::Malformed,
    }
}
