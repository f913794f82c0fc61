//! Turns the feed's access policies into a router's.

use std::time::Duration;

use fissile_egress::{EgressRules, IpNet};
use fissile_protocol::feed;

use crate::{
    control::change::Change,
    policy::{ApiKey, PolicySpec, RateLimit, RequiredClaim, TokenRules},
};

/// A policy that can't be read whole is removed, so that its routes let nobody in.
pub(super) fn change(message: feed::Policy) -> Change {
    let id = message.id.clone();
    match policy_spec(message) {
        Some(spec) => Change::PutPolicy(Box::new(spec)),
        None => {
            tracing::warn!(policy = ?id, "refused a policy's ranges or keys");
            Change::RemovePolicy(id)
        }
    }
}

fn policy_spec(message: feed::Policy) -> Option<PolicySpec> {
    let api_keys = match message.api_keys {
        Some(listed) => Some(listed.keys.into_iter().map(api_key).collect::<Option<_>>()?),
        None => None,
    };
    Some(PolicySpec {
        id: message.id,
        allow_addresses: ranges(&message.allow_addresses)?,
        deny_addresses: ranges(&message.deny_addresses)?,
        api_keys,
        tokens: message.tokens.map(token_rules),
        auth_url: non_empty(message.auth_url),
        rate_limit: message.rate_limit.map(rate_limit),
        max_body_bytes: message.max_body_bytes,
        egress: EgressRules { allow: ranges(&message.egress_allow)?, deny: ranges(&message.egress_deny)? },
    })
}

fn ranges(texts: &[String]) -> Option<Vec<IpNet>> {
    texts.iter().map(|text| text.parse().ok()).collect()
}

fn non_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

fn api_key(message: feed::ApiKey) -> Option<ApiKey> {
    Some(ApiKey { name: message.name, sha256: message.sha256[..].try_into().ok()? })
}

fn token_rules(message: feed::TokenRules) -> TokenRules {
    let claim = |claim: feed::RequiredClaim| RequiredClaim { name: claim.name, values: claim.values };
    TokenRules {
        issuer: message.issuer,
        jwks_url: non_empty(message.jwks_url),
        audiences: message.audiences,
        required_claims: message.required_claims.into_iter().map(claim).collect(),
    }
}

fn rate_limit(message: feed::RateLimit) -> RateLimit {
    RateLimit {
        requests: message.requests,
        period: Duration::from_millis(message.period_ms),
        burst: message.burst,
        by_address: message.by_address,
    }
}
