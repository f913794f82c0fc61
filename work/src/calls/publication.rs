//! Events that wait in a queue to be published, because their topic is full or is a broker's.

use std::time::Duration;

use bytes::Bytes;
use fissile_durable::Enqueue;
use fissile_invoke::{Invocation, RetryPolicy};
use fissile_resources::InvocationPolicy;

use super::envelope::Envelope;
use super::lane::Lane;
use crate::topics::EventHeader;

const RETRY_DELAY: Duration = Duration::from_secs(10);
/// These name an event's two fields among the envelope's headers. Their values are plain text.
const CONTENT_TYPE: &str = "content-type";
const KEY: &str = "key";

/// The write that queues an event for a topic. It has no quota. The events of one topic are published one
/// at a time, in the order in which they were queued.
pub fn publication(
    namespace: &str,
    queue_type: &str,
    topic: &str,
    header: &EventHeader,
    payload: Bytes,
) -> Enqueue {
    let retry = RetryPolicy {
        backoff_base: RETRY_DELAY,
        backoff_cap: RETRY_DELAY,
        jitter: false,
        ..RetryPolicy::default()
    };
    let mut envelope =
        Envelope::new(&Invocation::new(namespace, ""), retry, InvocationPolicy::LONGEST_MAX_AGE);
    envelope.headers =
        vec![(CONTENT_TYPE.into(), header.content_type.clone()), (KEY.into(), header.key.clone())];

    let lane = Lane::Publication { queue_type: queue_type.to_owned(), topic: topic.to_owned() };
    envelope.enqueue(namespace, &lane, payload)
}

/// The header that [`publication`] was given.
pub(super) fn event_header(envelope: &Envelope) -> EventHeader {
    let field = |wanted: &str| {
        let found = envelope.headers.iter().find(|(name, _)| name == wanted);
        found.map(|(_, value)| value.clone()).unwrap_or_default()
    };
    EventHeader { content_type: field(CONTENT_TYPE), key: field(KEY) }
}
