//! A runtime process that a template has forked. The runtime's `template.py` is the other side.
//!
//! Each fork is requested on a connection of its own, with one line of JSON and two descriptors: the
//! socket to serve on, and the pipe for its output. On that connection the fork writes `started <pid>`,
//! and the template `exited <code>`. Closing the connection tells the template to stop the fork.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use rustix::process::{Signal, kill_process_group};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{ReadHalf, pipe};
use tokio_util::sync::CancellationToken;

use super::template::Template;
use crate::Fault;
use crate::process::code::UnpackedCode;
use crate::process::folders::{HostFolders, RunFolder, Volume, remove_all};
use crate::process::running::{KILLED, RuntimeProcess, STOP_TIMEOUT, describe_exit};
use crate::process::sandbox::MountPlan;
use crate::process::supervisor::json_line;
use crate::runtime_client::RuntimeAddress;

/// `template.py` reads these fields by name.
#[derive(Serialize)]
struct ForkRequest {
    sandbox: Option<MountPlan>,
    start_in: PathBuf,
    /// The variables that differ from the template's.
    variables: BTreeMap<String, PathBuf>,
    check_package: bool,
}

/// What a fork starts with as its package.
#[derive(Clone, Copy, Default)]
pub(crate) struct ForkPackage<'a> {
    /// Without this, the package is copied in later.
    pub(crate) overlay: Option<&'a UnpackedCode>,
    /// Whether it is another package than the template's. The fork then compares the two, and exits with
    /// the difference as its output unless the template's imports are right for it.
    pub(crate) needs_check: bool,
}

/// Dropping it stops the process.
#[derive(Debug)]
pub(crate) struct ForkedProcess {
    pub(crate) process: Arc<RuntimeProcess>,
    pub(crate) template: Arc<Template>,
    /// It is cancelled once the fork has entered its sandbox.
    has_started: CancellationToken,
}

impl ForkedProcess {
    /// Asks a template for a fork.
    pub(crate) fn spawn(
        template: &Arc<Template>,
        run_folder: &RunFolder,
        package: ForkPackage<'_>,
    ) -> io::Result<Self> {
        let number = run_folder.next_number();
        // The fork's folder is inside the template's, so that the template's supervisor removes it if
        // the daemon is killed.
        let root = template.process().folders.root.join(number.to_string());
        let socket = run_folder.create_socket_path(number)?;

        let result = Self::spawn_at(template, run_folder, package, &root, &socket);
        if result.is_err() {
            template.mark_broken();
            remove_all(&root);
            if let Some(socket_folder) = socket.parent() {
                remove_all(socket_folder);
            }
        }
        result
    }

    fn spawn_at(
        template: &Arc<Template>,
        run_folder: &RunFolder,
        package: ForkPackage<'_>,
        root: &Path,
        socket: &Path,
    ) -> io::Result<Self> {
        let folders = HostFolders::create(root.to_owned(), template.fork_view.is_some())?;
        let mut sandbox = template.fork_view.as_ref().map(|view| folders.mount_plan(view));
        if let (Some(plan), Some(code)) = (&mut sandbox, package.overlay) {
            plan.add(code.prepare_overlay(run_folder, &folders, "")?);
        }
        let variables = differing_variables(template, &folders, socket);
        let start_in = folders.inside(Volume::Home);
        let request = ForkRequest { sandbox, start_in, variables, check_package: package.needs_check };

        // The daemon's copies of these two descriptors close when this function returns.
        let listener = UnixListener::bind(socket)?;
        let (output, output_writer) = io::pipe()?;
        let control = send_request(template, &request, [listener.as_raw_fd(), output_writer.as_raw_fd()])?;

        let output = pipe::Receiver::from_owned_fd(output.into())?;
        control.set_nonblocking(true)?;
        let control = tokio::net::UnixStream::from_std(control)?;
        let process = RuntimeProcess::new(RuntimeAddress::Unix(socket.to_owned()), folders);
        let has_started = CancellationToken::new();
        tokio::spawn(watch_fork(process.clone(), template.clone(), has_started.clone(), control, output));
        Ok(Self { process, template: template.clone(), has_started })
    }

    /// Returns once it can be given a function.
    pub(crate) async fn ready(&self) -> Result<(), Fault> {
        self.process.wait_for_start(self.has_started.cancelled()).await
    }
}

impl Drop for ForkedProcess {
    fn drop(&mut self) {
        self.process.request_stop();
    }
}

/// The fork inherits the other variables, and the request must stay small enough for the socket's buffer.
fn differing_variables(
    template: &Template,
    folders: &HostFolders,
    socket: &Path,
) -> BTreeMap<String, PathBuf> {
    let environment = &template.environment;
    let inherited = template.process().folders.variables(&environment.name.name, &environment.variables);

    let mut differing = BTreeMap::new();
    for (name, value) in folders.variables(&environment.name.name, &environment.variables) {
        if inherited.get(&name) != Some(&value) {
            differing.insert(name, value.into());
        }
    }
    differing.insert("RUNTIME_SOCKET".into(), socket.to_owned());
    differing
}

/// Returns the connection on which the request was sent.
fn send_request(
    template: &Template,
    request: &ForkRequest,
    descriptors: [RawFd; 2],
) -> io::Result<UnixStream> {
    let RuntimeAddress::Unix(template_socket) = &template.process().address else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    let line = json_line(request)?;

    // These calls are blocking, but none waits for the template: its backlog is long, and the socket's
    // buffer holds the whole request.
    let mut control = UnixStream::connect(template_socket)?;
    let rights = [ControlMessage::ScmRights(&descriptors)];
    let sent = sendmsg::<()>(control.as_raw_fd(), &[IoSlice::new(&line)], &rights, MsgFlags::empty(), None)?;
    control.write_all(&line[sent..])?;
    Ok(control)
}

/// Waits until the fork exits or is to stop, and makes sure that nothing of it is left.
async fn watch_fork(
    process: Arc<RuntimeProcess>,
    template: Arc<Template>,
    has_started: CancellationToken,
    mut control: tokio::net::UnixStream,
    output: pipe::Receiver,
) {
    let mut capture = process.capture_output(output);
    let (reader, mut writer) = control.split();
    let stop_timed_out = async {
        process.stop_requested().await;
        _ = writer.shutdown().await;
        tokio::time::sleep(STOP_TIMEOUT).await;
    };
    let exit_code = tokio::select! {
        exit_code = read_until_exit(reader, &process, &has_started) => exit_code,
        () = stop_timed_out => None,
    };
    if let Some(exit_code) = exit_code {
        process.finish(capture, describe_exit(exit_code)).await;
        return;
    }

    // The template has died or hangs. The fork may be serving a request, so it runs until it is
    // stopped. The end of its output is now the only sign of its exit.
    template.mark_broken();
    process.mark_orphaned();
    let cause = tokio::select! {
        () = capture.closed() => "the runtime and its template have ended",
        () = process.stop_requested() => {
            // Its output is still open, so the process group has a member and its id has not been reused.
            if let Some(process_group) = process.pid() {
                _ = kill_process_group(process_group, Signal::KILL);
            }
            KILLED
        }
    };
    process.finish(capture, cause.to_owned()).await;
}

/// Reads the fork's connection. Returns its exit code, or `None` if the connection ends without one.
async fn read_until_exit(
    reader: ReadHalf<'_>,
    process: &RuntimeProcess,
    has_started: &CancellationToken,
) -> Option<i32> {
    let mut lines = BufReader::new(reader).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        match line.split_once(' ') {
            Some(("started", pid)) => {
                process.set_pid(pid);
                has_started.cancel();
            }
            Some(("exited", code)) => return code.parse().ok(),
            _ => {}
        }
    }
    None
}
