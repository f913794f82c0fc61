//! Follows packages and environments, and keeps at most one job going for each package.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fissile_executor::Name;
use fissile_resources::{Environment, Event, Package, Resource, Store};
use futures_util::StreamExt;
use tokio::task::{self, AbortHandle, JoinSet};

use crate::inputs::{BuildInputs, BuildRecord, builder_hash};
use crate::job::JobRunner;
use crate::status::{is_ready_to_build, sync_status};
use crate::{BuildBackend, BuildLimits};

/// Builds the store's source packages, and keeps every package's status, until it is dropped.
/// That ends its builds, and the next call starts them again. Run it on the leader only.
pub async fn manage(
    store: Store,
    archives: fissile_storage::ArchiveStore,
    build_backend: Arc<dyn BuildBackend>,
    limits: BuildLimits,
) {
    build_backend.open().await;
    let mut environment_events = store.subscribe();
    let mut package_events = store.subscribe();
    let mut manager = BuildManager {
        runner: Arc::new(JobRunner::new(store, archives, build_backend, limits)),
        environments: HashMap::new(),
        packages: HashMap::new(),
        jobs: HashMap::new(),
        tasks: JoinSet::new(),
    };

    // Until environments are listed, every package would seem to lack its own.
    if let Some(listing) = environment_events.next().await {
        manager.on_environment_event(listing);
    }
    loop {
        tokio::select! {
            Some(event) = environment_events.next() => manager.on_environment_event(event),
            Some(event) = package_events.next() => manager.on_package_event(event),
            Some(ended) = manager.tasks.join_next_with_id() => match ended {
                Ok((task, ())) => manager.on_job_end(task),
                Err(error) => manager.on_job_end(error.id()),
            },
            else => return,
        }
    }
}

struct BuildManager {
    runner: Arc<JobRunner>,
    environments: HashMap<Name, Arc<Environment>>,
    /// The packages that have a source or a job.
    packages: HashMap<Name, Arc<Package>>,
    /// By the package's name.
    jobs: HashMap<Name, RunningJob>,
    tasks: JoinSet<()>,
}

struct RunningJob {
    task: AbortHandle,
    /// The package's UID when the job began.
    package_uid: String,
    /// The package's inputs when the job began.
    inputs: BuildInputs,
    /// Set if the package has been written since. The job may have missed that write.
    reconcile_again: bool,
}

impl BuildManager {
    fn on_environment_event(&mut self, event: Event<Arc<Environment>>) {
        match event {
            Event::Listed(environments) => {
                self.environments.clear();
                for environment in environments {
                    self.environments.insert(Name::of(&*environment), environment);
                }
                let names: Vec<_> = self.packages.keys().cloned().collect();
                self.reconcile_all(&names);
            }
            Event::Applied(environment) => {
                let name = Name::of(&*environment);
                let new_builder = builder_hash(&environment);
                let old = self.environments.insert(name.clone(), environment);
                if old.as_deref().map(builder_hash) != Some(new_builder) {
                    self.reconcile_all(&self.packages_of(&name));
                }
            }
            Event::Deleted(environment) => {
                let name = Name::of(&*environment);
                self.environments.remove(&name);
                self.reconcile_all(&self.packages_of(&name));
            }
        }
    }

    fn packages_of(&self, environment: &Name) -> Vec<Name> {
        let mut names = Vec::new();
        for (name, package) in &self.packages {
            if name.sibling(&package.spec.environment.name) == *environment {
                names.push(name.clone());
            }
        }
        names
    }

    fn on_package_event(&mut self, event: Event<Arc<Package>>) {
        match event {
            Event::Listed(packages) => {
                let names: Vec<_> = packages.iter().map(|package| Name::of(&**package)).collect();
                let listed: HashSet<_> = names.iter().collect();
                let deleted: Vec<_> =
                    self.packages.keys().filter(|name| !listed.contains(name)).cloned().collect();
                for name in &deleted {
                    self.forget_package(name);
                }

                // All packages are remembered first, so that every result is known before a job
                // looks for one.
                for package in packages {
                    self.remember_package(package);
                }
                self.reconcile_all(&names);
            }
            Event::Applied(package) => {
                let name = Name::of(&*package);
                self.remember_package(package);
                self.reconcile(&name);
            }
            Event::Deleted(package) => self.forget_package(&Name::of(&*package)),
        }
    }

    fn on_job_end(&mut self, task: task::Id) {
        // A job that was aborted has been removed already.
        let ended = self.jobs.extract_if(|_, job| job.task.id() == task).next();
        if let Some((name, job)) = ended
            && job.reconcile_again
        {
            self.reconcile(&name);
        }
    }

    fn remember_package(&mut self, package: Arc<Package>) {
        if let Some(BuildRecord { inputs, result: Some(result) }) = BuildRecord::read(&package) {
            self.runner.results.insert(package.namespace(), &inputs.key(), result);
        }
        // A package that has older dependencies must not undo the rebuild of another.
        if let Some(dependencies) = &package.status.dependencies
            && let Ok(archive) = dependencies.checksum.parse()
        {
            self.runner.results.insert_if_unknown(package.namespace(), &dependencies.key, archive);
        }
        self.packages.insert(Name::of(&*package), package);
    }

    fn forget_package(&mut self, name: &Name) {
        self.packages.remove(name);
        if let Some(job) = self.jobs.remove(name) {
            job.task.abort();
        }
    }

    fn reconcile_all(&mut self, names: &[Name]) {
        for name in names {
            self.reconcile(name);
        }
    }

    /// Starts a job if the package needs one, and aborts a job whose inputs are out of date.
    ///
    /// What is known here may lag behind the store. That costs only a job that finds nothing to do.
    fn reconcile(&mut self, name: &Name) {
        let Some(package) = self.packages.get(name) else { return };
        let environment = self.environments.get(&name.sibling(&package.spec.environment.name)).cloned();
        let inputs = BuildInputs::of(package, environment.as_deref());

        if let Some(job) = self.jobs.get_mut(name)
            && job.package_uid == package.uid()
            && job.inputs == inputs
        {
            job.reconcile_again = true;
            return;
        }
        if let Some(overtaken) = self.jobs.remove(name) {
            overtaken.task.abort();
        }

        if needs_job(package, environment.as_deref()) {
            let package_uid = package.uid().to_owned();
            let task = self.spawn_job(name.clone(), environment);
            self.jobs.insert(name.clone(), RunningJob { task, package_uid, inputs, reconcile_again: false });
        } else if package.spec.source.is_empty() {
            // No change to an environment can affect it, so it need not be kept.
            self.packages.remove(name);
        }
    }

    fn spawn_job(&mut self, name: Name, environment: Option<Arc<Environment>>) -> AbortHandle {
        let runner = self.runner.clone();
        let run = move || runner.clone().run(name.clone(), environment.clone());
        self.tasks.spawn(fissile_tasks::restart_on_panic("build", run))
    }
}

/// Whether the package's status is out of date, or it waits for a build.
fn needs_job(package: &Package, environment: Option<&Environment>) -> bool {
    let mut synced = package.clone();
    sync_status(&mut synced, environment);
    synced.status != package.status || is_ready_to_build(&synced, environment)
}
