//! What the daemon knows of one runtime process, however that was started.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::process::Pid;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::output::Output;
use crate::process::folders::{HostFolders, remove_all};
use crate::process::supervisor::SIGNAL_EXIT_BASE;
use crate::runtime_client::RuntimeAddress;
use crate::{Fault, Reason};

/// A process whose supervisor or template takes longer to stop it is killed with its process group.
pub(crate) const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// The time for a process's last output, or its exit, to reach the daemon.
pub(crate) const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(500);
/// The cause that is given for a process that didn't stop when it was told to.
pub(crate) const KILLED: &str = "the runtime had to be killed";
/// The highest number that a signal has on Linux.
const MAX_SIGNAL: i32 = 64;

#[derive(Clone, Debug, Default)]
enum ProcessState {
    #[default]
    Running,
    /// Its template has ended, so its exit code will never be known.
    Orphaned,
    /// The process and its folders are gone.
    Ended { cause: String },
}

/// It is shared by the process's owner, and the task that watches for the process's end.
#[derive(Debug)]
pub(crate) struct RuntimeProcess {
    pub(crate) address: RuntimeAddress,
    pub(crate) output: Output,
    pub(crate) folders: HostFolders,
    /// Where to ask it to finish its calls before a stop, if the reply to its load has named such a path.
    pub(crate) finish_path: OnceLock<String>,
    pid: OnceLock<Pid>,
    stop_request: CancellationToken,
    state: watch::Sender<ProcessState>,
}

impl RuntimeProcess {
    pub(crate) fn new(address: RuntimeAddress, folders: HostFolders) -> Arc<Self> {
        Arc::new(Self {
            address,
            output: Output::default(),
            folders,
            finish_path: OnceLock::new(),
            pid: OnceLock::new(),
            stop_request: CancellationToken::new(),
            state: watch::Sender::default(),
        })
    }

    /// The id of the runtime's own process, once it is ready.
    pub(crate) fn pid(&self) -> Option<Pid> {
        self.pid.get().copied()
    }

    /// Takes the id as a supervisor or a fork has written it.
    pub(crate) fn set_pid(&self, text: &str) {
        let Ok(number) = text.parse() else { return };
        // The id is used to kill a process group, and doing that with 1 would signal every process.
        if number > 1
            && let Some(pid) = Pid::from_raw(number)
        {
            _ = self.pid.set(pid);
        }
    }

    /// Tells the task that watches the process to stop it.
    pub(crate) fn request_stop(&self) {
        self.stop_request.cancel();
    }

    pub(crate) async fn stop_requested(&self) {
        self.stop_request.cancelled().await;
    }

    /// Stops the process, and returns once it and its folders are gone.
    pub(crate) async fn stop(&self) {
        self.request_stop();
        self.ended().await;
    }

    /// Waits for `started`, and fails with the cause if the process ends first.
    pub(crate) async fn wait_for_start(&self, started: impl Future<Output = ()>) -> Result<(), Fault> {
        tokio::select! {
            () = started => Ok(()),
            cause = self.ended() => Err(Fault::new(Reason::RuntimeStartFailed, cause)),
        }
    }

    /// Resolves to the way that it ended, whether or not it was told to.
    pub(crate) fn ended(&self) -> impl Future<Output = String> + use<> {
        let mut states = self.state.subscribe();
        async move {
            let state = states.wait_for(|state| matches!(state, ProcessState::Ended { .. })).await;
            match state.as_deref() {
                Ok(ProcessState::Ended { cause }) => cause.clone(),
                _ => String::new(),
            }
        }
    }

    /// Resolves to whether it has outlived its template, as soon as either has ended.
    pub(crate) fn orphaned(&self) -> impl Future<Output = bool> + use<> {
        let mut states = self.state.subscribe();
        async move {
            let state = states.wait_for(|state| !matches!(state, ProcessState::Running)).await;
            matches!(state.as_deref(), Ok(ProcessState::Orphaned))
        }
    }

    pub(crate) fn mark_orphaned(&self) {
        self.state.send_replace(ProcessState::Orphaned);
    }

    /// Reads the process's output in a task of its own, which ends when the pipe is closed.
    pub(crate) fn capture_output(&self, pipe: pipe::Receiver) -> OutputCapture {
        let output = self.output.clone();
        OutputCapture { task: Some(tokio::spawn(async move { output.capture(pipe).await })) }
    }

    /// Cleans up after the process has ended, and only then tells those who wait for its end.
    pub(crate) async fn finish(&self, mut capture: OutputCapture, cause: String) {
        capture.finish_within(LAST_OUTPUT_WAIT).await;
        self.output.end();

        let root = self.folders.root.clone();
        let address = self.address.clone();
        let removal = tokio::task::spawn_blocking(move || {
            if let RuntimeAddress::Unix(socket) = &address
                && let Some(socket_folder) = socket.parent()
            {
                remove_all(socket_folder);
            }
            remove_all(&root);
        });
        _ = removal.await;

        self.state.send_replace(ProcessState::Ended { cause: self.output.append_tail_to(cause) });
    }
}

/// The task that reads a process's output.
pub(crate) struct OutputCapture {
    /// `None` once the task has ended, since it must not be awaited twice.
    task: Option<JoinHandle<()>>,
}

impl OutputCapture {
    /// Returns once every process that could write to the pipe has closed it. Cancel-safe.
    pub(crate) async fn closed(&mut self) {
        if let Some(task) = &mut self.task {
            _ = task.await;
            self.task = None;
        }
    }

    /// Waits up to `limit` for the pipe to be closed, and then stops reading it.
    pub(super) async fn finish_within(&mut self, limit: Duration) {
        _ = timeout(limit, self.closed()).await;
        if let Some(task) = self.task.take() {
            task.abort();
        }
    }
}

/// Describes the exit code that a supervisor or a template has reported for a runtime.
pub(crate) fn describe_exit(code: i32) -> String {
    let signal = code.saturating_sub(SIGNAL_EXIT_BASE);
    if (1..=MAX_SIGNAL).contains(&signal) {
        format!("the runtime was ended by signal {signal}")
    } else {
        format!("the runtime exited with code {code}")
    }
}
