//! Unpacked packages, shared by the functions and instances that use them and removed after the last.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use fissile_storage::Loader;
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::lock;
use crate::{Fault, Name, Reason, Revision, Workload};

/// The name that Fission gives the code, which some functions look for.
const FILE_NAME: &str = "deployarchive";

/// The archive, and whether it stays packed.
type Key = (Revision, bool);

#[derive(Debug, Default)]
pub(super) struct Code(OnceCell<TempDir>);

impl Drop for Code {
    fn drop(&mut self) {
        if let (Some(folder), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(move || drop(folder));
        }
    }
}

#[derive(Debug)]
pub(super) struct Cache {
    folder: PathBuf,
    loader: Loader,
    index: Mutex<Index>,
}

#[derive(Debug, Default)]
struct Index {
    by_content: HashMap<Key, Weak<Code>>,
    by_function: HashMap<Name, Arc<Code>>,
}

impl Cache {
    pub(super) fn new(folder: PathBuf, loader: Loader) -> Self {
        Self { folder, loader, index: Mutex::default() }
    }

    /// Unpacks a function's code, and keeps it until that changes or the function is released.
    pub(super) async fn keep(&self, workload: &Workload) {
        let code = self.entry(workload);
        lock(&self.index).by_function.insert(workload.name.clone(), code);
        _ = self.get(workload).await;
    }

    pub(super) fn release(&self, function: &Name) {
        lock(&self.index).by_function.remove(function);
    }

    /// The path of a function's code, which stays there while the handle is held.
    pub(super) async fn get(&self, workload: &Workload) -> Result<(PathBuf, Arc<Code>), Fault> {
        let code = self.entry(workload);
        let folder = code.0.get_or_try_init(|| self.unpack(workload)).await?;
        Ok((folder.path().join(FILE_NAME), code))
    }

    fn entry(&self, workload: &Workload) -> Arc<Code> {
        let Index { by_content, by_function } = &mut *lock(&self.index);
        let key = (workload.archive, workload.environment.resource.spec.keep_archive);
        by_content.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if by_content.len() > 2 * by_function.len() + 64 {
                by_content.retain(|_, code| code.strong_count() > 0);
            }
            let code = Arc::default();
            by_content.insert(key, Arc::downgrade(&code));
            code
        })
    }

    async fn unpack(&self, workload: &Workload) -> Result<TempDir, Fault> {
        let failed = |error: &dyn std::fmt::Display| {
            let package = workload.package.metadata.name.as_deref().unwrap_or_default();
            Fault::new(Reason::PackageUnusable, format!("package {package:?} can't be used: {error}"))
        };
        let folder = TempDir::with_prefix_in("code-", &self.folder).map_err(|error| failed(&error))?;
        let (archive, keep) =
            (&workload.package.spec.deployment, workload.environment.resource.spec.keep_archive);
        self.loader
            .lay_out(archive, &folder.path().join(FILE_NAME), keep)
            .await
            .map_err(|error| failed(&error))?;
        Ok(folder)
    }
}
