//! How a topic and its events are stored. The names and the JSON are part of the durable format.

use bytes::Bytes;
use fissile_durable::{Append, Name, Write};
use serde::{Deserialize, Serialize};

use crate::context::Work;

const MAX_EVENTS: u64 = 1_000_000;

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

/// A topic's log in the store.
pub fn log_of(namespace: &str, topic: &str) -> Name {
    Name::new(namespace, &format!("topic/{topic}"))
}

/// The write that publishes an event, within the topic's quota.
pub fn append(work: &Work, namespace: &str, topic: &str, header: &EventHeader, payload: Bytes) -> Write {
    Write::Append(Append {
        log: log_of(namespace, topic),
        header: serde_json::to_vec(header).expect("a header has only text keys").into(),
        body: payload,
        quota: Some(work.settings().quota(MAX_EVENTS)),
    })
}
