//! `fissile package`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use fissile_resources::{BuildStatus, Function, Kind, Package, Query, Reference, Resource};

use crate::{
    builds,
    code::{self, CodeFlags},
    flags::{self, SpecOutput, set},
    objects::{self, Shown},
    spec,
    target::{Context, Platform},
};

const EXAMPLES: &str = "\
Examples:
  fissile package create --name app --env python --src 'app/*' --wait
  fissile package create --env nodejs --deploy dist.zip
  fissile package create --env go --git https://example.com/app.git --git-ref v1.2 --git-path api";

#[derive(Subcommand)]
pub(crate) enum Command {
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
        follow: Follow,
        #[command(flatten)]
        to: SpecOutput,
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
        follow: Follow,
        #[command(flatten)]
        code: CodeFlags,
    },
    /// Delete a package, or all that no function uses
    Delete {
        /// The package's name
        #[arg(long, required_unless_present = "orphan", conflicts_with = "orphan")]
        name: Option<String>,
        /// Delete every package that no function uses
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
        /// Only those that no function uses
        #[arg(long)]
        orphan: bool,
        /// Only those with this build status
        #[arg(long, value_parser = ["pending", "running", "succeeded", "failed", "none"])]
        status: Option<String>,
        #[command(flatten)]
        list: flags::List,
    },
    /// Show a package's build status and log
    #[command(visible_alias = "get")]
    Info(flags::Get),
    /// Download the source archive
    Getsrc(Download),
    /// Download the deployment archive
    Getdeploy(Download),
    /// Build a package again
    Rebuild {
        /// The package's name
        #[arg(long)]
        name: String,
        #[command(flatten)]
        follow: Follow,
    },
    /// Wait until a package meets a condition
    Wait(flags::Wait),
}

#[derive(Args)]
pub(crate) struct Follow {
    /// Show the build's log until it ends, and fail if it does
    #[arg(long)]
    wait: bool,
}

impl Follow {
    pub(crate) async fn build(&self, platform: &Platform, package: &str) -> Result<()> {
        if self.wait { builds::follow(&platform.store, &platform.namespace, package).await } else { Ok(()) }
    }
}

#[derive(Args)]
pub(crate) struct Download {
    /// The package's name
    #[arg(long)]
    name: String,
    /// The file to write [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// `stem` and a UUID, within the 63 characters of a name.
pub(crate) fn generated_name(stem: &str) -> String {
    format!("{}-{}", stem[..stem.floor_char_boundary(26)].trim_end_matches(['-', '.']), uuid::Uuid::new_v4())
}

/// An empty package for an environment.
pub(crate) async fn blank(
    context: &Context,
    name: &str,
    environment: &str,
    to: &SpecOutput,
) -> Result<Package> {
    let mut package: Package = objects::blank(context, name, to).await?;
    package.spec.environment = Reference::new(&objects::namespace_of(&package), environment);
    Ok(package)
}

/// Uploads the code and creates the package.
pub(crate) async fn create(platform: &Platform, mut package: Package, code: &CodeFlags) -> Result<Package> {
    let environment = package.spec.environment.name.clone();
    objects::expect(platform, Kind::ENVIRONMENT, &environment).await;
    code.upload(platform, &environment).await?.apply(&mut package.spec);
    objects::check(&package)?;
    Ok(platform.store.create(&package).await?)
}

/// Gives a package new code or another environment.
pub(crate) async fn update(
    platform: &Platform,
    before: &Package,
    environment: &Option<String>,
    code: &CodeFlags,
    force: bool,
) -> Result<()> {
    let name = before.name();
    let users = users(&functions(platform).await?, before);
    ensure!(
        force || users.len() < 2,
        "package '{name}' is used by {}; --force updates them all",
        users.join(", ")
    );
    let code = code.upload(platform, environment.as_ref().unwrap_or(&before.spec.environment.name)).await?;
    let edit = |package: &mut Package| {
        set(&mut package.spec.environment.name, environment);
        code.apply(&mut package.spec);
        Ok(())
    };
    builds::restage(&platform.store, &before.spec, &objects::update(platform, name, edit).await?).await
}

async fn functions(platform: &Platform) -> Result<Vec<Function>> {
    Ok(platform.store.list(&Query::namespace(&platform.namespace)).await?)
}

fn users(functions: &[Function], package: &Package) -> Vec<String> {
    let uses = |function: &&Function| {
        function.spec.package.package_ref.name == package.name()
            && function.namespace() == package.namespace()
    };
    functions.iter().filter(uses).map(|function| function.name().to_owned()).collect()
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create { name, env, follow, to, code } => {
                code.require_code()?;
                let name = name.unwrap_or_else(|| generated_name(&env));
                let mut package = blank(context, &name, &env, &to).await?;
                if to.is_offline() {
                    let mut documents = code.describe(&mut package, &to).await?;
                    documents.push(package.to_json());
                    return spec::emit(&to, Package::KIND, &name, documents);
                }
                let platform = context.writer().await?;
                create(platform, package, &code).await?;
                say!("Package '{name}' created");
                follow.build(platform, &name).await
            }
            Self::Update { name, env, force, follow, code } => {
                ensure!(
                    env.is_some() || !code.is_empty(),
                    "nothing to change: give new code, --buildcmd or --env"
                );
                let platform = context.writer().await?;
                update(platform, &objects::read(context, &name).await?, &env, &code, force).await?;
                say!("Package '{name}' updated");
                follow.build(platform, &name).await
            }
            Self::Delete { name, force, ignore_not_found, .. } => {
                delete(context, name, force, ignore_not_found).await
            }
            Self::List { orphan, status, list } => {
                let mut packages = objects::select::<Package>(context, &list).await?;
                let functions = if orphan { objects::select(context, &list).await? } else { Vec::new() };
                packages.retain(|package| users(&functions, package).is_empty());
                packages
                    .retain(|it| status.as_ref().is_none_or(|status| it.build_status().as_str() == status));
                packages.sort_by(|a, b| b.status.last_update_timestamp.cmp(&a.status.last_update_timestamp));
                objects::print_all(&packages, list.output.format)
            }
            Self::Info(args) => {
                let package: Package = objects::read(context, &args.name).await?;
                args.output.format.print(package.to_json(), || {
                    say!("Name:        {}", package.name());
                    say!("Environment: {}", package.spec.environment.name);
                    say!("Status:      {}", package.build_status().as_str());
                    say!("Build Logs:\n{}", package.status.build_log.trim_end());
                })
            }
            Self::Getsrc(args) => args.run(context, true).await,
            Self::Getdeploy(args) => args.run(context, false).await,
            Self::Rebuild { name, follow } => {
                let platform = context.writer().await?;
                let package: Package = objects::read(context, &name).await?;
                ensure!(!package.spec.source.is_empty(), "package '{name}' has no source to build");
                let request = |package: &mut Package| builds::enter(package, BuildStatus::Pending);
                platform.store.update_status(&platform.namespace, &name, request).await?;
                say!("Retrying build for pkg {name}. Use \"fissile pkg info --name {name}\" to view status.");
                follow.build(platform, &name).await
            }
            Self::Wait(args) => objects::wait(context, Package::KIND, args).await,
        }
    }
}

/// Deletes one package or, given no name, the orphans.
async fn delete(context: &Context, name: Option<String>, force: bool, ignore_not_found: bool) -> Result<()> {
    let platform = context.platform().await?;
    let Some(name) = name else {
        let packages = platform.store.list::<Package>(&Query::namespace(&platform.namespace)).await?;
        let functions = functions(platform).await?;
        for orphan in packages.iter().filter(|package| users(&functions, package).is_empty()) {
            let target = flags::Delete { name: orphan.name().into(), ignore_not_found: true };
            objects::delete::<Package>(context, &target).await?;
        }
        return Ok(());
    };
    if !force && let Some(package) = platform.store.find(&platform.namespace, &name).await? {
        let users = users(&functions(platform).await?, &package).join(", ");
        ensure!(users.is_empty(), "package '{name}' is used by {users}; --force deletes it anyway");
    }
    objects::delete::<Package>(context, &flags::Delete { name, ignore_not_found }).await
}

impl Download {
    async fn run(self, context: &Context, source: bool) -> Result<()> {
        let spec = objects::read::<Package>(context, &self.name).await?.spec;
        let (archive, role) = if source { (spec.source, "source") } else { (spec.deployment, "deployment") };
        ensure!(!archive.is_empty(), "package '{}' has no {role} archive", self.name);
        code::download(context.platform().await?, &archive, self.output.as_deref()).await
    }
}

impl Shown for Package {
    const NOUN: &str = "Package";
    const COLUMNS: &[&str] = &["BUILD_STATUS", "ENV", "LASTUPDATEDAT"];

    fn cells(&self) -> Vec<String> {
        let stage = self.build_status().as_str().into();
        vec![stage, self.spec.environment.name.clone(), self.status.last_update_timestamp.clone()]
    }
}
