use fissile_durable::{CollectionKind::Log, Write, Written};

use crate::fixture::{Fixture, append, name};

pub(super) async fn events_are_numbered_read_and_trimmed(fixture: Fixture) {
    let log = name("orders");
    let writes = (1..=1200).map(|number| append(&log, number.to_string()));
    let appended = fixture.store.commit(writes.collect()).await.unwrap();
    assert_eq!(appended, (1..=1200).map(Written::Appended).collect::<Vec<_>>());
    assert_eq!(fixture.write(append(&name("other"), "")).await, Written::Appended(1));

    let events = fixture.store.events(&log, 10, 2).await.unwrap();
    let read: Vec<_> =
        events.iter().map(|event| (event.sequence, &event.header[..], &event.body[..])).collect();
    assert_eq!(read, [(11, &b"type"[..], &b"11"[..]), (12, b"type", b"12")]);

    fixture.store.trim(&log, 1100).await.unwrap();
    assert_eq!(fixture.store.events(&log, 0, 1).await.unwrap()[0].sequence, 1101);
    assert_eq!(fixture.write(Write::DeleteLog(log.clone())).await, Written::Unchanged);
    fixture.store.trim(&log, u64::MAX).await.unwrap();
    let counters = fixture.counters(Log, &log).await;
    assert_eq!((counters.items, counters.bytes, counters.last_number), (0, 0, 1200));

    for _ in 0..5 {
        fixture.write(append(&log, vec![0; 3 << 19])).await;
    }
    let page = fixture.store.events(&log, 0, 100).await.unwrap();
    assert_eq!(page.iter().map(|event| event.sequence).collect::<Vec<_>>(), [1201, 1202, 1203]);

    fixture
        .store
        .commit(vec![Write::Trim(log.clone(), u64::MAX), Write::DeleteLog(log.clone())])
        .await
        .unwrap();
    let left = fixture.store.collections(Log, Some("shop")).await.unwrap();
    assert_eq!(left.iter().map(|log| log.name.name()).collect::<Vec<_>>(), ["other"]);
}
