//! The small process that stands between the daemon and each runtime, so that none outlives it.
//!
//! Its standard input is a pipe that only the daemon holds open, and the kernel closes that however
//! the daemon ends. As a subreaper it inherits every orphan below it, so neither a double fork nor
//! `setsid` takes a process out of its reach.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use super::runtimes::Invocation;
use super::view;

/// The first argument. The others are a folder to remove at the end, and the command.
const ARGUMENT: &str = "--supervise-instance";

/// Time for a runtime to flush its output and run its exit handlers.
const GRACE: Duration = Duration::from_millis(500);

/// What shells answer for a command that can't be run.
const CANNOT_RUN: u8 = 127;

/// Starts a command under a supervisor, and gives their output. Closing the child's standard input
/// stops them. `folder` is removed when they end.
pub(super) fn spawn(
    helper: &Path,
    folder: &Path,
    invocation: Invocation,
    start_in: Option<&Path>,
) -> io::Result<(tokio::process::Child, pipe::Receiver)> {
    let (reader, writer) = io::pipe()?;
    let reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let mut command = tokio::process::Command::new(helper);
    command.arg0("fn-supervisor").arg(ARGUMENT).arg(folder).args(invocation.words);
    command.env_clear().envs(invocation.variables).process_group(0);
    command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
    if let Some(folder) = start_in {
        command.current_dir(folder);
    }
    Ok((command.spawn()?, reader))
}

/// Supervises a runtime if this process was started for that, and returns the code to exit with.
pub(super) fn supervise_if_requested() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    args.next().filter(|first| first == ARGUMENT)?;
    let (folder, program) = (args.next()?, args.next()?);
    let code = supervise(&program, args.collect()).unwrap_or_else(|error| {
        eprintln!("can't run {}: {error}", Path::new(&program).display());
        CANNOT_RUN
    });
    // It holds the function's secrets, and a daemon that was killed can't remove them.
    _ = std::fs::remove_dir_all(folder);
    kill_descendants();
    Some(code.into())
}

fn supervise(program: &OsString, args: Vec<OsString>) -> io::Result<u8> {
    #[cfg(target_os = "linux")]
    {
        process::set_child_subreaper(Some(process::getpid()))?;
        // Under the daemon's name, `killall -9` would take it along before it could clean up.
        rustix::thread::set_name(c"fn-supervisor")?;
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut daemon = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
        let mut children = signal(SignalKind::child())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let child = Pid::from_child(&Command::new(program).args(args).stdin(Stdio::null()).spawn()?);
        let exit = async {
            loop {
                if let Some(code) = reap(child) {
                    return code;
                }
                children.recv().await;
            }
        };
        tokio::pin!(exit);
        tokio::select! {
            code = &mut exit => return Ok(code),
            _ = daemon.read_u8() => {}
            _ = terminate.recv() => {}
        }
        // bubblewrap passes no signal on, but does wait for what it has started.
        let wrapped = Path::new(program).ends_with(view::PROGRAM);
        let runtime = wrapped.then(|| children_of(child).pop()).flatten();
        _ = process::kill_process(runtime.unwrap_or(child), Signal::TERM);
        Ok(tokio::time::timeout(GRACE, exit).await.unwrap_or(signalled(Signal::KILL.as_raw())))
    })
}

/// Collects all the children that have ended, and gives the runtime's code if it is among them.
fn reap(runtime: Pid) -> Option<u8> {
    let ended = std::iter::from_fn(|| process::wait(WaitOptions::NOHANG).ok().flatten());
    let (_, status) = ended.filter(|(pid, _)| *pid == runtime).last()?;
    status.terminating_signal().map(signalled).or(status.exit_status().map(|code| code as u8))
}

fn signalled(signal: i32) -> u8 {
    (128 + signal) as u8
}

fn children_of(parent: Pid) -> Vec<Pid> {
    let parent = parent.as_raw_nonzero().to_string();
    let child = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // After the name, which may hold anything, come the state and the parent.
        let fields = stat.rsplit(|byte| *byte == b')').next()?;
        (fields.split(|byte| *byte == b' ').nth(2)? == parent.as_bytes()).then_some(pid)
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}

/// Kills children until there are none. Each death hands its own children over to this process, and
/// a child's id can't be reused before it is collected here, so no stranger is ever hit.
#[cfg(target_os = "linux")]
fn kill_descendants() {
    while let Ok(ended) = process::wait(WaitOptions::NOHANG) {
        if ended.is_some() {
            continue;
        }
        if !Path::new("/proc/self").exists() {
            break;
        }
        for child in children_of(process::getpid()) {
            _ = process::kill_process(child, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Without subreapers, the process group is as far as it can reach.
#[cfg(not(target_os = "linux"))]
fn kill_descendants() {
    _ = process::kill_current_process_group(Signal::KILL);
}
