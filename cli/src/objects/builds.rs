//! Asks for builds, and follows them through a package's status.

use std::fmt;

use anyhow::{Result, bail};
use fissile_resources::{BuildStatus, Condition, Kind, Package, PackageSpec, Resource, Store, timestamp_now};

use super::{access::is_missing, polling::WatchedPolling};

/// How much of the end of what has been shown is looked for in a log that has lost its start.
const LOG_OVERLAP_BYTES: usize = 200;

/// Gives a package that was just changed the build status that its new spec calls for. Until then
/// its status describes the old code, and whoever waits on it would be misled.
pub(crate) async fn update_status_for_new_spec(
    store: &Store,
    old_spec: &PackageSpec,
    written: &Package,
) -> Result<()> {
    let Some(build_status) = status_for_new_spec(old_spec, written) else { return Ok(()) };

    let reset_unless_daemon_has_acted = |package: &mut Package| {
        // The daemon may have begun or ended the build since our write, and that must not be undone.
        // Only these two fields show it: on Fission's CRDs the daemon can't tell that the source is
        // new, and renews the conditions without building.
        let daemon_has_acted = package.status.build_status != written.status.build_status
            || package.status.content_hash != written.status.content_hash;
        if !daemon_has_acted {
            reset_status(package, build_status);
        }
    };
    store.update_status(written.namespace(), written.name(), reset_unless_daemon_has_acted).await?;
    Ok(())
}

/// `None` if the status that the package has still holds.
fn status_for_new_spec(old_spec: &PackageSpec, written: &Package) -> Option<BuildStatus> {
    let spec = &written.spec;
    if spec.source.is_empty() {
        let is_runnable = written.build_status().is_runnable();
        return (!is_runnable).then(|| spec.initial_build_status());
    }
    let inputs_changed = old_spec.source != spec.source
        || old_spec.build_command != spec.build_command
        || old_spec.environment.name != spec.environment.name;
    inputs_changed.then_some(BuildStatus::Pending)
}

/// Sets the build status, and clears what the last build left. `Pending` asks the daemon to build.
pub(crate) fn reset_status(package: &mut Package, build_status: BuildStatus) {
    package.status.build_status = build_status.as_str().into();
    package.status.build_log.clear();
    package.status.last_update_timestamp = timestamp_now();
    package.status.conditions.clear();
}

/// Prints a build's log as it grows, until the build ends. Prints nothing for a package that is
/// runnable already. Fails if the build does, or if it has no environment.
pub(crate) async fn follow(store: &Store, namespace: &str, name: &str) -> Result<()> {
    follow_with(store, namespace, name, |line| say!("{line}")).await
}

/// As [`follow`], and gives each line to `show`.
pub(crate) async fn follow_with(
    store: &Store,
    namespace: &str,
    name: &str,
    mut show: impl FnMut(&str),
) -> Result<()> {
    let mut polling = WatchedPolling::of::<Package>(store, namespace, name);
    let mut log_tail = LogTail::default();
    let mut announced_status = None;
    loop {
        let package: Package = store.get(namespace, name).await?;
        let status = package.build_status();
        if status.is_runnable() && announced_status.is_none() {
            return Ok(());
        }

        let environment = &package.spec.environment.name;
        if status == BuildStatus::Pending
            && is_missing(store, Kind::ENVIRONMENT, namespace, environment).await
        {
            bail!("package '{name}' can't be built until environment '{environment}' exists");
        }

        let has_ended = !matches!(status, BuildStatus::Pending | BuildStatus::Running);
        if !has_ended && announced_status != Some(status) {
            show(&format!("Package '{name}': build {}", status.as_str()));
            announced_status = Some(status);
        }

        // While a build is pending, the log is still the last build's.
        if status != BuildStatus::Pending {
            for line in log_tail.advance(&package.status.build_log, has_ended).lines() {
                show(&format!("  {line}"));
            }
        }

        if status == BuildStatus::Failed {
            return Err(build_failure(&package).into());
        }
        if has_ended {
            show(&format!("Package '{name}': build succeeded"));
            return Ok(());
        }
        polling.sleep().await;
    }
}

/// The error of a build that has run, and failed.
#[derive(Debug)]
pub(crate) struct BuildFailed(String);

impl fmt::Display for BuildFailed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for BuildFailed {}

/// The log has been shown, so a cause is added only if there is no log.
fn build_failure(package: &Package) -> BuildFailed {
    let name = package.name();
    if !package.status.build_log.is_empty() {
        return BuildFailed(format!("the build of package '{name}' failed"));
    }
    let ready = Condition::find(&package.status.conditions, "Ready");
    let cause = ready.map_or("it has no log", |ready| &ready.message);
    BuildFailed(format!("the build of package '{name}' failed: {cause}"))
}

/// Finds what is new in each reading of a log.
#[derive(Default)]
struct LogTail {
    shown: String,
}

impl LogTail {
    /// What is new in `log`: whole lines only, unless the log `is_complete`.
    fn advance<'a>(&mut self, log: &'a str, is_complete: bool) -> &'a str {
        let end = if is_complete { log.len() } else { log.rfind('\n').map_or(0, |newline| newline + 1) };
        let log = &log[..end];

        let start = self.shown_length(log);
        self.shown = log.to_owned();
        &log[start..]
    }

    /// How much of `log` has been shown.
    fn shown_length(&self, log: &str) -> usize {
        if log.starts_with(&self.shown) {
            return self.shown.len();
        }
        // A long log loses its start. If the end of what was shown is gone too, all of it is new.
        let overlap_start =
            self.shown.floor_char_boundary(self.shown.len().saturating_sub(LOG_OVERLAP_BYTES));
        let overlap = &self.shown[overlap_start..];
        log.find(overlap).map_or(0, |position| position + overlap.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_each_line_once_as_a_log_grows_is_cut_and_restarts() {
        let lines = |range: std::ops::Range<u32>| range.map(|n| format!("line {n}\n")).collect::<String>();
        let mut tail = LogTail::default();
        assert_eq!(tail.advance("line 0\nli", false), "line 0\n");
        assert_eq!(tail.advance(&lines(0..100), false), lines(1..100));
        assert_eq!(tail.advance(&lines(50..102), false), lines(100..102));
        assert_eq!(tail.advance("again\nend", true), "again\nend");
    }
}
