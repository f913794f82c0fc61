//! Brings one run into line with its WorkflowRun. Each step may be repeated, by this leader or by the next.

use std::time::Duration;

use fissile_documents::Json;
use fissile_durable::{Enqueue, Job, JobId, JobState, Put, Write};
use fissile_resources::store::Deletion;
use fissile_resources::{Error, Kind, ObjectMeta, Resource, Validate, Workflow, WorkflowRun};
use fissile_work::api::Refusal;
use http::StatusCode;
use jiff::Timestamp;

use super::link::Link;
use super::status::{Report, has_ended};
use crate::start::{NewRun, refusal_of_write};
use crate::workflows::Workflows;

const WORKFLOW_PATIENCE: Duration = Duration::from_secs(10 * 60);
/// How long an object waits for room in its workflow's queue, or for the platform to get a database.
const ROOM_PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// Fission sets it. Fissile doesn't, since it would hold up a deletion while no daemon runs.
const FISSION_FINALIZER: &str = "fission.io/workflow-gc";
const NO_STORE: &str = "this platform has no lasting place for runs; \
                        give it a PostgreSQL database with the chart's value `database`";
const LOST: &str = "the run had started, but is not in this platform's durable store";

/// What a reconciliation has found.
#[derive(Default)]
pub(super) struct Outcome {
    /// What the object's status should say, if that may be news.
    pub(super) report: Option<Report>,
    /// When to reconcile again, even if nothing changes.
    pub(super) again_at: Option<Timestamp>,
}

impl From<Report> for Outcome {
    fn from(report: Report) -> Self {
        Self { report: Some(report), again_at: None }
    }
}

/// `earlier` is the last report, which may not have reached the object yet. An error calls for another try.
pub(super) async fn reconcile(
    workflows: &Workflows,
    id: JobId,
    object: &WorkflowRun,
    earlier: Option<Report>,
) -> Result<Outcome, Refusal> {
    if object.metadata.deletion_timestamp.is_some() {
        return finalize(workflows, id, object).await.map(|()| Outcome::default());
    }

    // The link is read first. It was written with the job, so a job that is then missing has been deleted.
    if let Some(link) = Link::read(workflows.store(), object.namespace(), id).await? {
        let Some(job) = workflows.find_job(id).await? else {
            return delete_object(workflows, object).await.map(|()| Outcome::default());
        };
        apply_cancel_annotation(workflows, object, &job, link).await?;
        return Ok(Report::of_job(&job).into());
    }

    if has_ended(object) {
        return expire(workflows, object).await;
    }
    if let Some(ended @ Report::EndedWithoutRun { .. }) = earlier {
        return Ok(ended.into());
    }
    start_once(workflows, id, object).await
}

/// Erases the run of an object that seems to be gone.
pub(super) async fn erase(workflows: &Workflows, id: JobId, object: &WorkflowRun) -> Result<(), Refusal> {
    // The cache also lacks an object that is too new for it, or that can't be read.
    match workflows.work().resources().raw().get(Kind::WORKFLOW_RUN, object.namespace(), object.name()).await
    {
        Ok(stored) if stored["metadata"]["uid"] == object.uid() => return Ok(()),
        Ok(_) | Err(Error::NotFound { .. }) => {}
        Err(error) if error.is_missing_kind() => {}
        Err(error) => return Err(error.into()),
    }
    workflows.delete(id).await?;
    Ok(Link::delete(workflows.store(), object.namespace(), id).await?)
}

/// For an object that has no link, and whose status has not ended.
async fn start_once(workflows: &Workflows, id: JobId, object: &WorkflowRun) -> Result<Outcome, Refusal> {
    let now = workflows.store().clock().now();
    let deadline = |patience| after(object.created().unwrap_or(now), patience);
    let wait_or_fail = |patience, cause: String| {
        if now >= deadline(patience) {
            return Report::failed(cause).into();
        }
        Outcome { report: Some(Report::NotAccepted(cause)), again_at: Some(deadline(patience)) }
    };

    let refuses_work = workflows.work().settings().refuses_work;
    let started_as = object.annotation(WorkflowRun::STARTED_ANNOTATION);
    if !object.status.started_at.is_empty() || started_as == Some(object.uid()) {
        // The run may be in a database that the platform has lost only for a while.
        let report = if refuses_work { Report::NotAccepted(NO_STORE.into()) } else { Report::failed(LOST) };
        return Ok(report.into());
    }
    if started_as.is_some() {
        let cause = format!(
            "this is a copy of a WorkflowRun that has had its turn; create it without the annotation {} to run it again",
            WorkflowRun::STARTED_ANNOTATION
        );
        return Ok(Report::failed(cause).into());
    }
    if object.is_cancel_requested() {
        return Ok(Report::cancelled().into());
    }
    if refuses_work {
        return Ok(wait_or_fail(ROOM_PATIENCE, NO_STORE.into()));
    }

    match start(workflows, id, object).await {
        Ok(()) => Ok(Report::of_job(&workflows.job(id).await?).into()),
        Err(Refusal { status: StatusCode::NOT_FOUND, cause }) => Ok(wait_or_fail(WORKFLOW_PATIENCE, cause)),
        Err(Refusal { status: StatusCode::UNPROCESSABLE_ENTITY, cause }) => Ok(Report::failed(cause).into()),
        Err(Refusal { status: StatusCode::TOO_MANY_REQUESTS, cause }) if now >= deadline(ROOM_PATIENCE) => {
            Ok(Report::failed(cause).into())
        }
        Err(refusal) => Err(refusal),
    }
}

/// Writes the run and its link. The refusals are those of [`Workflows::start`].
async fn start(workflows: &Workflows, id: JobId, object: &WorkflowRun) -> Result<(), Refusal> {
    let invalid = |cause: String| Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, cause);
    object.validate().map_err(|faults| invalid(format!("the WorkflowRun is invalid: {faults}")))?;
    let input = object.spec.input.as_ref().map(|input| Json::parse(&input.to_string())).transpose();
    let input = input.map_err(|cause| invalid(format!("spec.input is refused: {cause}")))?;

    // The cache may lack an edit of the workflow that was applied together with this object.
    let namespace = object.namespace();
    let name = &object.spec.workflow_ref;
    let found = workflows.work().resources().get::<Workflow>(namespace, name).await;
    let workflow = match found {
        Ok(workflow) => workflow,
        Err(Error::Invalid { faults, .. }) => {
            return Err(invalid(format!("the workflow {name:?} is invalid: {faults}")));
        }
        Err(error) if error.is_not_found() || error.is_missing_kind() => {
            return Err(Refusal::not_found(format!("the workflow {name:?} doesn't exist")));
        }
        Err(error) => return Err(error.into()),
    };
    workflow.validate().map_err(|faults| invalid(format!("the workflow {name:?} is invalid: {faults}")))?;

    let run =
        NewRun { id, input, object: Some(object.name().into()), ..NewRun::new(namespace, name, "object") };
    let now = workflows.store().clock().now();
    let enqueue = Enqueue { quota: Some(workflows.quota(namespace)), ..run.into_enqueue(&workflow, now) };
    let link = Link { name: object.name().into(), cancel_applies_to: None };
    // If a deposed leader has started the run meanwhile, this is refused, and the next try finds the link.
    let put = Put { expected_version: Some(0), ..link.put(namespace, id) };
    workflows
        .store()
        .commit(vec![Write::Put(put), Write::Enqueue(enqueue)])
        .await
        .map_err(refusal_of_write)?;
    Ok(())
}

/// The annotation cancels a run once. After a retry it is removed, so that it can be set again.
async fn apply_cancel_annotation(
    workflows: &Workflows,
    object: &WorkflowRun,
    job: &Job,
    link: Link,
) -> Result<(), Refusal> {
    let record = async |cancel_applies_to| {
        let link = Link { name: object.name().into(), cancel_applies_to };
        workflows.store().write(Write::Put(link.put(object.namespace(), job.id))).await
    };
    if !object.is_cancel_requested() {
        if link.cancel_applies_to.is_some() {
            record(None).await?;
        }
        return Ok(());
    }

    match link.cancel_applies_to {
        None => {
            // The cache may still show an annotation that was removed below.
            let resources = workflows.work().resources();
            let stored = resources.find::<WorkflowRun>(object.namespace(), object.name()).await?;
            if !stored.is_some_and(|stored| stored.is_cancel_requested()) {
                return Ok(());
            }
            record(Some(job.queued_at)).await?;
        }
        Some(queued_at) if queued_at == job.queued_at => {}
        Some(_) => {
            let remove = |stored: &mut ObjectMeta| {
                stored.annotations.get_or_insert_default().remove(WorkflowRun::CANCEL_ANNOTATION);
            };
            edit_metadata(workflows, object, remove).await?;
            record(None).await?;
            return Ok(());
        }
    }

    // The run's end gives a wake-up, which brings its status. It may have ended otherwise just now.
    if job.state != JobState::Finished
        && let Err(refusal) = workflows.cancel(job.id).await
        && refusal.status != StatusCode::CONFLICT
    {
        return Err(refusal);
    }
    Ok(())
}

async fn finalize(workflows: &Workflows, id: JobId, object: &WorkflowRun) -> Result<(), Refusal> {
    workflows.delete(id).await?;
    if !object.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == FISSION_FINALIZER) {
        return Ok(());
    }
    edit_metadata(workflows, object, |stored| {
        stored.finalizers.get_or_insert_default().retain(|finalizer| finalizer != FISSION_FINALIZER);
    })
    .await
}

/// For an object that has ended without a run here. It never had one, or it comes from a backup or from Fission.
async fn expire(workflows: &Workflows, object: &WorkflowRun) -> Result<Outcome, Refusal> {
    let found = workflows.definitions().find(object.namespace(), &object.spec.workflow_ref).await;
    let workflow = match found {
        Err(error @ Error::Unavailable(_)) => return Err(error.into()),
        found => found.ok().flatten().unwrap_or_default(),
    };
    let now = workflows.store().clock().now();
    let finished_at = object.status.finished_at.parse().ok();
    let expires_at =
        after(finished_at.max(object.created()).unwrap_or(now), workflow.spec.effective_retention());
    if now < expires_at {
        return Ok(Outcome { report: None, again_at: Some(expires_at) });
    }
    delete_object(workflows, object).await.map(|()| Outcome::default())
}

async fn delete_object(workflows: &Workflows, object: &WorkflowRun) -> Result<(), Refusal> {
    let resources = workflows.work().resources().raw();
    let this_object = Deletion { uid: Some(object.uid().into()), ..Deletion::default() };
    match resources.delete(Kind::WORKFLOW_RUN, object.namespace(), object.name(), &this_object).await {
        Ok(()) | Err(Error::NotFound { .. } | Error::Conflict { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// It leaves alone an object that has taken the name since.
async fn edit_metadata(
    workflows: &Workflows,
    object: &WorkflowRun,
    edit: impl Fn(&mut ObjectMeta) + Send + Sync,
) -> Result<(), Refusal> {
    let edit_same = |stored: &mut WorkflowRun| {
        if stored.uid() == object.uid() {
            edit(&mut stored.metadata);
        }
    };
    match workflows.work().resources().update(object.namespace(), object.name(), edit_same).await {
        Ok(_) | Err(Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}
