//! Finds the program that stands for an environment's image, and installs it if it is a bundled runtime.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fissile_environments::{InstallError, InstalledRuntime, Installer, Runtime};
use fissile_resources::Environment;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::images::{self, ImageMapping, ImageSubstitute, split_command};
use crate::{EnvironmentPlan, Fault, Reason};

/// A runtime that is already installed is found sooner than this.
const SLOW_INSTALL: Duration = Duration::from_secs(1);

/// What a host runs.
pub(crate) enum RuntimeProgram {
    Bundled(InstalledRuntime),
    /// The words of `--local-command`, or of an image's mapping. There is at least one.
    LocalCommand(Vec<String>),
}

impl RuntimeProgram {
    pub(crate) fn is_bundled_python(&self) -> bool {
        matches!(self, Self::Bundled(installed) if installed.runtime().is_python())
    }
}

#[derive(Debug)]
pub(crate) struct RuntimeResolver {
    /// `None` if the user has no cache folder.
    installer: Option<Installer>,
    image_mappings: Vec<ImageMapping>,
    /// Each runtime has a cell, so that all who need it wait for one installation.
    installations: Mutex<HashMap<Runtime, Arc<OnceCell<InstalledRuntime>>>>,
}

impl RuntimeResolver {
    pub(crate) fn new(installer: Option<Installer>, image_mappings: Vec<ImageMapping>) -> Self {
        let default_installer = || fissile_environments::default_cache_dir().ok().map(Installer::new);
        let installer = installer.or_else(default_installer);
        // A sandbox can protect only a folder that exists. If it can't be made, an installation says why.
        if let Some(installer) = &installer {
            _ = std::fs::create_dir_all(installer.folder());
        }
        Self { installer, image_mappings, installations: Mutex::default() }
    }

    /// The cache of runtimes, and the interpreters of those that are in use.
    pub(super) fn installed_paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        if let Some(installer) = &self.installer {
            paths.push(installer.folder());
        }
        for installed in self.installations.lock().values().filter_map(|cell| cell.get()) {
            paths.extend_from_slice(installed.interpreter());
        }
        paths
    }

    /// Finds what an environment runs, and installs it if need be, calling `on_slow` if that takes long.
    pub(crate) async fn resolve(
        &self,
        plan: &EnvironmentPlan,
        on_slow: impl FnOnce(),
    ) -> Result<RuntimeProgram, Fault> {
        if let Some(command) = plan.resource.local_command() {
            let Some(words) = split_command(command) else {
                let message = format!("{} is not a command line: {command:?}", Environment::LOCAL_COMMAND);
                return Err(Fault::new(Reason::InvalidAnnotation, message));
            };
            return Ok(RuntimeProgram::LocalCommand(words));
        }

        match self.resolve_runtime_image(&plan.resource.spec.runtime.image)? {
            ImageSubstitute::Bundled(runtime) => {
                let installed = self.ensure_installed(runtime, on_slow).await?;
                Ok(RuntimeProgram::Bundled(installed))
            }
            ImageSubstitute::Command(words) => Ok(RuntimeProgram::LocalCommand(words)),
        }
    }

    fn resolve_runtime_image(&self, image: &str) -> Result<ImageSubstitute, Fault> {
        if let Some(mapped) = images::find(&self.image_mappings, image) {
            return Ok(mapped);
        }
        if let Some(runtime) = Runtime::for_image(image) {
            return Ok(ImageSubstitute::Bundled(runtime));
        }

        let message = format!(
            "no bundled runtime stands for the image {image:?}: use fission/python-env, fission/node-env, \
             fission/go-env, fission/binary-env, fissile/server-env or fissile/wasm-env, give the \
             environment a --local-command, or start the platform with --map-image"
        );
        Err(Fault::new(Reason::RuntimeUnknown, message))
    }

    pub(crate) fn resolve_builder_image(&self, image: &str) -> Result<ImageSubstitute, Fault> {
        if let Some(mapped) = images::find(&self.image_mappings, image) {
            return Ok(mapped);
        }
        if let Some(runtime) = Runtime::for_builder_image(image) {
            return Ok(ImageSubstitute::Bundled(runtime));
        }

        let message = format!(
            "no bundled builder stands for the image {image:?}: use fission/python-builder, \
             fission/node-builder, fission/go-builder or fission/binary-builder, or start the platform \
             with --map-image and run `fissile package rebuild`"
        );
        Err(Fault::new(Reason::RuntimeUnknown, message))
    }

    /// Installs a runtime if need be, calling `on_slow` if that takes long.
    pub(crate) async fn ensure_installed(
        &self,
        runtime: Runtime,
        on_slow: impl FnOnce(),
    ) -> Result<InstalledRuntime, Fault> {
        let cell = self.installations.lock().entry(runtime).or_default().clone();
        let installation = cell.get_or_try_init(|| self.install(runtime));
        tokio::pin!(installation);

        let result = match tokio::time::timeout(SLOW_INSTALL, &mut installation).await {
            Ok(result) => result,
            Err(_) => {
                on_slow();
                installation.await
            }
        };
        result.cloned().map_err(install_fault)
    }

    async fn install(&self, runtime: Runtime) -> Result<InstalledRuntime, InstallError> {
        let installer = self.installer.as_ref().ok_or(InstallError::NoCacheFolder)?;
        installer.install(runtime, |line| tracing::info!("{line}")).await
    }
}

fn install_fault(error: InstallError) -> Fault {
    let reason = match error {
        InstallError::Prerequisite { .. } | InstallError::Separate { .. } => Reason::RuntimeMissing,
        _ => Reason::RuntimeInstallFailed,
    };
    Fault::new(reason, error)
}
