//! The settings of the process backend.

use std::net::SocketAddr;
use std::path::PathBuf;

use fissile_environments::Installer;
use fissile_storage::ArchiveLoader;
use tokio::sync::mpsc;

use super::launch::ImageMapping;
use super::registry::HostInfo;
use crate::CallAccess;

/// Settings of [`Processes`](super::Processes).
#[derive(Debug)]
#[non_exhaustive]
pub struct Config {
    /// A folder that no other running daemon uses. The backend owns `run`, `compiled` and `next-port` in it.
    pub home: PathBuf,
    /// Fetches packages.
    pub loader: ArchiveLoader,
    /// The most hosts, generic ones included. By default it follows from the machine's memory.
    pub max_hosts: Option<usize>,
    /// Installs the bundled runtimes. By default they go to the user's cache folder.
    pub installer: Option<Installer>,
    /// A program that calls [`run_helper`](super::run_helper). By default the running one.
    pub helper: Option<PathBuf>,
    /// Whether to give hosts and builds a sandbox where Linux allows it, as is the default.
    pub sandbox: bool,
    /// Folders that the sandbox hides beside `home`. They must exist.
    pub hidden: Vec<PathBuf>,
    /// Files and folders under `/tmp`, `/var/tmp` or `/dev/shm` that every sandbox sees. They must exist.
    pub shared: Vec<PathBuf>,
    /// What stands for images. These come before the stock names.
    pub images: Vec<ImageMapping>,
    /// Gets each host as it is given its function, and each shared host as it starts. A host is left out
    /// if the channel is full.
    pub assigned_hosts: Option<mpsc::Sender<HostInfo>>,
    /// The router's public listener, which hosts find in `FISSILE_ROUTER_ADDRESS`.
    pub router_address: Option<SocketAddr>,
    /// How functions call one another. By default they are given no way to.
    pub calls: Option<CallAccess>,
}

impl Config {
    /// The default settings.
    pub fn new(home: impl Into<PathBuf>, loader: ArchiveLoader) -> Self {
        Self {
            home: home.into(),
            loader,
            max_hosts: None,
            installer: None,
            helper: None,
            sandbox: true,
            hidden: Vec::new(),
            shared: Vec::new(),
            images: Vec::new(),
            assigned_hosts: None,
            router_address: None,
            calls: None,
        }
    }
}
