//! Follows a run to its end, and prints its output.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use fissile_resources::WorkflowRun;
use fissile_workflows::{Phase, RunStatus};
use http::{Method, StatusCode};
use tokio::time::Instant;

use super::{
    client::{Run, RunClient, command_line, id_of_object, is_not_found, name_of, status_of_object},
    documents,
    progress::Progress,
};
use crate::{
    arguments::values,
    objects::PollBackoff,
    output,
    platform::{Platform, WorkRefusal},
};

/// How long one request waits for the run's end. It doubles while nothing happens.
const FIRST_PATIENCE: Duration = Duration::from_millis(200);
const MAX_PATIENCE: Duration = Duration::from_secs(2);
/// Each reading of a history replays the run, so the next comes after this many times as long as it took.
const HISTORY_PAUSE_FACTOR: u32 = 4;
const RECONNECT_DELAY: Duration = Duration::from_millis(500);
const OUTAGE_STATUSES: [StatusCode; 3] =
    [StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT];

#[derive(Args)]
pub(crate) struct WaitFlags {
    /// Show the run's progress, print its output, and fail unless it succeeds
    #[arg(long)]
    pub(super) wait: bool,
    /// Stop waiting after this long; the run goes on [default: no limit]
    #[arg(long, value_parser = values::duration, requires = "wait")]
    pub(super) timeout: Option<Duration>,
}

/// Prints the output once the run has ended, and fails unless it has succeeded. A `timeout` of 0 means none.
pub(super) async fn print_result(
    platform: &Platform,
    run: Run,
    progress: Progress,
    timeout: Option<Duration>,
) -> Result<()> {
    let name = name_of(&run.status).to_owned();
    let advice = format!("follow it with `{}`", command_line("wait", &run.status));
    let limit = timeout.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);

    let mut interrupt_note = InterruptNote(Some(format!("The run goes on; {advice}")));
    let mut follower = Follower { run, progress, shown_revision: 0, history_due: Instant::now() };
    let outcome = tokio::time::timeout(limit, follower.follow(platform)).await;
    interrupt_note.0 = None;
    outcome.map_err(|_| anyhow!("the run has not ended within {limit:?}, and goes on; {advice}"))??;

    let Run { status, is_stored } = follower.run;
    match status.phase {
        Phase::Succeeded if status.output.is_none() && !is_stored => {
            bail!("workflow run '{name}' has succeeded, but its output is no longer kept")
        }
        // The API gives a cause in place of the output if it can't read the history.
        Phase::Succeeded if status.cause.is_some() => {
            bail!(documents::error_text(
                &format!("workflow run '{name}' has succeeded"),
                status.cause.as_ref()
            ))
        }
        Phase::Succeeded => output::try_print_line(&documents::compact(&status.output.unwrap_or_default())),
        _ => bail!("workflow run '{name}' {}", failure(&status)),
    }
}

fn failure(status: &RunStatus) -> String {
    let place = status.state.as_ref().map(|state| format!(" in state {state:?}")).unwrap_or_default();
    match status.phase {
        Phase::Cancelled => format!("was cancelled{place}"),
        Phase::TimedOut => format!("timed out{place}"),
        _ => {
            let error_type = status.error_type.as_deref().unwrap_or_default();
            format!("failed{place}: {}", documents::error_text(error_type, status.cause.as_ref()))
        }
    }
}

/// Ctrl-C drops the command, so this is where it can have a last word.
struct InterruptNote(Option<String>);

impl Drop for InterruptNote {
    fn drop(&mut self) {
        if let Some(text) = &self.0 {
            note!("{text}");
        }
    }
}

struct Follower {
    run: Run,
    progress: Progress,
    shown_revision: u64,
    history_due: Instant,
}

enum Interruption {
    /// The run outlives a restart of the daemon, a router or the database, so the wait does too.
    Outage(anyhow::Error),
    Fatal(anyhow::Error),
}

impl Follower {
    /// Returns once `run` has ended.
    async fn follow(&mut self, platform: &Platform) -> Result<()> {
        // A first connection that can't be made is a matter of settings or rights, and won't mend itself.
        let mut client = RunClient::connect(platform).await?;
        let mut patience = FIRST_PATIENCE;
        let mut start_backoff = PollBackoff::quick();
        let mut has_warned = false;
        loop {
            let revision = self.run.status.revision;
            match self.refresh(&client, patience).await {
                Ok(()) => has_warned = false,
                Err(Interruption::Fatal(error)) => return Err(error),
                Err(Interruption::Outage(error)) => {
                    if !has_warned {
                        warn!("{error:#}; still waiting");
                        has_warned = true;
                    }
                    tokio::time::sleep(RECONNECT_DELAY).await;
                    // The router may now be on another port, or in another pod.
                    client = RunClient::connect(platform).await.unwrap_or(client);
                    continue;
                }
            }

            self.show_progress(&client).await;
            if self.run.status.phase.has_ended() {
                return Ok(());
            }
            if !self.run.is_stored {
                start_backoff.sleep().await;
            }
            let has_moved = self.run.status.revision != revision;
            patience = if has_moved { FIRST_PATIENCE } else { MAX_PATIENCE.min(2 * patience) };
        }
    }

    async fn refresh(&mut self, client: &RunClient<'_>, patience: Duration) -> Result<(), Interruption> {
        let request = client.request(Method::GET, &[&self.run.status.id]);
        match request.query("wait", format!("{}ms", patience.as_millis())).send().await {
            Ok(answer) => {
                self.run = Run { status: answer.json().map_err(Interruption::Fatal)?, is_stored: true };
                Ok(())
            }
            Err(error) if is_not_found(&error) && self.run.is_stored => Err(self.deleted()),
            Err(error) if is_not_found(&error) => self.refresh_from_object(client).await,
            Err(error) => match WorkRefusal::status_of(&error) {
                Some(status) if !OUTAGE_STATUSES.contains(&status) => Err(Interruption::Fatal(error)),
                _ => Err(Interruption::Outage(error)),
            },
        }
    }

    /// Until its run has started, only the object can say why it hasn't, or that it never will.
    async fn refresh_from_object(&mut self, client: &RunClient<'_>) -> Result<(), Interruption> {
        let known = &self.run.status;
        let found = client.platform.store.find::<WorkflowRun>(&known.namespace, name_of(known)).await;
        let found = found.map_err(|error| Interruption::Outage(error.into()))?;
        let Some(object) = found.filter(|object| id_of_object(object) == known.id) else {
            return Err(self.deleted());
        };
        let status = status_of_object(&object).map_err(Interruption::Fatal)?;

        // The run may have started and ended since the API was asked, and only the API has all of its result.
        if status.phase.has_ended()
            && let Some(status) = client.status(&status.id).await.map_err(Interruption::Outage)?
        {
            self.run = Run { status, is_stored: true };
            return Ok(());
        }
        self.run.status = status;
        Ok(())
    }

    fn deleted(&self) -> Interruption {
        Interruption::Fatal(anyhow!("workflow run '{}' has been deleted", name_of(&self.run.status)))
    }

    async fn show_progress(&mut self, client: &RunClient<'_>) {
        if output::is_quiet() {
            return;
        }
        let status = &self.run.status;
        let mut lines = Vec::new();
        let started = Instant::now();
        let is_due = status.phase.has_ended() || started >= self.history_due;
        if self.run.is_stored && status.revision != self.shown_revision && is_due {
            // The result doesn't depend on the history, so a failure to read it only delays these lines.
            if let Ok(events) = client.history(&status.id, self.progress.last_event(), false).await {
                lines = self.progress.add_events(&events);
                self.shown_revision = status.revision;
            }
            self.history_due = Instant::now() + HISTORY_PAUSE_FACTOR * started.elapsed();
        }
        // What the run waits for follows the events that led to it.
        if status.revision == self.shown_revision {
            lines.extend(self.progress.add_status(status));
        }
        for line in lines {
            note!("{}", output::on_one_line(&line));
        }
    }
}
