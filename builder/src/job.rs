//! The work on one package: sync its status, build it if it needs that, and record the outcome.
//!
//! Every write is made on a fresh copy of the package, and only while its source is the one being
//! built. So a build that has been overtaken can't pass for the newer one, however late it is stopped.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, ExponentialBuilder, Retryable};
use fissile_executor::Name;
use fissile_resources::{BuildStatus, Environment, Error, InstalledDependencies, Package, Resource, Store};
use fissile_storage::Digest;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use crate::inputs::{BuildInputs, BuildRecord, has_same_uid_and_source};
use crate::results::ResultCache;
use crate::stages::{StagedBuild, stored};
use crate::status::{is_ready_to_build, set_status, sync_status};
use crate::{BuildBackend, BuildError, BuildLimits, BuildLog};

/// A build for which the platform is at fault is tried again after 3 s, and then after 6 s.
const BUILD_BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(3)).with_max_times(2);
const STORE_BACKOFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(3)).without_max_times();

// The pause between two writes of a build's log is a fraction of the build's age, within bounds.
const LOG_INTERVAL_DIVISOR: u32 = 10;
const MIN_LOG_INTERVAL: Duration = Duration::from_millis(500);
const MAX_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps a daemon that starts among thousands of new packages from flooding the store.
const MAX_CONCURRENT_STATUS_SYNCS: usize = 8;

/// Runs the jobs of all packages, within the limits.
pub(crate) struct JobRunner {
    store: Store,
    archives: fissile_storage::ArchiveStore,
    build_backend: Arc<dyn BuildBackend>,
    limits: BuildLimits,
    status_sync_permits: Semaphore,
    /// Held by builds that run or wait.
    queue_permits: Semaphore,
    /// Held by builds that run.
    run_permits: Semaphore,
    pub(crate) results: ResultCache,
}

enum BuildOutcome {
    Built(Digest),
    /// The reason and the message go into the package's conditions.
    Failed {
        reason: &'static str,
        message: String,
    },
}

impl JobRunner {
    pub(crate) fn new(
        store: Store,
        archives: fissile_storage::ArchiveStore,
        build_backend: Arc<dyn BuildBackend>,
        limits: BuildLimits,
    ) -> Self {
        let permits = |count: usize| Semaphore::new(count.min(Semaphore::MAX_PERMITS));
        Self {
            store,
            archives,
            build_backend,
            limits,
            status_sync_permits: permits(MAX_CONCURRENT_STATUS_SYNCS),
            queue_permits: permits(limits.at_once.saturating_add(limits.waiting)),
            run_permits: permits(limits.at_once),
            results: ResultCache::default(),
        }
    }

    /// Returns once the package needs nothing more, or has been deleted. It retries while the store fails.
    pub(crate) async fn run(self: Arc<Self>, name: Name, environment: Option<Arc<Environment>>) {
        let attempt = || self.sync_and_build(&name, environment.as_ref());
        let is_store_fault = |error: &Error| !error.is_not_found();
        let warn = |error: &Error, _delay| tracing::warn!(package = %name, "can't record its build: {error}");
        _ = attempt.retry(STORE_BACKOFF).when(is_store_fault).notify(warn).await;
    }

    async fn sync_and_build(&self, name: &Name, environment: Option<&Arc<Environment>>) -> Result<(), Error> {
        let package = {
            let _permit = self.status_sync_permits.acquire().await;
            let sync = |package: &mut Package| sync_status(package, environment.map(Arc::as_ref));
            self.store.update_status(&name.namespace, &name.name, sync).await?
        };

        match environment {
            Some(environment) if is_ready_to_build(&package, Some(environment)) => {
                self.build(&package, environment).await
            }
            _ => Ok(()),
        }
    }

    /// Queues the build, runs it unless there is a result to reuse, and records the outcome.
    #[tracing::instrument(
        level = "debug",
        skip_all,
        fields(namespace = %package.namespace(), name = %package.name())
    )]
    async fn build(&self, package: &Package, environment: &Arc<Environment>) -> Result<(), Error> {
        let inputs = BuildInputs::of(package, Some(environment));
        let log = BuildLog::default();

        let Ok(_queue_permit) = self.queue_permits.try_acquire() else {
            let message = format!(
                "the queue is full, with {} builds waiting; run `fissile package rebuild` later",
                self.limits.waiting
            );
            let outcome = BuildOutcome::Failed { reason: "QueueFull", message };
            return self.record_outcome(package, inputs, outcome, &log, None).await;
        };

        // This lock is taken before a run permit, so that a build which only waits for an identical
        // one keeps no other from running.
        let _build_lock = self.results.lock_build(package.namespace(), &inputs.key()).await;
        if let Some(result) = self.reusable_result(package, &inputs).await {
            log.note("Reused the result of an identical build.");
            return self.record_outcome(package, inputs, BuildOutcome::Built(result), &log, None).await;
        }

        let _run_permit = self.run_permits.acquire().await;
        let current = self.record_start(package, &inputs).await?;
        if !has_same_uid_and_source(&current, package) {
            // The source changed during the wait, and the manager starts another job for that.
            return Ok(());
        }

        tracing::info!(package = %Name::of(package), "building");
        let build = StagedBuild {
            backend: &*self.build_backend,
            archives: &self.archives,
            results: &self.results,
            package,
            environment,
            time_limit: self.limits.time,
            log: &log,
            is_rebuild: is_rebuild(package, &inputs),
            installed: Mutex::new(None),
        };
        let outcome = tokio::select! {
            outcome = run_within_time_limit(&build) => outcome,
            never = self.publish_log(package, &log) => match never {},
        };
        if let BuildOutcome::Built(result) = outcome {
            self.results.insert(package.namespace(), &inputs.key(), result);
        }
        self.record_outcome(package, inputs, outcome, &log, build.installed.into_inner()).await
    }

    async fn reusable_result(&self, package: &Package, inputs: &BuildInputs) -> Option<Digest> {
        let source = &package.spec.source;
        // Without a checksum, the same URL may give another source each time.
        let is_unverified = source.literal.is_empty() && source.checksum.sum.is_empty();
        if is_rebuild(package, inputs) || is_unverified {
            return None;
        }
        self.results.renew(package.namespace(), &inputs.key(), &self.archives).await
    }

    /// Copies the log to the package's status as it grows.
    async fn publish_log(&self, package_at_start: &Package, log: &BuildLog) -> Infallible {
        let began = Instant::now();
        let mut changes = log.changes();
        changes.mark_changed();
        loop {
            let interval = began.elapsed() / LOG_INTERVAL_DIVISOR;
            sleep(interval.clamp(MIN_LOG_INTERVAL, MAX_LOG_INTERVAL)).await;
            _ = changes.changed().await;

            let text = log.text();
            let write = self.update_status_unless_overtaken(package_at_start, |package| {
                package.status.build_log.clone_from(&text);
                set_status(package, BuildStatus::Running, "Building", "");
            });
            if write.await.is_err() {
                // The next round then writes again, even if the build prints nothing more.
                changes.mark_changed();
            }
        }
    }

    /// Returns the package as it is now.
    async fn record_start(&self, package_at_start: &Package, inputs: &BuildInputs) -> Result<Package, Error> {
        let record = BuildRecord { inputs: inputs.clone(), result: None };
        let write = self.update_status_unless_overtaken(package_at_start, |package| {
            package.status.content_hash = record.to_string();
            package.status.build_log.clear();
            set_status(package, BuildStatus::Running, "Building", "");
        });
        write.await
    }

    /// Only a result changes the spec, so the old code serves until then, and after a failure.
    async fn record_outcome(
        &self,
        package_at_start: &Package,
        inputs: BuildInputs,
        outcome: BuildOutcome,
        log: &BuildLog,
        dependencies: Option<InstalledDependencies>,
    ) -> Result<(), Error> {
        let mut record = BuildRecord { inputs, result: None };
        let (status, reason, message) = match outcome {
            BuildOutcome::Built(result) => {
                // The spec is written first, so that whoever reads `succeeded` finds the new archive.
                self.set_deployment_archive(package_at_start, result).await?;
                record.result = Some(result);
                (BuildStatus::Succeeded, "Built", String::new())
            }
            BuildOutcome::Failed { reason, message } => {
                log.note(&format!("The build failed: {message}"));
                (BuildStatus::Failed, reason, message)
            }
        };

        let text = log.text();
        let write = self.update_status_unless_overtaken(package_at_start, |package| {
            package.status.content_hash = record.to_string();
            package.status.build_log.clone_from(&text);
            if dependencies.is_some() {
                package.status.dependencies.clone_from(&dependencies);
            }
            set_status(package, status, reason, &message);
        });
        write.await?;
        tracing::info!(package = %Name::of(package_at_start), "build {}", status.as_str());
        Ok(())
    }

    /// Makes the result the package's deployment archive, unless the build has been overtaken.
    async fn set_deployment_archive(&self, package_at_start: &Package, result: Digest) -> Result<(), Error> {
        let archive = stored(result);
        let edit = |package: &mut Package| {
            if has_same_uid_and_source(package, package_at_start) {
                package.spec.deployment = archive.clone();
            }
        };
        self.store.update(package_at_start.namespace(), package_at_start.name(), edit).await?;
        Ok(())
    }

    async fn update_status_unless_overtaken(
        &self,
        package_at_start: &Package,
        edit: impl Fn(&mut Package) + Send + Sync,
    ) -> Result<Package, Error> {
        let guarded_edit = |package: &mut Package| {
            if has_same_uid_and_source(package, package_at_start) {
                edit(package);
            }
        };
        self.store.update_status(package_at_start.namespace(), package_at_start.name(), guarded_edit).await
    }
}

/// A user asks for a fresh build by making the package pending again, with nothing changed.
fn is_rebuild(package: &Package, inputs: &BuildInputs) -> bool {
    let is_unchanged = BuildRecord::read(package).is_some_and(|record| record.inputs == *inputs);
    let has_earlier_work = !package.spec.deployment.is_empty() || package.status.dependencies.is_some();
    is_unchanged && has_earlier_work
}

async fn run_within_time_limit(build: &StagedBuild<'_>) -> BuildOutcome {
    let attempt = || build.run();
    let attempts = attempt
        .retry(BUILD_BACKOFF)
        .when(|error| matches!(error, BuildError::Platform(_)))
        .notify(|error, _delay| build.log.note(&format!("Trying again: {error}")));

    match timeout(build.time_limit, attempts).await {
        Ok(Ok(result)) => BuildOutcome::Built(result),
        Ok(Err(error)) => BuildOutcome::Failed { reason: "BuildFailed", message: error.to_string() },
        Err(_) => {
            let message = format!("it was stopped at the time limit of {:?}", build.time_limit);
            BuildOutcome::Failed { reason: "TimedOut", message }
        }
    }
}
