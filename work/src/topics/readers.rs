//! Finds the triggers that read a topic, and so need its events.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fissile_durable::{Entry, Error};
use fissile_resources::{MessageQueueTrigger, TopicReference};

use super::cursor::{self, Cursor};
use crate::context::Work;

/// How long a daemon that has just started waits for its first list of triggers.
const LISTING_TIMEOUT: Duration = Duration::from_secs(2);

/// A trigger that exists, whether or not it is ready.
pub(super) struct Reader {
    pub(super) trigger: Arc<MessageQueueTrigger>,
    pub(super) cursor: Cursor,
}

/// Whether a trigger reads one of the platform's own topics, and not a broker's.
pub fn reads_a_topic(trigger: &MessageQueueTrigger) -> bool {
    trigger.spec.message_queue_type == TopicReference::STATESTORE
}

/// The triggers of one topic, or of all in the namespace, with their cursors.
pub(super) async fn readers(work: &Work, namespace: &str, topic: Option<&str>) -> Result<Vec<Reader>, Error> {
    wait_for_listing(work).await?;
    let is_wanted = |trigger: &MessageQueueTrigger| {
        reads_a_topic(trigger) && topic.is_none_or(|topic| trigger.spec.topic == topic)
    };
    let known = work.queue_triggers().filter(namespace, is_wanted);
    let mut known: HashMap<_, _> =
        known.into_iter().map(|trigger| (cursor::key_of(&trigger), trigger)).collect();

    let mut readers = Vec::with_capacity(known.len());
    for entry in cursor::stored(work.store(), namespace, topic).await? {
        let mut trigger = known.remove(&entry.key);
        // The leader may have heard of a trigger before this daemon has. A cursor that expires is known
        // to have no trigger.
        if trigger.is_none() && entry.expires_at.is_none() {
            trigger = trigger_of(work, namespace, &entry).await?;
        }
        if let Some(trigger) = trigger {
            readers.push(Reader { trigger, cursor: Cursor::decode(&entry)? });
        }
    }

    // These have yet to store a cursor.
    for trigger in known.into_values() {
        let cursor = Cursor::load(work.store(), &trigger).await?;
        readers.push(Reader { trigger, cursor });
    }
    Ok(readers)
}

/// The trigger of a stored cursor, unless it is gone or now reads another topic.
pub(super) async fn trigger_of(
    work: &Work,
    namespace: &str,
    cursor: &Entry,
) -> Result<Option<Arc<MessageQueueTrigger>>, Error> {
    let Some((_, name)) = cursor.key.split_once('/') else { return Ok(None) };
    let found = work.queue_triggers().find(namespace, name).await.map_err(triggers_unknown)?;
    Ok(found.filter(|trigger| reads_a_topic(trigger) && cursor::key_of(trigger) == cursor.key))
}

async fn wait_for_listing(work: &Work) -> Result<(), Error> {
    let listed = tokio::time::timeout(LISTING_TIMEOUT, work.queue_triggers().loaded()).await;
    listed.map_err(|_| triggers_unknown("they have not been listed yet"))
}

fn triggers_unknown(cause: impl std::fmt::Display) -> Error {
    let message = format!("can't tell which triggers read a topic: {cause}");
    tracing::warn!("{message}");
    Error::Unavailable(message)
}
