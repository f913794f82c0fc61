//! `fissile function`, with a file for each of its larger subcommands.
//!
//! `create.rs`, `update.rs` and `container.rs` share the flags of `flags.rs`, `variables.rs`,
//! `provisioned.rs`, `async_policy.rs` and `state_settings.rs`, and the `--wait` of `wait.rs`. `table.rs` has
//! a function's columns, and `snapshot.rs` the `--version` of `get` and `describe`.

mod async_policy;
mod container;
mod create;
mod dead_letters;
mod describe;
mod flags;
mod invoke;
mod logs;
mod provisioned;
mod revisions;
mod rollback;
mod snapshot;
mod state;
mod state_settings;
mod table;
mod update;
mod variables;
mod versions;
mod wait;

use anyhow::{Result, ensure};
use clap::Subcommand;
use fissile_resources::{Function, Package};

use self::{container::ContainerFlags, snapshot::SnapshotFlags};
pub(super) use self::{
    flags::{DEFAULT_CONCURRENCY, ExecutionFlags, set_pooled_defaults},
    logs::LogPage,
    variables::warn_of_dropped as warn_of_dropped_variables,
};
use super::{invocation, pods, resource, target::TargetFlags};
use crate::{
    archives::transfer,
    arguments::flags::{DeleteFlags, Destination, GetFlags, ListFlags, OutputFlag},
    objects, output,
    platform::{Context, Platform},
};

#[derive(Subcommand)]
pub(crate) enum FunctionCommand {
    /// Create a function, with its package and, given --url or --prefix, a route
    Create(create::CreateFlags),
    /// Print a function's code
    Get(SnapshotFlags),
    /// Show a function's settings
    Getmeta(GetFlags),
    /// Show a function with its package, routes, conditions and instances
    Describe {
        #[command(flatten)]
        function: SnapshotFlags,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// Change a function's code, or the settings that are given
    Update(update::UpdateFlags),
    /// List the code and settings with which a function has lately served
    Revisions(GetFlags),
    /// Put a function back to an earlier revision, or an alias back to an earlier version
    Rollback(rollback::RollbackFlags),
    /// Delete a function. Its package and routes stay
    Delete(DeleteFlags),
    /// List functions
    List(ListFlags),
    /// Call a function, with or without a route, and print its reply
    Test(invoke::InvokeFlags),
    /// Manage dead letters: the asynchronous calls that have been given up
    #[command(subcommand, after_help = dead_letters::EXAMPLES)]
    Dlq(dead_letters::DeadLetterCommand),
    /// Read and write a function's keys
    #[command(subcommand, after_help = state::EXAMPLES)]
    State(state::StateCommand),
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
    /// Wait until a function's last update serves, or it meets a condition
    Wait(wait::FunctionWaitFlags),
}

impl FunctionCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create(flags) => flags.run(context).await,
            Self::Get(flags) => print_code(context.platform().await?, &flags).await,
            Self::Getmeta(flags) => resource::get::<Function>(context, &flags).await,
            Self::Describe { function, output } => {
                describe::run(context.platform().await?, &function, output.format).await
            }
            Self::Update(flags) => flags.run(context).await,
            Self::Revisions(flags) => revisions::list(context.platform().await?, &flags).await,
            Self::Rollback(flags) => rollback::run(context, &flags).await,
            Self::Delete(flags) => delete(context, &flags).await,
            Self::List(flags) => resource::list::<Function>(context, &flags).await,
            Self::Test(flags) => flags.run(context.platform().await?).await,
            Self::Dlq(command) => command.run(context).await,
            Self::State(command) => command.run(context).await,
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
            Self::Wait(flags) => flags.run(context).await,
        }
    }
}

async fn delete(context: &Context, flags: &DeleteFlags) -> Result<()> {
    // It is read first, because the calls begin to fail as soon as the function is gone.
    let queue = invocation::find_queue(context.platform_for_writing().await?, &flags.name).await;
    resource::delete::<Function>(context, flags).await?;
    if let Some(queue) = queue.filter(|queue| queue["pending"] != 0) {
        warn!(
            "it has {} waiting; each becomes a dead letter when it is due, unless a function named '{}' is created first",
            output::counted(&queue["pending"], "asynchronous call"),
            flags.name
        );
    }
    Ok(())
}

/// Prints the deployment archive or, if there is none yet, the source.
async fn print_code(platform: &Platform, flags: &SnapshotFlags) -> Result<()> {
    let name = &flags.name;
    let (function, _) = flags.read(platform).await?;
    let package_name = &function.spec.package.package_ref.name;
    ensure!(!package_name.is_empty(), "function '{name}' runs a container, and has no code");

    let Package { spec, .. } = objects::read(platform, package_name).await?;
    let archive = if spec.deployment.is_empty() { spec.source } else { spec.deployment };
    transfer::download(platform, &archive, None).await
}
