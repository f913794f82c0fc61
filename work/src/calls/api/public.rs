//! What the holder of a call's ticket may do.

use axum::extract::{Path, State};
use axum::response::Response;
use fissile_durable::Job;

use super::cancel::cancel_one;
use super::lookup::{find, no_such_call};
use super::status::Audience;
use crate::{api::Refusal, calls::envelope::Envelope, context::Work};

/// A call's id, and its ticket.
type TicketPath = Path<(String, String)>;

pub(super) async fn status(State(work): State<Work>, path: TicketPath) -> Result<Response, Refusal> {
    let job = ticketed_job(&work, path).await?;
    Ok(super::status::status(&work, &job, Audience::Public))
}

pub(super) async fn result(State(work): State<Work>, path: TicketPath) -> Result<Response, Refusal> {
    let job = ticketed_job(&work, path).await?;
    super::status::result(&work, &job, Audience::Public).await
}

pub(super) async fn cancel(State(work): State<Work>, path: TicketPath) -> Result<Response, Refusal> {
    let job = ticketed_job(&work, path).await?;
    cancel_one(&work, job, Audience::Public).await
}

async fn ticketed_job(work: &Work, Path((id, secret)): TicketPath) -> Result<Job, Refusal> {
    let has_ticket = |job: &Job| {
        let ticket = Envelope::of(job).ok().and_then(|envelope| envelope.ticket);
        ticket.is_some_and(|ticket| ticket.has_secret(&secret))
    };
    find(work, &id).await?.filter(has_ticket).ok_or_else(no_such_call)
}
