//! Deletes the consumers that we have made on a broker, once their trigger is gone.
//!
//! A trigger may be deleted while the daemon or the broker is down, so each such consumer has a
//! `record` in the store. Only recorded consumers are ever deleted: those of users, and of another
//! installation on the same broker, have none.

mod record;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use fissile_resources::{Error, MessageQueueTrigger, Query, Resource, Secret, Store};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::record::ConsumerRecord;
use super::{
    broker::Driver, digest::short_digest, drivers, platform::PlatformBrokers, resolver::SettingsResolver,
    settings::Settings,
};
use crate::retry;

/// How long a deletion is retried. A broker may be gone for good.
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
/// A periodic sweep finds a trigger that was deleted before any task served it.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10 * 60);
const CONCURRENT_DELETIONS: usize = 8;

pub(super) struct ConsumerCleanup {
    store: Store,
    /// Where the records are.
    namespace: String,
    brokers: PlatformBrokers,
    state: Mutex<CleanupState>,
    /// Notified when the last task of a trigger ends.
    last_task_ended: Notify,
}

#[derive(Default)]
struct CleanupState {
    /// How many tasks serve each trigger, by its uid.
    task_counts: HashMap<String, usize>,
    /// What this process has recorded, by the record's name.
    local_records: HashMap<String, LocalRecord>,
    /// When each deletion first failed, by the record's name.
    failing_since: HashMap<String, Instant>,
}

struct LocalRecord {
    record: ConsumerRecord,
    /// The settings that the consumer was made with, in case the trigger's secret is deleted with it.
    settings: Settings,
}

/// Held by each task of a trigger. It keeps the trigger's consumers from being deleted while the task
/// could make them again.
pub(super) struct TriggerTaskGuard {
    cleanup: Arc<ConsumerCleanup>,
    trigger_uid: String,
}

impl Drop for TriggerTaskGuard {
    fn drop(&mut self) {
        let mut state = self.cleanup.state.lock();
        match state.task_counts.get_mut(&self.trigger_uid) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                state.task_counts.remove(&self.trigger_uid);
                self.cleanup.last_task_ended.notify_one();
            }
        }
    }
}

impl ConsumerCleanup {
    pub(super) fn new(store: Store, namespace: String, brokers: PlatformBrokers) -> Arc<Self> {
        Arc::new(Self { store, namespace, brokers, state: Mutex::default(), last_task_ended: Notify::new() })
    }

    pub(super) fn register_task(self: &Arc<Self>, trigger: &MessageQueueTrigger) -> TriggerTaskGuard {
        let trigger_uid = trigger.uid().to_owned();
        *self.state.lock().task_counts.entry(trigger_uid.clone()).or_default() += 1;
        TriggerTaskGuard { cleanup: self.clone(), trigger_uid }
    }

    /// Notes that a trigger has a consumer. It gets another when its topic, stream or broker changes.
    pub(super) async fn record_consumer(
        &self,
        trigger: &MessageQueueTrigger,
        driver: &Driver,
        settings: &Settings,
    ) {
        let address = settings.first_of(driver.address_keys).unwrap_or_default();
        let stream = settings.get("stream").unwrap_or_default();
        let identity = [trigger.uid(), &trigger.spec.topic, stream, address].join(" ");
        let record_name = format!("fissile-consumer-{}", short_digest(&identity));

        let record = ConsumerRecord::of(trigger);
        let local = LocalRecord { record: record.clone(), settings: settings.clone() };
        self.state.lock().local_records.insert(record_name.clone(), local);

        // A failed write is not worth holding up the messages for. The local record serves until a restart.
        if let Err(error) = record.save(&self.store, &self.namespace, &record_name).await {
            tracing::warn!("can't record the consumer of trigger {:?}: {error}", trigger.name());
        }
    }

    /// Looks for consumers to delete at the start, and whenever a trigger's last task ends.
    pub(super) async fn run(&self, stop: &CancellationToken) {
        let mut backoff = retry::slow_backoff();
        while !stop.is_cancelled() {
            let needs_retry = match self.sweep().await {
                Ok(()) => !self.state.lock().failing_since.is_empty(),
                Err(error) => {
                    tracing::debug!("can't look for the consumers of deleted triggers: {error}");
                    true
                }
            };

            if needs_retry {
                tokio::select! {
                    _ = retry::pause(&mut backoff, stop) => {}
                    () = self.last_task_ended.notified() => {}
                }
            } else {
                backoff = retry::slow_backoff();
                _ = timeout(SWEEP_INTERVAL, self.last_task_ended.notified()).await;
            }
        }
    }

    async fn sweep(&self) -> Result<(), Error> {
        let orphans = self.find_orphans().await?;
        self.state.lock().failing_since.retain(|record_name, _| orphans.contains_key(record_name));

        let deletions = stream::iter(orphans).map(|(record_name, record)| {
            let span = tracing::debug_span!(
                "delete_consumer",
                kind = MessageQueueTrigger::KIND.name,
                namespace = record.namespace,
                name = record.name,
            );
            self.delete_orphan(record_name, record).instrument(span)
        });
        // Every deletion is tried before the first error is returned.
        let results: Vec<_> = deletions.buffer_unordered(CONCURRENT_DELETIONS).collect().await;
        results.into_iter().collect()
    }

    /// The records, by name, whose trigger is gone and has no task left.
    async fn find_orphans(&self) -> Result<BTreeMap<String, ConsumerRecord>, Error> {
        let mut records = ConsumerRecord::list(&self.store, &self.namespace).await?;
        {
            let state = self.state.lock();
            for (record_name, local) in &state.local_records {
                records.insert(record_name.clone(), local.record.clone());
            }
            records.retain(|_, record| !state.task_counts.contains_key(&record.uid));
        }

        // The triggers are listed after the records, so the trigger of a new record can't be missing.
        // The list is raw, because the typed one leaves out a trigger that doesn't parse.
        let namespaces: HashSet<_> = records.values().map(|record| record.namespace.clone()).collect();
        for namespace in namespaces {
            match self.store.raw().list(MessageQueueTrigger::KIND, &Query::namespace(&namespace)).await {
                Ok(triggers) => {
                    let live_uids: HashSet<_> = triggers
                        .items
                        .iter()
                        .filter_map(|trigger| trigger["metadata"]["uid"].as_str())
                        .collect();
                    records.retain(|_, record| !live_uids.contains(record.uid.as_str()));
                }
                // The operator has taken the namespace away from us, and its triggers may well exist.
                Err(Error::Refused { status: 403, .. }) => {
                    records.retain(|_, record| record.namespace != namespace)
                }
                Err(error) => return Err(error),
            }
        }
        Ok(records)
    }

    /// Deletes a consumer, and then its record. If the consumer can't be deleted, the record stays for
    /// the next sweep, until [`GIVE_UP_AFTER`].
    async fn delete_orphan(&self, record_name: String, record: ConsumerRecord) -> Result<(), Error> {
        if let Err(cause) = self.delete_consumer(&record_name, &record).await {
            let trigger = format!("{}/{}", record.namespace, record.name);
            let failing_since = self.state.lock().failing_since.get(&record_name).copied();
            let Some(failing_since) = failing_since else {
                tracing::warn!(trigger, cause, "can't yet delete the consumer of a deleted trigger");
                self.state.lock().failing_since.insert(record_name, Instant::now());
                return Ok(());
            };
            if failing_since.elapsed() < GIVE_UP_AFTER {
                return Ok(());
            }
            tracing::warn!(trigger, cause, "leaving the consumer of a deleted trigger on its broker");
        }

        self.state.lock().local_records.remove(&record_name);
        self.state.lock().failing_since.remove(&record_name);
        match self.store.delete::<Secret>(&self.namespace, &record_name).await {
            Err(Error::NotFound { .. }) => Ok(()),
            result => result,
        }
    }

    async fn delete_consumer(&self, record_name: &str, record: &ConsumerRecord) -> Result<(), String> {
        let trigger = record.to_trigger();
        let driver = drivers::find(&trigger.spec.message_queue_type).map_err(|error| error.to_string())?;
        let platform = self.brokers.for_driver(driver);

        let resolver =
            SettingsResolver { trigger: &trigger, driver, platform: &platform, store: &self.store };
        let settings = match resolver.resolve().await {
            Ok(current) => current,
            Err(_) => {
                self.last_used_settings(record_name).ok_or("its secret or the platform's broker is gone")?
            }
        };

        let broker = (driver.connect)(&trigger, &settings).await.map_err(|error| error.to_string())?;
        broker.delete_own_consumer().await.map_err(|error| error.to_string())
    }

    fn last_used_settings(&self, record_name: &str) -> Option<Settings> {
        let state = self.state.lock();
        Some(state.local_records.get(record_name)?.settings.clone())
    }
}
