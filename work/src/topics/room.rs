//! Makes room in a full topic, on whichever daemon is asked to publish to it.
//!
//! No lock is taken. Publishers that find a topic full at the same time read the same counters, and so
//! delete the same events.

use std::collections::{BTreeMap, HashMap};
use std::{cmp::Reverse, time::Duration};

use fissile_durable::{Collection, CollectionKind, Error, Name, Quota, QuotaKind, Write, Written};
use fissile_resources::Resource;
use tokio::time::{Instant, timeout_at};

use super::bounds::Bounds;
use super::cursor::announce_change;
use super::event::{LOG_PREFIX, topic_of};
use super::readers::{Reader, readers};
use super::request::dead_letter;
use crate::context::Work;

/// How long room is made for one transaction. A lane's worker renews no lease meanwhile.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// How often one is tried that has other quotas too, since a refusal doesn't say whose quota it was.
const MAX_UNCERTAIN_TRIES: usize = 3;
/// A batch is this fraction of a topic's events, so that few publishers have to make room.
const BATCHES_PER_TOPIC: u64 = 16;
/// It is also small enough not to hold its publisher up for long.
const MAX_BATCH_EVENTS: u64 = 500;
/// In a full namespace, a batch takes from one topic after another until it has this fraction of their bytes.
const BATCHES_PER_NAMESPACE: u64 = 64;

/// What a transaction adds to one topic.
struct Demand {
    events: u64,
    bytes: u64,
    quota: Quota,
}

/// A topic that may have to shrink.
struct Topic {
    log: Collection,
    readers: Vec<Reader>,
}

impl Topic {
    /// The counters are read first, so a trigger that is too new to be found needs none of those events.
    async fn read(work: &Work, log: &Name) -> Result<Self, Error> {
        let counters = work.store().collection(CollectionKind::Log, log).await?;
        Ok(Self { log: counters, readers: readers(work, log.namespace(), topic_of(log)).await? })
    }

    /// The namespace's topics that have events.
    async fn read_all(work: &Work, namespace: &str) -> Result<Vec<Self>, Error> {
        let logs =
            work.store().collections_with_prefix(CollectionKind::Log, Some(namespace), LOG_PREFIX).await?;
        let mut readers_by_topic = HashMap::<String, Vec<Reader>>::new();
        for reader in readers(work, namespace, None).await? {
            readers_by_topic.entry(reader.trigger.spec.topic.clone()).or_default().push(reader);
        }

        let mut topics = Vec::new();
        for log in logs.into_iter().filter(|log| log.items > 0) {
            let readers = topic_of(&log.name).and_then(|topic| readers_by_topic.remove(topic));
            topics.push(Self { log, readers: readers.unwrap_or_default() });
        }
        Ok(topics)
    }
}

/// Commits writes that may [`append`](super::append) to topics. A full topic first gives up the events
/// that no trigger still needs, and then those that only a stuck trigger needs.
pub async fn commit(work: &Work, writes: Vec<Write>) -> Result<Vec<Written>, Error> {
    let mut deadline = None;
    let mut tries = 0;
    loop {
        let outcome = work.store().commit(writes.clone()).await;
        tries += 1;
        let is_full = matches!(
            outcome,
            Err(Error::QuotaExceeded { kind, .. }) if kind != QuotaKind::NamespaceCollections
        );
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + MAX_WAIT);
        if !is_full || Instant::now() >= deadline {
            return outcome;
        }
        if tries >= MAX_UNCERTAIN_TRIES && writes.iter().any(has_other_quota) {
            return outcome;
        }
        // Each step is a transaction, so the work may be dropped at any point. What it has freed by then
        // is worth one more try.
        let is_worth_a_try =
            timeout_at(deadline, make_room(work, &demands(&writes))).await.unwrap_or(Ok(true))?;
        if !is_worth_a_try {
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
        let max_bytes = demand.quota.namespace_bytes.saturating_sub(total_bytes);
        if !shrink_topic(work, log, demand).await?
            || !shrink_namespace(work, log.namespace(), max_bytes).await?
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Says whether the topic has room in the end.
async fn shrink_topic(work: &Work, log: &Name, demand: &Demand) -> Result<bool, Error> {
    loop {
        let counters = work.store().collection(CollectionKind::Log, log).await?;
        if counters.items + demand.events <= demand.quota.items
            && counters.bytes + demand.bytes <= demand.quota.bytes
        {
            return Ok(true);
        }
        let readers = readers(work, log.namespace(), topic_of(log)).await?;
        if !free_one_batch(work, &mut [Topic { log: counters, readers }]).await? {
            return Ok(false);
        }
    }
}

/// Says whether the namespace's logs have at most `max_bytes` in the end.
async fn shrink_namespace(work: &Work, namespace: &str, max_bytes: u64) -> Result<bool, Error> {
    let has_room = async || -> Result<bool, Error> {
        Ok(work.store().namespace_bytes(CollectionKind::Log, namespace).await? <= max_bytes)
    };
    if has_room().await? {
        return Ok(true);
    }

    let mut topics = Topic::read_all(work, namespace).await?;
    while free_one_batch(work, &mut topics).await? {
        if has_room().await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Says whether it has come any closer to having room. The largest topics are the first to shrink.
async fn free_one_batch(work: &Work, topics: &mut [Topic]) -> Result<bool, Error> {
    topics.sort_by_key(|topic| Reverse(topic.log.bytes));
    let trims = take_unneeded_events(topics);
    if !trims.is_empty() {
        work.store().commit(trims).await?;
        return Ok(true);
    }

    for topic in topics.iter_mut().filter(|topic| topic.log.items > 0) {
        if overflow(work, topic).await? {
            *topic = Topic::read(work, &topic.log.name).await?;
            return Ok(true);
        }
    }
    Ok(false)
}

/// The writes that delete one batch of events that no trigger needs. It takes those off the topics' counters.
fn take_unneeded_events(topics: &mut [Topic]) -> Vec<Write> {
    let wanted_bytes = topics.iter().map(|topic| topic.log.bytes).sum::<u64>() / BATCHES_PER_NAMESPACE;
    let mut trims = Vec::new();
    let mut batch_events = 0;
    let mut batch_bytes = 0;
    for Topic { log, readers } in topics.iter_mut().filter(|topic| topic.log.items > 0) {
        let bounds = Bounds::of(log);
        // A replay after this point may find its oldest events gone, as it would a moment later.
        let floors = readers.iter().map(|reader| reader.cursor.progress.floor());
        let unneeded = floors.fold(batch_end(bounds), u64::min).saturating_sub(bounds.trimmed);
        let events = unneeded.min(MAX_BATCH_EVENTS - batch_events);
        if events == 0 {
            continue;
        }
        trims.push(Write::Trim(log.name.clone(), bounds.trimmed + events));

        // This is an estimate. The store's own counters decide whether there is room.
        let bytes = log.bytes / log.items * events;
        log.items -= events;
        log.bytes -= bytes;
        batch_events += events;
        batch_bytes += bytes;
        if batch_events == MAX_BATCH_EVENTS || batch_bytes >= wanted_bytes {
            break;
        }
    }
    trims
}

/// The last event of the oldest batch.
fn batch_end(bounds: Bounds) -> u64 {
    bounds.trimmed + (bounds.events() / BATCHES_PER_TOPIC).clamp(1, MAX_BATCH_EVENTS)
}

/// Moves the triggers that hold a topic's oldest event on by a batch, if another trigger is well ahead
/// of them. What they skip becomes dead letters. Says whether a cursor has moved.
async fn overflow(work: &Work, Topic { log, readers }: &Topic) -> Result<bool, Error> {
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

    for Reader { trigger, cursor } in readers.iter().filter(|reader| holds_oldest(reader)) {
        let mut cursor = cursor.clone();
        let cause = format!(
            "the topic {:?} was full, and the trigger {:?} was far behind the others",
            trigger.spec.topic,
            trigger.name()
        );
        let mut writes = Vec::new();
        for event in events.iter().filter(|event| !cursor.progress.is_finished(event.sequence)) {
            writes.push(dead_letter(work, trigger, event, "overflow", &cause, 0));
        }
        let count = writes.len();
        cursor.progress.finish_through(through);
        writes.push(cursor.save(trigger));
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
