//! Moves an alias back to a version that it has left.

use anyhow::{Result, bail, ensure};
use fissile_resources::{CanaryConfig, Condition, Environment, FunctionAlias, FunctionVersion, Resource};

use super::flags::RollbackFlags;
use crate::{
    objects::{self, aliases},
    platform::Platform,
    specs::live,
};

pub(super) async fn roll_back(platform: &Platform, name: &str, flags: &RollbackFlags) -> Result<()> {
    let function = &flags.name;
    let alias = aliases::find(platform, Some(function), name).await?;
    if let Some(directory) = live::directory_of(&alias) {
        // An apply leaves an alias that a canary has changed as it is, until its file changes. The
        // rollback keeps the canary's annotation, so the same holds for what it writes.
        let is_left_by_apply = alias.annotation(CanaryConfig::BEFORE_CANARY).is_some();
        ensure!(
            flags.detach || is_left_by_apply,
            "alias '{name}' belongs to the spec directory '{directory}', so the next `fissile spec apply` \
             would undo a rollback; change its file, or take it out of the directory with --detach"
        );
    }

    let target = match &flags.to {
        Some(text) => text.clone(),
        None => default_target(&alias)?,
    };
    let version = aliases::read_version(platform, function, &target).await?;
    let target = version.name();

    let edit = |alias: &mut FunctionAlias| {
        alias.spec.version = target.into();
        alias.spec.package_digest.clear();
        alias.spec.weight = None;
        alias.spec.secondary_version.clear();
        if flags.detach {
            live::remove_ownership(alias);
        }
        Ok(())
    };
    let written = objects::update(platform, alias.name(), edit).await?;
    say!("Alias '{name}' of function '{function}' rolled back to {target}");
    warn_of_drift(platform, &version).await;

    if flags.wait {
        return aliases::wait_until_serving(platform, &written, flags.timeout).await;
    }
    aliases::linger(platform, &written).await;
    Ok(())
}

fn default_target(alias: &FunctionAlias) -> Result<String> {
    let name = alias.alias_name();
    let resolved = &alias.status.resolved_version;
    ensure!(!resolved.is_empty(), "alias '{name}' has never had a version; choose one with --to");
    if has_change_to_undo(alias) {
        return Ok(resolved.clone());
    }

    // While an earlier rollback is loading, the spec is further back than the traffic.
    let current = if alias.spec.version.is_empty() { resolved } else { &alias.spec.version };
    let secondary = &alias.spec.secondary_version;
    let is_split = !secondary.is_empty() && alias.spec.weight.is_some_and(|weight| weight < 100);
    if is_split {
        // The version on trial is the later one. That is the secondary, unless the split was made by hand.
        return Ok(std::cmp::min_by_key(current, secondary, |version| sequence(version)).clone());
    }

    let history = &alias.status.history;
    if let Some(earlier) = history.iter().rfind(|entry| sequence(&entry.version) < sequence(current)) {
        return Ok(earlier.version.clone());
    }
    if !secondary.is_empty() {
        return Ok(current.clone());
    }
    bail!("alias '{name}' has had no version earlier than {current}; choose one with --to")
}

/// Whether the spec asks for a version that has not taken the traffic, other than by a rollback that is
/// still under way.
fn has_change_to_undo(alias: &FunctionAlias) -> bool {
    let status = &alias.status;
    let ready = Condition::find(&status.conditions, "Ready");
    let ready = ready.filter(|ready| ready.observed_generation >= alias.generation());
    let wanted = &alias.spec.version;
    if wanted.is_empty() {
        // It goes by a digest, and only the daemon says which version has that.
        return !ready.is_some_and(Condition::is_true);
    }

    let has_failed = ready.is_some_and(|ready| !ready.is_true() && ready.reason != "Loading");
    let is_newer = sequence(wanted) > sequence(&status.resolved_version);
    *wanted != status.resolved_version && (is_newer || has_failed)
}

/// The number at the end of a version's name.
fn sequence(version: &str) -> Option<i64> {
    version.rsplit_once("-v")?.1.parse().ok()
}

async fn warn_of_drift(platform: &Platform, version: &FunctionVersion) {
    let name = &version.spec.snapshot.environment.name;
    let recorded = version.spec.env_observed_generation;
    if let Ok(environment) = platform.store.get::<Environment>(&platform.namespace, name).await
        && recorded != 0
        && recorded != environment.generation()
    {
        warn!(
            "environment '{name}' has changed since {} was published, and a rollback doesn't restore it",
            version.name()
        );
    }
}

#[cfg(test)]
mod tests {
    use fissile_resources::AliasHistoryEntry;

    use super::*;

    fn alias(wanted: i64, resolved: i64, history: &[i64], ready_reason: &str) -> FunctionAlias {
        let version = |sequence| FunctionVersion::name_for("f", sequence);
        let entry =
            |&sequence| AliasHistoryEntry { version: version(sequence), ..AliasHistoryEntry::default() };
        let mut alias = FunctionAlias::named("default", "prod");
        alias.spec.version = version(wanted);
        alias.status.resolved_version = version(resolved);
        alias.status.history = history.iter().map(entry).collect();
        alias.status.conditions =
            vec![Condition::new("Ready", ready_reason == "Available", ready_reason, "", 0)];
        alias
    }

    #[test]
    fn a_rollback_never_returns_to_the_version_that_the_last_one_left() {
        for (alias, expected) in [
            (alias(10, 10, &[1, 9], "Available"), "f-v9"),
            (alias(9, 9, &[1, 9, 10], "Available"), "f-v1"),
            (alias(9, 10, &[1, 9], "Loading"), "f-v1"),
            (alias(3, 2, &[1], "Loading"), "f-v2"),
            (alias(3, 2, &[1], "SpecializationFailed"), "f-v2"),
            (alias(1, 2, &[1], "SpecializationFailed"), "f-v2"),
        ] {
            assert_eq!(default_target(&alias).unwrap(), expected, "{alias:?}");
        }
    }

    #[test]
    fn with_nothing_earlier_only_a_split_can_be_undone() {
        let mut alias = alias(1, 1, &[2], "Available");
        assert!(default_target(&alias).unwrap_err().to_string().contains("no version earlier than f-v1"));
        alias.spec.secondary_version = "f-v3".into();
        assert_eq!(default_target(&alias).unwrap(), "f-v1");
    }

    #[test]
    fn a_split_is_undone_before_the_history_is_used() {
        for (primary, weight, secondary, expected) in [
            (2, 80, "f-v3", "f-v2"),
            (2, 0, "f-v10", "f-v2"),
            (3, 10, "f-v2", "f-v2"),
            (2, 100, "f-v3", "f-v1"),
        ] {
            let mut alias = alias(primary, primary, &[1], "Available");
            alias.spec.weight = Some(weight);
            alias.spec.secondary_version = secondary.into();
            assert_eq!(default_target(&alias).unwrap(), expected, "{alias:?}");
        }
    }
}
