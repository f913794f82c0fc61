//! `fissile function update`, which also gives the function's package its new code.

use anyhow::{Result, ensure};
use clap::Args;
use fissile_resources::{ExecutorType, Function, Kind, Package, Resource};

use super::{flags::EnvironmentFunctionFlags, variables, wait::WaitForLoadFlag};
use crate::{
    commands::{code::CodeFlags, package::operations as package},
    objects::{self, deploy_marks},
    platform::{Context, Platform},
};

#[derive(Args)]
#[command(after_help = "Example:\n  fissile function update --name hello --code hello.js --fntimeout 10")]
pub(crate) struct UpdateFlags {
    /// The function's name
    #[arg(long)]
    name: String,
    /// Replace the code even if other functions share the package
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    wait_for_load: WaitForLoadFlag,
    #[command(flatten)]
    settings: EnvironmentFunctionFlags,
    #[command(flatten)]
    code: CodeFlags,
}

impl UpdateFlags {
    pub(super) async fn run(mut self, context: &Context) -> Result<()> {
        let platform = context.platform_for_writing().await?;
        let stored: Function = objects::read(platform, &self.name).await?;
        // The package is written before the function, so the flags are tried on a copy first.
        let preview = self.preview(stored.clone())?;
        self.settings.execution.common.warn_of_missing_objects(platform).await;

        let package_name = &preview.spec.package.package_ref.name;
        let concerns_package =
            self.settings.env.is_some() || self.settings.package.is_some() || !self.code.is_empty();
        let changes_function =
            preview.spec != stored.spec || preview.setting_annotations() != stored.setting_annotations();
        let mut written_package = None;
        let mut is_package_changed = false;
        if concerns_package {
            let package: Package = objects::read(platform, package_name).await?;
            if self.settings.package.is_some() {
                package::check_usable_by_function(&package)?;
            }
            let written = self.update_package(platform, &package, changes_function).await?;
            is_package_changed = written.generation() > package.generation();
            written_package = Some(written);
            // A function that is given a package takes its environment too, unless --env names one.
            if self.settings.package.is_some() && self.settings.env.is_none() {
                self.settings.env = Some(package.spec.environment.name);
            }
        }

        let edit = |function: &mut Function| {
            deploy_marks::unmark_rollback(function);
            if let Some(package) = written_package.as_ref().filter(|_| is_package_changed) {
                deploy_marks::mark_package_write(function, package);
            }
            self.settings.apply(function)
        };
        let written = objects::update(platform, &self.name, edit).await?;
        if let Some(package) = &written_package {
            deploy_marks::stop_awaiting(&platform.store, package).await?;
        }
        say!("Function '{}' updated", self.name);
        variables::warn_of_dropped(&stored.spec, &preview.spec);
        self.wait_for_load.after_update(platform, &written).await
    }

    /// The function as it will be. Fails if that is not valid.
    fn preview(&self, mut function: Function) -> Result<Function> {
        let name = &self.name;
        ensure!(
            function.spec.executor() != ExecutorType::Container,
            "function '{name}' runs a container; change it with `fissile function update-container`"
        );
        self.settings.apply(&mut function)?;
        objects::validate(&function)?;
        Ok(function)
    }

    /// Writes the package, if the flags give it new code or another environment. Returns it as it is then.
    async fn update_package(
        &self,
        platform: &Platform,
        stored: &Package,
        changes_function: bool,
    ) -> Result<Package> {
        let new_environment = self.settings.env.clone().filter(|name| *name != stored.spec.environment.name);
        if let Some(environment) = &new_environment {
            objects::warn_if_missing(platform, Kind::ENVIRONMENT, environment).await;
        }
        if new_environment.is_none() && self.code.is_empty() {
            return Ok(stored.clone());
        }
        let awaited: &[&str] = if changes_function { &[&self.name] } else { &[] };
        let written =
            package::update(platform, stored, &new_environment, &self.code, self.force, awaited).await?;
        say!("Package '{}' updated", stored.name());
        Ok(written)
    }
}
