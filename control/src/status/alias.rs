//! Turns what the executor reports of an alias into its status.

use fissile_executor::{AliasProgress, AliasState};
use fissile_resources::{
    AliasHistoryEntry, Condition, Error, FunctionAlias, FunctionVersion, Resource, Store, timestamp_now,
};

/// The version that the alias has resolved to so far, if `state` has it leave that one.
pub(super) async fn version_being_left(
    store: &Store,
    alias: &FunctionAlias,
    state: &AliasState,
) -> Result<Option<FunctionVersion>, Error> {
    let resolved = &alias.status.resolved_version;
    if resolved.is_empty() || state.targets.first().is_none_or(|(version, _)| version == resolved) {
        return Ok(None);
    }
    store.find(alias.namespace(), resolved).await
}

/// `left` gives the digest for the history, if the version that the alias leaves still exists.
pub(super) fn set_alias_status(
    alias: &mut FunctionAlias,
    state: &AliasState,
    left: Option<&FunctionVersion>,
) {
    let generation = state.generation;
    let status = &mut alias.status;
    status.observed_generation = generation;

    if let Some((version, weight)) = state.targets.first() {
        let former = std::mem::replace(&mut status.resolved_version, version.clone());
        if !former.is_empty() && former != *version {
            status.history.push(AliasHistoryEntry {
                version: former,
                package_digest: left.map(|left| left.spec.package_digest.clone()).unwrap_or_default(),
                switched_at: timestamp_now(),
                ..AliasHistoryEntry::default()
            });
            let excess = status.history.len().saturating_sub(FunctionAlias::MAX_HISTORY);
            status.history.drain(..excess);
        }
        let second = state.targets.get(1);
        status.resolved_weight = second.map(|_| i64::from(*weight));
        status.resolved_secondary_version = second.map(|(version, _)| version.clone()).unwrap_or_default();
    }

    let resolved = match &state.progress {
        AliasProgress::Unresolved(cause) => {
            Condition::new("Resolved", false, cause.reason, &cause.message, generation)
        }
        _ => Condition::new("Resolved", true, "Resolved", "", generation),
    };
    resolved.set_in(&mut status.conditions);
    ready_condition(state).set_in(&mut status.conditions);

    match state.drift {
        Some(drift) if drift.live_generation != drift.published_generation => {
            let message = format!(
                "the version was published under generation {} of its environment, and runs under generation {}",
                drift.published_generation, drift.live_generation
            );
            Condition::new("EnvDrift", true, "EnvGenerationDrift", message, generation)
                .set_in(&mut status.conditions);
        }
        Some(_) => {
            Condition::new("EnvDrift", false, "EnvCurrent", "", generation).set_in(&mut status.conditions)
        }
        None => status.conditions.retain(|condition| condition.type_ != "EnvDrift"),
    }
}

fn ready_condition(state: &AliasState) -> Condition {
    let serving: Vec<_> =
        state.targets.iter().filter(|(_, weight)| *weight > 0).map(|(name, _)| &**name).collect();
    let meanwhile = if serving.is_empty() {
        String::new()
    } else {
        format!("requests still go to {}; ", serving.join(" and "))
    };
    let not_ready = |reason: &str, cause: &str| {
        Condition::new("Ready", false, reason, format!("{meanwhile}{cause}"), state.generation)
    };
    match &state.progress {
        AliasProgress::Serving => Condition::new("Ready", true, "Available", "", state.generation),
        AliasProgress::Loading => not_ready("Loading", "a version is loading"),
        AliasProgress::Failed(version, fault) => {
            not_ready(&fault.reason.to_string(), &format!("{version} doesn't load: {fault}"))
        }
        AliasProgress::Unresolved(cause) => not_ready(cause.reason, &cause.message),
    }
}
