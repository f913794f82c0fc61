//! The request by which an event reaches a trigger's function, and the dead letter of one that doesn't.

use fissile_durable::{Enqueue, Event, Write};
use fissile_invoke::Invocation;
use fissile_resources::{MessageQueueTrigger, Resource};
use http::header::{CONTENT_TYPE, HeaderValue};

use super::event::EventHeader;
use crate::{calls, context::Work};

/// The most jobs that a queue may have for a topic to add one: a dead letter, or a publication.
pub(super) const MAX_QUEUED_JOBS: u64 = 2_000_000;

/// An invocation with the headers that are the same for all of a trigger's messages, on any broker.
pub fn invocation_template(trigger: &MessageQueueTrigger) -> Invocation {
    let spec = &trigger.spec;
    let mut template = Invocation::new(trigger.namespace(), &spec.function_ref.qualified_name());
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

/// The write that keeps an event's request as a dead letter of its function, within the queue's quota.
pub fn dead_letter(work: &Work, invocation: &Invocation, reason: &str, cause: &str, attempts: u32) -> Write {
    let letter = calls::dead_letter(&invocation.namespace, invocation, reason, cause, attempts);
    Write::Enqueue(Enqueue { quota: Some(work.settings().quota(MAX_QUEUED_JOBS)), ..letter })
}
