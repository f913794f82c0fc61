//! A runtime process that serves nothing, and forks hosts that do.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fissile_environments::InstalledRuntime;

use crate::EnvironmentPlan;
use crate::process::code::UnpackedCode;
use crate::process::procfs;
use crate::process::running::{RuntimeProcess, SupervisedProcess};
use crate::process::sandbox::FilesystemView;

/// The package whose dependencies a template has imported.
#[derive(Debug)]
pub(crate) struct PreloadedCode {
    /// The template has it mounted, so it must stay on disk after the function has moved on.
    pub(crate) _code: Arc<UnpackedCode>,
    /// The folder of unpacked packages that the template sees.
    pub(crate) visible_folder: PathBuf,
}

/// Dropping it ends the process. Its forks hold on to it, so that happens only after the last of them.
#[derive(Debug)]
pub(crate) struct Template {
    supervised: SupervisedProcess,
    pub(crate) environment: Arc<EnvironmentPlan>,
    pub(crate) installed: InstalledRuntime,
    /// What its forks see, if there is a sandbox.
    pub(super) fork_view: Option<FilesystemView>,
    /// What it had allocated when it was ready, which each fork starts out sharing.
    pub(crate) memory_bytes: u64,
    preloaded: Option<PreloadedCode>,
    is_broken: AtomicBool,
}

impl Template {
    /// The process must be ready.
    pub(crate) fn new(
        supervised: SupervisedProcess,
        environment: Arc<EnvironmentPlan>,
        installed: InstalledRuntime,
        fork_view: Option<FilesystemView>,
        preloaded: Option<PreloadedCode>,
    ) -> Self {
        let memory_bytes = supervised.process.pid().and_then(procfs::anonymous_bytes).unwrap_or(0);
        Self {
            supervised,
            environment,
            installed,
            fork_view,
            memory_bytes,
            preloaded,
            is_broken: AtomicBool::new(false),
        }
    }

    /// Whether its forks can mount this package, which they do from inside the template's sandbox.
    pub(crate) fn can_mount(&self, code: &UnpackedCode) -> bool {
        self.preloaded.as_ref().is_none_or(|preloaded| code.folder().starts_with(&preloaded.visible_folder))
    }

    pub(super) fn process(&self) -> &RuntimeProcess {
        &self.supervised.process
    }

    /// Records that it has died or hangs, so that the cache gives it out no more.
    pub(crate) fn mark_broken(&self) {
        self.is_broken.store(true, Relaxed);
    }

    pub(super) fn is_broken(&self) -> bool {
        self.is_broken.load(Relaxed)
    }
}
