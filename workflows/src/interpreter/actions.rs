//! What a run's threads wait for, and the commands that bring it about.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fissile_documents::Json;
use jiff::Timestamp;

use super::thread::ThreadId;

/// Actions are numbered from 1 within their run. Inputs name them by that number.
pub(crate) type ActionId = u64;

/// What the driver is to do.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Command {
    Call(Call),
    StartChild(StartChild),
}

/// One attempt of a Task that calls a function.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Call {
    pub(crate) action: ActionId,
    /// It may end in `:` and an alias or a version.
    pub(crate) function: String,
    /// `None` stands for an empty body.
    pub(crate) input: Option<Json>,
    pub(crate) timeout: Duration,
    pub(crate) state: String,
    /// Tells this visit of the state from all others of the run. Every attempt has the same.
    pub(crate) step: u64,
    pub(crate) attempt: u32,
    pub(crate) branch: Option<usize>,
}

/// One attempt of a Task that runs a sub-workflow.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StartChild {
    pub(crate) action: ActionId,
    pub(crate) workflow: String,
    pub(crate) input: Option<Json>,
    /// An earlier run, which is to be retried from its failed step.
    pub(crate) earlier_run: Option<String>,
}

/// The run of a sub-workflow.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Child {
    pub(crate) workflow: String,
    pub(crate) run: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ActionKind {
    Call,
    Child,
    /// The pause before a Task's next attempt.
    Backoff,
    Sleep,
    Signal(String),
}

pub(super) struct Action {
    pub(super) thread: ThreadId,
    pub(super) kind: ActionKind,
    wakes_at: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Actions {
    last_id: ActionId,
    open: BTreeMap<ActionId, Action>,
    /// The commands of open actions, until they are taken.
    commands: BTreeMap<ActionId, Command>,
    timers: BTreeSet<(Timestamp, ActionId)>,
    signal_waits: BTreeSet<(String, ActionId)>,
}

impl Actions {
    pub(super) fn open(
        &mut self,
        thread: ThreadId,
        kind: ActionKind,
        wakes_at: Option<Timestamp>,
    ) -> ActionId {
        self.last_id += 1;
        let id = self.last_id;
        self.timers.extend(wakes_at.map(|time| (time, id)));
        if let ActionKind::Signal(name) = &kind {
            self.signal_waits.insert((name.clone(), id));
        }
        self.open.insert(id, Action { thread, kind, wakes_at });
        id
    }

    pub(super) fn close(&mut self, id: ActionId) -> Option<Action> {
        let action = self.open.remove(&id)?;
        self.commands.remove(&id);
        if let Some(time) = action.wakes_at {
            self.timers.remove(&(time, id));
        }
        if let ActionKind::Signal(name) = &action.kind {
            self.signal_waits.remove(&(name.clone(), id));
        }
        Some(action)
    }

    pub(super) fn get(&self, id: ActionId) -> Option<&Action> {
        self.open.get(&id)
    }

    pub(super) fn add_command(&mut self, id: ActionId, command: Command) {
        self.commands.insert(id, command);
    }

    /// For a command that has been carried out for good, and that a replay must not give again.
    pub(super) fn forget_command(&mut self, id: ActionId) {
        self.commands.remove(&id);
    }

    pub(super) fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands).into_values().collect()
    }

    pub(super) fn next_timer(&self) -> Option<(Timestamp, ActionId)> {
        self.timers.first().copied()
    }

    pub(super) fn oldest_wait_for(&self, signal: &str) -> Option<ActionId> {
        let (name, id) = self.signal_waits.range((signal.to_owned(), 0)..).next()?;
        (name == signal).then_some(*id)
    }

    pub(super) fn awaited_signals(&self) -> impl Iterator<Item = &str> {
        self.signal_waits.iter().map(|(name, _)| name.as_str())
    }
}
