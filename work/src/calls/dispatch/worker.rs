//! Works through one lane. Each of its transactions settles the attempts that are over, renews the other
//! leases if that is due, and claims more jobs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{sync::Arc, time::Duration};

use ::metrics::Histogram;
use fissile_durable::{Claim, Claimed, Clock, Error, JobId, Name, Write, Written};
use fissile_invoke::RetryPolicy;
use fissile_resources::{ExecutorType, Function, InvocationPolicy};
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::{sync::Notify, time::Instant};

use super::attempt;
use super::leases::{LEASE_TIME, Leases};
use super::pause::Pause;
use super::shared::{LaneShared, Shared, Slots};
use crate::calls::missing::Missing;
use crate::calls::{lane::Lane, metrics};
use crate::topics;

const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
/// It bounds a transaction, and so the wait of other lanes' commits.
const MAX_JOBS_PER_CLAIM: usize = 256;
/// Leases are not renewed while the worker waits for the resource store.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

/// How the dispatcher passes wake-ups to a worker.
#[derive(Default)]
pub(super) struct Signals {
    has_work: AtomicBool,
    may_have_lost_lease: AtomicBool,
    changed: Notify,
}

impl Signals {
    pub(super) fn announce_work(&self) {
        self.has_work.store(true, Ordering::SeqCst);
        self.changed.notify_one();
    }

    pub(super) fn check_leases(&self) {
        self.may_have_lost_lease.store(true, Ordering::SeqCst);
        self.changed.notify_one();
    }

    pub(super) fn take_work(&self) -> bool {
        self.has_work.swap(false, Ordering::SeqCst)
    }
}

pub(super) struct Worker {
    shared: Arc<Shared>,
    lane_shared: Arc<LaneShared>,
    clock: Clock,
    queue: Name,
    lane: Lane,
    signals: Arc<Signals>,
    leases: Leases,
    slots: Slots,
    pause: Pause,
    /// When a claim may next find a job. It is `None` if the queue has none.
    claim_at: Option<Timestamp>,
    /// Leases run out by the wall clock, which also counts the time that the machine was suspended.
    renew_at: Timestamp,
    wait_seconds: Histogram,
}

impl Worker {
    pub(super) fn new(shared: Arc<Shared>, queue: Name, lane: Lane, signals: Arc<Signals>) -> Self {
        Self {
            clock: shared.work.store().clock().clone(),
            lane_shared: Arc::new(shared.for_lane()),
            slots: shared.slots(),
            wait_seconds: metrics::wait(&queue),
            shared,
            queue,
            lane,
            signals,
            leases: Leases::default(),
            pause: Pause::default(),
            claim_at: Some(Timestamp::MIN),
            renew_at: Timestamp::MIN,
        }
    }

    /// Returns once the queue has no pending or running job, or the daemon is stopping and none is held.
    pub(super) async fn run(mut self) {
        let mut failures = 0;
        loop {
            if self.signals.take_work() {
                self.claim_at = Some(Timestamp::MIN);
            }
            if self.signals.may_have_lost_lease.swap(false, Ordering::SeqCst) {
                self.renew_at = Timestamp::MIN;
            }
            if self.leases.is_empty() && (self.claim_at.is_none() || self.shared.stop.is_cancelled()) {
                return;
            }

            // These are read first. A time that passes during `commit_next` is then still waited for.
            let claim_at = self.claim_at.filter(|time| *time > self.clock.now());
            let paused_until = self.pause.until();
            let committed = self.commit_next().await;
            self.slots.resize(self.leases.len());
            match committed {
                Ok(true) => {
                    failures = 0;
                    self.shared.activity.notify_one();
                }
                Ok(false) => self.wait(claim_at, paused_until).await,
                // The store has logged the cause.
                Err(_) => {
                    failures += 1;
                    tokio::time::sleep(RetryPolicy::fault_delay(failures)).await;
                }
            }
        }
    }

    /// Waits until there may be something to commit. A claim that is due already has had no room. Room that
    /// other lanes free is noticed at the next renewal.
    async fn wait(&mut self, claim_at: Option<Timestamp>, paused_until: Option<Instant>) {
        let is_idle = self.leases.is_empty();
        tokio::select! {
            () = self.leases.attempt_over() => {}
            () = self.signals.changed.notified() => {}
            () = self.clock.sleep_until(claim_at.unwrap_or_default()), if claim_at.is_some() => {}
            () = self.clock.sleep_until(self.renew_at), if !is_idle => {}
            () = tokio::time::sleep_until(paused_until.unwrap_or_else(Instant::now)), if paused_until.is_some() => {}
            () = self.shared.stop.cancelled(), if is_idle => {}
        }
    }

    /// Commits one transaction, and says whether there was anything to put in it.
    async fn commit_next(&mut self) -> Result<bool, Error> {
        self.leases.gather().await;
        let max_running = self.max_running().await;
        let settled = self.leases.next_batch();
        let mut writes = Vec::new();
        for id in &settled {
            writes.extend(self.leases.settlement_writes(*id));
            if let Some(finding) = self.leases.finding(*id) {
                self.pause.note(finding, &self.queue);
            }
            self.claim_at = Some(Timestamp::MIN);
        }

        // Renewals come before the claim, which would otherwise take our own overdue jobs.
        let now = self.clock.now();
        let renews_all = self.renew_at <= now || settled.len() == self.leases.len();
        let (renewed, renewals) =
            if renews_all { self.leases.renewals(&settled) } else { Default::default() };
        let first_renewal = writes.len();
        writes.extend(renewals);

        let max_jobs = self.room(max_running, self.leases.len() - settled.len(), now);
        if max_jobs > 0 {
            let max_running = max_running as u64;
            let queue = self.queue.clone();
            writes.push(Write::Claim(Claim { queue, max_jobs, max_running, lease_time: LEASE_TIME }));
        }
        if writes.is_empty() {
            return Ok(false);
        }

        let mut written = match topics::commit(&self.shared.work, writes).await {
            Ok(written) => written,
            Err(error) if settled.is_empty() || matches!(error, Error::Unavailable(_)) => return Err(error),
            Err(_) => return self.settle_separately(&settled).await.map(|()| true),
        };
        settled.into_iter().for_each(|id| self.report_settled(id));
        for (id, renewal) in renewed.into_iter().zip(&written[first_renewal..]) {
            if *renewal == Written::Unchanged {
                self.leases.release(id);
                self.claim_at = Some(Timestamp::MIN);
            }
        }
        if renews_all {
            self.renew_at = now.checked_add(RENEWAL_INTERVAL).unwrap_or(Timestamp::MAX);
        }
        if let Some(Written::Claimed(claimed)) = written.pop() {
            self.start(claimed);
        }
        Ok(true)
    }

    /// One refusal has failed a whole batch. This finds out whose it was.
    async fn settle_separately(&mut self, settled: &[JobId]) -> Result<(), Error> {
        let commit =
            |id: &JobId| topics::commit(&self.shared.work, self.leases.settlement_writes(*id).collect());
        let results = join_all(settled.iter().map(commit)).await;

        let mut overall = Ok(());
        for (id, result) in settled.iter().copied().zip(results) {
            match result {
                Ok(_) => self.report_settled(id),
                Err(error @ Error::Unavailable(_)) => overall = Err(error),
                // The job has been cancelled or claimed by another, or an earlier try was committed after all.
                Err(Error::LeaseLost) => _ = self.leases.release(id),
                Err(_) if self.leases.fall_back(id) => {}
                Err(_) => _ = self.leases.release(id),
            }
        }
        overall
    }

    fn report_settled(&mut self, id: JobId) {
        if let Some((job, settlement)) = self.leases.release(id) {
            settlement.report(&job);
        }
    }

    /// How many jobs to claim now, beside the `kept` ones.
    fn room(&mut self, max_running: usize, kept: usize, now: Timestamp) -> usize {
        if self.shared.stop.is_cancelled() || self.claim_at.is_none_or(|time| time > now) {
            return 0;
        }
        let wanted = max_running.saturating_sub(kept).min(self.pause.allowance()).min(MAX_JOBS_PER_CLAIM);
        self.slots.resize(kept + wanted).saturating_sub(kept)
    }

    fn start(&mut self, claimed: Claimed) {
        self.claim_at = claimed.next_due_at;
        for claimed in claimed.jobs {
            if self.leases.adopt(&claimed) {
                continue;
            }
            self.pause.note_start();
            let job = claimed.job.clone();
            let attempt = attempt::run(
                self.shared.clone(),
                self.lane_shared.clone(),
                self.lane.clone(),
                claimed,
                self.wait_seconds.clone(),
            );
            self.leases.start(job, attempt);
        }
    }

    /// How many of the lane's calls may run at once, on all daemons together.
    async fn max_running(&self) -> usize {
        let Lane::Function(name) = &self.lane else { return 1 };
        let (work, namespace) = (&self.shared.work, self.queue.namespace());
        if let Some(function) = work.functions().get(namespace, name) {
            return concurrency(&function) as usize;
        }
        let lookup = async {
            match self.lane_shared.targets.what_is_missing(work, namespace, name, Timestamp::MIN).await? {
                Missing::Function => Ok(None),
                _ => work.functions().find(namespace, name).await,
            }
        };
        match tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await {
            Ok(Ok(Some(function))) => concurrency(&function) as usize,
            // The calls of a deleted function are on their way to the dead letters.
            Ok(Ok(None)) => MAX_JOBS_PER_CLAIM,
            Ok(Err(_)) | Err(_) => 1,
        }
    }
}

/// More calls than the function has room for would only wait in the router, and be refused there.
fn concurrency(function: &Function) -> u32 {
    let spec = &function.spec;
    let wanted = match &spec.invocation {
        Some(policy) => policy.effective_max_concurrency(),
        None => InvocationPolicy::default().effective_max_concurrency(),
    };
    if spec.executor() != ExecutorType::Poolmgr {
        return wanted;
    }
    let per_instance = if spec.once_only { 1 } else { spec.effective_requests_per_pod() };
    wanted.min(spec.effective_concurrency().saturating_mul(per_instance))
}
