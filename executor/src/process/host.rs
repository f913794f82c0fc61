//! One runtime process under its supervisor.

use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use fissile_resources::Resource;
use http::StatusCode;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::client::{Address, CallError};
use super::output::Output;
use super::runtimes::{Folders, Invocation};
use super::supervisor;
use crate::{Fault, Files, Reason, Workload};

/// A supervisor that takes longer to stop is killed with its process group.
const STOP_LIMIT: Duration = Duration::from_secs(5);
/// Time for a process's last output, or its exit, to reach the daemon.
const LAST_WORDS: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Host {
    pub(super) address: Address,
    pub(super) output: Output,
    folders: Folders,
    stop: Notify,
    /// How it ended, once nothing of it is left.
    end: watch::Sender<Option<String>>,
}

impl Host {
    /// `on_end` gets the way that it ended, whether or not it was told to.
    pub(super) fn spawn(
        helper: &Path,
        invocation: Invocation,
        address: Address,
        folders: Folders,
        on_end: impl FnOnce(String) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        // A local command may name files relative to where the platform was started.
        let start_in = matches!(address, Address::Unix(_)).then_some(&*folders.home);
        let (child, reader) = supervisor::spawn(helper, &folders.root, invocation, start_in)?;
        let (output, stop, end) = Default::default();
        let host = Arc::new(Self { address, output, folders, stop, end });
        tokio::spawn(host.clone().attend(child, reader, on_end));
        Ok(host)
    }

    async fn attend(self: Arc<Self>, mut child: Child, reader: pipe::Receiver, on_end: impl FnOnce(String)) {
        let (lifeline, group) = (child.stdin.take(), child.id().and_then(|id| Pid::from_raw(id as i32)));
        let output = self.output.clone();
        let mut capture = tokio::spawn(async move { output.capture(reader).await });
        let status = tokio::select! {
            status = child.wait() => status.ok(),
            () = self.stop.notified() => {
                drop(lifeline);
                timeout(STOP_LIMIT, child.wait()).await.ok().and_then(Result::ok)
            }
        };
        // A supervisor that exits has cleaned up. One that was killed, or hangs, has not.
        if let Some(group) = group.filter(|_| status.is_none_or(|status| status.code().is_none())) {
            _ = kill_process_group(group, Signal::KILL);
            _ = tokio::fs::remove_dir_all(&self.folders.root).await;
        }
        if let Address::Unix(socket) = &self.address {
            _ = std::fs::remove_file(socket);
            _ = socket.parent().map(std::fs::remove_dir);
        }
        _ = timeout(LAST_WORDS, &mut capture).await;
        capture.abort();
        self.output.end();
        let cause = self.with_output(describe(status));
        on_end(cause.clone());
        self.end.send_replace(Some(cause));
    }

    pub(super) async fn ready(&self) -> Result<(), Fault> {
        tokio::select! {
            () = self.address.listening() => Ok(()),
            cause = self.ended() => Err(Fault::new(Reason::RuntimeStartFailed, cause)),
        }
    }

    pub(super) async fn stop(&self) {
        self.stop.notify_one();
        self.ended().await;
    }

    async fn ended(&self) -> String {
        self.end
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|end| end.clone())
            .unwrap_or_default()
    }

    pub(super) async fn load(&self, workload: &Workload, code: &Path, selector: &str) -> Result<(), Fault> {
        let failed = |message| Fault::new(Reason::SpecializationFailed, message);
        let own = if workload.sandbox.is_some() { selector } else { "" };
        let (secrets, configs) = (self.folders.secrets.join(own), self.folders.configs.join(own));
        write_files(&secrets, &workload.secrets)
            .and_then(|()| write_files(&configs, &workload.configs))
            .map_err(|error| failed(format!("can't write the function's secrets and configmaps: {error}")))?;
        if workload.sandbox.is_none() {
            self.link_code(workload, code);
        }
        let foreign = matches!(self.address, Address::Tcp(_));
        let outcome = match &workload.sandbox {
            Some(sandbox) => {
                let [secrets, configs] = [&secrets, &configs].map(|it| it.exists().then_some(it.as_path()));
                let terms = Some(sandbox.order(secrets, configs));
                let outcome = self.address.specialize(workload, code, selector, terms).await;
                outcome.inspect_err(|_| self.remove_files(selector))
            }
            None if foreign && workload.environment.resource.spec.version == 1 => {
                self.load_v1(workload, code).await
            }
            None => self.address.specialize(workload, code, selector, None).await,
        };
        match outcome {
            Ok(()) => Ok(()),
            // A function that crashes as it loads has said why in its output.
            Err(error @ CallError::Connection(_)) => {
                Err(failed(timeout(LAST_WORDS, self.ended()).await.unwrap_or_else(|_| error.to_string())))
            }
            // Fission's own runtimes answer with a generic page, and print the cause.
            Err(error) if foreign && workload.sandbox.is_none() => {
                tokio::time::sleep(LAST_WORDS / 20).await;
                Err(failed(self.with_output(error.to_string())))
            }
            Err(error) => Err(failed(error.to_string())),
        }
    }

    pub(super) async fn unload(&self, selector: &str, sandboxed: bool) -> Result<(), CallError> {
        if sandboxed {
            self.remove_files(selector);
        } else if matches!(self.address, Address::Tcp(_)) {
            // Fission's runtimes don't know this call, and would take it for a request to a function.
            return Ok(());
        }
        self.address.unload(selector).await
    }

    /// Removes a sandboxed function's own secrets and configmaps.
    fn remove_files(&self, selector: &str) {
        for folder in [&self.folders.secrets, &self.folders.configs] {
            _ = std::fs::remove_dir_all(folder.join(selector));
        }
    }

    /// Makes the code appear where a pod has it. A runtime that needs the link reports its absence.
    fn link_code(&self, workload: &Workload, code: &Path) {
        let name = match workload.environment.resource.spec.version {
            1 => "user",
            _ if workload.environment.shared => workload.function.uid(),
            _ => "deployarchive",
        };
        let link = self.folders.user_code.join(name);
        if symlink(code, &link).is_err() {
            _ = std::fs::remove_file(&link).and_then(|()| symlink(code, &link));
        }
    }

    /// Version 1 has no way to name a path. A runtime that ignores `USERFUNCVOL` looks in
    /// `/userfunc` and fails, but may well take the same code through version 2.
    async fn load_v1(&self, workload: &Workload, code: &Path) -> Result<(), CallError> {
        let Err(first) = self.address.specialize_v1().await else { return Ok(()) };
        self.address.specialize(workload, code, "", None).await.map_err(|second| match second {
            CallError::Refused { status: StatusCode::INTERNAL_SERVER_ERROR, .. } => second,
            _ => first,
        })
    }

    fn with_output(&self, message: String) -> String {
        match self.output.tail() {
            tail if tail.is_empty() => message,
            tail => format!("{message}\n{tail}"),
        }
    }
}

fn describe(status: Option<ExitStatus>) -> String {
    // The supervisor passes a signal on as shells do.
    match status.map(|status| (status.code(), status.signal())) {
        Some((Some(code @ 129..=192), _)) => format!("the runtime was ended by signal {}", code - 128),
        Some((Some(code), _)) => format!("the runtime exited with code {code}"),
        Some((_, Some(signal))) => format!("the runtime's supervisor was ended by signal {signal}"),
        _ => "the runtime had to be killed".to_owned(),
    }
}

/// These are few, small and never synced, so writing them here is quicker than on another thread.
fn write_files(folder: &Path, files: &Files) -> io::Result<()> {
    for (name, content) in files {
        let path = folder.join(name);
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        // On a shared host another function may be reading the file, so it is replaced whole.
        let staged = folder.join(format!(".{}", fastrand::u64(..)));
        std::fs::File::options()
            .write(true)
            .create_new(true)
            .mode(0o750)
            .open(&staged)?
            .write_all(content)?;
        std::fs::rename(staged, path)?;
    }
    Ok(())
}
