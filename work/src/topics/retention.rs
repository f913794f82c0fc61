//! Deletes old events, the cursors of deleted triggers, and empty topics.

use std::time::Duration;

use fissile_durable::{Collection, CollectionKind, Error, Put, Write};

use super::bounds::Bounds;
use super::cursor::{self, Cursor};
use super::event::topic_of;
use super::readers::{readers, trigger_of};
use crate::context::Work;

/// How long an event is kept for replay, and a cursor for its trigger to come back.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
const INTERVAL: Duration = Duration::from_secs(300);

/// Deletes old events, for ever. Only the leading daemon runs it.
pub async fn trim_forever(work: Work) {
    loop {
        if let Err(error) = trim_once(&work).await {
            tracing::warn!("can't delete the topics' old events: {error}");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

pub(super) async fn trim_once(work: &Work) -> Result<(), Error> {
    for keyspace in work.store().collections(CollectionKind::Keyspace, None).await? {
        let namespace = keyspace.name.namespace();
        if keyspace.name == cursor::keyspace(namespace)
            && let Err(error) = expire_unused_cursors(work, namespace).await
        {
            tracing::warn!(namespace, "can't look for the cursors of deleted triggers: {error}");
        }
    }

    for log in work.store().collections(CollectionKind::Log, None).await? {
        if let Some(topic) = topic_of(&log.name)
            && let Err(error) = trim_topic(work, &log, topic).await
        {
            tracing::warn!(namespace = log.name.namespace(), topic, "can't delete old events: {error}");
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

async fn trim_topic(work: &Work, log: &Collection, topic: &str) -> Result<(), Error> {
    let store = work.store();
    let namespace = log.name.namespace();
    let bounds = Bounds::of(log);
    let oldest_kept = store.clock().now().checked_sub(RETENTION).unwrap_or_default();
    let expired_through = bounds.last_before(store, &log.name, oldest_kept).await?;
    if bounds.events() > 0 && expired_through == bounds.trimmed {
        return Ok(());
    }

    let mut floors = Vec::new();
    for reader in readers(work, namespace, topic).await? {
        floors.push(reader.cursor.progress.floor());
    }
    // A trigger that is missing may be about to be restored, so its cursor counts until it expires.
    for entry in cursor::stored(store, namespace, Some(topic)).await? {
        floors.push(Cursor::decode(&entry)?.progress.floor());
    }

    if bounds.events() == 0 && floors.is_empty() {
        return store.write(Write::DeleteLog(log.name.clone())).await.map(drop);
    }
    store.trim(&log.name, floors.into_iter().fold(expired_through, u64::min)).await
}
