//! `fissile access`.

use anyhow::{Context as _, Result};
use clap::{Args, Command};
use fissile_resources::{AccessPolicy, AccessPolicySpec, ApiKeys, Condition, RequiredClaim, Resource};

use super::resource::{ObjectEdit, StandardHelp, StandardKind, TableRow};
use crate::{
    arguments::{flags::set_if_given, values},
    objects::{self, conditions, policies},
    platform::{Context, Platform},
};

const EXAMPLES: &str = "\
Examples:
  fissile access create --name staff --issuer https://id.example.com --audience shop --require-claim groups=ops
  fissile access create --name partners --api-keys partner-keys --rate-limit 20/m
  fissile access create --name public
  fissile route create --url /orders --function orders --access staff";

#[derive(Args)]
pub(crate) struct AccessFlags {
    /// Take bearer tokens from this OpenID Connect provider
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// Where the provider's keys are [default: ask the issuer]
    #[arg(long, value_name = "URL")]
    jwks_url: Option<String>,
    /// A token must be for one of these
    #[arg(long = "audience", value_name = "NAME,...", value_delimiter = ',')]
    audiences: Option<Vec<String>>,
    /// A token's claim must have one of these values. Repeat the flag for each claim
    #[arg(long = "require-claim", value_name = "CLAIM=VALUE,...")]
    required_claims: Option<Vec<String>>,
    /// Take the keys in this secret, in X-Api-Key. Each entry's name is its caller's
    #[arg(long, value_name = "SECRET")]
    api_keys: Option<String>,
    /// Let in only these addresses and ranges
    #[arg(long = "allow-address", value_name = "CIDR,...", value_delimiter = ',')]
    allow_addresses: Option<Vec<String>>,
    /// Keep these out
    #[arg(long = "deny-address", value_name = "CIDR,...", value_delimiter = ',')]
    deny_addresses: Option<Vec<String>>,
    /// Ask this service about each request
    #[arg(long, value_name = "URL")]
    auth_url: Option<String>,
    /// How often one caller may call each router, such as 20/s or 100/m
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<String>,
    /// How many of those requests may come at once [default: the rate's count]
    #[arg(long, value_name = "N")]
    burst: Option<u32>,
    /// What counts as one caller: a key or a subject, or an address [default: caller]
    #[arg(long, value_name = "WHAT", value_parser = ["caller", "address"])]
    rate_limit_by: Option<String>,
    /// The longest body of a request, such as 1Mi
    #[arg(long = "max-body", value_name = "SIZE")]
    max_body_size: Option<String>,
}

impl AccessFlags {
    fn apply_to_tokens(&self, spec: &mut AccessPolicySpec) -> Result<()> {
        match self.issuer.as_deref() {
            None => {}
            Some("") => spec.tokens = None,
            Some(issuer) => issuer.clone_into(&mut spec.tokens.get_or_insert_default().issuer),
        }
        if self.jwks_url.is_none() && self.audiences.is_none() && self.required_claims.is_none() {
            return Ok(());
        }

        let rules =
            spec.tokens.as_mut().context("--audience, --require-claim and --jwks-url need --issuer")?;
        set_if_given(&mut rules.jwks_url, &self.jwks_url);
        set_list_if_given(&mut rules.audiences, self.audiences.as_deref());
        if let Some(claims) = &self.required_claims {
            let claims = claims.iter().filter(|text| !text.is_empty());
            rules.required_claims = claims.map(|text| required_claim(text)).collect::<Result<_>>()?;
        }
        Ok(())
    }

    fn apply_to_rate_limit(&self, spec: &mut AccessPolicySpec) -> Result<()> {
        match self.rate_limit.as_deref() {
            None => {}
            Some("") => spec.rate_limit = None,
            Some(rate) => rate.clone_into(&mut spec.rate_limit.get_or_insert_default().rate),
        }
        if self.burst.is_none() && self.rate_limit_by.is_none() {
            return Ok(());
        }

        let limit = spec.rate_limit.as_mut().context("--burst and --rate-limit-by need --rate-limit")?;
        set_if_given(&mut limit.burst, &self.burst);
        set_if_given(&mut limit.per, &self.rate_limit_by);
        Ok(())
    }
}

fn set_list_if_given(list: &mut Vec<String>, flag: Option<&[String]>) {
    if let Some(items) = flag {
        *list = values::trimmed_items(items);
    }
}

fn required_claim(text: &str) -> Result<RequiredClaim> {
    let (name, list) =
        text.split_once('=').with_context(|| format!("--require-claim {text:?}: expected CLAIM=VALUE"))?;
    let values = values::trimmed_items(list.split(','));
    Ok(RequiredClaim { name: name.trim().to_owned(), values, ..RequiredClaim::default() })
}

impl StandardKind for AccessFlags {
    const HELP: StandardHelp = StandardHelp {
        create: "Create an access policy. With no rules, it lets everyone in",
        get: "Show an access policy",
        update: "Change the rules that are given. A list replaces the stored one, and '' removes a rule",
        delete: "Delete an access policy. The routes that name it then let nobody in",
        list: "List access policies",
        wait: "Wait until an access policy meets a condition",
        name_flag: "The policy's name",
        examples: EXAMPLES,
    };

    fn configure_create(create: Command) -> Command {
        // In a script, a variable that is unset must not make a policy that lacks a rule.
        let rules = ["issuer", "api_keys", "auth_url", "required_claims", "allow_addresses"];
        let create = rules
            .into_iter()
            .fold(create, |create, rule| create.mut_arg(rule, |flag| flag.value_parser(values::not_blank)));
        create.mut_arg("name", |flag| flag.required(true))
    }

    async fn after_write(context: &Context, name: &str) -> Result<()> {
        policies::warn_of_trouble(context.platform().await?, name).await
    }
}

impl ObjectEdit for AccessFlags {
    type Object = AccessPolicy;

    fn apply(&self, policy: &mut AccessPolicy) -> Result<()> {
        let spec = &mut policy.spec;
        if let Some(secret) = &self.api_keys {
            spec.api_keys =
                (!secret.is_empty()).then(|| ApiKeys { secret: secret.clone(), ..ApiKeys::default() });
        }
        if let Some(ranges) = &self.allow_addresses {
            spec.allow_addresses = Some(values::trimmed_items(ranges)).filter(|ranges| !ranges.is_empty());
        }
        if let Some(url) = &self.auth_url {
            spec.auth_url = (!url.is_empty()).then(|| url.clone());
        }
        set_list_if_given(&mut spec.deny_addresses, self.deny_addresses.as_deref());
        set_if_given(&mut spec.max_body_size, &self.max_body_size);
        self.apply_to_tokens(spec)?;
        self.apply_to_rate_limit(spec)
    }

    async fn check(&self, platform: &Platform, policy: &AccessPolicy) -> Result<()> {
        objects::validate(policy)?;
        policies::require_support(platform).await?;
        if requirements(&policy.spec).is_empty() {
            note!("This policy asks nothing of callers, so it lets everyone in");
        }
        Ok(())
    }

    async fn write_update(
        &self,
        platform: &Platform,
        stored: &AccessPolicy,
        preview: &AccessPolicy,
    ) -> Result<AccessPolicy> {
        let kept: Vec<_> = claim_names(preview).collect();
        for dropped in claim_names(stored).filter(|name| !kept.contains(name)) {
            warn!("the claim {dropped:?} is no longer required");
        }
        objects::update(platform, stored.name(), |policy| self.apply(policy)).await
    }
}

fn claim_names(policy: &AccessPolicy) -> impl Iterator<Item = &String> {
    policy.spec.tokens.iter().flat_map(|rules| &rules.required_claims).map(|claim| &claim.name)
}

/// What a caller must show, or where it must be.
fn requirements(spec: &AccessPolicySpec) -> Vec<String> {
    let mut credentials = Vec::new();
    credentials.extend(spec.tokens.as_ref().map(|_| "token"));
    credentials.extend(spec.api_keys.as_ref().map(|_| "key"));

    let mut all = Vec::from_iter((!credentials.is_empty()).then(|| credentials.join("|")));
    if spec.allow_addresses.is_some() || !spec.deny_addresses.is_empty() {
        all.push("address".into());
    }
    if spec.auth_url.is_some() {
        all.push("auth-url".into());
    }
    all
}

impl TableRow for AccessPolicy {
    const NOUN: &str = "access policy";
    const COLUMNS: &[&str] = &["REQUIRES", "RATE", "MAXBODY", "READY"];

    fn cells(&self) -> Vec<String> {
        vec![
            requirements(&self.spec).join(","),
            self.spec.rate_limit.as_ref().map(|limit| limit.rate.clone()).unwrap_or_default(),
            self.spec.max_body_size.clone(),
            conditions::readiness_with_reason(&self.status.conditions),
        ]
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let spec = self.spec.clone();
        let tokens = spec.tokens.unwrap_or_default();
        let claims =
            tokens.required_claims.iter().map(|claim| format!("{}={}", claim.name, claim.values.join(",")));
        let limit = spec.rate_limit.unwrap_or_default();
        let message_of = |type_| Condition::find(&self.status.conditions, type_).map(|it| it.message.clone());
        vec![
            ("Issuer", tokens.issuer.clone()),
            ("Keys at", tokens.jwks_url.clone()),
            ("Audiences", tokens.audiences.join(", ")),
            ("Claims", claims.collect::<Vec<_>>().join(" and ")),
            ("API keys", spec.api_keys.unwrap_or_default().secret),
            ("Allowed", spec.allow_addresses.unwrap_or_default().join(", ")),
            ("Denied", spec.deny_addresses.join(", ")),
            ("Auth URL", spec.auth_url.unwrap_or_default()),
            ("Burst", if limit.burst > 0 { limit.burst.to_string() } else { String::new() }),
            ("Rate by", limit.per),
            ("Problem", message_of("Ready").unwrap_or_default()),
            ("Warning", message_of(policies::KEYS_DOUBTFUL).unwrap_or_default()),
        ]
    }
}
