//! Reads runs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use fissile_documents::Json;
use fissile_durable::{Job, JobId, JobState};
use fissile_resources::WorkflowSpec;
use fissile_work::api::Refusal;
use fissile_work::calls::Ticket;
use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::interpreter::{Event, Phase, StateOutcome};
use crate::journal::{self, Journal};
use crate::record::{Header, Summary, workflow_of};
use crate::workflows::Workflows;

/// Where a run stands. Its JSON is that of the HTTP API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunStatus {
    /// 32 hexadecimal digits.
    pub id: String,
    /// The name of its WorkflowRun, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its workflow's namespace.
    pub namespace: String,
    /// Its workflow's name.
    pub workflow: String,
    /// What has started it.
    pub source: String,
    /// The id of the run that has it as a sub-workflow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// Its phase.
    pub phase: Phase,
    /// The state that it is in or has ended in, outside any branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// The first few signals that it waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signals: Vec<String>,
    /// Why the platform can't make its next call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled: Option<String>,
    /// It rises whenever the run's history may have grown.
    pub revision: u64,
    /// When it was started.
    pub started_at: Timestamp,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// When it will be deleted at the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// The name of the error that has ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_type: Option<String>,
    /// That error's details. A list leaves them out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Json>,
    /// Its last document, if it has succeeded. A list leaves that out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Json>,
    /// What lets a public caller ask after it.
    #[serde(skip)]
    pub ticket: Option<Ticket>,
}

/// A run's own copy of its workflow, and the way that it has taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunGraph {
    /// The copy.
    pub spec: WorkflowSpec,
    /// The states that it has entered. One in a branch is named like `fan/0/step`, by the branch's place in
    /// the spec.
    pub states: BTreeMap<String, StateOutcome>,
}

impl RunStatus {
    /// All but the output and the cause, which need a replay.
    pub(crate) fn of(job: &Job) -> Self {
        let header = Header::of(job);
        let has_ended = job.state == JobState::Finished;
        // The summary of a run that is being retried still tells of its earlier end.
        let summary = Summary::of(job).filter(|summary| has_ended || !summary.phase.has_ended());
        let unrecorded_phase = if job.state == JobState::Pending { Phase::Pending } else { Phase::Running };
        Self {
            id: job.id.to_string(),
            name: header.object,
            namespace: job.queue.namespace().to_owned(),
            workflow: workflow_of(&job.queue).unwrap_or_default().to_owned(),
            source: header.source,
            parent: header.parent.map(|parent| parent.run),
            phase: summary.as_ref().map_or(unrecorded_phase, |summary| summary.phase),
            state: summary.as_ref().map(|summary| summary.state.clone()),
            signals: summary.as_ref().map(|summary| summary.signals.clone()).unwrap_or_default(),
            stalled: summary.as_ref().and_then(|summary| Some(summary.stall.as_ref()?.cause.clone())),
            revision: job.journal_entries,
            started_at: job.created_at,
            finished_at: has_ended.then_some(job.changed_at),
            expires_at: has_ended.then_some(job.due_at),
            error_type: summary.and_then(|summary| summary.error_type),
            cause: None,
            output: None,
            ticket: header.ticket,
        }
    }
}

/// The same words for a run that never existed, has expired, or is not the caller's.
pub(crate) fn no_such_run() -> Refusal {
    Refusal::not_found("there is no such run, or it has expired")
}

pub(crate) fn unreadable(cause: String) -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, format!("the run's history can't be read: {cause}"))
}

impl Workflows {
    /// A run's status without its output and its cause, or `None` if there is no such run.
    pub async fn brief_status(&self, id: JobId) -> Result<Option<RunStatus>, Refusal> {
        Ok(self.find_job(id).await?.as_ref().map(RunStatus::of))
    }

    /// A run's whole status, as soon as it has ended or `patience` has passed.
    pub async fn status(&self, id: JobId, patience: Duration) -> Result<RunStatus, Refusal> {
        let job = self.await_end(id, patience).await?;
        let mut status = RunStatus::of(&job);
        if !status.phase.has_ended() {
            return Ok(status);
        }

        // The run may have been retried since its job was read.
        let mut entries = self.entries(id).await?;
        entries.truncate(job.journal_entries as usize);
        match self.off_thread(move || Ok(Journal::replay(&entries)?.run.end().cloned())).await {
            Ok(end) => match end.map(|end| end.to_result()) {
                Some(Ok(output)) => status.output = Some(output),
                Some(Err(error)) => status.cause = Some(error.cause),
                None => {}
            },
            Err(cause) => status.cause = Some(unreadable(cause).cause.into()),
        }
        Ok(status)
    }

    /// Goes through a run's history from its start, and gives what `add` has made of the events.
    pub async fn fold_history<T: Default + Send + 'static>(
        &self,
        id: JobId,
        initial: T,
        mut add: impl FnMut(&mut T, Event) + Send + Sync + 'static,
    ) -> Result<T, Refusal> {
        let entries = self.entries(id).await?;
        let folded = Arc::new(Mutex::new(initial));
        let shared = folded.clone();
        let replay = move || {
            let spec = serde_json::to_value(journal::start_of(&entries)?.spec).unwrap_or_default();
            let mut spec = Some(Json::from(&spec));
            let observer = move |mut event: Event| {
                event.spec = spec.take();
                add(&mut shared.lock(), event);
            };
            Journal::replay_observed(&entries, Box::new(observer)).map(drop)
        };
        self.off_thread(replay).await.map_err(unreadable)?;
        Ok(std::mem::take(&mut folded.lock()))
    }

    pub(crate) async fn graph(&self, id: JobId) -> Result<RunGraph, Refusal> {
        let entries = self.entries(id).await?;
        let replay = move || {
            let states = Journal::replay(&entries)?.run.state_outcomes();
            Ok(RunGraph { spec: journal::start_of(&entries)?.spec, states })
        };
        self.off_thread(replay).await.map_err(unreadable)
    }

    /// The run's job, as soon as it has ended or `patience` has passed.
    pub(crate) async fn await_end(&self, id: JobId, patience: Duration) -> Result<Job, Refusal> {
        let mut watcher = self.watchers().watch(id);
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            let job = self.job(id).await?;
            if job.state == JobState::Finished || tokio::time::Instant::now() >= deadline {
                return Ok(job);
            }
            _ = tokio::time::timeout_at(deadline, watcher.changed()).await;
        }
    }

    pub(crate) async fn find_job(&self, id: JobId) -> Result<Option<Job>, Refusal> {
        Ok(self.store().job(id).await?.filter(|job| workflow_of(&job.queue).is_some()))
    }

    pub(crate) async fn job(&self, id: JobId) -> Result<Job, Refusal> {
        self.find_job(id).await?.ok_or_else(no_such_run)
    }

    pub(crate) async fn entries(&self, id: JobId) -> Result<Vec<Bytes>, Refusal> {
        let entries = journal::read(self.store(), id, 0).await?;
        if entries.is_empty() { Err(no_such_run()) } else { Ok(entries) }
    }
}
