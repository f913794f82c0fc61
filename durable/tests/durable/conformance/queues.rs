use std::time::Duration;

use bytes::Bytes;
use fissile_durable::{
    CollectionKind::Queue, Dedup, Ending, Enqueue, Error, FinishedLimit, JobState, Name, Retry, Wakeup,
    Write, Written,
};
use fissile_test_wait::soon;
use futures_util::future::join_all;
use jiff::Timestamp;

use crate::fixture::{Fixture, HOUR, LEASE, claim, claimed, death, ids, name, success};

pub(super) async fn jobs_start_by_time_and_then_by_arrival(fixture: Fixture) {
    let queue = name("q");
    let due_at = fixture.store.clock().after(HOUR);
    let delayed = Enqueue { due_at: Some(due_at), ..Enqueue::new(&queue, "", "") };
    fixture.write(Write::Enqueue(delayed.clone())).await;
    let first = fixture.enqueue(&queue, "1").await;
    let second = fixture.enqueue(&queue, "2").await;
    let third = fixture.enqueue(&queue, "3").await;
    fixture.enqueue(&Name::new("bank", "q"), "elsewhere").await;

    let batch = fixture.claim(&queue, 2).await;
    assert_eq!(ids(&batch), [first, second]);
    assert_eq!(batch.jobs[1].body.as_deref(), Some(&b"2"[..]));
    assert_eq!(batch.next_due_at, Some(fixture.store.clock().now()));

    let lease = batch.jobs[1].job.lease();
    let retry = Retry { lease, due_at: Timestamp::UNIX_EPOCH, attempts: 1, outcome: "busy".into() };
    fixture.write(Write::Retry(retry)).await;
    let again = fixture.claim(&queue, 9).await;
    assert_eq!(ids(&again), [second, third]);
    assert_eq!((again.jobs[0].job.attempts, again.jobs[0].was_interrupted), (1, false));

    for running in [&batch.jobs[0], &again.jobs[0], &again.jobs[1]] {
        fixture.write(Write::Finish(running.job.lease(), success())).await;
    }
    let idle = fixture.claim(&queue, 9).await;
    assert_eq!((ids(&idle), idle.next_due_at), (vec![], Some(due_at)));
    fixture.advance(HOUR);
    let last = fixture.claim(&queue, 9).await;
    assert_eq!(ids(&last), [delayed.id]);
    fixture.write(Write::Finish(last.jobs[0].job.lease(), success())).await;
    assert_eq!(fixture.claim(&queue, 9).await.next_due_at, None);
}

pub(super) async fn a_lease_that_runs_out_passes_to_another_worker(fixture: Fixture) {
    let queue = name("q");
    let id = fixture.enqueue(&queue, "").await;
    let old = fixture.claim(&queue, 1).await.jobs[0].job.lease();

    // A lease that has run out can still be renewed, while nobody else has claimed the job.
    fixture.advance(2 * LEASE);
    assert_eq!(fixture.write(Write::Renew(old.clone(), LEASE)).await, Written::Done);
    let held = fixture.claim(&queue, 1).await;
    assert_eq!((ids(&held), held.next_due_at), (vec![], Some(fixture.store.clock().after(LEASE))));

    fixture.enqueue(&queue, "waits behind it").await;
    fixture.advance(LEASE);
    let taken = fixture.claim(&queue, 1).await;
    assert_eq!(ids(&taken), [id]);
    assert!(taken.jobs[0].was_interrupted);

    assert_eq!(fixture.write(Write::Renew(old.clone(), LEASE)).await, Written::Unchanged);
    assert_eq!(fixture.store.write(Write::Finish(old, success())).await, Err(Error::LeaseLost));
    let finish = Write::Finish(taken.jobs[0].job.lease(), success());
    fixture.write(finish.clone()).await;
    assert_eq!(fixture.store.write(finish).await, Err(Error::LeaseLost));
}

pub(super) async fn a_queue_runs_no_more_than_its_limit(fixture: Fixture) {
    let queue = name("q");
    for _ in 0..10 {
        fixture.enqueue(&queue, "").await;
    }
    let batches = join_all((0..4).map(|_| fixture.write(claim(&queue, 2, 3)))).await;
    let batches: Vec<_> = batches.into_iter().map(claimed).collect();
    assert_eq!(batches.iter().map(|batch| batch.jobs.len()).collect::<Vec<_>>(), [2, 1, 0, 0]);

    // A worker that is told to come back now would spin.
    let full = claimed(fixture.write(claim(&queue, 2, 3)).await);
    assert_eq!(full.next_due_at, Some(fixture.store.clock().after(LEASE)));
    let counters = fixture.counters(Queue, &queue).await;
    assert_eq!((counters.pending(), counters.running), (7, 3));
}

pub(super) async fn large_bodies_and_results_are_kept_whole(fixture: Fixture) {
    let queue = name("q");
    let mut content = vec![0; 10 << 20];
    fastrand::Rng::with_seed(1).fill(&mut content);
    let content = Bytes::from(content);
    let job = Enqueue::new(&queue, "header", content.clone());
    fixture.write(Write::Enqueue(job.clone())).await;

    let running = fixture.claim(&queue, 1).await.jobs.remove(0);
    assert_eq!(running.body, None);
    assert!(fixture.store.job_body(job.id).await.unwrap() == Some(content.clone()));

    fixture
        .write(Write::Finish(running.job.lease(), Ending { result: content.slice(1..), ..success() }))
        .await;
    assert_eq!(fixture.store.job_body(job.id).await, Ok(None));
    assert!(fixture.store.job_result(job.id).await.unwrap() == Some(content.slice(1..)));
    let finished = fixture.store.job(job.id).await.unwrap().unwrap();
    assert_eq!(
        (finished.state, &finished.header[..], &finished.outcome[..]),
        (JobState::Finished, &b"header"[..], &b"ok"[..])
    );
    assert_eq!(fixture.counters(Queue, &queue).await.bytes, 0);
}

pub(super) async fn simultaneous_duplicates_become_one_job(fixture: Fixture) {
    let queue = name("q");
    let keyed = |queue: &Name| {
        let dedup = Some(Dedup { key: "order-1".into(), window: Duration::from_secs(60) });
        Write::Enqueue(Enqueue { dedup, ..Enqueue::new(queue, "", "") })
    };
    let outcomes = join_all((0..20).map(|_| fixture.write(keyed(&queue)))).await;
    assert_eq!(outcomes.iter().filter(|written| **written == Written::Enqueued).count(), 1);
    assert_eq!(fixture.write(keyed(&name("other"))).await, Written::Enqueued);

    let first = fixture.claim(&queue, 9).await.jobs.remove(0).job;
    fixture.write(Write::Finish(first.lease(), success())).await;
    fixture.advance(Duration::from_secs(59));
    assert!(matches!(fixture.write(keyed(&queue)).await, Written::Duplicate(job) if job.id == first.id));
    fixture.advance(Duration::from_secs(1));
    assert_eq!(fixture.write(keyed(&queue)).await, Written::Enqueued);

    // A job that dies frees its key at once.
    let second = fixture.claim(&queue, 9).await.jobs.remove(0).job;
    fixture.write(Write::Finish(second.lease(), death())).await;
    assert_eq!(fixture.write(keyed(&queue)).await, Written::Enqueued);

    let same_id = Write::Enqueue(Enqueue { id: first.id, ..Enqueue::new(&queue, "", "") });
    assert!(matches!(fixture.write(same_id).await, Written::Duplicate(job) if job.id == first.id));
}

pub(super) async fn dead_jobs_are_listed_and_redriven(fixture: Fixture) {
    let mut dead = Vec::new();
    for queue in [name("a"), name("b"), Name::new("bank", "a"), name("a")] {
        let job = Enqueue { ending: Some(death()), ..Enqueue::new(&queue, "", "body") };
        dead.push((job.id, queue));
        fixture.write(Write::Enqueue(job)).await;
    }
    dead.sort();
    let list = async |namespace, queue, after, limit| {
        let jobs = fixture.store.dead_jobs(namespace, queue, after, limit).await.unwrap();
        jobs.into_iter().map(|job| (job.id, job.queue)).collect::<Vec<_>>()
    };
    assert_eq!(list(None, None, None, 9).await, dead);
    assert_eq!(list(None, None, Some(dead[0].0), 2).await, dead[1..3]);
    assert_eq!(list(Some("shop"), None, None, 9).await.len(), 3);
    assert_eq!(list(Some("shop"), Some("a"), None, 9).await.len(), 2);

    let (id, queue) = list(Some("bank"), None, None, 9).await.remove(0);
    fixture.advance(HOUR);
    assert_eq!(fixture.write(Write::Redrive(name("a"), id)).await, Written::Unchanged);
    assert_eq!(fixture.write(Write::Redrive(queue.clone(), id)).await, Written::Done);
    assert_eq!(fixture.write(Write::DeleteJob(queue.clone(), id)).await, Written::Unchanged);
    let running = fixture.claim(&queue, 1).await.jobs.remove(0);
    assert_eq!((running.job.attempts, running.job.queued_at), (0, fixture.store.clock().now()));
    assert_eq!(running.body.unwrap(), "body");
}

pub(super) async fn a_cancelled_job_loses_its_lease(fixture: Fixture) {
    let queue = name("q");
    let running = fixture.enqueue(&queue, "").await;
    let pending = fixture.enqueue(&queue, "").await;
    let lease = fixture.claim(&queue, 1).await.jobs[0].job.lease();

    let mut wakeups = fixture.store.subscribe();
    let cancel = |id| Write::Cancel(queue.clone(), id, Ending::default());
    assert_eq!(
        fixture.store.commit(vec![cancel(running), cancel(pending)]).await,
        Ok(vec![Written::Done; 2])
    );
    soon(async { while wakeups.next().await != Wakeup::Cancelled(queue.clone()) {} }).await;

    assert_eq!(fixture.write(cancel(running)).await, Written::Unchanged);
    assert_eq!(fixture.write(Write::Renew(lease, LEASE)).await, Written::Unchanged);
    assert_eq!(fixture.claim(&queue, 9).await.next_due_at, None);
}

pub(super) async fn sweeping_leaves_nothing_behind(fixture: Fixture) {
    let queue = name("q");
    let ended = |ending| Enqueue { ending: Some(ending), ..Enqueue::new(&queue, "", "body") };
    let mut jobs: Vec<_> = (0..1200).map(|_| ended(success())).collect();
    jobs.push(ended(death()));
    fixture.store.commit(jobs.iter().cloned().map(Write::Enqueue).collect()).await.unwrap();
    let sweep = async |jobs, bytes| {
        fixture.store.sweep(FinishedLimit { jobs, bytes, namespace_bytes: u64::MAX }).await.unwrap();
        let counters = fixture.counters(Queue, &queue).await;
        (counters.finished, counters.dead)
    };

    assert_eq!(sweep(2000, u64::MAX).await, (1200, 1));
    assert_eq!(sweep(100, u64::MAX).await, (100, 1));
    assert_eq!(fixture.store.job(jobs[1099].id).await, Ok(None));
    assert!(fixture.store.job_result(jobs[1100].id).await.unwrap().is_some());
    let half = fixture.counters(Queue, &queue).await.finished_bytes / 2;
    assert_eq!(sweep(100, half).await, (50, 1));

    fixture.advance(HOUR);
    assert_eq!(sweep(100, u64::MAX).await, (0, 1));
    fixture.advance(23 * HOUR);
    assert_eq!(sweep(100, u64::MAX).await, (0, 0));
    assert_eq!(fixture.store.collections(Queue, None).await, Ok(vec![]));
    assert_eq!(fixture.store.job_result(jobs[1199].id).await, Ok(None));
    assert_eq!(fixture.store.job_body(jobs[1200].id).await, Ok(None));
}

pub(super) async fn a_namespaces_largest_queues_give_up_their_results_first(fixture: Fixture) {
    let queues = [(name("a"), 2), (name("b"), 30), (name("c"), 50), (Name::new("bank", "d"), 20)];
    for (queue, count) in &queues {
        let finished = |_| Write::Enqueue(Enqueue { ending: Some(success()), ..Enqueue::new(queue, "", "") });
        fixture.store.commit((0..*count).map(finished).collect()).await.unwrap();
    }
    let one_job = fixture.counters(Queue, &name("a")).await.finished_bytes / 2;
    let limit = FinishedLimit { jobs: u64::MAX, bytes: u64::MAX, namespace_bytes: 22 * one_job };
    fixture.store.sweep(limit).await.unwrap();

    let left = fixture.store.collections(Queue, None).await.unwrap();
    assert_eq!(left.iter().map(|queue| queue.finished).collect::<Vec<_>>(), [20, 2, 10, 10]);
    assert_eq!(fixture.store.collections_with_prefix(Queue, None, "b").await.unwrap(), left[2..3]);
}

pub(super) async fn large_results_go_before_their_jobs(fixture: Fixture) {
    let queue = name("q");
    let ending = Ending { result: vec![0; 100_000].into(), ..success() };
    let jobs: Vec<_> =
        (0..5).map(|_| Enqueue { ending: Some(ending.clone()), ..Enqueue::new(&queue, "", "") }).collect();
    fixture.store.commit(jobs.iter().cloned().map(Write::Enqueue).collect()).await.unwrap();
    fixture.store.sweep(FinishedLimit { jobs: 9, bytes: 250_000, namespace_bytes: u64::MAX }).await.unwrap();

    for (job, expected) in jobs.iter().zip([0, 0, 0, 100_000, 100_000]) {
        assert_eq!(fixture.store.job(job.id).await.unwrap().unwrap().result_bytes, expected);
        assert_eq!(
            fixture.store.job_result(job.id).await.unwrap().unwrap_or_default().len() as u64,
            expected
        );
    }
    assert_eq!(fixture.counters(Queue, &queue).await.result_bytes, 200_000);
}
