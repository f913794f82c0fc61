//! Makes room in a full topic, on whichever daemon is asked to publish to it.
//!
//! No lock is taken. Publishers that find a topic full at the same time read the same counters, and so
//! delete the same events.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use fissile_durable::{Collection, CollectionKind, Error, Name, Quota, QuotaKind, Write, Written};
use fissile_resources::Resource;
use tokio::time::Instant;

use super::bounds::Bounds;
use super::cursor::announce_change;
use super::event::topic_of;
use super::readers::{Reader, readers};
use super::request::{dead_letter, invocation};
use crate::context::Work;

/// How long a transaction is tried again while others take the room that was made for it.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// How often one is tried that has other quotas too, since a refusal doesn't say whose quota it was.
const MAX_UNCERTAIN_TRIES: usize = 3;
/// A batch is this fraction of a topic's events, so that few publishers have to make room.
const BATCHES_PER_TOPIC: u64 = 16;
/// It is also small enough not to hold its publisher up for long.
const MAX_BATCH_EVENTS: u64 = 500;

/// What a transaction adds to one topic.
struct Demand {
    events: u64,
    bytes: u64,
    quota: Quota,
}

/// Commits writes that may [`append`](super::append) to topics. A full topic first gives up the events
/// that no trigger still needs, and then those that only a stuck trigger needs.
pub async fn commit(work: &Work, writes: Vec<Write>) -> Result<Vec<Written>, Error> {
    let started = Instant::now();
    let mut tries = 0;
    loop {
        let outcome = work.store().commit(writes.clone()).await;
        tries += 1;
        let is_full = matches!(
            outcome,
            Err(Error::QuotaExceeded { kind, .. }) if kind != QuotaKind::NamespaceCollections
        );
        if !is_full || started.elapsed() > MAX_WAIT {
            return outcome;
        }
        if tries >= MAX_UNCERTAIN_TRIES && writes.iter().any(has_other_quota) {
            return outcome;
        }
        if !make_room(work, &demands(&writes)).await? {
            return outcome;
        }
    }
}

/// Whether a write has a quota that is not a topic's.
fn has_other_quota(write: &Write) -> bool {
    match write {
        Write::Append(append) => append.quota.is_some() && topic_of(&append.log).is_none(),
        Write::Enqueue(enqueue) => enqueue.quota.is_some(),
        Write::Put(put) => put.quota.is_some(),
        Write::Increment(increment) => increment.quota.is_some(),
        _ => false,
    }
}

fn demands(writes: &[Write]) -> BTreeMap<Name, Demand> {
    let mut demands = BTreeMap::new();
    for write in writes {
        let Write::Append(append) = write else { continue };
        let (Some(quota), Some(_)) = (append.quota, topic_of(&append.log)) else { continue };
        let demand = demands.entry(append.log.clone()).or_insert(Demand { events: 0, bytes: 0, quota });
        demand.events += 1;
        demand.bytes += append.counted_bytes();
    }
    demands
}

/// Says whether the transaction is worth another try.
async fn make_room(work: &Work, demands: &BTreeMap<Name, Demand>) -> Result<bool, Error> {
    // No topic gives up its events for what would not fit in it anyway.
    if demands.is_empty() || demands.values().any(|demand| demand.bytes > demand.quota.bytes) {
        return Ok(false);
    }

    let total_bytes = demands.values().map(|demand| demand.bytes).sum();
    for (log, demand) in demands {
        while let Some(topics) = topics_in_the_way(work, log, demand, total_bytes).await? {
            if !free_one_batch(work, &topics).await? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// The topics of which one has to shrink, the largest first. It is `None` if there is room.
async fn topics_in_the_way(
    work: &Work,
    log: &Name,
    demand: &Demand,
    total_bytes: u64,
) -> Result<Option<Vec<Collection>>, Error> {
    let own = work.store().collection(CollectionKind::Log, log).await?;
    if own.items + demand.events > demand.quota.items || own.bytes + demand.bytes > demand.quota.bytes {
        return Ok(Some(vec![own]));
    }

    let mut logs = work.store().collections(CollectionKind::Log, Some(log.namespace())).await?;
    let used_bytes: u64 = logs.iter().map(|log| log.bytes).sum();
    if used_bytes + total_bytes <= demand.quota.namespace_bytes {
        return Ok(None);
    }
    logs.sort_by_key(|log| Reverse(log.bytes));
    Ok(Some(logs))
}

/// Says whether it has come any closer to having room.
async fn free_one_batch(work: &Work, logs: &[Collection]) -> Result<bool, Error> {
    let mut unread = Vec::new();
    for log in logs.iter().filter(|log| log.items > 0) {
        let Some(topic) = topic_of(&log.name) else { continue };
        let bounds = Bounds::of(log);
        let readers = readers(work, log.name.namespace(), topic).await?;

        // A replay after this point may find its oldest events gone, as it would a moment later.
        let floors = readers.iter().map(|reader| reader.cursor.progress.floor());
        let through = floors.fold(batch_end(bounds), u64::min);
        if through > bounds.trimmed {
            work.store().write(Write::Trim(log.name.clone(), through)).await?;
            return Ok(true);
        }
        unread.push((log, readers));
    }

    for (log, readers) in unread {
        if overflow(work, log, readers).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The last event of the oldest batch.
fn batch_end(bounds: Bounds) -> u64 {
    bounds.trimmed + (bounds.events() / BATCHES_PER_TOPIC).clamp(1, MAX_BATCH_EVENTS)
}

/// Moves the triggers that hold a topic's oldest event on by a batch, if another trigger is well ahead
/// of them. What they skip becomes dead letters. Says whether a cursor has moved.
async fn overflow(work: &Work, log: &Collection, readers: Vec<Reader>) -> Result<bool, Error> {
    let bounds = Bounds::of(log);
    let is_ahead = |reader: &Reader| reader.cursor.progress.lag(bounds) <= bounds.events() / 2;
    let holds_oldest = |reader: &Reader| reader.cursor.progress.floor() <= bounds.trimmed;
    if !readers.iter().any(|reader| is_ahead(reader) && !holds_oldest(reader)) {
        return Ok(false);
    }

    let batch_events = (batch_end(bounds) - bounds.trimmed) as usize;
    let mut events = work.store().events(&log.name, bounds.trimmed, batch_events).await?;
    events.retain(|event| event.sequence <= batch_end(bounds));
    // Somebody else has deleted the batch meanwhile.
    let Some(through) = events.last().map(|event| event.sequence) else { return Ok(true) };

    for Reader { trigger, mut cursor } in readers.into_iter().filter(holds_oldest) {
        let cause = format!(
            "the topic {:?} was full, and the trigger {:?} was far behind the others",
            trigger.spec.topic,
            trigger.name()
        );
        let mut writes = Vec::new();
        for event in events.iter().filter(|event| !cursor.progress.is_finished(event.sequence)) {
            writes.push(dead_letter(work, &invocation(&trigger, event), "overflow", &cause, 0));
        }
        let count = writes.len();
        cursor.progress.finish_through(through);
        writes.push(cursor.save(&trigger));
        writes.extend(announce_change(trigger.namespace()));

        match work.store().commit(writes).await {
            Ok(_) => tracing::warn!(namespace = trigger.namespace(), count, "made dead letters: {cause}"),
            // The trigger, or another publisher, has moved the cursor.
            Err(Error::VersionConflict { .. }) => {}
            Err(Error::QuotaExceeded { .. }) => return Ok(false),
            Err(error) => return Err(error),
        }
    }
    Ok(true)
}
