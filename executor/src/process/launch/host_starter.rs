//! Chooses how each host starts: forked from a template if its runtime can be, or as a new process.

use std::sync::Arc;
use std::time::Duration;

use fissile_environments::InstalledRuntime;
use serde_json::json;
use tokio::time::timeout;

use super::launcher::{Launcher, Preload};
use super::runtimes::RuntimeProgram;
use crate::plan::OwnVariables;
use crate::process::code::{UnpackedCode, save_bytecode};
use crate::process::host::Host;
use crate::process::procfs;
use crate::process::templates::{
    ForkPackage, ForkedProcess, TEMPLATE_START_TIMEOUT, Template, TemplateCache, TemplateKey, TemplateOwner,
};
use crate::variables::Variables;
use crate::{EnvironmentPlan, Fault, Workload};

/// A function whose load takes this much CPU is tried for a template of its own.
const SLOW_LOAD: Duration = Duration::from_millis(50);
/// How long a load waits for its function's template to be made. One process that imports the
/// dependencies is done sooner than many that compete to.
const FUNCTION_TEMPLATE_WAIT: Duration = Duration::from_secs(10);
/// A template that takes longer to fork is taken to hang.
const FORK_TIMEOUT: Duration = Duration::from_secs(5);
/// A template gets its function's variables in one variable, which Linux limits to 128 KiB.
const MAX_TEMPLATE_VARIABLES_BYTES: usize = 120 << 10;

pub(crate) struct HostStarter {
    launcher: Arc<Launcher>,
    templates: Arc<TemplateCache>,
}

impl HostStarter {
    pub(crate) fn new(launcher: Arc<Launcher>, templates: Arc<TemplateCache>) -> Self {
        Self { launcher, templates }
    }

    /// Starts a host that can be given any of the environment's functions. It may not be ready yet.
    pub(crate) async fn start_generic(
        &self,
        environment: &Arc<EnvironmentPlan>,
        program: &RuntimeProgram,
    ) -> Result<Host, Fault> {
        if let RuntimeProgram::Bundled(installed) = program
            && installed.can_fork()
            && !environment.shared
            && let Some(host) = self.fork_generic(environment, installed).await
        {
            return Ok(host);
        }
        self.launcher.spawn_host(environment, program, &environment.variables).map(Host::Supervised)
    }

    async fn fork_generic(
        &self,
        environment: &Arc<EnvironmentPlan>,
        installed: &InstalledRuntime,
    ) -> Option<Host> {
        let owner = TemplateOwner::Environment(environment.name.clone());
        let start_template =
            self.launcher.clone().start_template(environment.clone(), installed.clone(), None);
        let key = TemplateKey::of_environment(environment);
        self.templates.ensure(&owner, key, start_template);

        let template = self.templates.get(&owner, key, TEMPLATE_START_TIMEOUT).await?;
        self.fork(&template, None).await
    }

    /// Starts a host to take the place of a generic one, if the function needs that or is better off
    /// with it. The new host is ready.
    pub(crate) async fn start_replacement(
        &self,
        generic: &Host,
        workload: &Workload,
        code: &UnpackedCode,
    ) -> Result<Option<Host>, Fault> {
        // A process gets its variables as it starts, so a generic one has the wrong ones.
        if let Some(OwnVariables::AtStart(variables)) = &workload.variables {
            let program = self.launcher.runtimes.resolve(&workload.environment, || ()).await?;
            return self.spawn_ready(&workload.environment, &program, variables).await.map(Some);
        }

        // A supervised host can take any function. A fork's mounts are fixed when it is made, and so is
        // what it has imported.
        let Some(environment_template) = generic.template() else { return Ok(None) };
        let overlay = self.launcher.uses_overlay(code).then_some(code);

        if let Some(host) = self.fork_function_template(workload, overlay).await {
            return Ok(Some(host));
        }

        // A package that is copied can go into the generic fork. One that is mounted needs another host.
        if overlay.is_none() {
            return Ok(None);
        }
        if let Some(host) = self.fork(environment_template, overlay).await {
            return Ok(Some(host));
        }
        let environment = &environment_template.environment;
        let program = RuntimeProgram::Bundled(environment_template.installed.clone());
        self.spawn_ready(environment, &program, &environment.variables).await.map(Some)
    }

    /// Forks the function's own template, if it has one that suits this code.
    async fn fork_function_template(
        &self,
        workload: &Workload,
        overlay: Option<&UnpackedCode>,
    ) -> Option<Host> {
        let owner = TemplateOwner::Function(workload.name.clone());
        let key = TemplateKey::of_function(workload);
        let template = self.templates.get(&owner, key, FUNCTION_TEMPLATE_WAIT).await?;
        if overlay.is_some_and(|code| !template.can_mount(code)) {
            return None;
        }
        if self.templates.has_key(&owner, &template, key) {
            return self.fork(&template, overlay).await;
        }

        // The code has changed since the template was made. Only a fork that starts with its package
        // mounted can check it. A template that doesn't suit is kept until the new code has loaded, since
        // that code may be broken and soon mended.
        let package = ForkPackage { overlay: Some(overlay?), needs_check: true };
        match self.try_fork(&template, package).await {
            Ok(fork) => {
                self.templates.set_key(&owner, &template, key);
                Some(Host::Forked(fork))
            }
            Err(cause) => {
                tracing::info!(function = %workload.name, cause, "its template doesn't suit its new code");
                None
            }
        }
    }

    /// Starts a new process, and waits until it is ready.
    async fn spawn_ready(
        &self,
        environment: &EnvironmentPlan,
        program: &RuntimeProgram,
        variables: &Variables,
    ) -> Result<Host, Fault> {
        let supervised = self.launcher.spawn_host(environment, program, variables)?;
        supervised.ready().await?;
        Ok(Host::Supervised(supervised))
    }

    /// A fork that is ready. A failure is only logged, since the caller can still start a new process.
    async fn fork(&self, template: &Arc<Template>, overlay: Option<&UnpackedCode>) -> Option<Host> {
        match self.try_fork(template, ForkPackage { overlay, needs_check: false }).await {
            Ok(fork) => Some(Host::Forked(fork)),
            Err(cause) => {
                tracing::warn!(environment = %template.environment.name, cause, "a template could not fork");
                None
            }
        }
    }

    async fn try_fork(
        &self,
        template: &Arc<Template>,
        package: ForkPackage<'_>,
    ) -> Result<ForkedProcess, String> {
        let fork = ForkedProcess::spawn(template, &self.launcher.run_folder, package)
            .map_err(|error| error.to_string())?;
        match timeout(FORK_TIMEOUT, fork.ready()).await {
            Ok(Ok(())) => Ok(fork),
            Ok(Err(fault)) => Err(fault.message),
            Err(_) => {
                template.mark_broken();
                Err(format!("it didn't answer within {} s", FORK_TIMEOUT.as_secs()))
            }
        }
    }

    /// Call it when a function has loaded. It drops a template that doesn't suit the function, and starts
    /// one in the background if the function was slow to load on this fork.
    pub(crate) fn update_function_template(
        &self,
        host: &Host,
        workload: &Workload,
        code: &Arc<UnpackedCode>,
        load_time: Duration,
    ) {
        let owner = TemplateOwner::Function(workload.name.clone());
        let key = TemplateKey::of_function(workload);
        self.templates.remove_if_outdated(&owner, key);

        let Some(template) = host.template() else { return };
        if load_time < SLOW_LOAD {
            return;
        }
        let variables = json!(workload.variables_at_load().cloned().unwrap_or_default().as_map()).to_string();
        if variables.len() > MAX_TEMPLATE_VARIABLES_BYTES {
            return;
        }
        // On a busy machine any load can take long, so the CPU time must be long too.
        let cpu_time = host.process().pid().and_then(procfs::cpu_time).unwrap_or_default();
        if cpu_time < SLOW_LOAD {
            return;
        }

        let saving_bytecode = save_bytecode(host.process().folders.clone(), code.clone());
        let preload = Preload {
            code: code.clone(),
            visible_folder: code.folder_visible_to(&workload.name).to_owned(),
            entry_point: workload.entry_point.clone(),
            variables,
        };
        let launcher = self.launcher.clone();
        let environment = template.environment.clone();
        let installed = template.installed.clone();
        let start_template = async move {
            // The bytecode is saved first, so that the template need not compile the same modules again.
            saving_bytecode.await;
            launcher.start_template(environment, installed, Some(preload)).await
        };
        self.templates.ensure(&owner, key, start_template);
    }
}
