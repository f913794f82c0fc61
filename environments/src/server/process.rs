//! The server's command and all that it starts: one process group, which is followed and stopped whole.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fmt, io};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process_group, wait};
use tokio::sync::watch;
use tokio::time::timeout;

use super::output::Output;

/// The time between SIGTERM and SIGKILL. On one machine the supervisor kills the runtime after 0.5 s, and
/// only on Linux does it then find the server's group. Elsewhere the runtime must be quicker.
const STOP_GRACE: Duration = Duration::from_millis(if cfg!(target_os = "linux") { 5000 } else { 400 });

/// A process can have only one, since it reaps all of that process's children.
pub(super) struct ServerProcess {
    group: Pid,
    /// The command's own exit. The channel closes when the runtime has no child left.
    exit: watch::Receiver<Option<Exit>>,
    pub(super) output: Output,
}

/// How the command ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Exit(WaitStatus);

impl ServerProcess {
    pub(super) fn spawn(mut command: Command) -> io::Result<Self> {
        let output = Output::capture(&mut command)?;
        // The command leads a new group, whose id is the command's own.
        let child = command.stdin(Stdio::null()).process_group(0).spawn()?;
        let group = Pid::from_child(&child);

        let (exit_sender, exit) = watch::channel(None);
        std::thread::Builder::new().spawn(move || reap_children(group, &exit_sender))?;
        Ok(Self { group, exit, output })
    }

    /// Returns when the command itself has ended.
    pub(super) async fn exited(&self) -> Exit {
        let mut receiver = self.exit.clone();
        let exit = receiver.wait_for(Option::is_some).await.ok().and_then(|exit| *exit);
        match exit {
            Some(exit) => exit,
            // The command is a child, so its exit is always sent before the channel closes.
            None => std::future::pending().await,
        }
    }

    /// Sends SIGTERM, and kills what is left after a grace. The shell that ran the command line may end at
    /// once, so this waits for the server's other processes too.
    pub(super) async fn stop(&self) {
        self.signal(Signal::TERM);
        let mut receiver = self.exit.clone();
        _ = timeout(STOP_GRACE, receiver.wait_for(|_| false)).await;
        self.kill().await;
    }

    /// Returns once the last output has been passed on.
    pub(super) async fn kill(&self) {
        self.signal(Signal::KILL);
        self.output.ended().await;
    }

    fn signal(&self, signal: Signal) {
        // Once the group is empty, its id may be given to another process.
        let has_children = self.exit.has_changed().is_ok();
        if has_children {
            _ = kill_process_group(self.group, signal);
        }
    }
}

/// Reaps the command and the orphans that the runtime inherits, until there are none.
fn reap_children(command: Pid, exit_sender: &watch::Sender<Option<Exit>>) {
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((child, status))) if child == command => _ = exit_sender.send(Some(Exit(status))),
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

impl Exit {
    /// `None` if a signal ended it.
    pub(super) fn code(self) -> Option<i32> {
        self.0.exit_status()
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code() {
            Some(code) => write!(f, "exited with status {code}"),
            None => write!(f, "was ended by signal {}", self.0.terminating_signal().unwrap_or_default()),
        }
    }
}
