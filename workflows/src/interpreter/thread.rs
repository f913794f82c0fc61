//! A run's threads, and how one moves from state to state.

use fissile_documents::Json;
use jiff::Timestamp;

use super::actions::{ActionId, ActionKind};
use super::event::StateOutcome;
use super::fan_out::Branches;
use super::{End, Run};
use crate::definition::StateId;
use crate::error::{self, RunError};

/// How many states a run may enter, those in its branches included.
const MAX_STEPS: u64 = 250_000;

/// A thread has the number of its first step.
pub(super) type ThreadId = u64;
pub(super) const ROOT: ThreadId = 1;

/// The root of a run, or one branch.
///
/// Between inputs it waits for its action or for its branches. Otherwise it is *suspended*: it has failed or
/// been abandoned, and stays only so that a retry can resume it.
pub(super) struct Thread {
    /// It is `None` for the root.
    pub(super) branch: Option<Branch>,
    /// The index and the element of the nearest Map that it is in.
    pub(super) item: Option<(usize, Json)>,
    /// The document as it was when the state was entered.
    pub(super) document: Json,
    /// Whether the run has no input, and this thread no result yet. A `null` is then sent as an empty body.
    pub(super) has_no_document: bool,
    pub(super) state: StateId,
    /// The number of this visit of the state.
    pub(super) step: u64,
    pub(super) entered_at: Timestamp,
    /// A Task's attempts so far, and how many of them count against its policy.
    pub(super) attempt: u32,
    pub(super) failures: u32,
    pub(super) action: Option<ActionId>,
    /// The run that the last attempt has started, if the Task has a sub-workflow.
    pub(super) child: Option<String>,
    pub(super) branches: Option<Branches>,
    /// Its state is to be executed.
    pub(super) is_ready: bool,
}

/// A thread's place in its Parallel or Map.
#[derive(Clone, Copy)]
pub(super) struct Branch {
    pub(super) parent: ThreadId,
    pub(super) index: usize,
}

impl Run {
    pub(super) fn thread(&mut self, id: ThreadId) -> &mut Thread {
        self.threads.get_mut(&id).expect("a thread is removed only with its action and its branches")
    }

    pub(super) fn spawn(
        &mut self,
        branch: Option<Branch>,
        item: Option<(usize, Json)>,
        state: StateId,
        document: Json,
    ) -> ThreadId {
        let id = self.steps + 1;
        self.enter(id, branch, item, state, document);
        id
    }

    /// Takes a thread to its next state, with a new document.
    pub(super) fn go_to(&mut self, id: ThreadId, state: StateId, document: Json) {
        self.discard_branches(id);
        let thread = self.thread(id);
        let branch = thread.branch;
        let item = thread.item.take();
        let has_no_document = thread.has_no_document;
        self.enter(id, branch, item, state, document);
        self.thread(id).has_no_document = has_no_document;
    }

    fn enter(
        &mut self,
        id: ThreadId,
        branch: Option<Branch>,
        item: Option<(usize, Json)>,
        state: StateId,
        document: Json,
    ) {
        self.steps += 1;
        let thread = Thread {
            branch,
            item,
            document,
            has_no_document: false,
            state,
            step: self.steps,
            entered_at: self.now,
            attempt: 0,
            failures: 0,
            action: None,
            child: None,
            branches: None,
            is_ready: false,
        };
        self.threads.insert(id, thread);
        self.make_ready(id);
    }

    /// The list may come to have a thread twice, which is executed once all the same.
    pub(super) fn make_ready(&mut self, id: ThreadId) {
        self.thread(id).is_ready = true;
        self.ready.push_back(id);
    }

    /// Executes states until every thread waits.
    pub(super) fn advance(&mut self) {
        while let Some(id) = self.ready.pop_front() {
            if self.steps > MAX_STEPS {
                let cause = format!("a run may enter {MAX_STEPS} states");
                return self.finish(End::Failed(RunError::new(error::LIMIT_EXCEEDED, cause)));
            }
            // A branch may have been abandoned since it became ready, because another has failed.
            if self.threads.get(&id).is_some_and(|thread| thread.is_ready) {
                self.thread(id).is_ready = false;
                self.note_outcome(id, StateOutcome::Running);
                self.execute(id);
            }
        }
    }

    /// Leaves the thread's state for the one that follows, or ends its graph.
    pub(super) fn leave(&mut self, id: ThreadId, document: Json) {
        self.note_outcome(id, StateOutcome::Succeeded);
        let thread = &self.threads[&id];
        match (self.definition.states[thread.state].next, thread.branch) {
            (Some(next), _) => self.go_to(id, next, document),
            (None, Some(branch)) => self.end_branch(id, branch, document),
            (None, None) => {
                self.discard_branches(id);
                self.finish(End::Succeeded(document));
            }
        }
    }

    /// The same with the document unchanged.
    pub(super) fn pass_on(&mut self, id: ThreadId) {
        let document = self.thread(id).document.clone();
        self.leave(id, document);
    }

    pub(super) fn note_outcome(&mut self, id: ThreadId, outcome: StateOutcome) {
        self.outcomes[self.threads[&id].state] = Some(outcome);
    }

    pub(super) fn wait_for(
        &mut self,
        id: ThreadId,
        kind: ActionKind,
        wakes_at: Option<Timestamp>,
    ) -> ActionId {
        let action = self.actions.open(id, kind, wakes_at);
        self.thread(id).action = Some(action);
        action
    }

    /// Closes an action if it is open, and of a kind that `fits` the input.
    pub(super) fn complete_action(
        &mut self,
        action: ActionId,
        fits: impl Fn(&ActionKind) -> bool,
    ) -> Option<(ThreadId, ActionKind)> {
        self.actions.get(action).filter(|open| fits(&open.kind))?;
        let closed = self.actions.close(action)?;
        self.thread(closed.thread).action = None;
        Some((closed.thread, closed.kind))
    }
}
