//! What each type of state does, apart from Parallel and Map.

use std::time::Duration;

use fissile_documents::{Json, Path};
use jiff::Timestamp;

use super::actions::{ActionId, ActionKind, Call, Command, StartChild};
use super::event::{EventType, StateOutcome};
use super::thread::ThreadId;
use super::{Run, later};
use crate::definition::{Rule, Source, StateId, StateKind, Target, Task};
use crate::error::{self, RunError};

impl Run {
    /// Does what the thread's state asks for. A retry, of a Task or of the run, executes it again.
    pub(super) fn execute(&mut self, id: ThreadId) {
        let definition = self.definition.clone();
        let thread = self.thread(id);
        let entered_at = thread.entered_at;
        let document = thread.document.clone();
        let outcome = match &definition.states[thread.state].kind {
            StateKind::Task(task) => self.begin_attempt(id, task),
            StateKind::Pass => self.state_input(id).map(|input| self.succeed_step(id, input)),
            StateKind::FanOut(fan_out) => self.fan_out(id, fan_out),
            StateKind::SleepUntil(time) => read_time(time, &document).map(|time| self.sleep(id, time)),
            StateKind::Signal { name, timeout } => self.await_signal(id, name, *timeout),
            StateKind::Sleep(duration) => return self.sleep(id, later(entered_at, *duration)),
            StateKind::Choice { rules, default } => return self.choose(id, rules, *default),
            StateKind::Succeed => return self.pass_on(id),
            StateKind::Fail { error_type, cause } => {
                let cause = match cause {
                    Source::Constant(text) if text.is_empty() => Json::NULL,
                    Source::Constant(text) => text.as_str().into(),
                    Source::Path(path) => path.first(&document).cloned().unwrap_or_default(),
                };
                return self.fail_thread(id, RunError { error_type: error_type.clone(), cause });
            }
        };
        if let Err(error) = outcome {
            self.fail_step(id, error);
        }
    }

    fn choose(&mut self, id: ThreadId, rules: &[Rule], default: Option<StateId>) {
        let document = self.thread(id).document.clone();
        let chosen = rules.iter().find(|rule| rule.holds(&document)).map(|rule| rule.next);
        let Some(next) = chosen.or(default) else {
            let name = &self.definition.states[self.threads[&id].state].name;
            let cause = format!("no rule of the state {name:?} holds, and it has no default");
            return self.fail_thread(id, RunError::new(error::NO_CHOICE_MATCHED, cause));
        };
        self.note_outcome(id, StateOutcome::Succeeded);
        self.go_to(id, next, document);
    }

    fn sleep(&mut self, id: ThreadId, until: Timestamp) {
        self.emit_in(id, EventType::WaitStarted).until = Some(until);
        self.wait_for(id, ActionKind::Sleep, Some(until));
    }

    fn begin_attempt(&mut self, id: ThreadId, task: &Task) -> Result<(), RunError> {
        let input = self.state_input(id)?;
        let input = Some(input).filter(|input| !(input.is_null() && self.threads[&id].has_no_document));
        self.thread(id).attempt += 1;
        self.emit_in(id, EventType::StepScheduled).input = input.clone();

        match &task.target {
            Target::Function { name, timeout } => {
                let action = self.wait_for(id, ActionKind::Call, None);
                let thread = &self.threads[&id];
                let call = Call {
                    action,
                    function: name.clone(),
                    input,
                    timeout: *timeout,
                    state: self.definition.states[thread.state].name.clone(),
                    step: thread.step,
                    attempt: thread.attempt,
                    branch: thread.branch.map(|branch| branch.index),
                };
                self.actions.add_command(action, Command::Call(call));
            }
            Target::Workflow { name, timeout } => {
                let wakes_at = timeout.map(|timeout| later(self.now, timeout));
                let action = self.wait_for(id, ActionKind::Child, wakes_at);
                let earlier_run = self.thread(id).child.clone();
                let start = StartChild { action, workflow: name.clone(), input, earlier_run };
                self.actions.add_command(action, Command::StartChild(start));
            }
        }
        Ok(())
    }

    pub(super) fn on_child_started(&mut self, action: ActionId, run: &str) {
        let Some(id) = self.actions.get(action).map(|action| action.thread) else { return };
        self.actions.forget_command(action);
        self.thread(id).child = Some(run.to_owned());
        self.emit_in(id, EventType::ChildStarted).run = Some(run.to_owned());
    }

    pub(super) fn end_attempt(&mut self, id: ThreadId, result: Result<Json, RunError>) {
        let error = match result {
            Ok(result) => return self.succeed_step(id, result),
            Err(error) => error,
        };
        let Some(delay) = self.count_failure(id, &error) else { return self.fail_step(id, error) };

        // The policy's next attempt runs a sub-workflow from its start.
        self.thread(id).child = None;
        let until = later(self.now, delay);
        let event = self.emit_in(id, EventType::StepFailed);
        event.set_error(&error);
        event.until = Some(until);
        self.wait_for(id, ActionKind::Backoff, Some(until));
    }

    /// Gives the pause before the next attempt, if there is to be one.
    fn count_failure(&mut self, id: ThreadId, error: &RunError) -> Option<Duration> {
        self.thread(id).failures += 1;
        let thread = &self.threads[&id];
        let StateKind::Task(task) = &self.definition.states[thread.state].kind else { return None };
        let is_retried = task.retry_on.iter().any(|name| error.is_matched_by(name));
        if !is_retried || thread.failures >= task.retry.max_attempts {
            return None;
        }
        // The draw only sets a timer. Which input follows which is recorded, so it may differ between releases.
        let mut random =
            fastrand::Rng::with_seed(self.seed ^ (thread.step << 32) ^ u64::from(thread.attempt));
        Some(task.retry.backoff(thread.failures, random.f64()))
    }

    pub(super) fn succeed_step(&mut self, id: ThreadId, result: Json) {
        self.thread(id).has_no_document = false;
        match self.next_document(id, result) {
            Ok(document) => {
                self.emit_in(id, EventType::StepSucceeded).output = Some(document.clone());
                self.leave(id, document);
            }
            Err(error) => self.fail_step(id, error),
        }
    }
}

fn read_time(source: &Source<Timestamp>, document: &Json) -> Result<Timestamp, RunError> {
    match source {
        Source::Constant(time) => Ok(*time),
        Source::Path(path) => {
            read_text(path, document, "a time with an offset, such as 2030-01-31T09:00:00Z", |text| {
                text.parse().ok()
            })
        }
    }
}

/// Reads a string at a path, which `parse` must accept.
pub(super) fn read_text<T>(
    path: &Path,
    document: &Json,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<T, RunError> {
    let value = path.first(document);
    value.and_then(Json::as_str).and_then(parse).ok_or_else(|| {
        let found = match value {
            None => "nothing".to_owned(),
            Some(value) if value.size() <= 100 => value.to_string(),
            Some(value) => value.type_name().to_owned(),
        };
        RunError::new(error::INVALID_PATH, format!("{path} must give {expected}, and gives {found}"))
    })
}
