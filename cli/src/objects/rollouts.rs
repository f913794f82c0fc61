//! Follows a change to a function through its `UpToDate` condition, until the change serves or has failed.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fissile_resources::{BuildStatus, Condition, Function, Package, Resource, Store};
use tokio::time::{Instant, timeout};

use super::{deploy_marks::annotate, polling::WatchedPolling};

/// The time for a host to start. The function's specialization timeout comes on top.
const HOST_START_LIMIT: Duration = Duration::from_secs(120);
/// How long the daemon has to show any sign of having seen a change.
pub(crate) const DAEMON_LIMIT: Duration = Duration::from_secs(30);
/// How long a command without `--wait` gives its change to take the traffic.
pub(crate) const LINGER_LIMIT: Duration = Duration::from_secs(2);
/// The daemon watches each kind separately, so it may see a function before the package, environment, secret
/// or configmap that was written just ahead of it. This is how long it has to see that too.
const NOT_FOUND_LIMIT: Duration = Duration::from_secs(2);
/// How long a status that doesn't say which change it is about is suspected of being about an earlier one.
const UNDATED_STATUS_DELAY: Duration = Duration::from_secs(1);

/// What [`Progress::HalfWritten`] means to the user.
pub(crate) const HALF_WRITTEN: &str = "another deploy has changed its package, and has yet to change the \
                                       function; if that was interrupted, run it again or roll back";

/// How the latest change to a function stands.
#[derive(Debug, PartialEq)]
pub(crate) enum Progress {
    /// The status is about an earlier change.
    Unseen,
    Building,
    /// A deploy has written the package, and has yet to write the function.
    HalfWritten,
    Loading,
    Loaded,
    /// It serves, but no instance of it has loaded yet.
    NotLoaded,
    Failed {
        reason: String,
        message: String,
    },
    /// The daemon is of a release that doesn't report updates.
    Unreported,
}

impl Progress {
    /// What the status says of the function's present generation. It may be about an earlier package.
    pub(crate) fn of(function: &Function) -> Self {
        let status = &function.status;
        if status.observed_generation < function.generation() {
            return Self::Unseen;
        }
        let Some(condition) = Condition::find(&status.conditions, Function::UP_TO_DATE) else {
            return if status.conditions.is_empty() { Self::Unseen } else { Self::Unreported };
        };
        match (condition.is_true(), condition.reason.as_str()) {
            (true, "NotLoaded") => Self::NotLoaded,
            (true, _) => Self::Loaded,
            (false, "Loading") => Self::Loading,
            (false, "PackageNotBuilt") => Self::Building,
            (false, reason) => Self::Failed { reason: reason.into(), message: condition.message.clone() },
        }
    }
}

/// Reads a function again and again, and tells how its latest change stands.
pub(crate) struct Rollout<'a> {
    store: &'a Store,
    namespace: &'a str,
    name: &'a str,
    began: Instant,
    has_seen_loading: bool,
}

impl<'a> Rollout<'a> {
    pub(crate) fn new(store: &'a Store, namespace: &'a str, name: &'a str) -> Self {
        Self { store, namespace, name, began: Instant::now(), has_seen_loading: false }
    }

    pub(crate) async fn poll(&mut self) -> Result<Progress> {
        let function: Function = self.store.get(self.namespace, self.name).await?;
        self.progress_of(&function).await
    }

    /// `function` has just been read.
    pub(crate) async fn progress_of(&mut self, function: &Function) -> Result<Progress> {
        let progress = Progress::of(function);
        self.has_seen_loading |= progress == Progress::Loading;
        if matches!(progress, Progress::Unseen | Progress::Loading) {
            return Ok(progress);
        }
        let package = package_of(self.store, function).await?;
        if package.as_ref().is_some_and(|package| package.awaits(function)) {
            return Ok(Progress::HalfWritten);
        }
        if progress == Progress::Building {
            return Ok(progress);
        }

        // A build can begin or end with no new generation, so the package's own status has the last word.
        let blames_build =
            matches!(&progress, Progress::Failed { reason, .. } if reason == "PackageBuildFailed");
        let is_failure = matches!(progress, Progress::Failed { .. });
        Ok(match package.as_ref().map(Package::build_status) {
            Some(BuildStatus::Pending | BuildStatus::Running) if blames_build || !is_failure => {
                Progress::Building
            }
            Some(BuildStatus::Succeeded | BuildStatus::None) if blames_build => Progress::Unseen,
            _ if self.is_outcome_current(function, package.as_ref()) => progress,
            _ => Progress::Unseen,
        })
    }

    /// Whether the status is about the present package and load request. Neither of them raises the
    /// function's generation.
    fn is_outcome_current(&self, function: &Function, package: Option<&Package>) -> bool {
        let status = &function.status;
        // Fission's CRDs drop all three of these fields.
        let is_undated = status.revision == 0
            && status.observed_package_generation == 0
            && status.observed_load_request.is_empty();
        if is_undated {
            return self.has_seen_loading || self.began.elapsed() >= UNDATED_STATUS_DELAY;
        }

        // If someone else has asked for a load since we did, the answer to that serves us too.
        let request = function.annotation(Function::LOAD_REQUEST);
        if request.is_some_and(|request| request != status.observed_load_request) {
            return false;
        }
        package.is_none_or(|package| package.generation() == status.observed_package_generation)
    }
}

/// `None` for a container function, and if the package is missing.
pub(crate) async fn package_of(store: &Store, function: &Function) -> Result<Option<Package>> {
    let name = &function.spec.package.package_ref.name;
    if name.is_empty() {
        return Ok(None);
    }
    Ok(store.find(function.namespace(), name).await?)
}

/// Has the function loaded as it is now, and waits for that. Fails with the interpreter's error if it
/// doesn't load. A build must have been followed first, since the time limit leaves no room for one.
pub(crate) async fn load_and_wait(store: &Store, namespace: &str, function: &str) -> Result<()> {
    let written = request_load(store, namespace, function).await?;
    wait_until_loaded(store, &written, true).await
}

/// As [`load_and_wait`], for a function whose package has just been given new code. The daemon loads an
/// update unasked, and a request would make it try a second time if that fails.
pub(crate) async fn wait_for_new_code(store: &Store, function: &Function) -> Result<()> {
    wait_until_loaded(store, function, false).await
}

async fn request_load(store: &Store, namespace: &str, function: &str) -> Result<Function> {
    let request = uuid::Uuid::new_v4().to_string();
    let ask_for_load = |function: &mut Function| annotate(function, Function::LOAD_REQUEST, request.clone());
    Ok(store.update(namespace, function, ask_for_load).await?)
}

async fn wait_until_loaded(store: &Store, written: &Function, mut is_requested: bool) -> Result<()> {
    let namespace = written.namespace();
    let function = written.name();
    let limit = written.spec.effective_specialization_timeout().saturating_add(HOST_START_LIMIT);

    let mut rollout = Rollout::new(store, namespace, function);
    let mut polling = WatchedPolling::of::<Function>(store, namespace, function);
    let mut daemon_has_acted = false;
    let mut not_found_since = None;
    loop {
        match rollout.poll().await? {
            Progress::Loaded => return Ok(()),
            Progress::Failed { reason, message } => {
                let may_yet_be_found = reason.ends_with("NotFound")
                    && not_found_since.get_or_insert_with(Instant::now).elapsed() < NOT_FOUND_LIMIT;
                ensure!(may_yet_be_found, "function '{function}' did not load: {message}");
                daemon_has_acted = true;
            }
            Progress::HalfWritten => bail!("function '{function}' can't take the update: {HALF_WRITTEN}"),
            Progress::Unreported => {
                warn!("the daemon is too old to say whether function '{function}' loads; upgrade it");
                return Ok(());
            }
            // A function that has never run has no update to load.
            Progress::NotLoaded if !is_requested => {
                request_load(store, namespace, function).await?;
                is_requested = true;
            }
            Progress::Unseen => {}
            Progress::Building | Progress::Loading | Progress::NotLoaded => daemon_has_acted = true,
        }

        let waited = rollout.began.elapsed();
        ensure!(
            daemon_has_acted || waited < DAEMON_LIMIT,
            "no daemon has acted on function '{function}' in {DAEMON_LIMIT:?}; `fissile check` shows whether one runs"
        );
        ensure!(
            waited < limit,
            "function '{function}' has not loaded in {limit:?}; `fissile function describe` shows how it stands"
        );
        polling.sleep().await;
    }
}

/// Gives a quick update the time to take the traffic, so that a call straight after the command gets the
/// new code. Says so if the update has failed or is still under way.
pub(crate) async fn linger(store: &Store, namespace: &str, function: &str) {
    match timeout(LINGER_LIMIT, outcome_unless_building(store, namespace, function)).await {
        Ok(Ok(Progress::Failed { message, .. })) => {
            warn!("the update of function '{function}' failed: {message}");
        }
        Ok(Ok(Progress::HalfWritten)) => warn!("function '{function}' can't take the update: {HALF_WRITTEN}"),
        Ok(Ok(Progress::Building)) => {
            note!("Function '{function}' takes the update once its package is built; --wait follows that");
        }
        Ok(Ok(_)) => {}
        Ok(Err(error)) => warn!("can't tell whether function '{function}' has taken the update: {error:#}"),
        Err(_) => {
            note!("Function '{function}' is still loading the update; `fissile function wait` follows it")
        }
    }
}

async fn outcome_unless_building(store: &Store, namespace: &str, name: &str) -> Result<Progress> {
    let function: Function = store.get(namespace, name).await?;
    let build_status = package_of(store, &function).await?.map(|package| package.build_status());
    if matches!(build_status, Some(BuildStatus::Pending | BuildStatus::Running)) {
        return Ok(Progress::Building);
    }

    let mut rollout = Rollout::new(store, namespace, name);
    let mut polling = WatchedPolling::of::<Function>(store, namespace, name);
    loop {
        match rollout.poll().await? {
            // No build is under way, so a status that speaks of one is about to be replaced.
            Progress::Unseen | Progress::Building | Progress::Loading => polling.sleep().await,
            outcome => return Ok(outcome),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    async fn store_with_function() -> Store {
        let store = Store::in_memory();
        store.create(&Package::named("default", "p")).await.unwrap();
        let mut function = Function::named("default", "f");
        function.spec.package.package_ref.name = "p".into();
        store.create(&function).await.unwrap();
        store
    }

    /// Writes the status as a daemon does. Without a package generation, it is as Fission's CRDs keep it.
    async fn report(store: &Store, reason: &str, package_generation: Option<i64>) {
        let edit = |function: &mut Function| {
            let generation = function.generation();
            function.status.observed_generation = generation;
            if let Some(package_generation) = package_generation {
                let request = function.annotation(Function::LOAD_REQUEST).unwrap_or_default();
                function.status.observed_load_request = request.into();
                function.status.observed_package_generation = package_generation;
                function.status.revision = 1;
            }
            let holds = reason.ends_with("Loaded");
            Condition::new(Function::UP_TO_DATE, holds, reason, format!("{reason}!"), generation)
                .set_in(&mut function.status.conditions);
        };
        store.update_status("default", "f", edit).await.unwrap();
    }

    /// Makes the reports 100 ms apart, while `load_and_wait` runs.
    async fn load_with_reports(store: &Store, reports: &[(&str, Option<i64>)]) -> Result<(), String> {
        let daemon = async {
            for (reason, package_generation) in reports {
                sleep(Duration::from_millis(100)).await;
                report(store, reason, *package_generation).await;
            }
        };
        let (outcome, ()) = tokio::join!(load_and_wait(store, "default", "f"), daemon);
        outcome.map_err(|error| error.to_string())
    }

    #[tokio::test(start_paused = true)]
    async fn an_outcome_counts_only_if_it_is_about_this_request_and_this_package() {
        let store = store_with_function().await;
        report(&store, "Loaded", Some(1)).await;
        let outcome = load_with_reports(&store, &[("LoadFailed", Some(1))]).await;
        assert!(outcome.unwrap_err().ends_with("LoadFailed!"));

        let edit = |package: &mut Package| package.spec.build_command = "make".into();
        store.update("default", "p", edit).await.unwrap();
        load_with_reports(&store, &[("LoadFailed", Some(1)), ("Loaded", Some(2))]).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn under_fissions_crds_an_earlier_outcome_is_not_taken_for_this_one() {
        let store = store_with_function().await;
        report(&store, "Loaded", None).await;
        let outcome = load_with_reports(&store, &[("Loading", None), ("LoadFailed", None)]).await;
        assert!(outcome.unwrap_err().ends_with("LoadFailed!"));

        // A function that is loaded already gives the daemon nothing to write.
        report(&store, "Loaded", None).await;
        load_with_reports(&store, &[]).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn the_failure_of_an_earlier_build_is_not_taken_for_this_one() {
        let store = store_with_function().await;
        let built = |package: &mut Package| package.status.build_status = "succeeded".into();
        store.update_status("default", "p", built).await.unwrap();
        load_with_reports(&store, &[("PackageBuildFailed", Some(1)), ("Loaded", Some(1))]).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_ends_without_a_daemon_and_without_a_load() {
        let store = store_with_function().await;
        let outcome = load_with_reports(&store, &[]).await;
        assert!(outcome.unwrap_err().starts_with("no daemon has acted"));
        let outcome = load_with_reports(&store, &[("Loading", Some(1))]).await;
        assert!(outcome.unwrap_err().contains("has not loaded in 240s"));

        let began = Instant::now();
        linger(&store, "default", "f").await;
        assert_eq!(began.elapsed(), LINGER_LIMIT);
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_object_that_stays_missing_fails_the_load() {
        let store = store_with_function().await;
        load_with_reports(&store, &[("SecretNotFound", Some(1)), ("Loaded", Some(1))]).await.unwrap();

        let began = Instant::now();
        let outcome = load_with_reports(&store, &[("SecretNotFound", Some(1))]).await;
        assert!(outcome.unwrap_err().ends_with("SecretNotFound!"));
        assert_eq!(began.elapsed().as_secs(), NOT_FOUND_LIMIT.as_secs());
    }
}
