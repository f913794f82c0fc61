//! The move from the embedded store to PostgreSQL.

use fissile_durable::{Copied, Enqueue, Message, OpenError, Put, Store, Write, copy_to_postgres, holds_data};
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
    let long_job = Enqueue { journal_entry: Some("first".into()), ..Enqueue::new(&many, "", "") };
    let id = long_job.id;
    let message = Message { queue: many.clone(), id, entry: "next".into(), reopens: false, quota: None };
    source.write(Write::Enqueue(long_job)).await;
    source.store.commit(vec![Write::Message(message); 1100]).await.unwrap();
    // To open the file ends the leases in it.
    source.reopen().await;
    let expected = contents(&source.store).await.unwrap();

    let server = Postgres::start();
    let url = server.url().parse().unwrap();
    let file = source.place.file();
    assert!(matches!(copy_to_postgres(&file, &url).await, Err(OpenError::InUse(_))));
    source.close();
    assert!(until("the file to be free", async || holds_data(&file).await).await);

    let mut occupied = Fixture::postgres().await;
    occupied.enqueue(&many, "").await;
    let refusal = copy_to_postgres(&file, &occupied.place.server().url().parse().unwrap()).await;
    assert!(matches!(refusal, Err(OpenError::TargetNotEmpty)));

    let moved = copy_to_postgres(&file, &url).await.unwrap();
    assert!(moved.jobs > 1100 && moved.events > 1100 && moved.keys >= 1100, "{moved:?}");
    let clock = source.store.clock().clone();
    let target = Store::connect(&url, clock).await.unwrap();
    assert_eq!(contents(&target).await.unwrap(), expected);
    assert_eq!(target.journal(id, 0, 1).await.unwrap(), ["first"]);
    assert_eq!(target.journal(id, 1100, 5).await.unwrap(), ["next"]);

    // It may be run again, but not once the file has been worked on.
    assert_eq!(copy_to_postgres(&file, &url).await.unwrap(), Copied::default());
    source.reopen().await;
    source.enqueue(&many, "later").await;
    source.close();
    until("the file to be free", async || holds_data(&file).await).await;
    assert!(matches!(copy_to_postgres(&file, &url).await, Err(OpenError::TargetNotEmpty)));
    assert_eq!(contents(&target).await.unwrap(), expected);
}
