//! How to start a host of an installed runtime.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::env_vars::path_from_env;
use crate::runtime::{Runtime, has_express_4};

/// Set to `1`, lets a host load many functions.
pub(crate) const MANY_FUNCTIONS_VARIABLE: &str = "FISSILE_MANY_FUNCTIONS";

/// Set to `4`, gives Node.js functions the request and response of Express 4.
pub(crate) const EXPRESS_VARIABLE: &str = "FISSILE_EXPRESS";

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A runtime that is ready to start.
#[derive(Clone, Debug)]
pub struct InstalledRuntime {
    pub(crate) runtime: Runtime,
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<OsString>,
    /// Holds the programs that functions and builds should find first, such as `python3`. `None` for a
    /// runtime without an interpreter.
    pub(crate) tools_folder: Option<PathBuf>,
    pub(crate) folders: Vec<PathBuf>,
    /// The parts of the interpreter, which is outside the cache.
    pub(crate) interpreter: Vec<PathBuf>,
}

/// The command line and variables of one host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// An absolute path.
    pub program: PathBuf,
    /// The arguments.
    pub args: Vec<OsString>,
    /// All the variables that the runtime needs, `PATH` included. Clear the others.
    pub env: Vec<(OsString, OsString)>,
}

impl InstalledRuntime {
    /// A runtime that is one file.
    pub(crate) fn of_program(runtime: Runtime, program: PathBuf, args: Vec<OsString>) -> Self {
        let interpreter = vec![program.clone()];
        Self { runtime, program, args, tools_folder: None, folders: Vec::new(), interpreter }
    }

    /// Which runtime this is.
    pub fn runtime(&self) -> Runtime {
        self.runtime
    }

    /// The folders, other than the system's, that a sandbox must leave readable.
    pub fn folders(&self) -> &[PathBuf] {
        &self.folders
    }

    /// The files and folders outside the [cache](crate::Installer::folder) that the runtime runs from. A
    /// sandbox must keep them from being changed. Some may not exist.
    pub fn interpreter(&self) -> &[PathBuf] {
        &self.interpreter
    }

    /// Whether hosts can be forked from a [`template`](Launch::template).
    pub fn can_fork(&self) -> bool {
        self.runtime.is_python() && cfg!(target_os = "linux")
    }

    /// Describes a host that listens on a Unix socket, which must not exist yet.
    pub fn launch(&self, socket: &Path) -> Launch {
        let mut search_path = OsString::new();
        if let Some(tools_folder) = &self.tools_folder {
            search_path.push(tools_folder);
            search_path.push(":");
        }
        // A server's command runs one of the user's own programs, such as `ruby`.
        let runs_any_interpreter = self.runtime == Runtime::Server;
        if runs_any_interpreter && let Some(own_path) = path_from_env("PATH") {
            search_path.push(own_path);
            search_path.push(":");
        }
        search_path.push(SYSTEM_PATH);

        let mut env = vec![
            ("RUNTIME_SOCKET".into(), socket.into()),
            ("PATH".into(), search_path),
            ("LANG".into(), "C.UTF-8".into()),
        ];
        // An interpreter that was unpacked outside the system's folders may not start without this.
        let has_interpreter = self.tools_folder.is_some() || runs_any_interpreter;
        if has_interpreter && let Some(library_path) = std::env::var_os("LD_LIBRARY_PATH") {
            env.push(("LD_LIBRARY_PATH".into(), library_path));
        }

        Launch { program: self.program.clone(), args: self.args.clone(), env }
    }
}

impl Launch {
    /// Lets the host load many functions, for an `infinite` environment. Each is loaded
    /// under a selector, called with `X-Fission-Function-Selector`, and dropped by `POST /v2/unload`.
    #[must_use]
    pub fn many_functions(mut self) -> Self {
        self.env.push((MANY_FUNCTIONS_VARIABLE.into(), "1".into()));
        self
    }

    /// Makes the host behave as this stock image does, where its version matters.
    #[must_use]
    pub fn emulating_image(mut self, image: &str) -> Self {
        if has_express_4(image) {
            self.env.push((EXPRESS_VARIABLE.into(), "4".into()));
        }
        self
    }

    /// Makes the process a template, which forks a host for each request on its socket.
    #[must_use]
    pub fn template(mut self) -> Self {
        self.env.push(("FISSILE_TEMPLATE".into(), "1".into()));
        self
    }

    /// Has a template import a function's slow dependencies first. If there are none that its forks
    /// can safely share, it prints why and exits. `variables` are the function's own, as a JSON object.
    #[must_use]
    pub fn preloading(mut self, package: &Path, entry_point: &str, variables: &str) -> Self {
        self.env.push(("FISSILE_PRELOAD".into(), package.into()));
        self.env.push(("FISSILE_PRELOAD_ENTRY_POINT".into(), entry_point.into()));
        self.env.push(("FISSILE_PRELOAD_VARIABLES".into(), variables.into()));
        self
    }

    /// A command with this program, these arguments and only these variables.
    pub fn command(&self) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        command.args(&self.args).env_clear();
        for (name, value) in &self.env {
            command.env(name, value);
        }
        command
    }
}
