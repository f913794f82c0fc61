//! The tree of commands, with a module for each top-level one.
//!
//! Some modules are no commands themselves. `resource/` has `create`, `get`, `update`, `delete`, `list`
//! and `wait`, which the kinds share. `code.rs` has the flags that give a package its code, and `pods.rs`
//! lists the pods of a function or an environment. `target.rs` has the flags that choose an alias or a
//! version, and `impact.rs` is a subcommand of `environment`.

mod access;
mod alias;
mod api_token;
mod archive;
mod canary;
mod check;
mod code;
mod config;
mod database;
mod deploy;
mod dev;
mod environment;
mod function;
mod impact;
mod invocation;
mod package;
mod pods;
mod queue;
mod recorder;
mod records;
mod resource;
mod route;
mod spec;
mod target;
mod tenant;
mod timer;
mod token;
mod top;
mod topic;
mod up;
mod version;
mod watch;
mod workflow;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use fissile_resources::{ConfigMap, Secret};

use self::resource::StandardCommand;
use crate::{arguments::flags::GlobalFlags, output, platform::Context};

const EXAMPLES: &str = "\
Examples:
  fissile up
  fissile deploy
  fissile env create --name nodejs --image fission/node-env
  fissile function create --name hello --env nodejs --code hello.js
  fissile route create --url /hello --function hello
  fissile function test --name hello
  fissile spec apply --wait";

/// Runs functions on this machine or on Kubernetes.
#[derive(Parser)]
#[command(name = "fissile", version, after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) globals: GlobalFlags,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the platform on this machine, in the foreground
    Up(Box<up::UpFlags>),
    #[command(flatten)]
    Client(Box<ClientCommand>),
}

/// The commands that talk to a platform, or work on files.
#[derive(Subcommand)]
pub(crate) enum ClientCommand {
    /// Deploy the project in a folder, and print its URL
    Deploy(Box<deploy::DeployFlags>),
    /// Deploy a project each time that it is saved, and show its output
    Dev(Box<dev::DevFlags>),
    /// Manage environments: language runtimes and their builders
    #[command(subcommand, visible_alias = "env")]
    Environment(environment::EnvironmentCommand),
    /// Manage, test and inspect functions
    #[command(subcommand, visible_alias = "fn")]
    Function(Box<function::FunctionCommand>),
    /// Follow and cancel asynchronous calls
    #[command(subcommand, visible_alias = "invocations", after_help = invocation::EXAMPLES)]
    Invocation(invocation::InvocationCommand),
    /// Manage and run workflows, which chain functions and survive crashes
    #[command(subcommand, visible_alias = "wf", after_help = workflow::EXAMPLES)]
    Workflow(Box<workflow::WorkflowCommand>),
    /// Manage aliases: names for published versions of functions
    #[command(subcommand)]
    Alias(Box<alias::AliasCommand>),
    /// Manage HTTP routes to functions
    #[command(subcommand, name = "httptrigger", visible_aliases = ["route", "ht"])]
    Route(Box<route::RouteCommand>),
    /// Manage access policies, which say who may call a route and how often
    #[command(subcommand, visible_alias = "accesspolicy")]
    Access(Box<StandardCommand<access::AccessFlags>>),
    /// Manage timers, which call functions on a schedule
    #[command(subcommand, name = "timetrigger", visible_aliases = ["timer", "tt"])]
    Timer(timer::TimerCommand),
    /// Manage message queue triggers, which call a function for each message
    #[command(subcommand, name = "mqtrigger", visible_alias = "mqt")]
    Queue(Box<StandardCommand<queue::QueueFlags>>),
    /// Publish to the platform's own topics, and look into them
    #[command(subcommand, visible_alias = "topics", after_help = topic::EXAMPLES)]
    Topic(topic::TopicCommand),
    /// Manage watches, which call functions when Kubernetes objects change
    #[command(subcommand, visible_alias = "w")]
    Watch(StandardCommand<watch::WatchFlags>),
    /// Manage canaries, which move a route to a new function in steps
    #[command(subcommand, visible_alias = "canary-config")]
    Canary(StandardCommand<canary::CanaryFlags>),
    /// Manage recorders, which keep requests and their responses
    #[command(subcommand)]
    Recorder(StandardCommand<recorder::RecorderFlags>),
    /// Show what recorders have kept
    #[command(subcommand)]
    Records(records::RecordsCommand),
    /// Send a recorded request again
    Replay(records::ReplayFlags),
    /// Show what each function is doing, live
    Top(top::TopFlags),
    /// Manage packages: code as source, or ready to run
    #[command(subcommand, visible_alias = "pkg")]
    Package(package::PackageCommand),
    /// Keep a platform in step with a folder of YAML files
    #[command(subcommand, visible_alias = "specs")]
    Spec(spec::SpecCommand),
    /// Manage the files in the archive store
    #[command(subcommand, visible_alias = "ar")]
    Archive(archive::ArchiveCommand),
    /// Manage the secrets that functions read
    #[command(subcommand)]
    Secret(config::ConfigCommand),
    /// Manage the configmaps that functions read
    #[command(subcommand, visible_alias = "cm")]
    Configmap(config::ConfigCommand),
    /// Log in to a router that requires a token
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Manage tokens for the local API that are read-only, or limited to namespaces
    #[command(subcommand, name = "apitoken", after_help = api_token::EXAMPLES)]
    ApiToken(api_token::ApiTokenCommand),
    /// Manage tenants: the reservations and quotas of namespaces
    #[command(subcommand, after_help = tenant::EXAMPLES)]
    Tenant(tenant::TenantCommand),
    /// Manage the database for asynchronous calls, topics and state
    #[command(subcommand)]
    Database(database::DatabaseCommand),
    /// Check that the platform works
    Check(check::CheckFlags),
    /// Show the versions of this program and the platform
    Version(version::VersionFlags),
    /// Print a script that completes commands in a shell
    #[command(after_help = "Example:\n  source <(fissile completion bash)")]
    Completion {
        /// The shell
        shell: Shell,
    },
}

impl ClientCommand {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Deploy(flags) => flags.run(context).await,
            Self::Dev(flags) => flags.run(context).await,
            Self::Environment(command) => command.run(context).await,
            Self::Function(command) => command.run(context).await,
            Self::Invocation(command) => command.run(context).await,
            Self::Workflow(command) => command.run(context).await,
            Self::Alias(command) => command.run(context).await,
            Self::Route(command) => command.run(context).await,
            Self::Access(command) => command.run(context).await,
            Self::Timer(command) => command.run(context).await,
            Self::Queue(command) => command.run(context).await,
            Self::Topic(command) => command.run(context).await,
            Self::Watch(command) => command.run(context).await,
            Self::Canary(command) => command.run(context).await,
            Self::Recorder(command) => command.run(context).await,
            Self::Records(command) => command.run(context).await,
            Self::Replay(flags) => flags.run(context).await,
            Self::Top(flags) => flags.run(context).await,
            Self::Package(command) => command.run(context).await,
            Self::Spec(command) => command.run(context).await,
            Self::Archive(command) => command.run(context).await,
            Self::Secret(command) => command.run::<Secret>(context).await,
            Self::Configmap(command) => command.run::<ConfigMap>(context).await,
            Self::Token(command) => command.run(context).await,
            Self::ApiToken(command) => command.run(context).await,
            Self::Tenant(command) => command.run(context).await,
            Self::Database(command) => command.run(context).await,
            Self::Check(flags) => flags.run(context).await,
            Self::Version(flags) => flags.run(context).await,
            Self::Completion { shell } => print_completion_script(shell),
        }
    }
}

fn print_completion_script(shell: Shell) -> Result<()> {
    // `generate` panics if it can't write, so it is not given stdout.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "fissile", &mut script);
    output::print_bytes(&script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_or_commands_collide() {
        Cli::command().debug_assert();
    }
}
