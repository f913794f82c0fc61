//! The public entry to installing a runtime.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::cache::Cache;
use super::{go, node, python, wasm};
use crate::error::InstallError;
use crate::launch::InstalledRuntime;
use crate::runtime::Runtime;
use crate::{binary, server};

/// Installs runtimes into a cache folder, which any number of processes may share.
#[derive(Clone, Debug)]
pub struct Installer {
    cache: Cache,
    chosen_programs: HashMap<Runtime, PathBuf>,
}

impl Installer {
    /// Uses this folder, which is made when it is first needed. See [`default_cache_dir`].
    ///
    /// [`default_cache_dir`]: crate::default_cache_dir
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        // This program's path is read now, since it can't be read once an upgrade has replaced the file.
        let mut chosen_programs = HashMap::new();
        if let Ok(this_program) = std::env::current_exe() {
            chosen_programs.insert(Runtime::Binary, this_program.clone());
            chosen_programs.insert(Runtime::Server, this_program);
        }

        let cache = Cache { root: cache.into().join("runtimes") };
        Self { cache, chosen_programs }
    }

    /// Chooses a runtime's interpreter, in place of `FISSILE_PYTHON`, `FISSILE_NODE`, `FISSILE_GO`
    /// and `PATH`. For [`Runtime::Binary`] and [`Runtime::Server`] it is a program that calls
    /// [`binary::run_if_requested`] or [`server::run_if_requested`], by default the running one.
    #[must_use]
    pub fn with_program(mut self, runtime: Runtime, program: impl Into<PathBuf>) -> Self {
        self.chosen_programs.insert(runtime, program.into());
        self
    }

    /// The folder that holds every runtime installed here. It may not exist yet.
    pub fn folder(&self) -> PathBuf {
        self.cache.root.clone()
    }

    /// Installs a runtime unless it is there already, giving `progress` lines for the user to read.
    ///
    /// Safe to cancel. Every call runs the interpreter to identify it, so keep the result.
    /// [`Runtime::Binary`] and [`Runtime::Server`] need no interpreter, network or cache.
    pub async fn install(
        &self,
        runtime: Runtime,
        progress: impl Fn(&str) + Send + Sync,
    ) -> Result<InstalledRuntime, InstallError> {
        let chosen = self.chosen_programs.get(&runtime).map(PathBuf::as_path);
        match runtime {
            Runtime::Python | Runtime::PythonFastApi => {
                python::install(runtime, &self.cache, chosen, &progress).await
            }
            Runtime::Node => node::install(&self.cache, chosen, &progress).await,
            Runtime::Go => go::install(&self.cache, chosen, &progress).await,
            Runtime::Wasm => wasm::find(chosen),
            Runtime::Binary => native_runtime(runtime, chosen, binary::RUN_ARGUMENT),
            Runtime::Server => native_runtime(runtime, chosen, server::RUN_ARGUMENT),
        }
    }
}

fn native_runtime(
    runtime: Runtime,
    program: Option<&Path>,
    argument: &str,
) -> Result<InstalledRuntime, InstallError> {
    let Some(program) = program else {
        return Err(InstallError::Prerequisite {
            runtime,
            problem: "this program can't find its own file".into(),
            remedy: "Mount /proc".into(),
        });
    };
    Ok(InstalledRuntime::of_program(runtime, program.to_owned(), vec![argument.into()]))
}
