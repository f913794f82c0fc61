//! Deletes what has expired, so that the disk levels off.

use std::time::Duration;

use crate::error::Error;
use crate::model::{Collection, CollectionKind, JobState};
use crate::store::{DELETE_BATCH, Store};
use crate::write::Write;

const SWEEP_PERIOD: Duration = Duration::from_secs(30);

/// How much of its finished jobs each queue keeps. Beyond that, those that expire first go early.
#[derive(Clone, Copy, Debug)]
pub struct FinishedLimit {
    /// The most finished jobs.
    pub jobs: u64,
    /// The most bytes of them.
    pub bytes: u64,
    /// The most bytes of them in all of a namespace's queues. The largest queues give way first.
    pub namespace_bytes: u64,
}

impl Store {
    /// Sweeps twice a minute, and sooner while large results pile up. Every process that finishes jobs
    /// should run it.
    pub async fn sweep_forever(&self, limit: FinishedLimit) {
        let mut unswept = self.unswept_result_bytes.subscribe();
        loop {
            self.unswept_result_bytes.send_replace(0);
            if let Err(error) = self.sweep(limit).await {
                tracing::debug!("expired work is left for the next sweep: {error}");
            }
            let piled_up = async { _ = unswept.wait_for(|bytes| *bytes > limit.bytes / 4).await };
            _ = tokio::time::timeout(SWEEP_PERIOD, piled_up).await;
        }
    }

    /// Deletes expired keys, expired jobs, and finished jobs beyond the limit.
    pub async fn sweep(&self, limit: FinishedLimit) -> Result<(), Error> {
        while self.delete_expired_keys(None).await? == DELETE_BATCH {}

        let queues = self.collections(CollectionKind::Queue, None).await?;
        for queues in queues.chunk_by(|one, next| one.name.namespace() == next.name.namespace()) {
            let max_bytes = bytes_per_queue(queues, limit);
            for queue in queues {
                if queue.finished > 0 {
                    let excess_jobs = queue.finished.saturating_sub(limit.jobs);
                    let excess_bytes = queue.finished_bytes.saturating_sub(max_bytes);
                    self.sweep_jobs(queue, JobState::Finished, excess_jobs, excess_bytes).await?;
                }
                if queue.dead > 0 {
                    self.sweep_jobs(queue, JobState::Dead, 0, 0).await?;
                }
            }
        }
        Ok(())
    }

    async fn sweep_jobs(
        &self,
        queue: &Collection,
        state: JobState,
        mut excess_jobs: u64,
        mut excess_bytes: u64,
    ) -> Result<(), Error> {
        // Most queues have nothing to delete, which their first job shows.
        let mut page_size = 1;
        let mut after = None;
        loop {
            let now = self.clock().now();
            let mut writes = Vec::new();
            for job in self.jobs(&queue.name, state, after, page_size).await? {
                if job.due_at > now && excess_jobs == 0 && excess_bytes == 0 {
                    break;
                }
                excess_jobs = excess_jobs.saturating_sub(1);
                excess_bytes = excess_bytes.saturating_sub(job.counted_bytes());
                after = Some((job.due_at, job.sequence));
                writes.push(Write::DeleteJob(job.queue, job.id));
            }

            let is_last_page = writes.len() < page_size;
            if !writes.is_empty() {
                self.commit(writes).await?;
            }
            if is_last_page {
                return Ok(());
            }
            page_size = DELETE_BATCH;
        }
    }
}

/// The most finished bytes that each of a namespace's queues may keep. What the smaller ones don't need
/// is shared equally among the others.
fn bytes_per_queue(queues: &[Collection], limit: FinishedLimit) -> u64 {
    let mut sizes: Vec<u64> = queues.iter().map(|queue| queue.finished_bytes.min(limit.bytes)).collect();
    sizes.sort_unstable();
    let mut left = limit.namespace_bytes;
    for (index, size) in sizes.iter().enumerate() {
        let equal_share = left / (sizes.len() - index) as u64;
        if *size > equal_share {
            return equal_share;
        }
        left -= size;
    }
    limit.bytes
}
