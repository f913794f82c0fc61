//! Finds the real interpreter behind a name on `PATH`.
//!
//! The shims of pyenv, asdf and the like need the user's variables, which instances don't get, and
//! are slow. So the interpreter is asked where it is.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command;

use crate::{InstallError, Runtime};

/// How to find one language's interpreter or compiler.
pub(crate) struct Language {
    runtime: Runtime,
    /// Names the program to use in place of `programs`.
    variable: &'static str,
    programs: &'static [&'static str],
    /// Makes the program print its location, its version and its platform, a line each.
    probe: &'static [&'static str],
    oldest: (u32, u32),
    source: &'static str,
}

pub(crate) const PYTHON: Language = Language {
    runtime: Runtime::Python,
    variable: "FISSILE_PYTHON",
    programs: &["python3", "python", "python3.13", "python3.12", "python3.11", "python3.10", "python3.9"],
    probe: &[
        "-Ec",
        "import sys; sys.path.pop(0); import os; \
         print(os.path.realpath(getattr(sys, '_base_executable', sys.executable))); \
         print(sys.version.split()[0]); print(os.uname()[4])",
    ],
    oldest: (3, 9),
    source: "`apt install python3 python3-venv`, `brew install python` or https://www.python.org/downloads/",
};

pub(crate) const NODE: Language = Language {
    runtime: Runtime::Node,
    variable: "FISSILE_NODE",
    programs: &["node", "nodejs"],
    probe: &["-p", "[process.execPath, process.version, process.arch].join('\\n')"],
    oldest: (18, 19),
    source: "`apt install nodejs npm`, `brew install node` or https://nodejs.org/",
};

pub(crate) const GO: Language = Language {
    runtime: Runtime::Go,
    variable: "FISSILE_GO",
    programs: &["go"],
    probe: &["env", "GOROOT", "GOVERSION", "GOARCH"],
    oldest: (1, 21),
    source: "https://go.dev/dl/, with a C compiler for plugins",
};

#[derive(Clone, Debug)]
pub(crate) struct Interpreter {
    /// The executable. For Go, the folder `GOROOT`.
    pub(crate) location: PathBuf,
    pub(crate) version: String,
    /// Differs between any two interpreters that can't share an installation.
    pub(crate) identity: String,
}

impl Language {
    /// The first usable interpreter, or `chosen` alone if there is one.
    pub(crate) async fn find(&self, chosen: Option<&PathBuf>) -> Result<Interpreter, InstallError> {
        let from_variable = || std::env::var_os(self.variable).filter(|v| !v.is_empty()).map(PathBuf::from);
        let candidates = match chosen.cloned().or_else(from_variable) {
            Some(program) => vec![program],
            None => self.programs.iter().map(PathBuf::from).collect(),
        };
        let mut first_problem = None;
        for program in candidates {
            match self.examine(&program).await {
                Ok(interpreter) => return Ok(interpreter),
                Err(problem) => first_problem.get_or_insert(problem),
            };
        }
        Err(self.unmet(first_problem.unwrap_or_default()))
    }

    /// The error for a prerequisite that is not met.
    pub(crate) fn unmet(&self, problem: String) -> InstallError {
        let Self { runtime, variable, source, oldest: (major, minor), .. } = *self;
        let remedy = format!(
            "Install {runtime} {major}.{minor} or later ({source}), or set {variable} to its program"
        );
        InstallError::Prerequisite { runtime, problem, remedy }
    }

    async fn examine(&self, program: &Path) -> Result<Interpreter, String> {
        let name = program.display();
        let mut command = Command::new(program);
        command.args(self.probe).env_remove("NODE_OPTIONS").env("GOTOOLCHAIN", "local");
        let output = match command.stdin(Stdio::null()).kill_on_drop(true).output().await {
            Ok(output) => output,
            Err(e) if e.kind() == std::io::ErrorKind::NotFound => {
                return Err(format!("`{name}` was not found"));
            }
            Err(e) => return Err(format!("`{name}` can't be run: {e}")),
        };
        let identity = String::from_utf8_lossy(&output.stdout).into_owned();
        let [location, version, _platform] = identity.lines().collect::<Vec<_>>()[..] else {
            let complaint = String::from_utf8_lossy(&output.stderr);
            return Err(format!("`{name}` doesn't work ({}): {}", output.status, complaint.trim()));
        };
        let version = version.trim_start_matches(|c: char| !c.is_ascii_digit()).to_owned();
        let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap_or(0));
        if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < self.oldest {
            return Err(format!("`{name}` is version {version}, which is too old"));
        }
        Ok(Interpreter { location: location.into(), version, identity })
    }
}

/// The npm that came with this Node.js, else the one on `PATH`.
pub(crate) fn find_npm(node: &Path) -> Result<PathBuf, InstallError> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = node.parent().map(PathBuf::from).into_iter().chain(std::env::split_paths(&path));
    let found = folders.map(|folder| folder.join("npm")).find(|npm| npm.is_file());
    found.ok_or_else(|| NODE.unmet("`npm` was not found".into()))
}
