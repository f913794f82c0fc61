//! `fissile dev`, which deploys a project again each time that it is saved.
//!
//! `platform.rs` starts the local platform if need be, `logs.rs` shows the function's output, and
//! `archives.rs` removes the code of earlier saves.

mod archives;
mod logs;
mod platform;

use std::{ffi::OsString, time::Duration};

use anyhow::{Result, anyhow};
use clap::Args;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep},
};

use self::{
    archives::SavedArchives,
    logs::{FunctionLog, ShownLines},
    platform::OwnPlatform,
};
use super::deploy::{Deployer, Deployment, ProjectFlags, public_url};
use crate::{
    objects::builds::BuildFailed,
    output,
    platform::{Context, Platform},
    project::{
        ProjectFiles,
        changes::{self, Change},
    },
};

/// A build's log is shown only if the build fails, or takes longer than this.
const QUIET_BUILD_TIME: Duration = Duration::from_secs(2);
/// The pause after the platform was unavailable, or the project could not be read.
const RETRY_DELAY: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  fissile dev
  fissile dev api -e DEBUG=1
  fissile dev -- --listen 127.0.0.1:3000";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct DevFlags {
    #[command(flatten)]
    project: ProjectFlags,
    /// Flags for `fissile up`, if the platform has to be started
    #[arg(last = true, value_name = "UP_FLAGS", help_heading = "Platform")]
    up_flags: Vec<OsString>,
}

impl DevFlags {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        // These end the command as Ctrl-C does, so that its platform is stopped.
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hang_up = signal(SignalKind::hangup())?;
        tokio::select! {
            outcome = self.start_and_watch(context) => outcome,
            _ = terminate.recv() => Ok(()),
            _ = hang_up.recv() => Ok(()),
        }
    }

    async fn start_and_watch(&self, context: &Context) -> Result<()> {
        let files = ProjectFiles::scan(&self.project.path)?;
        let own_platform = if context.names_cluster() {
            None
        } else {
            OwnPlatform::start_unless_running(&self.up_flags).await?
        };

        let platform = context.platform_for_writing().await?;
        let deployer = Deployer::new(platform, &self.project, &files)?;
        let log = FunctionLog::open(platform, deployer.name()).await;
        let shown_lines = ShownLines::default();
        let session = Session {
            platform,
            deployer,
            shown_lines: &shown_lines,
            archives: SavedArchives::default(),
            url: None,
            is_live: false,
        };
        tokio::select! {
            outcome = session.run(files) => outcome,
            outcome = logs::follow(log, &shown_lines) => outcome,
            error = platform::failure(own_platform) => Err(error),
        }
    }
}

struct Session<'a> {
    platform: &'a Platform,
    deployer: Deployer<'a>,
    shown_lines: &'a ShownLines,
    archives: SavedArchives,
    /// Set once it has been shown.
    url: Option<String>,
    /// Whether the last thing that the user was told is that their code serves.
    is_live: bool,
}

impl Session<'_> {
    /// Ends only if the first deploy can't be written, which takes other flags to mend.
    async fn run(mut self, files: ProjectFiles) -> Result<()> {
        let mut change = Change { files, noticed: Instant::now() };
        let mut written = Ok(self.deployer.write(&change.files).await?);
        note!("Watching {} for changes; Ctrl-C stops", change.files.path().display());
        loop {
            change = match written {
                Ok(deployment) => self.follow(&deployment, &change).await,
                Err(error) => self.recover(&error, change).await,
            };
            self.shown_lines.clear();
            // The writes are never cut short by a save, which could leave half of a deploy.
            written = self.deployer.write(&change.files).await;
        }
    }

    /// Says how a deploy went, and returns the next change. That also ends the wait for outdated code.
    async fn follow(&mut self, deployment: &Deployment, change: &Change) -> Change {
        self.archives.remember(&deployment.package);
        let next_change = next_change(&change.files);
        tokio::pin!(next_change);

        // The file was saved as it was.
        if deployment.is_idle && self.is_live {
            return next_change.await;
        }
        self.is_live = false;
        tokio::select! {
            outcome = self.wait_and_report(deployment, change.noticed) => match outcome {
                Ok(()) => self.is_live = true,
                Err(error) => {
                    let message = self.shown_lines.remove_from(&format!("{error:#}")).await;
                    output::print_error(&anyhow!(message));
                }
            },
            change = &mut next_change => return change,
        }
        self.archives.remove_unused(self.platform, &deployment.package).await;
        next_change.await
    }

    async fn wait_and_report(&mut self, deployment: &Deployment, start: Instant) -> Result<()> {
        if !deployment.is_idle {
            wait_quietly(self.platform, deployment).await?;
        }
        let routing = self.deployer.finish(deployment).await?;
        let state = if routing.warnings.is_empty() { "Live" } else { "Deployed" };
        note!("{state} in {} ms", start.elapsed().as_millis());
        for warning in &routing.warnings {
            warn!("{warning}");
        }
        if self.url.is_none() {
            let url = public_url(self.platform, self.deployer.name(), routing.route.as_ref()).await?;
            if let Some(url) = &url {
                say!("{url}");
            }
            self.url = Some(url.unwrap_or_default());
        }
        Ok(())
    }

    /// Returns what to deploy after a deploy that could not be written.
    async fn recover(&mut self, error: &anyhow::Error, failed: Change) -> Change {
        // A file that went away while it was being packed is no fault.
        if let Ok(files) = ProjectFiles::scan(failed.files.path())
            && !files.has_same_files(&failed.files)
        {
            return Change { files, ..failed };
        }
        output::print_error(error);
        self.is_live = false;

        if matches!(error.downcast_ref(), Some(fissile_resources::Error::Unavailable(_))) {
            sleep(RETRY_DELAY).await;
            return failed;
        }
        next_change(&failed.files).await
    }
}

async fn wait_quietly(platform: &Platform, deployment: &Deployment) -> Result<()> {
    let (sender, mut build_log) = tokio::sync::mpsc::unbounded_channel();
    let wait = deployment.wait(platform, move |line| drop(sender.send(line.to_owned())));
    let show_if_slow = async {
        sleep(QUIET_BUILD_TIME).await;
        while let Some(line) = build_log.recv().await {
            note!("{line}");
        }
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = wait => outcome,
        () = show_if_slow => Ok(()),
    };

    if outcome.as_ref().is_err_and(|error| error.is::<BuildFailed>()) {
        while let Ok(line) = build_log.try_recv() {
            note!("{line}");
        }
    }
    outcome
}

/// Shows each reason why the project can't be read once, and keeps trying.
async fn next_change(known: &ProjectFiles) -> Change {
    let mut shown = String::new();
    loop {
        match changes::next(known).await {
            Ok(change) => return change,
            Err(error) if error.to_string() != shown => {
                output::print_error(&error);
                shown = error.to_string();
            }
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
}
