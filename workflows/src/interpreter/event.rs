//! What a run shows of itself. Events are not stored, but derived from the inputs.

use fissile_documents::Json;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Run;
use super::thread::ThreadId;
use crate::error::RunError;

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// It waits for its first turn.
    Pending,
    /// It is working, or waiting for a time, a signal or a sub-workflow.
    Running,
    /// It has reached its end.
    Succeeded,
    /// An error was not caught.
    Failed,
    /// Somebody has cancelled it.
    Cancelled,
    /// It has taken longer than its workflow's timeout.
    TimedOut,
}

impl Phase {
    /// Whether the run is over.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }

    /// Its name, as in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Running => "Running",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
            Self::Cancelled => "Cancelled",
            Self::TimedOut => "TimedOut",
        }
    }
}

/// What last happened in a state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StateOutcome {
    /// The run is in it.
    Running,
    /// The run has gone on from it.
    Succeeded,
    /// It has failed, whether or not the error was caught.
    Failed,
    /// The run, or its branch, was ended while it was there.
    Abandoned,
}

/// The kinds of [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventType {
    /// The first event of every run.
    RunStarted,
    /// An attempt of a Task is due.
    StepScheduled,
    /// A Task has started the run of its sub-workflow.
    ChildStarted,
    /// A Task, a Pass or a wait for a signal has given the next document.
    StepSucceeded,
    /// An attempt, or a state, has failed.
    StepFailed,
    /// A Wait has begun.
    WaitStarted,
    /// A Wait, or the pause before an attempt, is over.
    TimerFired,
    /// A signal has come, which may have to wait for its state.
    SignalReceived,
    /// A Parallel or a Map has begun.
    BranchesStarted,
    /// All its branches have ended.
    BranchesJoined,
    /// The run has reached its end.
    RunSucceeded,
    /// An error was not caught.
    RunFailed,
    /// The run was cancelled.
    RunCancelled,
    /// The run has taken too long.
    RunTimedOut,
    /// The run goes on from where it had ended.
    RunRetried,
}

/// One line of a run's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Event {
    /// Its number, from 1.
    pub seq: u64,
    /// When it happened, to the millisecond.
    pub at: Timestamp,
    /// What happened.
    #[serde(rename = "type")]
    pub type_: EventType,
    /// The state that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// A Task's attempt, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// The index of the branch that the state is in, as text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// `<state>@<number>`: the visit of the Parallel or Map that has the branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// That branch and those around it, from the outermost: `orders[2]/items[0]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch_path: Option<String>,
    /// How many branches there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branches: Option<usize>,
    /// When a wait ends at the latest, or the next attempt is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// A signal's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// The id of a sub-workflow's run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// The run's copy of its workflow's spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<Json>,
    /// The input of the run or of a Task, or a signal's payload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Json>,
    /// The document that follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Json>,
    /// Set in place of an output that has been left out for its size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_ref: Option<String>,
    /// An error's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_type: Option<String>,
    /// That error's details.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Json>,
}

impl Event {
    pub(super) fn set_error(&mut self, error: &RunError) {
        self.error_type = Some(error.error_type.clone());
        self.cause = Some(error.cause.clone());
    }
}

impl Run {
    /// Adds an event, and returns it for its details.
    pub(super) fn emit(&mut self, type_: EventType) -> &mut Event {
        self.pass_on_event();
        self.event_count += 1;
        self.last_event.insert(Event {
            seq: self.event_count,
            at: Timestamp::from_millisecond(self.now.as_millisecond()).unwrap_or(self.now),
            type_,
            state: None,
            attempt: None,
            branch: None,
            region: None,
            branch_path: None,
            branches: None,
            until: None,
            signal: None,
            run: None,
            spec: None,
            input: None,
            output: None,
            output_ref: None,
            error_type: None,
            cause: None,
        })
    }

    pub(super) fn pass_on_event(&mut self) {
        if let Some(event) = self.last_event.take() {
            (self.observer)(event);
        }
    }

    /// Adds an event in a thread's present state.
    pub(super) fn emit_in(&mut self, id: ThreadId, type_: EventType) -> &mut Event {
        let states = &self.definition.states;
        let thread = &self.threads[&id];
        let state = states[thread.state].name.clone();
        let attempt = (thread.attempt > 0).then_some(thread.attempt);
        let branch = thread.branch.map(|branch| branch.index.to_string());
        let region = thread.branch.map(|branch| {
            let parent = &self.threads[&branch.parent];
            format!("{}@{}", states[parent.state].name, parent.step)
        });
        let branch_path = self.branch_path(id);

        let event = self.emit(type_);
        event.state = Some(state);
        event.attempt = attempt;
        event.branch = branch;
        event.region = region;
        event.branch_path = branch_path;
        event
    }

    fn branch_path(&self, id: ThreadId) -> Option<String> {
        let branch = self.threads[&id].branch?;
        let parent = &self.definition.states[self.threads[&branch.parent].state].name;
        let outer = self.branch_path(branch.parent).map(|path| path + "/").unwrap_or_default();
        Some(format!("{outer}{parent}[{}]", branch.index))
    }
}
