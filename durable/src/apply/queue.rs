//! Writes to queues.

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;

use super::usage;
use crate::clock::later;
use crate::error::Error;
use crate::model::{Collection, CollectionKind, Job, JobId, JobState, Lease, Name, Wakeup};
use crate::rows::{BlobPart, QueueFront, Rows};
use crate::write::{Claim, Claimed, ClaimedJob, Dedup, Ending, Enqueue, Retry, Written};

pub(super) fn enqueue(rows: &mut Rows, enqueue: &Enqueue, now: Timestamp) -> Result<Written, Error> {
    if let Some(earlier) = rows.jobs.get(&enqueue.id) {
        return Ok(Written::Duplicate(Box::new(earlier.clone())));
    }
    if let Some(dedup) = &enqueue.dedup
        && let Some(earlier) = find_duplicate(rows, &enqueue.queue, dedup, now)
    {
        return Ok(Written::Duplicate(Box::new(earlier)));
    }

    let mut queue = usage::counters(rows, CollectionKind::Queue, &enqueue.queue);
    queue.last_number += 1;
    let job = Job {
        id: enqueue.id,
        queue: enqueue.queue.clone(),
        state: JobState::Pending,
        due_at: enqueue.due_at.unwrap_or(now),
        sequence: queue.last_number,
        created_at: now,
        queued_at: now,
        changed_at: now,
        starts: 0,
        attempts: 0,
        header: enqueue.header.clone(),
        outcome: Bytes::new(),
        body_bytes: enqueue.body.len() as u64,
        result_bytes: 0,
        dedup_key: enqueue.dedup.as_ref().map(|dedup| dedup.key.clone()),
        journal_entries: enqueue.journal_entry.is_some().into(),
        journal_bytes: enqueue.journal_entry.as_ref().map_or(0, |entry| entry.len() as u64),
    };
    count_in(&mut queue, &job);
    usage::check(rows, &queue, enqueue.quota.as_ref())?;

    usage::save(rows, queue);
    if !enqueue.body.is_empty() {
        rows.blobs.put((job.id, BlobPart::Body), enqueue.body.clone());
    }
    if let Some(entry) = &enqueue.journal_entry {
        rows.blobs.put((job.id, BlobPart::Journal(1)), entry.clone());
    }
    rows.jobs.put(job.id, job.clone());
    match &enqueue.ending {
        Some(ending) => end(rows, job, ending, now),
        None => rows.wakeups.push(Wakeup::Queue(enqueue.queue.clone())),
    }
    Ok(Written::Enqueued)
}

/// An earlier job whose window has passed loses the key, so that at most one job has it.
fn find_duplicate(rows: &mut Rows, queue: &Name, dedup: &Dedup, now: Timestamp) -> Option<Job> {
    let has_key = |job: &&Job| job.queue == *queue && job.dedup_key.as_ref() == Some(&dedup.key);
    let mut earlier = rows.jobs.iter().map(|(_, job)| job).find(has_key)?.clone();

    let has_ended = matches!(earlier.state, JobState::Finished | JobState::Dead);
    if !has_ended || later(earlier.changed_at, dedup.window) > now {
        return Some(earlier);
    }
    earlier.dedup_key = None;
    rows.jobs.put(earlier.id, earlier);
    None
}

pub(super) fn claim(rows: &mut Rows, claim: &Claim, now: Timestamp) -> Written {
    let running = usage::counters(rows, CollectionKind::Queue, &claim.queue).running;
    let free_slots = usize::try_from(claim.max_running.saturating_sub(running)).unwrap_or(usize::MAX);

    // A job whose lease has run out counts as running already, so it needs no free slot.
    let mut jobs = due_jobs(rows, &claim.queue, JobState::Running, now, claim.max_jobs);
    let room = free_slots.min(claim.max_jobs - jobs.len());
    let pending = due_jobs(rows, &claim.queue, JobState::Pending, now, room);
    let has_free_slot = pending.len() < free_slots;
    jobs.extend(pending);
    let jobs: Vec<_> = jobs.into_iter().map(|job| start(rows, job, claim.lease_time, now)).collect();

    // A claim that finds nothing writes nothing.
    if !jobs.is_empty() {
        let mut queue = usage::counters(rows, CollectionKind::Queue, &claim.queue);
        queue.pending_from = earliest_due_at(rows, &claim.queue, JobState::Pending).unwrap_or(now);
        queue.running_from = earliest_due_at(rows, &claim.queue, JobState::Running).unwrap_or(now);
        usage::save(rows, queue);
    }

    let next_lease_end = earliest_due_at(rows, &claim.queue, JobState::Running);
    let next_start = earliest_due_at(rows, &claim.queue, JobState::Pending).filter(|_| has_free_slot);
    let next_due_at = next_lease_end.into_iter().chain(next_start).min().map(|time| time.max(now));
    Written::Claimed(Claimed { jobs, next_due_at })
}

pub(super) fn claim_job(
    rows: &mut Rows,
    queue: &Name,
    id: JobId,
    lease_time: Duration,
    now: Timestamp,
) -> Written {
    let pending = find(rows, queue, id, &[JobState::Pending]);
    let jobs = pending.into_iter().map(|job| start(rows, job, lease_time, now)).collect();
    Written::Claimed(Claimed { jobs, next_due_at: None })
}

/// The first due jobs of one state, in their order.
fn due_jobs(rows: &Rows, queue: &Name, state: JobState, now: Timestamp, limit: usize) -> Vec<Job> {
    // Jobs behind the cut were not loaded, and one that this group has added must not overtake them.
    let last_allowed = front(rows, queue, state).cut_after.unwrap_or((now, u64::MAX));
    let mut due: Vec<&Job> =
        jobs_in(rows, queue, state).filter(|job| (job.due_at, job.sequence) <= last_allowed).collect();
    due.sort_by_key(|job| (job.due_at, job.sequence));
    due.into_iter().take(limit).cloned().collect()
}

/// No job of the state is due before this. It is early if the backend's list was cut, or this group has
/// changed the job that the backend found. That costs an empty claim.
fn earliest_due_at(rows: &Rows, queue: &Name, state: JobState) -> Option<Timestamp> {
    let front = front(rows, queue, state);
    let not_loaded = front.cut_after.map(|(due_at, _)| due_at).or(front.next_due_at);
    jobs_in(rows, queue, state).map(|job| job.due_at).chain(not_loaded).min()
}

fn front(rows: &Rows, queue: &Name, state: JobState) -> QueueFront {
    rows.fronts.get(&(queue.clone(), state)).copied().unwrap_or_default()
}

fn jobs_in<'a>(rows: &'a Rows, queue: &'a Name, state: JobState) -> impl Iterator<Item = &'a Job> {
    rows.jobs.iter().map(|(_, job)| job).filter(move |job| job.state == state && job.queue == *queue)
}

fn start(rows: &mut Rows, mut job: Job, lease_time: Duration, now: Timestamp) -> ClaimedJob {
    let was_interrupted = job.state == JobState::Running;
    job.state = JobState::Running;
    job.due_at = later(now, lease_time);
    job.changed_at = now;
    job.starts += 1;
    replace(rows, job.clone());

    let body = match job.body_bytes {
        0 => Some(Bytes::new()),
        _ => rows.blobs.get(&(job.id, BlobPart::Body)).cloned(),
    };
    ClaimedJob { job, body, was_interrupted }
}

pub(super) fn renew(rows: &mut Rows, lease: &Lease, lease_time: Duration, now: Timestamp) -> Written {
    let Ok(mut job) = leased_job(rows, lease) else { return Written::Unchanged };
    job.due_at = later(now, lease_time);
    replace(rows, job);
    Written::Done
}

pub(super) fn retry(rows: &mut Rows, retry: &Retry, now: Timestamp) -> Result<Written, Error> {
    let mut job = leased_job(rows, &retry.lease)?;
    job.state = JobState::Pending;
    job.due_at = retry.due_at;
    job.changed_at = now;
    job.attempts = retry.attempts;
    job.outcome = retry.outcome.clone();
    rows.wakeups.push(Wakeup::Queue(job.queue.clone()));
    replace(rows, job);
    Ok(Written::Done)
}

pub(super) fn finish(
    rows: &mut Rows,
    lease: &Lease,
    ending: &Ending,
    now: Timestamp,
) -> Result<Written, Error> {
    let job = leased_job(rows, lease)?;
    end(rows, job, ending, now);
    Ok(Written::Done)
}

pub(super) fn cancel(rows: &mut Rows, queue: &Name, id: JobId, ending: &Ending, now: Timestamp) -> Written {
    let Some(job) = find(rows, queue, id, &[JobState::Pending, JobState::Running]) else {
        return Written::Unchanged;
    };
    if job.state == JobState::Running {
        rows.wakeups.push(Wakeup::Cancelled(queue.clone()));
    }
    end(rows, job, ending, now);
    Written::Done
}

pub(super) fn redrive(rows: &mut Rows, queue: &Name, id: JobId, now: Timestamp) -> Written {
    let Some(mut job) = find(rows, queue, id, &[JobState::Dead]) else { return Written::Unchanged };
    delete_blob(rows, id, BlobPart::Result, &mut job.result_bytes);
    job.state = JobState::Pending;
    job.due_at = now;
    job.queued_at = now;
    job.changed_at = now;
    job.attempts = 0;
    job.outcome = Bytes::new();
    replace(rows, job);
    rows.wakeups.push(Wakeup::Queue(queue.clone()));
    Written::Done
}

pub(super) fn delete(rows: &mut Rows, name: &Name, id: JobId) -> Written {
    let Some(mut job) = find(rows, name, id, &[JobState::Finished, JobState::Dead]) else {
        return Written::Unchanged;
    };
    let mut queue = usage::counters(rows, CollectionKind::Queue, name);
    count_out(&mut queue, &job);
    if queue.items == 0 && queue.finished == 0 {
        usage::forget(rows, CollectionKind::Queue, name);
    } else {
        usage::save(rows, queue);
    }

    delete_blob(rows, id, BlobPart::Body, &mut job.body_bytes);
    delete_blob(rows, id, BlobPart::Result, &mut job.result_bytes);
    for number in 1..=job.journal_entries {
        rows.blobs.delete((id, BlobPart::Journal(number)));
    }
    if job.journal_entries > 0 {
        rows.wakeups.push(Wakeup::Job(id));
    }
    rows.jobs.delete(id);
    Written::Done
}

pub(super) fn delete_result(rows: &mut Rows, queue: &Name, id: JobId) -> Written {
    let finished = find(rows, queue, id, &[JobState::Finished]);
    let Some(mut job) = finished.filter(|job| job.result_bytes > 0) else { return Written::Unchanged };
    delete_blob(rows, id, BlobPart::Result, &mut job.result_bytes);
    replace(rows, job);
    Written::Done
}

fn end(rows: &mut Rows, mut job: Job, ending: &Ending, now: Timestamp) {
    job.state = if ending.is_dead { JobState::Dead } else { JobState::Finished };
    job.due_at = later(now, ending.keep_for);
    job.changed_at = now;
    job.attempts = ending.attempts.unwrap_or(job.attempts);
    job.outcome = ending.outcome.clone();
    if !ending.keeps_dedup_key {
        job.dedup_key = None;
    }
    if !ending.is_dead {
        delete_blob(rows, job.id, BlobPart::Body, &mut job.body_bytes);
    }
    if job.journal_entries > 0 {
        rows.wakeups.push(Wakeup::Job(job.id));
    }

    // On a full disk the job ends without its result. If it couldn't end, it would run again.
    let result_bytes = ending.result.len() as u64;
    if result_bytes > 0 && usage::take_disk_space(rows, result_bytes) {
        job.result_bytes = result_bytes;
        rows.blobs.put((job.id, BlobPart::Result), ending.result.clone());
    }
    replace(rows, job);
}

fn delete_blob(rows: &mut Rows, id: JobId, part: BlobPart, length: &mut u64) {
    if *length > 0 {
        rows.blobs.delete((id, part));
        *length = 0;
    }
}

/// The job must be of the named queue, because only that queue's namespace is locked.
pub(super) fn find(rows: &Rows, queue: &Name, id: JobId, states: &[JobState]) -> Option<Job> {
    rows.jobs.get(&id).filter(|job| job.queue == *queue && states.contains(&job.state)).cloned()
}

pub(super) fn leased_job(rows: &Rows, lease: &Lease) -> Result<Job, Error> {
    let running = find(rows, &lease.queue, lease.id, &[JobState::Running]);
    running.filter(|job| job.starts == lease.start).ok_or(Error::LeaseLost)
}

/// Stores a changed job, and moves it between its queue's counters.
pub(super) fn replace(rows: &mut Rows, job: Job) {
    let queue = counters_with(rows, &job);
    usage::save(rows, queue);
    rows.jobs.put(job.id, job);
}

/// What the counters of a job's queue will be once the changed job is stored.
pub(super) fn counters_with(rows: &Rows, job: &Job) -> Collection {
    let mut queue = usage::counters(rows, CollectionKind::Queue, &job.queue);
    if let Some(old) = rows.jobs.get(&job.id) {
        count_out(&mut queue, old);
    }
    count_in(&mut queue, job);
    queue
}

fn count_in(queue: &mut Collection, job: &Job) {
    update_counters(queue, job, u64::saturating_add);
    match job.state {
        JobState::Pending => queue.pending_from = queue.pending_from.min(job.due_at),
        JobState::Running => queue.running_from = queue.running_from.min(job.due_at),
        JobState::Finished | JobState::Dead => {}
    }
}

fn count_out(queue: &mut Collection, job: &Job) {
    update_counters(queue, job, u64::saturating_sub);
}

fn update_counters(queue: &mut Collection, job: &Job, operation: fn(u64, u64) -> u64) {
    if job.state == JobState::Finished {
        queue.finished = operation(queue.finished, 1);
        queue.finished_bytes = operation(queue.finished_bytes, job.counted_bytes() - job.result_bytes);
        queue.result_bytes = operation(queue.result_bytes, job.result_bytes);
        return;
    }
    queue.items = operation(queue.items, 1);
    queue.bytes = operation(queue.bytes, job.counted_bytes());
    queue.running = operation(queue.running, u64::from(job.state == JobState::Running));
    queue.dead = operation(queue.dead, u64::from(job.state == JobState::Dead));
}
