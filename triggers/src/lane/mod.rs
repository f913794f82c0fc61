//! What timers and watches keep in the durable store.
//!
//! Each has a [`TriggerLane`]: a queue of calls, a log of those that have ended, and a [`Record`] of how
//! far it has come. Every transaction that queues a call also replaces the record, with a version check.
//! So of two daemons that overlap only one succeeds, and after a lost reply the record says what happened.
//!
//! `history` follows the log, `cleanup` erases what deleted triggers leave, and `gate` holds back their calls.

mod cleanup;
mod gate;
mod history;
mod wakeups;

use fissile_durable::{
    Collection, CollectionKind, Enqueue, Error, Job, JobId, JobState, Name, Put, Store, Write, Written,
};
use fissile_invoke::Invocation;
use fissile_resources::{KubernetesWatchTrigger, TimeTrigger};
use fissile_work::Work;
use fissile_work::api::Refusal;
use fissile_work::calls::{self, Envelope, Lane, RunOrigin};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::cleanup::erase_deleted_forever;
pub(crate) use self::gate::MANUAL_HEADER;
pub use self::gate::TriggerGate;
pub(crate) use self::history::HISTORY_LENGTH;
pub(crate) use self::wakeups::LogWakeups;
use crate::status::{StatusReporter, Trigger};

/// A namespace's keyspace of records. The key is the name of the trigger's queue.
const RECORDS: &str = "triggers/records";
/// A namespace's keyspace of watched objects. The key is the queue's name, a slash and the object's UID.
const OBJECTS: &str = "triggers/objects";
/// Tells the gate whose call it is. The function doesn't get it.
const UID_HEADER: &str = "x-fissile-trigger-uid";
/// How many jobs or keys one transaction removes.
const REMOVAL_BATCH: usize = 200;

/// A kind of trigger whose calls wait in a lane.
pub(crate) trait QueuedTrigger: Trigger {
    fn lane(name: &str) -> Lane;

    /// The function's name, with its alias or version.
    fn function(&self) -> String;

    fn is_paused(&self) -> bool;
}

impl QueuedTrigger for TimeTrigger {
    fn lane(name: &str) -> Lane {
        Lane::Timer(name.to_owned())
    }

    fn function(&self) -> String {
        self.spec.function_ref.qualified_name()
    }

    fn is_paused(&self) -> bool {
        self.spec.paused
    }
}

impl QueuedTrigger for KubernetesWatchTrigger {
    fn lane(name: &str) -> Lane {
        Lane::Watch(name.to_owned())
    }

    fn function(&self) -> String {
        self.spec.function_ref.qualified_name()
    }

    fn is_paused(&self) -> bool {
        false
    }
}

/// A request to the trigger's function, which the gate will know as this trigger's.
pub(crate) fn invocation_of<T: QueuedTrigger>(trigger: &T) -> Invocation {
    let mut invocation = Invocation::new(trigger.namespace(), &trigger.function());
    invocation.set_header(UID_HEADER, trigger.uid());
    RunOrigin::set_source(&mut invocation, T::lane(trigger.name()).queue(trigger.namespace()).name());
    invocation
}

/// How far a trigger has come. Its JSON is part of the durable format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Record {
    /// The version that it is stored with, which is 0 if it is absent.
    #[serde(skip)]
    version: u64,
    /// The UID of the trigger that the lane belongs to. It is empty while the lane is being erased.
    pub(crate) uid: String,
    /// An earlier trigger of this name had these calls running, so they are not part of the history.
    pub(crate) inherited_calls: Vec<String>,
    /// A timer's last claimed tick.
    pub(crate) last_tick: Option<Timestamp>,
    /// A timer's latest calls that somebody has asked for.
    pub(crate) manual_calls: Vec<String>,
    /// The generation of the watch that the cursor and the objects belong to.
    pub(crate) generation: Option<i64>,
    /// The `resourceVersion` that a watch resumes from. `None` calls for a list.
    pub(crate) cursor: Option<String>,
}

/// Why a step on a lane failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LaneError {
    #[error(transparent)]
    Durable(#[from] Error),
    #[error(transparent)]
    Resources(#[from] fissile_resources::Error),
    #[error("the trigger has just been changed or deleted")]
    Superseded,
}

impl LaneError {
    /// Whether somebody else has written the record since it was read.
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::Durable(Error::VersionConflict { .. }))
    }

    /// Says in the status why the trigger waits. Losing a race to another daemon is no fault.
    pub(crate) fn report(self, reporter: &StatusReporter) {
        if !self.is_conflict() && !matches!(self, Self::Superseded) {
            reporter.held_up("StoreUnavailable", &Refusal::from(self).cause);
        }
    }
}

impl From<LaneError> for Refusal {
    fn from(error: LaneError) -> Self {
        match error {
            LaneError::Durable(error) => error.into(),
            LaneError::Resources(error) => error.into(),
            LaneError::Superseded => Self::new(http::StatusCode::CONFLICT, error.to_string()),
        }
    }
}

/// The queue, the log and the record of the trigger that has one name.
#[derive(Clone)]
pub(crate) struct TriggerLane {
    work: Work,
    lane: Lane,
    /// Names both the queue and the log.
    name: Name,
}

impl TriggerLane {
    pub(crate) fn of<T: QueuedTrigger>(work: &Work, trigger: &T) -> Self {
        Self::new(work, trigger.namespace(), T::lane(trigger.name()))
    }

    fn new(work: &Work, namespace: &str, lane: Lane) -> Self {
        Self { work: work.clone(), name: lane.queue(namespace), lane }
    }

    pub(crate) fn name(&self) -> &Name {
        &self.name
    }

    pub(crate) fn store(&self) -> &Store {
        self.work.store()
    }

    /// The keyspace of a watch's objects.
    pub(crate) fn objects(&self) -> Name {
        Name::new(self.name.namespace(), OBJECTS)
    }

    /// The key of a watched object. With an empty UID, it is the prefix of them all.
    pub(crate) fn object_key(&self, uid: &str) -> String {
        format!("{}/{uid}", self.name.name())
    }

    fn records(&self) -> Name {
        Name::new(self.name.namespace(), RECORDS)
    }

    /// The write that queues a call, whose end goes into the history.
    pub(crate) fn enqueue(&self, mut envelope: Envelope, body: bytes::Bytes) -> Enqueue {
        envelope.history = Some(self.name.name().to_owned());
        envelope.enqueue(self.name.namespace(), &self.lane, body)
    }

    pub(crate) async fn counters(&self) -> Result<Collection, Error> {
        self.store().collection(CollectionKind::Queue, &self.name).await
    }

    pub(crate) async fn jobs(&self, state: JobState, limit: usize) -> Result<Vec<Job>, Error> {
        self.store().jobs(&self.name, state, None, limit).await
    }

    /// The record, whichever trigger it belongs to.
    pub(crate) async fn record(&self) -> Result<Record, Error> {
        let Some(entry) = self.store().get(&self.records(), self.name.name()).await? else {
            return Ok(Record::default());
        };
        let record: Record = serde_json::from_slice(&entry.value)
            .map_err(|error| Error::Invalid(format!("the record of {} is damaged: {error}", self.name)))?;
        Ok(Record { version: entry.version, ..record })
    }

    /// Stores the record and makes the writes, unless the record has been written since it was read.
    pub(crate) async fn commit(&self, record: &mut Record, writes: Vec<Write>) -> Result<(), Error> {
        let json = serde_json::to_vec(record).expect("a record has only text keys");
        let put = Put {
            expected_version: Some(record.version),
            ..Put::new(&self.records(), self.name.name(), json)
        };
        let transaction = std::iter::once(Write::Put(put)).chain(writes).collect();
        if let Some(Written::Version(version)) = self.store().commit(transaction).await?.first() {
            record.version = *version;
        }
        Ok(())
    }

    /// The trigger's record. What an earlier trigger of its name has left is erased first.
    pub(crate) async fn open(&self, trigger: &impl Trigger) -> Result<Record, LaneError> {
        let mut record = self.record().await?;
        if record.uid == trigger.uid() {
            return Ok(record);
        }

        self.confirm_current(trigger).await?;
        self.erase(&mut record).await?;
        record.uid = trigger.uid().to_owned();
        self.commit(&mut record, Vec::new()).await?;
        Ok(record)
    }

    /// Keeps a daemon that has yet to hear of a change from erasing the lane of the newer trigger.
    /// Call it after reading the record.
    pub(crate) async fn confirm_current<T: Trigger>(&self, trigger: &T) -> Result<(), LaneError> {
        match self.work.resources().find(trigger.namespace(), trigger.name()).await? {
            Some(stored) if trigger.is_same_spec(&stored) => Ok(()),
            _ => Err(LaneError::Superseded),
        }
    }

    /// Leaves only dead letters, which expire by themselves, and a record that belongs to nobody.
    async fn erase(&self, record: &mut Record) -> Result<(), Error> {
        *record = Record { version: record.version, ..Record::default() };
        self.discard_backlog(record).await?;

        // Running calls are listed before the log is emptied, so that one which ends meanwhile is in the list.
        let running = self.jobs(JobState::Running, REMOVAL_BATCH).await?;
        record.inherited_calls = running.iter().map(|job| invocation_id(job.id)).collect();
        let log = self.store().collection(CollectionKind::Log, &self.name).await?;
        if log.last_number > 0 {
            self.commit(record, Vec::new()).await?;
            self.delete_log(log.last_number).await?;
        }
        Ok(())
    }

    async fn delete_log(&self, last_number: u64) -> Result<(), Error> {
        self.store().trim(&self.name, last_number).await?;
        self.store().write(Write::DeleteLog(self.name.clone())).await?;
        Ok(())
    }

    /// Cancels the pending calls and forgets the watched objects, in transactions of a bounded size.
    pub(crate) async fn discard_backlog(&self, record: &mut Record) -> Result<(), Error> {
        loop {
            let pending = self.jobs(JobState::Pending, REMOVAL_BATCH).await?;
            let keys = self.store().keys(&self.objects(), &self.object_key(""), None, REMOVAL_BATCH).await?;
            if pending.is_empty() && keys.is_empty() {
                return Ok(());
            }

            let deletion = |key| Write::Delete { keyspace: self.objects(), key, expected_version: None };
            self.commit(record, keys.into_iter().map(deletion).collect()).await?;
            // That commit has shown that no newer trigger had queued any of these.
            calls::cancel_jobs(&self.work, &pending).await?;
        }
    }

    /// Deletes the dead letters that would expire first.
    pub(crate) async fn drop_dead_letters(&self, count: u64) -> Result<(), Error> {
        let oldest = self.jobs(JobState::Dead, usize::try_from(count).unwrap_or(usize::MAX)).await?;
        for batch in oldest.chunks(REMOVAL_BATCH) {
            let deletions = batch.iter().map(|job| Write::DeleteJob(self.name.clone(), job.id));
            self.store().commit(deletions.collect()).await?;
        }
        tracing::warn!("{} has too many dead letters, so its oldest {} are deleted", self.name, oldest.len());
        Ok(())
    }
}

/// A job's id as users see it.
pub(crate) fn invocation_id(id: JobId) -> String {
    format!("asyncinv/{id}")
}
