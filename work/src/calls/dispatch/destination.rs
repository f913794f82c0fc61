//! Passes a call's result on to a function or a topic.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use fissile_durable::{CollectionKind, Job, Write};
use fissile_invoke::{FunctionResponse, Invocation, RetryPolicy};
use fissile_resources::{Destination, FunctionReference, TopicReference};
use serde_json::json;

use crate::calls::envelope::{Envelope, ResponseTopic, invocation_id};
use crate::calls::lane::{Lane, split_qualifier};
use crate::calls::{outcome::Outcome, publication::publication};
use crate::context::Work;
use crate::topics::{self, EventHeader};

/// How much of a request, and of a response, a result carries.
pub(super) const MAX_PAYLOAD_BYTES: usize = 64 << 10;
/// It ends a loop of destinations.
const MAX_DEPTH: u32 = 3;
const JSON: &str = "application/json";

/// The write that passes a result on.
pub(super) struct Forwarding {
    pub(super) write: Write,
    /// What takes its place if it is refused.
    pub(super) fallback: Option<Write>,
}

/// Fission's description of a call that has ended.
pub(super) fn result_document(
    job: &Job,
    envelope: &Envelope,
    outcome: &Outcome,
    request: &[u8],
    response: &[u8],
) -> Bytes {
    let mut document = json!({
        "version": "1.0",
        "requestContext": {
            "invocationId": invocation_id(job.id),
            "functionRef": format!("{}/{}", job.queue.namespace(), split_qualifier(&envelope.function).0),
            "condition": outcome.condition,
            "attempts": job.attempts,
            "depth": envelope.depth,
        },
        "responseContext": { "statusCode": outcome.status_code.unwrap_or(0) },
    });
    if job.body_bytes > MAX_PAYLOAD_BYTES as u64 {
        document["requestPayloadOmitted"] = true.into();
    } else if !request.is_empty() {
        document["requestPayload"] = STANDARD.encode(request).into();
    }

    let kept = &response[..response.len().min(MAX_PAYLOAD_BYTES)];
    if !kept.is_empty() {
        document["responsePayload"] = STANDARD.encode(kept).into();
    }
    if outcome.response.as_ref().is_some_and(|head| head.length != Some(kept.len() as u64)) {
        document["responseContext"]["truncated"] = true.into();
    }
    document.to_string().into()
}

/// `job` and `depth` are those of the call which has ended.
pub(super) async fn forward(
    work: &Work,
    job: &Job,
    destination: &Destination,
    depth: u32,
    document: Bytes,
) -> Option<Forwarding> {
    if let Some(function) = &destination.function {
        let write = to_function(work, job, function, depth.saturating_add(1), document).await?;
        return Some(Forwarding { write, fallback: None });
    }
    destination.topic.as_ref().map(|topic| to_topic(work, job.queue.namespace(), topic, document))
}

/// Publishes the response to a redriven event, as its trigger would have. The error says why the response
/// can't be an event.
pub(super) async fn forward_response(
    work: &Work,
    namespace: &str,
    target: &ResponseTopic,
    response: &FunctionResponse,
) -> Result<Forwarding, String> {
    let (header, payload) = topics::response_event(&target.key, response)?;
    let queued = publication(namespace, TopicReference::STATESTORE, &target.topic, &header, payload.clone());

    // A response must not overtake those that wait for room in the topic. To queue it is safe in any case.
    let waiting = work.store().collection(CollectionKind::Queue, &queued.queue).await;
    let is_first = waiting.is_ok_and(|queue| queue.pending() + queue.running == 0);
    if !is_first {
        return Ok(Forwarding { write: Write::Enqueue(queued), fallback: None });
    }
    Ok(Forwarding {
        write: topics::append(work, namespace, &target.topic, &header, payload),
        fallback: Some(Write::Enqueue(queued)),
    })
}

async fn to_function(
    work: &Work,
    job: &Job,
    reference: &FunctionReference,
    depth: u32,
    document: Bytes,
) -> Option<Write> {
    let (queue, id) = (&job.queue, invocation_id(job.id));
    let namespace = queue.namespace();
    let destination = &reference.name;
    if depth > MAX_DEPTH {
        tracing::warn!(%queue, id, destination, "a result is dropped after {MAX_DEPTH} destinations in a row");
        return None;
    }
    // A resource store that is away must not cost the result.
    let mut failures = 0;
    let function = loop {
        if let Ok(found) = work.functions().find(namespace, destination).await {
            break found;
        }
        failures += 1;
        tokio::time::sleep(RetryPolicy::fault_delay(failures)).await;
    };
    let Some(function) = function else {
        tracing::warn!(%queue, id, destination, "a result is dropped, because its destination doesn't exist");
        return None;
    };

    let mut invocation = Invocation::new(namespace, &reference.qualified_name());
    invocation.set_header("content-type", JSON);
    let envelope = Envelope { depth, ..Envelope::for_function(&invocation, &function) };
    Some(Write::Enqueue(envelope.enqueue(namespace, &Lane::of_function(destination), document)))
}

fn to_topic(work: &Work, namespace: &str, reference: &TopicReference, document: Bytes) -> Forwarding {
    let header = EventHeader { content_type: JSON.to_owned(), ..EventHeader::default() };
    let queue_type = reference.effective_type();
    let queued =
        Write::Enqueue(publication(namespace, queue_type, &reference.topic, &header, document.clone()));
    if queue_type != TopicReference::STATESTORE {
        return Forwarding { write: queued, fallback: None };
    }
    Forwarding {
        write: topics::append(work, namespace, &reference.topic, &header, document),
        fallback: Some(queued),
    }
}
