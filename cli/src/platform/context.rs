//! Chooses the platform that a command talks to, and connects to its resource API.

use std::{cell::Cell, path::PathBuf, time::Duration};

use anyhow::{Context as _, Result, anyhow, ensure};
use fissile_control::home::{self, Home};
use fissile_resources::Store;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use tokio::sync::OnceCell;

use super::{connection::Platform, local::LocalPlatform};
use crate::{
    arguments::flags::GlobalFlags,
    input::{MIB, variable},
    output::{self, Verbosity},
};

const MAX_KUBECONFIG_BYTES: u64 = 32 * MIB;
/// What the local API has in the version that it reports, and Kubernetes has not.
const LOCAL_VERSION_MARK: &str = "+fissile.";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Connects on first use, so that commands that only work on files need no platform.
pub(crate) struct Context {
    globals: GlobalFlags,
    platform: OnceCell<Platform>,
    has_announced_platform: Cell<bool>,
}

/// A platform that has been chosen and not yet connected to.
struct Target {
    config: Config,
    description: String,
    local: Option<LocalPlatform>,
}

impl Context {
    pub(crate) fn new(globals: GlobalFlags) -> Self {
        Self { globals, platform: OnceCell::new(), has_announced_platform: Cell::new(false) }
    }

    /// A context in which a file's namespace counts, unless the user has given `-n`.
    pub(crate) fn with_default_namespace(&self, namespace: Option<String>) -> Self {
        let mut globals = self.globals.clone();
        globals.namespace = globals.namespace.or(namespace);
        Self::new(globals)
    }

    /// The namespace that the user asked for, if they did.
    pub(crate) fn requested_namespace(&self) -> Option<String> {
        let from_flag = self.globals.namespace.clone().filter(|namespace| !namespace.is_empty());
        from_flag.or_else(|| variable("FISSION_DEFAULT_NAMESPACE"))
    }

    /// Whether the user has asked for one namespace. `-n ''` counts, and means the default one.
    pub(crate) fn names_namespace(&self) -> bool {
        self.globals.namespace.is_some() || self.requested_namespace().is_some()
    }

    /// Whether the user has asked for a cluster by name.
    pub(crate) fn names_cluster(&self) -> bool {
        self.globals.kube_context.is_some()
    }

    pub(crate) async fn platform(&self) -> Result<&Platform> {
        self.platform.get_or_try_init(|| self.connect()).await
    }

    /// The platform, for a command that changes it. The user is told once which one that is.
    pub(crate) async fn platform_for_writing(&self) -> Result<&Platform> {
        let platform = self.platform().await?;
        if !self.has_announced_platform.replace(true) {
            note!("Using {}, namespace '{}'", platform.description, platform.namespace);
        }
        Ok(platform)
    }

    async fn connect(&self) -> Result<Platform> {
        fissile_storage::install_crypto();
        let Target { mut config, description, mut local } = match self.local_home()? {
            Some(home) => local_target(home).await?,
            None => cluster_target(self.globals.kube_context.clone()).await?,
        };
        config.connect_timeout = Some(CONNECT_TIMEOUT);

        let namespace = self.requested_namespace().unwrap_or_else(|| config.default_namespace.clone());
        ensure!(fissile_resources::is_dns_label(&namespace), "{namespace:?} is not a valid namespace");

        let address = config.cluster_url.to_string();
        let kube =
            kube::Client::try_from(config.clone()).with_context(|| format!("can't use {description}"))?;
        output::print_stderr(Verbosity::Verbose, &format!("The API of {description} is at {address}"));
        if local.is_none() {
            let version = server_version(&kube).await.with_context(|| {
                format!("can't reach {description} at {address} (`fissile up` starts a local platform)")
            })?;
            if version.contains(LOCAL_VERSION_MARK) {
                local = Some(LocalPlatform::new(None, &config));
            }
        }

        let store = Store::kubernetes(kube.clone());
        Ok(Platform { store, kube, namespace, description, local, storage: OnceCell::new() })
    }

    /// The local platform's folder, if the command is for the local platform.
    fn local_home(&self) -> Result<Option<Home>> {
        if self.names_cluster() {
            return Ok(None);
        }
        let has_home_variable = std::env::var_os(home::VARIABLE).is_some_and(|value| !value.is_empty());
        if !self.globals.local && !has_home_variable {
            return Ok(Home::locate().ok().filter(Home::is_running));
        }

        let home = Home::locate()?;
        ensure!(
            home.is_running(),
            "the local platform in {:?} is not running; start it with `fissile up`",
            home.path()
        );
        Ok(Some(home))
    }
}

async fn local_target(home: Home) -> Result<Target> {
    let kubeconfig = Kubeconfig::read_from(home.kubeconfig())?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // HTTPS_PROXY is not for this machine's own ports.
    config.proxy_url = None;

    let local = LocalPlatform::new(Some(home), &config);
    Ok(Target { config, description: "the local platform".into(), local: Some(local) })
}

/// The cluster of the requested kubeconfig context, else of the current one, else of this pod.
async fn cluster_target(requested_context: Option<String>) -> Result<Target> {
    check_kubeconfig_sizes()?;
    let kubeconfig = match Kubeconfig::read() {
        Ok(kubeconfig) => kubeconfig,
        Err(error) if requested_context.is_some() => return Err(error).context("can't read the kubeconfig"),
        Err(error) => {
            let config = Config::incluster().map_err(|_| {
                anyhow!("no platform found: start one with `fissile up`, or set KUBECONFIG ({error})")
            })?;
            return Ok(Target { config, description: "this pod's cluster".into(), local: None });
        }
    };

    let name =
        requested_context.or_else(|| kubeconfig.current_context.clone()).filter(|name| !name.is_empty());
    let name = name.context("no platform found: start one with `fissile up`, or use --kube-context")?;
    let options = KubeConfigOptions { context: Some(name.clone()), ..KubeConfigOptions::default() };
    let config = Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .with_context(|| format!("can't use kube context '{name}'"))?;
    Ok(Target { config, description: format!("cluster '{name}'"), local: None })
}

/// Fails only if no connection can be made. The version is empty if the API server refuses to tell it.
async fn server_version(kube: &kube::Client) -> Result<String> {
    match kube.apiserver_version().await {
        Ok(version) => Ok(version.git_version),
        Err(error @ (kube::Error::Service(_) | kube::Error::HyperError(_))) => {
            let error = anyhow::Error::new(error);
            Err(anyhow!("{}", error.root_cause()))
        }
        Err(_) => Ok(String::new()),
    }
}

/// `kube` reads these files whole, however large they are.
fn check_kubeconfig_sizes() -> Result<()> {
    let paths: Vec<PathBuf> = match variable("KUBECONFIG") {
        Some(list) => std::env::split_paths(&list).collect(),
        None => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
    };
    for path in paths {
        let size = path.metadata().map_or(0, |metadata| metadata.len());
        let limit = MAX_KUBECONFIG_BYTES / MIB;
        ensure!(size <= MAX_KUBECONFIG_BYTES, "{}: larger than the limit of {limit} MiB", path.display());
    }
    Ok(())
}
