use fissile_durable::{
    CollectionKind::Keyspace, Error, FinishedLimit, Increment, Put, Quota, QuotaKind, Write, Written,
};
use futures_util::future::join_all;

use crate::fixture::{Fixture, HOUR, name};

const KEEP_ALL: FinishedLimit = FinishedLimit { jobs: u64::MAX, bytes: u64::MAX, namespace_bytes: u64::MAX };

pub(super) async fn versions_rise_by_one_and_never_repeat(fixture: Fixture) {
    let keyspace = name("carts");
    let put = async |expected_version, time_to_live| {
        let put = Put { expected_version, time_to_live, ..Put::new(&keyspace, "k", "v") };
        fixture.store.write(Write::Put(put)).await
    };
    let delete =
        |expected_version| Write::Delete { keyspace: keyspace.clone(), key: "k".into(), expected_version };

    assert_eq!(put(Some(1), None).await, Err(Error::VersionConflict { current: 0 }));
    assert_eq!(put(Some(0), None).await, Ok(Written::Version(1)));
    assert_eq!(put(Some(0), None).await, Err(Error::VersionConflict { current: 1 }));
    assert_eq!(put(Some(1), None).await, Ok(Written::Version(2)));

    assert_eq!(fixture.store.write(delete(Some(1))).await, Err(Error::VersionConflict { current: 2 }));
    assert_eq!(fixture.write(delete(Some(2))).await, Written::Done);
    assert_eq!(fixture.write(delete(None)).await, Written::Unchanged);
    assert_eq!(put(Some(0), Some(HOUR)).await, Ok(Written::Version(3)));

    fixture.advance(HOUR);
    assert_eq!(put(Some(3), None).await, Err(Error::VersionConflict { current: 0 }));
    assert_eq!(put(Some(0), Some(HOUR)).await, Ok(Written::Version(4)));

    fixture.advance(HOUR);
    fixture.store.sweep(KEEP_ALL).await.unwrap();
    assert_eq!(fixture.counters(Keyspace, &keyspace).await.bytes, 0);
    assert_eq!(put(None, None).await, Ok(Written::Version(5)));

    fixture.write(Write::Clear(keyspace.clone())).await;
    assert_eq!(fixture.store.get(&keyspace, "k").await, Ok(None));
    assert_eq!(put(None, None).await, Ok(Written::Version(6)));
}

pub(super) async fn increments_are_atomic(fixture: Fixture) {
    let keyspace = name("counts");
    let increment = async |key: &str, by| {
        let increment = Increment {
            keyspace: keyspace.clone(),
            key: key.into(),
            by,
            time_to_live: Some(2 * HOUR),
            quota: None,
        };
        fixture.store.write(Write::Increment(increment)).await
    };
    join_all((0..300).map(|_| increment("hits", 2))).await;
    fixture.advance(HOUR);
    assert_eq!(increment("hits", -1).await, Ok(Written::Incremented { value: 599, version: 301 }));
    assert_eq!(fixture.store.get(&keyspace, "hits").await.unwrap().unwrap().value, "599");
    assert_eq!(increment("hits", i64::MAX).await, Err(Error::NotAnInteger));

    // Only the first increment set the expiry.
    fixture.advance(HOUR);
    assert_eq!(increment("hits", 1).await, Ok(Written::Incremented { value: 1, version: 302 }));

    for value in [String::new(), "1.5".into(), format!("{:0100}", 1)] {
        fixture.write(Write::Put(Put::new(&keyspace, "text", value))).await;
        assert_eq!(increment("text", 1).await, Err(Error::NotAnInteger));
    }
}

pub(super) async fn expired_keys_are_absent_and_take_no_quota(fixture: Fixture) {
    let keyspace = name("sessions");
    let put = async |key: &str| {
        let quota = Some(Quota { items: 2, ..Quota::UNLIMITED });
        let put = Put { time_to_live: Some(HOUR), quota, ..Put::new(&keyspace, key, "") };
        fixture.store.write(Write::Put(put)).await.map(drop)
    };
    assert_eq!((put("a").await, put("b").await, put("b").await), (Ok(()), Ok(()), Ok(())));
    assert_eq!(put("c").await, Err(Error::QuotaExceeded { kind: QuotaKind::Items, limit: 2 }));

    fixture.advance(HOUR);
    assert_eq!(fixture.store.get(&keyspace, "a").await, Ok(None));
    assert_eq!(fixture.store.keys(&keyspace, "", None, 9).await, Ok(vec![]));
    assert_eq!(put("c").await, Ok(()));
}

pub(super) async fn keys_are_listed_in_the_order_of_their_bytes(fixture: Fixture) {
    let keyspace = name("files");
    let keys = ["B", "a", "a\0", "a%", "a/1", "a/é", "a/\u{10ffff}", "a_", "b", "é"];
    for key in keys.iter().rev() {
        fixture.write(Write::Put(Put::new(&keyspace, *key, *key))).await;
    }
    let list =
        async |prefix, after, limit| fixture.store.keys(&keyspace, prefix, after, limit).await.unwrap();
    assert_eq!(list("", None, 99).await, keys);
    assert_eq!(list("a/", None, 99).await, keys[4..7]);
    assert_eq!(list("a%", None, 99).await, ["a%"]);
    assert_eq!(list("a", Some("a"), 2).await, keys[2..4]);
    assert_eq!(list("b", Some("B"), 99).await, ["b"]);
    assert_eq!(fixture.store.entries(&keyspace, "é", None, 9).await.unwrap()[0].value, "é");
}
