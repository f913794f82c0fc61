//! Installs the Python runtime: a virtual environment with its dependencies, and its compiled source.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::cache::{Cache, CacheLookup};
use super::interpreter::{Interpreter, InterpreterSearch};
use super::step::{self, Progress};
use crate::bundle::{self, Bundle};
use crate::error::InstallError;
use crate::launch::InstalledRuntime;
use crate::runtime::Runtime;

const SEARCH: InterpreterSearch = InterpreterSearch {
    runtime: Runtime::Python,
    override_variable: "FISSILE_PYTHON",
    program_names: &[
        "python3",
        "python",
        "python3.13",
        "python3.12",
        "python3.11",
        "python3.10",
        "python3.9",
    ],
    // The working folder is taken off `sys.path`, so that no file there can stand in for a module.
    // `_base_executable` is the real interpreter when this one is in a virtual environment.
    probe_args: &[
        "-Ec",
        "import sys; sys.path.pop(0); import os; \
         print(os.path.realpath(getattr(sys, '_base_executable', sys.executable))); \
         print(sys.version.split()[0]); print(os.uname()[4])",
    ],
    min_version: (3, 9),
    how_to_install: "`apt install python3 python3-venv`, `brew install python` or https://www.python.org/downloads/",
};

/// What differs between the runtimes that share the Python source.
struct Flavor {
    cache_name: &'static str,
    pins: Bundle,
    /// The files of `pins` that must install.
    required: &'static [&'static str],
    server_args: &'static [&'static str],
}

const FLASK: Flavor = Flavor {
    cache_name: "python-deps",
    pins: bundle::PYTHON_PINS,
    required: &["requirements.txt"],
    server_args: &[],
};

const FASTAPI: Flavor = Flavor {
    cache_name: "python-fastapi-deps",
    pins: bundle::FASTAPI_PINS,
    required: &["requirements.txt", "requirements-fastapi.txt"],
    server_args: &["--fastapi"],
};

pub(super) async fn install(
    runtime: Runtime,
    cache: &Cache,
    chosen: Option<&Path>,
    progress: Progress<'_>,
) -> Result<InstalledRuntime, InstallError> {
    let python = SEARCH.find(chosen).await?;
    let flavor = if runtime == Runtime::PythonFastApi { &FASTAPI } else { &FLASK };
    let venv = install_dependencies(flavor, cache, &python, progress).await?;
    let source = install_source(cache, &python, progress).await?;

    let mut args = vec!["-u".into(), source.join("server.py").into()];
    args.extend(flavor.server_args.iter().map(Into::into));
    Ok(InstalledRuntime {
        runtime,
        program: venv.join("bin/python3"),
        args,
        tools_folder: Some(venv.join("bin")),
        folders: vec![source, venv, python.prefix()],
        interpreter: python.program_and_libraries(),
    })
}

/// Returns the folder of the virtual environment.
async fn install_dependencies(
    flavor: &Flavor,
    cache: &Cache,
    python: &Interpreter,
    progress: Progress<'_>,
) -> Result<PathBuf, InstallError> {
    let entry = match cache.find_or_unpack(flavor.cache_name, flavor.pins, &python.identity, progress).await?
    {
        CacheLookup::Found(folder) => return Ok(folder),
        CacheLookup::Missing(entry) => entry,
    };

    progress(&format!("Installing the Python runtime for Python {}", python.version));
    create_venv(python, entry.folder()).await?;
    let pip = pip_install(entry.folder(), flavor.required);
    step::run("downloading the Python runtime's modules with pip", pip, progress).await?;
    install_native_modules(entry.folder(), progress).await?;
    entry.publish()
}

async fn install_source(
    cache: &Cache,
    python: &Interpreter,
    progress: Progress<'_>,
) -> Result<PathBuf, InstallError> {
    let entry = match cache.find_or_unpack("python", bundle::PYTHON, &python.identity, progress).await? {
        CacheLookup::Found(folder) => return Ok(folder),
        CacheLookup::Missing(entry) => entry,
    };

    // The source is compiled now, because a host in a sandbox couldn't save what it compiled.
    let mut compile = Command::new(&python.location);
    compile.args(["-I", "-m", "compileall", "-q"]).arg(entry.folder());
    step::run("compiling the Python runtime", compile, progress).await?;
    entry.publish()
}

async fn create_venv(python: &Interpreter, folder: &Path) -> Result<(), InstallError> {
    let mut venv = Command::new(&python.location);
    venv.args(["-I", "-m", "venv"]).arg(folder);

    let outcome = step::run("`python3 -m venv`", venv, &|_| {}).await;
    outcome.map_err(|error| InstallError::Prerequisite {
        runtime: Runtime::Python,
        problem: error.to_string(),
        remedy: "Install Python's venv module and pip (`apt install python3-venv`)".into(),
    })
}

/// The runtime works without these modules, so it is no error if this Python has no wheels for them.
async fn install_native_modules(venv: &Path, progress: Progress<'_>) -> Result<(), InstallError> {
    let pip = pip_install(venv, &["requirements-native.txt"]);
    match step::run("downloading the Python runtime's compiled modules with pip", pip, progress).await {
        Err(InstallError::Step { output, .. }) if says_there_is_no_wheel(&output) => {
            progress(
                "This Python has no wheels for gevent, hiredis, httptools or uvloop; a function that uses them \
                 must bring them",
            );
            Ok(())
        }
        outcome => outcome,
    }
}

/// pip also says that it found no version when it couldn't reach the index, but then it has retried.
fn says_there_is_no_wheel(pip_output: &str) -> bool {
    pip_output.contains("(from versions: ") && !pip_output.contains("Retrying")
}

fn pip_install(venv: &Path, requirements_files: &[&str]) -> Command {
    let mut pip = Command::new(venv.join("bin/python3"));
    pip.args(["-I", "-u", "-m", "pip", "install", "--no-deps", "--only-binary=:all:", "--no-input"]);
    pip.args(["--disable-pip-version-check", "--progress-bar=off", "--no-user"]);
    for file in requirements_files {
        pip.args(["-r", file]);
    }
    pip.current_dir(venv);
    // These would send the modules somewhere other than the virtual environment.
    pip.env_remove("PIP_TARGET").env_remove("PIP_PREFIX");
    pip
}
