//! Loads a function into a host, by writing its files and then calling the runtime, and unloads it again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fissile_resources::Resource;
use http::StatusCode;
use tokio::time::timeout;

use super::code::{CODE_FILE_NAME, UnpackedCode, code_path_inside};
use super::folders::{HostFolders, Volume, remove_all};
use super::host::Host;
use super::launch::Launcher;
use super::running::LAST_OUTPUT_WAIT;
use crate::load_extras::LoadExtras;
use crate::runtime_client::{Accepted, RuntimeAddress, RuntimeCallError};
use crate::{EnvironmentPlan, Fault, Files, Reason, Workload};

/// The time for what a runtime printed before it refused a load to reach the daemon.
const PRINTED_CAUSE_WAIT: Duration = Duration::from_millis(25);
/// The mode of a secret's or a configmap's file.
const FILE_MODE: u32 = 0o750;

/// One function on its way into one host.
pub(super) struct FunctionLoad<'a> {
    pub(super) launcher: &'a Launcher,
    /// If it is a fork and the launcher uses an overlay for the code, it must have been made with that mount.
    pub(super) host: &'a Host,
    pub(super) workload: &'a Workload,
    pub(super) extras: LoadExtras,
    pub(super) code: &'a Arc<UnpackedCode>,
    /// It is empty unless the host is shared.
    pub(super) selector: &'a str,
}

impl FunctionLoad<'_> {
    pub(super) async fn run(&self) -> Result<(), Fault> {
        if let Err(error) = self.write_secrets_and_configs() {
            return Err(load_fault(format!("can't write the function's secrets and configmaps: {error}")));
        }

        // A sandboxing runtime reads the code where it was unpacked, and needs no copy.
        if self.workload.sandbox.is_none()
            && let Err(error) = self.place_code().await
        {
            return Err(load_fault(format!("can't give the instance its package: {error}")));
        }

        let accepted = match self.specialize().await {
            Ok(accepted) => accepted,
            Err(error) => return Err(load_fault(self.explain(error).await)),
        };
        if let Some(path) = accepted.finish_path {
            _ = self.host.process().finish_path.set(path);
        }
        Ok(())
    }

    fn folders(&self) -> &HostFolders {
        &self.host.process().folders
    }

    fn write_secrets_and_configs(&self) -> io::Result<()> {
        // Only a sandboxing runtime keeps functions' files apart. On other shared hosts they share folders.
        let subfolder = if self.workload.sandbox.is_some() { self.selector } else { "" };
        let secrets_folder = self.folders().outside(Volume::Secrets).join(subfolder);
        write_files(&secrets_folder, &self.workload.secrets)?;
        write_files(&secrets_folder, &self.extras.secrets)?;
        write_files(&self.folders().outside(Volume::Configs).join(subfolder), &self.workload.configs)
    }

    /// Gives the host its own copy of the code.
    async fn place_code(&self) -> io::Result<()> {
        self.link_code_as_in_a_pod()?;
        if self.launcher.uses_overlay(self.code) {
            return self.mount_code().await;
        }

        let folder = self.folders().outside(Volume::UserCode).join(self.selector);
        if !self.selector.is_empty() {
            fs::create_dir(&folder)?;
        }
        if self.code.is_small() {
            return self.code.copy_to(&folder);
        }
        let code = self.code.clone();
        tokio::task::spawn_blocking(move || code.copy_to(&folder)).await?
    }

    /// Links the code under the name that it would have in a pod, if that is another.
    fn link_code_as_in_a_pod(&self) -> io::Result<()> {
        let environment = &self.workload.environment;
        let file_name_in_pod = match environment.resource.spec.version {
            1 => "user",
            _ if environment.shared => self.workload.function.uid(),
            _ => return Ok(()),
        };

        let link = self.folders().outside(Volume::UserCode).join(file_name_in_pod);
        // On a shared host the link may exist, and point to the function's earlier code.
        _ = fs::remove_file(&link);
        symlink(Path::new(self.selector).join(CODE_FILE_NAME), link)
    }

    async fn mount_code(&self) -> io::Result<()> {
        match self.host {
            Host::Supervised(supervised) => {
                let overlay =
                    self.code.prepare_overlay(&self.launcher.run_folder, self.folders(), self.selector)?;
                supervised.mount(&overlay).await
            }
            // A fork has given up the right to mount, so it was made with the overlay in place.
            Host::Forked(_) => Ok(()),
        }
    }

    async fn specialize(&self) -> Result<Accepted, RuntimeCallError> {
        let address = &self.host.process().address;
        let headers = &self.extras.headers;
        if let Some(sandbox) = &self.workload.sandbox {
            let secrets = self.own_folder_inside(Volume::Secrets, &self.workload.secrets);
            let configs = self.own_folder_inside(Volume::Configs, &self.workload.configs);
            let limits = sandbox.order(secrets.as_deref(), configs.as_deref());
            let code_path = self.code.folder().join(CODE_FILE_NAME);
            return address.specialize(self.workload, headers, &code_path, self.selector, Some(limits)).await;
        }

        let code_path = code_path_inside(self.folders(), self.selector);
        if runs_local_command(self.host) && self.workload.environment.resource.spec.version == 1 {
            return self.specialize_v1_or_v2(&code_path).await;
        }
        address.specialize(self.workload, headers, &code_path, self.selector, None).await
    }

    /// Version 1 has no way to name a path. Without a sandbox, a runtime that ignores `USERFUNCVOL` looks
    /// in `/userfunc` and fails, but may well take the same code through version 2.
    async fn specialize_v1_or_v2(&self, code_path: &Path) -> Result<Accepted, RuntimeCallError> {
        let address = &self.host.process().address;
        let headers = &self.extras.headers;
        let v1_error = match address.specialize_v1(self.workload, headers).await {
            Ok(accepted) => return Ok(accepted),
            Err(error) => error,
        };

        match address.specialize(self.workload, headers, code_path, "", None).await {
            Ok(accepted) => Ok(accepted),
            // The runtime knows version 2 and has tried the code, so this error is the one about the code.
            Err(v2_error @ RuntimeCallError::Refused { status: StatusCode::INTERNAL_SERVER_ERROR, .. }) => {
                Err(v2_error)
            }
            Err(_) => Err(v1_error),
        }
    }

    /// Where a sandboxing runtime finds this function's files of one kind, if it has any.
    fn own_folder_inside(&self, volume: Volume, files: &Files) -> Option<PathBuf> {
        if files.is_empty() { None } else { Some(self.folders().inside(volume).join(self.selector)) }
    }

    /// The most telling cause that can be found for a load that the runtime has failed.
    async fn explain(&self, error: RuntimeCallError) -> String {
        let process = self.host.process();
        let may_be_fission_runtime = runs_local_command(self.host) && self.workload.sandbox.is_none();
        match error {
            // A function that crashes as it loads has said why in its output.
            RuntimeCallError::Connection(_) => match timeout(LAST_OUTPUT_WAIT, process.ended()).await {
                Ok(cause) => cause,
                Err(_) => error.to_string(),
            },
            // Fission's own runtimes answer with a generic page, and print the cause.
            RuntimeCallError::Refused { .. } if may_be_fission_runtime => {
                tokio::time::sleep(PRINTED_CAUSE_WAIT).await;
                process.output.append_tail_to(error.to_string())
            }
            RuntimeCallError::Refused { .. } => error.to_string(),
        }
    }
}

/// Removes a function from a shared host. Its files are removed even if the runtime's answer is an error.
pub(super) async fn unload(
    host: &Host,
    environment: &EnvironmentPlan,
    selector: &str,
) -> Result<(), RuntimeCallError> {
    // Fission's runtimes don't know this call, and would take it for a request to a function.
    let knows_unload = environment.sandboxed || !runs_local_command(host);
    let result = if knows_unload { host.process().address.unload(selector).await } else { Ok(()) };
    remove_function_files(host, environment, selector).await;
    result
}

/// Removes what one function has to itself on a shared host. That also unmounts its package.
pub(super) async fn remove_function_files(host: &Host, environment: &EnvironmentPlan, selector: &str) {
    let folders = &host.process().folders;
    let own_folders = if environment.sandboxed {
        [folders.outside(Volume::Secrets).join(selector), folders.outside(Volume::Configs).join(selector)]
    } else {
        [folders.outside(Volume::UserCode).join(selector), folders.overlay_work_folder(selector)]
    };

    let removal = tokio::task::spawn_blocking(move || {
        for folder in &own_folders {
            remove_all(folder);
        }
    });
    _ = removal.await;
}

/// Bundled runtimes listen on Unix sockets, and only a local command is given a port.
fn runs_local_command(host: &Host) -> bool {
    matches!(host.process().address, RuntimeAddress::Tcp(_))
}

/// These files are few, small and never synced, so writing them here is quicker than on another thread.
fn write_files(folder: &Path, files: &Files) -> io::Result<()> {
    for (name, content) in files {
        let path = folder.join(name);
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent)?;
        }

        // On a shared host another function may be reading the file, so it is replaced whole.
        let staged_path = folder.join(format!(".{}", fastrand::u64(..)));
        let mut staged = File::options().write(true).create_new(true).mode(FILE_MODE).open(&staged_path)?;
        staged.write_all(content)?;
        drop(staged);
        fs::rename(staged_path, path)?;
    }
    Ok(())
}

fn load_fault(message: String) -> Fault {
    Fault::new(Reason::SpecializationFailed, message)
}
