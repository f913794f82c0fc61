//! `fissile function`, with a file for each of its larger subcommands.
//!
//! `create.rs`, `update.rs` and `container.rs` share the flags of `flags.rs`. `table.rs` has a
//! function's columns.

mod container;
mod create;
mod describe;
mod flags;
mod invoke;
mod logs;
mod table;
mod update;
mod versions;

use anyhow::{Result, ensure};
use clap::Subcommand;
use fissile_resources::{Function, Kind, Package};

use self::container::ContainerFlags;
use super::{pods, resource, target::TargetFlags};
use crate::{
    archives::transfer,
    arguments::flags::{DeleteFlags, Destination, GetFlags, ListFlags, WaitFlags},
    objects,
    platform::{Context, Platform},
};

#[derive(Subcommand)]
pub(crate) enum FunctionCommand {
    /// Create a function, with its package and, given --url or --prefix, a route
    Create(create::CreateFlags),
    /// Print a function's code
    Get {
        /// The object's name
        #[arg(long)]
        name: String,
    },
    /// Show a function's settings
    Getmeta(GetFlags),
    /// Show a function with its package, routes, conditions and instances
    Describe(GetFlags),
    /// Change a function's code, or the settings that are given
    Update(update::UpdateFlags),
    /// Delete a function. Its package and routes stay
    Delete(DeleteFlags),
    /// List functions
    List(ListFlags),
    /// Call a function, with or without a route, and print its reply
    Test(invoke::InvokeFlags),
    /// Show what a function has printed
    #[command(visible_alias = "logs")]
    Log(logs::LogFlags),
    /// List a function's instances
    #[command(visible_aliases = ["pod", "po"])]
    Pods {
        #[command(flatten)]
        flags: GetFlags,
        #[command(flatten)]
        target: TargetFlags,
    },
    /// Publish a function's present code and settings as a version, which never changes
    Publish(versions::PublishFlags),
    /// List a function's published versions, oldest first
    Versions(versions::ListVersionsFlags),
    /// Delete a function's old versions, except those that an alias, a trigger or a canary needs
    GcVersions(versions::CollectFlags),
    /// Create a function from an image that serves HTTP
    #[command(visible_alias = "runc", after_help = container::EXAMPLES)]
    RunContainer {
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        flags: ContainerFlags,
    },
    /// Change a container function
    #[command(visible_alias = "updatec")]
    UpdateContainer(ContainerFlags),
    /// Wait until a function meets a condition
    Wait(WaitFlags),
}

impl FunctionCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create(flags) => flags.run(context).await,
            Self::Get { name } => print_code(context.platform().await?, &name).await,
            Self::Getmeta(flags) => resource::get::<Function>(context, &flags).await,
            Self::Describe(flags) => describe::run(context.platform().await?, &flags).await,
            Self::Update(flags) => flags.run(context).await,
            Self::Delete(flags) => resource::delete::<Function>(context, &flags).await,
            Self::List(flags) => resource::list::<Function>(context, &flags).await,
            Self::Test(flags) => flags.run(context.platform().await?).await,
            Self::Log(flags) => logs::run(context, &flags).await,
            Self::Pods { flags, target } => {
                let platform = context.platform().await?;
                let function = resource::read(context, &flags.name).await?;
                let target = target.resolve(platform, &flags.name).await?;
                let pods = pods::of_versions(platform, &function, &target.versions).await?;
                pods::print(pods, flags.output.format)
            }
            Self::Publish(flags) => flags.run(context.platform_for_writing().await?).await,
            Self::Versions(flags) => flags.run(context.platform().await?).await,
            Self::GcVersions(flags) => flags.run(context.platform_for_writing().await?).await,
            Self::RunContainer { destination, flags } => {
                container::create(context, flags, &destination).await
            }
            Self::UpdateContainer(flags) => container::update(context, &flags).await,
            Self::Wait(flags) => resource::wait(context, Kind::FUNCTION, &flags).await,
        }
    }
}

/// Prints the deployment archive or, if there is none yet, the source.
async fn print_code(platform: &Platform, name: &str) -> Result<()> {
    let function: Function = objects::read(platform, name).await?;
    let package_name = &function.spec.package.package_ref.name;
    ensure!(!package_name.is_empty(), "function '{name}' runs a container, and has no code");

    let Package { spec, .. } = objects::read(platform, package_name).await?;
    let archive = if spec.deployment.is_empty() { spec.source } else { spec.deployment };
    transfer::download(platform, &archive, None).await
}
