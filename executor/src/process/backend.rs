//! The [`Backend`] that runs hosts as local processes.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use fissile_resources::Environment;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::build_sandbox::BuildSandbox;
use super::code::{CodeCache, UnpackedCode, save_bytecode};
use super::config::Config;
use super::folders::{RunFolder, Volume};
use super::host::Host;
use super::launch::{HostStarter, ImageSubstitute, Isolation, Launcher, RuntimeProgram, RuntimeResolver};
use super::load::{FunctionLoad, remove_function_files, unload};
use super::memory::MemorySample;
use super::memory_monitor::MemoryMonitor;
use super::registry::{HostInfo, HostRegistry, LiveHost, Phase};
use super::sandbox::FilesystemView;
use super::stopper::HostStopper;
use super::templates::{TemplateCache, TemplateKey, TemplateOwner};
use crate::load_extras::LoadExtras;
use crate::{
    Backend, CallAccess, Endpoint, EnvironmentPlan, Fault, HostId, Memory, Name, Notices, Reason, Survivor,
    Workload,
};

/// The limit on open files is raised no higher than this.
const MAX_OPEN_FILES: u64 = 1 << 20;

/// Runs hosts as local processes.
pub struct Processes {
    launcher: Arc<Launcher>,
    starter: HostStarter,
    stopper: HostStopper,
    templates: Arc<TemplateCache>,
    code_cache: CodeCache,
    registry: Arc<Mutex<HostRegistry>>,
    memory_monitor: Arc<MemoryMonitor>,
    max_hosts: Option<usize>,
    /// It is set when the backend is opened.
    notices: OnceLock<Notices>,
    assigned_hosts: Option<mpsc::Sender<HostInfo>>,
    calls: Option<CallAccess>,
}

impl Processes {
    /// Removes what an earlier daemon left in the folder, and prepares it for this one.
    pub fn new(config: Config) -> io::Result<Self> {
        let helper = match config.helper {
            Some(helper) => helper,
            None => running_program()?,
        };
        std::fs::create_dir_all(&config.home)?;
        // The sandbox knows folders by their real paths.
        let home = config.home.canonicalize()?;
        let run_folder = RunFolder::create(&home.join("run"))?;

        let isolation = if config.sandbox {
            let mut hidden = vec![home.clone(), run_folder.shell_safe_base().to_owned()];
            hidden.extend(config.hidden);
            let view = FilesystemView::new(&run_folder.base(), &hidden, &config.shared)?;
            Isolation::detect(&helper, &run_folder, view)
        } else {
            Isolation::turned_off()
        };
        raise_open_file_limit();

        let code_cache = CodeCache::new(run_folder.code_folder(), config.loader);
        let runtimes = RuntimeResolver::new(config.installer, config.images);
        let calls = config.calls.clone();
        let launcher =
            Launcher::new(&home, helper, run_folder, isolation, runtimes, config.router_address, calls);
        let launcher = Arc::new(launcher);
        let templates = Arc::new(TemplateCache::new());
        let registry = Arc::new(Mutex::new(HostRegistry::default()));
        Ok(Self {
            starter: HostStarter::new(launcher.clone(), templates.clone()),
            stopper: HostStopper::default(),
            memory_monitor: MemoryMonitor::new(registry.clone(), templates.clone()),
            launcher,
            templates,
            code_cache,
            registry,
            max_hosts: config.max_hosts,
            notices: OnceLock::new(),
            assigned_hosts: config.assigned_hosts,
            calls: config.calls,
        })
    }

    /// The hosts that are running, and the last few that have ended.
    pub fn hosts(&self) -> Vec<HostInfo> {
        self.registry.lock().list()
    }

    /// Prepares a build with the tools that stand for the environment's builder image. If they must
    /// be installed and that takes long, it calls `slow`. `variables` are the
    /// [builder's](crate::builder_variables).
    pub async fn build_sandbox(
        &self,
        environment: &Environment,
        variables: BTreeMap<String, String>,
        slow: impl FnOnce(),
    ) -> Result<BuildSandbox, Fault> {
        BuildSandbox::create(&self.launcher, environment, variables, slow).await
    }

    /// Changes with the tools that [`build_sandbox`](Self::build_sandbox) would use, which it installs likewise.
    pub async fn builder_identity(
        &self,
        environment: &Environment,
        slow: impl FnOnce(),
    ) -> Result<String, Fault> {
        let runtimes = &self.launcher.runtimes;
        match runtimes.resolve_builder_image(&environment.spec.builder.image)? {
            // The names of a runtime's folders have a hash of its interpreter's identity.
            ImageSubstitute::Bundled(runtime) => {
                let installed = runtimes.ensure_installed(runtime, slow).await?;
                Ok(installed.folders().iter().map(|folder| folder.to_string_lossy()).collect())
            }
            ImageSubstitute::Command(words) => Ok(words.join(" ")),
        }
    }

    fn register(
        &self,
        id: HostId,
        environment: &Arc<EnvironmentPlan>,
        program: &RuntimeProgram,
        host: &Arc<Host>,
    ) {
        let run_folder = &self.launcher.run_folder;
        let info = HostInfo {
            name: format!("{}-{}-{}", environment.name.name, run_folder.run_id, run_folder.next_number()),
            environment: environment.clone(),
            workload: None,
            address: host.process().address.to_string(),
            since: jiff::Timestamp::now(),
            phase: Phase::Starting,
            output: host.process().output.clone(),
        };
        if environment.shared {
            self.announce_assigned(&info);
        }

        let live = LiveHost {
            host: host.clone(),
            info,
            code_by_endpoint: BTreeMap::new(),
            writes_bytecode: program.is_bundled_python() && !environment.shared,
            memory: MemorySample::take(host),
        };
        self.registry.lock().live.insert(id, live);
        self.notify_executor_on_exit(id, host);
    }

    /// Lets a host's id stand for another process. The earlier one is dropped, which stops it.
    fn replace_process(&self, id: HostId, host: Host) {
        let host = Arc::new(host);
        if let Some(live) = self.registry.lock().live.get_mut(&id) {
            live.info.address = host.process().address.to_string();
            live.info.output = host.process().output.clone();
            live.host = host.clone();
        }
        self.notify_executor_on_exit(id, &host);
    }

    /// Tells the executor when a process loses its template and when it ends. Nothing is said of a
    /// process that has been stopped or replaced by then.
    fn notify_executor_on_exit(&self, id: HostId, host: &Arc<Host>) {
        let Some(notices) = self.notices.get().cloned() else { return };
        let registry = self.registry.clone();
        let orphaned = host.process().orphaned();
        let ended = host.process().ended();
        // A strong reference would keep the process running after it has been replaced.
        let host = Arc::downgrade(host);

        tokio::spawn(async move {
            let is_orphaned = orphaned.await;
            if is_orphaned && registry.lock().is_current(id, &host) {
                notices.host_leaving(id);
            }

            let cause = ended.await;
            let mut registry = registry.lock();
            if registry.is_current(id, &host) {
                registry.set_phase(id, Phase::Failed);
                notices.host_exited(id, cause);
            }
        });
    }

    fn announce_assigned(&self, info: &HostInfo) {
        if let Some(listener) = &self.assigned_hosts {
            _ = listener.try_send(info.clone());
        }
    }

    /// Gets the function's code, and gives the host another process if its generic one doesn't suit.
    async fn prepare_host(&self, id: HostId, workload: &Workload) -> Result<Arc<UnpackedCode>, Fault> {
        let code = self.code_cache.get(workload).await?;
        let generic = self.registry.lock().live.get(&id).ok_or_else(host_has_stopped)?.host.clone();
        if let Some(replacement) = self.starter.start_replacement(&generic, workload, &code).await? {
            self.replace_process(id, replacement);
        }
        Ok(code)
    }

    /// Records that a host is to run a function, and returns it with the function's endpoint there.
    fn assign(&self, id: HostId, workload: &Arc<Workload>) -> Result<(Arc<Host>, Endpoint), Fault> {
        let mut registry = self.registry.lock();
        let number = self.launcher.run_folder.next_number();
        let LiveHost { host, info, .. } = registry.live.get_mut(&id).ok_or_else(host_has_stopped)?;
        let host = host.clone();

        let mut endpoint = Endpoint::new(&info.name, &info.address);
        endpoint.http2 = workload.http2;
        if info.environment.shared {
            endpoint.id = format!("{}-{number}", info.name);
            endpoint.selector = number.to_string();
        } else {
            info.workload = Some(workload.clone());
            info.since = jiff::Timestamp::now();
            self.announce_assigned(info);
            registry.set_phase(id, Phase::Starting);
        }
        Ok((host, endpoint))
    }

    async fn load_code(
        &self,
        host: &Host,
        workload: &Workload,
        code: Arc<UnpackedCode>,
        selector: &str,
    ) -> Result<Arc<UnpackedCode>, Fault> {
        let began = Instant::now();
        let secrets_folder = host.process().folders.inside(Volume::Secrets);
        let extras = LoadExtras::new(workload, self.calls.as_ref(), &secrets_folder);
        FunctionLoad { launcher: &self.launcher, host, workload, extras, code: &code, selector }
            .run()
            .await?;
        self.starter.update_function_template(host, workload, &code, began.elapsed());
        Ok(code)
    }

    fn record_load(&self, id: HostId, endpoint: &Endpoint, code: Arc<UnpackedCode>) -> Result<(), Fault> {
        let is_large = {
            let mut registry = self.registry.lock();
            registry.set_phase(id, Phase::Ready);
            let live = registry.live.get_mut(&id).ok_or_else(host_has_stopped)?;
            live.code_by_endpoint.insert(endpoint.id.clone(), code);
            live.memory = MemorySample::take(&live.host);
            live.memory.is_large()
        };

        // The monitor locks the registry too, so the lock above must have been released.
        if is_large {
            self.memory_monitor.refresh();
        }
        Ok(())
    }
}

#[async_trait]
impl Backend for Processes {
    async fn open(&self, notices: Notices) -> Vec<Survivor> {
        _ = self.notices.set(notices);
        Vec::new()
    }

    async fn prepare_environment(&self, environment: &Arc<EnvironmentPlan>) -> Result<(), Fault> {
        let owner = TemplateOwner::Environment(environment.name.clone());
        self.templates.remove_if_outdated(&owner, TemplateKey::of_environment(environment));

        let report_installing = || {
            if let Some(notices) = self.notices.get() {
                notices.installing(environment);
            }
        };
        self.launcher.runtimes.resolve(environment, report_installing).await?;
        Ok(())
    }

    async fn remove_environment(&self, environment: &Name) {
        self.templates.remove(&TemplateOwner::Environment(environment.clone()));
    }

    async fn prepare_workload(&self, workload: &Workload) {
        self.code_cache.pin(workload).await;
    }

    async fn remove_function(&self, function: &Name) {
        self.templates.remove(&TemplateOwner::Function(function.clone()));
        self.code_cache.unpin(function);
    }

    async fn start_host(&self, id: HostId, environment: &Arc<EnvironmentPlan>) -> Result<(), Fault> {
        let program = self.launcher.runtimes.resolve(environment, || ()).await?;
        let host = Arc::new(self.starter.start_generic(environment, &program).await?);
        self.register(id, environment, &program, &host);

        let result = host.ready().await;
        let phase = if result.is_ok() { Phase::Ready } else { Phase::Failed };
        self.registry.lock().set_phase(id, phase);
        result
    }

    async fn stop_host(&self, id: HostId) {
        let Some(live) = self.registry.lock().remove(id) else { return };
        // It may have imported more while serving than it did while loading. Stopping removes its folders.
        if live.writes_bytecode
            && let Some(code) = live.code_by_endpoint.values().next()
        {
            save_bytecode(live.host.process().folders.clone(), code.clone()).await;
        }
        self.stopper.stop(live).await;
    }

    async fn load(&self, id: HostId, workload: &Arc<Workload>) -> Result<Endpoint, Fault> {
        // The host is assigned even if preparing it has failed, so that it is listed under its function.
        let prepared = self.prepare_host(id, workload).await;
        let (host, endpoint) = self.assign(id, workload)?;
        let loaded = match prepared {
            Ok(code) => self.load_code(&host, workload, code, &endpoint.selector).await,
            Err(fault) => Err(fault),
        };

        match loaded {
            Ok(code) => {
                self.record_load(id, &endpoint, code)?;
                Ok(endpoint)
            }
            // A shared host runs on for its other functions.
            Err(fault) if workload.environment.shared => {
                remove_function_files(&host, &workload.environment, &endpoint.selector).await;
                Err(fault)
            }
            Err(fault) => {
                self.registry.lock().set_phase(id, Phase::Failed);
                Err(fault)
            }
        }
    }

    async fn unload(&self, id: HostId, endpoint: &Endpoint) {
        let host;
        let environment;
        // The code is held until the end, so that it stays on disk while the runtime may still read it.
        let _code;
        {
            let mut registry = self.registry.lock();
            let Some(live) = registry.live.get_mut(&id) else { return };
            host = live.host.clone();
            environment = live.info.environment.clone();
            _code = live.code_by_endpoint.remove(&endpoint.id);
        }

        if let Err(error) = unload(&host, &environment, &endpoint.selector).await {
            tracing::warn!(endpoint = endpoint.id, "a function could not be unloaded: {error}");
        }
    }

    fn capacity(&self) -> usize {
        // The estimate is asked for even under a fixed limit, since refreshing it also trims the templates.
        let estimate = self.memory_monitor.estimate();
        self.max_hosts.unwrap_or(estimate.capacity)
    }

    fn memory(&self) -> Memory {
        if self.max_hosts.is_some() { Memory::default() } else { self.memory_monitor.estimate().memory }
    }

    fn shared_files(&self) -> Option<String> {
        self.launcher.isolation.shared_files()
    }

    fn hosts_outlive_daemon(&self) -> bool {
        false
    }

    async fn close(&self) {
        // Hosts stop before templates, since it is a template that stops its forks and reports their exit.
        let live_hosts = std::mem::take(&mut self.registry.lock().live);
        let stops =
            futures_util::future::join_all(live_hosts.values().map(|live| live.host.process().stop()));
        tokio::join!(stops, self.stopper.close());
        self.templates.close().await;
        self.launcher.run_folder.remove();
    }
}

fn running_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        // This still names the running program after an upgrade has replaced its file.
        return Ok("/proc/self/exe".into());
    }
    std::env::current_exe()
}

/// Each host takes three descriptors, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES);
    limit.current = limit.current.max(Some(wanted));
    _ = setrlimit(Resource::Nofile, limit);
}

fn host_has_stopped() -> Fault {
    Fault::new(Reason::SpecializationFailed, "the runtime has stopped")
}
