//! Waits for what an apply has written to take effect: builds, then functions, then aliases.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, bail, ensure};
use fissile_resources::{Condition, FunctionAlias, Kind, Resource};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout, timeout_at};

use super::{contents::Specs, key::ObjectKey, object::SpecObject};
use crate::{
    objects::{
        PollBackoff, aliases, builds,
        rollouts::{self, DAEMON_LIMIT, LINGER_LIMIT},
    },
    platform::Platform,
};

/// Each load starts an instance, so a large directory must not ask for all of them at once.
const CONCURRENT_LOADS: usize = 4;
const CONCURRENT_LINGERS: usize = 16;
/// The daemon may be about to publish the version that an alias names, for a function of the same apply.
const PUBLISH_LIMIT: Duration = Duration::from_secs(5);

/// `--wait`. Goes on after a failure, and then fails with all of them.
pub(super) async fn until_serving(platform: &Platform, specs: &Specs, limit: Duration) -> Result<()> {
    let mut wait = Wait { platform, limit, deadline: Instant::now() + limit, failures: Vec::new() };
    let unbuilt_packages = wait.follow_builds(specs).await;

    let is_built = |function: &&SpecObject| {
        function.package_key().is_none_or(|package| !unbuilt_packages.contains(&package))
    };
    wait.load(specs.objects_of(Kind::FUNCTION).filter(is_built).map(SpecObject::key)).await;
    wait.follow_aliases(specs).await;

    ensure!(wait.failures.is_empty(), "{}", wait.failures.join("\n"));
    Ok(())
}

/// Gives quick updates the time to take the traffic, so that a call straight after the command gets them.
pub(super) async fn linger(platform: &Platform, functions: &[ObjectKey]) {
    let lingers = stream::iter(functions).for_each_concurrent(CONCURRENT_LINGERS, |function| {
        rollouts::linger(&platform.store, &function.namespace, &function.name)
    });
    if timeout(LINGER_LIMIT, lingers).await.is_err() {
        note!("Some functions are still loading their updates; --wait follows them");
    }
}

struct Wait<'a> {
    platform: &'a Platform,
    limit: Duration,
    deadline: Instant,
    failures: Vec<String>,
}

impl Wait<'_> {
    /// Returns the packages that were not built.
    async fn follow_builds(&mut self, specs: &Specs) -> HashSet<ObjectKey> {
        let mut unbuilt = HashSet::new();
        for package in specs.objects_of(Kind::PACKAGE).map(SpecObject::key) {
            let ObjectKey { namespace, name, .. } = &package;
            match timeout_at(self.deadline, builds::follow(&self.platform.store, namespace, name)).await {
                Ok(Ok(())) => continue,
                Ok(Err(failure)) => self.failures.push(failure.to_string()),
                Err(_elapsed) => {
                    self.failures.push(format!("package '{name}' was not built within {:?}", self.limit));
                    break;
                }
            }
            unbuilt.insert(package);
        }
        unbuilt
    }

    async fn load(&mut self, functions: impl Iterator<Item = ObjectKey>) {
        if self.has_failed_and_is_out_of_time() {
            return;
        }
        let Self { platform, limit, deadline, .. } = *self;
        let load = async |ObjectKey { namespace, name, .. }| match timeout_at(
            deadline,
            rollouts::load_and_wait(&platform.store, &namespace, &name),
        )
        .await
        {
            Ok(outcome) => outcome.err().map(|failure| format!("{failure:#}")),
            Err(_elapsed) => Some(format!("function '{name}' did not load within {limit:?}")),
        };
        let failures: Vec<_> =
            stream::iter(functions).map(load).buffer_unordered(CONCURRENT_LOADS).collect().await;
        self.failures.extend(failures.into_iter().flatten());
    }

    async fn follow_aliases(&mut self, specs: &Specs) {
        let began = Instant::now();
        for alias in specs.objects_of(Kind::FUNCTION_ALIAS) {
            if self.has_failed_and_is_out_of_time() {
                return;
            }
            if let Err(failure) = self.follow_alias(&alias.key(), began).await {
                self.failures.push(format!("{failure:#}"));
            }
        }
    }

    async fn follow_alias(&self, key: &ObjectKey, began: Instant) -> Result<()> {
        let mut backoff = PollBackoff::new();
        loop {
            let alias: FunctionAlias = self.platform.store.get(&key.namespace, &key.name).await?;
            let resolved = Condition::find(&alias.status.conditions, "Resolved");
            let may_yet_resolve = match resolved.filter(|it| it.observed_generation >= alias.generation()) {
                Some(resolved) => resolved.reason == "VersionNotFound" && began.elapsed() < PUBLISH_LIMIT,
                None if began.elapsed() < DAEMON_LIMIT => true,
                None => bail!(
                    "no daemon has acted on alias '{}' in {DAEMON_LIMIT:?}; `fissile check` shows whether one runs",
                    alias.alias_name()
                ),
            };

            let time_left = self.deadline.saturating_duration_since(Instant::now());
            if !may_yet_resolve || time_left.is_zero() {
                return aliases::wait_until_serving(self.platform, &alias, time_left).await;
            }
            backoff.sleep().await;
        }
    }

    /// Whatever was waited for next would only add to the message that the time is up.
    fn has_failed_and_is_out_of_time(&self) -> bool {
        !self.failures.is_empty() && Instant::now() >= self.deadline
    }
}
