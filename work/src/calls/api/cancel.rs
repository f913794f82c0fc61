//! Cancels calls. No destination hears of a cancellation.

use axum::response::Response;
use fissile_durable::{CollectionKind, Ending, Error, Job, JobState, Name, Write, Written};
use http::StatusCode;

use super::lookup::{BATCH, no_such_call};
use super::status::{Audience, status};
use crate::api::Refusal;
use crate::calls::envelope::{Condition, Envelope};
use crate::calls::{metrics, outcome::Outcome};
use crate::context::Work;

/// Gives the call's status. It may be repeated.
pub(super) async fn cancel_one(work: &Work, job: Job, audience: Audience) -> Result<Response, Refusal> {
    let id = job.id;
    cancel_jobs(work, &[job]).await?;
    let job = work.store().job(id).await?.ok_or_else(no_such_call)?;
    if Outcome::of(&job).condition != Some(Condition::Cancelled) {
        return Err(Refusal::new(StatusCode::CONFLICT, "the call has ended already"));
    }
    Ok(status(work, &job, audience))
}

/// Cancels the calls that a queue has now, and says how many those were.
pub(super) async fn cancel_queue(work: &Work, queue: &Name) -> Result<usize, Refusal> {
    let store = work.store();
    let counters = store.collection(CollectionKind::Queue, queue).await?;
    let mut count = 0;
    // The pending calls go first, so that none starts in the place of a running one. One that fails in
    // between is pending again, hence the second round.
    for state in [JobState::Pending, JobState::Running, JobState::Pending, JobState::Running] {
        let mut after = None;
        loop {
            let mut jobs = store.jobs(queue, state, after, BATCH).await?;
            let is_last_page = jobs.len() < BATCH;
            after = jobs.last().map(|job| (job.due_at, job.sequence));
            // Calls that have arrived since are left alone. Otherwise this might never end.
            jobs.retain(|job| job.sequence <= counters.last_number);
            count += cancel_jobs(work, &jobs).await?;
            if is_last_page {
                break;
            }
        }
    }
    Ok(count)
}

/// Cancels those of the calls that have not ended, and says how many those were.
pub async fn cancel_jobs(work: &Work, jobs: &[Job]) -> Result<usize, Error> {
    if jobs.is_empty() {
        return Ok(0);
    }
    let mut outcome = Outcome::default();
    outcome.end(Condition::Cancelled);
    let ending = Ending {
        outcome: outcome.to_bytes(),
        keep_for: work.settings().result_retention,
        ..Ending::default()
    };
    let writes = jobs.iter().map(|job| Write::Cancel(job.queue.clone(), job.id, ending.clone()));
    let written = work.store().commit(writes.collect()).await?;

    // Only the commit tells which calls had not ended, so their history needs a second one.
    let now = work.store().clock().now();
    let mut records = Vec::new();
    let mut count = 0;
    for (job, _) in jobs.iter().zip(written).filter(|(_, written)| *written == Written::Done) {
        count += 1;
        metrics::ended(&job.queue, Condition::Cancelled).increment(1);
        records
            .extend(Envelope::of(job).ok().and_then(|envelope| outcome.history_record(job, &envelope, now)));
    }
    if !records.is_empty() {
        work.store().commit(records).await?;
    }
    Ok(count)
}
