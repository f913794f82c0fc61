//! The jobs that one worker holds, from their claim until their settlement has been committed.

use std::{collections::HashMap, panic::resume_unwind, time::Duration};

use fissile_durable::{ClaimedJob, Job, JobId, Write};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};

use super::settlement::{Finding, Settlement};

pub(super) const LEASE_TIME: Duration = Duration::from_secs(15);
/// One transaction takes settlements until their results are this large.
const BATCH_RESULT_BYTES: usize = 4 << 20;
/// A lane with at least this many calls in flight waits for this long for more outcomes to share a commit.
const BUSY_LANE_CALLS: usize = 8;
const GATHER_TIME: Duration = Duration::from_millis(3);

#[derive(Default)]
pub(super) struct Leases {
    held: HashMap<JobId, Held>,
    attempts: JoinSet<(JobId, Settlement)>,
}

struct Held {
    job: Job,
    attempt: AbortHandle,
    /// Set once the attempt is over.
    settlement: Option<Settlement>,
}

impl Leases {
    pub(super) fn len(&self) -> usize {
        self.held.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn start(&mut self, job: Job, attempt: impl Future<Output = Settlement> + Send + 'static) {
        let id = job.id;
        self.release(id);
        let attempt = self.attempts.spawn(async move { (id, attempt.await) });
        self.held.insert(id, Held { job, attempt, settlement: None });
    }

    /// If the daemon stalls between deciding on a claim and committing it, the claim can bring a job that is
    /// still running here. That attempt then goes on under the new lease.
    pub(super) fn adopt(&mut self, claimed: &ClaimedJob) -> bool {
        let Some(held) = self.held.get_mut(&claimed.job.id) else { return false };
        let is_same_attempt = claimed.was_interrupted && claimed.job.starts == held.job.starts + 1;
        if is_same_attempt {
            held.job = claimed.job.clone();
        }
        is_same_attempt
    }

    /// Forgets a job, and drops its attempt if that is still going on.
    pub(super) fn release(&mut self, id: JobId) -> Option<(Job, Settlement)> {
        let held = self.held.remove(&id)?;
        held.attempt.abort();
        Some((held.job, held.settlement?))
    }

    /// Waits until an attempt is over. It may be cancelled.
    pub(super) async fn attempt_over(&mut self) {
        match self.attempts.join_next_with_id().await {
            Some(joined) => self.record(joined),
            None => std::future::pending().await,
        }
    }

    /// Once an attempt of a busy lane is over, waits briefly until half of them are. The others keep the
    /// function at work meanwhile, and a commit costs far more than one more outcome in it.
    pub(super) async fn gather(&mut self) {
        self.record_finished_attempts();
        let held = self.held.len();
        if held < BUSY_LANE_CALLS || self.attempts.len() >= held {
            return;
        }
        let until_half_are_over = async {
            while self.attempts.len() > held / 2 {
                self.attempt_over().await;
            }
        };
        _ = tokio::time::timeout(GATHER_TIME, until_half_are_over).await;
    }

    fn record_finished_attempts(&mut self) {
        while let Some(joined) = self.attempts.try_join_next_with_id() {
            self.record(joined);
        }
    }

    fn record(&mut self, joined: Result<(Id, (JobId, Settlement)), JoinError>) {
        match joined {
            Ok((task, (id, settlement))) => {
                // The job may have been lost, and even claimed again, since this attempt began.
                if let Some(held) = self.held.get_mut(&id).filter(|held| held.attempt.id() == task) {
                    held.settlement = Some(settlement);
                }
            }
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            Err(_) => {}
        }
    }

    pub(super) fn finding(&self, id: JobId) -> Option<&Finding> {
        Some(&self.held.get(&id)?.settlement.as_ref()?.finding)
    }

    /// The jobs to settle in the next transaction.
    pub(super) fn next_batch(&mut self) -> Vec<JobId> {
        self.record_finished_attempts();
        let mut batch = Vec::new();
        let mut bytes = 0;
        for (id, held) in &self.held {
            if let Some(settlement) = held.settlement.as_ref().filter(|_| bytes < BATCH_RESULT_BYTES) {
                bytes += settlement.result_bytes();
                batch.push(*id);
            }
        }
        batch
    }

    pub(super) fn settlement_writes(&self, id: JobId) -> impl Iterator<Item = Write> {
        let settled = self.held.get(&id).and_then(|held| Some(held.settlement.as_ref()?.writes(&held.job)));
        settled.into_iter().flatten()
    }

    /// Replaces a settlement that has been refused with its fallback, or else with itself less its
    /// consequences. Says whether there was anything to replace it with.
    pub(super) fn fall_back(&mut self, id: JobId) -> bool {
        let Some(settlement) = self.held.get_mut(&id).and_then(|held| held.settlement.as_mut()) else {
            return false;
        };
        if let Some(fallback) = settlement.fallback.take() {
            *settlement = *fallback;
            return true;
        }
        tracing::error!("the store refuses what follows from the call {id}, which is left out");
        !std::mem::take(&mut settlement.consequences).is_empty()
    }

    /// A renewal for every job but these.
    pub(super) fn renewals(&self, except: &[JobId]) -> (Vec<JobId>, Vec<Write>) {
        let renewed = self.held.iter().filter(|(id, _)| !except.contains(id));
        renewed.map(|(id, held)| (*id, Write::Renew(held.job.lease(), LEASE_TIME))).unzip()
    }
}
