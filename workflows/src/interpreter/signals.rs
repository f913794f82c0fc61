//! Brings signals together with the states that wait for them, whichever comes first.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use fissile_documents::Json;
use fissile_resources::WorkflowState;

use super::actions::ActionKind;
use super::event::EventType;
use super::states::read_text;
use super::thread::ThreadId;
use super::{End, Run, later};
use crate::definition::Source;
use crate::error::RunError;

#[derive(Default)]
pub(super) struct Signals {
    /// The payloads that no state has taken yet, by their signal's name.
    early: HashMap<String, VecDeque<Json>>,
    /// The names and keys that have come.
    seen: HashSet<(String, String)>,
}

impl Run {
    pub(super) fn await_signal(
        &mut self,
        id: ThreadId,
        name: &Source<String>,
        timeout: Option<Duration>,
    ) -> Result<(), RunError> {
        let name = match name {
            Source::Constant(name) => name.clone(),
            Source::Path(path) => {
                let parse = |text: &str| WorkflowState::is_signal_name(text).then(|| text.to_owned());
                read_text(path, &self.threads[&id].document, WorkflowState::SIGNAL_NAME_RULE, parse)?
            }
        };
        let until = timeout.map(|timeout| later(self.now, timeout));
        let event = self.emit_in(id, EventType::WaitStarted);
        event.signal = Some(name.clone());
        event.until = until;

        match self.signals.early.get_mut(&name).and_then(VecDeque::pop_front) {
            Some(payload) => self.succeed_step(id, payload),
            None => _ = self.wait_for(id, ActionKind::Signal(name), until),
        }
        Ok(())
    }

    pub(crate) fn has_had_signal(&self, name: &str, key: &str) -> bool {
        self.signals.seen.contains(&(name.to_owned(), key.to_owned()))
    }

    /// A run that has failed keeps the signal for its retry.
    pub(super) fn on_signal(&mut self, name: &str, payload: &Json, key: &str) {
        let is_repeat = !key.is_empty() && !self.signals.seen.insert((name.to_owned(), key.to_owned()));
        if is_repeat || matches!(self.end, Some(End::Succeeded(_))) {
            return;
        }
        let event = self.emit(EventType::SignalReceived);
        event.signal = Some(name.to_owned());
        event.input = Some(payload.clone());

        let wait = self.actions.oldest_wait_for(name);
        match wait.and_then(|action| self.complete_action(action, |_| true)) {
            Some((id, _)) => self.succeed_step(id, payload.clone()),
            None => self.signals.early.entry(name.to_owned()).or_default().push_back(payload.clone()),
        }
    }
}
