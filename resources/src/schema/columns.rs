//! The columns that `kubectl get` shows.

use serde_json::Value;

use crate::Kind;

const READY_PATH: &str = ".status.conditions[?(@.type==\"Ready\")].status";
const VALIDATED_PATH: &str = ".status.conditions[?(@.type==\"Validated\")].status";
const READY: (&str, &str) = ("Ready", READY_PATH);
const FUNCTION: (&str, &str) = ("Function", ".spec.functionref.name");
const OWNER: (&str, &str) = ("Function", ".spec.functionName");
const SEQUENCE: (&str, &str) = ("Sequence", ".spec.sequence");

/// The heading and JSONPath of each column that `kubectl get` shows between name and age.
pub fn columns(kind: Kind) -> &'static [(&'static str, &'static str)] {
    match kind {
        Kind::ENVIRONMENT => &[("Image", ".spec.runtime.image"), ("Poolsize", ".spec.poolsize"), READY],
        Kind::PACKAGE => &[("Environment", ".spec.environment.name"), ("Build", ".status.buildstatus")],
        Kind::FUNCTION => &[
            ("Environment", ".spec.environment.name"),
            ("Executor", ".spec.InvokeStrategy.ExecutionStrategy.ExecutorType"),
            ("Instances", ".status.instances"),
            READY,
        ],
        Kind::FUNCTION_VERSION => &[OWNER, SEQUENCE, ("Digest", ".spec.packageDigest")],
        Kind::FUNCTION_ALIAS => {
            &[OWNER, ("Version", ".status.resolvedVersion"), ("Weight", ".spec.weight"), READY]
        }
        Kind::FUNCTION_REVISION => &[OWNER, SEQUENCE],
        Kind::HTTP_TRIGGER => &[
            ("Methods", ".spec.methods"),
            ("URL", ".spec.relativeurl"),
            ("Prefix", ".spec.prefix"),
            FUNCTION,
            READY,
        ],
        Kind::ACCESS_POLICY => &[
            ("Issuer", ".spec.tokens.issuer"),
            ("Keys", ".spec.apiKeys.secret"),
            ("Rate", ".spec.rateLimit.rate"),
            READY,
        ],
        Kind::TENANT => &[("Namespace", ".spec.namespace"), ("Reservations", ".spec.reservations"), READY],
        Kind::TIME_TRIGGER => &[("Cron", ".spec.cron"), FUNCTION, READY],
        Kind::MESSAGE_QUEUE_TRIGGER => {
            &[("Type", ".spec.messageQueueType"), ("Topic", ".spec.topic"), FUNCTION, READY]
        }
        Kind::KUBERNETES_WATCH_TRIGGER => &[("Type", ".spec.type"), FUNCTION, READY],
        Kind::CANARY_CONFIG => &[("Trigger", ".spec.trigger"), ("Status", ".status.status")],
        Kind::RECORDER => &[
            ("Function", ".spec.function"),
            ("Triggers", ".spec.triggers"),
            ("Enabled", ".spec.enabled"),
            READY,
        ],
        Kind::WORKFLOW => &[("StartAt", ".spec.startAt"), ("Validated", VALIDATED_PATH)],
        Kind::WORKFLOW_RUN => &[
            ("Workflow", ".spec.workflowRef"),
            ("Phase", ".status.phase"),
            ("Active", ".status.activeStates"),
            ("Error", ".status.errorType"),
        ],
        Kind::SECRET => &[("Type", ".type")],
        Kind::POD => &[READY, ("Status", ".status.phase"), ("Function", ".metadata.labels.functionName")],
        _ => &[],
    }
}

/// What a path from [`columns`] selects in an object.
pub fn cell<'a>(object: &'a Value, path: &str) -> &'a Value {
    // Only these paths have a filter. The others are plain chains of keys.
    let condition_type = match path {
        READY_PATH => "Ready",
        VALIDATED_PATH => "Validated",
        _ => return path.split('.').skip(1).fold(object, |value, key| &value[key]),
    };
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let condition = conditions.find(|condition| condition["type"] == condition_type);
    condition.map_or(&Value::Null, |condition| &condition["status"])
}
