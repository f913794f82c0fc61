//! `fissile package`. What `fissile function` does to packages too is in `operations.rs`.

pub(super) mod operations;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use fissile_control::versions::owning_version;
use fissile_resources::{Archive, BuildStatus, Function, Kind, Package, Resource};

use self::operations::{WaitForBuildFlag, list_functions, users_of};
use super::{
    code::CodeFlags,
    resource::{self, TableRow},
};
use crate::{
    archives::transfer,
    arguments::flags::{DeleteFlags, Destination, GetFlags, ListFlags, WaitFlags},
    objects::{self, builds},
    platform::Context,
    specs::scaffold,
};

const EXAMPLES: &str = "\
Examples:
  fissile package create --name app --env python --src 'app/*' --wait
  fissile package create --env nodejs --deploy dist.zip
  fissile package create --env go --git https://example.com/app.git --git-ref v1.2 --git-path api";

#[derive(Subcommand)]
pub(crate) enum PackageCommand {
    /// Create a package
    #[command(after_help = EXAMPLES)]
    Create {
        /// The package's name [default: made from the environment's]
        #[arg(long)]
        name: Option<String>,
        /// The environment that builds and runs it
        #[arg(long)]
        env: String,
        #[command(flatten)]
        wait_for_build: WaitForBuildFlag,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        code: CodeFlags,
    },
    /// Replace a package's code or settings
    Update {
        /// The package's name
        #[arg(long)]
        name: String,
        /// The environment that builds and runs it
        #[arg(long)]
        env: Option<String>,
        /// Update it even if several functions use it
        #[arg(short, long)]
        force: bool,
        #[command(flatten)]
        wait_for_build: WaitForBuildFlag,
        #[command(flatten)]
        code: CodeFlags,
    },
    /// Delete a package, or all that no function uses
    Delete {
        /// The package's name
        #[arg(long, required_unless_present = "orphan", conflicts_with = "orphan")]
        name: Option<String>,
        /// Delete every package that no function or version uses
        #[arg(long)]
        orphan: bool,
        /// Delete it even if functions use it
        #[arg(short, long)]
        force: bool,
        /// Succeed if there is no such package
        #[arg(long = "ignorenotfound")]
        ignore_not_found: bool,
    },
    /// List packages, newest first
    List {
        /// Only those that no function or version uses
        #[arg(long)]
        orphan: bool,
        /// Only those with this build status
        #[arg(long, value_parser = ["pending", "running", "succeeded", "failed", "none"])]
        status: Option<String>,
        #[command(flatten)]
        list: ListFlags,
    },
    /// Show a package's build status and log
    #[command(visible_alias = "get")]
    Info(GetFlags),
    /// Download the source archive
    Getsrc(DownloadFlags),
    /// Download the deployment archive
    Getdeploy(DownloadFlags),
    /// Build a package again
    Rebuild {
        /// The package's name
        #[arg(long)]
        name: String,
        #[command(flatten)]
        wait_for_build: WaitForBuildFlag,
    },
    /// Wait until a package meets a condition
    Wait(WaitFlags),
}

#[derive(Args)]
pub(crate) struct DownloadFlags {
    /// The package's name
    #[arg(long)]
    name: String,
    /// The file to write [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl PackageCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create { name, env, wait_for_build, destination, code } => {
                code.require_code()?;
                let name = name.unwrap_or_else(|| operations::generated_name(&env));
                let package = operations::new_package(context, &name, &env, &destination).await?;
                if destination.is_offline() {
                    let documents = code.spec_documents(package, &destination.directory).await?;
                    return scaffold::print_or_save(&destination, Kind::PACKAGE, &name, documents);
                }

                let platform = context.platform_for_writing().await?;
                operations::create(platform, package, &code).await?;
                say!("Package '{name}' created");
                wait_for_build.follow_if_set(platform, &name).await
            }
            Self::Update { name, env, force, wait_for_build, code } => {
                ensure!(
                    env.is_some() || !code.is_empty(),
                    "nothing to change: give new code, --buildcmd or --env"
                );
                let platform = context.platform_for_writing().await?;
                let stored = objects::read(platform, &name).await?;
                operations::update(platform, &stored, &env, &code, force, &[]).await?;
                say!("Package '{name}' updated");
                wait_for_build.follow_if_set(platform, &name).await
            }
            Self::Delete { name: Some(name), force, ignore_not_found, .. } => {
                delete(context, &DeleteFlags { name, ignore_not_found }, force).await
            }
            Self::Delete { name: None, .. } => delete_orphans(context).await,
            Self::List { orphan, status, list } => list_packages(context, &list, orphan, status).await,
            Self::Info(flags) => print_info(context, &flags).await,
            Self::Getsrc(flags) => {
                let package: Package = resource::read(context, &flags.name).await?;
                download(context, &flags, &package.spec.source, "source").await
            }
            Self::Getdeploy(flags) => {
                let package: Package = resource::read(context, &flags.name).await?;
                download(context, &flags, &package.spec.deployment, "deployment").await
            }
            Self::Rebuild { name, wait_for_build } => rebuild(context, &name, &wait_for_build).await,
            Self::Wait(flags) => resource::wait(context, Kind::PACKAGE, &flags).await,
        }
    }
}

/// Fails for a version's copy of its code, which only goes with the version.
pub(super) fn refuse_if_published(package: &Package) -> Result<()> {
    if let Some(version) = owning_version(package) {
        bail!(
            "package '{}' holds the code of version '{}', which never changes; \
             `fissile function gc-versions` deletes old versions with their packages",
            package.name(),
            version.name
        );
    }
    Ok(())
}

fn is_orphan(package: &Package, functions: &[Function]) -> bool {
    owning_version(package).is_none() && users_of(package, functions).is_empty()
}

async fn delete(context: &Context, flags: &DeleteFlags, force: bool) -> Result<()> {
    let platform = context.platform().await?;
    let name = &flags.name;
    // A package that doesn't parse can still be deleted with --force.
    let package = match platform.store.find(&platform.namespace, name).await {
        Err(fissile_resources::Error::Invalid { .. }) if force => None,
        found => found?,
    };
    if let Some(package) = package {
        refuse_if_published(&package)?;
        if !force {
            let functions = list_functions(platform).await?;
            let users = users_of(&package, &functions).join(", ");
            ensure!(users.is_empty(), "package '{name}' is used by {users}; --force deletes it anyway");
        }
    }
    resource::delete::<Package>(context, flags).await
}

async fn delete_orphans(context: &Context) -> Result<()> {
    let platform = context.platform().await?;
    let packages = platform.store.list::<Package>(&platform.namespace_query()).await?;
    let functions = list_functions(platform).await?;
    for package in packages {
        if is_orphan(&package, &functions) {
            let flags = DeleteFlags { name: package.name().into(), ignore_not_found: true };
            resource::delete::<Package>(context, &flags).await?;
        }
    }
    Ok(())
}

async fn list_packages(
    context: &Context,
    flags: &ListFlags,
    only_orphans: bool,
    only_status: Option<String>,
) -> Result<()> {
    let mut packages = resource::select::<Package>(context, flags).await?;
    if only_orphans {
        let functions = resource::select(context, flags).await?;
        packages.retain(|package| is_orphan(package, &functions));
    }
    if let Some(status) = only_status {
        packages.retain(|package| package.build_status().as_str() == status);
    }

    // These are RFC 3339 times in UTC, so they sort as text.
    packages.sort_by(|one, other| other.status.last_update_timestamp.cmp(&one.status.last_update_timestamp));
    resource::print_objects(&packages, flags.output.format)
}

async fn print_info(context: &Context, flags: &GetFlags) -> Result<()> {
    let package: Package = resource::read(context, &flags.name).await?;
    flags.output.format.print(package.to_json(), || {
        say!("Name:        {}", package.name());
        say!("Environment: {}", package.spec.environment.name);
        say!("Status:      {}", package.build_status().as_str());
        say!("Build Logs:\n{}", package.status.build_log.trim_end());
    })
}

async fn download(context: &Context, flags: &DownloadFlags, archive: &Archive, role: &str) -> Result<()> {
    ensure!(!archive.is_empty(), "package '{}' has no {role} archive", flags.name);
    transfer::download(context.platform().await?, archive, flags.output.as_deref()).await
}

async fn rebuild(context: &Context, name: &str, wait_for_build: &WaitForBuildFlag) -> Result<()> {
    let platform = context.platform_for_writing().await?;
    let package: Package = objects::read(platform, name).await?;
    refuse_if_published(&package)?;
    ensure!(!package.spec.source.is_empty(), "package '{name}' has no source to build");

    let request_build = |package: &mut Package| builds::reset_status(package, BuildStatus::Pending);
    platform.store.update_status(&platform.namespace, name, request_build).await?;
    say!("Retrying build for pkg {name}. Use \"fissile pkg info --name {name}\" to view status.");
    wait_for_build.follow_if_set(platform, name).await
}

impl TableRow for Package {
    const NOUN: &str = "Package";
    const COLUMNS: &[&str] = &["BUILD_STATUS", "ENV", "LASTUPDATEDAT"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.build_status().as_str().to_owned(),
            self.spec.environment.name.clone(),
            self.status.last_update_timestamp.clone(),
        ]
    }
}
