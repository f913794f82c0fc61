use bytes::Bytes;
use fissile_durable::{
    CollectionKind::Queue, Enqueue, Error, Job, JobId, JobState, Message, Name, Progress, Quota, Retry,
    Wakeup, Write, Written,
};

use crate::fixture::{Fixture, HOUR, LEASE, claimed, ids, name, success};

async fn start(fixture: &Fixture, queue: &Name) -> Job {
    let job = Enqueue { journal_entry: Some("first".into()), ..Enqueue::new(queue, "header", "") };
    fixture.write(Write::Enqueue(job)).await;
    fixture.claim(queue, 1).await.jobs.remove(0).job
}

fn progress(job: &Job, expected_entries: Option<u64>, entry: impl Into<Bytes>) -> Write {
    let entry = Some(entry.into());
    Write::Progress(Progress {
        lease: job.lease(),
        expected_entries,
        entry,
        outcome: "going".into(),
        is_announced: false,
    })
}

fn message(job: &Job) -> Message {
    Message { queue: job.queue.clone(), id: job.id, entry: "news".into(), reopens: false, quota: None }
}

pub(super) async fn a_journal_is_read_counted_and_deleted_with_its_job(fixture: Fixture) {
    let queue = name("runs");
    let job = start(&fixture, &queue).await;
    let bytes_before = fixture.counters(Queue, &queue).await.bytes;
    assert_eq!(fixture.write(progress(&job, Some(1), "second")).await, Written::Appended(2));
    assert_eq!(fixture.counters(Queue, &queue).await.bytes, bytes_before + 6);
    assert_eq!(fixture.store.job(job.id).await.unwrap().unwrap().outcome, "going");
    assert_eq!(fixture.store.journal(job.id, 0, 10).await.unwrap(), ["first", "second"]);
    assert_eq!(fixture.store.journal(job.id, 0, 1).await.unwrap(), ["first"]);

    for _ in 0..4 {
        fixture.write(progress(&job, None, vec![0; 3 << 19])).await;
    }
    assert_eq!(fixture.store.journal(job.id, 2, 10).await.unwrap().len(), 3);

    fixture.write(Write::Finish(job.lease(), success())).await;
    assert_eq!(fixture.store.write(progress(&job, None, "late")).await, Err(Error::LeaseLost));
    assert_eq!(fixture.store.journal(job.id, 5, 10).await.unwrap().len(), 1);
    fixture.write(Write::DeleteJob(queue.clone(), job.id)).await;
    assert!(fixture.store.journal(job.id, 0, 10).await.unwrap().is_empty());
    assert!(fixture.store.collections(Queue, None).await.unwrap().is_empty());
}

pub(super) async fn a_message_wakes_its_job_and_keeps_it_from_being_given_back(fixture: Fixture) {
    let queue = name("runs");
    let job = start(&fixture, &queue).await;
    let mut wakeups = fixture.store.subscribe();
    assert_eq!(fixture.write(Write::Message(message(&job))).await, Written::Appended(2));
    while wakeups.next().await != Wakeup::Job(job.id) {}

    let due_at = fixture.store.clock().after(HOUR);
    let give_back = Write::Retry(Retry { lease: job.lease(), due_at, attempts: 0, outcome: "".into() });
    let unread = fixture.store.commit(vec![progress(&job, Some(1), "a"), give_back.clone()]).await;
    assert_eq!(unread, Err(Error::VersionConflict { current: 2 }));
    fixture.store.commit(vec![progress(&job, Some(2), "a"), give_back]).await.unwrap();
    assert!(fixture.claim(&queue, 1).await.jobs.is_empty());

    let over_quota = Message { quota: Some(Quota { bytes: 1, ..Quota::UNLIMITED }), ..message(&job) };
    assert!(matches!(
        fixture.store.write(Write::Message(over_quota)).await,
        Err(Error::QuotaExceeded { .. })
    ));
    fixture.write(Write::Message(message(&job))).await;
    let job = fixture.claim(&queue, 1).await.jobs.remove(0).job;
    assert_eq!(fixture.store.journal(job.id, 0, 10).await.unwrap(), ["first", "news", "a", "news"]);

    fixture.write(Write::Finish(job.lease(), success())).await;
    assert_eq!(fixture.write(Write::Message(message(&job))).await, Written::Unchanged);
    fixture.write(Write::Message(Message { reopens: true, ..message(&job) })).await;
    let claim_job = Write::ClaimJob(queue.clone(), job.id, LEASE);
    assert_eq!(ids(&claimed(fixture.write(claim_job.clone()).await)), [job.id]);
    assert!(claimed(fixture.write(claim_job).await).jobs.is_empty());
    let counters = fixture.counters(Queue, &queue).await;
    assert_eq!((counters.running, counters.finished, counters.finished_bytes), (1, 0, 0));
}

pub(super) async fn finished_jobs_are_listed_backwards_and_trimmed(fixture: Fixture) {
    let queue = name("runs");
    let mut finished = Vec::new();
    for _ in 0..4 {
        let job = start(&fixture, &queue).await;
        // These are more entries than one transaction deletes.
        fixture.store.commit(vec![progress(&job, None, "step"); 3000]).await.unwrap();
        fixture.write(Write::Finish(job.lease(), success())).await;
        finished.push(job);
    }
    let list = async |before, limit| -> Vec<JobId> {
        let jobs = fixture.store.jobs_backwards(&queue, JobState::Finished, before, limit).await;
        jobs.unwrap().iter().map(|job| job.id).collect()
    };
    assert_eq!(list(None, 2).await, [finished[3].id, finished[2].id]);
    let third = fixture.store.job(finished[2].id).await.unwrap().unwrap();
    assert_eq!(list(Some((third.due_at, third.sequence)), 1).await, [finished[1].id]);

    fixture.store.trim_finished(&queue, 1).await.unwrap();
    assert_eq!(list(None, 10).await, [finished[3].id]);
}
