//! `fissile environment`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use fissile_environments::Runtime;
use fissile_resources::{Condition, Environment, EnvironmentSpec, Function, Kind, Resource};
use serde_json::{Value, json};

use super::{
    impact, pods,
    resource::{self, ObjectEdit, TableRow, requirement_cells},
};
use crate::{
    arguments::{
        flags::{
            DeleteFlags, Destination, GetFlags, ListFlags, MetadataFlags, RequirementFlags, Switch,
            WaitFlags, set_if_given,
        },
        values::{self, Pairs, merge_pairs},
    },
    json,
    objects::{PollBackoff, conditions},
    platform::{Context, Platform},
};

const DEFAULT_POOL_SIZE: i64 = 3;
const DEFAULT_GRACE_PERIOD_SECONDS: i64 = 90;
/// How long `create` waits for the local daemon to say whether it can run the runtime.
const READINESS_TIMEOUT: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Examples:
  fissile env create --name nodejs --image fission/node-env
  fissile env create --name python --image fission/python-env --builder fission/python-builder
  fissile env create --name wasm --image fissile/wasm-env
  fissile env create --name mine --local-command 'ruby /opt/runtime/server.rb'";

#[derive(Subcommand)]
pub(crate) enum EnvironmentCommand {
    /// Create an environment
    #[command(after_help = EXAMPLES)]
    Create {
        /// The environment's name
        #[arg(long)]
        name: String,
        /// The version of the environment protocol, 1 to 3
        #[arg(long, default_value_t = 3)]
        version: u8,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        flags: EnvironmentFlags,
    },
    /// Show an environment
    Get(GetFlags),
    /// Change the settings that are given
    Update {
        /// The environment's name
        #[arg(long)]
        name: String,
        #[command(flatten)]
        flags: EnvironmentFlags,
    },
    /// Delete an environment
    Delete {
        #[command(flatten)]
        target: DeleteFlags,
        /// Delete it even if functions use it
        #[arg(short, long)]
        force: bool,
    },
    /// List environments
    List(ListFlags),
    /// List an environment's instances
    #[command(visible_aliases = ["pod", "po"])]
    Pods {
        #[command(flatten)]
        target: GetFlags,
        /// Only those of this executor
        #[arg(long = "executortype", value_parser = ["poolmgr", "newdeploy", "container"])]
        executor: Option<String>,
    },
    /// Show the functions and aliases that a change to an environment reaches
    Impact(GetFlags),
    /// Wait until an environment meets a condition
    Wait(WaitFlags),
}

impl EnvironmentCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create { name, version, destination, flags } => {
                create(context, &name, version, &flags, &destination).await
            }
            Self::Get(flags) => resource::get::<Environment>(context, &flags).await,
            Self::Update { name, flags } => {
                let environment = resource::update(context, &name, &flags).await?;
                flags.warn_if_pool_size_is_ignored(&environment);
                Ok(())
            }
            Self::Delete { target, force } => {
                if !force {
                    refuse_if_in_use(context.platform().await?, &target.name).await?;
                }
                resource::delete::<Environment>(context, &target).await
            }
            Self::List(flags) => resource::list::<Environment>(context, &flags).await,
            Self::Pods { target, executor } => {
                let environment = resource::read(context, &target.name).await?;
                let pods = pods::of_environment(context.platform().await?, &environment, executor.as_deref())
                    .await?;
                pods::print(pods, target.output.format)
            }
            Self::Impact(flags) => impact::print(context.platform().await?, &flags).await,
            Self::Wait(flags) => resource::wait(context, Kind::ENVIRONMENT, &flags).await,
        }
    }
}

async fn create(
    context: &Context,
    name: &str,
    version: u8,
    flags: &EnvironmentFlags,
    destination: &Destination,
) -> Result<()> {
    ensure!(
        flags.image.is_some() || flags.local_command.is_some(),
        "give the runtime with --image, such as fission/node-env, or with --local-command"
    );
    let mut environment: Environment = resource::new_object(context, name, destination).await?;
    let spec = &mut environment.spec;
    spec.version = version.into();
    set_defaults(spec);
    // The kind requires an image, which a local command has no use for. --image replaces this one.
    spec.runtime.image = "local-command".into();

    let environment = resource::create(context, environment, flags, destination).await?;
    flags.warn_if_pool_size_is_ignored(&environment);

    // The other runtimes come with the platform, and install themselves.
    let is_wasm = Runtime::for_image(&environment.spec.runtime.image) == Some(Runtime::Wasm);
    if is_wasm && !destination.is_offline() {
        warn_if_unready(context.platform().await?, name).await?;
    }
    Ok(())
}

/// The defaults of Fission's CLI.
pub(super) fn set_defaults(spec: &mut EnvironmentSpec) {
    spec.pool_size = DEFAULT_POOL_SIZE;
    spec.termination_grace_period = Some(DEFAULT_GRACE_PERIOD_SECONDS);
}

/// Passes on what the local daemon says, since it may not find the programs that this shell does.
async fn warn_if_unready(platform: &Platform, name: &str) -> Result<()> {
    if !platform.is_local() {
        return Ok(());
    }
    let deadline = Instant::now() + READINESS_TIMEOUT;
    let mut backoff = PollBackoff::new();
    while Instant::now() < deadline {
        let Some(environment) = platform.store.find::<Environment>(&platform.namespace, name).await? else {
            break;
        };
        if let Some(ready) = Condition::find(&environment.status.conditions, "Ready") {
            if ready.status == "False" {
                warn!("{}", ready.message);
            }
            break;
        }
        backoff.sleep().await;
    }
    Ok(())
}

async fn refuse_if_in_use(platform: &Platform, name: &str) -> Result<()> {
    // The deletion itself reports an environment that doesn't exist.
    let Some(environment) = platform.store.find(&platform.namespace, name).await? else { return Ok(()) };
    let mut functions = platform.store.list::<Function>(&platform.namespace_query()).await?;
    functions.retain(|function| function.spec.environment.name == name);

    let mut users: Vec<_> = functions.iter().map(|function| function.name().to_owned()).collect();
    users.extend(impact::aliases_in(platform, &environment).await?);
    ensure!(users.is_empty(), "the environment is used by {}; --force deletes it anyway", users.join(", "));
    Ok(())
}

#[derive(Args)]
pub(crate) struct EnvironmentFlags {
    /// The runtime's image. Locally, a stock name selects the bundled runtime
    #[arg(long)]
    image: Option<String>,
    /// Locally, run this as the runtime. It listens on RUNTIME_PORT
    #[arg(long, value_name = "PROG ARGS")]
    local_command: Option<String>,
    /// The builder's image
    #[arg(long, value_name = "IMAGE")]
    builder: Option<String>,
    /// The build command [default: build]
    #[arg(long = "buildcmd", value_name = "COMMAND")]
    build_command: Option<String>,
    /// Instances to keep warm; 0 starts them on demand [default: 3]
    #[arg(long = "poolsize", value_name = "N")]
    pool_size: Option<u32>,
    /// Time that an instance has to stop [default: 90]
    #[arg(long = "graceperiod", visible_alias = "period", value_name = "SECONDS")]
    grace_period: Option<u32>,
    /// Hand zips to the runtime without unpacking them
    #[arg(long = "keeparchive", value_name = "BOOL", switch())]
    keep_archive: Option<bool>,
    /// The secret for pulling the images
    #[arg(long = "imagepullsecret", value_name = "NAME")]
    image_pull_secret: Option<String>,
    /// Turn off Istio's injection
    #[arg(long = "externalnetwork", value_name = "BOOL", switch())]
    external_network: Option<bool>,
    /// A variable for the functions. In an update, these replace all earlier ones
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pairs)]
    runtime_env: Vec<Pairs>,
    /// A variable for the builder. In an update, these replace all earlier ones
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pairs)]
    builder_env: Vec<Pairs>,
    #[command(flatten)]
    metadata: MetadataFlags,
    #[command(flatten)]
    requirements: RequirementFlags,
}

impl EnvironmentFlags {
    fn warn_if_pool_size_is_ignored(&self, environment: &Environment) {
        if self.pool_size.is_some_and(|size| size != environment.spec.effective_pool_size()) {
            warn!("--poolsize takes effect only in an environment of version 3");
        }
    }
}

impl ObjectEdit for EnvironmentFlags {
    type Object = Environment;

    fn apply(&self, environment: &mut Environment) -> Result<()> {
        self.requirements.check()?;
        self.metadata.apply(&mut environment.metadata);
        if let Some(command) = &self.local_command {
            let annotations = environment.metadata.annotations.get_or_insert_default();
            annotations.insert(Environment::LOCAL_COMMAND.into(), command.clone());
        }

        let name = environment.name().to_owned();
        let spec = &mut environment.spec;
        set_if_given(&mut spec.runtime.image, &self.image);
        set_if_given(&mut spec.builder.image, &self.builder);
        set_if_given(&mut spec.builder.command, &self.build_command);
        set_if_given(&mut spec.pool_size, &self.pool_size);
        set_if_given(&mut spec.termination_grace_period, &self.grace_period.map(i64::from));
        set_if_given(&mut spec.keep_archive, &self.keep_archive);
        set_if_given(&mut spec.image_pull_secret, &self.image_pull_secret);
        set_if_given(&mut spec.allow_access_to_external_network, &self.external_network);
        self.requirements.apply(&mut spec.resources);
        replace_variables(&mut spec.runtime.container, &name, &self.runtime_env);
        replace_variables(&mut spec.builder.container, "builder", &self.builder_env);

        let sets_builder = self.builder.as_ref().is_some_and(|image| !image.is_empty());
        if sets_builder {
            ensure!(spec.version > 1, "an environment of version 1 can't have a builder");
            if spec.builder.command.is_empty() {
                spec.builder.command = "build".into();
            }
        }
        Ok(())
    }
}

/// If any variables are given, they become a container's only ones.
fn replace_variables(container: &mut Value, default_container_name: &str, given: &[Pairs]) {
    if given.is_empty() {
        return;
    }
    let variables = merge_pairs(given).into_iter().map(|(name, value)| json!({"name": name, "value": value}));
    json::fields_mut(container).entry("name").or_insert(default_container_name.into());
    container["env"] = variables.collect();
}

impl TableRow for Environment {
    const NOUN: &str = "environment";
    const COLUMNS: &[&str] = &[
        "IMAGE",
        "BUILDER_IMAGE",
        "POOLSIZE",
        "MINCPU",
        "MAXCPU",
        "MINMEMORY",
        "MAXMEMORY",
        "EXTNET",
        "GRACETIME",
        "READY",
    ];

    fn cells(&self) -> Vec<String> {
        let spec = &self.spec;
        let mut cells = vec![
            spec.runtime.image.clone(),
            spec.builder.image.clone(),
            spec.effective_pool_size().to_string(),
        ];
        cells.extend(requirement_cells(&spec.resources));
        cells.push(spec.allow_access_to_external_network.to_string());
        cells.push(spec.effective_grace_period().as_secs().to_string());
        cells.push(conditions::readiness(&self.status.conditions));
        cells
    }
}
