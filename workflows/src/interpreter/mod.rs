//! Interprets a workflow as a pure function: a start and a list of inputs go in, and commands come out.
//!
//! It does no I/O, and reads no clock and no source of randomness. The same inputs always give the same
//! [`Run`], so the inputs are all that is stored. For that reason a change to what this module does with an
//! input is a change of the durable format.
//!
//! A run is a tree of `thread`s: the root, and one for each branch that is under way. A thread goes from
//! state to state until it needs one of the `actions`, which an input completes. `states` and `fan_out` say
//! what each state does, `shaping` how documents pass through it, and `failure` where errors go.

mod actions;
mod event;
mod failure;
mod fan_out;
mod input;
mod shaping;
mod signals;
mod states;
#[cfg(test)]
mod tests;
mod thread;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use fissile_documents::Json;
use jiff::Timestamp;

pub(crate) use self::actions::{ActionId, Call, Child, Command, StartChild};
use self::actions::{ActionKind, Actions};
pub use self::event::{Event, EventType, Phase, StateOutcome};
pub(crate) use self::input::{Input, Start};
use self::signals::Signals;
use self::thread::{ROOT, Thread, ThreadId};
use crate::definition::Definition;
use crate::error::{self, RunError};

/// Gets each event as it happens. The run keeps none, since each may hold a document of its own.
pub(crate) type Observer = Box<dyn FnMut(Event) + Send + Sync>;

/// How a run has ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum End {
    Succeeded(Json),
    Failed(RunError),
    Cancelled,
    TimedOut,
}

impl End {
    pub(crate) fn phase(&self) -> Phase {
        match self {
            Self::Succeeded(_) => Phase::Succeeded,
            Self::Failed(_) => Phase::Failed,
            Self::Cancelled => Phase::Cancelled,
            Self::TimedOut => Phase::TimedOut,
        }
    }

    /// The run's output, or its error.
    pub(crate) fn to_result(&self) -> Result<Json, RunError> {
        match self {
            Self::Succeeded(output) => Ok(output.clone()),
            Self::Failed(error) => Err(error.clone()),
            Self::Cancelled => Err(RunError::new(error::CANCELLED, "the run was cancelled")),
            Self::TimedOut => Err(RunError::new(error::TIMEOUT, "the run took longer than its timeout")),
        }
    }
}

pub(crate) struct Run {
    definition: Arc<Definition>,
    /// What parameters find at `$$.run`.
    context: Json,
    /// Draws the waits between attempts.
    seed: u64,
    /// The time of the last input.
    now: Timestamp,
    deadline: Timestamp,
    end: Option<End>,

    threads: BTreeMap<ThreadId, Thread>,
    /// The threads whose states are yet to be executed. It is empty between inputs.
    ready: VecDeque<ThreadId>,
    running_branches: usize,
    /// How many states have been entered.
    steps: u64,
    actions: Actions,
    signals: Signals,

    abandoned_children: Vec<Child>,
    /// It is passed to the observer once its details have been filled in.
    last_event: Option<Event>,
    observer: Observer,
    event_count: u64,
    /// What last happened in each state, by its id.
    outcomes: Vec<Option<StateOutcome>>,
}

impl Run {
    /// It fails if the spec can't be compiled.
    pub(crate) fn start(start: &Start, observer: Observer) -> Result<Self, String> {
        let definition = Definition::compile(&start.spec)?;
        let first_state = definition.start;
        let mut run = Self {
            context: Json::object([
                ("id", start.id.as_str().into()),
                ("workflow", start.workflow.as_str().into()),
                ("startedAt", format!("{:.3}", start.at).into()),
                ("input", start.input.clone()),
            ]),
            seed: start
                .id
                .bytes()
                .fold(0, |seed, byte| u64::wrapping_mul(seed, 31).wrapping_add(byte.into())),
            now: start.at,
            deadline: later(start.at, definition.timeout),
            end: None,
            threads: BTreeMap::new(),
            ready: VecDeque::new(),
            running_branches: 0,
            steps: 0,
            actions: Actions::default(),
            signals: Signals::default(),
            abandoned_children: Vec::new(),
            last_event: None,
            observer,
            event_count: 0,
            outcomes: vec![None; definition.states.len()],
            definition: Arc::new(definition),
        };
        run.emit(EventType::RunStarted).input = start.has_input.then(|| start.input.clone());
        run.spawn(None, None, first_state, start.input.clone());
        run.thread(ROOT).has_no_document = !start.has_input;
        run.advance();
        run.pass_on_event();
        Ok(run)
    }

    /// An input that doesn't fit, such as the result of a call that has been abandoned, changes nothing.
    pub(crate) fn apply(&mut self, at: Timestamp, input: &Input) {
        self.now = at;
        match input {
            Input::Succeeded { action, result } => self.on_result(*action, Ok(result.clone())),
            Input::Failed { action, error } => self.on_result(*action, Err(error.clone())),
            Input::TimerFired { action } => self.on_timer(*action),
            Input::ChildStarted { action, run } => self.on_child_started(*action, run),
            Input::Signalled { name, payload, key } => self.on_signal(name, payload, key),
            Input::Cancelled => self.finish(End::Cancelled),
            Input::TimedOut => self.finish(End::TimedOut),
            Input::Aborted { error } => self.finish(End::Failed(error.clone())),
            Input::Retried { .. } => self.retry(),
        }
        self.advance();
        self.pass_on_event();
    }

    /// The commands that have not been taken yet. After a replay, those are all that have no result.
    pub(crate) fn take_commands(&mut self) -> Vec<Command> {
        self.actions.take_commands()
    }

    /// The runs of sub-workflows that are no longer wanted, since this was last asked.
    pub(crate) fn take_abandoned_children(&mut self) -> Vec<Child> {
        std::mem::take(&mut self.abandoned_children)
    }

    /// The input that time alone will bring next, and when.
    pub(crate) fn next_timer(&self) -> Option<(Timestamp, Input)> {
        if self.end.is_some() {
            return None;
        }
        Some(match self.actions.next_timer() {
            Some((time, action)) if time < self.deadline => (time, Input::TimerFired { action }),
            _ => (self.deadline, Input::TimedOut),
        })
    }

    /// Whether the action still needs its result.
    pub(crate) fn awaits(&self, action: ActionId) -> bool {
        self.actions.get(action).is_some()
    }

    pub(crate) fn end(&self) -> Option<&End> {
        self.end.as_ref()
    }

    /// The state that the root is in, or has ended in.
    pub(crate) fn state_name(&self) -> &str {
        &self.definition.states[self.threads[&ROOT].state].name
    }

    /// The names of the signals that it waits for.
    pub(crate) fn awaited_signals(&self) -> impl Iterator<Item = &str> {
        self.actions.awaited_signals()
    }

    /// What last happened in each state that has been entered, by its full name.
    pub(crate) fn state_outcomes(&self) -> BTreeMap<String, StateOutcome> {
        let states = self.definition.states.iter().zip(&self.outcomes);
        states.filter_map(|(state, outcome)| Some((state.full_name.clone(), (*outcome)?))).collect()
    }

    fn on_result(&mut self, action: ActionId, result: Result<Json, RunError>) {
        let takes_result = |kind: &ActionKind| matches!(kind, ActionKind::Call | ActionKind::Child);
        let Some((id, _)) = self.complete_action(action, takes_result) else { return };
        self.end_attempt(id, result);
    }

    fn on_timer(&mut self, action: ActionId) {
        let Some((id, kind)) = self.complete_action(action, |kind| *kind != ActionKind::Call) else { return };
        match kind {
            ActionKind::Backoff => {
                self.emit_in(id, EventType::TimerFired);
                self.make_ready(id);
            }
            ActionKind::Sleep => {
                self.emit_in(id, EventType::TimerFired);
                self.pass_on(id);
            }
            ActionKind::Signal(name) => {
                let error =
                    RunError::new(error::TIMEOUT, format!("the signal {name:?} did not come in time"));
                self.fail_step(id, error);
            }
            ActionKind::Call | ActionKind::Child => {
                self.abandon_child(id);
                let error =
                    RunError::new(error::TIMEOUT, "the sub-workflow took longer than the task's timeout");
                self.end_attempt(id, Err(error));
            }
        }
    }

    /// Ends the run, unless it has ended. The threads stay as they are, for a retry.
    fn finish(&mut self, end: End) {
        if self.end.is_some() {
            return;
        }
        self.suspend(ROOT);
        self.ready.clear();
        match &end {
            End::Succeeded(output) => self.emit(EventType::RunSucceeded).output = Some(output.clone()),
            End::Failed(error) => self.emit(EventType::RunFailed).set_error(error),
            End::Cancelled => _ = self.emit(EventType::RunCancelled),
            End::TimedOut => _ = self.emit(EventType::RunTimedOut),
        }
        self.end = Some(end);
    }

    fn retry(&mut self) {
        if matches!(self.end, None | Some(End::Succeeded(_))) {
            return;
        }
        self.end = None;
        self.deadline = later(self.now, self.definition.timeout);
        self.emit(EventType::RunRetried);
        self.resume(ROOT);
    }
}

fn later(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}
