//! Works on one claimed run, until it has ended or only waits.
//!
//! Each turn gives the interpreter what has happened, commits that as one transaction, and only then makes the
//! calls that follow from it.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use fissile_durable::{Ending, Error, Job, Progress, Retry, Write, Written};
use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::children::{self, Children};
use super::{STOP_GRACE, calls::Calls, lane::LaneShared, linger::Linger, until_available};
use crate::error::{self, RunError};
use crate::interpreter::{Command, End, Phase, Run};
use crate::journal::{self, Journal};
use crate::record::{Header, Stall, Summary, to_bytes, workflow_of};
use crate::{status::unreadable, watchers::Watcher, workflows::Workflows};

const MAX_SUMMARY_SIGNALS: usize = 10;

struct Execution {
    workflows: Workflows,
    job: Job,
    header: Header,
    calls: Calls,
    children: Children,
    linger: Linger,
    watcher: Watcher,
    stop: CancellationToken,
    /// As it is in the store.
    summary: Option<Summary>,
    /// Whether the store may have entries that the journal has not read.
    has_unread_entries: bool,
    /// Set once the daemon is stopping: when calls in flight are given up.
    grace_ends_at: Option<Instant>,
}

/// Why an execution is over.
enum Exit {
    /// The run has ended, or is back in its queue.
    Released,
    /// Somebody else has the run.
    Refused(Error),
    Unreadable(String),
}

impl From<Error> for Exit {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub(super) async fn execute(
    workflows: Workflows,
    lane: Option<LaneShared>,
    job: Job,
    stop: CancellationToken,
) {
    let summary = Summary::of(&job);
    let stall = summary.as_ref().and_then(|summary| summary.stall.clone());
    let mut execution = Execution {
        header: Header::of(&job),
        children: Children::default(),
        linger: Linger::new(lane.as_ref().map(|lane| lane.idle_slots.clone())),
        calls: Calls::new(lane.map(|lane| lane.caller), job.clone(), stall, stop.clone()),
        watcher: workflows.watchers().watch(job.id),
        workflows,
        job,
        stop,
        summary,
        has_unread_entries: false,
        grace_ends_at: None,
    };
    let Err(exit) = execution.run().await;
    match exit {
        Exit::Released => {}
        Exit::Refused(error) => tracing::debug!(run = %execution.job.id, "a run is left to another: {error}"),
        Exit::Unreadable(cause) => execution.end_unreadable(cause).await,
    }
}

impl Execution {
    async fn run(&mut self) -> Result<Infallible, Exit> {
        let entries = self.read_entries(0).await?;
        let mut journal =
            self.workflows.off_thread(move || Journal::replay(&entries)).await.map_err(Exit::Unreadable)?;
        loop {
            let writes;
            (journal, writes) = self.interpret(journal).await?;
            self.commit(&mut journal, writes).await?;
            self.calls.start_due(self.now());
            if self.calls.has_any_in_flight() {
                self.linger.end();
            }
            self.wait(&journal).await;
        }
    }

    fn now(&self) -> Timestamp {
        self.workflows.store().clock().now()
    }

    async fn read_entries(&self, after: u64) -> Result<Vec<Bytes>, Error> {
        until_available(|| journal::read(self.workflows.store(), self.job.id, after)).await
    }

    /// Gives the interpreter the answers, messages and timers. Returns the writes that concern sub-workflows.
    async fn interpret(&mut self, mut journal: Journal) -> Result<(Journal, Vec<Write>), Exit> {
        let mut entries = Vec::new();
        if std::mem::take(&mut self.has_unread_entries) | self.watcher.take_change() {
            entries = self.read_entries(journal.entries).await?;
        }
        let now = self.now();
        let answers = self.calls.take_answers(now);
        let turn = move || {
            for entry in entries {
                journal.add(&entry)?;
            }
            for (action, answer) in answers {
                journal.record(now, answer.into_input(action));
            }
            journal.catch_up(now);
            Ok(journal)
        };
        journal = self.workflows.off_thread(turn).await.map_err(Exit::Unreadable)?;
        let mut writes = self.take_commands(&mut journal.run);

        let child_inputs = self.children.start_batch(&self.workflows, &self.job, &mut writes).await;
        if !child_inputs.is_empty() {
            let turn = move || {
                child_inputs.into_iter().for_each(|input| journal.record(now, input));
                journal
            };
            journal = self.workflows.off_thread(turn).await;
            writes.extend(self.take_commands(&mut journal.run));
        }
        Ok((journal, writes))
    }

    /// Notes the calls and children that are to be started, and gives the writes that cancel abandoned children.
    fn take_commands(&mut self, run: &mut Run) -> Vec<Write> {
        for command in run.take_commands() {
            match command {
                Command::Call(call) => self.calls.add(call),
                Command::StartChild(child) => self.children.add(child),
            }
        }
        self.calls.forget_abandoned(run);
        self.children.forget_abandoned(run);
        let abandoned = run.take_abandoned_children();
        abandoned.iter().filter_map(|child| children::cancel(&self.job, child, self.now())).collect()
    }

    /// Commits a turn, and lets go of the run in the same transaction if it has ended or only waits.
    async fn commit(&mut self, journal: &mut Journal, consequences: Vec<Write>) -> Result<(), Exit> {
        let entry = journal.take_entry();
        if entry.is_some() {
            self.linger.note_progress(journal.entries);
        }
        let summary = self.summarize(&journal.run);
        let progress = Progress {
            lease: self.job.lease(),
            expected_entries: None,
            entry,
            outcome: to_bytes(&summary),
            is_announced: self.header.object.is_some(),
        };

        if let Some(release) = self.release_writes(journal, &progress).await {
            // A message that came after the last read must not be left behind.
            let guarded = Progress { expected_entries: Some(journal.entries), ..progress.clone() };
            match self.write(guarded, [&consequences[..], &release[..]].concat()).await {
                Ok(_) => {
                    journal.run.end().inspect(|end| self.report(end));
                    return Err(Exit::Released);
                }
                Err(Error::VersionConflict { .. }) => self.has_unread_entries = true,
                Err(error) => return Err(error.into()),
            }
        }

        // A run's first call needs no commit of its own.
        let is_first_turn = self.summary.is_none() && journal.entries == 1 && summary.stall.is_none();
        if progress.entry.is_none() && (is_first_turn || self.summary.as_ref() == Some(&summary)) {
            return Ok(());
        }
        let expected_entries = journal.entries + u64::from(progress.entry.is_some());
        if self.write(progress, consequences).await? == Some(Written::Appended(expected_entries)) {
            journal.entries = expected_entries;
        } else {
            self.has_unread_entries = true;
        }
        self.summary = Some(summary);
        Ok(())
    }

    /// Every write may be repeated, so one whose outcome is unknown is simply made again.
    async fn write(&self, progress: Progress, consequences: Vec<Write>) -> Result<Option<Written>, Error> {
        let writes: Vec<_> = [Write::Progress(progress)].into_iter().chain(consequences).collect();
        let written = until_available(|| self.workflows.store().commit(writes.clone())).await?;
        Ok(written.into_iter().next())
    }

    /// The writes that end the run or give it back, if it is time for that.
    async fn release_writes(&mut self, journal: &Journal, progress: &Progress) -> Option<Vec<Write>> {
        let now = self.now();
        if let Some(end) = journal.run.end() {
            let report =
                children::report(&self.workflows, &self.job, journal.parent_action, end.to_result()).await;
            return Some([self.finish(progress.outcome.clone())].into_iter().chain(report).collect());
        }

        let mut due_at = self.next_due_time(journal);
        if self.calls.has_any_in_flight() {
            self.grace_ends_at.filter(|time| *time <= Instant::now())?;
            tracing::warn!(run = %self.job.id, "a running step is cut off, because the daemon is stopping");
            due_at = now;
        } else if !self.stop.is_cancelled() && (due_at <= now || self.linger.begin()) {
            return None;
        }
        let outcome = progress.outcome.clone();
        Some(vec![Write::Retry(Retry { lease: self.job.lease(), due_at, attempts: 0, outcome })])
    }

    fn finish(&self, outcome: Bytes) -> Write {
        let keep_for = Duration::from_secs(self.header.retention_seconds);
        Write::Finish(
            self.job.lease(),
            Ending { outcome, keep_for, keeps_dedup_key: true, ..Ending::default() },
        )
    }

    fn next_due_time(&self, journal: &Journal) -> Timestamp {
        let timer = journal.run.next_timer().map(|(time, _)| time);
        timer
            .into_iter()
            .chain(self.calls.next_try())
            .chain(self.children.next_try())
            .min()
            .unwrap_or(Timestamp::MAX)
            .max(Timestamp::UNIX_EPOCH)
    }

    /// Waits until there may be something for another turn.
    async fn wait(&mut self, journal: &Journal) {
        if self.has_unread_entries {
            return;
        }
        let is_stopping = self.stop.is_cancelled();
        if is_stopping {
            self.grace_ends_at.get_or_insert_with(|| Instant::now() + STOP_GRACE);
        }
        let release_at = match (self.calls.has_any_in_flight(), is_stopping) {
            (true, _) => self.grace_ends_at,
            (false, true) => return,
            (false, false) => Some(self.linger.ends_at()),
        };
        let due_at = self.next_due_time(journal);
        let clock = self.workflows.store().clock();

        tokio::select! {
            () = self.calls.has_outcome() => {}
            () = self.watcher.changed() => self.has_unread_entries = true,
            () = clock.sleep_until(due_at), if !is_stopping => {}
            () = tokio::time::sleep_until(release_at.unwrap_or_else(Instant::now)), if release_at.is_some() => {}
            () = self.stop.cancelled(), if !is_stopping => {}
        }
    }

    fn summarize(&self, run: &Run) -> Summary {
        let mut signals: Vec<_> =
            run.awaited_signals().take(MAX_SUMMARY_SIGNALS).map(str::to_owned).collect();
        signals.dedup();
        let error = run.end().and_then(|end| end.to_result().err());
        Summary {
            phase: run.end().map_or(Phase::Running, End::phase),
            state: run.state_name().to_owned(),
            signals,
            error_type: error.map(|error| error.error_type),
            stall: self.calls.stall.as_ref().or(self.children.stall()).cloned(),
        }
    }

    /// Counts and logs a run that has ended.
    fn report(&self, end: &End) {
        let namespace = self.job.queue.namespace().to_owned();
        let workflow = workflow_of(&self.job.queue).unwrap_or_default().to_owned();
        if let (Phase::Failed | Phase::TimedOut, Err(error)) = (end.phase(), end.to_result()) {
            tracing::warn!(namespace, workflow, error = ?error.error_type, "the run {} has failed", self.job.id);
        }
        let phase = end.phase().name();
        metrics::counter!("fissile_workflow_runs_total", "namespace" => namespace, "workflow" => workflow, "phase" => phase)
            .increment(1);
    }

    /// A run whose journal is damaged fails, and doesn't hold its parent up.
    async fn end_unreadable(&self, cause: String) {
        let cause = unreadable(cause).cause;
        tracing::error!(run = %self.job.id, cause);
        let error = RunError::new(error::PERMANENT_ERROR, &cause);
        let summary = Summary {
            phase: Phase::Failed,
            state: String::new(),
            signals: Vec::new(),
            error_type: Some(error.error_type.clone()),
            stall: Some(Stall { cause, since: self.now() }),
        };
        let report = children::report(&self.workflows, &self.job, None, Err(error)).await;
        let writes: Vec<_> = [self.finish(to_bytes(&summary))].into_iter().chain(report).collect();
        _ = until_available(|| self.workflows.store().commit(writes.clone())).await;
    }
}
