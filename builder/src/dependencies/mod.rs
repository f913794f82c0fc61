//! Decides whether a source's dependencies can be installed apart from its code, and from which files.
//!
//! That holds only for a stock build, and only if no dependency is itself among the source's files. At any
//! doubt there is no plan, and the source is built whole.

mod go;
mod node;
mod python;
mod source_files;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fissile_environments::Runtime;

use source_files::SourceFiles;

/// How to install one source's dependencies.
#[derive(Debug, PartialEq)]
pub(crate) struct InstallPlan {
    /// The folder that holds the project, from the source's root. It is empty unless one folder wraps it.
    pub(crate) folder: PathBuf,
    /// The file that lists the dependencies, for the log.
    pub(crate) listed_in: &'static str,
    /// All that the installation may read, by paths from the project's folder.
    pub(crate) manifests: BTreeMap<String, Vec<u8>>,
    /// The arguments with which the stock command installs them.
    pub(crate) arguments: &'static [&'static str],
    /// Whether the build command has more to do once the dependencies are beside the code.
    pub(crate) needs_build: bool,
}

/// Whether a stock build with these arguments installs dependencies.
pub(crate) fn installs_dependencies(runtime: Runtime, arguments: &[String]) -> bool {
    match runtime {
        Runtime::Node => true,
        // Fission's own Go builder makes only plugins, and can't be told to just download.
        Runtime::Go => arguments.first().is_some_and(|first| first == "--server"),
        _ => runtime.is_python() && arguments.is_empty(),
    }
}

/// Reads an unpacked source. This blocks.
pub(crate) fn plan(runtime: Runtime, arguments: &[String], source: &Path) -> Option<InstallPlan> {
    let files = SourceFiles::new(source)?;
    match runtime {
        Runtime::Node => node::plan(&files, arguments),
        Runtime::Go => go::plan(&files),
        _ if runtime.is_python() => python::plan(&files),
        _ => None,
    }
}
