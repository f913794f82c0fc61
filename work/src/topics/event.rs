//! How a topic and its events are stored. The names and the JSON are part of the durable format.

use bytes::Bytes;
use fissile_durable::{Append, Event, Name, Write};
use serde::{Deserialize, Serialize};

use crate::context::Work;

/// The size of the largest payload that a publisher or a trigger may put on a topic.
pub const MAX_PAYLOAD_BYTES: usize = 1 << 20;
const MAX_KEY_BYTES: usize = 256;
const MAX_CONTENT_TYPE_BYTES: usize = 1024;
const MAX_EVENTS: u64 = 1_000_000;
pub(super) const LOG_PREFIX: &str = "topic/";

/// What describes an event's payload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EventHeader {
    /// Its content type, if it was given one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub content_type: String,
    /// Events with the same key are delivered in order.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
}

impl EventHeader {
    /// The header of a stored event. If it is damaged, the payload is still worth having, so it is empty.
    pub fn of(event: &Event) -> Self {
        serde_json::from_slice(&event.header).unwrap_or_default()
    }

    /// Says why a function could not get these values unchanged in a request's headers, if that is so.
    pub fn check(&self) -> Result<(), String> {
        check_header_text("key", &self.key, MAX_KEY_BYTES)?;
        check_header_text("content type", &self.content_type, MAX_CONTENT_TYPE_BYTES)
    }
}

fn check_header_text(what: &str, text: &str, max_bytes: usize) -> Result<(), String> {
    if text.len() > max_bytes {
        return Err(format!("the {what} has {} bytes, and may have {max_bytes}", text.len()));
    }
    if text.contains(char::is_control) || text.trim() != text {
        return Err(format!("the {what} {text:?} has a control character, or begins or ends with a space"));
    }
    Ok(())
}

/// A topic's log in the store.
pub fn log_of(namespace: &str, topic: &str) -> Name {
    Name::new(namespace, &format!("{LOG_PREFIX}{topic}"))
}

/// The inverse of [`log_of`]. It is `None` for a log that is not a topic.
pub(super) fn topic_of(log: &Name) -> Option<&str> {
    log.name().strip_prefix(LOG_PREFIX)
}

/// Says why no topic can have this name, if that is so.
pub fn check_name(topic: &str) -> Result<(), String> {
    if !fissile_resources::TopicReference::is_valid_name(topic) {
        return Err(format!(
            "{topic:?} is not the name of a topic, which has 1 to 249 letters, digits, dots, hyphens \
             and underscores"
        ));
    }
    Ok(())
}

/// The write that publishes an event, within the topic's quota.
pub fn append(work: &Work, namespace: &str, topic: &str, header: &EventHeader, payload: Bytes) -> Write {
    Write::Append(Append {
        log: log_of(namespace, topic),
        header: serde_json::to_vec(header).expect("a header has only text keys").into(),
        body: payload,
        quota: Some(work.quota(namespace, MAX_EVENTS)),
    })
}
