//! A canary's status. It also records a rollback or a promotion that has begun, for the next daemon.

use fissile_resources::{CanaryConfig, Condition, Error, Resource, Store};

// The values of `status.status` that the daemon writes.
pub(super) const PENDING: &str = "pending";
pub(super) const SUCCEEDED: &str = "succeeded";
pub(super) const FAILED: &str = "failed";
pub(super) const ABORTED: &str = "aborted";

const PROGRESSING_CONDITION: &str = "Progressing";
/// That condition's reason while a rollback has been decided but may not have reached the split.
pub(super) const ROLLING_BACK: &str = "RollingBack";
/// The same for a promotion.
pub(super) const PROMOTING: &str = "Promoting";

// With a promotion's, these are the reasons that a canary has only once its new side has had weight.
pub(super) const AWAITING_ALIAS: &str = "AwaitingAlias";
pub(super) const STEPPING: &str = "Stepping";
pub(super) const AWAITING_TRAFFIC: &str = "AwaitingTraffic";
pub(super) const INCONCLUSIVE: &str = "Inconclusive";
pub(super) const BOTH_UNHEALTHY: &str = "BothUnhealthy";

pub(super) async fn write(
    store: &Store,
    config: &CanaryConfig,
    status: &str,
    reason: &str,
    message: &str,
) -> Result<(), Error> {
    tracing::debug!(status, reason, "{message}");
    let generation = config.generation();
    let edit = |stored: &mut CanaryConfig| {
        // An edited spec has a rollout of its own, which owns the status.
        if !is_same_spec(config, stored) {
            return;
        }
        stored.status.status = status.to_owned();
        let conditions = &mut stored.status.conditions;
        Condition::new(PROGRESSING_CONDITION, status == PENDING, reason, message, generation)
            .set_in(conditions);
        Condition::new("Ready", status == SUCCEEDED, reason, message, generation).set_in(conditions);
    };
    store.update_status(config.namespace(), config.name(), edit).await?;
    Ok(())
}

pub(super) fn is_same_spec(config: &CanaryConfig, other: &CanaryConfig) -> bool {
    config.uid() == other.uid() && config.generation() == other.generation()
}

/// Whether the canary has succeeded, failed or been aborted. An edit after that starts it again.
pub(crate) fn has_ended(config: &CanaryConfig) -> bool {
    let is_pending = matches!(config.status.status.as_str(), "" | PENDING);
    !is_pending && !is_of_earlier_spec(config)
}

/// The status's message, if it has this reason for the present spec.
pub(super) fn message_if_reason(config: &CanaryConfig, reason: &str) -> Option<String> {
    let progress = Condition::find(&config.status.conditions, PROGRESSING_CONDITION)?;
    let has_reason = progress.reason == reason && !is_of_earlier_spec(config);
    has_reason.then(|| progress.message.clone())
}

/// Whether the status shows that the new side has had weight under the present spec.
pub(super) fn has_moved_traffic(config: &CanaryConfig) -> bool {
    let reasons = [AWAITING_ALIAS, STEPPING, AWAITING_TRAFFIC, INCONCLUSIVE, BOTH_UNHEALTHY, PROMOTING];
    reasons.iter().any(|reason| message_if_reason(config, reason).is_some())
}

/// A condition that names no generation, which reads as 0, is taken to be of the present spec.
fn is_of_earlier_spec(config: &CanaryConfig) -> bool {
    let progress = Condition::find(&config.status.conditions, PROGRESSING_CONDITION);
    progress.is_some_and(|progress| (1..config.generation()).contains(&progress.observed_generation))
}
