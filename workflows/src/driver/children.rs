//! The writes that join a run with the runs of its sub-workflows. Each is part of a commit of the run's own.

use std::{collections::VecDeque, time::Duration};

use fissile_documents::Json;
use fissile_durable::{CollectionKind, Job, JobId, Message, Write};
use fissile_work::api::Refusal;
use http::StatusCode;
use jiff::Timestamp;

use super::until_available;
use crate::error::{self, RunError};
use crate::interpreter::{ActionId, Child, Input, Run, StartChild};
use crate::journal::{self, MAX_JOURNAL_BYTES};
use crate::record::{Header, Parent, Stall, queue_of, workflow_of};
use crate::{start::NewRun, workflows::Workflows};

const MAX_DEPTH: u32 = 10;
/// One commit starts children until they are this many, or this large.
const BATCH_CHILDREN: usize = 100;
const BATCH_BYTES: u64 = 4 << 20;
/// The parent's last results are not committed while it waits for the lookups of one start.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const STALL_DELAY: Duration = Duration::from_secs(2);
/// A result up to this size is passed on without a look at the parent's journal.
const SMALL_RESULT_BYTES: u64 = 64 << 10;

/// The sub-workflows that one run has yet to start.
#[derive(Default)]
pub(super) struct Children {
    unstarted: VecDeque<StartChild>,
    /// While a store is away: the time of the next try, and the cause.
    postponed: Option<(Timestamp, Stall)>,
}

impl Children {
    pub(super) fn add(&mut self, child: StartChild) {
        self.unstarted.push_back(child);
    }

    pub(super) fn forget_abandoned(&mut self, run: &Run) {
        self.unstarted.retain(|child| run.awaits(child.action));
        if self.unstarted.is_empty() {
            self.postponed = None;
        }
    }

    pub(super) fn next_try(&self) -> Option<Timestamp> {
        self.unstarted.front()?;
        Some(self.postponed.as_ref().map_or(Timestamp::MIN, |(time, _)| *time))
    }

    pub(super) fn stall(&self) -> Option<&Stall> {
        self.postponed.as_ref().map(|(_, stall)| stall)
    }

    /// Adds the writes that start some of them, and gives the inputs that the parent must record with those.
    pub(super) async fn start_batch(
        &mut self,
        workflows: &Workflows,
        parent: &Job,
        writes: &mut Vec<Write>,
    ) -> Vec<Input> {
        let clock = workflows.store().clock();
        let mut inputs = Vec::new();
        if self.next_try().is_none_or(|time| time > clock.now()) {
            return inputs;
        }
        let earlier_stall = self.postponed.take();

        let mut bytes = 0;
        while inputs.len() < BATCH_CHILDREN
            && bytes < BATCH_BYTES
            && let Some(child) = self.unstarted.pop_front()
        {
            let action = child.action;
            let too_slow = || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "a store is slow or away");
            let outcome = tokio::time::timeout(LOOKUP_TIMEOUT, start(workflows, parent, &child)).await;
            match outcome.unwrap_or_else(|_| Err(too_slow())) {
                Ok((id, write)) => {
                    bytes += write.payload_bytes() as u64;
                    writes.push(write);
                    inputs.push(Input::ChildStarted { action, run: id.to_string() });
                }
                Err(refusal) if refusal.status == StatusCode::SERVICE_UNAVAILABLE => {
                    let cause = format!("the workflow {:?} can't be started: {refusal}", child.workflow);
                    let since = earlier_stall.map_or(clock.now(), |(_, stall)| stall.since);
                    self.postponed = Some((clock.after(STALL_DELAY), Stall { cause, since }));
                    self.unstarted.push_front(child);
                    break;
                }
                // A refusal comes last, because it may abandon the other children, and only one that is known to
                // have started is cancelled.
                Err(refusal) => {
                    inputs.push(failure(action, refusal));
                    break;
                }
            }
        }
        inputs
    }
}

fn failure(action: ActionId, refusal: Refusal) -> Input {
    match refusal.status {
        // The Task's own `retryOn` or `catch` must not see it, since they could start the sub-workflow afresh.
        StatusCode::GONE => Input::Aborted { error: RunError::new(error::PERMANENT_ERROR, refusal) },
        StatusCode::TOO_MANY_REQUESTS => {
            Input::Failed { action, error: RunError::new(error::LIMIT_EXCEEDED, refusal) }
        }
        _ => Input::Failed { action, error: RunError::new(error::PERMANENT_ERROR, refusal) },
    }
}

async fn start(workflows: &Workflows, parent: &Job, child: &StartChild) -> Result<(JobId, Write), Refusal> {
    let store = workflows.store();
    let namespace = parent.queue.namespace();
    let queue = queue_of(namespace, &child.workflow);
    let now = store.clock().now();

    if let Some(id) = child.earlier_run.as_deref().and_then(JobId::parse) {
        if store.job(id).await?.is_none() {
            let cause = format!(
                "the run {id} of the sub-workflow {:?} has expired or been deleted, so a retry would repeat its \
                 finished steps; start a new run",
                child.workflow
            );
            return Err(Refusal::new(StatusCode::GONE, cause));
        }
        let retry = journal::message(queue, id, now, Input::Retried { parent_action: Some(child.action) });
        return Ok((id, Write::Message(Message { reopens: true, ..retry })));
    }

    let over_limit = |cause: String| Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, cause));
    let depth = Header::of(parent).parent.map_or(0, |grandparent| grandparent.depth) + 1;
    if depth > MAX_DEPTH {
        return over_limit(format!("sub-workflows may be nested {MAX_DEPTH} deep"));
    }
    // The write has no quota, because its refusal would take the parent's results with it. So this checks the
    // quota beforehand, and may be passed by one batch.
    let quota = workflows.quota(namespace);
    let used = store.collection(CollectionKind::Queue, &queue).await?;
    let namespace_bytes = store.namespace_bytes(CollectionKind::Queue, namespace).await?;
    if used.items >= quota.items || used.bytes >= quota.bytes || namespace_bytes >= quota.namespace_bytes {
        return over_limit(format!(
            "the queue of the workflow {:?}, or its namespace, is full",
            child.workflow
        ));
    }

    let workflow = workflows.valid_workflow(namespace, &child.workflow).await?;
    let parent_workflow = workflow_of(&parent.queue).unwrap_or_default();
    let mut run = NewRun::new(namespace, &child.workflow, &format!("workflow/{parent_workflow}"));
    run.input = child.input.clone();
    run.parent = Some(Parent {
        run: parent.id.to_string(),
        workflow: parent_workflow.to_owned(),
        action: child.action,
        depth,
    });
    Ok((run.id, Write::Enqueue(run.into_enqueue(&workflow, now))))
}

pub(super) fn cancel(parent: &Job, child: &Child, now: Timestamp) -> Option<Write> {
    let queue = queue_of(parent.queue.namespace(), &child.workflow);
    Some(Write::Message(journal::message(queue, JobId::parse(&child.run)?, now, Input::Cancelled)))
}

/// Passes the result of a run that has ended to its parent, if it has one. `action` replaces the one that has
/// started it, after a retry.
pub(super) async fn report(
    workflows: &Workflows,
    job: &Job,
    action: Option<ActionId>,
    mut result: Result<Json, RunError>,
) -> Option<Write> {
    let parent = Header::of(job).parent?;
    let parent_id = JobId::parse(&parent.run)?;
    let store = workflows.store();
    let size = result.as_ref().unwrap_or_else(|error| &error.cause).size();
    if size > SMALL_RESULT_BYTES {
        let parent_job = until_available(|| store.job(parent_id)).await.ok()??;
        if parent_job.journal_bytes + size > MAX_JOURNAL_BYTES {
            result = Err(RunError::new(
                error::LIMIT_EXCEEDED,
                "the run's history has no room for the sub-workflow's result",
            ));
        }
    }

    let action = action.unwrap_or(parent.action);
    let input = match result {
        Ok(result) => Input::Succeeded { action, result },
        Err(error) => Input::Failed { action, error },
    };
    let queue = queue_of(job.queue.namespace(), &parent.workflow);
    Some(Write::Message(journal::message(queue, parent_id, store.clock().now(), input)))
}
