//! Writes to the journals of jobs.

use bytes::Bytes;
use jiff::Timestamp;

use super::{queue, usage};
use crate::error::Error;
use crate::model::{Job, JobState, Wakeup};
use crate::rows::{BlobPart, Rows};
use crate::write::{Message, Progress, Written};

pub(super) fn progress(rows: &mut Rows, progress: &Progress) -> Result<Written, Error> {
    let mut job = queue::leased_job(rows, &progress.lease)?;
    if progress.expected_entries.is_some_and(|expected| expected != job.journal_entries) {
        return Err(Error::VersionConflict { current: job.journal_entries });
    }
    if let Some(entry) = &progress.entry {
        append(rows, &mut job, entry);
    }
    job.outcome = progress.outcome.clone();
    if progress.is_announced {
        rows.wakeups.push(Wakeup::Job(job.id));
    }

    let entries = job.journal_entries;
    queue::replace(rows, job);
    Ok(Written::Appended(entries))
}

pub(super) fn message(rows: &mut Rows, message: &Message, now: Timestamp) -> Result<Written, Error> {
    let Some(mut job) = queue::find(rows, &message.queue, message.id, &JobState::ALL) else {
        return if message.reopens { Err(Error::LeaseLost) } else { Ok(Written::Unchanged) };
    };
    match job.state {
        JobState::Running => rows.wakeups.push(Wakeup::Job(job.id)),
        JobState::Pending => {
            job.due_at = job.due_at.min(now);
            rows.wakeups.push(Wakeup::Queue(job.queue.clone()));
        }
        JobState::Finished if message.reopens => {
            job.state = JobState::Pending;
            job.due_at = now;
            job.queued_at = now;
            job.changed_at = now;
            rows.wakeups.push(Wakeup::Queue(job.queue.clone()));
        }
        JobState::Finished | JobState::Dead => return Ok(Written::Unchanged),
    }
    append(rows, &mut job, &message.entry);
    let counters = queue::counters_with(rows, &job);
    usage::check(rows, &counters, message.quota.as_ref())?;

    let entries = job.journal_entries;
    queue::replace(rows, job);
    Ok(Written::Appended(entries))
}

fn append(rows: &mut Rows, job: &mut Job, entry: &Bytes) {
    job.journal_entries += 1;
    job.journal_bytes += entry.len() as u64;
    rows.blobs.put((job.id, BlobPart::Journal(job.journal_entries)), entry.clone());
}
