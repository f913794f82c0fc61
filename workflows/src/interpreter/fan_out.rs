//! Parallel and Map.

use std::collections::BTreeMap;

use fissile_documents::{Json, Path};

use super::Run;
use super::event::EventType;
use super::shaping::select;
use super::thread::{Branch, ThreadId};
use crate::definition::FanOut;
use crate::error::{self, RunError};

const MAX_ITEMS: usize = 10_000;
/// Beyond this many in a run, a Parallel or a Map has one branch under way at a time.
const MAX_RUNNING_BRANCHES: usize = 1000;

/// The branches of one visit of a Parallel or a Map. The threads are listed by their branches' indexes.
pub(super) struct Branches {
    input: Json,
    /// A Map's array.
    items: Option<Json>,
    count: usize,
    tolerated_failures: usize,
    /// One for each branch that has been started. It is `null` until the branch has ended.
    results: Vec<Json>,
    result_bytes: u64,
    pub(super) running: BTreeMap<usize, ThreadId>,
    pub(super) failed: BTreeMap<usize, ThreadId>,
    /// They are resumed, if the run is retried, before any new branch starts.
    pub(super) suspended: BTreeMap<usize, ThreadId>,
}

impl Run {
    /// Starts as many branches as may run, and joins them once all have ended. A branch that ends makes its
    /// parent ready, which brings that here again.
    pub(super) fn fan_out(&mut self, id: ThreadId, fan_out: &FanOut) -> Result<(), RunError> {
        if self.thread(id).branches.is_none() {
            let input = self.state_input(id)?;
            let branches = match Branches::new(fan_out, input) {
                Ok(branches) => branches,
                Err(error) => {
                    self.fail_uncaught(id, error);
                    return Ok(());
                }
            };
            self.emit_in(id, EventType::BranchesStarted).branches = Some(branches.count);
            self.thread(id).branches = Some(branches);
        }

        if self.branches(id).result_bytes > Json::MAX_SIZE {
            let cause = format!("the results of the branches come to more than {} bytes", Json::MAX_SIZE);
            return Err(RunError::new(error::LIMIT_EXCEEDED, cause));
        }
        while self.has_room(id, fan_out) {
            let Some((index, thread)) = self.next_branch(id, fan_out)? else { break };
            self.branches(id).running.insert(index, thread);
            self.running_branches += 1;
        }
        if self.branches(id).running.is_empty() {
            self.join(id);
        }
        Ok(())
    }

    fn branches(&mut self, id: ThreadId) -> &mut Branches {
        self.thread(id).branches.as_mut().expect("a branch's parent is in a Parallel or a Map")
    }

    fn has_room(&mut self, id: ThreadId, fan_out: &FanOut) -> bool {
        let running = self.branches(id).running.len();
        running == 0 || (running < fan_out.max_concurrency && self.running_branches < MAX_RUNNING_BRANCHES)
    }

    /// Resumes or starts a branch, if any is left.
    fn next_branch(&mut self, id: ThreadId, fan_out: &FanOut) -> Result<Option<(usize, ThreadId)>, RunError> {
        let branches = self.branches(id);
        if let Some((index, thread)) = branches.suspended.pop_first() {
            self.resume(thread);
            return Ok(Some((index, thread)));
        }
        let index = branches.results.len();
        if index == branches.count {
            return Ok(None);
        }

        let input = branches.input.clone();
        let element = branches.items.as_ref().and_then(|items| items.as_array()?.get(index).cloned());
        let branch = Some(Branch { parent: id, index });
        let thread = match element {
            Some(element) => {
                let item = (index, element);
                let document = match &fan_out.item_parameters {
                    Some(parameters) => self.fill(parameters, &input, id, Some(&item))?,
                    None => item.1.clone(),
                };
                self.spawn(branch, Some(item), fan_out.starts[0], document)
            }
            None => {
                let outer_item = self.thread(id).item.clone();
                let has_no_document = self.thread(id).has_no_document;
                let thread = self.spawn(branch, outer_item, fan_out.starts[index], input);
                self.thread(thread).has_no_document = has_no_document;
                thread
            }
        };
        let branches = self.branches(id);
        branches.results.push(Json::NULL);
        branches.result_bytes += Json::NULL.size();
        Ok(Some((index, thread)))
    }

    fn join(&mut self, id: ThreadId) {
        let results = self.branches(id).results.clone();
        self.thread(id).has_no_document = false;
        match self.next_document(id, results.into()) {
            Ok(document) => {
                self.emit_in(id, EventType::BranchesJoined).output = Some(document.clone());
                self.leave(id, document);
            }
            Err(error) if error.error_type == error::INVALID_PATH => self.fail_uncaught(id, error),
            Err(error) => self.fail_step(id, error),
        }
    }

    pub(super) fn end_branch(&mut self, id: ThreadId, branch: Branch, document: Json) {
        self.discard_branches(id);
        self.threads.remove(&id);
        self.settle_branch(branch, document);
    }

    /// The thread has been suspended.
    pub(super) fn fail_branch(&mut self, id: ThreadId, branch: Branch, error: RunError) {
        self.settle_branch(branch, error.to_json());
        let branches = self.branches(branch.parent);
        branches.failed.insert(branch.index, id);
        if branches.failed.len() <= branches.tolerated_failures {
            return;
        }
        let cause = Json::object([
            ("branch", branch.index.to_string().into()),
            ("errorType", error.error_type.into()),
            ("cause", error.cause),
        ]);
        self.fail_step(branch.parent, RunError { error_type: error::BRANCH_FAILED.to_owned(), cause });
    }

    fn settle_branch(&mut self, branch: Branch, result: Json) {
        let branches = self.branches(branch.parent);
        branches.running.remove(&branch.index);
        branches.result_bytes += result.size();
        let earlier = std::mem::replace(&mut branches.results[branch.index], result);
        branches.result_bytes -= earlier.size();
        self.running_branches -= 1;
        self.make_ready(branch.parent);
    }

    /// Removes the threads of the thread's branches, none of which is running.
    pub(super) fn discard_branches(&mut self, id: ThreadId) {
        let Some(branches) = self.thread(id).branches.take() else { return };
        for thread in branches.failed.into_values().chain(branches.suspended.into_values()) {
            self.discard_branches(thread);
            self.threads.remove(&thread);
        }
    }
}

impl Branches {
    fn new(fan_out: &FanOut, input: Json) -> Result<Self, RunError> {
        let items = fan_out.items_path.as_ref().map(|path| select_items(path, &input)).transpose()?;
        let count = items.as_ref().and_then(Json::as_array).map_or(fan_out.starts.len(), <[Json]>::len);
        // The small addition keeps a share that is exact in decimal from being rounded down.
        let tolerated_failures =
            (count as f64 * fan_out.tolerated_failure_percentage / 100.0 + 1e-9) as usize;
        Ok(Self {
            input,
            items,
            count,
            tolerated_failures,
            results: Vec::new(),
            result_bytes: 0,
            running: BTreeMap::new(),
            failed: BTreeMap::new(),
            suspended: BTreeMap::new(),
        })
    }
}

/// A Map's array.
fn select_items(path: &Path, input: &Json) -> Result<Json, RunError> {
    let refusal = |cause| Err(RunError::new(error::PERMANENT_ERROR, cause));
    // To take the first match, as other paths do, would skip the items of the rest without a word.
    if path.matches_several(input) {
        return refusal(format!(
            "{path} matches several values, and must give one array; collect them with `parameters`"
        ));
    }
    let items = select(Some(path), input);
    match items.as_array().map(<[Json]>::len) {
        Some(..=MAX_ITEMS) => Ok(items),
        Some(count) => refusal(format!("{path} has {count} items, and may have {MAX_ITEMS}")),
        None => refusal(format!("{path} must give an array, and gives {}", items.type_name())),
    }
}
