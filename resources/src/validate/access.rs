//! The rules of access policies and tenants.

use router_core::Reservation;
use serde_json::{Map, Value};

use super::check::Check;
use crate::{AccessPolicy, FissionTenant, RateLimit, TokenRules, parse_rate, parse_size};

const EMPTY_RULE: &str = "is empty; give it a value, or leave it out";
const MAX_RANGES: usize = 1000;
const MAX_RESERVATIONS: usize = 1000;
/// For a policy's audiences, its required claims, and the values of each.
const MAX_TOKEN_RULES: usize = 32;
const MAX_TEXT_BYTES: usize = 1024;

pub(super) fn policy(check: &mut Check<'_>, policy: &AccessPolicy) {
    let spec = &policy.spec;
    no_unknown_fields(check, "spec", &spec.extra);
    // A rule that is indented too little would otherwise leave a policy with no rules.
    for key in policy.extra.keys() {
        check.fail(key, "is unknown; a policy's rules belong under spec");
    }
    if let Some(rules) = &spec.tokens {
        tokens(check, rules);
    }
    if let Some(keys) = &spec.api_keys {
        no_unknown_fields(check, "spec.apiKeys", &keys.extra);
        check.subdomain("spec.apiKeys.secret", &keys.secret);
    }
    // A template whose variable is unset gives an empty rule, which must not be taken for no rule.
    if let Some(allowed) = &spec.allow_addresses {
        check.that(!allowed.is_empty(), "spec.allowAddresses", EMPTY_RULE);
        ranges(check, "spec.allowAddresses", allowed);
    }
    if let Some(service) = &spec.auth_url {
        check.that(!service.is_empty(), "spec.authUrl", EMPTY_RULE);
        url(check, "spec.authUrl", service);
    }
    ranges(check, "spec.denyAddresses", &spec.deny_addresses);
    if let Some(limit) = &spec.rate_limit {
        rate_limit(check, limit);
    }
    size(check, "spec.maxBodySize", &spec.max_body_size);
}

/// A rule that is misspelled, or is from a later version, must not leave a route open.
fn no_unknown_fields(check: &mut Check<'_>, object: &str, extra: &Map<String, Value>) {
    for key in extra.keys() {
        check.fail(&format!("{object}.{key}"), "is not a rule that this version knows");
    }
}

fn tokens(check: &mut Check<'_>, rules: &TokenRules) {
    no_unknown_fields(check, "spec.tokens", &rules.extra);
    check.required("spec.tokens.issuer", &rules.issuer);
    if rules.jwks_url.is_empty() {
        url(check, "spec.tokens.issuer", &rules.issuer);
    } else {
        short_text(check, "spec.tokens.issuer", &rules.issuer);
        url(check, "spec.tokens.jwksUrl", &rules.jwks_url);
    }

    let field = "spec.tokens.audiences";
    if rules.audiences.is_empty() {
        check.fail(field, "is required, or the provider's tokens for any other application would do");
    } else {
        texts(check, field, &rules.audiences);
    }
    let takes_any = rules.audiences.iter().any(|audience| audience == "*");
    check.that(
        !takes_any || !rules.required_claims.is_empty(),
        field,
        "can be '*' only with a required claim",
    );

    at_most(check, "spec.tokens.requiredClaims", rules.required_claims.len(), MAX_TOKEN_RULES);
    for (index, claim) in rules.required_claims.iter().enumerate() {
        let field = format!("spec.tokens.requiredClaims[{index}]");
        no_unknown_fields(check, &field, &claim.extra);
        check.required(&format!("{field}.name"), &claim.name);
        short_text(check, &format!("{field}.name"), &claim.name);
        check.that(!claim.values.is_empty(), &format!("{field}.values"), "is required");
        texts(check, &format!("{field}.values"), &claim.values);
    }
}

fn rate_limit(check: &mut Check<'_>, limit: &RateLimit) {
    no_unknown_fields(check, "spec.rateLimit", &limit.extra);
    if parse_rate(&limit.rate).is_none() {
        let rule = "a whole count and a period of up to a day, such as 20/s, 100/m or 5/10s";
        check.fail("spec.rateLimit.rate", format!("must be {rule}, not {:?}", limit.rate));
    }
    check.between("spec.rateLimit.burst", limit.burst, 0, u32::MAX.into());
    check.one_of("spec.rateLimit.per", &limit.per, &["caller", "address"]);
}

fn ranges(check: &mut Check<'_>, field: &str, ranges: &[String]) {
    at_most(check, field, ranges.len(), MAX_RANGES);
    for (index, range) in ranges.iter().enumerate() {
        if let Err(error) = fissile_egress::parse_range(range) {
            check.fail(&format!("{field}[{index}]"), error.to_string());
        }
    }
}

/// Passes `""`, which is unset.
fn url(check: &mut Check<'_>, field: &str, text: &str) {
    let is_http = |url: http::Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
    };
    check.that(text.is_empty() || text.parse().is_ok_and(is_http), field, "must be an http or https URL");
    short_text(check, field, text);
}

/// Passes `""`, which is unset.
fn size(check: &mut Check<'_>, field: &str, text: &str) {
    if !text.is_empty() && parse_size(text).is_none() {
        check.fail(field, format!("must be a size such as 500k or 10Mi, not {text:?}"));
    }
}

fn texts(check: &mut Check<'_>, field: &str, texts: &[String]) {
    at_most(check, field, texts.len(), MAX_TOKEN_RULES);
    for (index, text) in texts.iter().enumerate() {
        check.required(&format!("{field}[{index}]"), text);
        short_text(check, &format!("{field}[{index}]"), text);
    }
}

fn short_text(check: &mut Check<'_>, field: &str, text: &str) {
    check.that(text.len() <= MAX_TEXT_BYTES, field, &format!("may have at most {MAX_TEXT_BYTES} bytes"));
}

fn at_most(check: &mut Check<'_>, field: &str, length: usize, most: usize) {
    check.that(length <= most, field, &format!("may have at most {most} items"));
}

pub(super) fn tenant(check: &mut Check<'_>, tenant: &FissionTenant) {
    let spec = &tenant.spec;
    check.name("spec.namespace", &spec.namespace);
    for (field, namespace) in [
        ("spec.functionNamespace", &spec.function_namespace),
        ("spec.builderNamespace", &spec.builder_namespace),
    ] {
        if !namespace.is_empty() {
            check.name(field, namespace);
        }
    }

    at_most(check, "spec.reservations", spec.reservations.len(), MAX_RESERVATIONS);
    for (index, text) in spec.reservations.iter().enumerate() {
        let field = format!("spec.reservations[{index}]");
        short_text(check, &field, text);
        if let Err(error) = text.parse::<Reservation>() {
            check.fail(&field, error.to_string());
        }
    }

    let quota = &spec.quota;
    no_unknown_fields(check, "spec.quota", &quota.extra);
    for (field, count) in
        [("spec.quota.instances", quota.instances), ("spec.quota.heldRequests", quota.held_requests)]
    {
        check.between(field, count.unwrap_or(1), 1, i32::MAX.into());
    }
    size(check, "spec.quota.durableStorage", &quota.durable_storage);
}
