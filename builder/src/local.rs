//! Builds as processes on this machine.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use fissile_executor::process::Processes;
use fissile_resources::{Environment, Store};
use fissile_storage::{ArchiveFile, ArchiveLoader, Digest};

use crate::backend::{is_stock_command, launch_command};
use crate::{BuildBackend, BuildError, BuildLog, BuildRequest};

const INSTALLING_RUNTIME: &str = "Installing the runtime, whose tools the build uses.";

/// Runs each build as a supervised process, with the tools of the runtime that its image stands for.
pub struct LocalBuilds {
    processes: Arc<Processes>,
    archives: fissile_storage::ArchiveStore,
    loader: ArchiveLoader,
    store: Store,
}

impl LocalBuilds {
    /// Builds beside these instances, in the same kind of sandbox. `store` has the secrets and configmaps
    /// that a builder's variables may come from. `loader` fetches the sources.
    pub fn new(
        processes: Arc<Processes>,
        archives: fissile_storage::ArchiveStore,
        loader: ArchiveLoader,
        store: Store,
    ) -> Self {
        Self { processes, archives, loader, store }
    }

    async fn store_result(&self, path: PathBuf) -> Result<Digest, BuildError> {
        let packing = tokio::task::spawn_blocking(|| pack(path));
        let packed = packing.await.map_err(io::Error::other).flatten();
        let packed =
            packed.map_err(|error| BuildError::Build(format!("DEPLOY_PKG can't be packed: {error}")))?;

        let stored = self.archives.put_file(packed.path()).await;
        stored.map_err(BuildError::not_stored)
    }
}

#[async_trait]
impl BuildBackend for LocalBuilds {
    /// What was installed for one version of an interpreter may not run on the next.
    async fn toolchain_identity(
        &self,
        environment: &Environment,
        log: &BuildLog,
    ) -> Result<String, BuildError> {
        let identity = self.processes.builder_identity(environment, || log.note(INSTALLING_RUNTIME)).await;
        identity.map_err(|fault| BuildError::Build(fault.message))
    }

    async fn build(&self, request: &BuildRequest, log: &BuildLog) -> Result<Digest, BuildError> {
        let variables = fissile_executor::builder_variables(&request.environment, &self.store)
            .await
            .map_err(|error| BuildError::Platform(format!("can't read the builder's variables: {error}")))?
            .map_err(|fault| BuildError::Build(fault.message))?;
        let on_install = || log.note(INSTALLING_RUNTIME);
        let sandbox = self.processes.build_sandbox(&request.environment, variables, on_install).await;
        let mut sandbox = sandbox.map_err(|fault| BuildError::Build(fault.message))?;

        let source_path = sandbox.folder().join(&request.source_file_name);
        self.loader
            .lay_out(&request.package.spec.source, &source_path, false)
            .await
            .map_err(|error| BuildError::Build(format!("the source can't be used: {error}")))?;

        let command = launch_command(&local_command(&request.command));
        let path_variables = request.path_variables(&sandbox.folder_inside().to_string_lossy());
        match sandbox.run(command, &path_variables, |bytes| log.write(bytes)).await {
            Ok(0) => {}
            Ok(code) => return Err(BuildError::exited(request, code)),
            Err(error) => return Err(BuildError::Platform(format!("can't run the build: {error}"))),
        }

        self.store_result(sandbox.folder().join(&request.result_file_name)).await
    }
}

fn local_command(command: &[String]) -> Vec<String> {
    let mut command = command.to_vec();
    if let Some(program) = command.first_mut()
        && is_stock_command(program)
    {
        *program = "build".into();
    }
    command
}

fn pack(result: PathBuf) -> io::Result<ArchiveFile> {
    // A link is not followed. This runs outside the sandbox, where a link could name a file that the
    // build wasn't to see.
    let file_type = std::fs::symlink_metadata(&result)?.file_type();
    if file_type.is_dir() {
        ArchiveFile::folder(&result).map_err(io::Error::other)
    } else if file_type.is_file() {
        ArchiveFile::file(result).map_err(io::Error::other)
    } else {
        Err(io::Error::other("it is neither a file nor a folder"))
    }
}
