//! `fissile function state`: reads and writes a keyspace as an administrator.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};
use fissile_resources::{Function, Resource, StateSpec};
use http::Method;
use serde_json::{Value, json};

use crate::{
    arguments::{flags::OutputFlag, values},
    input, json, objects,
    output::{self, Format},
    platform::{Context, Platform, WorkClient, WorkRequest},
};

const VERSION_HEADER: &str = "x-fission-state-version";
const TTL_HEADER: &str = "x-fission-state-ttl";
const PAGE_SIZE: u32 = 1000;

pub(super) const EXAMPLES: &str = "\
Examples:
  fissile function state set --name cart --key user/7 --value '{\"items\": []}' --ttl 1h
  fissile function state get --name cart --key user/7
  fissile function state increment --name cart --key visits
  fissile function state list --keyspace sessions --prefix user/";

#[derive(Subcommand)]
pub(crate) enum StateCommand {
    /// Print a key's value, and its version on standard error
    Get(KeyFlags),
    /// Write a key's value
    Set {
        #[command(flatten)]
        key: KeyFlags,
        /// The value
        #[arg(long, allow_hyphen_values = true, required_unless_present = "from_file")]
        value: Option<String>,
        /// A file with the value, or /dev/stdin
        #[arg(long, value_name = "PATH", conflicts_with = "value")]
        from_file: Option<PathBuf>,
        /// How long the key lasts; 0s means for ever [default: the keyspace's]
        #[arg(long, value_name = "DURATION", value_parser = values::duration_text)]
        ttl: Option<String>,
        /// Write only if the key has this version; 0 means only if it is absent
        #[arg(long, value_name = "VERSION")]
        if_version: Option<u64>,
    },
    /// Delete a key
    Delete {
        #[command(flatten)]
        key: KeyFlags,
        /// Delete only if the key has this version
        #[arg(long, value_name = "VERSION", value_parser = clap::value_parser!(u64).range(1..))]
        if_version: Option<u64>,
    },
    /// Add to a key's whole number, which starts at 0, and print the sum
    Increment {
        #[command(flatten)]
        key: KeyFlags,
        /// What to add; it may be negative
        #[arg(long, value_name = "N", default_value_t = 1, allow_hyphen_values = true)]
        by: i64,
        /// How long the key lasts, if it is new [default: the keyspace's]
        #[arg(long, value_name = "DURATION", value_parser = values::duration_text)]
        ttl: Option<String>,
    },
    /// List the keys, one on each line
    List {
        #[command(flatten)]
        keyspace: KeyspaceFlags,
        /// Only the keys that start with this
        #[arg(long, allow_hyphen_values = true)]
        prefix: Option<String>,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// Delete every key, also for the other functions that share the keyspace
    Clear(KeyspaceFlags),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct KeyspaceFlags {
    /// The function whose keyspace it is
    #[arg(long)]
    name: Option<String>,
    /// The keyspace itself, which no function need name
    #[arg(long, value_name = "NAME")]
    keyspace: Option<String>,
}

#[derive(Args)]
pub(crate) struct KeyFlags {
    #[command(flatten)]
    keyspace: KeyspaceFlags,
    /// The key
    #[arg(long, allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    key: String,
}

struct Keyspace {
    client: WorkClient,
    namespace: String,
    name: String,
}

impl StateCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let platform = match self {
            Self::Get(_) | Self::List { .. } => context.platform().await?,
            _ => context.platform_for_writing().await?,
        };
        match self {
            Self::Get(KeyFlags { keyspace, key }) => {
                let keyspace = keyspace.open(platform).await?;
                let answer = keyspace.request(Method::GET, &["state", &key]).send().await?;
                // The version comes first, since the value need not end its line.
                note!("version: {}", answer.header(VERSION_HEADER));
                output::print_payload(&answer.body)?;
            }
            Self::Set { key: KeyFlags { keyspace, key }, value, from_file, ttl, if_version } => {
                let value = match from_file {
                    Some(path) => input::read_bytes(&path, StateSpec::LARGEST_VALUE_BYTES.into())?,
                    None => value.unwrap_or_default().into_bytes(),
                };
                let keyspace = keyspace.open(platform).await?;
                let request = keyspace
                    .request(Method::PUT, &["state", &key])
                    .header_if_given(TTL_HEADER, ttl)
                    .header_if_given("if-match", if_version)
                    .body("application/octet-stream", value);
                let answer = request.send().await?;
                say!("key set");
                note!("version: {}", answer.header(VERSION_HEADER));
            }
            Self::Delete { key: KeyFlags { keyspace, key }, if_version } => {
                let keyspace = keyspace.open(platform).await?;
                let request = keyspace.request(Method::DELETE, &["state", &key]);
                request.header_if_given("if-match", if_version).send().await?;
                say!("key deleted");
            }
            Self::Increment { key: KeyFlags { keyspace, key }, by, ttl } => {
                let keyspace = keyspace.open(platform).await?;
                let request = keyspace.request(Method::POST, &["state", &key, "increment"]);
                let answer: Value =
                    request.header_if_given(TTL_HEADER, ttl).json_body(&json!({"by": by})).json().await?;
                say!("{}", answer["value"]);
                note!("version: {}", answer["version"]);
            }
            Self::List { keyspace, prefix, output } => {
                keyspace.open(platform).await?.list(prefix.as_deref(), output.format).await?;
            }
            Self::Clear(keyspace) => {
                let keyspace = keyspace.open(platform).await?;
                keyspace.check_exists(platform).await?;
                keyspace.request(Method::DELETE, &["state"]).send().await?;
                say!("keyspace '{}' cleared", keyspace.name);
            }
        }
        Ok(())
    }
}

impl KeyspaceFlags {
    async fn open(self, platform: &Platform) -> Result<Keyspace> {
        let name = match self.name {
            Some(name) => {
                let function: Function = objects::read(platform, &name).await?;
                let state = function.spec.state.with_context(|| {
                    format!(
                        "function '{name}' has no state; give it some with \
                         `fissile function update --name {name} --state`, or use --keyspace"
                    )
                })?;
                state.effective_keyspace(&name).to_owned()
            }
            None => self.keyspace.unwrap_or_default(),
        };
        let client = WorkClient::connect_to_state(platform).await?;
        Ok(Keyspace { client, namespace: platform.namespace.clone(), name })
    }
}

impl Keyspace {
    fn request(&self, method: Method, path: &[&str]) -> WorkRequest<'_> {
        let request = self.client.request(method, path);
        request.query("scope-namespace", &self.namespace).query("scope-keyspace", &self.name)
    }

    /// Refuses a name that is probably misspelled.
    async fn check_exists(&self, platform: &Platform) -> Result<()> {
        let page: Value = self.request(Method::GET, &["state"]).query("limit", 1).json().await?;
        if !json::items(&page["keys"]).is_empty() {
            return Ok(());
        }
        let names_it = |function: &Function| {
            let state = function.spec.state.as_ref();
            state.is_some_and(|state| state.effective_keyspace(function.name()) == self.name)
        };
        let functions: Vec<Function> = platform.store.list(&platform.namespace_query()).await?;
        ensure!(
            functions.iter().any(names_it),
            "keyspace '{}' has no keys, and no function in namespace '{}' names it",
            self.name,
            self.namespace
        );
        Ok(())
    }

    /// Lines are printed as their pages arrive, while JSON and YAML wait for the last.
    async fn list(&self, prefix: Option<&str>, format: Format) -> Result<()> {
        let mut all_keys = Vec::new();
        let mut cursor = None;
        loop {
            let request = self.request(Method::GET, &["state"]).query("limit", PAGE_SIZE);
            let page: Value =
                request.query_if_given("prefix", prefix).query_if_given("cursor", cursor).json().await?;
            for key in json::items(&page["keys"]) {
                match format {
                    Format::Table => output::try_print_line(&output::on_one_line(&json::text(key)))?,
                    _ => all_keys.push(key.clone()),
                }
            }
            cursor = Some(json::text(&page["cursor"])).filter(|cursor| !cursor.is_empty());
            if cursor.is_none() {
                return format.print(all_keys.into(), || ());
            }
        }
    }
}
