//! Event sources, and canaries.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use super::{Condition, FunctionReference, Status, non_empty_or};

resource! {
    /// Calls a function on a schedule.
    TimeTrigger, TIME_TRIGGER, TimeTriggerSpec, Status
}

resource! {
    /// Calls a function for each message on a topic.
    MessageQueueTrigger, MESSAGE_QUEUE_TRIGGER, MessageQueueTriggerSpec, Status
}

resource! {
    /// Calls a function when Kubernetes objects change.
    KubernetesWatchTrigger, KUBERNETES_WATCH_TRIGGER, KubernetesWatchTriggerSpec, Status
}

resource! {
    /// Moves a route's traffic to a new function in steps, and back if it fails.
    CanaryConfig, CANARY_CONFIG, CanaryConfigSpec, CanaryConfigStatus
}

record! {
    /// When to call which function.
    struct TimeTriggerSpec {
        /// Five cron fields, six with seconds first, or a form such as `@every 1m`.
        present "cron" cron: String,
        /// The function.
        present "functionref" function_ref: FunctionReference,
        /// The request's method. POST if empty.
        optional "method" method: String,
        /// The request's path. `/` if empty.
        optional "subpath" subpath: String,
    }

    /// Which messages go to which function.
    struct MessageQueueTriggerSpec {
        /// The function.
        present "functionref" function_ref: FunctionReference,
        /// The kind of broker, such as `kafka`.
        optional "messageQueueType" message_queue_type: String,
        /// The topic to read.
        present "topic" topic: String,
        /// The topic that gets the function's responses.
        optional "respTopic" response_topic: String,
        /// The topic that gets failures.
        optional "errorTopic" error_topic: String,
        /// Attempts after the first.
        optional "maxRetries" max_retries: i64,
        /// The request's content type.
        optional "contentType" content_type: String,
        /// `fission` or `keda`.
        optional "mqtkind" mqt_kind: String,
        /// KEDA's polling interval, in seconds.
        optional "pollingInterval" polling_interval: Option<i64>,
        /// KEDA's cool-down period, in seconds. Kept, but not acted on.
        optional "cooldownPeriod" cooldown_period: Option<i64>,
        /// KEDA's fewest connectors. Kept, but not acted on.
        optional "minReplicaCount" min_replica_count: Option<i64>,
        /// KEDA's most connectors.
        optional "maxReplicaCount" max_replica_count: Option<i64>,
        /// The broker's address and settings, under KEDA's names.
        optional "metadata" metadata: BTreeMap<String, String>,
        /// The secret that holds the broker's credentials.
        optional "secret" secret: String,
        /// A Kubernetes PodSpec for KEDA's connector. Kept, but not acted on.
        optional "podspec" podspec: Value,
    }

    /// Which objects to watch for which function.
    struct KubernetesWatchTriggerSpec {
        /// Empty, or the trigger's namespace.
        present "namespace" namespace: String,
        /// `pod`, `service`, `replicationcontroller` or `job`, in any case.
        present "type" type_: String,
        /// Labels that the objects must have.
        optional "labelselector" label_selector: BTreeMap<String, String>,
        /// The function.
        present "functionref" function_ref: FunctionReference,
    }

    /// How to move a route's traffic.
    struct CanaryConfigSpec {
        /// An HTTP trigger that has weights for both functions.
        present "trigger" trigger: String,
        /// The function that gains traffic.
        present "newfunction" new_function: String,
        /// The function that loses traffic.
        present "oldfunction" old_function: String,
        /// The weight that each step moves.
        optional "weightincrement" weight_increment: i64,
        /// The time between steps, such as `2m`.
        optional "duration" duration: String,
        /// The percentage of errors above which traffic moves back.
        optional "failurethreshold" failure_threshold: i64,
        /// `status-code`, or empty.
        optional "failureType" failure_type: String,
    }

    /// How a canary stands.
    struct CanaryConfigStatus {
        /// `pending`, `succeeded`, `failed` or `aborted`.
        present "status" status: String,
        /// `Progressing` and `Ready`.
        optional "conditions" conditions: Vec<Condition>,
    }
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

impl CanaryConfigSpec {
    /// The weight that each step moves: 20 unless set.
    pub fn effective_increment(&self) -> i64 {
        super::positive_or(self.weight_increment, 20).into()
    }

    /// The time between steps: 2 minutes unless set, and at least a second.
    pub fn effective_interval(&self) -> Duration {
        crate::parse_duration(&self.duration).unwrap_or(Duration::from_secs(120)).max(Duration::from_secs(1))
    }
}
