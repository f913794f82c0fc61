//! Makes a platform run a project, writing only what differs.

use std::collections::HashSet;

use anyhow::{Result, anyhow, ensure};
use fissile_control::versions::owning_version;
use fissile_resources::{Archive, BuildStatus, Error, Function, HttpTrigger, Kind, Package, Resource};
use fissile_storage::ArchiveFile;

use super::{
    environment,
    flags::ProjectFlags,
    plan::{EnvironmentName, Plan},
    report,
    route::{self, ChosenRoute},
    url,
};
use crate::{
    archives::transfer,
    commands::{function, package::operations as package},
    objects::{
        self, builds, deploy_marks,
        rollouts::{self, Progress, Rollout},
    },
    platform::Platform,
    project::ProjectFiles,
};

/// Names the function that a deploy made a package for.
const PACKAGE_MARK: &str = "fissile/deployed-as";

/// Deploys one project, once or again and again.
pub(crate) struct Deployer<'a> {
    platform: &'a Platform,
    flags: &'a ProjectFlags,
    name: String,
    /// Each line of the report is shown once.
    reported: HashSet<String>,
}

/// What has been written.
pub(crate) struct Deployment {
    function: Function,
    pub(crate) package: Package,
    /// As it will be. `None` if the user has deleted it.
    route: Option<HttpTrigger>,
    /// Whether the route has yet to be written.
    is_route_deferred: bool,
    /// Whether there was nothing to write, and there is nothing to wait for, since this code serves.
    pub(crate) is_idle: bool,
    has_new_code: bool,
}

/// How callers reach code that serves.
pub(crate) struct Routing {
    /// `None` if the user has deleted it.
    pub(crate) route: Option<HttpTrigger>,
    /// Why the route's URL may serve other code.
    pub(crate) warnings: Vec<String>,
}

/// The project's files, packed and not yet uploaded.
struct Code {
    packed: ArchiveFile,
    reference: Archive,
    /// Set if the archive is one file, and no zip.
    file_name: Option<String>,
}

impl<'a> Deployer<'a> {
    pub(crate) fn new(platform: &'a Platform, flags: &'a ProjectFlags, files: &ProjectFiles) -> Result<Self> {
        Ok(Self { platform, flags, name: flags.function_name(files)?, reported: HashSet::new() })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The caller then [waits](Deployment::wait) for the code, and [finishes](Self::finish).
    pub(crate) async fn write(&mut self, files: &ProjectFiles) -> Result<Deployment> {
        self.write_objects(files).await.map_err(|error| self.explain_race(error))
    }

    /// Call this once the code serves. It makes the change to the route that has waited for that.
    pub(crate) async fn finish(&self, deployment: &Deployment) -> Result<Routing> {
        let Some(mut route) = deployment.route.clone() else {
            return Ok(Routing { route: None, warnings: Vec::new() });
        };
        if deployment.is_route_deferred {
            let written = route::write_deferred(self.platform, self.flags, &route).await;
            route = written.map_err(|error| self.explain_race(error))?;
        }
        let warnings = url::warnings(self.platform, &self.name, &route).await?;
        Ok(Routing { route: Some(route), warnings })
    }

    /// A deploy creates only what it has just found missing. Environments are shared between projects.
    fn explain_race(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast_ref() {
            Some(Error::AlreadyExists { kind, name }) if *kind != Kind::ENVIRONMENT => anyhow!(
                "another deploy of function '{}' is under way, and has just created {kind} '{name}'; \
                 try again once it has ended",
                self.name
            ),
            _ => error,
        }
    }

    async fn write_objects(&mut self, files: &ProjectFiles) -> Result<Deployment> {
        let Self { platform, flags, .. } = *self;
        let name = self.name.clone();

        // Whatever can be foreseen is refused before anything is written.
        let stored: Option<Function> = platform.store.find(&platform.namespace, &name).await?;
        let plan = Plan::new(flags, files, stored.as_ref(), platform.is_local())?;
        let (environment, route, package) = tokio::try_join!(
            environment::choose(platform, &plan, &name, stored.as_ref()),
            route::choose(platform, &plan, &name),
            self.choose_package(stored.as_ref()),
        )?;
        let new_function = || Plan::new_function(Some(platform.namespace.clone()), &name);
        let mut preview = stored.clone().unwrap_or_else(new_function);
        plan.edit_function(&mut preview, &environment.name, package.name())?;
        objects::validate(&preview)?;

        if self.reported.is_empty() {
            flags.settings.common.warn_of_missing_objects(platform).await;
        }
        self.report(report::assumptions(&plan, &preview, route.planned()));
        let code = self.pack(&plan, files)?;
        let changes_function = stored.as_ref().is_none_or(|stored| {
            preview.spec != stored.spec
                || preview.metadata.annotations != stored.metadata.annotations
                || preview.metadata.labels != stored.metadata.labels
        });

        let wrote_environment = environment.write(platform).await?;
        // A first route comes before the function, so that a deploy that is interrupted can't leave a function
        // whose route seems to have been deleted.
        match &route {
            ChosenRoute::First(route, _) => _ = route::create(platform, route).await?,
            ChosenRoute::Deferred(route) => route::write_policy(platform, self.flags, route).await?,
            ChosenRoute::Kept(_) => {}
        }
        let awaits_function = stored.is_some() && changes_function;
        let written_package =
            self.write_package(&plan, &environment.name, &package, &code, awaits_function).await?;
        let wrote_package = written_package.is_some();
        let has_new_code = written_package.as_ref().is_some_and(|it| it.generation() > package.generation());
        let package = written_package.unwrap_or(package);

        let function = match stored {
            None => platform.store.create(&preview).await?,
            Some(stored) if !changes_function => stored,
            Some(stored) => {
                function::warn_of_dropped_variables(&stored.spec, &preview.spec);
                let edit = |function: &mut Function| {
                    deploy_marks::unmark_rollback(function);
                    deploy_marks::mark_package_write(function, &package);
                    plan.edit_function(function, &environment.name, package.name())
                };
                objects::update(platform, &name, edit).await?
            }
        };
        deploy_marks::stop_awaiting(&platform.store, &package).await?;

        let changes_route = !matches!(route, ChosenRoute::Kept(_));
        let is_route_deferred = matches!(route, ChosenRoute::Deferred(_));
        let route = match route {
            ChosenRoute::Kept(route) => route,
            ChosenRoute::Deferred(route) => Some(route),
            ChosenRoute::First(route, conflict_check) => {
                conflict_check.confirm_and_warn().await?;
                Some(route)
            }
        };

        let is_unchanged = !(wrote_environment || changes_route || wrote_package || changes_function);
        let mut rollout = Rollout::new(&platform.store, &platform.namespace, &name);
        let is_idle = is_unchanged && rollout.progress_of(&function).await? == Progress::Loaded;
        Ok(Deployment { function, package, route, is_route_deferred, is_idle, has_new_code })
    }

    fn report(&mut self, lines: Vec<String>) {
        for line in lines {
            if self.reported.insert(line.clone()) {
                note!("{line}");
            }
        }
    }

    fn pack(&mut self, plan: &Plan, files: &ProjectFiles) -> Result<Code> {
        let lone_file = files.single_file().filter(|_| !plan.recipe.needs_file_names());
        let packed = match lone_file {
            // The copy keeps a later save from changing what is being uploaded.
            Some(file) => ArchiveFile::copy_of(file)?,
            None => {
                let selection = files.select()?;
                self.report(report::omissions(files, &selection));
                selection.build()?
            }
        };
        let file_name = lone_file.and_then(|file| Some(file.file_name()?.to_str()?.to_owned()));
        Ok(Code { reference: transfer::reference_to(&packed)?, packed, file_name })
    }

    /// The function's package if no other function uses that, or else one that is yet to be created.
    async fn choose_package(&self, function: Option<&Function>) -> Result<Package> {
        let platform = self.platform;
        let name = function.map_or(&self.name, |function| &function.spec.package.package_ref.name);
        let Some(stored) = platform.store.find::<Package>(&platform.namespace, name).await? else {
            return Ok(Package::named(&platform.namespace, name));
        };

        let functions = package::list_functions(platform).await?;
        let is_shared = package::users_of(&stored, &functions).iter().any(|user| *user != self.name);
        // `function delete` leaves the package, and a deploy after that takes it again.
        let is_ours = function.is_some() || stored.annotation(PACKAGE_MARK) == Some(&self.name);
        if is_ours && !is_shared && owning_version(&stored).is_none() {
            return Ok(stored);
        }
        Ok(Package::named(&platform.namespace, &package::generated_name(&self.name)))
    }

    /// Returns the package as it was written, or `None` if it needed no write.
    async fn write_package(
        &self,
        plan: &Plan<'_>,
        environment: &EnvironmentName,
        stored: &Package,
        code: &Code,
        awaits_function: bool,
    ) -> Result<Option<Package>> {
        let platform = self.platform;
        let name = stored.name();
        let edit = |package: &mut Package| {
            plan.edit_package(package, &environment.name, &code.reference);
            deploy_marks::annotate(package, PACKAGE_MARK, self.name.clone());
            package.set_file_name(code.file_name.as_deref());
        };
        let mut preview = stored.clone();
        edit(&mut preview);
        objects::validate(&preview)?;

        let changes_spec = preview.spec != stored.spec;
        if !changes_spec && preview.metadata.annotations == stored.metadata.annotations {
            return self.retry_failed_build(stored).await;
        }
        transfer::upload_if_large(platform, &code.packed).await?;
        if stored.uid().is_empty() {
            return Ok(Some(platform.store.create(&preview).await?));
        }

        let users = HashSet::from([name.to_owned()]);
        deploy_marks::unmark_rollbacks_of_users(&platform.store, &platform.namespace, &users).await;
        let awaited: &[&str] = if awaits_function && changes_spec { &[&self.name] } else { &[] };
        let edit_and_mark = |package: &mut Package| {
            edit(package);
            deploy_marks::await_functions(package, awaited);
            Ok(())
        };
        let written = objects::update(platform, name, edit_and_mark).await?;
        builds::update_status_for_new_spec(&platform.store, &stored.spec, &written).await?;
        Ok(Some(written))
    }

    /// The daemon doesn't repeat a build that has failed, though the cause may have been a registry's outage.
    async fn retry_failed_build(&self, stored: &Package) -> Result<Option<Package>> {
        if stored.build_status() != BuildStatus::Failed {
            return Ok(None);
        }
        let ask_for_build = |package: &mut Package| {
            builds::reset_status(package, BuildStatus::Pending);
            // With the record of the last attempt, this would be a rebuild, which installs everything again.
            package.status.content_hash.clear();
        };
        Ok(Some(self.platform.store.update_status(stored.namespace(), stored.name(), ask_for_build).await?))
    }
}

impl Deployment {
    /// Waits until the code serves, and gives each line of its build to `show`.
    pub(crate) async fn wait(&self, platform: &Platform, mut show: impl FnMut(&str)) -> Result<()> {
        let Platform { store, namespace, .. } = platform;
        let name = self.function.name();
        if let Err(error) = builds::follow_with(store, namespace, self.package.name(), &mut show).await {
            let serving = self.function.status.revision;
            if serving > 0 {
                show(&format!("Revision {serving} keeps serving"));
            }
            return Err(error);
        }
        if self.has_new_code {
            rollouts::wait_for_new_code(store, &self.function).await?;
        } else {
            rollouts::load_and_wait(store, namespace, name).await?;
        }

        // What has loaded may be another command's change, which says nothing of whether ours works.
        let present: Package = store.get(namespace, self.package.name()).await?;
        let ours = &self.package.spec;
        let is_still_ours = present.spec.source == ours.source
            && (!ours.source.is_empty() || present.spec.deployment == ours.deployment);
        ensure!(is_still_ours, "another update has replaced this change to function '{name}'");
        Ok(())
    }
}
