//! The backend for one machine: hosts are processes, and end with the daemon.

pub(crate) mod client;
mod code;
mod host;
mod images;
mod memory;
mod output;
mod ports;
mod roster;
mod runtimes;
mod scratch;
mod supervisor;
mod view;
mod workbench;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use async_trait::async_trait;
use fissile_environments::Installer;
use fissile_storage::Loader;
use tokio::sync::mpsc;

use self::client::Address;
use self::host::Host;
pub use self::images::ImageMapping;
pub use self::output::{Chunk, Output};
use self::ports::Ports;
use self::roster::{Entry, Roster};
pub use self::roster::{HostInfo, Phase};
use self::runtimes::{Folders, Invocation, Program, Runtimes};
use self::scratch::Scratch;
use self::view::View;
pub use self::workbench::Workbench;
use crate::{Backend, Endpoint, EnvironmentPlan, Fault, HostId, Name, Notices, Reason, Survivor, Workload};

/// Acts as an instance's supervisor, or as the binary runtime, if this process was started for that.
/// A program that uses [`Processes`] calls it first in `main`, and exits with the code if it gets one.
pub fn run_helper() -> Option<std::process::ExitCode> {
    supervisor::supervise_if_requested().or_else(fissile_environments::binary::run_if_requested)
}

/// Settings of [`Processes`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Config {
    /// A folder that no other running daemon uses. The backend owns `run`, `compiled` and `next-port` in it.
    pub home: PathBuf,
    /// Fetches packages.
    pub loader: Loader,
    /// The most hosts, generic ones included. By default it follows from the machine's memory.
    pub max_hosts: Option<usize>,
    /// Installs the bundled runtimes. By default they go to the user's cache folder.
    pub installer: Option<Installer>,
    /// A program that calls [`run_helper`]. By default the running one.
    pub helper: Option<PathBuf>,
    /// Whether to run hosts and builds in bubblewrap where it works, as is the default.
    pub sandbox: bool,
    /// Folders that the sandbox hides beside `home`. They must exist.
    pub hidden: Vec<PathBuf>,
    /// What stands for images. These come before the stock names.
    pub images: Vec<ImageMapping>,
    /// Is sent each host as it is given its function, or a shared one as it starts, unless it is full.
    pub employed: Option<mpsc::Sender<HostInfo>>,
}

impl Config {
    /// The default settings.
    pub fn new(home: impl Into<PathBuf>, loader: Loader) -> Self {
        Self {
            home: home.into(),
            loader,
            max_hosts: None,
            installer: None,
            helper: None,
            sandbox: true,
            hidden: Vec::new(),
            images: Vec::new(),
            employed: None,
        }
    }
}

/// Runs hosts as local processes.
pub struct Processes {
    helper: PathBuf,
    max_hosts: Option<usize>,
    scratch: Scratch,
    view: Option<View>,
    /// Where sandboxing runtimes keep what they compile, across restarts.
    compiled: PathBuf,
    runtimes: Runtimes,
    code: code::Cache,
    ports: Mutex<Ports>,
    gauge: Mutex<memory::Gauge>,
    roster: Arc<Mutex<Roster>>,
    notices: OnceLock<Notices>,
    employed: Option<mpsc::Sender<HostInfo>>,
}

impl Processes {
    /// Removes what an earlier daemon left in the folder, and prepares it for this one.
    pub fn new(config: Config) -> io::Result<Self> {
        let helper = match config.helper {
            Some(helper) => helper,
            // This still names the running program after an upgrade has replaced its file.
            None if cfg!(target_os = "linux") => "/proc/self/exe".into(),
            None => std::env::current_exe()?,
        };
        // The sandbox knows folders by their real paths.
        let home = std::fs::create_dir_all(&config.home).and_then(|()| config.home.canonicalize())?;
        let scratch = Scratch::create(&home.join("run"))?;
        let hidden = [vec![home.clone(), scratch.plain().to_owned()], config.hidden].concat();
        Ok(Self {
            helper,
            max_hosts: config.max_hosts,
            view: config.sandbox.then(|| View::find(&hidden)).flatten(),
            runtimes: Runtimes::new(config.installer, config.images),
            code: code::Cache::new(scratch.code(), config.loader),
            scratch,
            compiled: home.join("compiled"),
            ports: Mutex::new(Ports::new(home.join("next-port"))),
            gauge: Mutex::default(),
            roster: Arc::default(),
            notices: OnceLock::new(),
            employed: config.employed,
        })
    }

    /// The hosts that are running, and the last few that have ended.
    pub fn hosts(&self) -> Vec<HostInfo> {
        lock(&self.roster).all()
    }

    fn spawn(
        &self,
        id: HostId,
        environment: &Arc<EnvironmentPlan>,
        program: &Program,
    ) -> io::Result<Arc<Host>> {
        let number = lock(&self.roster).next_number();
        let (invocation, address) = match program {
            Program::Bundled(installed) => {
                let socket = self.scratch.socket(number)?;
                (Invocation::bundled(installed, &socket, environment.shared), Address::Unix(socket))
            }
            Program::Local(words) => {
                let address = lock(&self.ports).take()?;
                (Invocation::local(words, address.port()), Address::Tcp(address))
            }
        };
        let folders = Folders::create(self.scratch.folder(number))?;
        let mut invocation = invocation.complete(&environment.resource, &folders);
        if environment.sandboxed {
            invocation.variables.push(("FISSILE_RUNTIME_CACHE".into(), self.compiled.clone().into()));
        }
        if let Some(mut view) = self.view.clone() {
            // All packages are in reach from the start, so that a load has only a link to make.
            let (plain, code) = (self.scratch.plain_folder(number), self.scratch.code());
            let mut kept: Vec<&Path> = vec![&folders.root, &code];
            if let Program::Bundled(installed) = program {
                kept.extend(installed.folders().iter().map(PathBuf::as_path));
                kept.extend((plain != folders.root).then_some(&*plain));
            }
            if environment.sandboxed {
                std::fs::create_dir_all(&self.compiled)?;
                kept.push(&self.compiled);
            }
            kept.into_iter().for_each(|folder| view.keep(folder));
            view.mount(&folders.user_code, view::USER_CODE);
            view.mount(&folders.secrets, view::SECRETS);
            view.mount(&folders.configs, view::CONFIGS);
            invocation.words = view.around(invocation.words);
        }
        let (roster, notices, root) =
            (self.roster.clone(), self.notices.get().cloned(), folders.root.clone());
        let on_end = move |cause| {
            lock(&roster).set_phase(id, Phase::Failed);
            notices.into_iter().for_each(|notices| notices.host_exited(id, &cause));
        };
        let host = Host::spawn(&self.helper, invocation, address, folders, on_end);
        let host = host.inspect_err(|_| _ = std::fs::remove_dir_all(root))?;
        let info = HostInfo {
            name: format!("{}-{}-{number}", environment.name.name, self.scratch.run),
            environment: environment.clone(),
            workload: None,
            address: host.address.to_string(),
            since: jiff::Timestamp::now(),
            phase: Phase::Starting,
            output: host.output.clone(),
        };
        if environment.shared {
            self.announce(&info);
        }
        lock(&self.roster).live.insert(id, Entry { host: host.clone(), info, code: Default::default() });
        Ok(host)
    }

    fn announce(&self, host: &HostInfo) {
        self.employed.iter().for_each(|listener| _ = listener.try_send(host.clone()));
    }

    /// Records that a host is to run a function, and names the endpoint.
    fn assign(&self, id: HostId, workload: &Arc<Workload>) -> Option<(Arc<Host>, Endpoint)> {
        let mut roster = lock(&self.roster);
        let number = roster.next_number();
        let Entry { info, .. } = roster.live.get_mut(&id)?;
        let mut endpoint = Endpoint::new(&info.name, &info.address);
        endpoint.http2 = workload.http2;
        if info.environment.shared {
            endpoint.id = format!("{}-{number}", info.name);
            endpoint.selector = number.to_string();
        } else {
            (info.workload, info.since) = (Some(workload.clone()), jiff::Timestamp::now());
            self.announce(info);
            roster.set_phase(id, Phase::Starting);
        }
        Some((roster.live.get(&id)?.host.clone(), endpoint))
    }
}

#[async_trait]
impl Backend for Processes {
    async fn open(&self, notices: Notices) -> Vec<Survivor> {
        _ = self.notices.set(notices);
        Vec::new()
    }

    async fn prepare_environment(&self, environment: &Arc<EnvironmentPlan>) -> Result<(), Fault> {
        let slow = || self.notices.get().into_iter().for_each(|notices| notices.installing(environment));
        self.runtimes.resolve(environment, slow).await.map(drop)
    }

    async fn prepare_workload(&self, workload: &Workload) {
        self.code.keep(workload).await;
    }

    async fn remove_function(&self, function: &Name) {
        self.code.release(function);
    }

    async fn start_host(&self, id: HostId, environment: &Arc<EnvironmentPlan>) -> Result<(), Fault> {
        let program = self.runtimes.resolve(environment, || ()).await?;
        let host = self.spawn(id, environment, &program);
        let host = host.map_err(|error| {
            Fault::new(Reason::RuntimeStartFailed, format!("can't start a process: {error}"))
        })?;
        host.ready().await?;
        lock(&self.roster).set_phase(id, Phase::Ready);
        Ok(())
    }

    async fn stop_host(&self, id: HostId) {
        let entry = lock(&self.roster).retire(id);
        if let Some(entry) = entry {
            entry.host.stop().await;
        }
    }

    async fn load(&self, id: HostId, workload: &Arc<Workload>) -> Result<Endpoint, Fault> {
        let gone = || Fault::new(Reason::SpecializationFailed, "the runtime has stopped");
        let (host, endpoint) = self.assign(id, workload).ok_or_else(gone)?;
        let load = async {
            let (path, code) = self.code.get(workload).await?;
            host.load(workload, &path, &endpoint.selector).await.map(|()| code)
        };
        let code = load.await;
        let mut roster = lock(&self.roster);
        if !workload.environment.shared {
            roster.set_phase(id, if code.is_ok() { Phase::Ready } else { Phase::Failed });
        }
        let code = code?;
        roster.live.get_mut(&id).ok_or_else(gone)?.code.insert(endpoint.id.clone(), code);
        Ok(endpoint)
    }

    async fn unload(&self, id: HostId, endpoint: &Endpoint) {
        let found = lock(&self.roster)
            .live
            .get_mut(&id)
            .map(|it| (it.host.clone(), it.info.environment.sandboxed, it.code.remove(&endpoint.id)));
        if let Some((host, sandboxed, _code)) = found
            && let Err(error) = host.unload(&endpoint.selector, sandboxed).await
        {
            tracing::warn!(endpoint = endpoint.id, "a function could not be unloaded: {error}");
        }
    }

    fn capacity(&self) -> usize {
        self.max_hosts.unwrap_or_else(|| lock(&self.gauge).capacity(|| lock(&self.roster).live.len()))
    }

    fn hosts_outlive_daemon(&self) -> bool {
        false
    }

    async fn close(&self) {
        let live = std::mem::take(&mut lock(&self.roster).live);
        futures_util::future::join_all(live.values().map(|entry| entry.host.stop())).await;
        self.scratch.remove();
    }
}

/// No update under these locks can be left half done by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
