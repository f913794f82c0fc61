//! An unpacked package, from which each instance gets a copy of its own.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tempfile::TempDir;
use tokio::sync::OnceCell;
use walkdir::WalkDir;

use crate::Name;
use crate::process::folders::{HostFolders, RunFolder, Volume};
use crate::process::sandbox::Mount;

/// The name that Fission gives the code's file or folder, which some functions look for.
pub(crate) const CODE_FILE_NAME: &str = "deployarchive";

// Up to these two limits, copying a package takes no longer than mounting it.
const SMALL_PACKAGE_ENTRIES: usize = 64;
const SMALL_PACKAGE_BYTES: u64 = 1 << 20;

/// Holds the packages that were unpacked for one function. Its template sees this folder, and so can mount
/// the function's later code, and no other function's.
#[derive(Debug)]
pub(super) struct FunctionFolder {
    pub(super) function: Name,
    pub(super) folder: TempDir,
}

#[derive(Debug)]
pub(super) struct CodeFolder {
    pub(super) folder: TempDir,
    /// It is declared last, so that it is dropped last.
    pub(super) parent: Arc<FunctionFolder>,
}

/// Dropping it removes its files.
#[derive(Debug, Default)]
pub(crate) struct UnpackedCode {
    /// It is empty until the package has been unpacked, so that all who need it wait for one unpacking.
    pub(super) folder: OnceCell<CodeFolder>,
    /// A copy without the folder that wraps the whole package. It is a copy because other functions of
    /// the package may name that folder in their entry points.
    pub(super) unwrapped: OnceCell<Arc<UnpackedCode>>,
    is_small: OnceLock<bool>,
}

impl Drop for UnpackedCode {
    fn drop(&mut self) {
        // Removing a large package takes a while, so another thread does it if there is a Tokio runtime.
        let Some(folder) = self.folder.take() else { return };
        if let Ok(tokio_runtime) = tokio::runtime::Handle::try_current() {
            tokio_runtime.spawn_blocking(move || drop(folder));
        }
    }
}

impl UnpackedCode {
    pub(super) fn in_folder(folder: CodeFolder) -> Self {
        Self { folder: folder.into(), unwrapped: OnceCell::new(), is_small: OnceLock::new() }
    }

    /// The folder that holds [`CODE_FILE_NAME`]. The cache gives out only code that has one.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.get().map_or(Path::new(""), |code| code.folder.path())
    }

    /// The widest folder that holds this package, and nothing that is only another function's.
    pub(crate) fn folder_visible_to(&self, function: &Name) -> &Path {
        match self.folder.get() {
            Some(code) if code.parent.function == *function => code.parent.folder.path(),
            _ => self.folder(),
        }
    }

    /// Whether copying it is as quick as mounting it. The first call measures it.
    pub(crate) fn is_small(&self) -> bool {
        *self.is_small.get_or_init(|| is_small_folder(self.folder()))
    }

    /// Copies [`CODE_FILE_NAME`] into a folder that exists.
    pub(crate) fn copy_to(&self, folder: &Path) -> io::Result<()> {
        for entry in WalkDir::new(self.folder().join(CODE_FILE_NAME)) {
            let entry = entry?;
            let relative_path = entry.path().strip_prefix(self.folder()).map_err(io::Error::other)?;
            let target = folder.join(relative_path);
            if entry.file_type().is_dir() {
                fs::create_dir(target)?;
            } else if entry.file_type().is_symlink() {
                symlink(fs::read_link(entry.path())?, target)?;
            } else {
                copy_file(entry.path(), &target)?;
            }
        }
        Ok(())
    }

    /// Makes the folders for an overlay, and returns the mount that gives a host a copy without copying.
    pub(crate) fn prepare_overlay(
        &self,
        run_folder: &RunFolder,
        folders: &HostFolders,
        selector: &str,
    ) -> io::Result<Mount> {
        let upper = folders.outside(Volume::UserCode).join(selector);
        let work = folders.overlay_work_folder(selector);
        fs::create_dir_all(&upper)?;
        fs::create_dir(&work)?;

        Ok(Mount::overlay(
            run_folder.relative_to_base(self.folder()),
            run_folder.relative_to_base(&upper),
            run_folder.relative_to_base(&work),
            folders.inside(Volume::UserCode).join(selector),
        ))
    }
}

/// Where a host finds its copy of the code. `selector` is empty unless the host is shared.
pub(crate) fn code_path_inside(folders: &HostFolders, selector: &str) -> PathBuf {
    folders.inside(Volume::UserCode).join(selector).join(CODE_FILE_NAME)
}

fn is_small_folder(folder: &Path) -> bool {
    let mut entries = 0;
    let mut bytes = 0;
    for entry in WalkDir::new(folder) {
        entries += 1;
        if let Ok(metadata) = entry.and_then(|entry| entry.metadata())
            && metadata.is_file()
        {
            bytes += metadata.len();
        }
        if entries > SMALL_PACKAGE_ENTRIES || bytes > SMALL_PACKAGE_BYTES {
            return false;
        }
    }
    true
}

/// Keeps the time of modification, by which Python knows whether a module's bytecode is current.
pub(super) fn copy_file(source: &Path, target: &Path) -> io::Result<()> {
    let mut source = File::open(source)?;
    let metadata = source.metadata()?;
    let mut target = File::create(target)?;
    io::copy(&mut source, &mut target)?;
    target.set_permissions(metadata.permissions())?;
    target.set_modified(metadata.modified()?)
}
