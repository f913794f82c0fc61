//! Claims one workflow's runs as they fall due, and renews the leases of those that this daemon holds.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{collections::HashMap, sync::Arc, time::Duration};

use fissile_durable::{Claim, Error, Job, JobId, Lease, Name, Write, Written};
use fissile_invoke::RetryPolicy;
use jiff::Timestamp;
use tokio::sync::{Notify, Semaphore};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::{LEASE_TIME, calls::Caller, execution::execute};
use crate::workflows::Workflows;

/// How many runs of one workflow a daemon holds.
const MAX_HELD_RUNS: usize = 256;
/// A small claim leaves some of a burst to other daemons.
const MAX_RUNS_PER_CLAIM: usize = 64;
const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);

/// What a lane's executions share.
#[derive(Clone)]
pub(super) struct LaneShared {
    pub(super) caller: Arc<Caller>,
    /// A run needs one to stay in memory while it only waits, so that such runs can't fill the lane.
    pub(super) idle_slots: Arc<Semaphore>,
}

/// How the driver passes wake-ups to a lane.
#[derive(Default)]
pub(super) struct Signals {
    has_work: AtomicBool,
    changed: Notify,
}

impl Signals {
    pub(super) fn announce_work(&self) {
        self.has_work.store(true, Ordering::SeqCst);
        self.changed.notify_one();
    }

    pub(super) fn take_work(&self) -> bool {
        self.has_work.swap(false, Ordering::SeqCst)
    }
}

struct Lane {
    workflows: Workflows,
    shared: LaneShared,
    queue: Name,
    stop: CancellationToken,
    held: HashMap<JobId, (Lease, AbortHandle)>,
    executions: JoinSet<JobId>,
    /// When a claim may next find a run. It is `None` if the queue has none.
    claim_at: Option<Timestamp>,
    renew_at: Timestamp,
}

/// Returns once the workflow has no unfinished run, or the daemon is stopping and holds none.
pub(super) async fn work_through(
    workflows: Workflows,
    caller: Caller,
    queue: Name,
    signals: Arc<Signals>,
    stop: CancellationToken,
) {
    let clock = workflows.store().clock().clone();
    let mut lane = Lane {
        workflows,
        shared: LaneShared {
            caller: Arc::new(caller),
            idle_slots: Arc::new(Semaphore::new(MAX_HELD_RUNS / 2)),
        },
        queue,
        stop: stop.clone(),
        held: HashMap::new(),
        executions: JoinSet::new(),
        claim_at: Some(Timestamp::MIN),
        renew_at: Timestamp::MIN,
    };

    let mut faults = 0;
    loop {
        while let Some(ended) = lane.executions.try_join_next_with_id() {
            lane.release(ended);
        }
        if signals.take_work() {
            lane.claim_at = Some(Timestamp::MIN);
        }
        if lane.held.is_empty() && (lane.claim_at.is_none() || stop.is_cancelled()) {
            return;
        }

        let claim_at = lane.claim_at.filter(|_| lane.room() > 0);
        let renew_at = Some(lane.renew_at).filter(|_| !lane.held.is_empty());
        let due_at = claim_at.into_iter().chain(renew_at).min().unwrap_or(Timestamp::MAX);
        if due_at > clock.now() {
            tokio::select! {
                Some(ended) = lane.executions.join_next_with_id() => lane.release(ended),
                () = signals.changed.notified() => {}
                () = clock.sleep_until(due_at) => {}
                () = stop.cancelled(), if lane.held.is_empty() => {}
            }
        } else if lane.renew_and_claim(clock.now()).await.is_ok() {
            faults = 0;
        } else {
            // The store has logged the cause.
            faults += 1;
            tokio::time::sleep(RetryPolicy::fault_delay(faults)).await;
        }
    }
}

impl Lane {
    fn room(&self) -> usize {
        if self.stop.is_cancelled() {
            return 0;
        }
        MAX_HELD_RUNS.saturating_sub(self.held.len()).min(MAX_RUNS_PER_CLAIM)
    }

    async fn renew_and_claim(&mut self, now: Timestamp) -> Result<(), Error> {
        // Renewals come before the claim, which would otherwise take our own overdue runs.
        let renews = self.renew_at <= now;
        let mut writes = Vec::new();
        let mut renewed_tasks = Vec::new();
        for (lease, task) in self.held.values().filter(|_| renews) {
            writes.push(Write::Renew(lease.clone(), LEASE_TIME));
            renewed_tasks.push(task.clone());
        }
        let max_jobs = self.room();
        if max_jobs > 0 && self.claim_at.is_some_and(|time| time <= now) {
            let queue = self.queue.clone();
            writes.push(Write::Claim(Claim {
                queue,
                max_jobs,
                max_running: u64::MAX,
                lease_time: LEASE_TIME,
            }));
        }

        let mut written = self.workflows.store().commit(writes).await?;
        for (task, renewal) in renewed_tasks.iter().zip(&written) {
            // The run has been given back, or another daemon has it and makes its calls.
            if *renewal == Written::Unchanged {
                task.abort();
            }
        }
        if renews {
            self.shared.caller.note_renewal(now.checked_add(LEASE_TIME).unwrap_or(Timestamp::MAX));
            self.renew_at = now.checked_add(RENEWAL_INTERVAL).unwrap_or(Timestamp::MAX);
        }
        if let Some(Written::Claimed(claimed)) = written.pop() {
            self.claim_at = claimed.next_due_at;
            claimed.jobs.into_iter().for_each(|claimed| self.start(claimed.job));
        }
        Ok(())
    }

    fn start(&mut self, job: Job) {
        let id = job.id;
        let lease = job.lease();
        let execution = execute(self.workflows.clone(), Some(self.shared.clone()), job, self.stop.clone());
        let task = self.executions.spawn(async move {
            execution.await;
            id
        });
        // An earlier execution of the run has given it back or lost it, and may not have returned yet.
        if let Some((_, earlier)) = self.held.insert(id, (lease, task)) {
            earlier.abort();
        }
    }

    /// After a panic, the run's lease runs out, and the run is claimed again.
    fn release(&mut self, ended: Result<(Id, JobId), JoinError>) {
        match ended {
            Ok((task, id)) if self.held.get(&id).is_some_and(|(_, held)| held.id() == task) => {
                self.held.remove(&id);
            }
            Ok(_) => {}
            Err(error) => self.held.retain(|_, (_, held)| held.id() != error.id()),
        }
    }
}
