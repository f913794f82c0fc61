//! Several daemons on one database.

use std::collections::HashSet;

use fissile_durable::{Clock, Store};
use fissile_test_postgres::Postgres;
use fissile_test_wait::until_true;
use fissile_work::Settings;
use futures_util::future::join_all;
use serde_json::json;

use crate::fixture::{Fixture, pass};

async fn connect(server: &Postgres) -> Fixture {
    let store = Store::connect(&server.url().parse().unwrap(), Clock::system()).await.unwrap();
    let policy = json!({"maxConcurrency": 8, "onSuccess": {"topic": {"messageQueueType": "statestore", "topic": "done"}}});
    Fixture::on(store, policy, Settings::default()).await
}

async fn published(fixture: &Fixture) -> usize {
    let log = fissile_work::topics::log_of("shop", "done");
    fixture.work.store().events(&log, 0, 10_000).await.map_or(0, |events| events.len())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_daemons_deliver_each_call_once_and_one_takes_over_from_the_other() {
    let server = Postgres::start();
    let first = connect(&server).await;
    let second = connect(&server).await;
    let stopping = first.start();
    join_all((0..600).map(|_| first.call("f", "sleep 0.02"))).await;
    until_true("the first daemon's calls", async || first.router.calls().len() >= 50).await;
    let _daemon = second.start();
    until_true("more calls", async || published(&first).await >= 200).await;
    stopping.stop().await;
    until_true("all results", async || published(&first).await == 600).await;

    let calls = [first.router.calls(), second.router.calls()].concat();
    let ids: HashSet<_> = calls.iter().map(|call| &call.headers["x-fission-invocation-id"]).collect();
    assert_eq!((calls.len(), ids.len()), (600, 600));
    assert!(!second.router.calls().is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_outage_longer_than_a_lease_repeats_no_call_and_loses_no_result() {
    let mut server = Postgres::start();
    let fixture = connect(&server).await;
    let _daemon = fixture.start();
    for body in ["sleep 2", "sleep 25"] {
        fixture.call("f", body).await;
    }
    until_true("both calls", async || fixture.router.in_flight() == 2).await;
    server.kill();
    pass(17.0).await;
    server.restart();

    until_true("both results", async || published(&fixture).await == 2).await;
    assert_eq!(fixture.router.calls().len(), 2);
    assert_eq!(fixture.counts("f").await, [0, 0, 0, 2]);
}
