//! A function's keyspace, and how its requests stick to instances.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::fields::{is_default, non_empty_or, null_as_default, positive_or};
use crate::parse_duration;

/// Gives a function keys with versioned values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct StateSpec {
    /// Functions of a namespace that name the same one share it. The function's name if empty.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub keyspace: String,
    /// How long a key lasts unless its write says otherwise, such as `1h`. For ever if empty or 0.
    #[serde(rename = "defaultTTL", deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub default_ttl: String,
    /// The longest value. 0 means 262144.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub max_value_bytes: i64,
    /// The most keys. 0 means 10000.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub max_keys: i64,
    /// Kept, but not acted on.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub backend: String,
    /// Sends requests that have the same key to the same instance, when it is free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sticky: Option<Sticky>,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Where a request has its key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[schemars(extend("required" = ["source", "name"]))]
pub struct Sticky {
    /// `header` or `queryparam`.
    #[serde(deserialize_with = "null_as_default")]
    #[schemars(extend("enum" = ["header", "queryparam"]))]
    pub source: String,
    /// The header's or the parameter's name.
    #[serde(deserialize_with = "null_as_default")]
    pub name: String,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

impl StateSpec {
    /// A function that has this annotation, with the value `true`, leaves its keys behind when it is deleted.
    pub const RETAIN: &str = "fission.io/state-retain";
    /// The most that `maxValueBytes` may be.
    pub const LARGEST_VALUE_BYTES: u32 = 10 << 20;

    /// The keyspace of the function with this name.
    pub fn effective_keyspace<'a>(&'a self, function: &'a str) -> &'a str {
        non_empty_or(&self.keyspace, function)
    }

    /// How long a key lasts by default, if it ends at all.
    pub fn effective_default_ttl(&self) -> Option<Duration> {
        parse_duration(&self.default_ttl).filter(|duration| !duration.is_zero())
    }

    /// The longest value.
    pub fn effective_max_value_bytes(&self) -> u32 {
        positive_or(self.max_value_bytes, 256 << 10).min(Self::LARGEST_VALUE_BYTES)
    }

    /// The most keys.
    pub fn effective_max_keys(&self) -> u32 {
        positive_or(self.max_keys, 10_000)
    }
}
