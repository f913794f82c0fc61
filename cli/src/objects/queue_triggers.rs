//! Warnings about message queue triggers that are valid, but won't do what was meant.

use std::time::Duration;

use fissile_resources::{Condition, MessageQueueTrigger, Resource, TopicReference};

use super::polling::PollBackoff;
use crate::platform::Platform;

/// The metadata key of a `statestore` trigger's only setting.
pub(crate) const PARALLELISM: &str = "parallelism";
/// What to say of each of the [`unknown_settings`].
pub(crate) const UNKNOWN_SETTING: &str =
    "has no effect; a statestore trigger's only setting is `parallelism`";
/// How long a command waits for the daemon's first word on a trigger.
const STATUS_WAIT: Duration = Duration::from_secs(2);

/// The paths of the metadata keys that a `statestore` trigger has and doesn't read.
pub(crate) fn unknown_settings(trigger: &MessageQueueTrigger) -> Vec<String> {
    if trigger.spec.message_queue_type != TopicReference::STATESTORE {
        return Vec::new();
    }
    let unknown = trigger.spec.metadata.keys().filter(|key| *key != PARALLELISM);
    unknown.map(|key| format!("spec.metadata.{key}")).collect()
}

/// Warns if a trigger that has just been written turns out to have no broker that it could read.
pub(crate) async fn warn_if_without_broker(platform: &Platform, name: &str) {
    let Ok(Some(ready)) = tokio::time::timeout(STATUS_WAIT, broker_readiness(platform, name)).await else {
        return;
    };
    if matches!(ready.reason.as_str(), "UnsupportedType" | "NoBroker") {
        warn!(
            "trigger '{name}' gets no messages: {}; for the platform's own topics, give `--mqtype statestore`",
            ready.message
        );
    }
}

/// Waits for the `Ready` condition of the trigger's present spec. It is `None` if the trigger needs no
/// broker, or can't be read.
async fn broker_readiness(platform: &Platform, name: &str) -> Option<Condition> {
    let mut backoff = PollBackoff::new();
    loop {
        let trigger: MessageQueueTrigger = platform.store.get(&platform.namespace, name).await.ok()?;
        if trigger.spec.message_queue_type == TopicReference::STATESTORE {
            return None;
        }
        if let Some(ready) = Condition::find(&trigger.status.conditions, "Ready")
            && ready.observed_generation >= trigger.generation()
        {
            return Some(ready.clone());
        }
        backoff.sleep().await;
    }
}
