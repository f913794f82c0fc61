//! Unpacks each package once, and keeps it for as long as a function or an instance uses it.

use std::collections::HashMap;
use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use fissile_storage::{ArchiveLoader, find_wrapper, remove_wrapper};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::unpacked::{CODE_FILE_NAME, CodeFolder, FunctionFolder, UnpackedCode};
use crate::{Fault, Fingerprint, Name, Reason, Workload};

const FOLDER_PREFIX: &str = "code-";
const FUNCTION_FOLDER_PREFIX: &str = "function-";
/// The index is swept of removed packages when it has this many more than two entries for each function.
const SWEEP_SLACK: usize = 64;

#[derive(Debug, PartialEq, Eq, Hash)]
struct ContentKey {
    archive: Fingerprint,
    /// Whether the archive stays packed.
    keep_archive: bool,
}

#[derive(Debug, Default)]
struct CodeIndex {
    by_content: HashMap<ContentKey, Weak<UnpackedCode>>,
    /// Keeps each function's code on disk while it has no instance.
    by_function: HashMap<Name, Arc<UnpackedCode>>,
    function_folders: HashMap<Name, Weak<FunctionFolder>>,
}

#[derive(Debug)]
pub(crate) struct CodeCache {
    folder: PathBuf,
    loader: ArchiveLoader,
    index: Mutex<CodeIndex>,
}

impl CodeCache {
    pub(crate) fn new(folder: PathBuf, loader: ArchiveLoader) -> Self {
        Self { folder, loader, index: Mutex::default() }
    }

    /// Unpacks a function's code, and keeps it until that changes or the function is unpinned.
    pub(crate) async fn pin(&self, workload: &Workload) {
        let code = self.find_or_add(workload);
        self.index.lock().by_function.insert(workload.name.clone(), code);
        // A load tries again, and reports the error.
        _ = self.get(workload).await;
    }

    pub(crate) fn unpin(&self, function: &Name) {
        self.index.lock().by_function.remove(function);
    }

    /// A function's code, which stays on disk while the handle is held.
    pub(crate) async fn get(&self, workload: &Workload) -> Result<Arc<UnpackedCode>, Fault> {
        let mut code = self.find_or_add(workload);
        code.folder.get_or_try_init(|| self.unpack(workload)).await?;

        let is_wrapped = find_wrapper(&code.folder().join(CODE_FILE_NAME), &workload.entry_point).is_some();
        if is_wrapped {
            let unwrapped = code.unwrapped.get_or_try_init(|| self.copy_unwrapped(code.clone(), workload));
            code = unwrapped.await?.clone();
        }

        // It is measured now, so that the first load need not do that.
        code.is_small();
        Ok(code)
    }

    /// The entry for a workload's archive, which may not have been unpacked yet.
    fn find_or_add(&self, workload: &Workload) -> Arc<UnpackedCode> {
        let keep_archive = workload.environment.resource.spec.keep_archive;
        let key = ContentKey { archive: workload.archive, keep_archive };
        let mut index = self.index.lock();
        if let Some(code) = index.by_content.get(&key).and_then(Weak::upgrade) {
            return code;
        }

        if index.by_content.len() > 2 * index.by_function.len() + SWEEP_SLACK {
            index.by_content.retain(|_, code| code.strong_count() > 0);
            index.function_folders.retain(|_, folder| folder.strong_count() > 0);
        }
        let code = Arc::default();
        index.by_content.insert(key, Arc::downgrade(&code));
        code
    }

    /// An empty folder for one of this function's packages.
    fn new_folder(&self, function: &Name) -> io::Result<CodeFolder> {
        let mut index = self.index.lock();
        let parent = match index.function_folders.get(function).and_then(Weak::upgrade) {
            Some(parent) => parent,
            None => {
                let folder = TempDir::with_prefix_in(FUNCTION_FOLDER_PREFIX, &self.folder)?;
                let parent = Arc::new(FunctionFolder { function: function.clone(), folder });
                index.function_folders.insert(function.clone(), Arc::downgrade(&parent));
                parent
            }
        };
        drop(index);

        let folder = TempDir::with_prefix_in(FOLDER_PREFIX, parent.folder.path())?;
        Ok(CodeFolder { folder, parent })
    }

    async fn unpack(&self, workload: &Workload) -> Result<CodeFolder, Fault> {
        let code = self.new_folder(&workload.name).map_err(|error| unusable(workload, error))?;
        let archive = &workload.package.spec.deployment;
        let target = code.folder.path().join(CODE_FILE_NAME);
        let keep_archive = workload.environment.resource.spec.keep_archive;
        self.loader
            .lay_out(archive, &target, keep_archive)
            .await
            .map_err(|error| unusable(workload, error))?;
        Ok(code)
    }

    async fn copy_unwrapped(
        &self,
        wrapped: Arc<UnpackedCode>,
        workload: &Workload,
    ) -> Result<Arc<UnpackedCode>, Fault> {
        let code = self.new_folder(&workload.name).map_err(|error| unusable(workload, error))?;
        let entry_point = workload.entry_point.clone();
        let copy = tokio::task::spawn_blocking(move || {
            wrapped.copy_to(code.folder.path())?;
            remove_wrapper(&code.folder.path().join(CODE_FILE_NAME), &entry_point)
                .map_err(io::Error::other)?;
            Ok(Arc::new(UnpackedCode::in_folder(code)))
        });

        let result = copy.await.map_err(io::Error::other).flatten();
        result.map_err(|error| unusable(workload, error))
    }
}

fn unusable(workload: &Workload, error: impl Display) -> Fault {
    let package = workload.package.metadata.name.as_deref().unwrap_or_default();
    Fault::new(Reason::PackageUnusable, format!("package {package:?} can't be used: {error}"))
}
