//! Deletes old events, the cursors of deleted triggers, and empty topics.

use std::{collections::HashMap, time::Duration};

use fissile_durable::{Collection, CollectionKind, Error, Name, Put, Write};
use jiff::Timestamp;

use super::bounds::Bounds;
use super::cursor::{self, Cursor};
use super::event::{LOG_PREFIX, topic_of};
use super::readers::{readers, trigger_of};
use crate::context::Work;

/// How long an event is kept for replay, and a cursor for its trigger to come back.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
const INTERVAL: Duration = Duration::from_secs(300);

/// For each topic, a time before which none of its events was published. It spares a round from reading them.
pub(super) type OldestEvents = HashMap<Name, Timestamp>;

/// Deletes old events, for ever. Only the leading daemon runs it.
pub async fn trim_forever(work: Work) {
    let mut oldest_events = OldestEvents::new();
    loop {
        if let Err(error) = trim_once(&work, &mut oldest_events).await {
            tracing::warn!("can't delete the topics' old events: {error}");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

pub(super) async fn trim_once(work: &Work, oldest_events: &mut OldestEvents) -> Result<(), Error> {
    for keyspace in
        work.store().collections_with_prefix(CollectionKind::Keyspace, None, cursor::KEYSPACE).await?
    {
        let namespace = keyspace.name.namespace();
        if keyspace.name == cursor::keyspace(namespace)
            && let Err(error) = expire_unused_cursors(work, namespace).await
        {
            tracing::warn!(namespace, "can't look for the cursors of deleted triggers: {error}");
        }
    }

    let logs = work.store().collections_with_prefix(CollectionKind::Log, None, LOG_PREFIX).await?;
    let remembered = std::mem::take(oldest_events);
    for log in logs {
        let Some(topic) = topic_of(&log.name) else { continue };
        match trim_topic(work, &log, topic, remembered.get(&log.name).copied()).await {
            Ok(Some(time)) => _ = oldest_events.insert(log.name, time),
            Ok(None) => {}
            Err(error) => {
                tracing::warn!(namespace = log.name.namespace(), topic, "can't delete old events: {error}");
            }
        }
    }
    Ok(())
}

/// Gives an expiry to each cursor that has lost its trigger, and takes it from each that has one again.
async fn expire_unused_cursors(work: &Work, namespace: &str) -> Result<(), Error> {
    for entry in cursor::stored(work.store(), namespace, None).await? {
        let is_unused = trigger_of(work, namespace, &entry).await?.is_none();
        if is_unused == entry.expires_at.is_some() {
            continue;
        }

        let put = Put {
            expected_version: Some(entry.version),
            time_to_live: is_unused.then_some(RETENTION),
            ..Put::new(&cursor::keyspace(namespace), entry.key, entry.value)
        };
        match work.store().write(Write::Put(put)).await {
            // A cursor that somebody has just written is in use.
            Ok(_) | Err(Error::VersionConflict { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Takes and gives the topic's entry in [`OldestEvents`].
async fn trim_topic(
    work: &Work,
    log: &Collection,
    topic: &str,
    remembered: Option<Timestamp>,
) -> Result<Option<Timestamp>, Error> {
    let store = work.store();
    let bounds = Bounds::of(log);
    if bounds.events() == 0 {
        if lowest_floor(work, log.name.namespace(), topic).await?.is_none() {
            store.write(Write::DeleteLog(log.name.clone())).await?;
        }
        return Ok(None);
    }

    let oldest = match remembered {
        Some(time) => Some(time),
        None => store.events(&log.name, bounds.trimmed, 1).await?.first().map(|event| event.created_at),
    };
    let oldest_kept = store.clock().now().checked_sub(RETENTION).unwrap_or_default();
    if oldest.is_none_or(|time| time >= oldest_kept) {
        return Ok(oldest);
    }

    let floor = lowest_floor(work, log.name.namespace(), topic).await?.unwrap_or(bounds.head);
    if floor <= bounds.trimmed {
        return Ok(oldest);
    }
    let expired_through = bounds.last_before(store, &log.name, oldest_kept).await?;
    store.trim(&log.name, expired_through.min(floor)).await?;
    Ok(None)
}

/// The number up to which every trigger has finished the topic's events. It is `None` if there is no trigger.
async fn lowest_floor(work: &Work, namespace: &str, topic: &str) -> Result<Option<u64>, Error> {
    let mut floors = Vec::new();
    for reader in readers(work, namespace, Some(topic)).await? {
        floors.push(reader.cursor.progress.floor());
    }
    // A trigger that is missing may be about to be restored, so its cursor counts until it expires.
    for entry in cursor::stored(work.store(), namespace, Some(topic)).await? {
        floors.push(Cursor::decode(&entry)?.progress.floor());
    }
    Ok(floors.into_iter().min())
}
