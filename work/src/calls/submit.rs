//! Accepts an asynchronous call.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use fissile_durable::{CollectionKind, Enqueue, Error, JobId, Name, Quota, Write, Written};
use fissile_invoke::Invocation;
use fissile_protocol::feed::Submission;
use http::{HeaderName, HeaderValue, StatusCode, header};

use super::envelope::{Envelope, Ticket, invocation_id, milliseconds};
use super::lane::{Lane, split_qualifier};
use super::metrics;
use super::options::Options;
use crate::{api::Refusal, context::Work};

const MAX_CALLS_PER_FUNCTION: u64 = 2_000_000;

/// Queues a call that a router has passed on, and gives the response for its caller.
pub async fn submit(work: &Work, submission: Submission) -> Response {
    accept(work, submission).await.into_response()
}

async fn accept(work: &Work, submission: Submission) -> Result<Response, Refusal> {
    let id =
        submission.id[..].try_into().map_err(|_| Refusal::bad_request("a call's id must have 16 bytes"))?;
    let id = JobId(id);
    let clock = work.store().clock();
    let is_public = !submission.request_digest.is_empty();
    let options = Options::parse(&submission.options, is_public, clock.now())?;
    let ticket = is_public.then(|| Ticket::issue(&submission.request_digest));
    let invocation = invocation(submission)?;

    let (name, version) = split_qualifier(&invocation.function);
    let Some(function) = work.functions().find(&invocation.namespace, name).await? else {
        return Err(Refusal::not_found("the function has been deleted"));
    };
    let envelope = Envelope {
        is_pinned: version.is_some(),
        delay_ms: options.delay.map(milliseconds),
        dedup_window_ms: options.dedup.as_ref().map(|dedup| milliseconds(dedup.window)),
        ticket,
        ..Envelope::for_function(&invocation, &function)
    };
    let mut quota = work.quota(&invocation.namespace, MAX_CALLS_PER_FUNCTION);
    if is_public {
        options.check_public_delay(Duration::from_millis(envelope.max_age_ms))?;
        quota = public_share(quota);
    }
    let enqueue = Enqueue {
        id,
        due_at: options.delay.map(|delay| clock.after(delay)),
        dedup: options.dedup,
        quota: Some(quota),
        ..envelope.enqueue(&invocation.namespace, &Lane::of_function(name), invocation.body.clone())
    };

    let queue = enqueue.queue.clone();
    let bytes = enqueue.counted_bytes();
    let written = match work.store().write(Write::Enqueue(enqueue)).await {
        Ok(written) => written,
        Err(Error::QuotaExceeded { .. }) if bytes > quota.bytes => return Err(too_large(bytes, &quota)),
        Err(error @ Error::QuotaExceeded { .. }) => return Err(full_queue(work, &queue, error).await),
        Err(error) => return Err(error.into()),
    };
    let Written::Duplicate(earlier) = written else {
        metrics::accepted(&queue).increment(1);
        return Ok(accepted(id, envelope.ticket, false));
    };

    let is_same_request =
        |first: &Ticket| envelope.ticket.as_ref().is_some_and(|own| own.is_for_same_request(first));
    let ticket = Envelope::of(&earlier).ok().and_then(|first| first.ticket).filter(is_same_request);
    // The same id means that the router has repeated itself, and not the caller.
    Ok(accepted(earlier.id, ticket, earlier.id != id))
}

/// What public callers may fill of a quota. The last quarter is left for functions, administrators and triggers.
pub fn public_share(quota: Quota) -> Quota {
    let share = |limit: u64| limit - limit / 4;
    Quota {
        items: share(quota.items),
        bytes: share(quota.bytes),
        namespace_bytes: share(quota.namespace_bytes),
        namespace_collections: share(quota.namespace_collections),
    }
}

fn too_large(bytes: u64, quota: &Quota) -> Refusal {
    let cause =
        format!("the call takes {bytes} bytes, and the function's whole queue may hold {}", quota.bytes);
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
}

async fn full_queue(work: &Work, queue: &Name, error: Error) -> Refusal {
    let mut refusal = Refusal::of_write(error, "the function's queue", "calls", "queues");
    let counters = work.store().collection(CollectionKind::Queue, queue).await;
    if counters.is_ok_and(|counters| counters.dead > 0) {
        refusal.cause += "; the function's dead letters count too, until they are redriven or purged";
    }
    refusal
}

fn invocation(submission: Submission) -> Result<Invocation, Refusal> {
    let function = submission.function.ok_or_else(|| Refusal::bad_request("the call names no function"))?;
    let mut invocation = Invocation::new(&function.namespace, &function.name);
    invocation.method =
        submission.method.parse().map_err(|_| Refusal::bad_request("the method is malformed"))?;
    invocation.subpath = submission.target;
    invocation.body = submission.body;

    for header in submission.headers {
        let refusal = || Refusal::bad_request(format!("the header {:?} can't be passed on", header.name));
        let name: HeaderName = header.name.parse().map_err(|_| refusal())?;
        let value = HeaderValue::from_bytes(&header.value).map_err(|_| refusal())?;
        invocation.headers.try_append(name, value).map_err(|_| refusal())?;
    }
    Ok(invocation)
}

fn accepted(id: JobId, ticket: Option<Ticket>, is_duplicate: bool) -> Response {
    let name = invocation_id(id);
    let body = Json(serde_json::json!({ "invocationId": name }));
    let duplicate = is_duplicate.then_some([("x-fissile-duplicate", "true")]);
    let location = ticket.map(|ticket| [(header::LOCATION, ticket.location(id))]);
    (StatusCode::ACCEPTED, [("x-fission-invocation-id", name)], duplicate, location, body).into_response()
}
