//! `fissile apitoken`.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::{ArgGroup, Args, Subcommand};
use fissile_control::{api::NamedToken, home::PLATFORM_NAMESPACE};
use fissile_resources::{Query, Secret, is_dns_label};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    arguments::{
        flags::{DeleteFlags, OutputFlag},
        values,
    },
    output,
    platform::{Context, LocalPlatform, Platform},
};

pub(super) const EXAMPLES: &str = "\
Examples:
  fissile apitoken create --name dashboard --read-only > dashboard.kubeconfig
  fissile apitoken create --name shop-ci --namespaces shop --expires 720h > shop-ci.kubeconfig
  KUBECONFIG=shop-ci.kubeconfig fissile --kube-context fissile-shop-ci function list";

#[derive(Subcommand)]
pub(crate) enum ApiTokenCommand {
    /// Make a token, and print a kubeconfig that has it. It can't be shown again
    Create(CreateFlags),
    /// List tokens
    List(OutputFlag),
    /// Revoke a token
    Delete(DeleteFlags),
}

#[derive(Args)]
#[command(group = ArgGroup::new("rights").required(true).multiple(true))]
pub(crate) struct CreateFlags {
    /// The token's name, which refusals and admission reviews show
    #[arg(long)]
    name: String,
    /// It changes nothing, and reads neither secrets nor recordings
    #[arg(long, group = "rights")]
    read_only: bool,
    /// It works only in these namespaces
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', group = "rights")]
    namespaces: Vec<String>,
    /// How long it works, such as 720h [default: until it is deleted]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    expires: Option<Duration>,
}

impl ApiTokenCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let platform = context.platform().await?;
        let local =
            platform.local.as_ref().context("a cluster has its own users; give them rights with RBAC")?;
        match self {
            Self::Create(flags) => create(platform, local, flags).await,
            Self::List(output) => list(platform, &output).await,
            Self::Delete(flags) => delete(platform, &flags).await,
        }
    }
}

async fn create(platform: &Platform, local: &LocalPlatform, flags: CreateFlags) -> Result<()> {
    let name = &flags.name;
    ensure!(is_dns_label(name), "{name:?} is not a valid name: use lower-case letters, digits and hyphens");
    let (mut token, text) = NamedToken::generate(name);
    token.read_only = flags.read_only;
    for namespace in flags.namespaces.iter().map(|namespace| namespace.trim()) {
        ensure!(is_dns_label(namespace), "{namespace:?} is not a valid namespace");
        ensure!(NamedToken::may_be_granted(namespace), "the namespace {namespace:?} is the platform's own");
        token.namespaces.push(namespace.to_owned());
    }
    if let Some(lifetime) = flags.expires {
        ensure!(!lifetime.is_zero(), "--expires must be more than 0");
        token.expires = Some(Timestamp::now().checked_add(lifetime).context("--expires is too long")?);
    }

    let kubeconfig = kubeconfig(local, &token, &text)?;
    match platform.store.create(&token.to_secret()).await {
        Err(error) if error.is_already_exists() => bail!("token '{name}' exists already; delete it first"),
        created => _ = created?,
    }
    note!("token '{name}' created; keep what follows as secret as a password");
    output::print_bytes(output::to_yaml(&[kubeconfig])?.as_bytes())
}

fn kubeconfig(local: &LocalPlatform, token: &NamedToken, text: &str) -> Result<Value> {
    let ca_path = local.home()?.ca_certificate();
    let ca = std::fs::read(&ca_path).with_context(|| format!("can't read {}", ca_path.display()))?;
    let cluster = json!({
        "server": local.api_url.trim_end_matches('/'),
        "certificate-authority-data": BASE64_STANDARD.encode(ca),
    });
    let name = format!("fissile-{}", token.name);
    let namespace = token.namespaces.first().map_or("default", String::as_str);
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": text}}],
    }))
}

async fn list(platform: &Platform, output: &OutputFlag) -> Result<()> {
    let secrets: Vec<Secret> =
        platform.store.list(&Query::namespace(PLATFORM_NAMESPACE).labels(NamedToken::LABEL)).await?;
    let tokens: Vec<_> = secrets.iter().filter_map(NamedToken::from_secret).collect();

    output.format.print(tokens.iter().map(to_json).collect(), || {
        output::print_table(&["NAME", "ACCESS", "NAMESPACES", "EXPIRES"], tokens.iter().map(row));
    })
}

fn to_json(token: &NamedToken) -> Value {
    let NamedToken { name, read_only, namespaces, expires, .. } = token;
    json!({"name": name, "readOnly": read_only, "namespaces": namespaces, "expires": expires})
}

fn row(token: &NamedToken) -> Vec<String> {
    let access = if token.read_only { "read" } else { "read,write" };
    let namespaces = if token.namespaces.is_empty() { "*".into() } else { token.namespaces.join(",") };
    let expires = match token.expires {
        None => "never".into(),
        Some(time) if time <= Timestamp::now() => "expired".into(),
        Some(time) => format!("{time:.0}"),
    };
    vec![token.name.clone(), access.into(), namespaces, expires]
}

async fn delete(platform: &Platform, flags: &DeleteFlags) -> Result<()> {
    let name = &flags.name;
    match platform.store.delete::<Secret>(PLATFORM_NAMESPACE, &NamedToken::secret_name(name)).await {
        Ok(()) => say!("token '{name}' deleted"),
        Err(error) if !error.is_not_found() => return Err(error.into()),
        Err(_) => ensure!(flags.ignore_not_found, "token '{name}' not found"),
    }
    Ok(())
}
