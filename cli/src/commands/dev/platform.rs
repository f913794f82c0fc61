//! The local platform that `fissile dev` starts for itself.

use std::{
    ffi::OsString,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use fissile_control::home::Home;
use tokio::time::sleep;

use crate::platform::ListenersFile;

const LOG_FILE: &str = "dev.log";
const START_POLL_INTERVAL: Duration = Duration::from_millis(10);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(250);
const SHOWN_LOG_LINES: usize = 10;

/// A `fissile up` process. It stops when the pipe to its standard input closes: when this is dropped, and
/// also when our own process is killed.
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
        command.args(["up", "--stop-with-stdin"]).args(flags);
        command.stdin(Stdio::piped()).stdout(log_file.try_clone()?).stderr(log_file);
        // If Ctrl-C reached it too, the pipe's end would count as a second signal, which skips its clean-up.
        command.process_group(0);
        let mut platform = Self { child: command.spawn().context("can't start `fissile up`")?, log };

        while !ListenersFile::path(&home).exists() {
            if let Some(status) = platform.exit_status() {
                let problem = format!(
                    "can't start the local platform ({status}); flags for `fissile up` go after `--`"
                );
                return Err(platform.error(&problem));
            }
            sleep(START_POLL_INTERVAL).await;
        }
        note!("Started the local platform until this command ends; its log is {}", platform.log.display());
        Ok(Some(platform))
    }

    /// `None` while it runs.
    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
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
    loop {
        if let Some(status) = platform.exit_status() {
            return platform
                .error(&format!("the local platform has stopped with {status}; its log ends with"));
        }
        sleep(EXIT_POLL_INTERVAL).await;
    }
}

impl Drop for OwnPlatform {
    fn drop(&mut self) {
        if self.exit_status().is_none() {
            drop(self.child.stdin.take());
            let _ = self.child.wait();
            note!("Stopped the local platform");
        }
    }
}
