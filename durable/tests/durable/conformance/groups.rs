//! Random transactions, committed many at a time, against the same ones committed singly in memory.

use std::time::Duration;

use fastrand::Rng;
use fissile_durable::{
    Claim, CollectionKind, Dedup, Enqueue, Error, Increment, JobId, JobState, Lease, Name, Put, Quota, Retry,
    Store, Write, Written,
};
use futures_util::future::join_all;
use jiff::Timestamp;

use crate::fixture::{Fixture, LEASE, append, claim, death, success};

const QUOTA: Quota = Quota { items: 25, ..Quota::UNLIMITED };

pub(super) async fn a_group_does_what_its_transactions_would_do_one_by_one(fixture: Fixture) {
    let store = &fixture.store;
    let reference = Store::in_memory(store.clock().clone()).unwrap();
    let mut writes = RandomWrites { random: Rng::with_seed(17), jobs: Vec::new(), leases: Vec::new() };
    let mut claimed_jobs = 0;

    for round in 0..120 {
        let group = writes.group(store);
        let outcomes = join_all(group.iter().map(|writes| store.commit(writes.clone()))).await;

        for (transaction, outcome) in group.iter().zip(outcomes) {
            let Ok(written) = outcome else {
                assert_eq!(reference.commit(transaction.clone()).await, outcome, "round {round}");
                continue;
            };
            // In a group, a claim may take fewer jobs than it would alone, but then it says to come back.
            let mut expected = reference.commit(limit_claims(transaction, &written)).await.unwrap();
            for (alone, in_group) in expected.iter_mut().zip(&written) {
                if let (Written::Claimed(alone), Written::Claimed(in_group)) = (alone, in_group) {
                    alone.next_due_at = in_group.next_due_at;
                    writes.leases.extend(in_group.jobs.iter().map(|claimed| claimed.job.lease()));
                    claimed_jobs += in_group.jobs.len();
                }
            }
            if let (Some(Write::Claim(claim)), Some(Written::Claimed(claimed))) =
                (transaction.last(), written.last())
                && let Some(due_at) = next_claimable(&reference, claim).await
            {
                assert!(claimed.next_due_at.is_some_and(|told| told <= due_at), "round {round}");
            }
            assert_eq!(written, expected, "round {round}");
        }
        fixture.advance(Duration::from_secs(writes.random.u64(0..6)));
    }

    assert!(claimed_jobs > 100, "{claimed_jobs}");
    assert_eq!(contents(store).await, contents(&reference).await);
}

/// When the same claim would next find a job.
async fn next_claimable(store: &Store, claim: &Claim) -> Option<Timestamp> {
    let running = store.jobs(&claim.queue, JobState::Running, None, usize::MAX).await.unwrap();
    let has_free_slot = (running.len() as u64) < claim.max_running;
    let pending =
        store.jobs(&claim.queue, JobState::Pending, None, usize::from(has_free_slot)).await.unwrap();
    running.iter().chain(&pending).map(|job| job.due_at.max(store.clock().now())).min()
}

fn limit_claims(transaction: &[Write], written: &[Written]) -> Vec<Write> {
    let mut transaction = transaction.to_vec();
    for (write, written) in transaction.iter_mut().zip(written) {
        if let (Write::Claim(claim), Written::Claimed(claimed)) = (write, written) {
            claim.max_jobs = claimed.jobs.len();
        }
    }
    transaction
}

/// Everything in the store. It also checks each counter against the rows that it counts.
pub(crate) async fn contents(store: &Store) -> Result<Vec<String>, Error> {
    let mut lines = Vec::new();
    for queue in store.collections(CollectionKind::Queue, None).await? {
        for (state, count) in [
            (JobState::Pending, queue.pending()),
            (JobState::Running, queue.running),
            (JobState::Finished, queue.finished),
            (JobState::Dead, queue.dead),
        ] {
            let jobs = store.jobs(&queue.name, state, None, usize::MAX).await?;
            assert_eq!(jobs.len() as u64, count);
            for job in jobs {
                let blobs = (store.job_body(job.id).await?, store.job_result(job.id).await?);
                lines.push(format!("{job:?} {blobs:?}"));
            }
        }
        let counters = [queue.bytes, queue.last_number, queue.finished_bytes, queue.result_bytes];
        lines.push(format!("{} {counters:?}", queue.name));
    }
    for log in store.collections(CollectionKind::Log, None).await? {
        let events = store.events(&log.name, 0, usize::MAX).await?;
        assert_eq!(events.iter().map(|event| event.counted_bytes).sum::<u64>(), log.bytes);
        lines.push(format!("{log:?} {events:?}"));
    }
    for keyspace in store.collections(CollectionKind::Keyspace, None).await? {
        let entries = store.entries(&keyspace.name, "", None, usize::MAX).await?;
        lines.push(format!("{keyspace:?} {entries:?}"));
    }
    Ok(lines)
}

pub(crate) struct RandomWrites {
    pub(crate) random: Rng,
    pub(crate) jobs: Vec<(Name, JobId)>,
    pub(crate) leases: Vec<Lease>,
}

impl RandomWrites {
    pub(crate) fn group(&mut self, store: &Store) -> Vec<Vec<Write>> {
        let mut group = Vec::new();
        for _ in 0..self.random.usize(1..25) {
            let length = self.random.usize(1..4);
            let transaction: Vec<_> = (0..length).filter_map(|_| self.write(store)).collect();
            // A transaction with a key that meets a quota is submitted again, which would change its turn.
            let has_quota = transaction.iter().any(|write| matches!(write, Write::Enqueue(_)));
            let is_keyed = |write: &Write| {
                matches!(write, Write::Put(_) | Write::Increment(_) | Write::Delete { .. } | Write::Clear(_))
            };
            group.push(transaction.into_iter().filter(|write| !(has_quota && is_keyed(write))).collect());
        }
        group
    }

    fn write(&mut self, store: &Store) -> Option<Write> {
        let random = &mut self.random;
        let name = Name::new(random.choice(["shop", "bank"])?, random.choice(["a", "b"])?);
        let key = random.choice(["x", "y", "z"])?.to_owned();
        let text = random.choice(["", "7", "some text"])?;
        let soon = store.clock().after(Duration::from_secs(random.u64(0..10)));
        let time_to_live = random.bool().then_some(LEASE);
        let expected_version = (random.u8(..5) == 0).then(|| random.u64(0..3));
        let job = random.choice(self.jobs.iter().rev().take(60)).cloned();
        let lease = random.choice(self.leases.iter().rev().take(12)).cloned();

        Some(match random.u8(..22) {
            0..5 => {
                let mut enqueue = Enqueue::new(&name, "header", text);
                enqueue.due_at = random.bool().then_some(soon);
                enqueue.dedup = (random.u8(..4) == 0).then(|| Dedup { key: key.into(), window: LEASE });
                enqueue.quota = Some(QUOTA);
                self.jobs.push((name, enqueue.id));
                Write::Enqueue(enqueue)
            }
            5..8 => claim(&name, random.usize(0..4), 6),
            8 => Write::Renew(lease?, LEASE),
            9 => Write::Retry(Retry { lease: lease?, due_at: soon, attempts: 1, outcome: text.into() }),
            10..12 => Write::Finish(lease?, if random.u8(..5) == 0 { death() } else { success() }),
            12 => job.map(|(queue, id)| Write::Cancel(queue, id, success()))?,
            13 => job.map(|(queue, id)| Write::Redrive(queue, id))?,
            14 if random.bool() => job.map(|(queue, id)| Write::DeleteResult(queue, id))?,
            14 => job.map(|(queue, id)| Write::DeleteJob(queue, id))?,
            15 => append(&name, text),
            16 if random.bool() => Write::Trim(name, random.u64(0..20)),
            16 => Write::DeleteLog(name),
            17..19 => Write::Put(Put { expected_version, time_to_live, ..Put::new(&name, key, text) }),
            19 => Write::Increment(Increment { keyspace: name, key, by: 1, time_to_live, quota: None }),
            20 => Write::Delete { keyspace: name, key, expected_version },
            _ => Write::Clear(name),
        })
    }
}
