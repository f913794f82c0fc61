//! From one access policy to its message, or to the reason why it lets nobody in.

use fissile_egress::{EgressRules, IpNet, parse_range};
use fissile_executor::Name;
use fissile_protocol::feed;
use fissile_resources::{AccessPolicy, RateLimit, Secret, TokenRules, Validate, parse_rate, parse_size};

use super::api_keys;

/// Whether a version of a policy is in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PolicyStatus {
    pub(crate) policy: Name,
    pub(crate) uid: String,
    pub(crate) generation: i64,
    pub(crate) fault: Option<PolicyFault>,
    /// What is wrong with some of its keys.
    pub(crate) key_warnings: Vec<String>,
}

/// Why a policy lets nobody in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PolicyFault {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

/// The message and the warnings about its keys. `secret` is the one that the policy names, if that exists.
pub(super) fn to_message(
    policy: &AccessPolicy,
    secret: Option<&Secret>,
    egress: &EgressRules,
) -> Result<(feed::Policy, Vec<String>), PolicyFault> {
    // The local API has validated its policies, but a cluster's may hold anything.
    policy.validate().map_err(|faults| PolicyFault { reason: "InvalidSpec", message: faults.to_string() })?;
    let spec = &policy.spec;

    let mut message = feed::Policy {
        id: Name::of(policy).to_string(),
        allow_addresses: in_cidr_notation(spec.allow_addresses.as_deref().unwrap_or_default()),
        deny_addresses: in_cidr_notation(&spec.deny_addresses),
        api_keys: None,
        tokens: spec.tokens.as_ref().map(token_rules),
        auth_url: spec.auth_url.clone().unwrap_or_default(),
        rate_limit: spec.rate_limit.as_ref().and_then(rate_limit),
        max_body_bytes: parse_size(&spec.max_body_size),
        egress_allow: egress.allow.iter().map(IpNet::to_string).collect(),
        egress_deny: egress.deny.iter().map(IpNet::to_string).collect(),
    };
    let Some(source) = &spec.api_keys else { return Ok((message, Vec::new())) };

    let not_found =
        || PolicyFault { reason: "SecretNotFound", message: format!("secret {:?} not found", source.secret) };
    let read = api_keys::read(secret.ok_or_else(not_found)?);
    let (keys, warnings) = read.map_err(|message| PolicyFault { reason: "TooManyKeys", message })?;
    message.api_keys = Some(keys);
    Ok((message, warnings))
}

fn in_cidr_notation(ranges: &[String]) -> Vec<String> {
    ranges.iter().filter_map(|range| parse_range(range).ok()).map(|range| range.to_string()).collect()
}

fn token_rules(rules: &TokenRules) -> feed::TokenRules {
    let claims = rules.required_claims.iter();
    feed::TokenRules {
        issuer: rules.issuer.clone(),
        jwks_url: rules.jwks_url.clone(),
        audiences: rules.audiences.clone(),
        required_claims: claims
            .map(|claim| feed::RequiredClaim { name: claim.name.clone(), values: claim.values.clone() })
            .collect(),
    }
}

fn rate_limit(limit: &RateLimit) -> Option<feed::RateLimit> {
    let (requests, period) = parse_rate(&limit.rate)?;
    Some(feed::RateLimit {
        requests,
        period_ms: period.as_millis() as u64,
        burst: u32::try_from(limit.burst).ok().filter(|burst| *burst > 0).unwrap_or(requests),
        by_address: limit.per == "address",
    })
}
