//! A program that runs for a request, and the reading of its output.
//!
//! The output is read in three stages: while the program runs, for a short grace after it has exited,
//! and what is left in the pipe once all its processes have been killed.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::time::{Instant, timeout};

use super::process_tree::ProcessTree;
use crate::native::lease::SlotLease;

const READ_BYTES: usize = 64 << 10;
const LEFTOVER_READ_BYTES: usize = 8 << 10;
/// How long to wait for the end of the output once the program has exited. A filter such as `tee`
/// may still be writing it, and a process in the background may hold the pipe open for good.
const OUTPUT_GRACE: Duration = Duration::from_millis(250);

/// Dropping it kills the program and all that it has started, as happens when the caller hangs up.
pub(super) struct RunningProgram {
    /// `None` once they are all gone.
    processes: Option<LeasedProcesses>,
    /// `None` until the program itself has exited.
    exit_status: Option<ExitStatus>,
    stdout: ChildStdout,
    /// What is left of [`OUTPUT_GRACE`]. Only the time spent waiting for output counts against it.
    grace_left: Duration,
}

/// A request's processes, and the slot that they occupy.
struct LeasedProcesses {
    tree: ProcessTree,
    lease: SlotLease,
}

#[derive(PartialEq, Eq)]
pub(super) enum ReadOutcome {
    /// Some output has been appended, and more may follow.
    MoreOutput,
    /// The output has ended, and the program exited with success.
    Succeeded,
}

impl RunningProgram {
    /// Also returns the program's standard input, if the command has a pipe for it.
    pub(super) fn start(mut command: Command, lease: SlotLease) -> io::Result<(Self, Option<ChildStdin>)> {
        command.stdout(Stdio::piped());
        let mut tree = ProcessTree::spawn(command)?;
        let stdin = tree.child.stdin.take();
        let Some(stdout) = tree.child.stdout.take() else {
            return Err(io::Error::other("its output is not connected"));
        };

        let processes = Some(LeasedProcesses { tree, lease });
        Ok((Self { processes, exit_status: None, stdout, grace_left: OUTPUT_GRACE }, stdin))
    }

    /// Appends more output. At the output's end, a program that has failed gives an error.
    pub(super) async fn read_output(&mut self, output: &mut BytesMut) -> io::Result<ReadOutcome> {
        output.reserve(READ_BYTES);

        if self.read_until_exit(output).await? > 0 {
            return Ok(ReadOutcome::MoreOutput);
        }
        if self.read_during_grace(output).await > 0 {
            return Ok(ReadOutcome::MoreOutput);
        }
        if self.read_leftover(output)? > 0 {
            return Ok(ReadOutcome::MoreOutput);
        }

        match self.exit_status {
            Some(status) if !status.success() => Err(io::Error::other(status.to_string())),
            _ => Ok(ReadOutcome::Succeeded),
        }
    }

    /// Returns how many bytes it read. 0 means that the program has exited.
    async fn read_until_exit(&mut self, output: &mut BytesMut) -> io::Result<usize> {
        if self.exit_status.is_some() {
            return Ok(0);
        }
        let Some(processes) = &mut self.processes else { return Ok(0) };
        let child = &mut processes.tree.child;

        // The exit is looked for first, or a background process that never stops writing would hide it.
        let exit_status = tokio::select! {
            biased;
            exit_status = child.wait() => exit_status?,
            bytes_read = self.stdout.read_buf(output) => match bytes_read? {
                0 => child.wait().await?,
                bytes_read => return Ok(bytes_read),
            },
        };
        self.exit_status = Some(exit_status);
        Ok(0)
    }

    /// Returns how many bytes it read. When the output or the grace ends, it kills the processes that
    /// are left, and frees the slot.
    async fn read_during_grace(&mut self, output: &mut BytesMut) -> usize {
        let Some(processes) = &mut self.processes else { return 0 };

        let started = Instant::now();
        let bytes_read = match timeout(self.grace_left, self.stdout.read_buf(output)).await {
            Ok(Ok(bytes_read)) => bytes_read,
            Ok(Err(_)) | Err(_) => 0,
        };
        self.grace_left = self.grace_left.saturating_sub(started.elapsed());

        if bytes_read == 0 || self.grace_left.is_zero() {
            processes.tree.kill_all().await;
            self.processes = None;
        }
        bytes_read
    }

    /// Takes output that is in the pipe already, without waiting, and returns how many bytes it read.
    fn read_leftover(&self, output: &mut BytesMut) -> io::Result<usize> {
        let mut buffer = [0; LEFTOVER_READ_BYTES];
        match rustix::io::read(&self.stdout, &mut buffer) {
            Ok(bytes_read) => {
                output.extend_from_slice(&buffer[..bytes_read]);
                Ok(bytes_read)
            }
            Err(rustix::io::Errno::AGAIN) => Ok(0),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for RunningProgram {
    fn drop(&mut self) {
        let Some(LeasedProcesses { mut tree, lease }) = self.processes.take() else { return };
        // Without a Tokio runtime the host is exiting, and dropping the tree kills its process group.
        let Ok(tokio_runtime) = tokio::runtime::Handle::try_current() else { return };

        tokio_runtime.spawn(async move {
            tree.kill_all().await;
            // The slot is free only once the processes are gone.
            drop(lease);
        });
    }
}
