//! Queues a watch's events. One transaction has some events, their objects as sent, and the cursor.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use fissile_durable::{Enqueue, Error, JobState, Put, Quota, Write};
use fissile_invoke::{Invocation, RetryPolicy};
use fissile_resources::{Kind, KubernetesWatchTrigger, Resource};
use fissile_work::Work;
use fissile_work::api::Refusal;
use fissile_work::calls::Envelope;
use serde_json::Value;

use crate::lane::{self, LaneError, Record, TriggerLane};
use crate::{retry, status::StatusReporter};

/// The most events in a lane, dead letters included, and the most bytes of them.
const MAX_EVENTS: u64 = 10_000;
const MAX_BYTES: u64 = 128 << 20;
/// How long an event waits for a function that can't be reached.
const MAX_AGE: Duration = Duration::from_secs(6 * 3600);

const BATCH_EVENTS: usize = 100;
const BATCH_BYTES: u64 = 1 << 20;
/// How many stored objects are read at once.
const OBJECT_PAGE: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum EventType {
    Added,
    Modified,
    Deleted,
}

impl EventType {
    fn name(self) -> &'static str {
        match self {
            Self::Added => "ADDED",
            Self::Modified => "MODIFIED",
            Self::Deleted => "DELETED",
        }
    }
}

/// After an error its place is unknown, so it must be opened again.
pub(super) struct Journal<'a> {
    lane: TriggerLane,
    kind: Kind,
    /// What every event's request starts from.
    template: Invocation,
    quota: Quota,
    reporter: &'a StatusReporter,
    /// The record as the next commit will store it.
    record: Record,
    batch: Batch,
}

/// What the next commit writes.
#[derive(Default)]
struct Batch {
    writes: Vec<Write>,
    events: usize,
    bytes: u64,
}

impl<'a> Journal<'a> {
    /// Goes on where the watch was, unless it has been edited or `must_start_afresh` is set.
    pub(super) async fn open(
        work: &Work,
        trigger: &KubernetesWatchTrigger,
        kind: Kind,
        reporter: &'a StatusReporter,
        must_start_afresh: bool,
    ) -> Result<Self, LaneError> {
        let lane = TriggerLane::of(work, trigger);
        let mut record = lane.open(trigger).await?;
        if must_start_afresh || record.generation != Some(trigger.generation()) {
            lane.confirm_current(trigger).await?;
            record.generation = None;
            record.cursor = None;
            lane.discard_backlog(&mut record).await?;
            record.generation = Some(trigger.generation());
            lane.commit(&mut record, Vec::new()).await?;
        }

        let mut template = lane::invocation_of(trigger);
        template.set_header("content-type", "application/json");
        template.set_header("x-kubernetes-object-type", kind.name);
        let mut quota = work.quota(trigger.namespace(), MAX_EVENTS);
        quota.bytes = quota.bytes.min(MAX_BYTES);
        Ok(Self { lane, kind, template, quota, reporter, record, batch: Batch::default() })
    }

    pub(super) fn cursor(&self) -> Option<&str> {
        self.record.cursor.as_deref()
    }

    /// Sets the cursor for the next commit. Call it after adding the event that it follows.
    pub(super) fn move_cursor(&mut self, cursor: Option<String>) {
        self.record.cursor = cursor;
    }

    pub(super) fn has_events(&self) -> bool {
        self.batch.events > 0
    }

    /// Adds an event to the batch. A batch that has no room for it is committed first.
    pub(super) async fn add(&mut self, event_type: EventType, mut object: Value) -> Result<(), LaneError> {
        // The API server leaves these two fields out of the items of a list.
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".into(), self.kind.api_version.into());
            fields.insert("kind".into(), self.kind.name.into());
        }
        let enqueue = self.enqueue(event_type, &object);
        let bytes = (enqueue.header.len() + enqueue.body.len()) as u64;

        // A batch must fit in the lane, however small the quota is.
        let is_too_large = self.batch.bytes + bytes > BATCH_BYTES.min(self.quota.bytes / 4);
        if self.batch.events >= BATCH_EVENTS || (is_too_large && self.has_events()) {
            self.commit().await?;
        }

        // The object is kept as the body of its `DELETED` event, in case the deletion itself is missed.
        let keyspace = self.lane.objects();
        let key = self.lane.object_key(&metadata_field(&object, "uid"));
        self.batch.writes.push(match event_type {
            EventType::Deleted => Write::Delete { keyspace, key, expected_version: None },
            EventType::Added | EventType::Modified => {
                Write::Put(Put::new(&keyspace, key, object.to_string()))
            }
        });
        self.batch.writes.push(Write::Enqueue(enqueue));
        self.batch.events += 1;
        self.batch.bytes += bytes;
        Ok(())
    }

    fn enqueue(&self, event_type: EventType, object: &Value) -> Enqueue {
        let mut invocation = self.template.clone();
        invocation.set_header("x-kubernetes-event-type", event_type.name());
        // The function's own failure is final, but an attempt that was interrupted is repeated.
        let retry = RetryPolicy { max_attempts: 1, ..RetryPolicy::default() };
        let envelope = Envelope::new(&invocation, retry, MAX_AGE);
        Enqueue { quota: Some(self.quota), ..self.lane.enqueue(envelope, format!("{object:#}").into()) }
    }

    /// Adds a `DELETED` event for each object that was sent and is not listed. Gives the `resourceVersion`
    /// that each of the others was sent with, by its UID.
    pub(super) async fn delete_all_but(
        &mut self,
        listed_uids: &HashSet<String>,
    ) -> Result<HashMap<String, String>, LaneError> {
        let keyspace = self.lane.objects();
        let prefix = self.lane.object_key("");
        let mut sent_versions = HashMap::new();
        let mut after = None;
        loop {
            let page = self.lane.store().entries(&keyspace, &prefix, after.as_deref(), OBJECT_PAGE).await?;
            if page.is_empty() {
                return Ok(sent_versions);
            }
            for entry in page {
                let object: Value = serde_json::from_slice(&entry.value).map_err(|error| {
                    Error::Invalid(format!("the record {} is damaged: {error}", entry.key))
                })?;
                let uid = metadata_field(&object, "uid");
                if listed_uids.contains(&uid) {
                    sent_versions.insert(uid, metadata_field(&object, "resourceVersion"));
                } else {
                    self.add(EventType::Deleted, object).await?;
                }
                after = Some(entry.key);
            }
        }
    }

    /// Stores the batch and the cursor. While the lane is full it waits, and so the watch reads no further.
    pub(super) async fn commit(&mut self) -> Result<(), LaneError> {
        let writes = std::mem::take(&mut self.batch).writes;
        let mut delays = retry::fast_backoff();
        let mut has_waited = false;
        loop {
            let refusal = match self.lane.commit(&mut self.record, writes.clone()).await {
                Ok(()) => break,
                Err(refusal @ (Error::QuotaExceeded { .. } | Error::DiskFull)) => refusal,
                Err(error) => return Err(error.into()),
            };
            if refusal != Error::DiskFull && self.make_room().await? {
                continue;
            }

            let cause = Refusal::of_write(refusal, "the watch's queue", "events", "queues").cause;
            self.reporter.held_up("QueueFull", &cause);
            has_waited = true;
            tokio::time::sleep(delays.next().unwrap_or_default()).await;
        }
        if has_waited {
            self.reporter.ready("Subscribed");
        }
        Ok(())
    }

    /// Deletes the oldest dead letters if it is they that fill the lane. Says whether it did.
    async fn make_room(&self) -> Result<bool, Error> {
        let queue = self.lane.counters().await?;
        let dead = self.lane.jobs(JobState::Dead, MAX_EVENTS as usize).await?;
        let dead_bytes: u64 =
            dead.iter().map(|job| job.header.len() as u64 + job.body_bytes + job.result_bytes).sum();

        let holds_only_dead_letters = queue.dead > 0 && queue.dead == queue.items;
        let has_too_many = queue.dead > self.quota.items / 2 || dead_bytes > self.quota.bytes / 2;
        if !holds_only_dead_letters && !has_too_many {
            return Ok(false);
        }
        self.lane.drop_dead_letters(queue.dead.div_ceil(10)).await?;
        Ok(true)
    }
}

pub(super) fn metadata_field(object: &Value, key: &str) -> String {
    object["metadata"][key].as_str().unwrap_or_default().to_owned()
}
