//! The log of a trigger's ended calls, from which its `Delivering` condition is set.

use std::time::Duration;

use fissile_durable::{CollectionKind, Error};
use fissile_work::calls::{CallRecord, Condition};

use super::gate::REPORTED_DELAY;
use super::{LogWakeups, Record, TriggerLane};
use crate::status::StatusReporter;

/// How many ended calls a trigger keeps.
pub(crate) const HISTORY_LENGTH: usize = 20;
/// The least time between two readings, so that a busy watch's log is trimmed in batches.
const READ_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(2);

impl TriggerLane {
    /// The last calls of the record's trigger, oldest first.
    pub(crate) async fn history(&self, record: &Record) -> Result<Vec<CallRecord>, Error> {
        let log = self.store().collection(CollectionKind::Log, &self.name).await?;
        let after = log.last_number.saturating_sub(HISTORY_LENGTH as u64);
        let events = self.store().events(&self.name, after, HISTORY_LENGTH).await?;

        let calls = events.iter().filter_map(|event| serde_json::from_slice::<CallRecord>(&event.body).ok());
        Ok(calls.filter(|call| !record.inherited_calls.contains(&call.invocation_id)).collect())
    }

    /// Reports how the calls of the trigger with this UID end, and trims the log.
    pub(crate) async fn follow_history(&self, uid: &str, wakeups: &LogWakeups, reporter: &StatusReporter) {
        let mut appended = wakeups.subscribe(&self.name);
        loop {
            if let Err(error) = self.report_and_trim(uid, reporter).await {
                tracing::debug!("the history of {} will be read again: {error}", self.name);
                tokio::time::sleep(RETRY_DELAY).await;
                continue;
            }
            tokio::time::sleep(READ_INTERVAL).await;
            _ = appended.changed().await;
        }
    }

    async fn report_and_trim(&self, uid: &str, reporter: &StatusReporter) -> Result<(), Error> {
        let record = self.record().await?;
        if record.uid != uid {
            return Ok(());
        }

        let calls = self.history(&record).await?;
        if let Some(last) = calls.iter().rfind(|call| call.condition != Condition::Cancelled) {
            report(last, reporter);
        }
        // The gate may have written the condition while one of these calls waited.
        if calls.iter().any(|call| call.ended_at.duration_since(call.enqueued_at) >= REPORTED_DELAY) {
            reporter.write_again();
        }

        let log = self.store().collection(CollectionKind::Log, &self.name).await?;
        self.store().trim(&self.name, log.last_number.saturating_sub(HISTORY_LENGTH as u64)).await
    }
}

fn report(call: &CallRecord, reporter: &StatusReporter) {
    let has_failed = match call.condition {
        Condition::Success => return reporter.delivering(),
        Condition::RetriesExhausted | Condition::Http4xx => true,
        Condition::EventAgeExceeded | Condition::Interrupted | Condition::Cancelled => false,
    };
    reporter.not_delivering(if has_failed { "FunctionFailed" } else { "FunctionUnavailable" }, &call.cause);
}
