//! `fissile workflow runs`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};
use fissile_resources::WorkflowRun;
use fissile_workflows::{Phase, RunGraph, RunStatus};
use http::Method;

use super::{
    client::{Run, RunClient, id_of_object, is_not_found, name_of},
    describe, documents, history,
    list::RunListFlags,
    mermaid,
    page::OpenFlag,
    progress::Progress,
    wait::{self, WaitFlags},
};
use crate::{
    arguments::{flags::OutputFlag, values},
    objects,
    platform::Context,
};

#[derive(Subcommand)]
pub(crate) enum RunsCommand {
    /// List runs, whatever has started them
    List(RunListFlags),
    /// Show where a run stands, what it waits for, and its output or error
    Describe {
        #[command(flatten)]
        run: RunFlag,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// Show a run's events
    History {
        #[command(flatten)]
        run: RunFlag,
        /// Show inputs and outputs too
        #[arg(long)]
        io: bool,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// Print a run's workflow as a Mermaid diagram, coloured by what has happened
    Graph {
        #[command(flatten)]
        run: RunFlag,
        #[command(flatten)]
        open: OpenFlag,
    },
    /// Show a run's progress, print its output, and fail unless it succeeds
    Wait {
        #[command(flatten)]
        run: RunFlag,
        /// Stop waiting after this long; the run goes on [default: no limit]
        #[arg(long, value_parser = values::duration)]
        timeout: Option<Duration>,
    },
    /// Send a signal to a run
    Signal(SignalFlags),
    /// End a run at once; nothing is compensated
    Cancel(RunFlag),
    /// Let a run that has failed, timed out or been cancelled go on from where it was
    Retry {
        #[command(flatten)]
        run: RunFlag,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Erase a run and its history, and cancel it first if it has not ended
    Delete {
        #[command(flatten)]
        run: RunFlag,
        /// Succeed if there is no such run
        #[arg(long = "ignorenotfound")]
        ignore_not_found: bool,
    },
}

#[derive(Args)]
pub(crate) struct RunFlag {
    /// The run's name or id
    #[arg(long, value_name = "RUN")]
    name: String,
}

#[derive(Args)]
pub(crate) struct SignalFlags {
    #[command(flatten)]
    run: RunFlag,
    /// The signal's name
    #[arg(long, value_name = "NAME", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    signal: String,
    /// Its payload: JSON, @FILE, or @- for standard input [default: null]
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    data: Option<String>,
    /// Of the signals that have this name and key, only the first counts
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
}

impl RunsCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let platform = match self {
            Self::Signal(_) | Self::Cancel(_) | Self::Retry { .. } | Self::Delete { .. } => {
                context.platform_for_writing().await?
            }
            _ => context.platform().await?,
        };
        let client = &RunClient::connect(platform).await?;
        match self {
            Self::List(flags) => flags.run(client).await,
            Self::Describe { run, output } => describe::print(client, &run.name, output.format).await,
            Self::History { run, io, output } => history::print(client, &run.name, io, output.format).await,
            Self::Graph { run, open } => {
                let id = client.find_stored(&run.name).await?.id;
                let graph: RunGraph = client.request(Method::GET, &[&id, "graph"]).json().await?;
                open.show(&mermaid::diagram(&graph.spec, &graph.states)).await
            }
            Self::Wait { run, timeout } => {
                wait::print_result(platform, client.find(&run.name).await?, Progress::default(), timeout)
                    .await
            }
            Self::Signal(flags) => signal(client, &flags).await,
            Self::Cancel(run) => cancel(client, &run.name).await,
            Self::Retry { run, wait } => retry(client, &run.name, &wait).await,
            Self::Delete { run, ignore_not_found } => match client.find_if_exists(&run.name).await? {
                Some(found) => delete(client, &found.status).await,
                None if ignore_not_found => Ok(()),
                None => Err(client.not_found(&run.name)),
            },
        }
    }
}

async fn signal(client: &RunClient<'_>, flags: &SignalFlags) -> Result<()> {
    let payload = flags.data.as_ref().map(|text| documents::read("--data", text)).transpose()?;
    let run = client.find_stored(&flags.run.name).await?;
    let request = client
        .request(Method::POST, &[&run.id, "signals", &flags.signal])
        .query_if_given("key", flags.key.as_ref())
        .body("application/json", payload.unwrap_or_default().to_string());
    request.send().await?;
    say!("signal '{}' sent to workflow run '{}'", flags.signal, name_of(&run));
    Ok(())
}

async fn cancel(client: &RunClient<'_>, name: &str) -> Result<()> {
    let Run { mut status, is_stored } = client.find(name).await?;
    if is_stored {
        status = client.request(Method::POST, &[&status.id, "cancel"]).json().await?;
    } else if !status.phase.has_ended() {
        // This also cancels a run that starts meanwhile.
        let annotate = |object: &mut WorkflowRun| {
            let annotations = object.metadata.annotations.get_or_insert_default();
            annotations.insert(WorkflowRun::CANCEL_ANNOTATION.to_owned(), "true".to_owned());
            Ok(())
        };
        objects::update(client.platform, name_of(&status), annotate).await?;
    }

    let is_cancelled = status.phase == Phase::Cancelled;
    ensure!(is_cancelled || !status.phase.has_ended(), "the run has ended, as {}", status.phase.name());
    say!(
        "workflow run '{}' {}",
        name_of(&status),
        if is_cancelled { "cancelled" } else { "is being cancelled" }
    );
    Ok(())
}

async fn retry(client: &RunClient<'_>, name: &str, flags: &WaitFlags) -> Result<()> {
    let id = client.find_stored(name).await?.id;
    let mut progress = Progress::default();
    if flags.wait {
        // What happened before the retry is not shown again.
        progress.add_events(&client.history(&id, 0, false).await?);
    }

    let status: RunStatus = client.request(Method::POST, &[&id, "retry"]).json().await?;
    if !flags.wait {
        say!("workflow run '{}' retried", name_of(&status));
        return Ok(());
    }
    wait::print_result(client.platform, Run { status, is_stored: true }, progress, flags.timeout).await
}

async fn delete(client: &RunClient<'_>, run: &RunStatus) -> Result<()> {
    // The object goes first, so that it can't start its run anew.
    let store = &client.platform.store;
    if let Some(name) = &run.name
        && let Some(object) = store.find::<WorkflowRun>(&run.namespace, name).await?
        && id_of_object(&object) == run.id
        && let Err(error) = store.delete::<WorkflowRun>(&run.namespace, name).await
        && !error.is_not_found()
    {
        return Err(error.into());
    }
    // The daemon erases the run of a deleted object too, and may be first.
    if let Err(error) = client.request(Method::DELETE, &[&run.id]).send().await
        && !is_not_found(&error)
    {
        return Err(error);
    }
    say!("workflow run '{}' deleted", name_of(run));
    Ok(())
}
