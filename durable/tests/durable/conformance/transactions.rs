use fissile_durable::{
    CollectionKind::{Log, Queue},
    Enqueue, Error, Name, Put, Quota, QuotaKind, Wakeup, Write, Written,
};
use fissile_test_wait::soon;

use crate::fixture::{Fixture, append, ids, name, success};

pub(super) async fn a_refused_write_undoes_its_transaction_alone(fixture: Fixture) {
    let first = name("first");
    let next = name("next");
    fixture.enqueue(&first, "").await;
    let lease = fixture.claim(&first, 1).await.jobs[0].job.lease();
    let step = |expected_version| {
        vec![
            Write::Finish(lease.clone(), success()),
            Write::Enqueue(Enqueue::new(&next, "", "input")),
            append(&next, "history"),
            Write::Put(Put { expected_version: Some(expected_version), ..Put::new(&next, "cursor", "1") }),
        ]
    };

    let store = &fixture.store;
    let (refused, accepted, repeated) =
        tokio::join!(store.commit(step(7)), store.commit(step(0)), store.commit(step(1)));
    assert_eq!(refused, Err(Error::VersionConflict { current: 0 }));
    assert_eq!(
        accepted,
        Ok(vec![Written::Done, Written::Enqueued, Written::Appended(1), Written::Version(1)])
    );
    assert_eq!(repeated, Err(Error::LeaseLost));
    assert_eq!(fixture.counters(Log, &next).await.items, 1);
    assert_eq!(fixture.claim(&next, 9).await.jobs.len(), 1);
}

pub(super) async fn quotas_name_their_limit(fixture: Fixture) {
    let quota = Quota { items: 3, bytes: 10_000, namespace_bytes: 15_000, namespace_collections: 3 };
    let enqueue = async |queue: Name, bytes: usize| {
        let job = Enqueue { quota: Some(quota), ..Enqueue::new(&queue, "", vec![0; bytes]) };
        match fixture.store.write(Write::Enqueue(job)).await {
            Ok(_) => None,
            Err(Error::QuotaExceeded { kind, limit }) => Some((kind, limit)),
            Err(other) => panic!("{other}"),
        }
    };
    assert_eq!(enqueue(name("a"), 9000).await, None);
    assert_eq!(enqueue(name("a"), 1000).await, Some((QuotaKind::Bytes, 10_000)));
    assert_eq!(enqueue(name("b"), 6000).await, Some((QuotaKind::NamespaceBytes, 15_000)));
    assert_eq!(enqueue(Name::new("bank", "b"), 6000).await, None);
    for queue in ["b", "b", "b", "c"] {
        assert_eq!(enqueue(name(queue), 0).await, None);
    }
    assert_eq!(enqueue(name("b"), 0).await, Some((QuotaKind::Items, 3)));
    assert_eq!(enqueue(name("d"), 0).await, Some((QuotaKind::NamespaceCollections, 3)));

    assert_eq!(fixture.store.namespace_bytes(Queue, "bank").await, Ok(6128));

    // Finished jobs count against nothing.
    let lease = fixture.claim(&name("a"), 1).await.jobs[0].job.lease();
    fixture.write(Write::Finish(lease, success())).await;
    assert_eq!(enqueue(name("c"), 9000).await, None);
    assert_eq!(fixture.store.collections(Queue, Some("shop")).await.unwrap().len(), 3);
}

pub(super) async fn commits_wake_subscribers_and_outlast_the_store(mut fixture: Fixture) {
    let target = name("orders");
    let mut wakeups = fixture.store.subscribe();
    let id = fixture.enqueue(&target, "body").await;
    fixture
        .store
        .commit(vec![append(&target, "event"), Write::Put(Put::new(&target, "k", "v"))])
        .await
        .unwrap();
    for expected in [Wakeup::Queue(target.clone()), Wakeup::Log(target.clone())] {
        soon(async { while wakeups.next().await != expected {} }).await;
    }

    fixture.reopen().await;
    assert_eq!(ids(&fixture.claim(&target, 9).await), [id]);
    assert_eq!(fixture.store.events(&target, 0, 9).await.unwrap()[0].body, "event");
    assert_eq!(fixture.store.get(&target, "k").await.unwrap().unwrap().value, "v");
}

pub(super) async fn names_that_a_database_would_refuse_fail_alone(fixture: Fixture) {
    // Random text, since PostgreSQL compresses a long key before it measures it.
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = |length| (0..length).map(|_| random.alphanumeric()).collect::<String>();
    let longest = Name::new(&text(600), &text(600));
    let put = async |keyspace: &Name, key: String| {
        fixture.store.write(Write::Put(Put::new(keyspace, key, ""))).await
    };

    let with_zero = name("a\0");
    let (fits, long_key, zero) =
        tokio::join!(put(&longest, text(1024)), put(&longest, text(1025)), put(&with_zero, "k".into()));
    assert_eq!(fits, Ok(Written::Version(1)));
    assert!(matches!((long_key, zero), (Err(Error::Invalid(_)), Err(Error::Invalid(_)))));
    assert!(matches!(fixture.store.get(&with_zero, "k").await, Err(Error::Invalid(_))));
    assert!(matches!(put(&name(""), "k".into()).await, Err(Error::Invalid(_))));
}
