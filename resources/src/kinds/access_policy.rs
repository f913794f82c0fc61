//! AccessPolicy: who may call the routes that name it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::Status;
use super::fields::{is_default, null_as_default};
use super::object::{Object, Spec};
use crate::Kind;
use crate::resource::impl_resource;

/// Who may call the routes that name it, and how often.
pub type AccessPolicy = Object<AccessPolicySpec>;

impl_resource!(AccessPolicy, ACCESS_POLICY);

impl Spec for AccessPolicySpec {
    const KIND: Kind = Kind::ACCESS_POLICY;
    const DESCRIPTION: &str = "Who may call the routes that name it, and how often.";
    type Status = Status;
}

/// A request must pass every rule that is set, except that a key or a token is enough where both are taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct AccessPolicySpec {
    /// Takes bearer tokens from an OpenID Connect provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<TokenRules>,

    /// Takes the keys of a secret, in `X-Api-Key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_keys: Option<ApiKeys>,

    /// The addresses and CIDR ranges that callers must be in. It can't be empty; leave it out to allow any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_addresses: Option<Vec<String>>,

    /// Those that they must not be in.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub deny_addresses: Vec<String>,

    /// A service that is asked about each request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_url: Option<String>,

    /// A limit on each caller's rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimit>,

    /// The longest body, such as `1Mi`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub max_body_size: String,

    /// Fields that this version doesn't know. Any of them makes the policy invalid.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Which bearer tokens are taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct TokenRules {
    /// The provider's URL, which a token's `iss` must be.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub issuer: String,

    /// Where the provider's keys are. Empty means that the issuer is asked.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub jwks_url: String,

    /// A token's `aud` must have one of these. `*` takes any, if there is a required claim.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub audiences: Vec<String>,

    /// A token must meet all of these.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub required_claims: Vec<RequiredClaim>,

    /// Fields that this version doesn't know. Any of them makes the policy invalid.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// A claim that must be one of some values, or a list that has one of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct RequiredClaim {
    /// The claim's name, or a path such as `realm_access.roles`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub name: String,

    /// Any one of these is enough.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub values: Vec<String>,

    /// Fields that this version doesn't know. Any of them makes the policy invalid.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Where the API keys are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ApiKeys {
    /// A secret in the policy's namespace. Each entry is one key, and its name is the caller's.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub secret: String,

    /// Fields that this version doesn't know. Any of them makes the policy invalid.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// How often one caller may call each router.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct RateLimit {
    /// Such as `20/m` or `5/10s`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub rate: String,

    /// How many requests may come at once. 0 means the rate's count.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub burst: i64,

    /// `caller`, the default, counts by key or subject, and callers with neither by address. `address` counts all by
    /// address.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub per: String,

    /// Fields that this version doesn't know. Any of them makes the policy invalid.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}
