//! A trigger's place in its topic. The names and the JSON are part of the durable format.
//!
//! A cursor is found by its topic and its trigger's name. So a trigger that is edited keeps its cursor,
//! and one that is deleted and made again takes the old one over.

use bytes::Bytes;
use fissile_durable::{Append, Entry, Error, Name, Put, Store, Write};
use fissile_resources::{MessageQueueTrigger, Resource};
use serde::{Deserialize, Serialize};

use super::bounds::Bounds;
use super::event::log_of;
use super::progress::Progress;

pub(super) const KEYSPACE: &str = "cursors/topics";
const CHANGE_LOG: &str = "cursors/changes";
const PAGE_ENTRIES: usize = 500;

/// A cursor, as it was read from the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cursor {
    /// The UID of the trigger that has used it last.
    pub uid: String,
    /// The consumer that has claimed it. A replay empties this, which makes the consumer start again.
    pub owner: String,
    /// Tells one replay from another, so that a replayed event starts a new run of a workflow. It is empty
    /// before the first.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub replay: String,
    /// The events that the trigger has finished.
    pub progress: Progress,
    /// The version of its key, which is 0 if it has never been stored.
    #[serde(skip)]
    pub version: u64,
}

impl Cursor {
    /// A trigger's cursor. If none is stored, it is before the first event since the trigger's creation.
    pub async fn load(store: &Store, trigger: &MessageQueueTrigger) -> Result<Self, Error> {
        if let Some(entry) = store.get(&keyspace(trigger.namespace()), &key_of(trigger)).await? {
            return Self::decode(&entry);
        }

        // The creation time is rounded down to a second. Events of that second may be older than the
        // trigger, but they can't be told from those that it must not miss.
        let created = trigger.created().unwrap_or_default();
        let log = log_of(trigger.namespace(), &trigger.spec.topic);
        let bounds = Bounds::read(store, &log).await?;
        let floor = bounds.last_before(store, &log, created).await?;
        Ok(Self::after(trigger, floor, bounds))
    }

    /// The write that stores it, unless somebody else has done so since it was read.
    pub fn save(&self, trigger: &MessageQueueTrigger) -> Write {
        Write::Put(Put { expected_version: Some(self.version), ..self.overwrite(trigger) })
    }

    /// A cursor that no consumer has claimed.
    pub(super) fn after(trigger: &MessageQueueTrigger, floor: u64, bounds: Bounds) -> Self {
        // An empty topic may be forgotten just now, and then numbers its events from 1 again. A floor
        // of 0 is right in both cases.
        let floor = if bounds.events() == 0 { 0 } else { floor };
        Self {
            uid: trigger.uid().into(),
            owner: String::new(),
            replay: String::new(),
            progress: Progress::after(floor),
            version: 0,
        }
    }

    pub(super) fn overwrite(&self, trigger: &MessageQueueTrigger) -> Put {
        let value = serde_json::to_vec(self).expect("a cursor has only text keys");
        Put::new(&keyspace(trigger.namespace()), key_of(trigger), value)
    }

    pub(super) fn decode(entry: &Entry) -> Result<Self, Error> {
        match serde_json::from_slice(&entry.value) {
            Ok(cursor) => Ok(Self { version: entry.version, ..cursor }),
            Err(error) => Err(Error::Invalid(format!(
                "the cursor {:?} is damaged; a replay sets it: {error}",
                entry.key
            ))),
        }
    }
}

/// The log whose wake-ups say that one of a namespace's cursors has been moved by another than its
/// consumer, or that a topic has been purged. It never holds an event.
pub fn change_log(namespace: &str) -> Name {
    Name::new(namespace, CHANGE_LOG)
}

/// The writes that wake those who wait for the [`change_log`], on every daemon.
pub(super) fn announce_change(namespace: &str) -> [Write; 2] {
    let log = change_log(namespace);
    let append = Append { log: log.clone(), header: Bytes::new(), body: Bytes::new(), quota: None };
    [Write::Append(append), Write::Trim(log, u64::MAX)]
}

pub(super) fn keyspace(namespace: &str) -> Name {
    Name::new(namespace, KEYSPACE)
}

pub(super) fn key_of(trigger: &MessageQueueTrigger) -> String {
    format!("{}/{}", trigger.spec.topic, trigger.name())
}

/// The stored cursors of one topic, or of all in the namespace.
pub(super) async fn stored(store: &Store, namespace: &str, topic: Option<&str>) -> Result<Vec<Entry>, Error> {
    let keyspace = keyspace(namespace);
    let prefix = topic.map(|topic| format!("{topic}/")).unwrap_or_default();
    let mut entries: Vec<Entry> = Vec::new();
    loop {
        let after = entries.last().map(|entry| entry.key.as_str());
        let page = store.entries(&keyspace, &prefix, after, PAGE_ENTRIES).await?;
        if page.is_empty() {
            return Ok(entries);
        }
        entries.extend(page);
    }
}
