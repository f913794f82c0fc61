//! Finds jobs for the API.

use fissile_durable::{Job, JobState};

use crate::api::Refusal;
use crate::calls::{envelope::parse_invocation_id, lane::Lane};
use crate::context::Work;

const DEFAULT_PAGE: usize = 100;
pub(super) const MAX_PAGE: usize = 1000;
/// How many jobs one transaction changes, when a request changes many.
pub(super) const BATCH: usize = 500;

/// The same words for a call that never existed, has expired, or is not the caller's.
pub(super) fn no_such_call() -> Refusal {
    Refusal::not_found("there is no such invocation, or it has expired")
}

pub(super) async fn find(work: &Work, id: &str) -> Result<Option<Job>, Refusal> {
    let Some(id) = parse_invocation_id(id) else { return Ok(None) };
    Ok(work.store().job(id).await?.filter(|job| Lane::of(&job.queue).is_some() && !has_expired(work, job)))
}

/// A job stays in the store for a while after its time, until it is swept.
pub(super) fn has_expired(work: &Work, job: &Job) -> bool {
    has_ended(job) && job.due_at <= work.store().clock().now()
}

pub(super) fn has_ended(job: &Job) -> bool {
    matches!(job.state, JobState::Finished | JobState::Dead)
}

/// As in Fission, a value that is not a positive number means the default.
pub(super) fn page_size(limit: &str) -> usize {
    limit.parse().ok().filter(|limit| *limit > 0).unwrap_or(DEFAULT_PAGE).min(MAX_PAGE)
}
