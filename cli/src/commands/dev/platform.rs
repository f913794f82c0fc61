//! The local platform that `fissile dev` starts for itself.

use std::{
    ffi::OsString,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use fissile_control::home::Home;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

use crate::platform::ListenersFile;

const LOG_FILE: &str = "dev.log";
const START_POLL_INTERVAL: Duration = Duration::from_millis(10);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(250);
const SHOWN_LOG_LINES: usize = 10;

/// A `fissile up` process. Dropping this stops it.
pub(super) struct OwnPlatform {
    child: Child,
    log: PathBuf,
}

impl OwnPlatform {
    /// Returns once the platform is ready. `None` if it was running already.
    pub(super) async fn start_unless_running(flags: &[OsString]) -> Result<Option<Self>> {
        let home = Home::locate()?;
        if home.is_running() {
            if !flags.is_empty() {
                warn!("the local platform is running already, so the flags for `fissile up` have no effect");
            }
            return Ok(None);
        }

        home.prepare()?;
        let log = home.path().join(LOG_FILE);
        let log_file = File::create(&log).with_context(|| format!("can't write {}", log.display()))?;
        // A platform that was killed has left its own behind.
        let _ = fs::remove_file(ListenersFile::path(&home));

        let mut command = Command::new(std::env::current_exe()?);
        command.arg("up").args(flags).stdin(Stdio::null()).stdout(log_file.try_clone()?).stderr(log_file);
        // If Ctrl-C reached it too, our own signal would be its second, which skips its clean-up.
        command.process_group(0);
        let mut platform = Self { child: command.spawn().context("can't start `fissile up`")?, log };

        while !ListenersFile::path(&home).exists() {
            if platform.has_ended() {
                return Err(
                    platform.error("can't start the local platform; flags for `fissile up` go after `--`")
                );
            }
            sleep(START_POLL_INTERVAL).await;
        }
        note!("Started the local platform until this command ends; its log is {}", platform.log.display());
        Ok(Some(platform))
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    fn error(&self, problem: &str) -> anyhow::Error {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        anyhow!("{problem}:\n{}", lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..].join("\n"))
    }
}

/// Returns only if the platform is our own, and has ended.
pub(super) async fn failure(platform: Option<OwnPlatform>) -> anyhow::Error {
    let Some(mut platform) = platform else { return std::future::pending().await };
    while !platform.has_ended() {
        sleep(EXIT_POLL_INTERVAL).await;
    }
    platform.error("the local platform has stopped")
}

impl Drop for OwnPlatform {
    fn drop(&mut self) {
        // Once it has been waited for, its id may be another process's.
        if !self.has_ended() && kill_process(Pid::from_child(&self.child), Signal::TERM).is_ok() {
            let _ = self.child.wait();
            note!("Stopped the local platform");
        }
    }
}
