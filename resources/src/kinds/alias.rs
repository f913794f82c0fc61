//! FunctionAlias: a name for one version of a function, or for a split between two.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::Condition;
use super::fields::{is_default, null_as_default};
use super::object::{Object, Spec};
use crate::resource::impl_resource;
use crate::{Kind, Resource};

/// A name for one version of a function, or for a split between two.
pub type FunctionAlias = Object<FunctionAliasSpec>;

impl_resource!(FunctionAlias, FUNCTION_ALIAS);

impl Spec for FunctionAliasSpec {
    const KIND: Kind = Kind::FUNCTION_ALIAS;
    const DESCRIPTION: &str = "A name for one version of a function, or for a split between two.";
    type Status = FunctionAliasStatus;
}

/// Which versions the alias stands for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[schemars(extend("required" = ["functionName"]))]
pub struct FunctionAliasSpec {
    /// The function.
    #[serde(deserialize_with = "null_as_default")]
    pub function_name: String,

    /// A version's full name. Set this or `packageDigest`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub version: String,

    /// Stands for the newest version that has this digest, which need not exist yet.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub package_digest: String,

    /// The percentage of requests that the first version gets. All of them if absent.
    #[schemars(range(min = 0, max = 100))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<i64>,

    /// The version that gets the rest.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub secondary_version: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Where an alias's requests go. They follow the spec once its versions have loaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct FunctionAliasStatus {
    /// The last generation that the platform has acted on.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub observed_generation: i64,

    /// The version that takes the requests.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub resolved_version: String,

    /// Its percentage, if another version gets the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_weight: Option<i64>,

    /// That other version.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub resolved_secondary_version: String,

    /// The last ten versions that `resolvedVersion` has left, the newest last.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub history: Vec<AliasHistoryEntry>,

    /// `Resolved`, `Ready` and `EnvDrift`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// A version that an alias has left.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct AliasHistoryEntry {
    /// Its name.
    #[serde(deserialize_with = "null_as_default")]
    pub version: String,

    /// The digest of its code.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub package_digest: String,

    /// When the alias left it, in RFC 3339.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub switched_at: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

impl FunctionAlias {
    /// The most entries in `status.history`.
    pub const MAX_HISTORY: usize = 10;

    /// The name by which triggers refer to it.
    ///
    /// An object's name is unique in its namespace. So that several functions can each have an alias
    /// `prod`, the object may also be named `<function>.prod`.
    pub fn alias_name(&self) -> &str {
        let unqualified = self.name().strip_prefix(&self.spec.function_name);
        unqualified.and_then(|rest| rest.strip_prefix('.')).unwrap_or(self.name())
    }
}
