//! The server's command and all that it starts: one process group, and on Linux also the processes that
//! have left it, as a daemon does. They are followed and stopped together.

use std::collections::HashSet;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fmt, io};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpgid, getpgrp, kill_process_group, wait};
use tokio::sync::watch;
use tokio::time::timeout;

use super::output::Output;
use crate::native::process::children_of_this_thread;

/// The time between SIGTERM and SIGKILL. On one machine the supervisor kills the runtime after 0.5 s, and
/// only on Linux does it then find the server's group. Elsewhere the runtime must be quicker.
pub(super) const STOP_GRACE: Duration =
    Duration::from_millis(if cfg!(target_os = "linux") { 5000 } else { 400 });
/// The same for what a server that has ended leaves behind. It is short, since calls get 502 meanwhile.
pub(super) const LEFTOVER_GRACE: Duration = Duration::from_millis(50);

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

    /// Returns when the command and all that it started have ended. Only on Linux are those followed.
    pub(super) async fn all_ended(&self) {
        _ = self.exit.clone().wait_for(|_| false).await;
    }

    /// Sends SIGTERM, and kills what is left after a grace. The shell that ran the command line may end at
    /// once, so this waits for the server's other processes too.
    pub(super) async fn stop(&self, grace: Duration) {
        self.signal(Signal::TERM);
        _ = timeout(grace, self.all_ended()).await;
        self.kill().await;
    }

    /// Returns once the last output has been passed on.
    pub(super) async fn kill(&self) {
        self.signal(Signal::KILL);
        self.output.ended().await;
    }

    fn signal(&self, signal: Signal) {
        for group in self.groups() {
            _ = kill_process_group(group, signal);
        }
    }

    /// The process groups of the runtime's children. The command's own is not always one of them: once a
    /// group is empty, its id may be given to another process.
    fn groups(&self) -> HashSet<Pid> {
        let children = children_of_this_thread();
        let has_children = self.exit.has_changed().is_ok();
        if children.is_empty() && has_children {
            // This system doesn't list them.
            return HashSet::from([self.group]);
        }
        let groups = children.into_iter().filter_map(|child| getpgid(Some(child)).ok());
        groups.filter(|group| *group != getpgrp()).collect()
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
    /// A command that has put its server in the background ends so.
    pub(super) fn is_success(self) -> bool {
        self.code() == Some(0)
    }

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
