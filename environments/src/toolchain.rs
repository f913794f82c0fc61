//! What a source build needs: the `build` command, and the runtime's own tools ahead on `PATH`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::bundle;
use crate::env_vars::search_path_starting_with;
use crate::error::{InstallError, file_error};
use crate::install::{GO_BUILD_VARIABLES, find_npm};
use crate::launch::InstalledRuntime;
use crate::runtime::Runtime;
use crate::shell_quote::shell_quote;

/// The user's variables that a build keeps. Upper and lower case are alike.
const KEPT_VARIABLES: [&str; 25] = [
    "ALL_PROXY",
    "CC",
    "CURL_CA_BUNDLE",
    "CXX",
    "GOAUTH",
    "GOCACHE",
    "GOINSECURE",
    "GOMODCACHE",
    "GONOPROXY",
    "GONOSUMDB",
    "GOPATH",
    "GOPRIVATE",
    "GOPROXY",
    "GOSUMDB",
    "HOME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "LD_LIBRARY_PATH",
    "NETRC",
    "NODE_EXTRA_CA_CERTS",
    "NO_PROXY",
    "NPM_REGISTRY",
    "NPM_TOKEN",
    "REQUESTS_CA_BUNDLE",
    "TMPDIR",
];
/// A build also keeps those whose names start with one of these.
const KEPT_VARIABLE_PREFIXES: [&str; 4] = ["NPM_CONFIG_", "PIP_", "SSL_CERT_", "XDG_"];

/// The tools and variables of a source build.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Toolchain {
    /// The bundled build script. It is also on `PATH`, as `build`.
    pub build: PathBuf,
    /// All the variables that a build needs but `SRC_PKG` and `DEPLOY_PKG`: `PATH`, `HOME`, and the
    /// user's proxy and registry settings. Clear the others.
    pub env: Vec<(OsString, OsString)>,
}

impl InstalledRuntime {
    /// Fills `folder` with `build` and with this runtime's own `python3` and `pip3`, `node` and
    /// `npm`, or `go`, so that what a build installs or compiles fits what will run it.
    ///
    /// The folder must be empty or absent. Build scripts seldom quote, so choose a path with no
    /// spaces; the cache's path may have them. What a build installs with `pip install` or
    /// `npm install --global` goes there too, and leaves the runtime as it is.
    pub fn toolchain(&self, folder: &Path) -> Result<Toolchain, InstallError> {
        fs::create_dir_all(folder).map_err(file_error(folder))?;
        let build = folder.join("build");
        write_script(&build, bundle::build_script(self.runtime).as_bytes())?;

        // What the build installs globally goes here.
        let install_prefix = folder.join("prefix");
        let mut env = common_variables(folder, &install_prefix);

        match (self.runtime, &self.tools_folder) {
            (Runtime::Python | Runtime::PythonFastApi, Some(venv_bin)) => {
                add_python_tools(folder, venv_bin, &install_prefix)?
            }
            (Runtime::Node, _) => {
                add_node_tools(folder, &self.program)?;
                // npm reads this variable in either case, so the user's own is removed in any spelling.
                env.retain(|(name, _)| !name.eq_ignore_ascii_case("NPM_CONFIG_PREFIX"));
                env.push(("NPM_CONFIG_PREFIX".into(), install_prefix.into()));
            }
            (Runtime::Go, Some(go_bin)) => {
                link_tool(folder, "go", &go_bin.join("go"))?;
                for (name, value) in GO_BUILD_VARIABLES {
                    env.push((name.into(), value.into()));
                }
            }
            _ => {}
        }
        Ok(Toolchain { build, env })
    }
}

fn common_variables(folder: &Path, install_prefix: &Path) -> Vec<(OsString, OsString)> {
    let mut search_path = OsString::from(folder);
    search_path.push(":");
    search_path.push(search_path_starting_with(&install_prefix.join("bin")));

    let mut env: Vec<_> = std::env::vars_os().filter(|(name, _)| is_kept_variable(name)).collect();
    env.push(("PATH".into(), search_path));
    env.push(("LANG".into(), "C.UTF-8".into()));
    env
}

fn is_kept_variable(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_uppercase();
    KEPT_VARIABLES.contains(&name.as_str())
        || KEPT_VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn add_python_tools(folder: &Path, runtime_venv_bin: &Path, build_venv: &Path) -> Result<(), InstallError> {
    let runtime_venv = runtime_venv_bin.parent().unwrap_or(runtime_venv_bin);
    let python = create_layered_venv(runtime_venv, build_venv).map_err(file_error(build_venv))?;

    // These are scripts, because through a link Python would not find its virtual environment.
    for (name, arguments) in [("python", ""), ("python3", ""), ("pip", "-m pip"), ("pip3", "-m pip")] {
        let mut script = b"#!/bin/sh\nexec ".to_vec();
        script.extend(shell_quote(&python));
        script.extend(format!(" {arguments} \"$@\"\n").bytes());
        write_script(&folder.join(name), &script)?;
    }
    Ok(())
}

/// Makes a virtual environment that can import the runtime's modules, pip among them, and returns its
/// interpreter. pip removes nothing outside the environment that it runs in.
///
/// `python3 -m venv` would take a second, and can't put one environment on top of another.
fn create_layered_venv(runtime_venv: &Path, build_venv: &Path) -> io::Result<PathBuf> {
    let real_python = runtime_venv.join("bin/python3").canonicalize()?;
    let python = build_venv.join("bin/python3");
    fs::create_dir_all(build_venv.join("bin"))?;
    symlink(real_python, &python)?;
    symlink("lib", build_venv.join("lib64"))?;
    fs::copy(runtime_venv.join("pyvenv.cfg"), build_venv.join("pyvenv.cfg"))?;

    // A `.pth` file adds the folder that it names to `sys.path`.
    for version_folder in fs::read_dir(runtime_venv.join("lib"))? {
        let site_packages = Path::new("lib").join(version_folder?.file_name()).join("site-packages");
        let runtime_modules = runtime_venv.join(&site_packages);
        let build_modules = build_venv.join(&site_packages);
        fs::create_dir_all(&build_modules)?;
        fs::write(build_modules.join("runtime.pth"), runtime_modules.as_os_str().as_bytes())?;
    }
    Ok(python)
}

fn add_node_tools(folder: &Path, node: &Path) -> Result<(), InstallError> {
    let npm = find_npm(node)?;
    link_tool(folder, "node", node)?;
    link_tool(folder, "npm", &npm)?;
    link_tool(folder, "npx", &npm.with_file_name("npx"))
}

fn link_tool(folder: &Path, name: &str, program: &Path) -> Result<(), InstallError> {
    symlink(program, folder.join(name)).map_err(file_error(folder))
}

fn write_script(path: &Path, script: &[u8]) -> Result<(), InstallError> {
    fs::write(path, script).map_err(file_error(path))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).map_err(file_error(path))
}
