//! Writes the status of a WorkflowRun.

use std::{collections::VecDeque, time::Duration};

use fissile_documents::Json;
use fissile_durable::{Job, JobId};
use fissile_resources::{Condition, Error, RecentEvent, Resource, WorkflowRun, WorkflowRunStatus};
use fissile_work::api::Refusal;
use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{MAX_MESSAGE_BYTES, cut};
use crate::interpreter::{Event, Phase};
use crate::{error, status::RunStatus, workflows::Workflows};

/// The writes of all runs together: 50 a second, after a burst of 100.
const WRITE_INTERVAL: Duration = Duration::from_millis(20);
const WRITE_BURST: u32 = 100;
/// The pause between two statuses of a run. It grows with the journal, which each of them replays.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const JOURNAL_BYTES_PER_MILLISECOND: u64 = 1000;

const RECENT_EVENTS: usize = 20;
const MAX_OUTPUT_BYTES: u64 = 64 << 10;
const MAX_CAUSE_BYTES: usize = 1024;
const MAX_NOTE_BYTES: usize = 256;
const ACCEPTED: &str = "Accepted";

/// What an object's status should say.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Report {
    /// It has a run. The details are read when the status is written.
    Run { brief: Box<RunStatus>, journal_bytes: u64 },
    /// Its run can't start yet, for this cause.
    NotAccepted(String),
    /// It will have no run.
    EndedWithoutRun { phase: Phase, cause: Option<String> },
}

impl Report {
    pub(super) fn of_job(job: &Job) -> Self {
        Self::Run { brief: Box::new(RunStatus::of(job)), journal_bytes: job.journal_bytes }
    }

    pub(super) fn failed(cause: impl Into<String>) -> Self {
        Self::EndedWithoutRun { phase: Phase::Failed, cause: Some(cause.into()) }
    }

    pub(super) fn cancelled() -> Self {
        Self::EndedWithoutRun { phase: Phase::Cancelled, cause: None }
    }

    /// `None` if it leaves the phase as it is.
    pub(super) fn phase(&self) -> Option<Phase> {
        match self {
            Self::Run { brief, .. } => Some(brief.phase),
            Self::NotAccepted(_) => None,
            Self::EndedWithoutRun { phase, .. } => Some(*phase),
        }
    }

    /// How long after this status the next may be written, unless the run ends.
    pub(super) fn pause(&self) -> Duration {
        let Self::Run { brief, journal_bytes } = self else { return MIN_PAUSE };
        let replay = Duration::from_millis(brief.revision + journal_bytes / JOURNAL_BYTES_PER_MILLISECOND);
        (MIN_PAUSE + replay).min(MAX_PAUSE)
    }

    /// Whether the object already shows this end of its run, so that a new leader need not replay it.
    pub(super) fn is_end_shown_by(&self, object: &WorkflowRun) -> bool {
        let Self::Run { brief, .. } = self else { return false };
        let finished_at = brief.finished_at.map(time_text);
        object.status.phase == brief.phase.name() && finished_at.as_ref() == Some(&object.status.finished_at)
    }
}

pub(super) fn has_ended(object: &WorkflowRun) -> bool {
    let ends = [Phase::Succeeded, Phase::Failed, Phase::Cancelled, Phase::TimedOut];
    ends.iter().any(|phase| phase.name() == object.status.phase)
}

pub(super) struct StatusWriter {
    workflows: Workflows,
    /// A token bucket, as the time at which it will be full again.
    full_at: Mutex<Instant>,
}

impl StatusWriter {
    pub(super) fn new(workflows: Workflows) -> Self {
        Self { workflows, full_at: Mutex::new(Instant::now()) }
    }

    /// It makes no request to the resource store if `object` already has the status.
    pub(super) async fn write(
        &self,
        id: JobId,
        object: &WorkflowRun,
        report: &Report,
    ) -> Result<(), Refusal> {
        let mut status = match self.status_for(id, object, report).await {
            // The run has just been deleted, and the object will follow.
            Err(refusal) if refusal.status == StatusCode::NOT_FOUND => return Ok(()),
            status => status?,
        };
        let mut outcome = Ok(());
        if report.phase().is_some() && object.annotation(WorkflowRun::STARTED_ANNOTATION).is_none() {
            outcome = self.mark_as_started(object).await;
        }
        if outcome.is_ok() && status != object.status {
            outcome = self.replace_status(object, &status).await;
            // Fission's CRD takes only an object as the output.
            if matches!(outcome, Err(Error::Invalid { .. })) && status.output.is_some() {
                refer_to_output(&mut status);
                outcome = self.replace_status(object, &status).await;
            }
        }
        match outcome {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
        }
    }

    async fn status_for(
        &self,
        id: JobId,
        object: &WorkflowRun,
        report: &Report,
    ) -> Result<WorkflowRunStatus, Refusal> {
        let mut status = object.status.clone();
        let refused = |cause: &str| {
            Condition::new(ACCEPTED, false, "EngineError", cut(cause, MAX_MESSAGE_BYTES), object.generation())
        };
        let accepted = |message: &str| {
            let message = cut(message, MAX_MESSAGE_BYTES);
            Condition::new(ACCEPTED, true, "AcceptedByController", message, object.generation())
        };
        let condition = match report {
            Report::Run { .. } => {
                let run = self.workflows.status(id, Duration::ZERO).await?;
                status.recent_events = self.recent_events(id).await?;
                set_from_run(&mut status, &run);
                match &run.stalled {
                    Some(cause) => accepted(&format!("the run's next call has to wait: {cause}")),
                    None => accepted("the run has started"),
                }
            }
            Report::NotAccepted(cause) => {
                if status.phase.is_empty() {
                    status.phase = Phase::Pending.name().into();
                }
                refused(cause)
            }
            Report::EndedWithoutRun { phase, cause } => {
                status.phase = phase.name().into();
                status.active_states.clear();
                if status.finished_at.is_empty() {
                    status.finished_at = time_text(self.workflows.store().clock().now());
                }
                match cause {
                    Some(cause) => {
                        status.error_type = error::PERMANENT_ERROR.into();
                        status.cause = cause_text(&cause.as_str().into());
                        refused(cause)
                    }
                    None => accepted("the run was cancelled before it started"),
                }
            }
        };
        condition.set_in(&mut status.conditions);
        status.observed_generation = object.generation();
        Ok(status)
    }

    async fn recent_events(&self, id: JobId) -> Result<Vec<RecentEvent>, Refusal> {
        let keep_last = |events: &mut VecDeque<Event>, event| {
            if events.len() == RECENT_EVENTS {
                events.pop_front();
            }
            events.push_back(event);
        };
        match self.workflows.fold_history(id, VecDeque::new(), keep_last).await {
            // The journal can't be read, which the rest of the status says.
            Err(refusal) if refusal.status == StatusCode::INTERNAL_SERVER_ERROR => Ok(Vec::new()),
            events => Ok(events?.into_iter().map(summarize).collect()),
        }
    }

    async fn mark_as_started(&self, object: &WorkflowRun) -> Result<(), Error> {
        self.take_token().await;
        let mark = |stored: &mut WorkflowRun| {
            if stored.uid() == object.uid() {
                let annotations = stored.metadata.annotations.get_or_insert_default();
                annotations.insert(WorkflowRun::STARTED_ANNOTATION.into(), object.uid().into());
            }
        };
        self.workflows.work().resources().update(object.namespace(), object.name(), mark).await.map(drop)
    }

    async fn replace_status(&self, object: &WorkflowRun, status: &WorkflowRunStatus) -> Result<(), Error> {
        self.take_token().await;
        let replace = |stored: &mut WorkflowRun| {
            if stored.uid() == object.uid() {
                stored.status.clone_from(status);
            }
        };
        let resources = self.workflows.work().resources();
        resources.update_status(object.namespace(), object.name(), replace).await.map(drop)
    }

    async fn take_token(&self) {
        let now = Instant::now();
        let debt = {
            let mut full_at = self.full_at.lock();
            *full_at = now.max(*full_at) + WRITE_INTERVAL;
            *full_at - now
        };
        if let Some(delay) = debt.checked_sub(WRITE_INTERVAL * WRITE_BURST) {
            tokio::time::sleep(delay).await;
        }
    }
}

/// It sets every field that a run's end has, since a retry takes that end back.
fn set_from_run(status: &mut WorkflowRunStatus, run: &RunStatus) {
    status.phase = run.phase.name().into();
    status.active_states = run.state.iter().filter(|_| !run.phase.has_ended()).cloned().collect();
    status.started_at = time_text(run.started_at);
    status.finished_at = run.finished_at.map(time_text).unwrap_or_default();
    status.error_type = run.error_type.clone().unwrap_or_default();
    status.cause = run.cause.as_ref().map(cause_text).unwrap_or_default();

    status.output = None;
    status.output_ref.clear();
    // Kubernetes drops a field that is `null`.
    if let Some(output) = run.output.as_ref().filter(|output| !output.is_null()) {
        status.output =
            Some(output).filter(|it| it.size() <= MAX_OUTPUT_BYTES).and_then(Json::to_exact_value);
        if status.output.is_none() {
            refer_to_output(status);
        }
    }
}

/// The reference is the number of the last event, which has the output.
fn refer_to_output(status: &mut WorkflowRunStatus) {
    status.output = None;
    status.output_ref = status.recent_events.last().map_or(0, |event| event.seq).to_string();
}

fn summarize(event: Event) -> RecentEvent {
    RecentEvent {
        seq: event.seq as i64,
        // The variants have the names that JSON gives them.
        type_: format!("{:?}", event.type_),
        state: event.state.unwrap_or_default(),
        attempt: event.attempt.unwrap_or(0).into(),
        at: time_text(event.at),
        note: cut(&event.error_type.unwrap_or_default(), MAX_NOTE_BYTES).into(),
        ..RecentEvent::default()
    }
}

fn cause_text(cause: &Json) -> String {
    cut(&serde_json::to_string(cause).unwrap_or_default(), MAX_CAUSE_BYTES).into()
}

fn time_text(time: Timestamp) -> String {
    format!("{time:.3}")
}
