//! The writes that join a run with the runs of its sub-workflows. Each is part of a commit of the run's own.

use fissile_documents::Json;
use fissile_durable::{CollectionKind, Job, JobId, Message, Write};
use fissile_invoke::RetryPolicy;
use fissile_work::api::Refusal;
use http::StatusCode;
use jiff::Timestamp;

use crate::error::{self, RunError};
use crate::interpreter::{ActionId, Child, Input, StartChild};
use crate::record::{Header, Parent, queue_of, workflow_of};
use crate::{journal, start::NewRun, workflows::Workflows};

const MAX_DEPTH: u32 = 10;

/// Gives the input that the parent records, and the write that goes with it.
pub(super) async fn start(workflows: &Workflows, parent: &Job, child: &StartChild) -> (Input, Option<Write>) {
    let action = child.action;
    let mut faults = 0;
    loop {
        let refusal = match try_start(workflows, parent, child).await {
            Ok((id, write)) => return (Input::ChildStarted { action, run: id.to_string() }, Some(write)),
            Err(refusal) => refusal,
        };
        let error_type = match refusal.status {
            StatusCode::SERVICE_UNAVAILABLE => {
                faults += 1;
                tokio::time::sleep(RetryPolicy::fault_delay(faults)).await;
                continue;
            }
            StatusCode::TOO_MANY_REQUESTS => error::LIMIT_EXCEEDED,
            _ => error::PERMANENT_ERROR,
        };
        return (Input::Failed { action, error: RunError::new(error_type, refusal.cause) }, None);
    }
}

async fn try_start(
    workflows: &Workflows,
    parent: &Job,
    child: &StartChild,
) -> Result<(JobId, Write), Refusal> {
    let store = workflows.store();
    let namespace = parent.queue.namespace();
    let queue = queue_of(namespace, &child.workflow);
    let now = store.clock().now();

    if let Some(id) = child.earlier_run.as_deref().and_then(JobId::parse)
        && store.job(id).await?.is_some()
    {
        let retry = journal::message(queue, id, now, Input::Retried { parent_action: Some(child.action) });
        return Ok((id, Write::Message(Message { reopens: true, ..retry })));
    }

    let over_limit = |cause: String| Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, cause));
    let depth = Header::of(parent).parent.map_or(0, |grandparent| grandparent.depth) + 1;
    if depth > MAX_DEPTH {
        return over_limit(format!("sub-workflows may be nested {MAX_DEPTH} deep"));
    }
    // The write has no quota, because its refusal would take the parent's results with it. So this checks the
    // quota beforehand, and other starts may come in between.
    let quota = workflows.quota();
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
pub(super) fn report(
    job: &Job,
    action: Option<ActionId>,
    result: Result<Json, RunError>,
    now: Timestamp,
) -> Option<Write> {
    let parent = Header::of(job).parent?;
    let action = action.unwrap_or(parent.action);
    let input = match result {
        Ok(result) => Input::Succeeded { action, result },
        Err(error) => Input::Failed { action, error },
    };
    let queue = queue_of(job.queue.namespace(), &parent.workflow);
    Some(Write::Message(journal::message(queue, JobId::parse(&parent.run)?, now, input)))
}
