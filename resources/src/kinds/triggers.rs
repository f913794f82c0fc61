//! Event sources, and canaries.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::{Condition, FunctionReference, Status};
use super::fields::{is_default, method_choices, non_empty_or, null_as_default, positive_or};
use super::invocation::RetrySpec;
use super::object::{Object, Spec};
use crate::resource::impl_resource;
use crate::{Kind, parse_duration};

/// Calls a function on a schedule.
pub type TimeTrigger = Object<TimeTriggerSpec>;

impl_resource!(TimeTrigger, TIME_TRIGGER);

impl Spec for TimeTriggerSpec {
    const KIND: Kind = Kind::TIME_TRIGGER;
    const DESCRIPTION: &str = "Calls a function on a schedule.";
    type Status = Status;
}

/// Calls a function for each message on a topic.
pub type MessageQueueTrigger = Object<MessageQueueTriggerSpec>;

impl_resource!(MessageQueueTrigger, MESSAGE_QUEUE_TRIGGER);

impl Spec for MessageQueueTriggerSpec {
    const KIND: Kind = Kind::MESSAGE_QUEUE_TRIGGER;
    const DESCRIPTION: &str = "Calls a function for each message on a topic.";
    type Status = Status;
}

/// Calls a function when Kubernetes objects change.
pub type KubernetesWatchTrigger = Object<KubernetesWatchTriggerSpec>;

impl_resource!(KubernetesWatchTrigger, KUBERNETES_WATCH_TRIGGER);

impl Spec for KubernetesWatchTriggerSpec {
    const KIND: Kind = Kind::KUBERNETES_WATCH_TRIGGER;
    const DESCRIPTION: &str = "Calls a function when Kubernetes objects change.";
    type Status = Status;
}

/// Moves a route's traffic to a new function in steps, and back if it fails.
pub type CanaryConfig = Object<CanaryConfigSpec>;

impl_resource!(CanaryConfig, CANARY_CONFIG);

impl Spec for CanaryConfigSpec {
    const KIND: Kind = Kind::CANARY_CONFIG;
    const DESCRIPTION: &str = "Moves a route's traffic to a new function in steps, and back if it fails.";
    type Status = CanaryConfigStatus;
}

/// When to call which function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[schemars(extend("required" = ["cron", "functionref"]))]
pub struct TimeTriggerSpec {
    /// Five cron fields, six with seconds first, or a form such as `@every 1m`.
    #[serde(deserialize_with = "null_as_default")]
    pub cron: String,

    /// The function.
    #[serde(rename = "functionref", deserialize_with = "null_as_default")]
    pub function_ref: FunctionReference,

    /// The request's method. POST if empty.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(extend("enum" = method_choices()))]
    pub method: String,

    /// The request's path. `/` if empty.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub subpath: String,
    /// Skips every tick, until it is unset.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub paused: bool,
    /// Has a tick that fails or is interrupted tried again. Without it, a tick runs at most once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<RetrySpec>,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Which messages go to which function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[schemars(extend("required" = ["topic", "functionref"]))]
pub struct MessageQueueTriggerSpec {
    /// The function.
    #[serde(rename = "functionref", deserialize_with = "null_as_default")]
    pub function_ref: FunctionReference,

    /// The kind of broker, such as `kafka`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub message_queue_type: String,

    /// The topic to read.
    #[serde(deserialize_with = "null_as_default")]
    pub topic: String,

    /// The topic that gets the function's responses.
    #[serde(rename = "respTopic", deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub response_topic: String,

    /// The topic that gets failures.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub error_topic: String,

    /// Attempts after the first.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub max_retries: i64,

    /// The request's content type.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub content_type: String,

    /// `fission` or `keda`.
    #[serde(rename = "mqtkind", deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(extend("enum" = ["", "fission", "keda"]))]
    pub mqt_kind: String,

    /// KEDA's polling interval, in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub polling_interval: Option<i64>,

    /// KEDA's cool-down period, in seconds. Kept, but not acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cooldown_period: Option<i64>,

    /// KEDA's fewest connectors. Kept, but not acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_replica_count: Option<i64>,

    /// KEDA's most connectors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_replica_count: Option<i64>,

    /// The broker's address and settings, under KEDA's names.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub metadata: BTreeMap<String, String>,

    /// The secret that holds the broker's credentials.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub secret: String,

    /// A Kubernetes PodSpec for KEDA's connector. Kept, but not acted on.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub podspec: Value,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Which objects to watch for which function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[schemars(extend("required" = ["type", "functionref"]))]
pub struct KubernetesWatchTriggerSpec {
    /// Empty, or the trigger's namespace.
    #[serde(deserialize_with = "null_as_default")]
    pub namespace: String,

    /// `pod`, `service`, `replicationcontroller` or `job`, in any case.
    #[serde(rename = "type", deserialize_with = "null_as_default")]
    pub type_: String,

    /// Labels that the objects must have.
    #[serde(rename = "labelselector")]
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub label_selector: BTreeMap<String, String>,

    /// The function.
    #[serde(rename = "functionref", deserialize_with = "null_as_default")]
    pub function_ref: FunctionReference,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// How to move a route's traffic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[schemars(extend("required" = ["trigger", "newfunction", "oldfunction"]))]
pub struct CanaryConfigSpec {
    /// An HTTP trigger that has weights for both functions, or that names an alias.
    #[serde(deserialize_with = "null_as_default")]
    pub trigger: String,

    /// The function that gains traffic, or the version if the trigger names an alias.
    #[serde(rename = "newfunction", deserialize_with = "null_as_default")]
    pub new_function: String,

    /// The function or version that loses traffic.
    #[serde(rename = "oldfunction", deserialize_with = "null_as_default")]
    pub old_function: String,

    /// The weight that each step moves.
    #[serde(rename = "weightincrement")]
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 100))]
    pub weight_increment: i64,

    /// The time between steps, such as `2m`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub duration: String,

    /// Traffic moves back if the new function's percentage of failures exceeds the old one's by more.
    #[serde(rename = "failurethreshold")]
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 100))]
    pub failure_threshold: i64,

    /// `status-code`, or empty.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub failure_type: String,

    /// How many calls to the new function a step is judged on, at least. 0 means 20.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub minimum_calls: i64,

    /// The time within which 95% of the new function's responses must begin, such as `300ms`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub max_latency: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// How a canary stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct CanaryConfigStatus {
    /// `pending`, `succeeded`, `failed` or `aborted`.
    #[serde(deserialize_with = "null_as_default")]
    pub status: String,

    /// `Progressing` and `Ready`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

impl TimeTriggerSpec {
    /// The request's method.
    pub fn effective_method(&self) -> &str {
        non_empty_or(&self.method, "POST")
    }

    /// The request's path.
    pub fn effective_subpath(&self) -> &str {
        non_empty_or(&self.subpath, "/")
    }
}

impl CanaryConfig {
    /// Before a canary first changes a route or an alias, it sets this annotation on it to the JSON of
    /// what it is about to change: the route's `functionweights`, or the alias's whole spec. `spec apply`
    /// keeps what the canary wrote for as long as the files still say that.
    pub const BEFORE_CANARY: &str = "fissile/before-canary";
}

impl CanaryConfigSpec {
    /// How many calls a step is judged on, at least: 20 unless set.
    pub fn effective_minimum_calls(&self) -> u64 {
        positive_or(self.minimum_calls, 20).into()
    }

    /// The bound on latency, if there is one.
    pub fn effective_max_latency(&self) -> Option<Duration> {
        parse_duration(&self.max_latency).filter(|bound| !bound.is_zero())
    }

    /// The weight that each step moves: 20 unless set.
    pub fn effective_increment(&self) -> i64 {
        positive_or(self.weight_increment, 20).into()
    }

    /// The time between steps: 2 minutes unless set, and at least a second.
    pub fn effective_interval(&self) -> Duration {
        let interval = parse_duration(&self.duration).unwrap_or(Duration::from_secs(120));
        interval.max(Duration::from_secs(1))
    }
}
