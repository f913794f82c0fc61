//! How a function's asynchronous calls are retried, and where their results go.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::FunctionReference;
use super::fields::{is_default, non_empty_or, null_as_default, positive_duration, positive_or};

/// What happens to a function's asynchronous calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct InvocationPolicy {
    /// When a failed call is tried again.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub retry: RetrySpec,
    /// How long a call may wait to be delivered, such as `30m`. 6 hours if empty, and at most 168.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub max_age: String,
    /// How many of the calls run at once. 0 means 32.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 1000))]
    pub max_concurrency: i64,
    /// Where the result of a call that succeeds goes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_success: Option<Destination>,
    /// Where the result of a call that is given up goes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<Destination>,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// When a call that its function has failed is tried again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct RetrySpec {
    /// How many attempts there are, the first included. 3 if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_attempts: Option<i64>,
    /// The wait after the first failure, which doubles with each further one. `1s` if empty or 0.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub backoff_base: String,
    /// The longest wait. `5m` if empty or 0.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub backoff_cap: String,
    /// Draws each wait at random, between nothing and its full length. True if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jitter: Option<bool>,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// A function or a topic that gets a call's result. Exactly one is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Destination {
    /// A function of the same namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<FunctionReference>,
    /// A topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<TopicReference>,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Names a topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct TopicReference {
    /// `statestore` for one of the namespace's own topics, or `kafka` for one on the platform's broker.
    #[serde(deserialize_with = "null_as_default")]
    pub message_queue_type: String,
    /// The topic's name.
    #[serde(deserialize_with = "null_as_default")]
    pub topic: String,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

impl InvocationPolicy {
    /// The most that `maxAge` may be.
    pub const LONGEST_MAX_AGE: Duration = Duration::from_secs(168 * 3600);

    /// How long a call may wait to be delivered.
    pub fn effective_max_age(&self) -> Duration {
        positive_duration(&self.max_age).unwrap_or(Duration::from_secs(6 * 3600)).min(Self::LONGEST_MAX_AGE)
    }

    /// The destinations that are set, each with its field's name.
    pub fn destinations(&self) -> impl Iterator<Item = (&'static str, &Destination)> {
        let fields = [("onSuccess", &self.on_success), ("onFailure", &self.on_failure)];
        fields.into_iter().filter_map(|(key, destination)| Some((key, destination.as_ref()?)))
    }

    /// How many of the calls run at once.
    pub fn effective_max_concurrency(&self) -> u32 {
        positive_or(self.max_concurrency, 32).min(1000)
    }
}

impl RetrySpec {
    /// How many attempts there are.
    pub fn effective_max_attempts(&self) -> u32 {
        positive_or(self.max_attempts.unwrap_or(0), 3)
    }

    /// The wait after the first failure.
    pub fn effective_backoff_base(&self) -> Duration {
        positive_duration(&self.backoff_base).unwrap_or(Duration::from_secs(1))
    }

    /// The longest wait.
    pub fn effective_backoff_cap(&self) -> Duration {
        positive_duration(&self.backoff_cap).unwrap_or(Duration::from_secs(300))
    }

    /// Whether waits are drawn at random.
    pub fn effective_jitter(&self) -> bool {
        self.jitter.unwrap_or(true)
    }
}

impl TopicReference {
    /// The `messageQueueType` of the platform's own topics.
    pub const STATESTORE: &str = "statestore";

    /// The kind of broker.
    pub fn effective_type(&self) -> &str {
        non_empty_or(&self.message_queue_type, Self::STATESTORE)
    }

    /// Whether one of the platform's own topics may have this name: 1 to 249 letters, digits, dots,
    /// hyphens and underscores.
    pub fn is_valid_name(name: &str) -> bool {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        (1..=249).contains(&name.len()) && name.bytes().all(is_allowed)
    }
}
