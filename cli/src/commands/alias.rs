//! `fissile alias`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, Subcommand};
use fissile_control::versions::adopt;
use fissile_resources::{Function, FunctionAlias, Kind, Resource};

use super::resource::{self, ObjectEdit, TableRow};
use crate::{
    arguments::{
        flags::{DeleteFlags, Destination, GetFlags, ListFlags, MetadataFlags, WaitFlags},
        values,
    },
    objects::{aliases, conditions},
    output,
    platform::{Context, Platform},
};

const EXAMPLES: &str = "\
Examples:
  fissile alias create --name prod --function resize --version 3 --wait
  fissile alias create --name trial --function resize --version 3 --weight 90 --secondary-version 4";

#[derive(Subcommand)]
pub(crate) enum AliasCommand {
    /// Create an alias
    #[command(after_help = EXAMPLES)]
    #[command(group = ArgGroup::new("target").args(["version", "package_digest"]).required(true))]
    Create {
        /// The alias's name, such as prod
        #[arg(long)]
        name: String,
        /// The function
        #[arg(long, value_name = "NAME")]
        function: String,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        flags: AliasFlags,
    },
    /// Show an alias, with its conditions and the versions that it has left
    Get {
        #[command(flatten)]
        flags: GetFlags,
        #[command(flatten)]
        owner: OwnerFlag,
    },
    /// Move an alias to another version, or change its split
    Update {
        /// The alias's name
        #[arg(long)]
        name: String,
        #[command(flatten)]
        owner: OwnerFlag,
        #[command(flatten)]
        flags: AliasFlags,
    },
    /// Delete an alias. Its versions stay
    Delete {
        #[command(flatten)]
        flags: DeleteFlags,
        #[command(flatten)]
        owner: OwnerFlag,
    },
    /// List aliases
    List {
        /// Only those of this function
        #[arg(long, value_name = "NAME")]
        function: Option<String>,
        #[command(flatten)]
        list: ListFlags,
    },
    /// Wait until an alias meets a condition
    Wait {
        #[command(flatten)]
        flags: WaitFlags,
        #[command(flatten)]
        owner: OwnerFlag,
    },
}

#[derive(Args)]
pub(crate) struct OwnerFlag {
    /// The alias's function, if several have an alias of this name
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
}

impl OwnerFlag {
    async fn find(&self, context: &Context, name: &str) -> Result<FunctionAlias> {
        aliases::find(context.platform().await?, self.function.as_deref(), name).await
    }

    /// The name of the alias's object. For an alias that doesn't exist, it is no other function's.
    async fn object_name(&self, context: &Context, name: &str) -> Result<String> {
        let function = self.function.as_deref();
        Ok(match (aliases::find_if_exists(context.platform().await?, function, name).await?, function) {
            (Some(alias), _) => alias.name().to_owned(),
            (None, Some(function)) => format!("{function}.{}", aliases::short_name(function, name)),
            (None, None) => name.to_owned(),
        })
    }
}

impl AliasCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create { name, function, destination, flags } => {
                create(context, &name, &function, &flags, &destination).await
            }
            Self::Get { flags, owner } => {
                let alias = owner.find(context, &flags.name).await?;
                flags.output.format.print(alias.to_json(), || print_details(&alias))
            }
            Self::Update { name, owner, flags } => {
                let alias = owner.find(context, &name).await?;
                let written = resource::update(context, alias.name(), &flags).await?;
                if !flags.wait {
                    aliases::linger(context.platform().await?, &written).await;
                }
                flags.wait_if_asked(context, &written).await
            }
            Self::Delete { flags, owner } => {
                let name = owner.object_name(context, &flags.name).await?;
                resource::delete::<FunctionAlias>(context, &DeleteFlags { name, ..flags }).await
            }
            Self::List { function, list } => {
                let mut aliases = resource::select::<FunctionAlias>(context, &list).await?;
                if let Some(function) = function {
                    aliases.retain(|alias| alias.spec.function_name == function);
                }
                resource::print_objects(&aliases, list.output.format)
            }
            Self::Wait { flags, owner } => {
                let name = owner.object_name(context, &flags.name).await?;
                resource::wait(context, Kind::FUNCTION_ALIAS, &WaitFlags { name, ..flags }).await
            }
        }
    }
}

async fn create(
    context: &Context,
    name: &str,
    function: &str,
    flags: &AliasFlags,
    destination: &Destination,
) -> Result<()> {
    ensure!(!(flags.wait && destination.is_offline()), "--wait can't be used with --spec or --dry");
    let mut alias: FunctionAlias = resource::new_object(context, name, destination).await?;
    alias.spec.function_name = function.to_owned();

    if !destination.is_offline() {
        let platform = context.platform().await?;
        alias.metadata.name = Some(free_object_name(platform, function, name).await?);
        // The daemon would do this too, but a moment later.
        match platform.store.find::<Function>(&platform.namespace, function).await? {
            Some(owner) => adopt(&mut alias, &owner),
            None => warn!("function '{function}' does not exist in namespace '{}'", platform.namespace),
        }
    }
    let written = resource::create(context, alias, flags, destination).await?;
    flags.wait_if_asked(context, &written).await
}

/// `name`, or `<function>.<name>` if an alias of another function has that.
async fn free_object_name(platform: &Platform, function: &str, name: &str) -> Result<String> {
    let own = aliases::find_if_exists(platform, Some(function), name).await?;
    ensure!(own.is_none(), "function '{function}' already has an alias '{name}'; `alias update` moves it");

    let is_taken = platform.store.find::<FunctionAlias>(&platform.namespace, name).await?.is_some();
    Ok(if is_taken { format!("{function}.{name}") } else { name.to_owned() })
}

#[derive(Args)]
pub(crate) struct AliasFlags {
    /// The version that takes the requests: 3, v3 or its full name
    #[arg(long, conflicts_with = "package_digest")]
    version: Option<String>,
    /// Follow the newest version that has this digest, which need not exist yet
    #[arg(long, value_name = "sha256:HEX")]
    package_digest: Option<String>,
    /// The percentage of the requests that the first version gets
    #[arg(long, value_parser = clap::value_parser!(i64).range(0..=100))]
    weight: Option<i64>,
    /// The version that gets the rest
    #[arg(long, value_name = "VERSION")]
    secondary_version: Option<String>,
    /// End the split, so that the first version gets all the requests
    #[arg(long, conflicts_with_all = ["weight", "secondary_version"])]
    clear_weight: bool,
    /// Wait until the versions have loaded and take the requests, and fail if they can't
    #[arg(long)]
    wait: bool,
    /// How long --wait waits
    #[arg(long, value_parser = values::duration, default_value = "3m")]
    timeout: Duration,
    #[command(flatten)]
    metadata: MetadataFlags,
}

impl AliasFlags {
    async fn wait_if_asked(&self, context: &Context, alias: &FunctionAlias) -> Result<()> {
        if self.wait {
            aliases::wait_until_serving(context.platform().await?, alias, self.timeout).await?;
            say!("alias '{}' is serving", alias.name());
        }
        Ok(())
    }
}

impl ObjectEdit for AliasFlags {
    type Object = FunctionAlias;

    fn apply(&self, alias: &mut FunctionAlias) -> Result<()> {
        self.metadata.apply(&mut alias.metadata);
        let spec = &mut alias.spec;
        if let Some(version) = &self.version {
            spec.version = aliases::version_name(&spec.function_name, version);
            spec.package_digest.clear();
        }
        if let Some(digest) = &self.package_digest {
            spec.package_digest.clone_from(digest);
            spec.version.clear();
        }

        let promotes_secondary = self.version.is_some() && spec.version == spec.secondary_version;
        if self.clear_weight || promotes_secondary {
            spec.weight = None;
            spec.secondary_version.clear();
        }
        if let Some(version) = &self.secondary_version {
            spec.secondary_version = aliases::version_name(&spec.function_name, version);
        }
        spec.weight = self.weight.or(spec.weight);
        Ok(())
    }

    async fn check(&self, platform: &Platform, alias: &FunctionAlias) -> Result<()> {
        for version in [&self.version, &self.secondary_version].into_iter().flatten() {
            aliases::read_version(platform, &alias.spec.function_name, version).await?;
        }
        if alias.spec.weight.is_none() && self.secondary_version.is_some() {
            warn!("without --weight, the secondary version gets no requests");
        }
        Ok(())
    }
}

impl TableRow for FunctionAlias {
    const NOUN: &str = "alias";
    const COLUMNS: &[&str] = &[
        "FUNCTION",
        "VERSION",
        "PACKAGE-DIGEST",
        "WEIGHT",
        "SECONDARY-VERSION",
        "RESOLVED-VERSION",
        "READY",
    ];

    fn cells(&self) -> Vec<String> {
        let spec = &self.spec;
        vec![
            spec.function_name.clone(),
            spec.version.clone(),
            aliases::short_digest(&spec.package_digest),
            spec.weight.map(|weight| weight.to_string()).unwrap_or_default(),
            spec.secondary_version.clone(),
            self.status.resolved_version.clone(),
            conditions::readiness_with_reason(&self.status.conditions),
        ]
    }
}

fn print_details(alias: &FunctionAlias) {
    resource::print_object_table(std::slice::from_ref(alias));

    let status = &alias.status;
    if !status.conditions.is_empty() {
        say!("");
        let rows =
            status.conditions.iter().cloned().map(|it| vec![it.type_, it.status, it.reason, it.message]);
        output::print_table(&["CONDITION", "STATUS", "REASON", "MESSAGE"], rows);
    }
    if !status.history.is_empty() {
        say!("");
        let rows = status.history.iter().map(|entry| {
            vec![
                entry.version.clone(),
                aliases::short_digest(&entry.package_digest),
                entry.switched_at.clone(),
            ]
        });
        output::print_table(&["FORMER-VERSION", "DIGEST", "LEFT-AT"], rows);
    }
}
