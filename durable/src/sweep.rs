//! Deletes what has expired, so that the disk levels off.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;

use crate::error::Error;
use crate::model::{Collection, CollectionKind, Job, JobState, Name};
use crate::store::{DELETE_BATCH, Store};
use crate::write::Write;

const SWEEP_PERIOD: Duration = Duration::from_secs(30);
/// A transaction takes no further job once their journals have this many entries.
const JOURNAL_ENTRIES_PER_BATCH: u64 = 5000;

/// A job's place among its queue's jobs of one state.
type Position = (Timestamp, u64);

/// How much of its finished jobs each queue keeps. Beyond that, those that expire first go early.
///
/// The limits in bytes hold once for the results, and once for the rest of the jobs. So large results
/// cost no job its outcome or its deduplication key.
#[derive(Clone, Copy, Debug)]
pub struct FinishedLimit {
    /// The most finished jobs.
    pub jobs: u64,
    /// The most bytes.
    pub bytes: u64,
    /// The most bytes in all of a namespace's queues. The largest queues give way first.
    pub namespace_bytes: u64,
}

impl Store {
    /// Sweeps twice a minute, and sooner while large results pile up. Every process that finishes jobs
    /// should run it.
    pub async fn sweep_forever(&self, limit: FinishedLimit) {
        let mut unswept = self.unswept_result_bytes.subscribe();
        let mut last_deleted_results = HashMap::new();
        loop {
            self.unswept_result_bytes.send_replace(0);
            if let Err(error) = self.sweep_from(limit, &mut last_deleted_results).await {
                tracing::debug!("expired work is left for the next sweep: {error}");
            }
            let piled_up = async { _ = unswept.wait_for(|bytes| *bytes > limit.bytes / 4).await };
            _ = tokio::time::timeout(SWEEP_PERIOD, piled_up).await;
        }
    }

    /// Deletes expired keys, expired jobs, and finished jobs and results beyond the limit.
    pub async fn sweep(&self, limit: FinishedLimit) -> Result<(), Error> {
        self.sweep_from(limit, &mut HashMap::new()).await
    }

    /// `last_deleted_results` saves reading, at each sweep, all the jobs that have lost their results.
    async fn sweep_from(
        &self,
        limit: FinishedLimit,
        last_deleted_results: &mut HashMap<Name, Position>,
    ) -> Result<(), Error> {
        while self.delete_expired_keys(None).await? == DELETE_BATCH {}

        let queues = self.collections(CollectionKind::Queue, None).await?;
        for (queue, max_bytes) in with_shares(&queues, limit, |queue| queue.finished_bytes) {
            if queue.finished > 0 {
                let excess_jobs = queue.finished.saturating_sub(limit.jobs);
                let excess_bytes = queue.finished_bytes.saturating_sub(max_bytes);
                self.delete_jobs(&queue.name, JobState::Finished, excess_jobs, excess_bytes).await?;
            }
            if queue.dead > 0 {
                self.delete_jobs(&queue.name, JobState::Dead, 0, 0).await?;
            }
        }

        let earlier = std::mem::take(last_deleted_results);
        let queues = self.collections(CollectionKind::Queue, None).await?;
        for (queue, max_bytes) in with_shares(&queues, limit, |queue| queue.result_bytes) {
            let excess_bytes = queue.result_bytes.saturating_sub(max_bytes);
            let after = earlier.get(&queue.name).copied();
            if excess_bytes > 0
                && let Some(last) = self.delete_results(&queue.name, after, excess_bytes).await?
            {
                last_deleted_results.insert(queue.name.clone(), last);
            }
        }
        Ok(())
    }

    /// Deletes a queue's finished jobs, those that expire first, until it has no more than `kept`.
    pub async fn trim_finished(&self, queue: &Name, kept: u64) -> Result<(), Error> {
        let finished = self.collection(CollectionKind::Queue, queue).await?.finished;
        self.delete_jobs(queue, JobState::Finished, finished.saturating_sub(kept), 0).await
    }

    async fn delete_jobs(
        &self,
        queue: &Name,
        state: JobState,
        mut excess_jobs: u64,
        mut excess_bytes: u64,
    ) -> Result<(), Error> {
        let now = self.clock().now();
        let delete = |job: Job| {
            if job.due_at > now && excess_jobs == 0 && excess_bytes == 0 {
                return None;
            }
            excess_jobs = excess_jobs.saturating_sub(1);
            excess_bytes = excess_bytes.saturating_sub(job.counted_bytes() - job.result_bytes);
            Some(Write::DeleteJob(job.queue, job.id))
        };
        self.write_for_each_job(queue, state, None, delete).await.map(drop)
    }

    /// Gives the last job that it came to, unless it reached the queue's end. Then some results lie before
    /// `after`, and the next sweep must start from the front.
    async fn delete_results(
        &self,
        queue: &Name,
        after: Option<Position>,
        mut excess_bytes: u64,
    ) -> Result<Option<Position>, Error> {
        let delete = |job: Job| {
            if excess_bytes == 0 {
                return None;
            }
            excess_bytes = excess_bytes.saturating_sub(job.result_bytes);
            Some(Write::DeleteResult(job.queue, job.id))
        };
        let last = self.write_for_each_job(queue, JobState::Finished, after, delete).await?;
        Ok(last.filter(|_| excess_bytes == 0))
    }

    /// Goes through the jobs in order, until `write_for` gives nothing. Returns the last that had a write.
    async fn write_for_each_job(
        &self,
        queue: &Name,
        state: JobState,
        mut after: Option<Position>,
        mut write_for: impl FnMut(Job) -> Option<Write>,
    ) -> Result<Option<Position>, Error> {
        // Most queues have nothing to delete, which their first job shows.
        let mut page_size = 1;
        loop {
            let mut writes = Vec::new();
            let mut journal_entries = 0;
            for job in self.jobs(queue, state, after, page_size).await? {
                let position = (job.due_at, job.sequence);
                let entries = job.journal_entries;
                let Some(write) = write_for(job) else { break };
                after = Some(position);
                writes.push(write);
                journal_entries += entries;
                if journal_entries >= JOURNAL_ENTRIES_PER_BATCH {
                    break;
                }
            }

            let is_last_page = writes.len() < page_size && journal_entries < JOURNAL_ENTRIES_PER_BATCH;
            if !writes.is_empty() {
                self.commit(writes).await?;
            }
            if is_last_page {
                return Ok(after);
            }
            page_size = DELETE_BATCH;
        }
    }
}

/// Each queue, with the most bytes that it may keep.
fn with_shares(
    queues: &[Collection],
    limit: FinishedLimit,
    size: fn(&Collection) -> u64,
) -> Vec<(&Collection, u64)> {
    let mut shares = Vec::with_capacity(queues.len());
    for neighbours in queues.chunk_by(|one, next| one.name.namespace() == next.name.namespace()) {
        let share = largest_share(neighbours.iter().map(size).collect(), limit);
        shares.extend(neighbours.iter().map(|queue| (queue, share)));
    }
    shares
}

/// What a namespace's smaller queues don't need is shared equally among the others.
fn largest_share(mut sizes: Vec<u64>, limit: FinishedLimit) -> u64 {
    sizes.sort_unstable();
    let mut left = limit.namespace_bytes;
    for (index, size) in sizes.iter().enumerate() {
        let size = limit.bytes.min(*size);
        let equal_share = left / (sizes.len() - index) as u64;
        if size > equal_share {
            return equal_share;
        }
        left -= size;
    }
    limit.bytes
}
