//! Erases the lanes of triggers that have been deleted, whether or not a daemon saw that happen.

use std::{collections::BTreeSet, time::Duration};

use fissile_durable::{CollectionKind, Error, Name, Write};
use fissile_resources::Event;
use fissile_work::{Mirror, Work};
use futures_util::StreamExt;

use super::{LaneError, LogWakeups, QueuedTrigger, RECORDS, TriggerLane};

const SWEEP_PERIOD: Duration = Duration::from_secs(60);

/// Erases a lane when its trigger is deleted. A sweep finds those that this misses.
pub(crate) async fn erase_deleted_forever<T: QueuedTrigger>(work: &Work, wakeups: &LogWakeups) {
    let mut events = work.resources().subscribe::<T>();
    let triggers = Mirror::<T>::follow(work.resources());
    triggers.loaded().await;

    let mut sweeps = tokio::time::interval(SWEEP_PERIOD);
    sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(event) = events.next() => {
                if let Event::Deleted(trigger) = event {
                    try_erase::<T>(work, trigger.namespace(), trigger.name()).await;
                }
            }
            _ = sweeps.tick() => {
                wakeups.forget_unused();
                if let Err(error) = sweep(work, &triggers).await {
                    tracing::debug!("deleted triggers are left for the next sweep: {error}");
                }
            }
        }
    }
}

async fn sweep<T: QueuedTrigger>(work: &Work, triggers: &Mirror<T>) -> Result<(), Error> {
    let store = work.store();
    // The lane of a trigger with no name is what all those of its kind begin with.
    let unnamed = T::lane("").queue("");
    let prefix = unnamed.name();
    let logs = store.collections_with_prefix(CollectionKind::Log, None, prefix).await?;
    let mut lanes: BTreeSet<Name> = logs.into_iter().map(|log| log.name).collect();
    for keyspace in store.collections_with_prefix(CollectionKind::Keyspace, None, RECORDS).await? {
        if keyspace.name.name() == RECORDS && keyspace.items > 0 {
            let count = usize::try_from(keyspace.items).unwrap_or(usize::MAX);
            let keys = store.keys(&keyspace.name, prefix, None, count).await?;
            lanes.extend(keys.iter().map(|key| Name::new(keyspace.name.namespace(), key)));
        }
    }

    for stored in lanes {
        if let Some(name) = stored.name().strip_prefix(prefix)
            && triggers.get(stored.namespace(), name).is_none()
        {
            try_erase::<T>(work, stored.namespace(), name).await;
        }
    }
    Ok(())
}

async fn try_erase<T: QueuedTrigger>(work: &Work, namespace: &str, name: &str) {
    if let Err(error) = erase_if_deleted::<T>(work, namespace, name).await {
        tracing::debug!("{} {namespace}/{name} is left for the next sweep: {error}", T::KIND);
    }
}

async fn erase_if_deleted<T: QueuedTrigger>(
    work: &Work,
    namespace: &str,
    name: &str,
) -> Result<(), LaneError> {
    // The record is read first. A trigger that is made after the lookup rewrites it, which fails our writes.
    let lane = TriggerLane::new(work, namespace, T::lane(name));
    let mut record = lane.record().await?;
    if work.resources().find::<T>(namespace, name).await?.is_some() {
        return Ok(());
    }

    // Without a record, the log comes from a call that outlived its trigger, or from a redriven dead letter.
    if record.version == 0 {
        let log = lane.store().collection(CollectionKind::Log, &lane.name).await?;
        return Ok(lane.delete_log(log.last_number).await?);
    }

    lane.erase(&mut record).await?;
    let key = lane.name.name().to_owned();
    let deletion = Write::Delete { keyspace: lane.records(), key, expected_version: Some(record.version) };
    lane.store().write(deletion).await?;
    Ok(())
}
