//! The request by which an event reaches a trigger's function, the event that its response becomes, and
//! the dead letter of one that fails.

use bytes::Bytes;
use fissile_durable::{Enqueue, Event, Write};
use fissile_invoke::{FunctionResponse, Invocation};
use fissile_resources::{MessageQueueTrigger, Resource};
use http::header::{CONTENT_TYPE, HeaderValue};

use super::event::{EventHeader, MAX_PAYLOAD_BYTES};
use crate::calls::{self, ResponseTopic, RunOrigin};
use crate::context::Work;

/// The most jobs that a queue may have for a topic to add one: a dead letter, or a publication.
pub(super) const MAX_QUEUED_JOBS: u64 = 2_000_000;
/// The reason of a dead letter whose function's response can't be an event.
pub const RESPONSE_REFUSED: &str = "response refused";

/// An invocation with the headers that are the same for all of a trigger's messages, on any broker.
pub fn invocation_template(trigger: &MessageQueueTrigger) -> Invocation {
    let spec = &trigger.spec;
    let mut template = Invocation::new(trigger.namespace(), &spec.function_ref.qualified_name());
    RunOrigin::set_source(&mut template, &format!("mqtrigger/{}", trigger.name()));
    template.set_header("x-fission-mqtrigger-topic", &spec.topic);
    template.set_header("x-fission-mqtrigger-resptopic", &spec.response_topic);
    template.set_header("x-fission-mqtrigger-errortopic", &spec.error_topic);
    if spec.mqt_kind == "keda" {
        template.set_header("keda-topic", &spec.topic);
        template.set_header("keda-response-topic", &spec.response_topic);
        template.set_header("keda-error-topic", &spec.error_topic);
        template.set_header("keda-source-name", trigger.name());
    }
    if !spec.content_type.is_empty() {
        template.set_header("content-type", &spec.content_type);
    }
    template
}

/// The request for one event of the trigger's topic.
pub fn invocation(trigger: &MessageQueueTrigger, event: &Event) -> Invocation {
    let header = EventHeader::of(event);
    let mut invocation = invocation_template(trigger);
    invocation.body = event.body.clone();

    // A topic that has been forgotten uses its numbers again, so the id has the time too.
    let id = format!("{}/{}/{}", trigger.spec.topic, event.sequence, event.created_at.as_microsecond());
    invocation.set_header("x-fission-mqtrigger-message-id", &id);
    invocation.set_header("x-fission-mqtrigger-sequence", &event.sequence.to_string());
    if !header.key.is_empty() {
        invocation.set_header("x-fission-mqtrigger-key", &header.key);
    }
    if !header.content_type.is_empty() {
        invocation.set_header("content-type", &header.content_type);
    }
    invocation.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    invocation
}

/// The event for a trigger's response topic, or why the response can't be one. `key` is the request's.
pub fn response_event(key: &str, response: &FunctionResponse) -> Result<(EventHeader, Bytes), String> {
    let Some(payload) = response.body.clone().filter(|body| body.len() <= MAX_PAYLOAD_BYTES) else {
        return Err(format!("the response is larger than the {MAX_PAYLOAD_BYTES} bytes of an event"));
    };

    let content_type = response.headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    let header = EventHeader { content_type: String::from_utf8_lossy(content_type).into(), key: key.into() };
    header.check().map_err(|cause| format!("the response can't be an event: {cause}"))?;
    Ok((header, payload))
}

/// The write that keeps an event's request as a dead letter of the trigger, within its queue's quota.
pub fn dead_letter(
    work: &Work,
    trigger: &MessageQueueTrigger,
    event: &Event,
    reason: &str,
    cause: &str,
    attempts: u32,
) -> Write {
    let topic = &trigger.spec.response_topic;
    let response_topic =
        (!topic.is_empty()).then(|| ResponseTopic { topic: topic.clone(), key: EventHeader::of(event).key });
    let request = invocation(trigger, event);
    let letter = calls::dead_letter(trigger.name(), &request, response_topic, reason, cause, attempts);
    Write::Enqueue(Enqueue { quota: Some(work.quota(trigger.namespace(), MAX_QUEUED_JOBS)), ..letter })
}
