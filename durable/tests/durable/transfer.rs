//! The move from the embedded store to PostgreSQL.

use std::fs;

use fissile_durable::{Enqueue, OpenError, Put, Store, Write, holds_unmoved_data, move_to_postgres};
use fissile_test_postgres::Postgres;
use fissile_test_wait::until;
use futures_util::future::join_all;

use crate::conformance::groups::{RandomWrites, contents};
use crate::fixture::{Fixture, append, name};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn everything_is_moved_once_and_never_into_a_database_in_use() {
    let mut source = Fixture::embedded().await;
    let mut writes =
        RandomWrites { random: fastrand::Rng::with_seed(3), jobs: Vec::new(), leases: Vec::new() };
    for _ in 0..30 {
        join_all(writes.group(&source.store).into_iter().map(|writes| source.store.commit(writes))).await;
    }
    let many = name("many");
    for number in 0..1100 {
        let put = Write::Put(Put::new(&many, number.to_string(), "v"));
        let job = Write::Enqueue(Enqueue::new(&many, "", "body"));
        source.store.commit(vec![put, job, append(&many, "event")]).await.unwrap();
    }
    // To open the file ends the leases in it.
    source.reopen().await;
    let expected = contents(&source.store).await.unwrap();

    let server = Postgres::start();
    let url = server.url().parse().unwrap();
    let file = source.place.file();
    assert!(matches!(move_to_postgres(&file, &url).await, Err(OpenError::InUse(_))));
    source.close();
    assert!(until("the file to be free", async || holds_unmoved_data(&file).await).await);
    let unmarked = fs::read(&file).unwrap();

    let mut occupied = Fixture::postgres().await;
    occupied.enqueue(&many, "").await;
    let refusal = move_to_postgres(&file, &occupied.place.server().url().parse().unwrap()).await;
    assert!(matches!(refusal, Err(OpenError::TargetNotEmpty)));

    let moved = move_to_postgres(&file, &url).await.unwrap().unwrap();
    assert!(moved.jobs > 1100 && moved.events > 1100 && moved.keys >= 1100, "{moved:?}");
    let clock = source.store.clock().clone();
    let target = Store::connect(&url, clock.clone()).await.unwrap();
    assert_eq!(contents(&target).await.unwrap(), expected);
    assert!(matches!(Store::open(&file, clock), Err(OpenError::Moved(_))));

    // This is the file after a move that was killed between its commit and the mark.
    fs::write(&file, unmarked).unwrap();
    assert_eq!(move_to_postgres(&file, &url).await.unwrap(), None);
    assert!(!holds_unmoved_data(&file).await.unwrap());
    assert_eq!(contents(&target).await.unwrap(), expected);
}
