//! Starts new runtime processes, as hosts or as templates, each with its own folders and its own view of
//! the file system.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fissile_environments::{InstalledRuntime, Launch};
use fissile_resources::Environment;
use parking_lot::Mutex;

use super::empty_dirs;
use super::isolation::Isolation;
use super::ports::PortAllocator;
use super::runtimes::{RuntimeProgram, RuntimeResolver};
use crate::process::code::{UnpackedCode, code_path_inside};
use crate::process::folders::{HostFolders, RunFolder, Volume, remove_all};
use crate::process::running::SupervisedProcess;
use crate::process::sandbox::{FilesystemView, MountPlan, mount_points};
use crate::process::supervisor::{Invocation, SupervisorCommand, SupervisorSetup};
use crate::process::templates::{PreloadedCode, Template};
use crate::runtime_client::RuntimeAddress;
use crate::variables::Variables;
use crate::{CallAccess, EnvironmentPlan, Fault, Reason, state};

pub(crate) struct Launcher {
    /// The program that acts as a supervisor.
    pub(crate) helper: PathBuf,
    pub(crate) run_folder: RunFolder,
    pub(crate) isolation: Isolation,
    pub(crate) runtimes: RuntimeResolver,
    /// Where sandboxing runtimes keep what they compile, across restarts.
    compile_cache: PathBuf,
    ports: Mutex<PortAllocator>,
    /// The router's public listener.
    router_address: Option<SocketAddr>,
    calls: Option<CallAccess>,
}

/// The function whose dependencies a template imports.
pub(super) struct Preload {
    pub(super) code: Arc<UnpackedCode>,
    /// The folder of unpacked packages that the template is to see.
    pub(super) visible_folder: PathBuf,
    pub(super) entry_point: String,
    /// The function's own variables as a JSON object, since a dependency may read them as it is imported.
    pub(super) variables: String,
}

/// A process that is ready to be spawned.
struct ProcessSpec {
    invocation: Invocation,
    setup: SupervisorSetup,
    address: RuntimeAddress,
    folders: HostFolders,
}

impl Launcher {
    /// `home` is the folder in which it keeps what outlives a run of the daemon.
    pub(crate) fn new(
        home: &Path,
        helper: PathBuf,
        run_folder: RunFolder,
        isolation: Isolation,
        runtimes: RuntimeResolver,
        router_address: Option<SocketAddr>,
        calls: Option<CallAccess>,
    ) -> Self {
        let ports = Mutex::new(PortAllocator::new(home.join("next-port")));
        Self {
            helper,
            run_folder,
            isolation,
            runtimes,
            compile_cache: home.join("compiled"),
            ports,
            router_address,
            calls,
        }
    }

    /// Whether an instance gets this code as an overlay, and not as a copy.
    pub(crate) fn uses_overlay(&self, code: &UnpackedCode) -> bool {
        self.isolation.has_overlays() && !code.is_small()
    }

    /// Starts a new process that can be given a function. It may not be ready yet.
    pub(super) fn spawn_host(
        &self,
        environment: &EnvironmentPlan,
        program: &RuntimeProgram,
        variables: &Variables,
    ) -> Result<SupervisedProcess, Fault> {
        let spec = self.host_spec(environment, program).map_err(spawn_fault)?;
        self.spawn(spec, environment, variables).map_err(spawn_fault)
    }

    fn host_spec(&self, environment: &EnvironmentPlan, program: &RuntimeProgram) -> io::Result<ProcessSpec> {
        let number = self.run_folder.next_number();
        let mut view = self.host_view(&environment.resource, program);
        let folders = HostFolders::create(self.run_folder.host_folder(number), view.is_some())?;

        let start_in = match program {
            RuntimeProgram::Bundled(_) => folders.inside(Volume::Home),
            // A local command may name files relative to where the platform was started.
            RuntimeProgram::LocalCommand(_) => std::env::current_dir()?,
        };
        let (mut invocation, address) = match program {
            RuntimeProgram::Bundled(installed) => {
                let socket = self.run_folder.create_socket_path(number)?;
                let mut launch = installed.launch(&socket_path_inside(&socket, &folders));
                launch = launch.emulating_image(&environment.resource.spec.runtime.image);
                if environment.shared {
                    launch = launch.many_functions();
                }
                (bundled_invocation(launch), RuntimeAddress::Unix(socket))
            }
            RuntimeProgram::LocalCommand(words) => {
                let address = self.ports.lock().take()?;
                (local_invocation(words, address.port()), RuntimeAddress::Tcp(address))
            }
        };

        if environment.sandboxed {
            std::fs::create_dir_all(&self.compile_cache)?;
            invocation.variables.push(("FISSILE_RUNTIME_CACHE".into(), self.compile_cache.clone().into()));
            if let Some(view) = &mut view {
                // Such a runtime reads every function's code where it was unpacked, and shows it to none.
                view.make_read_only(&self.run_folder.code_folder());
                view.keep_visible(&self.compile_cache);
            }
        }

        let sandbox = view.map(|view| folders.mount_plan(&view));
        let setup = SupervisorSetup { folder: folders.root.clone(), sandbox, start_in, keep_children: false };
        Ok(ProcessSpec { invocation, setup, address, folders })
    }

    /// Starts a template, and returns once it can fork.
    pub(super) async fn start_template(
        self: Arc<Self>,
        environment: Arc<EnvironmentPlan>,
        installed: InstalledRuntime,
        preload: Option<Preload>,
    ) -> Result<Template, Fault> {
        let fork_view = self.host_view(&environment.resource, &RuntimeProgram::Bundled(installed.clone()));
        if preload.is_some() && fork_view.is_none() {
            // A module remembers where it was imported from, and only a sandbox gives each instance its
            // own copy of the package at that same path.
            return Err(Fault::new(Reason::Unsupported, "importing dependencies ahead needs the sandbox"));
        }

        let preloaded = preload.as_ref().map(|preload| PreloadedCode {
            _code: preload.code.clone(),
            visible_folder: preload.visible_folder.clone(),
        });

        // This may have to copy a large package, so it runs on a thread that may block.
        let spawning = tokio::task::spawn_blocking({
            let environment = environment.clone();
            let installed = installed.clone();
            let fork_view = fork_view.clone();
            move || {
                let spec = self.template_spec(&installed, fork_view, preload)?;
                self.spawn(spec, &environment, &environment.variables)
            }
        });
        let supervised = spawning.await.map_err(io::Error::other).flatten().map_err(spawn_fault)?;

        if let Err(fault) = supervised.ready().await {
            // A template that finds nothing worth importing prints why and exits. That is no crash, so
            // its words are given without its exit code.
            let message = supervised.process.output.tail().unwrap_or(fault.message);
            return Err(Fault::new(fault.reason, message));
        }
        Ok(Template::new(supervised, environment, installed, fork_view, preloaded))
    }

    /// An environment's template runs only the runtime's code, and needs no sandbox of its own. One that
    /// imports a package's dependencies sees what an instance would, less the secrets and configmaps.
    fn template_spec(
        &self,
        installed: &InstalledRuntime,
        fork_view: Option<FilesystemView>,
        preload: Option<Preload>,
    ) -> io::Result<ProcessSpec> {
        let number = self.run_folder.next_number();
        let is_sandboxed = fork_view.is_some() && preload.is_some();
        let folders = HostFolders::create(self.run_folder.host_folder(number), is_sandboxed)?;
        let socket = self.run_folder.create_socket_path(number)?;

        let mut launch = installed.launch(&socket_path_inside(&socket, &folders)).template();
        let mut sandbox = None;
        if let (Some(view), Some(preload)) = (fork_view, preload) {
            launch =
                launch.preloading(&code_path_inside(&folders, ""), &preload.entry_point, &preload.variables);
            sandbox = Some(self.prepare_preload(view, &folders, &preload)?);
        }

        let start_in = folders.inside(Volume::Home);
        let setup = SupervisorSetup { folder: folders.root.clone(), sandbox, start_in, keep_children: true };
        Ok(ProcessSpec {
            invocation: bundled_invocation(launch),
            setup,
            address: RuntimeAddress::Unix(socket),
            folders,
        })
    }

    /// Gives a template its copy of a package, and returns the plan of its sandbox.
    fn prepare_preload(
        &self,
        mut view: FilesystemView,
        folders: &HostFolders,
        preload: &Preload,
    ) -> io::Result<MountPlan> {
        let code = &*preload.code;
        // Its forks make their mounts from inside its sandbox. So it must see their folders, which are
        // inside its own, and the unpacked package.
        view.keep_visible(&folders.root);
        view.make_read_only(&preload.visible_folder);

        let mut plan = folders.mount_plan(&view);
        if self.uses_overlay(code) {
            plan.add(code.prepare_overlay(&self.run_folder, folders, "")?);
        } else {
            code.copy_to(&folders.outside(Volume::UserCode))?;
        }
        Ok(plan)
    }

    fn spawn(
        &self,
        spec: ProcessSpec,
        environment: &EnvironmentPlan,
        variables: &Variables,
    ) -> io::Result<SupervisedProcess> {
        let ProcessSpec { mut invocation, mut setup, address, folders } = spec;
        if let (Some(plan), RuntimeAddress::Unix(socket)) = (&mut setup.sandbox, &address) {
            plan.bind_folder(socket.parent().unwrap_or(socket), mount_points::SOCKET_FOLDER);
        }
        if let Some(router) = self.router_address {
            invocation.variables.push(("FISSILE_ROUTER_ADDRESS".into(), router.to_string().into()));
        }
        // A local command may ignore the variables that come with a load, so it starts with these.
        if let Some(calls) = &self.calls
            && !environment.bundled
            && !environment.shared
        {
            let variables = state::variables(calls, &folders.inside(Volume::Secrets));
            invocation.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
        }
        for (name, value) in folders.variables(&environment.name.name, variables) {
            invocation.variables.push((name.into(), value));
        }

        let supervisor = SupervisorCommand::new(&self.helper, invocation, &setup);
        let result = supervisor.and_then(|supervisor| SupervisedProcess::spawn(supervisor, address, folders));
        if result.is_err() {
            remove_all(&setup.folder);
        }
        result
    }

    /// What any host or build sees, or `None` if there is no sandbox. Nothing that it writes may change a
    /// runtime that others use.
    pub(crate) fn base_view(&self, installed: Option<&InstalledRuntime>) -> Option<FilesystemView> {
        let mut view = self.isolation.view()?.clone();
        if let Some(installed) = installed {
            for folder in installed.folders() {
                view.keep_visible(folder);
            }
        }
        for path in self.runtimes.installed_paths() {
            view.make_read_only(&path);
        }
        Some(view)
    }

    fn host_view(&self, environment: &Environment, program: &RuntimeProgram) -> Option<FilesystemView> {
        let mut view = match program {
            RuntimeProgram::Bundled(installed) => self.base_view(Some(installed))?,
            RuntimeProgram::LocalCommand(words) => {
                let mut view = self.base_view(None)?;
                view.keep_command_visible(words);
                view
            }
        };
        for (index, path) in empty_dirs::mount_paths(environment).into_iter().enumerate() {
            view.make_private(path, &format!("volume-{index}"));
        }
        Some(view)
    }
}

fn bundled_invocation(launch: Launch) -> Invocation {
    let mut words = vec![launch.program.into()];
    words.extend(launch.args);
    Invocation { words, variables: launch.env }
}

fn local_invocation(words: &[String], port: u16) -> Invocation {
    let port = port.to_string();
    // Some runtimes take their port only as an argument, and no shell is there to expand it.
    let expand =
        |word: &String| word.replace("$(RUNTIME_PORT)", &port).replace("$RUNTIME_PORT", &port).into();
    let words = words.iter().map(expand).collect();

    let mut variables = vec![("RUNTIME_PORT".into(), port.into()), ("LANG".into(), "C.UTF-8".into())];
    if let Some(path) = std::env::var_os("PATH") {
        variables.push(("PATH".into(), path));
    }
    Invocation { words, variables }
}

/// Where a process finds the socket that the daemon knows at this path.
fn socket_path_inside(socket: &Path, folders: &HostFolders) -> PathBuf {
    match socket.file_name() {
        Some(name) if folders.sandboxed => Path::new(mount_points::SOCKET_FOLDER).join(name),
        _ => socket.to_owned(),
    }
}

fn spawn_fault(error: io::Error) -> Fault {
    Fault::new(Reason::RuntimeStartFailed, format!("can't start a process: {error}"))
}
