//! Where an error goes, and how a retry takes up what it has stopped.

use super::actions::{ActionKind, Child};
use super::event::{EventType, StateOutcome};
use super::shaping::{insert, within_limits};
use super::thread::ThreadId;
use super::{End, Run};
use crate::definition::{StateKind, Target};
use crate::error::RunError;

impl Run {
    /// The state has failed for good. The first catch that matches takes the error.
    pub(super) fn fail_step(&mut self, id: ThreadId, error: RunError) {
        let definition = self.definition.clone();
        let catches = &definition.states[self.thread(id).state].catches;
        let Some(catch) = catches.iter().find(|catch| error.is_matched_by(&catch.error_type)) else {
            return self.fail_uncaught(id, error);
        };

        self.emit_in(id, EventType::StepFailed).set_error(&error);
        self.suspend(id);
        self.note_outcome(id, StateOutcome::Failed);
        self.thread(id).has_no_document = false;
        let document = insert(catch.result_path.as_ref(), &self.threads[&id].document, error.to_json());
        match document.and_then(within_limits) {
            Ok(document) => self.go_to(id, catch.next, document),
            Err(error) => self.fail_thread(id, error),
        }
    }

    /// The same for an error that no catch of the state takes.
    pub(super) fn fail_uncaught(&mut self, id: ThreadId, error: RunError) {
        self.emit_in(id, EventType::StepFailed).set_error(&error);
        self.fail_thread(id, error);
    }

    /// Ends the thread's branch, or else the run.
    pub(super) fn fail_thread(&mut self, id: ThreadId, error: RunError) {
        self.suspend(id);
        self.note_outcome(id, StateOutcome::Failed);
        match self.thread(id).branch {
            Some(branch) => self.fail_branch(id, branch, error),
            None => self.finish(End::Failed(error)),
        }
    }

    /// Stops a thread and its branches where they are. Results of their calls in flight will be ignored.
    pub(super) fn suspend(&mut self, id: ThreadId) {
        let thread = self.thread(id);
        thread.is_ready = false;
        let state = thread.state;
        let action = thread.action.take();
        let mut running = Vec::new();
        if let Some(branches) = &mut thread.branches {
            running.extend(branches.running.values().copied());
            branches.suspended.append(&mut branches.running);
        }

        if self.outcomes[state] == Some(StateOutcome::Running) {
            self.outcomes[state] = Some(StateOutcome::Abandoned);
        }
        let closed = action.and_then(|action| self.actions.close(action));
        if closed.is_some_and(|action| action.kind == ActionKind::Child) {
            self.abandon_child(id);
        }
        self.running_branches -= running.len();
        for branch in running {
            self.suspend(branch);
        }
    }

    /// Lets a suspended thread execute its state again, with all its attempts. Its failed branches will be
    /// resumed too, and those that have succeeded stay done.
    pub(super) fn resume(&mut self, id: ThreadId) {
        let thread = self.thread(id);
        thread.failures = 0;
        if let Some(branches) = &mut thread.branches {
            branches.suspended.append(&mut branches.failed);
        }
        self.make_ready(id);
    }

    pub(super) fn abandon_child(&mut self, id: ThreadId) {
        let thread = &self.threads[&id];
        if let Some(run) = &thread.child
            && let StateKind::Task(task) = &self.definition.states[thread.state].kind
            && let Target::Workflow { name, .. } = &task.target
        {
            self.abandoned_children.push(Child { workflow: name.clone(), run: run.clone() });
        }
    }
}
