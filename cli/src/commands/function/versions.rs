//! `fissile function publish`, `versions` and `gc-versions`.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::{Args, ValueEnum};
use fissile_control::versions::{self, Collection, Publication, PublishError, alias_targets};
use fissile_resources::{Function, FunctionAlias, FunctionVersion, Resource};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    arguments::values,
    objects::{self, PollBackoff, aliases},
    output::{self, Format},
    platform::Platform,
};

const COLUMNS: [&str; 7] = ["NAME", "SEQUENCE", "DIGEST", "PUBLISHED", "ALIASED-BY", "AGE", "DESCRIPTION"];

/// The usual formats, and one for scripts that pass a version on.
#[derive(Clone, Copy, Default, ValueEnum)]
enum VersionFormat {
    #[default]
    #[value(alias = "wide")]
    Table,
    Json,
    Yaml,
    Name,
}

impl VersionFormat {
    fn print(self, versions: &[FunctionVersion], json: Value, print_as_table: impl FnOnce()) -> Result<()> {
        match self {
            Self::Table => Format::Table.print(json, print_as_table),
            Self::Json => Format::Json.print(json, print_as_table),
            Self::Yaml => Format::Yaml.print(json, print_as_table),
            Self::Name => {
                versions.iter().for_each(|version| say!("{}", version.name()));
                Ok(())
            }
        }
    }
}

#[derive(Args)]
#[command(
    after_help = "Example:\n  fissile function publish --name resize --description 'Keeps the ratio' --wait"
)]
pub(crate) struct PublishFlags {
    /// The function's name
    #[arg(long)]
    name: String,
    /// A note to keep with the version
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// If the package is being built, wait for that
    #[arg(long)]
    wait: bool,
    /// How long --wait waits
    #[arg(long, value_parser = values::duration, default_value = "10m")]
    timeout: Duration,
    /// How to print
    #[arg(short = 'o', long = "output", value_enum, default_value_t)]
    format: VersionFormat,
}

impl PublishFlags {
    pub(super) async fn run(self, platform: &Platform) -> Result<()> {
        let Publication { version, is_new } = self.publish(platform).await?;
        if !is_new && self.description.is_some() {
            note!("The description was not used, since no version was made.");
        }
        let outcome = if is_new { "created" } else { "unchanged" };
        let print_outcome = || say!("{outcome} {}", version.name());
        self.format.print(std::slice::from_ref(&version), version.to_json(), print_outcome)
    }

    async fn publish(&self, platform: &Platform) -> Result<Publication> {
        let name = &self.name;
        objects::read::<Function>(platform, name).await?;

        let start = tokio::time::Instant::now();
        let mut backoff = PollBackoff::new();
        loop {
            let description = self.description.as_deref();
            let error = match versions::publish(&platform.store, &platform.namespace, name, description).await
            {
                Ok(publication) => return Ok(publication),
                Err(error) => error,
            };
            match &error {
                PublishError::BuildPending(_) if !self.wait => bail!("{error}; --wait waits for the build"),
                PublishError::BuildPending(_) if start.elapsed() >= self.timeout => {
                    bail!("timed out: {error}")
                }
                PublishError::BuildPending(_) => backoff.sleep().await,
                PublishError::BuildFailed(package) => {
                    bail!("{error}; `fissile package info --name {package}` shows its log")
                }
                _ => return Err(anyhow!(error).context(format!("can't publish function '{name}'"))),
            }
        }
    }
}

#[derive(Args)]
pub(crate) struct ListVersionsFlags {
    /// The function's name
    #[arg(long)]
    name: String,
    /// How to print
    #[arg(short = 'o', long = "output", value_enum, default_value_t)]
    format: VersionFormat,
}

impl ListVersionsFlags {
    pub(super) async fn run(self, platform: &Platform) -> Result<()> {
        let function = objects::read(platform, &self.name).await?;
        let versions = versions::list(&platform.store, &function).await?;
        let mut aliases: Vec<FunctionAlias> = platform.store.list(&platform.namespace_query()).await?;
        aliases.retain(|alias| alias.spec.function_name == self.name);

        let json = versions.iter().map(FunctionVersion::to_json).collect();
        let rows = versions.iter().map(|version| row(version, &aliases));
        self.format.print(&versions, json, || output::print_table(&COLUMNS, rows))
    }
}

fn row(version: &FunctionVersion, aliases: &[FunctionAlias]) -> Vec<String> {
    let holders = aliases.iter().filter(|alias| alias_targets(alias).contains(&version.name()));
    let holders: Vec<_> = holders.map(FunctionAlias::alias_name).collect();
    vec![
        version.name().to_owned(),
        version.spec.sequence.to_string(),
        aliases::short_digest(&version.spec.package_digest),
        version.spec.published_at.clone(),
        holders.join(","),
        version.created().map(age).unwrap_or_default(),
        version.annotation(FunctionVersion::DESCRIPTION).unwrap_or_default().to_owned(),
    ]
}

/// In the largest unit that gives at least 2.
fn age(created: Timestamp) -> String {
    let elapsed = Timestamp::now().duration_since(created);
    match elapsed.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        _ if elapsed.as_hours() < 2 => format!("{}m", elapsed.as_mins()),
        _ if elapsed.as_hours() < 48 => format!("{}h", elapsed.as_hours()),
        _ => format!("{}d", elapsed.as_hours() / 24),
    }
}

#[derive(Args)]
pub(crate) struct CollectFlags {
    /// The function's name
    #[arg(long)]
    name: String,
    /// How many of the newest to keep, at least 1 [default: the function's --retain-versions, or 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,
}

impl CollectFlags {
    pub(super) async fn run(self, platform: &Platform) -> Result<()> {
        let function: Function = objects::read(platform, &self.name).await?;
        let retain = function.spec.versioning.clone().unwrap_or_default().effective_retain();
        let keep = self.keep.map_or(retain, |keep| keep as usize);
        let Collection { deleted, skipped, retained } =
            versions::collect(&platform.store, &function, keep).await?;
        say!("deleted {deleted}, skipped {skipped}, retained {retained}");
        Ok(())
    }
}
